"""A recorded trajectory, its interpolation, and the conventions by which its poses describe a camera."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from jmod2.geometry.poses import NED_TO_ENU, Pose, Poses, make_poses
from jmod2_planner.common.arrays import Array

# Interpolation spans an interval of up to this many median sample periods, within these bounds.
MAX_GAP_PERIODS = 2.5
MIN_MAX_GAP = 0.5  # s
MAX_MAX_GAP = 2.5  # s
STAMP_TOLERANCE = 1e-4  # s; text files round their stamps


class CubicInterpolator:
    """Catmull-Rom interpolation of rows of `values`. It is NaN beyond the ends, in a gap, and across a break."""

    def __init__(self, stamps: Array, values: Array, break_stamps: Array | None = None) -> None:
        """`stamps` increase strictly. A break lies in the interval that ends at or after its stamp."""
        self._stamps = stamps
        self._values = values
        intervals = np.diff(stamps)
        period = np.median(intervals) if len(intervals) else 0.0
        # Entry i is for the interval that ends at sample i.
        self._is_spanned = np.r_[False, intervals <= np.clip(MAX_GAP_PERIODS * period, MIN_MAX_GAP, MAX_MAX_GAP), False]
        if break_stamps is not None:
            self._is_spanned[np.searchsorted(stamps, break_stamps)] = False

    def interpolate_values(self, stamps: Array) -> Array:
        intervals = np.searchsorted(self._stamps, stamps)
        starts = np.maximum(intervals - 1, 0)
        ends = np.minimum(intervals, len(self._stamps) - 1)
        durations = np.maximum(self._stamps[ends] - self._stamps[starts], 1e-9)[:, None]
        fractions = ((stamps - self._stamps[starts])[:, None] / durations).clip(0, 1)
        steps = self._values[ends] - self._values[starts]
        start_excess = self._compute_slopes(starts) * durations - steps
        end_excess = self._compute_slopes(ends) * durations - steps
        curvature = (1 - fractions) * ((1 - fractions) * start_excess - fractions * end_excess)
        values = self._values[starts] + fractions * (steps + curvature)
        is_missing = ~self._is_spanned[intervals]
        values[is_missing] = np.nan
        for indices in (starts, ends):
            is_at_sample = is_missing & (np.abs(self._stamps[indices] - stamps) < STAMP_TOLERANCE)
            values[is_at_sample] = self._values[indices[is_at_sample]]
        return values

    def _compute_slopes(self, indices: Array) -> Array:
        previous_indices = indices - self._is_spanned[indices]
        next_indices = indices + self._is_spanned[indices + 1]
        durations = np.maximum(self._stamps[next_indices] - self._stamps[previous_indices], 1e-9)
        return (self._values[next_indices] - self._values[previous_indices]) / durations[:, None]


@dataclass(frozen=True)
class Trajectory:
    """Poses in the order in which they were recorded."""

    stamps: Array  # s
    positions: Array  # m
    quaternions: Array  # x, y, z, w
    reset_stamps: Array = field(default_factory=lambda: np.empty(0))  # s; of the first sample after an estimator reset

    @classmethod
    def from_poses(cls, stamps: Array, poses: Poses) -> Trajectory:
        return cls(stamps, poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_quat())

    def __len__(self) -> int:
        return len(self.stamps)

    def get_pose(self, index: int) -> Pose:
        return make_poses(self.positions[index, None], self.quaternions[index, None])[0]

    def interpolate_poses(self, stamps: Array) -> Poses:
        """The pose at each stamp, or NaN where the trajectory has none."""
        values = self._interpolator.interpolate_values(stamps)
        return make_poses(values[:, :3], values[:, 3:])

    @cached_property
    def _interpolator(self) -> CubicInterpolator:
        stamps, indices = np.unique(self.stamps, return_index=True)
        quaternions = self.quaternions[indices]
        # q and -q are the same rotation. Interpolation needs neighbours on the same hemisphere.
        is_flipped = np.einsum("ij,ij->i", quaternions[1:], quaternions[:-1]) < 0
        quaternions[1:] *= np.where(np.cumsum(is_flipped) % 2, -1, 1)[:, None]
        return CubicInterpolator(stamps, np.hstack([self.positions[indices], quaternions]), self.reset_stamps)


@dataclass(frozen=True)
class PoseConvention:
    """How a trajectory's poses become transforms from the optical frame to the world."""

    extrinsics: Pose = field(default_factory=lambda: np.eye(4))  # from the optical frame to the trajectory's frame
    is_world_ned: bool = False  # then the world is converted to east-north-up
    is_inverted: bool = False  # the trajectory holds the world's pose in the moving frame
    quaternion_shift: int = 0  # rotates the quaternion's components: -1 if w was read as x, 1 if z was read as w first

    def convert_poses(self, poses: Poses) -> Poses:
        """NaN poses stay NaN."""
        if self.quaternion_shift:
            is_valid = np.isfinite(poses).all(axis=(1, 2))
            quaternions = np.full((len(poses), 4), np.nan)
            quaternions[is_valid] = Rotation.from_matrix(poses[is_valid, :3, :3]).as_quat()
            poses = make_poses(poses[:, :3, 3], np.roll(quaternions, self.quaternion_shift, axis=1))
        if self.is_inverted:
            poses = np.linalg.inv(poses)
        return (NED_TO_ENU @ poses if self.is_world_ned else poses) @ self.extrinsics
