"""Pose refinement: corrects odometry's pose between two frames, and calibrates the camera online.

Odometry determines the length of the baseline. Its direction, the rotation, the camera's clock offset, the rolling
shutter's readout time and the errors of the lens are fitted. Uncorrected, an error of 1 % in the focal length turns a
yaw of 30° into as much parallax as 5 cm of translation gives at 10 m.
"""

import math

import cv2
import numpy as np

from jmod2.geometry.array_types import GreyImage, Intrinsics, InverseDepthMap, Mask, Pixels, Pose
from jmod2.geometry.camera import Camera
from jmod2.geometry.vectors import make_rotation
from jmod2.perception.feature_tracker import FeatureTracker
from jmod2.perception.stereo.baseline_validation import MIN_FLIGHT_SPEED, ImageMotion, measure_image_motion
from jmod2.perception.stereo.gauss_newton import run_gauss_newton
from jmod2.perception.stereo.keyframe_warp import KeyframeWarper
from jmod2.perception.stereo.keyframes import Keyframe
from jmod2.perception.stereo.motion_model import (
    CALIBRATION,
    DIRECTION,
    ROTATION,
    OdometryMotion,
    RelativeMotion,
    correct_motion,
    project_to_keyframe,
)
from jmod2.perception.stereo.plane_sweep import WarpedKeyframe
from jmod2.perception.stereo.zncc_cost import MARGIN
from jmod2_planner.common.arrays import Array, norm
from jmod2_planner.common.jit import kernel

MIN_CORNERS = 15
REDUCED_CORNER_COUNT = 128  # used while the estimated error of odometry's rotations is below ACCURATE_ROTATION_STDDEV
ACCURATE_ROTATION_STDDEV = math.radians(0.35)
MAX_NOISE = 0.5  # px; a fit with more tracking noise does not update the calibration or the rotation error
MIN_LOSS_REDUCTION = 2.3  # of a significant fit, multiplied by the square root of the corner count
DIRECTION_STDDEV = math.radians(3)
INITIAL_ROTATION_STDDEV = math.radians(1)
MIN_ROTATION_STDDEV = math.radians(0.1)
# Of the clock offset [s], the readout time [s], the focal length's relative error and the distortion.
INITIAL_CALIBRATION_COVARIANCE = np.diag([0.04, 0.015, 0.01, 0.007]) ** 2
CALIBRATION_PROCESS_NOISE = np.diag([3e-4, 1e-4, 1e-4, 1e-4]) ** 2  # for each fit
SAME_MATCH_DISTANCE = 2.0  # px
MIN_SAME_FRACTION = 0.9  # of the matches; the rest are too few to show in the quantile of the parallax
MIN_INVERSE_DEPTH = 0.01  # 1/m, so that a corner in the sky has an epipolar direction too


