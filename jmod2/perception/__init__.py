"""Depth, confidence and obstacles from one camera."""
