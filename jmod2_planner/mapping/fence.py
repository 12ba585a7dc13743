"""An autopilot's own fence: circles, polygons and heights in the world frame."""

import math

import numpy as np
from pydantic import BaseModel

from jmod2_planner.common.arrays import Array, Position
from jmod2_planner.common.configuration import ConfigModel
from jmod2_planner.common.jit import inlined

FENCE_MARGIN = 0.5  # m kept from the fence, besides the padding
UNBOUNDED = 1e9  # m
NO_BOUNDARIES = np.empty((0, 5))
# The columns of `Fence.boundaries`.
_START_X = 0
_START_Y = 1
_END_X = 2
_END_Y = 3
_RADIUS = 4


class Circle(BaseModel, frozen=True):
    center: tuple[float, float]
    radius: float
    is_inclusion: bool = True

    def contains_point(self, x: float, y: float) -> bool:
        return math.dist((x, y), self.center) <= self.radius


class Polygon(BaseModel, frozen=True):
    vertices: tuple[tuple[float, float], ...]
    is_inclusion: bool = True

    @property
    def edges(self) -> list[tuple[float, float, float, float]]:
        return [(*self.vertices[index - 1], *vertex) for index, vertex in enumerate(self.vertices)]

    def contains_point(self, x: float, y: float) -> bool:
        """The even-odd rule."""
        crossings = [x0 + (y - y0) * (x1 - x0) / (y1 - y0) for x0, y0, x1, y1 in self.edges if (y0 > y) != (y1 > y)]
        return sum(crossing > x for crossing in crossings) % 2 == 1


@inlined
def compute_fence_clearance(boundaries: Array, x: float, y: float, max_clearance: float = math.inf) -> float:
    """The horizontal distance [m] to `Fence.boundaries`, less `FENCE_MARGIN`, from 0 to `max_clearance`."""
    distance = math.inf
    for index in range(len(boundaries)):
        east = x - boundaries[index, _START_X]
        north = y - boundaries[index, _START_Y]
        edge_east = boundaries[index, _END_X] - boundaries[index, _START_X]
        edge_north = boundaries[index, _END_Y] - boundaries[index, _START_Y]
        # Most edges are far away, and this test of their bounding circles needs no division or root.
        radius = (abs(edge_east) + abs(edge_north)) / 2 + boundaries[index, _RADIUS] + FENCE_MARGIN
        if (east - edge_east / 2) ** 2 + (north - edge_north / 2) ** 2 > (radius + max_clearance) ** 2:
            continue
        fraction = (east * edge_east + north * edge_north) / (edge_east**2 + edge_north**2 + 1e-12)
        fraction = min(max(fraction, 0.0), 1.0)
        edge_distance = math.sqrt((east - fraction * edge_east) ** 2 + (north - fraction * edge_north) ** 2)
        distance = min(distance, abs(edge_distance - boundaries[index, _RADIUS]))
    return min(max(distance - FENCE_MARGIN, 0.0), max_clearance)


class Fence(ConfigModel):
    """A position is allowed if it is inside every inclusion zone and outside every exclusion zone."""

    zones: tuple[Circle | Polygon, ...] = ()
    min_z: float = -UNBOUNDED  # m
    max_z: float = UNBOUNDED  # m

    @property
    def boundaries(self) -> Array:
        """N×5: each boundary lies at a radius from a segment, as x0, y0, x1, y1 and that radius."""
        rows = [NO_BOUNDARIES]
        for zone in self.zones:
            if isinstance(zone, Circle):
                rows.append(np.array([[*zone.center, *zone.center, zone.radius]]))
            else:
                rows.append(np.pad(zone.edges, ((0, 0), (0, 1))))
        return np.vstack(rows)

    def allows_position(self, position: Position) -> bool:
        """Whether x and y are on the permitted side of every zone. The heights are not checked."""
        return all(zone.contains_point(position[0], position[1]) == zone.is_inclusion for zone in self.zones)
