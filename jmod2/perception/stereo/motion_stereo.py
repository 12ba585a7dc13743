"""Metric depth from the camera's own motion, accumulated over frames."""

from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import invert_pose
from jmod2.geometry.reprojection import MIN_DEPTH_RATIO, Reprojector, project_row
from jmod2.perception.stereo.baseline_validation import BaselineValidator
from jmod2.perception.stereo.keyframes import Keyframe, KeyframeBuffer
from jmod2.perception.stereo.plane_sweep import CostVolume, PlaneSpacing, PlaneSweepStereo, StereoMatch, WarpedKeyframe
from jmod2.perception.stereo.pose_refinement import PoseRefiner
from jmod2_planner.common.arrays import Array, norm
from jmod2_planner.common.jit import tight, vectorised

MAX_COST = 0.5  # 1 − ZNCC
MIN_TEXTURE = 2.5  # grey levels²
MIN_MARGIN = 0.1
MIN_CONTRAST = 0.2
AGREEMENT_TOLERANCE = 0.2  # relative, in inverse depth
PRIOR_WEIGHT = 0.02  # the largest cost for a plane's distance from the prior, which only breaks ties
SUPPORT_DECAY = 0.8  # per frame
MIN_SUPPORT = 0.3
MAX_SUPPORT = 3.0
SPLAT_RADIUS = 0.55  # px
OCCLUSION_RATIO = 1.1  # of inverse depths, above which the nearer of two points hides the other
CHANGED_DECAY = 0.3  # of the support of a pixel whose grey value has changed, or that has lost its texture
CHANGE_THRESHOLD = 8  # grey levels
TEXTURELESS_VARIANCE = 1.5  # grey levels²
_F = np.float32


class InverseDepthEstimate(NamedTuple):
    """Inverse depth at half the image's size, wherever `support` is above zero."""

    inverse_depth: Array
    gain: Array  # pixels of parallax for a unit of inverse depth
    support: Array  # approximately how many recent frames agree on it

    @classmethod
    def create_empty(cls, camera: Camera) -> "InverseDepthEstimate":
        return cls(*np.zeros((3, camera.height, camera.width), np.float32))


class StereoResult(NamedTuple):
    estimate: InverseDepthEstimate  # accumulated over frames
    match: StereoMatch  # from this frame alone
    volume: CostVolume


@vectorised
def propagate_estimate(old: InverseDepthEstimate, grey: Array, transform: Array) -> tuple[InverseDepthEstimate, Array]:
    """Forward-warp an estimate and its image into the next frame. `transform` maps (x, y, 1, inverse depth)."""
    height, width = old.inverse_depth.shape
    new = np.zeros((4, height, width), np.float32)
    offset = np.full((height, width), np.inf, np.float32)
    projected = np.empty((3, width), _F)
    bounds = np.empty((4, width), np.int32)
    for y in range(height):
        us = projected[0]
        vs = projected[1]
        ratios = projected[2]
        project_row(transform, y, old.inverse_depth[y], us, vs, ratios)
        # Apart from the splatting, so that it vectorises.
        for x in range(width):
            radius = _F(SPLAT_RADIUS) * max(_F(1) / ratios[x], _F(1))
            bounds[0, x] = min(max(np.ceil(vs[x] - radius), _F(0)), _F(height))
            bounds[1, x] = max(min(np.floor(vs[x] + radius) + _F(1), _F(height)), _F(0))
            bounds[2, x] = min(max(np.ceil(us[x] - radius), _F(0)), _F(width))
            bounds[3, x] = max(min(np.floor(us[x] + radius) + _F(1), _F(width)), _F(0))
        for x in range(width):
            if old.support[y, x] < _F(MIN_SUPPORT) or not ratios[x] > _F(MIN_DEPTH_RATIO):
                continue
            value = old.inverse_depth[y, x] / ratios[x]
            for row in range(np.uint32(bounds[0, x]), np.uint32(bounds[1, x])):
                for column in range(np.uint32(bounds[2, x]), np.uint32(bounds[3, x])):
                    distance = abs(_F(row) - vs[x]) + abs(_F(column) - us[x])
                    stored_value = new[0, row, column]
                    is_same_surface = value * _F(OCCLUSION_RATIO) > stored_value
                    is_nearer = value > _F(OCCLUSION_RATIO) * stored_value
                    if is_nearer | (is_same_surface & (distance < offset[row, column])):
                        new[0, row, column] = value
                        new[1, row, column] = old.gain[y, x] * ratios[x] * _F(SUPPORT_DECAY**0.5)
                        new[2, row, column] = old.support[y, x] * _F(SUPPORT_DECAY)
                        new[3, row, column] = grey[y, x]
                        offset[row, column] = distance
    return InverseDepthEstimate(new[0], new[1], new[2]), new[3]


def _detect_changes(grey: Array, expected: Array, is_propagated: Array) -> Array:
    """Where `grey` differs from the warped `expected`, allowing for a shift of one pixel and another exposure."""
    expected *= cv2.mean(grey, is_propagated.view(np.uint8))[0] / (
        cv2.mean(expected, is_propagated.view(np.uint8))[0] + 1e-3
    )
    neighborhood = np.ones((3, 3), np.uint8)
    return np.asarray(
        is_propagated
        & (
            np.maximum(cv2.erode(grey, neighborhood) - expected, expected - cv2.dilate(grey, neighborhood))
            > CHANGE_THRESHOLD
        )
    )


