"""The plain values that pass from perception to the map, and from the map to the executive."""

from dataclasses import dataclass, field

import numpy as np

from jmod2_planner.common.arrays import Array, Labels, Points, Position, VoxelKeys
from jmod2_planner.common.errors import InputError
from jmod2_planner.common.points import transform_points

# A ray's type, as bit flags. PREDICTED marks depth that motion has not confirmed.
# A ray that RETRACTS makes the predicted surfaces along it unknown again, and in a few frames those hit only once.
# A hit that INVALIDATES marks where a surface may be: its voxel becomes unknown, unless it is occupied.
# A LOW_PRECISION hit is a prediction in unknown space, where no later ray could clear it, and a hit in space that was
# measured.
CLEARS = 1
HITS = 2
PREDICTED = 4
RETRACTS = 8
INVALIDATES = 16
LOW_PRECISION = 32
# These types of point change no voxel. They are passed on to the speed zones.
LOW_RISK = 64
MEDIUM_RISK = 96
HIGH_RISK = 192
CABLE = 128
RISK_TYPES = LOW_RISK, MEDIUM_RISK, HIGH_RISK  # by the risk of a collision at the point
ZONE_TYPES = *RISK_TYPES, CABLE
MAX_POINTS = 20_000_000  # in one cloud
# A voxel's label. ASSUMED_FREE is free by a prediction, or by a map from another flight.
UNKNOWN = -1
FREE = 0
OCCUPIED = 1
ASSUMED_FREE = 2
# Not a label: the map has evicted the block with this key, which is unknown until it is restored.
EVICTED = 3


def validate_cloud(points: Points) -> Points:
    points = np.asarray(points)
    if points.dtype.kind not in "fiu" or (points.size and (points.ndim != 2 or points.shape[1] != 3)):
        raise InputError(f"Points must be an N×3 array of numbers, not {points.dtype} of shape {points.shape}.")
    if len(points) > MAX_POINTS:
        raise InputError(f"A cloud may hold {MAX_POINTS:,} points, not {len(points):,}. Downsample or split it.")
    return points.reshape(-1, 3)


@dataclass(frozen=True)
class Scan:
    """N×3 points. Each CLEARS the ray from `origin` to it, HITS a surface there, or both."""

    points: Points
    ray_types: Array
    stamp: float
    origin: Position = field(default_factory=lambda: np.zeros(3))

    @classmethod
    def from_surface_points(cls, points: Points, stamp: float) -> "Scan":
        """The scan of a lidar or a depth camera at the origin."""
        return cls(points, np.full(len(points), CLEARS | HITS, np.uint8), stamp)

    def add_points(self, points: Points, ray_types: Array | int) -> "Scan":
        """A copy with `points` appended, which have one type or one each."""
        ray_types = np.concatenate([self.ray_types, np.full(len(points), ray_types, np.uint8)])
        return Scan(np.concatenate([self.points, points]), ray_types, self.stamp, self.origin)

    def transform(self, pose: Array) -> "Scan":
        """The scan in the frame in which its sensor has the 4×4 `pose`."""
        origin = pose[:3, :3] @ self.origin + pose[:3, 3]
        return Scan(transform_points(pose, validate_cloud(self.points)), self.ray_types, self.stamp, origin)


@dataclass(frozen=True)
class MapUpdate:
    """The voxels whose labels changed, in a numbered sequence. A snapshot replaces all earlier updates."""

    sequence_number: int
    stamp: float  # of the newest scan with a valid point
    resolution: float
    keys: VoxelKeys
    labels: Labels
    is_snapshot: bool = False
    zone_keys: VoxelKeys = field(default_factory=lambda: np.empty(0, np.int64))
    zone_types: Array = field(default_factory=lambda: np.empty(0, np.uint8))  # one of `ZONE_TYPES` for each key
