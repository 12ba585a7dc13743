"""Keyframe selection. KeyframeBuffer are spaced by distance and not by time, so that none is evicted in a hover."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import GreyImage, Pose
from jmod2.geometry.vectors import dot
from jmod2.perception.stereo.baseline_validation import MAX_UNTRACKED_DURATION, compute_drift_bound
from jmod2_planner.common.arrays import Array, norm
from jmod2_planner.common.jit import lean

# A relative baseline is a fraction of the scene's depth.
SHORT_BASELINE = 0.03  # relative
LONG_BASELINE = 0.10  # relative
MIN_BASELINE = 0.003  # relative
MAX_BASELINE = 6 * LONG_BASELINE
KEYFRAME_SPACING = 0.012  # relative
MIN_TRANSLATION = 0.04  # m; odometry does not resolve the length of a shorter baseline
FORWARD_WEIGHT = 0.4  # of translation along the optical axis, which gives less parallax
MAX_AXIS_ANGLE = math.radians(54)  # between the optical axes
CAPACITY = 24  # keyframes
MAX_FRAME_INTERVAL = 0.5  # s; over longer, a finite difference does not estimate the velocities


@dataclass
class Keyframe:
    """A grey image with odometry's pose, and the angular and linear velocity in the world frame."""

    grey: GreyImage
    pose: Pose
    stamp: float
    angular_velocity: Array
    velocity: Array
    angular_velocity_stddev: float = 0.0
    drift_time: float = 0.0  # s; the stamp, or a nominal time for a frame that has none


class _MeanRate(NamedTuple):
    """The mean angular velocity between two consecutive frames."""

    angular_velocity: Array  # rad/s
    interval: float  # s


@lean
def _select_keyframe(
    poses: Array,
    drift_bounds: Array,
    pose: Pose,
    scene_inverse_depth: float,
    target_baseline: float,
    excluded_index: int,
) -> tuple[int, bool]:
    """The index of the pose nearest to `target_baseline`, or -1, and whether `pose` is distinct from the last one."""
    best_index = -1
    min_cost = np.inf
    is_distinct = True
    for index, other in enumerate(poses):
        offset = other[0, 3] - pose[0, 3], other[1, 3] - pose[1, 3], other[2, 3] - pose[2, 3]
        axis = pose[0, 2], pose[1, 2], pose[2, 2]
        baseline = scene_inverse_depth * math.sqrt(
            abs(dot(offset, offset) - (1 - FORWARD_WEIGHT**2) * dot(offset, axis) ** 2)
        )
        axis_angle = math.acos(min(max(dot(axis, (other[0, 2], other[1, 2], other[2, 2])), -1.0), 1.0))
        is_usable = (
            max(MIN_BASELINE, MIN_TRANSLATION * scene_inverse_depth) < baseline < MAX_BASELINE
            and axis_angle < MAX_AXIS_ANGLE
        )
        cost = abs(math.log(baseline / target_baseline + 1e-9)) + 6 * axis_angle**2 + axis_angle
        if is_usable and dot(offset, offset) > drift_bounds[index] ** 2 and index != excluded_index and cost < min_cost:
            best_index = index
            min_cost = cost
        is_distinct = baseline >= KEYFRAME_SPACING or axis_angle >= MAX_AXIS_ANGLE / 4
    return best_index, is_distinct


class KeyframeBuffer:
    def __init__(self) -> None:
        self._poses = np.empty((0, 4, 4))
        self._keyframes: list[Keyframe] = []
        self._previous_frame: Keyframe | None = None
        self._previous_rate: _MeanRate | None = None

    def make_frame(self, grey: GreyImage, pose: Pose, stamp: float) -> Keyframe:
        """The current frame, with velocities from finite differences. Updates those of the previous frame too."""
        frame = Keyframe(grey, pose, stamp, np.zeros(3), np.zeros(3))
        previous = self._previous_frame
        previous_rate = self._previous_rate
        self._previous_frame = frame
        self._previous_rate = None
        if previous is not None and 0 < stamp - previous.stamp < MAX_FRAME_INTERVAL:
            interval = stamp - previous.stamp
            mean_rate = cv2.Rodrigues(pose[:3, :3] @ previous.pose[:3, :3].T)[0].ravel() / interval
            rate_change = np.zeros(3)
            if previous_rate:
                difference = mean_rate - previous_rate.angular_velocity
                rate_change = difference * interval / (interval + previous_rate.interval)
            frame.angular_velocity = mean_rate + 0.7 * rate_change
            previous.angular_velocity = mean_rate - rate_change
            self._previous_rate = _MeanRate(mean_rate, interval)
            frame.velocity = (pose[:3, 3] - previous.pose[:3, 3]) / interval
            previous.velocity = frame.velocity
            frame.angular_velocity_stddev = norm(rate_change)
            previous.angular_velocity_stddev = frame.angular_velocity_stddev / 2
        return frame

    def select_and_insert(self, frame: Keyframe, scene_inverse_depth: float, drift: float) -> list[Keyframe]:
        """Up to two keyframes, with a short and a long baseline that exceed odometry's `drift` [m/√s].

        `frame` becomes a keyframe, unless it is too close to the last one.
        """
        keyframes = self._keyframes
        ages = np.array([frame.drift_time - keyframe.drift_time for keyframe in keyframes])
        bounds = np.array([compute_drift_bound(drift, age) for age in ages])
        # An old keyframe is rejected unless its corners are tracked, so one of the two is recent if possible.
        recent_bounds = np.where(ages <= MAX_UNTRACKED_DURATION, bounds, np.inf)
        short_index, is_distinct = _select_keyframe(
            self._poses, recent_bounds, frame.pose, scene_inverse_depth, SHORT_BASELINE, -1
        )
        if short_index < 0:
            short_index = _select_keyframe(self._poses, bounds, frame.pose, scene_inverse_depth, SHORT_BASELINE, -1)[0]
        long_index = _select_keyframe(self._poses, bounds, frame.pose, scene_inverse_depth, LONG_BASELINE, short_index)[
            0
        ]
        if is_distinct:
            self._keyframes = [*keyframes[1 - CAPACITY :], frame]
            self._poses = np.concatenate([self._poses[1 - CAPACITY :], frame.pose[None]])
        return [keyframes[index] for index in (short_index, long_index) if index >= 0]
