"""The shipped parameter files."""
