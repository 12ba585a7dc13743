"""Hand-eye calibration: the extrinsic rotation error and the clock offset, from optical flow and odometry."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from jmod2.evaluation.ego_motion import REWEIGHTING_ITERATIONS, FramePair, PairTracker, get_stamp
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import Poses
from jmod2.geometry.trajectory import Trajectory
from jmod2.io.frames import Frame
from jmod2_planner.common.arrays import Array

MIN_PAIR_COUNT = 15
MAX_PAIR_INTERVAL = 0.5  # s
MIN_TRANSLATION_SPEED = 0.05  # m/s
CLOCK_OFFSETS = np.arange(-250, 251, 2) / 1000  # s
MIN_ANGULAR_VELOCITY_STDDEV = 0.04  # rad/s, for the clock offset to be observable
IDENTITY_PRIOR_WEIGHT = 0.03  # of the vectors' total magnitude
MAX_RELATIVE_RESIDUAL = 0.6  # above it, the images and the poses do not show the same motion
# What perception's pose refinement corrects online.
MAX_MOUNT_ERROR = math.radians(6)
MAX_CLOCK_OFFSET = 0.05  # s

PoseLookup = Callable[[Array], Poses]  # the optical frame's pose at each frame stamp, or NaN


class HandEyeResult(NamedTuple):
    clock_offset: float | None  # s to add to the image stamps; None if unobservable
    mount_error: Array  # rad; the rotation vector, in the optical frame, that corrects the extrinsics
    relative_residual: float  # the fraction of the visual rotation that odometry does not explain after correction
    pair_count: int

    @property
    def mount_uncertainty(self) -> float:
        """Three standard deviations of `mount_error` [rad]."""
        return 3 * self.relative_residual / math.sqrt(self.pair_count)


def get_pair_stamps(pairs: list[FramePair]) -> tuple[Array, Array]:
    return np.array([pair.start_stamp for pair in pairs]), np.array([pair.end_stamp for pair in pairs])


def compute_relative_rotations(start_poses: Poses, end_poses: Poses) -> Array:
    """Rotation vectors [rad] in the start frames; zero where a pose is missing."""
    rotations = start_poses[:, :3, :3].transpose(0, 2, 1) @ end_poses[:, :3, :3]
    rotations[np.isnan(rotations).any(axis=(1, 2))] = np.eye(3)
    return np.asarray(Rotation.from_matrix(rotations).as_rotvec())


def _align_vectors(targets: Array, vectors: Array) -> Rotation:
    """A robust solution of Wahba's problem, regularized towards the identity about unobservable axes."""
    prior = IDENTITY_PRIOR_WEIGHT * float(np.linalg.norm(vectors)) * np.eye(3)
    targets = np.vstack([targets, prior])
    vectors = np.vstack([vectors, prior])
    weights = np.ones(len(vectors))
    for _ in range(REWEIGHTING_ITERATIONS):
        rotation = Rotation.align_vectors(targets, vectors, weights)[0]
        residuals = np.linalg.norm(targets - rotation.apply(vectors), axis=1)
        weights = 1 / (1 + (residuals / (2 * np.median(residuals) + 1e-9)) ** 2)
    return rotation


def fit_hand_eye(
    pairs: list[FramePair], lookup_poses: PoseLookup, clock_offsets: Iterable[float] = CLOCK_OFFSETS
) -> HandEyeResult | None:
    """The best of `clock_offsets`. None if fewer than `MIN_PAIR_COUNT` pairs were tracked, or show motion."""
    if len(pairs) < MIN_PAIR_COUNT:
        return None
    start_stamps, end_stamps = get_pair_stamps(pairs)
    intervals = (end_stamps - start_stamps)[:, None]
    visual_rotations = np.array([pair.ego_motion.rotation for pair in pairs])
    mean_angle = np.linalg.norm(visual_rotations, axis=1).mean()
    start_poses = lookup_poses(start_stamps)
    displacements = lookup_poses(end_stamps)[:, :3, 3] - start_poses[:, :3, 3]
    translations = np.nan_to_num(np.einsum("nij,ni->nj", start_poses[:, :3, :3], displacements))
    distances = np.linalg.norm(translations, axis=1, keepdims=True)
    # Directions of translation join the fit with the weight of the mean rotation.
    visual_directions = np.array([pair.ego_motion.direction for pair in pairs]) * mean_angle
    visual_directions *= distances > MIN_TRANSLATION_SPEED * intervals
    translations *= np.linalg.norm(visual_directions, axis=1, keepdims=True) / (distances + 1e-9)
    is_rotating = np.linalg.norm((visual_rotations / intervals).std(axis=0)) > MIN_ANGULAR_VELOCITY_STDDEV
    if not is_rotating and np.count_nonzero(visual_directions.any(axis=1)) < MIN_PAIR_COUNT:
        return None

    def fit_extrinsics(offset: float) -> HandEyeResult:
        rotations = compute_relative_rotations(lookup_poses(start_stamps + offset), lookup_poses(end_stamps + offset))
        correction = _align_vectors(
            np.vstack([rotations, translations]), np.vstack([visual_rotations, visual_directions])
        )
        if not is_rotating:
            return HandEyeResult(None, correction.as_rotvec(), 0.0, len(pairs))
        residual = np.linalg.norm(rotations - correction.apply(visual_rotations), axis=1).mean()
        return HandEyeResult(float(offset), correction.as_rotvec(), float(residual / mean_angle), len(pairs))

    return min(map(fit_extrinsics, clock_offsets if is_rotating else [0.0]), key=lambda fit: fit.relative_residual)


class HandEyeCalibrator:
    """Accumulates frames that have stamps and poses."""

    def __init__(self, camera: Camera) -> None:
        self._tracker = PairTracker(camera)
        self._stamps: list[float] = []
        self._poses: list[Array] = []
        self._pairs: list[FramePair] = []

    def add_frame(self, frame: Frame) -> None:
        if frame.pose is None or (self._stamps and get_stamp(frame) <= self._stamps[-1]):
            return
        self._stamps.append(get_stamp(frame))
        self._poses.append(frame.pose)
        pair = self._tracker.track_frame(frame)
        if pair and pair.end_stamp - pair.start_stamp < MAX_PAIR_INTERVAL:
            self._pairs.append(pair)

    def compute_result(self) -> HandEyeResult | None:
        if not self._pairs:
            return None
        trajectory = Trajectory.from_poses(np.array(self._stamps), np.array(self._poses))
        return fit_hand_eye(
            self._pairs, lambda stamps: trajectory.interpolate_poses(stamps.clip(self._stamps[0], self._stamps[-1]))
        )
