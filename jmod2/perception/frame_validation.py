"""Frame validation: detects frames that are black, overexposed or frozen.

An image is frozen if it stays the same although odometry predicts that it changes. Both are compared cell by cell on a
thumbnail, so that an overlay, added noise or recompression does not count as a change.
"""

import math
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import GreyImage, Image, Mask, Pose
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import invert_pose, make_pose
from jmod2.geometry.reprojection import Reprojector
from jmod2.geometry.vectors import make_rotation
from jmod2.perception.stereo.baseline_validation import MAX_DRIFT, NOMINAL_DRIFT, compute_drift_bound
from jmod2.perception.stereo.motion_stereo import InverseDepthEstimate
from jmod2_planner.common.arrays import Array, norm
from jmod2_planner.common.jit import kernel

MIN_CONTRAST = 0.2  # grey levels of standard deviation, below which any frame is textureless
LOW_CONTRAST = 8.0  # the same for a frame whose mean is below DARK_LEVEL or above BRIGHT_LEVEL
DARK_LEVEL = 12  # grey levels
BRIGHT_LEVEL = 238  # grey levels

THUMBNAIL_FACTOR = 4  # pixels of the frame for each of the thumbnail
CELL_SIZE = 4  # pixels of the thumbnail
MIN_TEXTURE = 1.0  # grey levels²; a cell with less cannot show that it is static
MAX_STATIC_CHANGE = 0.25  # of a cell's texture, which equals a shift of 2 pixels of the frame
MIN_EXPECTED_CHANGE = 0.5  # of a cell's texture, which equals a shift of 3 pixels of the frame
SIGNIFICANCE = 4.0  # ratio by which one variance must exceed another
# A smaller static part may be an overlay or the vehicle itself, in front of a textureless wall.
MIN_STATIC_FRACTION = 0.2  # of all cells
MIN_FROZEN_FRACTION = 0.08  # of all cells
TYPICAL_INVERSE_DEPTH = 0.3  # 1/m, at which drift is weighed where depth is not measured
MAX_INVERSE_DEPTH = 1.5  # 1/m
MAX_REFERENCE_AGE = 1.0  # s, so that slow drift of odometry never adds up to an expected change

# Noise on odometry's attitude is no rotation of the camera. It is measured by the attitude's second differences.
ATTITUDE_HISTORY_LENGTH = 12  # frames
MIN_ATTITUDE_HISTORY_LENGTH = 6  # frames; with fewer, MAX_ATTITUDE_NOISE is assumed
ATTITUDE_NOISE_FACTOR = 1.5  # the bound on noise, in median second differences
MAX_ATTITUDE_NOISE = math.radians(3)

# An estimator may realign its attitude without reporting a reset. That is a step between two steady attitudes.
MIN_ATTITUDE_STEP = math.radians(0.7)
MAX_STEP_DURATION = 0.25  # s; interpolation spreads a step over more than one frame interval
MAX_STEP_SPAN = 3  # frame intervals
MAX_STEADY_ROTATION = 0.25  # of the step, in the same duration before it and after it
MIN_STEP_INTERVAL = 10.0  # s; a step that recurs sooner is a rotation of the camera

# An exact duplicate needs neither texture nor depth: it is frozen after this much motion.
MAX_DUPLICATE_ROTATION = math.radians(1.2)
MAX_DUPLICATE_TRANSLATION = 1.0  # m, or less if drift cannot explain that much


class _AttitudeSample(NamedTuple):
    stamp: float
    rotation: Array


