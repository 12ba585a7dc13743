"""Path search, shortcutting and smoothing."""
