"""Obstacle boxes: from depth and a mask, and to and from the detector's grid."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from jmod2_planner.common.arrays import Array

CELL = 32  # px
MAX_DISTANCE = 20.0  # m
# The paper's 30 pixels of 256×160.
MIN_AREA_FRACTION = 30 / (256 * 160)
VARIANCE_SCALE = 50.0  # m²
MIN_SCORE = 0.65
MAX_OVERLAP = 0.3
# A connected region nearer than one of these depths is an obstacle of its own if it has a background: its area hardly
# grows when the threshold moves two steps farther.
SPLIT_THRESHOLDS = 0.25 * 1.25 ** np.arange(13)  # m
MAX_AREA_GROWTH = 1.5
# Such a region also ends where it occludes another surface, though that may be as near elsewhere.
OCCLUSION_RATIO = 1.2  # of a pixel's depth to the least in its window
OCCLUSION_WINDOW = np.ones((5, 5), np.uint8)


@dataclass(frozen=True)
class Obstacle:
    """`box` is left, top, right, bottom, along the outer edges of its pixels."""

    box: tuple[float, float, float, float]
    score: float
    distance: float
    variance: float
    min_distance: float = math.inf  # m to its nearest pixel; `distance` if no depth map is behind it
    id: int | None = None  # of its track, if it moves
    velocity: tuple[float, float, float] | None = None  # m/s in the world frame, if it moves

    def __post_init__(self) -> None:
        object.__setattr__(self, "min_distance", min(self.min_distance, self.distance))

    @property
    def region(self) -> tuple[slice, slice]:
        """The rows and columns that the box covers, at least one of each."""
        left, top, right, bottom = (max(int(edge + 1), 0) for edge in self.box)
        return slice(max(min(top, bottom - 1), 0), max(bottom, 1)), slice(max(min(left, right - 1), 0), max(right, 1))

    def compute_iou(self, other: "Obstacle") -> float:
        """Intersection over union."""
        a = self.box
        b = other.box
        common = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
        return common / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common + 1e-9)


def segment_obstacles(depth: Array, mask: Array, estimate: Array | None = None) -> list[Obstacle]:
    """Fig. 3: each connected part of the obstacle mask within 20 m, with the mean and variance of its depth.

    With an `estimate`, those are of the estimate on the same pixels.
    """
    near = mask & (depth < MAX_DISTANCE)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(near.astype(np.uint8))
    parts = labels[near].astype(int)
    values = (depth if estimate is None else estimate)[near].astype(np.float64)
    sums = np.bincount(parts, values, count)
    squares = np.bincount(parts, values**2, count)
    obstacles = []
    for part in np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] > MIN_AREA_FRACTION * depth.size) + 1:
        x, y, width, height, area = stats[part].tolist()
        mean = float(sums[part] / area)
        box = (x - 0.5, y - 0.5, x + width - 0.5, y + height - 0.5)
        obstacles.append(Obstacle(box, 1.0, mean, max(float(squares[part] / area) - mean**2, 0.0)))
    return obstacles


def _label_regions(mask: Array) -> tuple[Array, Array]:
    """The label of each pixel's connected region, and each label's area. Label 0 is outside `mask`."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return labels, stats[:, cv2.CC_STAT_AREA]


def _split_by_depth(depth: Array, mask: Array) -> Iterator[Array]:
    """The masks of the obstacles in `mask`, extracted from near to far."""
    min_area = MIN_AREA_FRACTION * depth.size
    remaining = mask.copy()
    is_occluded = depth > OCCLUSION_RATIO * cv2.erode(np.where(mask, depth, MAX_DISTANCE), OCCLUSION_WINDOW)
    for inner_depth, outer_depth in (*zip(SPLIT_THRESHOLDS, SPLIT_THRESHOLDS[2:], strict=False), (np.inf, np.inf)):
        candidates = remaining & ~is_occluded if inner_depth < np.inf else remaining
        inner = candidates & (depth < inner_depth)
        if np.count_nonzero(inner) <= min_area:
            continue
        labels, areas = _label_regions(candidates & (depth < outer_depth))
        inner_areas = np.bincount(labels[inner], minlength=len(areas))
        for label in np.flatnonzero((inner_areas > min_area) & (areas < MAX_AREA_GROWTH * inner_areas)):
            region = labels == label
            # Depth is blurred across the outline, which would otherwise remain as an obstacle.
            remaining &= cv2.dilate(region.view(np.uint8), np.ones((3, 3), np.uint8)) == 0
            yield region


def _set_distances(obstacle: Obstacle, depths: Array) -> Obstacle:
    mean = float(depths.mean())
    return replace(obstacle, distance=mean, variance=float(depths.var()), min_distance=float(depths.min()))


def extract_obstacles(depth: Array, confidence: Array, mask: Array, boxes: list[Obstacle] | None) -> list[Obstacle]:
    """The detector's boxes with the depth that is in them. With none, `mask` is split by connectivity and depth."""
    surface = mask & (depth < MAX_DISTANCE)
    if boxes is not None:
        inside = ((obstacle, depth[obstacle.region][surface[obstacle.region]]) for obstacle in boxes)
        return [_set_distances(obstacle, depths) for obstacle, depths in inside if len(depths)]
    obstacles = []
    for region in _split_by_depth(depth, surface):
        x, y, width, height = cv2.boundingRect(region.view(np.uint8))
        box = (x - 0.5, y - 0.5, x + width - 0.5, y + height - 0.5)
        obstacles.append(_set_distances(Obstacle(box, float(confidence[region].mean()), 0, 0), depth[region]))
    return obstacles


def encode_grid(obstacles: list[Obstacle], width: int, height: int, focal_ratio: float) -> Array:
    """The detector's target: x, y, w, h, C, m and v for each cell, which takes the nearest box centred in it.

    `focal_ratio` is the focal length over the one that the network assumes.
    """
    grid = np.zeros((height // CELL, width // CELL, 7), np.float32)
    for obstacle in sorted(obstacles, key=lambda candidate: -candidate.distance):
        left, top, right, bottom = obstacle.box
        column, x = divmod((left + right + 1) / 2 / CELL, 1)
        row, y = divmod((top + bottom + 1) / 2 / CELL, 1)
        mean = obstacle.distance / focal_ratio / MAX_DISTANCE
        variance = obstacle.variance / focal_ratio**2 / VARIANCE_SCALE
        grid[int(row), int(column)] = x, y, (right - left) / width, (bottom - top) / height, 1, mean, variance
    return grid


def decode_grid(grid: Array, width: int, height: int, focal_ratio: float) -> list[Obstacle]:
    """The confident cells as boxes on an image of that size, best first and without duplicates."""
    cells = np.argwhere(grid[..., 4] > MIN_SCORE).tolist()
    obstacles: list[Obstacle] = []
    for row, column in sorted(cells, key=lambda cell: -grid[cell[0], cell[1], 4]):
        x, y, w, h, score, mean, variance = grid[row, column].tolist()
        x = (column + x) / grid.shape[1]
        y = (row + y) / grid.shape[0]
        left = max(x - w / 2, 0) * width - 0.5
        right = min(x + w / 2, 1) * width - 0.5
        top = max(y - h / 2, 0) * height - 0.5
        bottom = min(y + h / 2, 1) * height - 0.5
        found = Obstacle(
            (left, top, right, bottom),
            score,
            mean * focal_ratio * MAX_DISTANCE,
            variance * focal_ratio**2 * VARIANCE_SCALE,
        )
        if all(found.compute_iou(kept) < MAX_OVERLAP for kept in obstacles):
            obstacles.append(found)
    return obstacles
