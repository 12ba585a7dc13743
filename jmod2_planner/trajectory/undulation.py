"""A vertical wave on fast paths, which shows a cable at the camera's own height.

In level flight such a cable stays on the horizon, where it has neither contrast nor parallax. On a curved path, every
point ahead is first seen from above or below.
"""

import math
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Polyline
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.polyline import compute_arc_lengths, resample_path
from jmod2_planner.trajectory.deflection import limit_altitudes
from jmod2_planner.trajectory.limits import MotionLimits

WAVELENGTH = 12.0  # m
MIN_SPEED = 2.0  # m/s of the speed limit, from which the vehicle stops for a cable without the wave
FULL_AMPLITUDE_SPEED = 3.0  # m/s
MAX_LIMIT_RATIO = 0.6  # of the limits on vertical speed and acceleration
CLEARANCE_RATIO = 0.5  # of the path's clearance beyond the padding
OPEN_SPACE_MARGIN = 0.6  # m beyond the padding, one padding above the path. Nearer to obstacles there is no wave.
CHECK_LENGTH = 6.0  # m
CHECK_SPACING = 0.3  # m
GOAL_DISTANCE = 4.0  # m within which the path is unchanged


class Undulation(NamedTuple):
    """The phase follows from the distance to the goal, so consecutive plans continue one wave."""

    amplitude: float  # m
    path_length: float  # m

    @classmethod
    def fit_to_path(
        cls, field: DistanceField, constraints: PathConstraints, path: Polyline, speed: float, limits: MotionLimits
    ) -> "Undulation":
        """The largest wave that the clearance of `path` and `limits` allow at `speed` [m/s]."""
        points = resample_path(path, CHECK_SPACING, CHECK_LENGTH)
        clearance = field.query_points(points)[0].min()
        raised_clearance = field.query_points(points + (0, 0, constraints.padding))[0].min()
        frequency = math.tau * speed / WAVELENGTH
        amplitude = min(
            limits.undulation * min((speed - MIN_SPEED) / (FULL_AMPLITUDE_SPEED - MIN_SPEED), 1),
            CLEARANCE_RATIO * (clearance - constraints.padding),
            raised_clearance - constraints.padding - OPEN_SPACE_MARGIN,
            MAX_LIMIT_RATIO * min(limits.climb_speed, limits.descent_speed) / (frequency + 1e-9),
            MAX_LIMIT_RATIO * limits.vertical_acceleration / (frequency**2 + 1e-9),
        )
        return cls(max(amplitude, 0.0), float(compute_arc_lengths(path)[-1]))

    def compute_offsets(self, arc_lengths: Array) -> Array:
        """The heights [m] above the path, relative to that at its start."""
        phases = math.tau / WAVELENGTH * np.maximum(self.path_length - GOAL_DISTANCE - np.r_[0, arc_lengths], 0)
        heights = -self.amplitude * np.cos(phases)
        return np.asarray(heights[1:] - heights[0])

    def subtract_velocity(self, velocity: Array) -> Array:
        """The part of `velocity` at the path's start that is not the wave's."""
        slope = self.compute_offsets(np.array([CHECK_SPACING]))[0] / CHECK_SPACING
        return np.asarray(velocity - (0, 0, slope * math.hypot(velocity[0], velocity[1])))

    def displace_path(self, path: Polyline, constraints: PathConstraints) -> Polyline:
        """`path` with the wave on its vertices."""
        displaced = path.copy()
        displaced[:, 2] += self.compute_offsets(compute_arc_lengths(path))
        return limit_altitudes(path, displaced, constraints)
