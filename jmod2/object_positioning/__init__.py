"""Labelled cuboids from a fixed camera."""
