"""The tree of coordinate frames that TF describes, for live topics and for bags."""

from bisect import bisect_left, insort
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from jmod2.geometry.poses import Pose, interpolate_poses, invert_pose
from jmod2_planner.common.errors import InputError

HISTORY_DURATION = 10.0  # s
MAX_INTERPOLATION_GAP = 0.5  # s
STAMP_TOLERANCE = 1e-6  # s
MIN_RESTART_REWIND = 1.0  # s by which a stamp must precede the newest for time to have restarted
MAX_ELEVATION_SINE = 0.8  # of an optical axis; a steeper one is taken for a body frame's z


class TransformLookupError(InputError):
    """The buffer lacks a transform, which may still arrive."""


class StampedPose(NamedTuple):
    stamp: float
    pose: Pose


_get_stamp = attrgetter("stamp")


class TransformBuffer:
    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._static_poses: dict[str, Pose] = {}
        self._histories: dict[str, list[StampedPose]] = {}

    def add_transform(self, parent: str, child: str, pose: Pose, stamp: float | None) -> None:
        """Store the pose of `child` in `parent`. Without a stamp, it is static."""
        parent = parent.lstrip("/")
        child = child.lstrip("/")
        if child in self.get_ancestors(parent):
            raise InputError(f"TF has a loop: '{child}' is both an ancestor and a descendant of '{parent}'.")
        if self._parents.get(child) != parent:
            self._histories.pop(child, None)
            self._static_poses.pop(child, None)
        self._parents[child] = parent
        if stamp is None:
            self._static_poses[child] = pose
            return
        history = self._histories.setdefault(child, [])
        if history and stamp < history[-1].stamp - MIN_RESTART_REWIND:
            history.clear()
        insort(history, StampedPose(stamp, pose), key=_get_stamp)
        del history[: bisect_left(history, stamp - HISTORY_DURATION, key=_get_stamp)]

    def get_ancestors(self, frame: str) -> list[str]:
        """`frame`, its parent, and so on up to the root."""
        frames = [frame.lstrip("/")]
        while frames[-1] in self._parents:
            frames.append(self._parents[frames[-1]])
        return frames

    def is_dynamic(self, frame: str) -> bool:
        return any(name in self._histories for name in self.get_ancestors(frame))

    def lookup_transform(self, target: str, source: str, stamp: float | None) -> Pose:
        """The transform from `source` to `target` at `stamp`, or the newest."""
        targets = self.get_ancestors(target)
        sources = self.get_ancestors(source)
        if targets[-1] != sources[-1]:
            raise TransformLookupError(f"TF has no transform from '{source}' to '{target}'.")
        target_pose = self._compose_chain([frame for frame in targets if frame not in sources], stamp)
        source_pose = self._compose_chain([frame for frame in sources if frame not in targets], stamp)
        return np.asarray(invert_pose(target_pose) @ source_pose)

    def lookup_camera_pose(self, world_frame: str, frame: str, stamp: float) -> Pose:
        """Like `lookup_transform`, for the frame of an image, which must be an optical one."""
        pose = self.lookup_transform(world_frame, frame, stamp)
        if pose[2, 2] > MAX_ELEVATION_SINE:
            raise InputError(
                f"The z axis of '{frame}' points up, as a body frame's does. "
                "Stamp images with the optical frame: z forward, x right, y down (REP 103)."
            )
        return pose

    def _compose_chain(self, frames: list[str], stamp: float | None) -> Pose:
        """The pose of the first of `frames` in the parent of the last."""
        pose = np.eye(4)
        for frame in frames:
            pose = self._get_parent_transform(frame, stamp) @ pose
        return pose

    def _get_parent_transform(self, child: str, stamp: float | None) -> Pose:
        if child not in self._histories:
            return self._static_poses[child]
        history = self._histories[child]
        name = f"The transform from '{child}' to '{self._parents[child]}'"
        if stamp is None:
            return history[-1].pose
        index = bisect_left(history, stamp - STAMP_TOLERANCE, key=_get_stamp)
        if index == len(history):
            raise TransformLookupError(
                f"{name} is stale: its newest stamp is {stamp - history[-1].stamp:.2f} s before the frame's."
            )
        next_stamp, next_pose = history[index]
        previous_stamp, previous_pose = history[index - 1]
        if next_stamp - stamp < STAMP_TOLERANCE:
            return next_pose
        if index == 0:
            raise TransformLookupError(f"{name} is missing at {stamp:.3f} s.")
        if (gap := next_stamp - previous_stamp) > MAX_INTERPOLATION_GAP:
            raise TransformLookupError(
                f"{name} is missing at {stamp:.3f} s: its stamps are {gap:.2f} s apart. Publish it more often."
            )
        return interpolate_poses(previous_pose, next_pose, (stamp - previous_stamp) / (next_stamp - previous_stamp))
