"""Bags of ROS 1 and ROS 2: their topics, messages, calibration, and frames with poses from TF or odometry."""

import tempfile
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from os.path import commonprefix
from pathlib import Path
from typing import Any, NamedTuple

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import Pose
from jmod2.geometry.transforms import TransformBuffer, TransformLookupError
from jmod2.io.bag_storage import decompress_message, prepare_bag_paths
from jmod2.io.bit_depth import BitDepthConverter
from jmod2.io.frames import Frame
from jmod2.io.image_messages import image_from_message
from jmod2.io.messages import (
    add_transforms,
    camera_from_message,
    is_rectified_topic,
    pose_from_message,
    seconds_from_message,
)
from jmod2_planner.common.errors import Error, InputError, suggest_name

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
ODOMETRY_TYPE = "nav_msgs/msg/Odometry"
CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
POSE_TIMEOUT = 0.5  # s of bag time for which a frame waits for its pose; unlike in flight, waiting costs nothing


class BagMessage(NamedTuple):
    topic: str
    receive_time: float  # s
    message: Any


class Bag:
    """An open bag. `pose_error` is the cause of the most recent failed pose lookup."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.pose_error = ""
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        cleanup = ExitStack()
        weakref.finalize(self, cleanup.close)
        temporary_directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        try:
            paths = prepare_bag_paths(path, temporary_directory)
            self.reader = cleanup.enter_context(AnyReader(paths, default_typestore=get_typestore(Stores.ROS2_JAZZY)))
        except InputError:
            raise
        except Exception as error:  # Each storage format raises its own exception types.
            raise self._make_read_error(error) from None

    def _make_read_error(self, error: Exception) -> InputError:
        return InputError(f"{self.path} is damaged or is not a bag ({str(error).strip('.')}). Try to reindex it.")

    def list_topics(self, *types: str) -> list[str]:
        return sorted(name for name, info in self.reader.topics.items() if info.msgtype in types and info.msgcount)

    def find_topic(self, name: str, message_type: str) -> list[str]:
        """The topic with the relative name `name`, in the shortest namespace, as a list of at most one."""
        matches = [topic for topic in self.list_topics(message_type) if f"/{topic}".endswith(f"/{name}")]
        return sorted(matches, key=len)[:1]

    def resolve_topic(self, requested_topic: str, topics: list[str], content: str) -> str:
        """The one of `topics` that is `requested_topic`, with or without its leading slash."""
        for topic in topics:
            if topic.lstrip("/") == requested_topic.lstrip("/"):
                return topic
        suggestion = suggest_name(requested_topic, topics) if topics else "Nor has any other topic."
        raise InputError(f"{self.path} has no {content} on {requested_topic}. {suggestion}")

    @property
    def odometry_topics(self) -> list[str]:
        return self.find_topic("odom", ODOMETRY_TYPE) or self.list_topics(ODOMETRY_TYPE)[:1]

    @property
    def dynamic_tf_topics(self) -> list[str]:
        return [topic for topic in self.list_topics(*TF_TYPES) if not topic.endswith("static")]

    def read_messages(self, topics: list[str], skip_count: int = 0) -> Iterator[BagMessage]:
        connections = [connection for connection in self.reader.connections if connection.topic in topics]
        try:
            for connection, time, data in (
                islice(self.reader.messages(connections), skip_count, None) if connections else ()
            ):
                message = self.reader.deserialize(
                    decompress_message(data) if self.reader.is2 else data, connection.msgtype
                )
                yield BagMessage(connection.topic, time * 1e-9, message)
        except Exception as error:
            raise self._make_read_error(error) from None

    def select_image_topic(self, requested_topic: str | None) -> str:
        topics = self.list_topics(*IMAGE_TYPES)
        if not topics:
            raise InputError(f"{self.path} holds no images. Record the camera's topic too.")
        if requested_topic:
            return self.resolve_topic(requested_topic, topics, "images")
        topics = [topic for topic in topics if "depth" not in topic.lower()] or topics
        if len(topics) > 1:
            raise InputError(f"{self.path} has several cameras. Pass --topic with one of {', '.join(topics)}.")
        return topics[0]

    def read_camera(self, topic: str) -> Camera | None:
        """The calibration in the namespace of the image `topic`, or else the only one in the bag."""
        info_topics = self.list_topics(CAMERA_INFO_TYPE)
        paired_topics = [name for name in info_topics if topic.startswith(name.rpartition("/")[0] + "/")]
        if not paired_topics and len(info_topics) != 1:
            return None
        best_topic = max(paired_topics or info_topics, key=lambda name: len(commonprefix([name, topic])))
        try:
            return camera_from_message(next(self.read_messages([best_topic])).message, is_rectified_topic(topic))
        except InputError as error:
            raise InputError(f"{self.path}: {error} Or pass --camera or --hfov.") from None

    def read_static_transforms(self) -> TransformBuffer:
        buffer = TransformBuffer()
        for entry in self.read_messages(list(set(self.list_topics(*TF_TYPES)) - set(self.dynamic_tf_topics))):
            add_transforms(buffer, entry.message, static=True)
        return buffer

    def play_transforms(self, buffer: TransformBuffer, other_topics: list[str]) -> Iterator[BagMessage]:
        """The messages of TF, odometry and `other_topics`, each after its transforms were added to `buffer`."""
        tf_topics = self.dynamic_tf_topics
        odometry_topics = self.odometry_topics
        tf_child_frames: set[str] = set()
        for entry in self.read_messages([*other_topics, *odometry_topics, *tf_topics]):
            message = entry.message
            if entry.topic in tf_topics:
                add_transforms(buffer, message, static=False)
                tf_child_frames.update(transform.child_frame_id for transform in message.transforms)
            elif entry.topic in odometry_topics and message.child_frame_id not in tf_child_frames:
                with suppress(Error):  # Lookups then report the pose as missing.
                    pose = pose_from_message(message.pose.pose.position, message.pose.pose.orientation)
                    stamp = seconds_from_message(message.header.stamp)
                    buffer.add_transform(message.header.frame_id, message.child_frame_id, pose, stamp)
            yield entry

    def read_frames(self, topic: str, strict: bool = True) -> Iterator[tuple[float, Frame]]:
        """Each frame, with its receive time. With `strict`, a TF error other than a missing transform is raised."""
        converter = BitDepthConverter()
        buffer = self.read_static_transforms()
        for index, (_, receive_time, message) in enumerate(self._delay_images(topic, buffer)):
            stamp = seconds_from_message(message.header.stamp)
            pose = None
            try:
                pose = _lookup_camera_pose(buffer, message.header.frame_id, stamp)
            except Error as error:
                if strict and not isinstance(error, TransformLookupError):
                    raise
                self.pose_error = str(error)
            image = image_from_message(message, converter)
            yield receive_time, Frame(f"{index:06}", image, pose=pose, stamp=stamp, index=index, recorded_pose=pose)

    def _delay_images(self, topic: str, buffer: TransformBuffer) -> Iterator[BagMessage]:
        """Each image message, once `buffer` holds the transforms up to `POSE_TIMEOUT` past it."""
        delay = POSE_TIMEOUT if self.dynamic_tf_topics or self.odometry_topics else 0.0
        pending_images: deque[BagMessage] = deque()
        for entry in self.play_transforms(buffer, [topic]):
            if entry.topic == topic:
                pending_images.append(entry)
            while pending_images and entry.receive_time - pending_images[0].receive_time >= delay:
                yield pending_images.popleft()
        yield from pending_images


def _lookup_camera_pose(buffer: TransformBuffer, frame_id: str, stamp: float) -> Pose:
    if not buffer.is_dynamic(frame_id):
        raise TransformLookupError(f"Neither TF nor odometry links the images' frame '{frame_id}' to one that moves.")
    ancestors = buffer.get_ancestors(frame_id)
    # A map frame jumps on relocalization, and an odom frame is continuous.
    world_frame = next((name for name in ancestors if name.endswith("odom")), ancestors[-1])
    return buffer.lookup_camera_pose(world_frame, frame_id, stamp)
