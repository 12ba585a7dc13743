"""One camera of a bag as a frame source, with poses from TF or from one topic."""

import re
from array import array
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from jmod2.geometry.calibration import Calibration
from jmod2.geometry.poses import is_valid_pose
from jmod2.geometry.trajectory import Trajectory
from jmod2.geometry.transforms import TransformLookupError
from jmod2.io.bags import ODOMETRY_TYPE, Bag
from jmod2.io.bit_depth import BitDepthConverter
from jmod2.io.frames import Frame, FrameReader, FrameSource, PoseFile, StampOrigin
from jmod2.io.image_messages import image_from_message
from jmod2.io.messages import seconds_from_message
from jmod2_planner.common.errors import InputError

POSE_TYPES = (
    ODOMETRY_TYPE,
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
)
COMMAND_TOPIC = re.compile(r"goal|setpoint|target|command|cmd|initial|desired|reference")
DEFAULT_BODY_FRAME = "base_link"  # REP 105


def _select_pose_topic(bag: Bag, requested_topic: str | None) -> str | None:
    topics = bag.list_topics(*POSE_TYPES)
    if requested_topic:
        return bag.resolve_topic(requested_topic, [*topics, *bag.dynamic_tf_topics], "poses")
    topics = bag.odometry_topics or [topic for topic in topics if not COMMAND_TOPIC.search(topic)]
    if len(topics) > 1:
        raise InputError(f"{bag.path} has poses on several topics. Pass --pose-topic with one of {', '.join(topics)}.")
    return next(iter(topics or bag.dynamic_tf_topics), None)


def _select_body_frame(bag: Bag, topic: str, image_frames: list[str]) -> str:
    """The child frame on the TF `topic` that carries the camera: its static ancestor, or else the body's."""
    child_frames = set()
    for entry in bag.read_messages([topic]):
        child_frames |= {transform.child_frame_id.lstrip("/") for transform in entry.message.transforms}
        if image_frames[-1] in child_frames:
            return image_frames[-1]
    if DEFAULT_BODY_FRAME not in child_frames and len(child_frames) != 1:
        raise TransformLookupError(
            f"{bag.path}: {topic} has no transform to the images' frame '{image_frames[0]}', or to "
            f"'{DEFAULT_BODY_FRAME}'. Pass --poses, or --single for depth without poses."
        )
    return DEFAULT_BODY_FRAME if DEFAULT_BODY_FRAME in child_frames else str(child_frames.pop())


def _get_pose_values(message: Any) -> tuple[float, ...]:
    """The stamp, the position and the quaternion of a message of `POSE_TYPES`."""
    if hasattr(message, "transform"):
        position = message.transform.translation
        rotation = message.transform.rotation
    else:
        pose = getattr(message.pose, "pose", message.pose)
        position = pose.position
        rotation = pose.orientation
    stamp = seconds_from_message(message.header.stamp)
    return stamp, position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w


def _read_poses(bag: Bag, requested_topic: str | None, image_frame: str, needs_extrinsics: bool) -> PoseFile | None:
    """The poses on one topic, with the extrinsics from static TF. A topic without a child frame holds `base_link`."""
    if not (topic := _select_pose_topic(bag, requested_topic)):
        return None
    static_transforms = bag.read_static_transforms()
    image_frames = static_transforms.get_ancestors(image_frame)
    messages = (entry.message for entry in bag.read_messages([topic]))
    if topic in bag.dynamic_tf_topics:
        body_frame = _select_body_frame(bag, topic, image_frames)
        transforms = (transform for message in messages for transform in message.transforms)
        messages = (transform for transform in transforms if transform.child_frame_id.lstrip("/") == body_frame)
    else:
        body_frame = getattr(next(bag.read_messages([topic])).message, "child_frame_id", "").lstrip("/")
    extrinsics = None
    if static_transforms.get_ancestors(body_frame or DEFAULT_BODY_FRAME)[-1] == image_frames[-1]:
        extrinsics = static_transforms.lookup_transform(body_frame or DEFAULT_BODY_FRAME, image_frame, None)
    elif body_frame and needs_extrinsics:
        raise TransformLookupError(
            f"{bag.path} has poses of '{body_frame}' on {topic}, but no transform from it to the images' frame "
            f"'{image_frame}'. Pass --mount 'x y z roll pitch yaw' or --mount auto, or record /tf_static."
        )
    values = array("d", (value for message in messages for value in _get_pose_values(message)))
    stamps, positions, quaternions = np.split(np.asarray(values).reshape(-1, 8), [1, 4], axis=1)
    is_valid = is_valid_pose(positions, quaternions)
    if not is_valid.any():
        raise InputError(f"{bag.path} has no pose with a finite position and a quaternion of length 1 on {topic}.")
    trajectory = Trajectory(stamps[is_valid, 0], positions[is_valid], quaternions[is_valid])
    return PoseFile(f"{topic} of {bag.path}", trajectory, extrinsics=extrinsics)


def _has_dynamic_link(bag: Bag, image_frame: str) -> bool:
    buffer = bag.read_static_transforms()
    return any(buffer.is_dynamic(image_frame) for _ in bag.play_transforms(buffer, []))


def read_bag(path: Path, image_topic: str | None, pose_topic: str | None, has_calibration: bool) -> FrameSource:
    """`CameraInfo` is read unless `has_calibration`."""
    bag = Bag(path)
    topic = bag.select_image_topic(image_topic)
    camera = None if has_calibration else bag.read_camera(topic)
    image_frame = next(bag.read_messages([topic])).message.header.frame_id

    def read_frames(start_index: int) -> Iterator[Frame]:
        converter = BitDepthConverter()
        for index, (_, _, message) in enumerate(bag.read_messages([topic], start_index), start_index):
            stamp = seconds_from_message(message.header.stamp)
            yield Frame(f"{index:06}", image_from_message(message, converter), stamp=stamp, index=index)

    def open_posed_frames() -> FrameReader | None:
        if pose_topic or not _has_dynamic_link(bag, image_frame):
            return None
        return lambda start_index: (frame for _, frame in islice(bag.read_frames(topic), start_index, None))

    return FrameSource(
        path,
        read_frames,
        bag.reader.topics[topic].msgcount,
        StampOrigin.SENSOR,
        duration=bag.reader.duration * 1e-9,
        camera_name=topic,
        calibration=Calibration(camera) if camera else None,
        read_poses=partial(_read_poses, bag, pose_topic, image_frame),
        open_posed_frames=open_posed_frames,
    )
