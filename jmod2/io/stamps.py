"""Stamps in seconds, from the units in which files hold them."""

import numpy as np

from jmod2_planner.common.arrays import Array

TIME_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3}  # s
MIN_EPOCH_STAMP = 1e8  # s since 1970, in 1973. No clock that starts at boot is as large.
MAX_EPOCH_STAMP = 4e9  # s since 1970, in 2096
MAX_SAMPLE_PERIOD = 1000.0  # s; stamps that lie farther apart are in a smaller unit
MAX_SAME_CLOCK_DELAY = 60.0  # s; with a longer delay, receive times and stamps are from different clocks


def convert_to_seconds(stamps: Array, declared_unit: str = "") -> Array:
    """The unit follows from the magnitude for stamps since 1970, else from `declared_unit`, else from their spacing."""
    period = float(np.median(np.abs(np.diff(stamps)))) if len(stamps) > 1 else 0.0
    for unit in TIME_UNITS.values():
        # Nanoseconds since boot reach the magnitude of milliseconds since 1970, but not their spacing.
        if stamps[0] * unit > MIN_EPOCH_STAMP and period * unit < MAX_SAMPLE_PERIOD:
            return stamps * unit
    if declared_unit in TIME_UNITS and period >= 1:
        return stamps * TIME_UNITS[declared_unit]
    if period >= MAX_SAMPLE_PERIOD:
        return stamps * TIME_UNITS["ns" if period * TIME_UNITS["us"] > 1 else "us"]
    return stamps
