"""Checks poses against the motion in the images, and names the convention that explains a disagreement."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from jmod2.evaluation.ego_motion import EpipolarModel, FramePair, PairTracker, get_stamp
from jmod2.evaluation.hand_eye import MAX_CLOCK_OFFSET, MAX_MOUNT_ERROR, get_pair_stamps
from jmod2.evaluation.synchronization import refine_alignment
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import Pose
from jmod2.geometry.trajectory import PoseConvention, Trajectory
from jmod2.io.frames import Frame, PoseFile
from jmod2.io.pose_association import PoseOptions, make_convention
from jmod2.io.recording import PoseSource, Recording
from jmod2_planner.common.errors import InputError

MIN_PAIR_FLOW = 3.0  # px
WINDOW_PAIR_COUNT = 20
MIN_WINDOW_PAIR_COUNT = 2  # for the last window
WINDOW_SPACING = 300  # frames that are not tracked after a window that agrees
MAX_FAILED_WINDOW_COUNT = 3  # before any window has agreed
MAX_IGNORED_ERROR = 0.3  # px; poses that fit this well agree, whatever else fits
MAX_RELATIVE_ERROR = 0.3  # of the flow
MIN_ERROR_RATIO = 3.0  # by which another convention must fit better
TIE_RATIO = 1.3  # within which the convention with fewer changes is named
FRAME_DESCRIPTIONS = {
    "optical": "of the camera's optical frame",
    "flu": "of a body frame (x forward, z up)",
    "frd": "of a body frame (x forward, z down)",
}

logger = logging.getLogger("jmod2")


class Alternative(NamedTuple):
    convention: PoseConvention
    descriptions: list[str]
    options: list[str]


def _list_alternatives(poses: PoseSource | None) -> Iterator[Alternative]:
    """Each other combination of the frame, the direction of the transform and the quaternion's order."""
    if not poses or poses.file.is_flight_log:
        return
    current = poses.convention
    file_order = poses.file.quaternion_order
    other_order = "wxyz" if (file_order == "xyzw") == (current.quaternion_shift == 0) else "xyzw"
    other_shift = make_convention(poses.file, PoseOptions(quaternion_order=other_order), None).quaternion_shift
    for frame, flips_direction, flips_order in product(
        (None, *FRAME_DESCRIPTIONS), (False, True), {False, bool(file_order)}
    ):
        convention = current
        changes = []
        if frame:
            extrinsics = make_convention(poses.file, PoseOptions(pose_frame=frame), None).extrinsics
            convention = replace(convention, extrinsics=extrinsics)
            changes.append((FRAME_DESCRIPTIONS[frame], f"--pose-frame {frame}"))
        if flips_direction:
            convention = replace(convention, is_inverted=not current.is_inverted)
            inversion = ("not inverted", "no --invert-poses")
            changes.append(inversion if current.is_inverted else ("inverted (world to camera)", "--invert-poses"))
        if flips_order:
            convention = replace(convention, quaternion_shift=other_shift)
            changes.append(
                (f"written with w {'first' if other_order == 'wxyz' else 'last'}", f"--quaternion-order {other_order}")
            )
        if changes:
            yield Alternative(convention, [text for text, _ in changes], [option for _, option in changes])


