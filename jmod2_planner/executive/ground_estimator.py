"""Tracks the ground around the vehicle, for `altitude_reference: terrain`."""

import numpy as np

from jmod2_planner.common.arrays import Position, norm
from jmod2_planner.executive.map_synchronizer import MapSynchronizer
from jmod2_planner.mapping.ground import ANCHOR_RADIUS, GroundGrid, segment_ground, summarize_columns
from jmod2_planner.planning.altitude_band import query_ground
from jmod2_planner.trajectory.odometry_monitor import FrameReset

WINDOW_RADIUS = 72  # voxels around the vehicle


class GroundEstimator:
    """The anchor is the ground at the first position, or where the vehicle stopped after a reset discarded the map."""

    def __init__(self) -> None:
        self._anchor: Position | None = None
        self._first_position: Position | None = None  # until the map is discarded
        self._seed: Position | None = None  # the last estimate of the ground below the vehicle
        self._grid: GroundGrid | None = None  # the last one of a valid map

    def update_grid(self, map_sync: MapSynchronizer, position: Position, takeoff_height: float) -> GroundGrid:
        field = map_sync.distance_field
        radius = max(WINDOW_RADIUS * field.resolution, ANCHOR_RADIUS)
        columns = summarize_columns(field, position[:2] - radius, position[:2] + radius)
        if self._seed is None:
            self._first_position = np.array(position, float)
            self._seed = self._first_position
        if self._first_position is not None and norm((position - self._first_position)[:2]) < ANCHOR_RADIUS / 2:
            # The take-off height and the map may arrive later. After a restart in flight, only the map is right.
            surface = columns.surfaces[columns.get_index(self._first_position)]
            height = surface if surface < self._first_position[2] else takeoff_height
            self._anchor = np.r_[self._first_position[:2], height]
            self._seed = self._anchor
        grid = segment_ground(columns, np.r_[position[:2], self._seed[2]], self._anchor, extends_descent=True)
        if map_sync.is_valid:
            self._grid = grid
            self._seed = np.r_[position[:2], query_ground(grid, float(position[0]), float(position[1]))[0]]
        return grid

    def move_anchor(self, stop_position: Position) -> None:
        """Call this when the map is invalidated, before `apply_frame_reset`."""
        if self._grid is not None:
            height, is_known = query_ground(self._grid, float(stop_position[0]), float(stop_position[1]))
            self._seed = np.r_[stop_position[:2], height]
            self._anchor = self._seed if is_known else None
            self._grid = None
            self._first_position = None

    def apply_frame_reset(self, reset: FrameReset) -> None:
        self._seed, self._anchor, self._first_position = (
            None if point is None else reset.transform_points(point[None])[0]
            for point in (self._seed, self._anchor, self._first_position)
        )
