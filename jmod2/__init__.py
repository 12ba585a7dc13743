"""Obstacle avoidance for small drones from one camera."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jmod2.config import Config
    from jmod2.geometry.camera import Camera
    from jmod2.navigator import Navigator
    from jmod2.object_positioning.ground import GroundPlane
    from jmod2.object_positioning.locator import Locator
    from jmod2.perception.obstacles import Obstacle
    from jmod2.perception.pipeline import Perception, View
    from jmod2_planner import (
        ConfigurationError,
        Error,
        InputError,
        ModelError,
        NavigationError,
        OutputError,
        Reason,
        Setpoint,
        State,
        Status,
    )

# ONNX Runtime reads this on import. Its official builds otherwise upload usage data to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Camera",
    "Config",
    "ConfigurationError",
    "Error",
    "GroundPlane",
    "InputError",
    "Locator",
    "ModelError",
    "NavigationError",
    "Navigator",
    "Obstacle",
    "OutputError",
    "Perception",
    "Reason",
    "Setpoint",
    "State",
    "Status",
    "View",
]
_MODULE_NAMES = {
    "Camera": "jmod2.geometry.camera",
    "Config": "jmod2.config",
    "GroundPlane": "jmod2.object_positioning.ground",
    "Locator": "jmod2.object_positioning.locator",
    "Navigator": "jmod2.navigator",
    "Obstacle": "jmod2.perception.obstacles",
    "Perception": "jmod2.perception.pipeline",
    "View": "jmod2.perception.pipeline",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `jmod2 --help` need not load numba."""
    if name not in __all__:
        raise AttributeError(f"module 'jmod2' has no attribute '{name}'")
    return getattr(import_module(_MODULE_NAMES.get(name, "jmod2_planner")), name)


def __dir__() -> list[str]:
    return __all__
