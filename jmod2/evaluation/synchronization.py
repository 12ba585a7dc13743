"""Estimation of the clock offset and the mount between a video and a trajectory, from the motion in the images.

1. Cross-correlation of the angular velocities finds candidate offsets, whatever the mount.
2. A hand-eye fit ranks them, and gives the mount's rotation.
3. Least squares on the epipolar residuals refines the offset, the clock's drift and the rotation.
"""

import logging
import math
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import fftconvolve, find_peaks
from scipy.spatial.transform import Rotation

from jmod2.evaluation.ego_motion import CAUCHY_SCALE, EpipolarModel, FramePair, PairTracker, get_stamp
from jmod2.evaluation.hand_eye import (
    MAX_PAIR_INTERVAL,
    MAX_RELATIVE_RESIDUAL,
    MIN_PAIR_COUNT,
    HandEyeResult,
    compute_relative_rotations,
    fit_hand_eye,
    get_pair_stamps,
)
from jmod2.geometry.poses import FRD_TO_FLU, Poses, format_mount, make_pose
from jmod2.io.recording import ClockModel, PoseSource, Recording
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

# A longer input is sampled in this many evenly spaced windows.
WINDOW_COUNT = 8
WINDOW_DURATION = 10.0  # s
PAIR_INTERVAL = 0.1  # s
MIN_PAIR_FLOW = 0.5  # px; less shows only that the camera is at rest
CORRELATION_PERIOD = 0.05  # s
ANGULAR_VELOCITY_SCALE = 0.2  # rad/s; larger rates are compressed, so that an outlier cannot decide the correlation
CANDIDATE_COUNT = 4
MIN_CANDIDATE_DISTANCE = 0.5  # s
CANDIDATE_OFFSETS = np.arange(-60, 61, 10) / 1000  # s about a correlation peak
MIN_RESIDUAL_RATIO = 1.3  # of the second best candidate to the best
MIN_DRIFT_SPAN = 120.0  # s; over less, two crystals drift apart by under 10 ms
MIN_TRACKING_NOISE = 0.1  # px
MAX_MOUNT_STDDEV = math.radians(3)

logger = logging.getLogger("jmod2")


def _track_windows(recording: Recording) -> list[FramePair]:
    duration = recording.source.duration
    is_short = duration <= WINDOW_COUNT * WINDOW_DURATION
    start_fractions = [0.0] if is_short else np.linspace(0, 1 - WINDOW_DURATION / duration, WINDOW_COUNT).tolist()
    window_frame_count = recording.frame_count * (1 if is_short else WINDOW_DURATION / duration)
    pairs = []
    for start_fraction in start_fractions:
        start_index = int(start_fraction * recording.frame_count)
        end_index = start_index + window_frame_count
        tracker = None
        last_stamp = -math.inf
        for frame in recording.read_images(start_index):
            if frame.index >= end_index:
                break
            assert frame.camera
            tracker = tracker or PairTracker(frame.camera)
            if get_stamp(frame) - last_stamp > 0.9 * PAIR_INTERVAL:
                last_stamp = get_stamp(frame)
                pairs.append(tracker.track_frame(frame))
    return [pair for pair in pairs if pair and pair.end_stamp - pair.start_stamp <= MAX_PAIR_INTERVAL]


def _compress_rates(rates: Array) -> Array:
    """Acts on the magnitude only, so it commutes with the unknown rotation."""
    return rates / np.sqrt(np.linalg.norm(rates, axis=1, keepdims=True) + ANGULAR_VELOCITY_SCALE)


