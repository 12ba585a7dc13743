"""Closed surfaces around points: the boundary of the voxels that contain them."""

import math

import numpy as np
from scipy.spatial import KDTree

from jmod2.geometry.array_types import Points
from jmod2.sim.surface_colours import Mesh
from jmod2_planner.common.arrays import Array, VoxelKeys
from jmod2_planner.common.errors import InputError

MIN_VOXEL_SIZE = 0.05  # m
MAX_VOXEL_SIZE = 2.0  # m
MAX_VOXEL_COUNT = 1_000_000  # of a point cloud; beyond it the voxels grow
VOXEL_SPACING_RATIO = 1.5
NEIGHBOUR_COUNT = 16
SPACING_SAMPLE_COUNT = 2000
SPACING_PERCENTILE = 75
MAX_RUN_LENGTH = 16  # coplanar faces that are merged into one quad
GRID_MARGIN = 2  # voxels, so that a neighbour's key never wraps around


class VoxelGrid:
    """Numbers the voxels of the bounding box of `points`. Voxel corners are multiples of `voxel_size` [m]."""

    def __init__(self, points: Points, voxel_size: float) -> None:
        self._voxel_size = voxel_size
        indices = np.floor(points / voxel_size).astype(np.int64)
        self._lower = indices.min(axis=0) - GRID_MARGIN
        self._shape = indices.max(axis=0) + GRID_MARGIN + 1 - self._lower
        self.strides = np.array([self._shape[1] * self._shape[2], self._shape[2], 1])
        # `point_indices` holds one point of each occupied voxel.
        self.keys, self.point_indices = np.unique((indices - self._lower) @ self.strides, return_index=True)

    def compute_indices(self, keys: VoxelKeys) -> Array:
        return keys[:, None] // self.strides % self._shape

    def compute_closing(self) -> VoxelKeys:
        """The morphological closing of the occupied voxels by a 3×3×3 cube. It fills gaps of up to two voxels."""
        keys = self.keys
        for stride in self.strides:
            keys = np.sort(np.concatenate([keys - stride, keys, keys + stride]), kind="stable")
            keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
        for stride in self.strides:
            keys = keys[_contains_keys(keys, keys - stride) & _contains_keys(keys, keys + stride)]
        return keys

    def extract_surface(self, keys: VoxelKeys, colours: Array | None = None) -> Mesh:
        """The outward faces of the voxels with the sorted `keys`. `colours` holds one for each voxel."""
        meshes = []
        for axis in range(3):
            run_axis = (axis + 1) % 3
            cross_axis = (axis + 2) % 3
            for side in (0, 1):
                exposed = np.flatnonzero(~_contains_keys(keys, keys + (2 * side - 1) * self.strides[axis]))
                indices = self.compute_indices(keys[exposed])
                order = np.lexsort(indices.T[[run_axis, cross_axis, axis]])
                exposed = exposed[order]
                indices = indices[order]
                is_run_start = np.r_[True, np.diff(keys[exposed]) != self.strides[run_axis]]
                is_run_start |= indices[:, run_axis] % MAX_RUN_LENGTH == 0
                if colours is not None:
                    is_run_start[1:] |= (colours[exposed[1:]] != colours[exposed[:-1]]).any(axis=1)
                starts = np.flatnonzero(is_run_start)
                quads = np.repeat((indices[starts] + self._lower)[:, None], 4, axis=1)
                quads[:, :, axis] += side
                quads[:, 1:3, run_axis] += np.diff(starts, append=len(exposed))[:, None]
                quads[:, 2:, cross_axis] += 1
                triangles = quads[:, [0, 1, 2, 0, 2, 3] if side else [0, 2, 1, 0, 3, 2]].reshape(-1, 3, 3)
                face_colours = None if colours is None else np.repeat(colours[exposed[starts]], 2, axis=0)[:, None]
                meshes.append(Mesh.from_triangles(triangles * self._voxel_size, face_colours))
        return Mesh.concatenate(meshes)


def _contains_keys(sorted_keys: VoxelKeys, queries: VoxelKeys) -> Array:
    return sorted_keys.take(np.searchsorted(sorted_keys, queries), mode="clip") == queries


def estimate_spacing(points: Points) -> float:
    """The side [m] of the square of surface that a point represents, in the sparser parts of the cloud."""
    neighbour_count = min(NEIGHBOUR_COUNT, len(points) - 1)
    samples = points[np.random.default_rng(0).integers(len(points), size=SPACING_SAMPLE_COUNT)]
    radii = KDTree(points, balanced_tree=False, compact_nodes=False).query(samples, [neighbour_count + 1])[0]
    return float(np.percentile(radii, SPACING_PERCENTILE)) * math.sqrt(math.pi / max(neighbour_count, 1))


def reconstruct_surface(points: Points, colours: Array | None) -> Mesh:
    """A closed surface around a point cloud, with voxels as small as its spacing allows."""
    # Downsampling first keeps the dense region around a scanner from deciding the spacing.
    point_indices = VoxelGrid(points, MIN_VOXEL_SIZE).point_indices
    spacing = estimate_spacing(points[point_indices])
    voxel_size = max(VOXEL_SPACING_RATIO * spacing, MIN_VOXEL_SIZE)
    if voxel_size > MAX_VOXEL_SIZE:
        max_spacing = MAX_VOXEL_SIZE / VOXEL_SPACING_RATIO
        raise InputError(
            f"Its points are about {spacing:.3g} m apart, and the limit is {max_spacing:.2g} m. "
            "If its unit is not the metre, pass --world-scale."
        )
    while len((grid := VoxelGrid(points[point_indices], voxel_size)).keys) > MAX_VOXEL_COUNT:
        voxel_size *= 1.05 * math.sqrt(len(grid.keys) / MAX_VOXEL_COUNT)
    keys = grid.compute_closing()
    # Exporters fill the colour field of an uncoloured cloud with a constant, often black.
    if colours is None or (colours == colours[0]).all():
        return grid.extract_surface(keys)
    nearest = np.searchsorted(grid.keys, keys)
    is_filled = ~_contains_keys(grid.keys, keys)
    tree = KDTree(grid.compute_indices(grid.keys), balanced_tree=False)
    nearest[is_filled] = tree.query(grid.compute_indices(keys[is_filled]))[1]
    return grid.extract_surface(keys, colours[point_indices[grid.point_indices[nearest]]])