@kernel
def _measure_tracks(
    odometry: OdometryMotion,
    parameters: Array,
    intrinsics: Intrinsics,
    pixels: Pixels,
    keyframe_pixels: Pixels,
    prior_inverse_depth: InverseDepthMap,
) -> ImageMotion:
    """`prior_inverse_depth` has half the size of the image."""
    motion = correct_motion(odometry, parameters)
    inverse_depths = np.empty(len(pixels), np.float32)
    for index in range(len(pixels)):
        inverse_depths[index] = max(
            prior_inverse_depth[int(pixels[index, 1]) // 2, int(pixels[index, 0]) // 2], MIN_INVERSE_DEPTH
        )
    at_infinity = project_to_keyframe(motion, intrinsics, pixels, np.zeros_like(inverse_depths))
    at_prior = project_to_keyframe(motion, intrinsics, pixels, inverse_depths)
    x, y, z = parameters[DIRECTION]
    direction_error = math.sqrt(x * x + y * y + z * z)
    return measure_image_motion(
        intrinsics, np.ascontiguousarray(keyframe_pixels.T), at_infinity, at_prior, direction_error
    )


class PoseRefiner:
    """A frame is exposed `clock_offset` [s] after its stamp, and its rows over `readout_time` [s]."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._intrinsics = np.array([camera.fx, camera.fy, camera.cx, camera.cy, camera.height], np.float64)
        self._calibration = np.zeros(len(INITIAL_CALIBRATION_COVARIANCE))
        self._calibration_covariance = INITIAL_CALIBRATION_COVARIANCE
        self._rotation_stddev = INITIAL_ROTATION_STDDEV
        self._tracking_warper = KeyframeWarper(self._intrinsics, camera.size)
        self._sweep_warper = KeyframeWarper(self._intrinsics, camera.size, MARGIN)

    @property
    def clock_offset(self) -> float:
        return float(self._calibration[0])

    @property
    def readout_time(self) -> float:
        return float(self._calibration[1])

    def get_exposure_pose(self, frame: Keyframe) -> Pose:
        """Odometry's pose, extrapolated to the time of exposure."""
        pose = frame.pose.copy()
        pose[:3, :3] = make_rotation(self.clock_offset * frame.angular_velocity) @ pose[:3, :3]
        pose[:3, 3] += self.clock_offset * frame.velocity
        return pose

    def align_keyframes(
        self, frame: Keyframe, keyframes: list[Keyframe], inverse_depth: InverseDepthMap
    ) -> list[tuple[WarpedKeyframe, ImageMotion | None]]:
        """The keyframes warped for the plane sweep, each with its image motion if enough corners were tracked.

        `inverse_depth` is the prior from which tracking starts.
        """
        attitude = frame.pose[:3, :3]
        pairs = []
        tracker = FeatureTracker(
            frame.grey, REDUCED_CORNER_COUNT if self._rotation_stddev < ACCURATE_ROTATION_STDDEV else math.inf
        )
        smoothed_inverse_depth = cv2.blur(cv2.resize(inverse_depth, self._tracking_warper.node_shape[::-1]), (5, 5))
        grey = frame.grey.astype(np.float32)
        for keyframe in keyframes:
            keyframe_grey = keyframe.grey.astype(np.float32)
            vectors = (
                frame.pose[:3, 3] - keyframe.pose[:3, 3],
                frame.velocity - keyframe.velocity,
                frame.angular_velocity,
                keyframe.angular_velocity,
            )
            odometry = OdometryMotion(keyframe.pose[:3, :3].T @ attitude, *(vectors @ attitude))
            prior = np.concatenate([np.zeros(CALIBRATION.start), self._calibration])
            motion = correct_motion(odometry, prior)
            is_slow = norm(odometry.translation) < MIN_FLIGHT_SPEED * (frame.drift_time - keyframe.drift_time)
            tracks = self._track_corners(tracker, grey, keyframe_grey, motion, smoothed_inverse_depth, is_slow)
            image_motion = None
            if len(tracks[0]) >= MIN_CORNERS:
                stddev = math.hypot(frame.angular_velocity_stddev, keyframe.angular_velocity_stddev)
                fitted, is_significant = self._fit_motion(odometry, stddev, *tracks, prior)
                image_motion = _measure_tracks(odometry, fitted, self._intrinsics, *tracks, inverse_depth)
                motion = correct_motion(odometry, fitted) if is_significant else motion
            image = self._sweep_warper.warp_image(keyframe_grey, motion)[0]
            pairs.append((WarpedKeyframe(image, motion.baseline), image_motion))
        return pairs

    def _track_corners(
        self,
        tracker: FeatureTracker,
        grey: GreyImage,
        keyframe_grey: GreyImage,
        motion: RelativeMotion,
        inverse_depth: InverseDepthMap,
        is_slow: bool,
    ) -> tuple[Pixels, Pixels]:
        """The corners that were found in the keyframe, and their pixels there.

        On a periodic texture, tracking finds whatever translation it starts from. So where the camera may not have
        moved, it also starts from none, and the start that finds more corners wins. If both find the same matches,
        the first is more precise, because its warp undoes the perspective distortion of the patch.
        """
        if len(corners := tracker.corners) < MIN_CORNERS:
            return corners, corners
        warped, pixel_maps = self._tracking_warper.warp_image(keyframe_grey, motion, inverse_depth)
        pixels, is_found = self._track_in_warped_image(tracker, warped, pixel_maps)
        if is_slow or cv2.norm(grey, keyframe_grey, cv2.NORM_L1) < cv2.norm(grey, warped, cv2.NORM_L1):
            rotated = self._tracking_warper.warp_image(keyframe_grey, motion)
            other_pixels, is_other_found = self._track_in_warped_image(tracker, *rotated)
            is_same = is_found & is_other_found & (np.abs(pixels - other_pixels).max(axis=1) < SAME_MATCH_DISTANCE)
            other_count = np.count_nonzero(is_other_found)
            is_better = other_count > np.count_nonzero(is_found)
            if is_better and np.count_nonzero(is_same) < MIN_SAME_FRACTION * other_count:
                return corners[is_other_found], other_pixels[is_other_found]
        return corners[is_found], pixels[is_found]

    def _track_in_warped_image(
        self, tracker: FeatureTracker, warped: Array, pixel_maps: list[Array]
    ) -> tuple[Pixels, Mask]:
        warped_pixels, is_found = tracker.track_corners(warped)
        keyframe_pixels = [
            cv2.remap(coordinates, warped_pixels[None], None, cv2.INTER_LINEAR, borderValue=(-1e4,))[0]
            for coordinates in pixel_maps
        ]
        for coordinates, side in zip(keyframe_pixels, self._camera.size, strict=True):
            is_found &= (coordinates > 3) & (coordinates < side - 4)
        return np.array(keyframe_pixels).T, is_found

    def _fit_motion(
        self,
        odometry: OdometryMotion,
        angular_velocity_stddev: float,
        pixels: Pixels,
        keyframe_pixels: Pixels,
        prior: Array,
    ) -> tuple[Array, bool]:
        """The parameters, and whether they fit significantly better than `prior`."""
        rotation_stddev = math.hypot(self._rotation_stddev, self.clock_offset * angular_velocity_stddev)
        shear_stddev = (
            abs(self.readout_time) + math.sqrt(self._calibration_covariance[1, 1])
        ) * angular_velocity_stddev + 1e-5
        prior_information = np.diag(
            [stddev**-2 for stddev in (rotation_stddev, DIRECTION_STDDEV, shear_stddev) for _ in range(3)]
            + [0] * len(self._calibration)
        )
        prior_information[CALIBRATION, CALIBRATION] = cv2.invert(self._calibration_covariance)[1]
        parameters, information, noise, loss_reduction = run_gauss_newton(
            odometry, self._intrinsics, pixels, keyframe_pixels, prior, prior_information
        )
        if noise < MAX_NOISE:
            self._calibration = parameters[CALIBRATION]
            self._calibration_covariance = (
                cv2.invert(information)[1][CALIBRATION, CALIBRATION] + CALIBRATION_PROCESS_NOISE
            )
            variance = 0.95 * self._rotation_stddev**2 + 0.05 * math.hypot(*parameters[ROTATION]) ** 2 / 3
            self._rotation_stddev = max(math.sqrt(variance), MIN_ROTATION_STDDEV)
        # Rotation and depth are hard to tell apart, so a fit that reduces the loss little is likely to be wrong.
        return parameters, loss_reduction * math.sqrt(len(pixels)) > MIN_LOSS_REDUCTION
