"""Plots, videos and previews."""
