"""The types that the readers return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from jmod2.geometry.calibration import Calibration
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import Pose
from jmod2.geometry.trajectory import Trajectory
from jmod2_planner.common.arrays import Array

MILLIMETRE = 1e-3  # m


@dataclass(frozen=True)
class Frame:
    """An RGB or grey image, with the calibration, pose and ground truth that the input has for it."""

    name: str
    image: Array
    camera: Camera | None = None
    pose: Pose | None = None  # from the optical frame to the world
    stamp: float | None = None
    truth: Path | None = None  # a PNG of ground-truth depth
    mask: Path | None = None  # a PNG of ground, obstacles and sky
    truth_unit: float = MILLIMETRE  # m
    index: int = 0  # in the input
    recorded_pose: Pose | None = None  # as the trajectory holds it, before its `PoseConvention`
    reset_count: int = 0  # estimator resets up to this frame


FrameReader = Callable[[int], Iterator[Frame]]  # takes the index of the first frame, and reads lazily


@dataclass(frozen=True)
class PoseFile:
    """A trajectory, and what its format says about it."""

    name: str
    trajectory: Trajectory
    has_stamps: bool = True  # if not, the trajectory's stamps are row indices
    quaternion_order: str | None = None  # as the file was read: xyzw or wxyz. None if the format leaves no choice
    is_flight_log: bool = False  # then it holds the poses of an FLU body, on the autopilot's clock
    extrinsics: Pose | None = None  # if the input defines them


class StampOrigin(Enum):
    NONE = auto()
    FILE_NAMES = auto()
    VIDEO = auto()  # seconds from the first frame
    SENSOR = auto()  # a data set's list of frames, or a message's header


@dataclass(frozen=True)
class FrameSource:
    """An input as its reader finds it."""

    path: Path
    read_frames: FrameReader
    frame_count: int
    stamp_origin: StampOrigin = StampOrigin.NONE
    duration: float = 0.0  # s, if the frames have stamps
    camera_name: str = ""  # the topic, or the directory of the images
    calibration_file: Path | None = None
    calibration: Calibration | None = None
    pose_path: Path | None = None
    has_optical_poses: bool = False  # whether the layout defines `pose_path` as poses of the optical frame
    # For a bag. The argument says whether the bag itself must define the extrinsics.
    read_poses: Callable[[bool], PoseFile | None] | None = None
    # For a bag: returns `read_frames` with poses from its TF tree, or None if that does not lead to the camera.
    open_posed_frames: Callable[[], FrameReader | None] | None = None
    has_frame_poses: bool = False  # whether `read_frames` sets each frame's pose
    declared_frame_count: int = 0  # by a video's header; larger than `frame_count` if the file is truncated
