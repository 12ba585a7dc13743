"""Altitude limits that follow the ground, as kernels take them."""

import math
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Points, Polyline
from jmod2_planner.common.jit import lean
from jmod2_planner.mapping.ground import GroundGrid
from jmod2_planner.planning.polyline import compute_arc_lengths

BAND_TOLERANCE = 0.16  # m by which a path's edges may leave the band that its vertices keep to
PREFERENCE_RANGE = 14.0  # m from the vehicle within which a path keeps low
DRAPE_SPACING = 2.0  # m


class AltitudeBand(NamedTuple):
    """Altitudes are in metres above `ground`. They apply only where that is known."""

    ground: GroundGrid
    min_altitude: float
    max_altitude: float
    preferred_altitude: float = math.inf  # above which a path costs more, because the ground leaves the camera's view
    requires_ground: bool = False  # whether a path must stay above known ground, as a trajectory always must
    is_active: bool = True

    def query_ground(self, points: Points) -> tuple[Array, Array]:
        """The ground's height [m] below each point, and whether it is known."""
        flat_points = np.ascontiguousarray(points, np.float64).reshape(-1, 3)
        heights = np.empty(len(flat_points))
        is_known = np.empty(len(flat_points), bool)
        _query_points(self.ground, flat_points, heights, is_known)
        return heights.reshape(points.shape[:-1]), is_known.reshape(points.shape[:-1])

    def clip_points(self, points: Points) -> Points:
        """`points`, moved vertically into the band."""
        if not self.is_active:
            return points
        heights = self.query_ground(points)[0]
        clipped = np.array(points, np.float64)
        clipped[..., 2] = np.clip(points[..., 2], heights + self.min_altitude, heights + self.max_altitude)
        return clipped

    def widen_limits(self, below: float, above: float) -> "AltitudeBand":
        return self._replace(min_altitude=self.min_altitude - below, max_altitude=self.max_altitude + above)

    def compute_z_range(self) -> tuple[float, float]:
        """The least and the greatest z in the band."""
        heights = self.ground.heights
        return float(heights.min()) + self.min_altitude, float(heights.max()) + self.max_altitude


NO_BAND = AltitudeBand(
    GroundGrid(np.zeros((2, 2)), np.zeros((2, 2), bool), 0.0, 0.0, 1.0), -math.inf, math.inf, is_active=False
)


@lean
def query_ground(ground: GroundGrid, x: float, y: float) -> tuple[float, bool]:
    """The interpolated height [m], which is constant beyond the grid's edge, and whether it is known."""
    heights = ground.heights
    row = (x - ground.min_x) / ground.cell_size
    column = (y - ground.min_y) / ground.cell_size
    is_inside = 0 <= row < heights.shape[0] and 0 <= column < heights.shape[1]
    is_known = is_inside and ground.is_known[int(row), int(column)]
    row = min(row - 0.5, heights.shape[0] - 1.000001) if row > 0.5 else 0.0
    column = min(column - 0.5, heights.shape[1] - 1.000001) if column > 0.5 else 0.0
    i = int(row)
    j = int(column)
    first = heights[i, j] + (column - j) * (heights[i, j + 1] - heights[i, j])
    second = heights[i + 1, j] + (column - j) * (heights[i + 1, j + 1] - heights[i + 1, j])
    return first + (row - i) * (second - first), is_known


@lean
def _query_points(ground: GroundGrid, points: Points, heights: Array, is_known: Array) -> None:
    for index in range(len(points)):
        heights[index], is_known[index] = query_ground(ground, points[index, 0], points[index, 1])


@lean
def clip_height(band: AltitudeBand, x: float, y: float, z: float) -> float:
    """The nearest z in the band."""
    height = query_ground(band.ground, x, y)[0]
    return min(max(z, height + band.min_altitude), height + band.max_altitude)


@lean
def compute_band_excess(band: AltitudeBand, x: float, y: float, z: float) -> float:
    """The vertical distance [m] from the band."""
    return abs(clip_height(band, x, y, z) - z)


def drape_path(band: AltitudeBand, path: Polyline, max_slope: float) -> Polyline:
    """`path` with its start as near to the preferred altitude as `max_slope` allows."""
    vertex_lengths = compute_arc_lengths(path * (1, 1, 0))
    lengths = np.union1d(vertex_lengths, np.arange(0, min(vertex_lengths[-1], PREFERENCE_RANGE), DRAPE_SPACING))
    points = np.column_stack([np.interp(lengths, vertex_lengths, coordinates) for coordinates in path.T])
    max_rises = max_slope * (lengths[-1] - lengths)
    preferred_heights = band.query_ground(points)[0] + band.preferred_altitude
    heights = preferred_heights.clip(path[-1, 2] - max_rises, path[-1, 2] + max_rises)
    points[0] = path[0]
    for index in range(1, min(int(np.searchsorted(lengths, PREFERENCE_RANGE)), len(points) - 1)):
        max_rise = max_slope * (lengths[index] - lengths[index - 1])
        points[index, 2] = np.clip(heights[index], points[index - 1, 2] - max_rise, points[index - 1, 2] + max_rise)
    return np.vstack([points[:-1], path[-1]]) if len(points) > 1 else path