class _Window:
    """Consecutive frames with poses, and the pairs that were tracked among them."""

    def __init__(self, frame: Frame, camera: Camera) -> None:
        self.first_name = frame.name
        self.last_name = frame.name
        self.pairs: list[FramePair] = []
        self.has_moved = False
        self._key = camera, frame.reset_count
        self._tracker = PairTracker(camera, MIN_PAIR_FLOW)
        self._tracker.track_frame(frame)
        self._stamps = [get_stamp(frame)]
        self._poses = [frame.pose]
        self._recorded_poses: list[tuple[Pose | None, Pose | None]] = []  # at the start and the end of each pair

    def is_continued_by(self, frame: Frame) -> bool:
        return (frame.camera, frame.reset_count) == self._key

    def add_frame(self, frame: Frame) -> None:
        reference = self._tracker.reference_frame
        assert reference and reference.recorded_pose is not None and frame.recorded_pose is not None
        if np.array_equal(reference.recorded_pose, frame.recorded_pose):  # A fixed camera has nothing to check.
            return
        pair = self._tracker.track_frame(frame)
        if self._tracker.reference_frame is frame:
            self.has_moved = True
            self._stamps.append(get_stamp(frame))
            self._poses.append(frame.pose)
        if pair:
            self.last_name = frame.name
            self.pairs.append(pair)
            self._recorded_poses.append((reference.recorded_pose, frame.recorded_pose))

    @cached_property
    def _model(self) -> EpipolarModel:
        return EpipolarModel(self.pairs)

    def compute_error(self, convention: PoseConvention) -> float:
        start_poses, end_poses = np.array(self._recorded_poses).transpose(1, 0, 2, 3)
        return self._model.compute_error(convention.convert_poses(start_poses), convention.convert_poses(end_poses))

    def describe_misalignment(self, error: float) -> str:
        """The correction of the mount or the clock that explains most of `error` [px], if perception cannot make it."""
        stamps = np.array(self._stamps)
        if not (np.diff(stamps) > 0).all():
            return ""
        file = PoseFile("", Trajectory.from_poses(stamps, np.array(self._poses)))
        poses, _ = refine_alignment(
            self.pairs, PoseSource(file, PoseConvention(), is_clock_unknown=True, is_mount_unknown=True)
        )
        start_poses, end_poses = (
            poses.lookup_poses(stamps + poses.clock.offset) for stamps in get_pair_stamps(self.pairs)
        )
        if not self._model.compute_error(start_poses, end_poses) < error / MIN_ERROR_RATIO:
            return ""
        angle = Rotation.from_matrix(poses.convention.extrinsics[:3, :3]).magnitude()
        corrections = [f"the camera is rotated by {math.degrees(angle):.0f}° (--mount auto)"] * int(
            angle > MAX_MOUNT_ERROR
        )
        if abs(poses.clock.offset) > MAX_CLOCK_OFFSET:
            corrections.append(
                f"the frames are exposed {poses.clock.offset:+.2f} s from their stamps (--clock-offset auto)"
            )
        return " and ".join(corrections)