@tight
def merge_match(estimate: InverseDepthEstimate, match: StereoMatch) -> None:
    """Average `estimate` in place with a confident match that agrees with it. Otherwise each weakens the other."""
    height, width = match.cost.shape
    for y in range(height):
        for x in range(width):
            old_value = estimate.inverse_depth[y, x]
            old_gain = estimate.gain[y, x]
            support = estimate.support[y, x]
            value = match.inverse_depth[y, x]
            gain = match.gain[y, x]
            texture = match.texture[y, x]
            is_confident = (match.cost[y, x] < _F(MAX_COST)) & (texture > _F(MIN_TEXTURE)) & (gain > 0)
            is_confident &= (match.margin[y, x] > _F(MIN_MARGIN)) & (match.contrast[y, x] > _F(MIN_CONTRAST))
            tolerance = _F(AGREEMENT_TOLERANCE) * value + _F(0.3) / min(gain, old_gain + _F(1e-6))
            if not is_confident:
                value = old_value
                gain = old_gain
                # It was measured on texture, so a pixel that is textureless now shows something else.
                support *= _F(CHANGED_DECAY) if texture < _F(TEXTURELESS_VARIANCE) else _F(1)
            elif (support > 0) & (abs(value - old_value) < tolerance):
                value = old_value + (value - old_value) * gain * gain / (gain * gain + old_gain * old_gain)
                gain = max(old_gain, gain)
                support = min(support + _F(1), _F(MAX_SUPPORT))
            elif support > _F(1.5):
                value = old_value
                gain = old_gain
                support -= _F(1)
            else:
                support = _F(1) - support / _F(3)
            estimate.inverse_depth[y, x] = value
            estimate.gain[y, x] = gain
            estimate.support[y, x] = support


def _compute_median_inverse_depth(prior: Array) -> float:
    """The median over the surfaces within 50 m, limited to the range that the sweep's planes are spaced for."""
    surfaces = np.sort(prior[::4, ::4][prior[::4, ::4] > 0.02])
    return min(max(float(surfaces[len(surfaces) // 2]), 0.07), 2.0) if len(surfaces) else 0.1


class MotionStereo:
    def __init__(self, camera: Camera) -> None:
        self.pose_refiner = PoseRefiner(camera)
        self._sweep = PlaneSweepStereo(camera)
        self._baseline_validator = BaselineValidator()
        self._grid = camera.with_size(camera.width // 2, camera.height // 2)
        self._reprojector = Reprojector(self._grid)
        self.reset()

    def reset(self) -> None:
        """Discard the frames, but not the camera's estimated timing."""
        self._keyframes = KeyframeBuffer()
        self.measurement = InverseDepthEstimate.create_empty(self._grid)
        self.pose = np.eye(4)
        self._grey = np.zeros(self._grid.size[::-1], np.uint8)

    def create_empty_result(self, prior: Array) -> StereoResult:
        """The result for a frame that has no pose."""
        volume = self._sweep.get_cost_volume([], PlaneSpacing.from_median(_compute_median_inverse_depth(prior)))
        return StereoResult(InverseDepthEstimate.create_empty(self._grid), StereoMatch.create_empty(self._grid), volume)

    def measure_depth(
        self, grey: Array, pose: Array, stamp: float, drift_time: float, prior: Array, is_prior_scaled: bool
    ) -> StereoResult:
        """`prior` is a rough inverse depth, 0 for sky, and `is_prior_scaled` says that motion has given it its scale.

        `drift_time` [s] is the time over which odometry's drift accumulates.
        Afterwards, `self.pose` is the pose at the moment of exposure.
        """
        frame = self._keyframes.make_frame(grey, pose, stamp)
        frame.drift_time = drift_time
        previous_pose = self.pose
        self.pose = self.pose_refiner.get_exposure_pose(frame)
        half = cv2.resize(grey, self._grid.size)
        transform = invert_pose(self.pose) @ previous_pose
        estimate, expected = propagate_estimate(
            self.measurement, self._grey, self._reprojector.compute_projection(transform).astype(_F)
        )
        changed = _detect_changes(half, expected, estimate.support > 0)
        np.multiply(estimate.support, CHANGED_DECAY, out=estimate.support, where=changed)
        prior = np.where(estimate.support > 1, estimate.inverse_depth, prior)
        median_inverse_depth = _compute_median_inverse_depth(prior)
        spacing = PlaneSpacing.from_median(median_inverse_depth)
        if aligned_keyframes := self._select_pairs(frame, median_inverse_depth, prior):
            match = self._sweep.match_frame(
                grey, half, aligned_keyframes, spacing, prior, PRIOR_WEIGHT * is_prior_scaled
            )
            match = match._replace(inverse_depth=cv2.medianBlur(match.inverse_depth, 3))
            merge_match(estimate, match)
        else:
            match = StereoMatch.create_empty(self._grid)
        self.measurement = estimate
        self._grey = half
        return StereoResult(estimate, match, self._sweep.get_cost_volume(aligned_keyframes, spacing))

    def _select_pairs(self, frame: Keyframe, median_inverse_depth: float, prior: Array) -> list[WarpedKeyframe]:
        """The aligned keyframes whose baselines are motion of the camera, and not drift."""
        validator = self._baseline_validator
        keyframes = self._keyframes.select_and_insert(
            frame, median_inverse_depth, validator.update_drift(frame.drift_time)
        )
        if not keyframes:
            return []
        return [
            pair
            for keyframe, (pair, motion) in zip(
                keyframes, self.pose_refiner.align_keyframes(frame, keyframes, prior), strict=True
            )
            if validator.validate_baseline(norm(pair.baseline), frame.drift_time - keyframe.drift_time, motion)
        ]