class _CellVariances(NamedTuple):
    """For each cell, the variance of the difference from the reference [grey levels²]."""

    observed: Array  # of the current frame
    expected: Array  # of the reference after odometry's motion
    texture: Image  # of the reference shifted by one pixel

    @property
    def is_static(self) -> Mask:
        return np.asarray((self.texture > MIN_TEXTURE) & (self.observed < MAX_STATIC_CHANGE * self.texture))

    def count_changed_cells(self, is_static: Mask) -> int:
        """The cells that differ by more than noise, whose level the static cells give."""
        noise = np.sort(self.observed[is_static])[np.count_nonzero(is_static) // 2]
        return int(np.count_nonzero(~is_static & (self.observed > SIGNIFICANCE * noise + MIN_TEXTURE)))

    def count_frozen_cells(self) -> int:
        """The static cells that odometry's motion should have changed."""
        threshold = np.maximum(MIN_EXPECTED_CHANGE * self.texture, SIGNIFICANCE * self.observed)
        return int(np.count_nonzero(self.is_static & (self.expected > threshold)))


@dataclass
class _Reference:
    """The frame since which the image has stayed the same."""

    grey: GreyImage
    thumbnail: GreyImage
    pose: Pose | None
    stamp: float
    measurement: InverseDepthEstimate | None = None


@kernel
def _predict_shift(
    projection: Array, x: float, y: float, inverse_depth: float, uncertainty: float
) -> tuple[float, float]:
    """The minimum shift of a pixel that odometry's motion allows. `inverse_depth` is 0 if it is not measured.

    `uncertainty` is that of the translation, in pixels for a unit of inverse depth.
    """
    p = projection
    z = max(p[2, 0] * x + p[2, 1] * y + p[2, 2], 0.1)
    u = (p[0, 0] * x + p[0, 1] * y + p[0, 2]) / z
    v = (p[1, 0] * x + p[1, 1] * y + p[1, 2]) / z
    parallax_u = (p[0, 3] - u * p[2, 3]) / z
    parallax_v = (p[1, 3] - v * p[2, 3]) / z
    margin = uncertainty * (inverse_depth if inverse_depth > 0 else TYPICAL_INVERSE_DEPTH)
    if inverse_depth == 0:  # At some depth, the translation may cancel the rotation.
        cancelling_inverse_depth = ((x - u) * parallax_u + (y - v) * parallax_v) / (
            parallax_u**2 + parallax_v**2 + 1e-9
        )
        inverse_depth = min(max(cancelling_inverse_depth, 0.0), MAX_INVERSE_DEPTH)
    shift_u = u - x + inverse_depth * parallax_u
    shift_v = v - y + inverse_depth * parallax_v
    factor = max(1 - margin / (math.sqrt(shift_u**2 + shift_v**2) + 1e-9), 0.0)
    return factor * shift_u, factor * shift_v


@kernel
def _compare_cells(
    current: Array, reference: Array, measurement: InverseDepthEstimate, projection: Array, uncertainty: float
) -> Array:
    """The rows of `_CellVariances`. `projection` takes column, row, 1 and inverse depth into `reference`."""
    height, width = reference.shape
    row_count = (height - 1) // CELL_SIZE
    column_count = (width - 1) // CELL_SIZE
    variances = np.zeros((3, row_count * column_count))
    exposure_ratio = reference.sum() / (current.sum() + 1e-6)
    for cell in range(row_count * column_count):
        top = cell // column_count * CELL_SIZE
        left = cell % column_count * CELL_SIZE
        weighted_sum = 0.0
        total_support = 1e-6
        for y in range(top, top + CELL_SIZE):
            for x in range(left, left + CELL_SIZE):
                weighted_sum += measurement.support[2 * y, 2 * x] * measurement.inverse_depth[2 * y, 2 * x]
                total_support += measurement.support[2 * y, 2 * x]
        centre_offset = (CELL_SIZE - 1) / 2
        shift = _predict_shift(
            projection, left + centre_offset, top + centre_offset, weighted_sum / total_support, uncertainty
        )
        observed_sum = 0.0
        expected_sum = 0.0
        for y in range(top, top + CELL_SIZE):
            for x in range(left, left + CELL_SIZE):
                u = min(max(x + shift[0], 0.0), width - 1.001)
                v = min(max(y + shift[1], 0.0), height - 1.001)
                i = int(v)
                j = int(u)
                upper = reference[i, j] + (u - j) * (reference[i, j + 1] - reference[i, j])
                lower = reference[i + 1, j] + (u - j) * (reference[i + 1, j + 1] - reference[i + 1, j])
                value = reference[y, x]
                observed = exposure_ratio * current[y, x] - value
                expected = upper + (v - i) * (lower - upper) - value
                observed_sum += observed
                expected_sum += expected
                variances[0, cell] += observed**2
                variances[1, cell] += expected**2
                variances[2, cell] += ((reference[y, x + 1] - value) ** 2 + (reference[y + 1, x] - value) ** 2) / 2
        variances[0, cell] -= observed_sum**2 / CELL_SIZE**2
        variances[1, cell] -= expected_sum**2 / CELL_SIZE**2
    return variances / CELL_SIZE**2


def _is_textureless(grey: GreyImage) -> bool:
    mean, contrast = (value[0, 0] for value in cv2.meanStdDev(grey))
    return bool(contrast < MIN_CONTRAST or (contrast < LOW_CONTRAST and not DARK_LEVEL < mean < BRIGHT_LEVEL))


def _estimate_attitude_noise(attitudes: deque[_AttitudeSample]) -> float:
    """A bound [rad] on the rotation between two of the consecutive `attitudes` that is only noise."""
    if len(attitudes) < MIN_ATTITUDE_HISTORY_LENGTH:
        return MAX_ATTITUDE_NOISE
    steps = [cv2.Rodrigues(earlier.rotation.T @ later.rotation)[0].ravel() for earlier, later in pairwise(attitudes)]
    second_differences = np.linalg.norm(np.diff(steps, axis=0), axis=1)
    return min(ATTITUDE_NOISE_FACTOR * float(np.median(second_differences)), MAX_ATTITUDE_NOISE)


def _find_attitude_step(attitudes: deque[_AttitudeSample]) -> float | None:
    """The stamp before a step after which the newest `attitudes` are steady, or None if there is no such step."""
    for span in range(min(MAX_STEP_SPAN, (len(attitudes) - 1) // 3), 0, -1):
        samples = [attitudes[-1 - index * span] for index in (3, 2, 1, 0)]
        if 0 < samples[2].stamp - samples[1].stamp <= MAX_STEP_DURATION:
            before, step, after = (
                norm(cv2.Rodrigues(earlier.rotation.T @ later.rotation)[0].ravel())
                for earlier, later in pairwise(samples)
            )
            is_step = step > MIN_ATTITUDE_STEP and max(before, after) < MAX_STEADY_ROTATION * step
            return samples[1].stamp if is_step else None
    return None


def _reduce_rotation(motion: Pose, angle: float) -> Pose:
    """The transform `motion` with up to `angle` [rad] less rotation."""
    rotation_vector = cv2.Rodrigues(motion[:3, :3])[0].ravel()
    factor = max(1 - angle / (norm(rotation_vector) + 1e-9), 0.0)
    return make_pose(motion[:3, 3], make_rotation(factor * rotation_vector))


class FrameValidator:
    """Takes the frames of `camera` in order.

    A frozen image stays invalid until it changes, unless a single step of odometry's attitude was the only evidence.
    """

    def __init__(self, camera: Camera) -> None:
        self._thumbnail_camera = camera.with_size(camera.width // THUMBNAIL_FACTOR, camera.height // THUMBNAIL_FACTOR)
        self._reprojector = Reprojector(self._thumbnail_camera)
        self._reference: _Reference | None = None
        self._frozen_cells: Mask | None = None
        self._attitudes: deque[_AttitudeSample] = deque(maxlen=ATTITUDE_HISTORY_LENGTH)
        self._valid_stamp = -math.inf  # of the last valid frame
        self._step_stamp = -math.inf  # of the last attitude step that was discounted

    def discard_pose(self) -> None:
        """Compare no later pose with an earlier one, as is needed after an odometry reset."""
        if self._reference:
            self._reference.pose = None

    def validate_frame(
        self, grey: GreyImage, pose: Pose | None, stamp: float, measurement: InverseDepthEstimate
    ) -> bool:
        """Whether the frame shows the scene. `measurement` is that of the last valid frame, at half its size."""
        if _is_textureless(grey):
            return False
        if pose is not None:
            self._attitudes.append(_AttitudeSample(stamp, pose[:3, :3].copy()))
            self._discount_attitude_step(pose, stamp)
        half = cv2.resize(grey, None, fx=0.5, fy=0.5)
        thumbnail = cv2.resize(half, self._thumbnail_camera.size).astype(np.float32)
        frame = _Reference(grey, thumbnail, pose, stamp)
        if self._reference is None or not self._compare_with_reference(frame, self._reference, measurement):
            self._reference = frame
            self._frozen_cells = None
        if self._frozen_cells is None:
            self._valid_stamp = stamp
        return self._frozen_cells is None

    def _discount_attitude_step(self, pose: Pose, stamp: float) -> None:
        """After a step, judge the image anew, by the translation since the reference and by any later rotation."""
        reference = self._reference
        if not reference or reference.pose is None or abs(stamp - self._step_stamp) < MIN_STEP_INTERVAL:
            return
        if self._frozen_cells is None and reference.stamp == self._valid_stamp:  # The image is changing.
            return
        step_stamp = _find_attitude_step(self._attitudes)
        if step_stamp is not None and step_stamp <= self._valid_stamp:
            reference.pose = make_pose(reference.pose[:3, 3], pose[:3, :3])
            self._frozen_cells = None
            self._step_stamp = stamp

    def _compare_with_reference(
        self, frame: _Reference, reference: _Reference, measurement: InverseDepthEstimate
    ) -> bool:
        """Update the frozen state, and return whether `reference` is to be kept."""
        reference.measurement = reference.measurement or measurement
        age = abs(frame.stamp - reference.stamp)
        motion = np.eye(4) if frame.pose is None or reference.pose is None else invert_pose(reference.pose) @ frame.pose
        cells = self._compute_variances(frame, reference, motion)
        is_static = cells.is_static
        has_pose = reference.pose is not None
        if np.array_equal(frame.grey[0], reference.grey[0]) and np.array_equal(frame.grey, reference.grey):
            has_rotated = np.trace(motion[:3, :3]) < 1 + 2 * math.cos(MAX_DUPLICATE_ROTATION)
            max_translation = min(compute_drift_bound(MAX_DRIFT, age), MAX_DUPLICATE_TRANSLATION)
            if has_rotated or norm(motion[:3, 3]) > max_translation:
                self._frozen_cells = is_static
            age = 0.0
        elif self._frozen_cells is not None:
            static_count = np.count_nonzero(is_static & self._frozen_cells)
            is_unchanged = 2 * static_count > np.count_nonzero(self._frozen_cells)
            return bool(is_unchanged and cells.count_changed_cells(is_static) < 2 * static_count)
        if self._frozen_cells is not None:
            return True
        static_count = np.count_nonzero(is_static)
        if static_count < MIN_STATIC_FRACTION * len(is_static):
            return has_pose and age == 0
        changed_count = cells.count_changed_cells(is_static)
        if 2 * changed_count > static_count:
            return False
        min_count = max(MIN_FROZEN_FRACTION * len(is_static), changed_count)
        if cells.count_frozen_cells() > min_count:
            min_motion = _reduce_rotation(motion, _estimate_attitude_noise(self._attitudes))
            if self._compute_variances(frame, reference, min_motion).count_frozen_cells() > min_count:
                self._frozen_cells = is_static
                return True
        return has_pose and age < MAX_REFERENCE_AGE

    def _compute_variances(self, frame: _Reference, reference: _Reference, motion: Pose) -> _CellVariances:
        assert reference.measurement
        uncertainty = self._thumbnail_camera.fx * compute_drift_bound(NOMINAL_DRIFT, abs(frame.stamp - reference.stamp))
        projection = self._reprojector.compute_projection(motion)
        return _CellVariances(
            *_compare_cells(frame.thumbnail, reference.thumbnail, reference.measurement, projection, uncertainty)
        )