class PoseValidator:
    """Compares windows of frames with their poses. `failure` says why the poses cannot be used, once that is known."""

    def __init__(self, input_name: str, poses: PoseSource | None = None) -> None:
        """`poses` is None if they come from TF."""
        self._poses = poses
        self._name = poses.file.name if poses else input_name
        self._window: _Window | None = None
        self._skip_count = 0
        self._disagreements: list[str] = []
        self._warnings: list[str] = []
        self.agreeing_window_count = 0
        self.has_named_convention = False
        self.failure = ""

    def add_frame(self, frame: Frame) -> None:
        self._skip_count -= 1
        if self.failure or self._skip_count > 0 or frame.recorded_pose is None or not frame.camera:
            return
        if not (self._window and self._window.is_continued_by(frame)):
            self._window = _Window(frame, frame.camera)
            return
        self._window.add_frame(frame)
        if len(self._window.pairs) >= WINDOW_PAIR_COUNT:
            self._evaluate_window(self._window)

    def finish_validation(self) -> list[str]:
        """Evaluates the remaining frames, and returns the warnings."""
        if self._window and not (self.agreeing_window_count or self._disagreements):
            if len(self._window.pairs) >= MIN_WINDOW_PAIR_COUNT:
                self._evaluate_window(self._window)
            elif self._window.has_moved:
                return [f"The poses of {self._name} could not be checked: too few pairs of frames could be tracked."]
        if self._disagreements and not self.agreeing_window_count:
            self._fail_without_cause()
        if self._disagreements and not self.failure:
            count = len(self._disagreements)
            self._warnings.append(
                f"The poses of {self._name} disagree with the images in {count} of "
                f"{count + self.agreeing_window_count} checked intervals, first {self._disagreements[0]}."
            )
        return self._warnings

    def _fail_without_cause(self) -> None:
        self.failure = self.failure or (
            f"The poses of {self._name} disagree with the images {self._disagreements[0]}. Check the calibration. "
            "If the poses are of a body, pass --mount auto; if they are on another clock, --clock-offset auto."
        )

    def _evaluate_window(self, window: _Window) -> None:
        self._window = None
        flow = float(np.median([pair.median_flow for pair in window.pairs]))
        error = window.compute_error(self._poses.convention if self._poses else PoseConvention())
        is_suspect = error > MAX_IGNORED_ERROR and not self.agreeing_window_count
        if is_suspect:
            max_error = min(error / MIN_ERROR_RATIO, MAX_RELATIVE_ERROR * flow)
            fits = [(window.compute_error(other.convention), other) for other in _list_alternatives(self._poses)]
            self._name_convention([fit for fit in fits if fit[0] < max_error])
        if error > MAX_RELATIVE_ERROR * flow:
            interval = f"from frame {window.first_name} to {window.last_name}"
            self._disagreements.append(f"{interval}, by {100 * error / flow:.0f} % of the optical flow")
        elif not self.failure:
            self.agreeing_window_count += 1
            if is_suspect and (correction := window.describe_misalignment(error)):
                self._warnings.append(
                    f"Depth is degraded: the images fit the poses of {self._name} better if {correction}."
                )
        if self.agreeing_window_count:
            self._skip_count = WINDOW_SPACING
        elif len(self._disagreements) >= MAX_FAILED_WINDOW_COUNT:
            self._fail_without_cause()

    def _name_convention(self, fits: list[tuple[float, Alternative]]) -> None:
        if not fits:
            return
        max_error = TIE_RATIO * min(error for error, _ in fits)
        _, alternative = min(
            (fit for fit in fits if fit[0] <= max_error), key=lambda fit: (len(fit[1].options), fit[0])
        )
        self.has_named_convention = True
        self.failure = (
            f"The images show that the poses of {self._name} are {' and '.join(alternative.descriptions)}. "
            f"Pass {' '.join(alternative.options)}."
        )


def validate_poses(recording: Recording, frames: Iterable[Frame]) -> Iterator[Frame]:
    """Yields `frames`, and raises as soon as their poses are known to be wrong, or at the end if none has a pose."""
    validator = PoseValidator(str(recording.source.path), recording.poses)
    frame_count = 0
    missing_count = 0
    reset_counts = set()
    for frame in frames:
        validator.add_frame(frame)
        if validator.failure:
            raise InputError(validator.failure)
        frame_count += 1
        missing_count += frame.pose is None
        reset_counts |= set() if frame.pose is None else {frame.reset_count}
        yield frame
    warnings = validator.finish_validation()
    if validator.failure or missing_count == frame_count:
        raise InputError(validator.failure or describe_missing_poses(recording, missing_count, frame_count))
    if missing_count:
        warnings.append(describe_missing_poses(recording, missing_count, frame_count))
    if len(reset_counts) > 1:
        warnings.append(f"Estimator resets among the frames: {len(reset_counts) - 1}. A map may be misaligned at each.")
    for warning in warnings:
        logger.warning("%s", warning)


def describe_missing_poses(recording: Recording, missing_count: int, frame_count: int) -> str:
    text = f"{missing_count} of {frame_count} frames of {recording.source.path} have no pose"
    if not recording.poses:
        return f"{text}: TF has none at their stamps."
    file = recording.poses.file
    span = f"{file.trajectory.stamps.min():.2f} to {file.trajectory.stamps.max():.2f} s"
    return f"{text}: they lie outside {file.name}, which spans {span}, or in a gap of it."
