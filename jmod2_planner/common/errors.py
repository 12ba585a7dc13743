"""The error types, and suggestions for its messages."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """The base class of jmod2's errors. The message names the cause and the remedy."""


class ConfigurationError(Error):
    """A parameter, an option or a parameter file is invalid."""


class InputError(Error):
    """Input data is unreadable or invalid: a file, a message, a calibration, an image, a pose or a point cloud."""


class OutputError(Error):
    """An output cannot be written."""


class ModelError(Error):
    """A network or its weights cannot be loaded or run."""


class NavigationError(Error):
    """A navigation request is refused: its waypoints are invalid, or no route exists."""


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """A sentence that suggests the closest of `valid_names`, or lists them all if none is close."""
    names = sorted(valid_names)
    matches = difflib.get_close_matches(name, names, 1)
    return f"Did you mean '{matches[0]}'?" if matches else f"Choose from {', '.join(names)}."