def _find_candidate_offsets(pairs: list[FramePair], poses: PoseSource) -> list[float]:
    """The offsets [s] at which some rotation best aligns the two angular velocities, best first."""
    start_stamps, end_stamps = get_pair_stamps(pairs)
    video_stamps = np.arange(start_stamps[0], end_stamps[-1], CORRELATION_PERIOD) + CORRELATION_PERIOD / 2
    pair_indices = np.searchsorted(start_stamps, video_stamps) - 1
    is_observed = video_stamps < end_stamps[pair_indices]
    pair_rates = np.array([pair.ego_motion.rotation for pair in pairs]) / (end_stamps - start_stamps)[:, None]
    visual_rates = _compress_rates(pair_rates)[pair_indices] * is_observed[:, None]
    trajectory = poses.file.trajectory
    log_stamps = np.arange(trajectory.stamps.min(), trajectory.stamps.max() + CORRELATION_PERIOD, CORRELATION_PERIOD)
    log_rotations = [
        compute_relative_rotations(*(poses.lookup_poses(stamps + sign * PAIR_INTERVAL / 2) for sign in (-1, 1)))
        for stamps in np.array_split(log_stamps, len(log_stamps) // 2000 + 1)
    ]
    log_rates = _compress_rates(np.vstack(log_rotations) / PAIR_INTERVAL)
    covariances = fftconvolve(log_rates[:, :, None], visual_rates[::-1, None, :], axes=0)
    # The optimum of Wahba's problem at each offset.
    singular_values = np.linalg.svd(covariances, compute_uv=False)
    singular_values[:, 2] *= np.sign(np.linalg.det(covariances))
    log_energies = fftconvolve((log_rates**2).sum(axis=1), is_observed[::-1].astype(float))
    scores = 2 * singular_values.sum(axis=1) / (log_energies + (visual_rates**2).sum() + 1e-9)
    peaks = find_peaks(scores, distance=MIN_CANDIDATE_DISTANCE / CORRELATION_PERIOD)[0]
    best_peaks = peaks[np.argsort(-scores[peaks])[:CANDIDATE_COUNT]]
    return list(log_stamps[0] - video_stamps[-1] + best_peaks * CORRELATION_PERIOD)


def _select_usable_pairs(pairs: list[FramePair], poses: PoseSource) -> list[FramePair]:
    """The pairs that show motion, and have both poses from between the same two estimator resets."""
    start_stamps, end_stamps = map(poses.clock.convert_stamps, get_pair_stamps(pairs))
    has_poses = np.isfinite(poses.lookup_poses(start_stamps) + poses.lookup_poses(end_stamps)).all(axis=(1, 2))
    is_usable = has_poses & (poses.count_resets(start_stamps) == poses.count_resets(end_stamps))
    return [pair for pair, flag in zip(pairs, is_usable, strict=True) if flag and pair.median_flow > MIN_PAIR_FLOW]


def _fit_candidate(pairs: list[FramePair], poses: PoseSource, offsets: Array) -> HandEyeResult | None:
    return fit_hand_eye(
        _select_usable_pairs(pairs, poses),
        lambda stamps: poses.lookup_poses(poses.clock.convert_stamps(stamps)),
        offsets,
    )


def _find_clock_offset(pairs: list[FramePair], poses: PoseSource, input_name: str) -> tuple[float, HandEyeResult]:
    candidates = []
    for offset in _find_candidate_offsets(pairs, poses):
        fit = _fit_candidate(pairs, replace(poses, clock=ClockModel(offset)), CANDIDATE_OFFSETS)
        if fit and fit.clock_offset is not None:
            candidates.append((offset + fit.clock_offset, fit))
    candidates.sort(key=lambda candidate: candidate[1].relative_residual)
    problem = f"Cannot synchronize {input_name} with {poses.file.name}:"
    if not candidates:
        raise InputError(f"{problem} the camera rotates too little while both record. Pass --clock-offset SECONDS.")
    offset, best_fit = candidates[0]
    if best_fit.relative_residual > MAX_RELATIVE_RESIDUAL:
        raise InputError(
            f"{problem} their rotations agree at no offset. They must be of one flight, with a calibrated camera that "
            "is fixed to the body: no gimbal, and no electronic stabilization."
        )
    for other_offset, fit in candidates[1:]:
        is_comparable = 2 * fit.pair_count > best_fit.pair_count
        if is_comparable and fit.relative_residual < MIN_RESIDUAL_RATIO * best_fit.relative_residual:
            raise InputError(
                f"{problem} offsets of {offset:.2f} s and {other_offset:.2f} s fit equally well. "
                "Pass --clock-offset SECONDS."
            )
    return offset, best_fit


def _find_offset_of_inverse(pairs: list[FramePair], poses: PoseSource) -> float | None:
    """The offset if the rotations are inverted. Up to constant rotations, so is a quaternion in the wrong order."""
    if poses.file.is_flight_log or poses.is_mount_unknown:
        return None
    convention = replace(poses.convention, is_inverted=not poses.convention.is_inverted)
    try:
        return _find_clock_offset(pairs, replace(poses, convention=convention), "")[0]
    except InputError:
        return None


def _rotate_mount(poses: PoseSource, rotation_vector: Array) -> PoseSource:
    correction = make_pose((0, 0, 0), Rotation.from_rotvec(rotation_vector).as_matrix())
    return replace(poses, convention=replace(poses.convention, extrinsics=poses.convention.extrinsics @ correction))


def refine_alignment(pairs: list[FramePair], poses: PoseSource) -> tuple[PoseSource, float]:
    """`poses` with its unknowns refined, and the mount's standard deviation [rad] about its least observable axis."""
    model = EpipolarModel(pairs)
    start_stamps, end_stamps = get_pair_stamps(pairs)
    span = end_stamps[-1] - start_stamps[0]
    # The parameters are the mount's rotation vector [rad], the change of the offset [s], and its drift over `span` [s].
    is_free = np.array([*[poses.is_mount_unknown] * 3, *[poses.is_clock_unknown] * 2])
    is_free[-1] &= span > MIN_DRIFT_SPAN

    def apply_parameters(free_parameters: Array) -> PoseSource:
        parameters = np.zeros(len(is_free))
        parameters[is_free] = free_parameters
        *rotation_vector, offset_change, total_drift = parameters.tolist()
        clock = ClockModel(poses.clock.offset + offset_change, total_drift / span, float(start_stamps.mean()))
        return replace(_rotate_mount(poses, np.array(rotation_vector)), clock=clock)

    def compute_residuals(free_parameters: Array) -> Array:
        candidate = apply_parameters(free_parameters)
        pair_poses: list[Poses] = [
            candidate.lookup_poses(candidate.clock.convert_stamps(stamps)) for stamps in (start_stamps, end_stamps)
        ]
        return np.nan_to_num(model.compute_residuals(*pair_poses)).ravel()

    def compute_jacobian(free_parameters: Array) -> Array:
        # SciPy's default step is below the resolution of a stamp since 1970.
        steps = 1e-4 * np.eye(len(free_parameters))
        differences = [
            compute_residuals(free_parameters + step) - compute_residuals(free_parameters - step) for step in steps
        ]
        return np.array(differences).T / 2e-4

    solution = least_squares(
        compute_residuals,
        np.zeros(is_free.sum()),
        compute_jacobian,
        loss="cauchy",
        f_scale=CAUCHY_SCALE,
        xtol=1e-3,
        ftol=1e-4,
    )
    noise = max(float(np.median(np.abs(solution.fun[::2]))), MIN_TRACKING_NOISE)
    # Errors within a pair are correlated, so each pair counts as one measurement.
    information = solution.jac[:, :3].T @ solution.jac[:, :3] * len(pairs) / len(solution.fun) / noise**2
    mount_stddev = 1 / math.sqrt(max(np.linalg.eigvalsh(information)[0], 1e-9)) if poses.is_mount_unknown else 0.0
    return apply_parameters(solution.x), mount_stddev


def _report_alignment(poses: PoseSource, recording: Recording) -> None:
    options = []
    if poses.is_clock_unknown:
        options.append(f"--clock-offset {poses.clock.offset:.3f}")
    if poses.is_mount_unknown:
        extrinsics = poses.convention.extrinsics
        options.append(
            f"--mount '{format_mount(FRD_TO_FLU @ extrinsics if poses.convention.is_world_ned else extrinsics)}'"
        )
    drift_text = f", with a clock drift of {poses.clock.drift * 1e6:.0f} ppm" if poses.clock.drift else ""
    logger.warning("The images of %s give %s%s.", recording.source.path, " ".join(options), drift_text)


def synchronize_recording(recording: Recording) -> Recording:
    """`recording` with the clock offset and the mount estimated, where they are unknown."""
    poses = recording.poses
    if not poses or not (poses.is_clock_unknown or poses.is_mount_unknown):
        return recording
    name = str(recording.source.path)
    pairs = _track_windows(recording)
    remedy = "--clock-offset SECONDS" if poses.is_clock_unknown else "--mount 'x y z roll pitch yaw'"
    if len(pairs) < MIN_PAIR_COUNT:
        raise InputError(
            f"Cannot align {name} ({recording.frame_count} frames) with {poses.file.name} "
            f"({len(poses.file.trajectory)} poses): features were tracked for too short a time. Pass {remedy}."
        )
    fit: HandEyeResult | None
    if poses.is_clock_unknown:
        try:
            offset, fit = _find_clock_offset(pairs, poses, name)
        except InputError:
            if (inverse_offset := _find_offset_of_inverse(pairs, poses)) is None:
                raise
            # The validation of the poses then names their convention.
            return replace(recording, poses=replace(poses, clock=ClockModel(inverse_offset), is_clock_unknown=False))
        poses = replace(poses, clock=ClockModel(offset))
    elif not (fit := _fit_candidate(pairs, poses, np.zeros(1))):
        raise InputError(f"Cannot find the mount: {name} shows too little motion while it has poses. Pass {remedy}.")
    poses = _rotate_mount(poses, fit.mount_error) if poses.is_mount_unknown else poses
    poses, mount_stddev = refine_alignment(_select_usable_pairs(pairs, poses), poses)
    if mount_stddev > MAX_MOUNT_STDDEV:
        raise InputError(f"Cannot find the mount: {name} moves too little, or about one axis only. Pass --mount.")
    _report_alignment(poses, recording)
    return replace(recording, poses=replace(poses, is_clock_unknown=False, is_mount_unknown=False))
