"""The volume that the vehicle may fly in: the altitude limits, the geofence and the autopilot's fence."""

from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Polyline, Position
from jmod2_planner.executive.status import Reason
from jmod2_planner.mapping.fence import FENCE_MARGIN, Fence
from jmod2_planner.mapping.ground import GroundGrid
from jmod2_planner.planning.altitude_band import NO_BAND, AltitudeBand
from jmod2_planner.planning.polyline import resample_path
from jmod2_planner.trajectory.limits import PlannerConfig

LOWER_MARGIN = 0.3  # m that paths keep inside the lower bounds
UPPER_MARGIN = 0.42  # m that they keep inside the upper bounds, where odometry's scale error is largest
GOAL_MARGIN = 0.15  # m by which a goal may lie outside those path bounds
REENTRY_DISTANCE = 0.3  # m outside the bounds from which the vehicle may still fly back in
PREFERRED_HEIGHT = 0.7  # m above `min_altitude`; from higher up, a forward camera sees the ground too far away
GROUND_LOOKAHEAD = 1.0  # m of path beyond the padding
GROUND_SAMPLE_SPACING = 0.2  # m


def _compute_margins(extent: Array | float) -> tuple[Array, Array]:
    return np.minimum(extent / 4, LOWER_MARGIN), np.minimum(extent / 4, UPPER_MARGIN)


class FlightEnvelope(NamedTuple):
    lower: Position
    upper: Position
    fence: Fence
    band: AltitudeBand = NO_BAND  # the altitude limits, if they follow the terrain

    @classmethod
    def from_limits(cls, config: PlannerConfig, fence: Fence, ground: float | GroundGrid) -> "FlightEnvelope":
        """The altitude limits count from `ground`: the take-off height [m], or the terrain."""
        if isinstance(ground, GroundGrid):
            preferred_altitude = min(
                config.min_altitude + PREFERRED_HEIGHT, (config.min_altitude + config.max_altitude) / 2
            )
            band = AltitudeBand(ground, config.min_altitude, config.max_altitude, preferred_altitude)
            min_z, max_z = band.compute_z_range()
        else:
            band = NO_BAND
            min_z = ground + config.min_altitude
            max_z = ground + config.max_altitude
        min_z = max(min_z, fence.min_z + FENCE_MARGIN)
        max_z = min(max_z, fence.max_z - FENCE_MARGIN)
        return cls(np.array([*config.geofence[:2], min_z]), np.array([*config.geofence[2:], max_z]), fence, band)

    def compute_path_bounds(self) -> tuple[Position, Position]:
        """The corners of the box that paths keep to."""
        lower_margins, upper_margins = _compute_margins(self.upper - self.lower)
        return self.lower + lower_margins, self.upper - upper_margins

    def compute_path_band(self) -> AltitudeBand:
        """The altitudes that paths keep to."""
        if not self.band.is_active:
            return self.band
        lower_margin, upper_margin = _compute_margins(self.band.max_altitude - self.band.min_altitude)
        return self.band.widen_limits(-float(lower_margin), -float(upper_margin))

    def clip_goal(self, goal: Position) -> Position:
        """The nearest point of the box that a path may end at."""
        lower, upper = self.compute_path_bounds()
        if self.band.is_active:
            goal = self.band.clip_points(
                self.compute_path_band().widen_limits(GOAL_MARGIN, GOAL_MARGIN).clip_points(goal)
            )
        return np.clip(np.clip(goal, lower - GOAL_MARGIN, upper + GOAL_MARGIN), self.lower, self.upper)

    def is_within_bounds(self, position: Position) -> bool:
        return bool(
            (self.lower <= position).all() and (position <= self.upper).all()
        ) and not self._compute_band_excess(position)

    def lacks_ground(self, path: Polyline, padding: float) -> bool:
        """Whether the limits follow the terrain, and that is unknown just ahead on `path`."""
        if not (self.band.is_active and len(path)):
            return False
        return not self.band.query_ground(resample_path(path, GROUND_SAMPLE_SPACING, padding + GROUND_LOOKAHEAD))[
            1
        ].all()

    def get_violation(self, position: Position) -> Reason:
        """Why a vehicle at `position` may not move, if it may not."""
        is_outside = np.maximum(self.lower - position, position - self.upper) > REENTRY_DISTANCE
        if is_outside[2] or self.lower[2] >= self.upper[2] or self._compute_band_excess(position) > REENTRY_DISTANCE:
            return Reason.OUTSIDE_ALTITUDE_LIMITS
        if is_outside.any() or not self.fence.allows_position(position):
            return Reason.OUTSIDE_GEOFENCE
        return Reason.NONE

    def _compute_band_excess(self, position: Position) -> float:
        """The vertical distance [m] from the band, or 0 above unknown ground."""
        if not (self.band.is_active and self.band.query_ground(position)[1]):
            return 0.0
        return float(abs(self.band.clip_points(position)[2] - position[2]))
