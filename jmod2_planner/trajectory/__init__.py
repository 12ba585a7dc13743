"""Trajectory generation, collision checking, emergency stops and tracking."""
