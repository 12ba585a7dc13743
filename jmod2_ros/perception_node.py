"""The perception node: from images and TF to depth, obstacles, points and scans for the map."""

import time
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from pydantic import Field
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from std_msgs.msg import Empty
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray
from visualization_msgs.msg import MarkerArray

from jmod2.config import Config
from jmod2.geometry.array_types import Pose
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import invert_pose, parse_mount
from jmod2.io.bit_depth import BitDepthConverter
from jmod2.io.image_messages import image_from_message
from jmod2.io.messages import camera_from_message, is_rectified_topic, seconds_from_message
from jmod2.perception.pipeline import Perception, PerceptionConfig, warm_up_perception
from jmod2.visualization.depth_visualization import draw_boxes
from jmod2_planner import Error
from jmod2_planner.common.errors import ConfigurationError, InputError
from jmod2_ros import conversions, moving_obstacles
from jmod2_ros.markers import make_obstacle_markers, make_track_markers
from jmod2_ros.node import LATCHED_QOS, WARNING_PERIOD, ConfiguredNode, run_node
from jmod2_ros.transforms import TransformListener

IMAGE_CHECK_PERIOD = 1.0  # s
MOUNT_DELAY = 2.0  # s after the first image in which the camera driver's own transforms may still arrive


class PerceptionParameters(PerceptionConfig):
    mount: str = Field("", description="The camera on the body, as 'x y z roll pitch yaw' [m, rad]; empty if TF has it")
    body_frame: str = Field("base_link", description="The frame that `mount` is in")
    clock_offset: float = Field(0.0, ge=-1, le=1, description="Added to each image's stamp [s]")


class PerceptionNode(ConfiguredNode[PerceptionParameters]):
    def __init__(self) -> None:
        super().__init__("perception", PerceptionParameters)
        cv2.setNumThreads(1)  # The working image is too small to gain from threads, and they busy-wait between calls.
        warm_up_perception()
        # Constructed with a placeholder camera, so that an invalid model ends the node at startup.
        self._perception = Perception(
            Camera.from_hfov(256, 160, 1.4), Config(perception=self.config.model_dump(include={"model", "model_kind"}))
        )
        self._mount = parse_mount(self.config.mount) if self.config.mount else None
        self._camera: Camera | None = None
        self._converter = BitDepthConverter()
        self._first_image_time: float | None = None
        self._last_image_time = time.monotonic()
        self.diagnostics.values["stamp_shift"] = self.config.clock_offset
        self._scan_publisher = self.create_publisher(PointCloud2, "depth/scan", 1)
        self._track_publisher = self.create_publisher(PointCloud2, moving_obstacles.TOPIC, 1)
        message_types = {"depth/image": Image, "depth/camera_info": CameraInfo, "points": PointCloud2}
        message_types |= {"obstacles": Detection2DArray, "obstacles/image": Image, "obstacles/markers": MarkerArray}
        self._output_publishers = {
            topic: self.create_publisher(message_type, topic, 1) for topic, message_type in message_types.items()
        }
        self._static_tf_publisher = self.create_publisher(TFMessage, "/tf_static", LATCHED_QOS)
        transforms = TransformListener(self)
        self._tf_buffer = transforms.buffer
        self._message_filter = transforms.create_message_filter(
            self._tf_buffer.lookup_camera_pose, self._observe_image, self._observe_without_pose
        )
        self._info_subscription = self.subscribe(CameraInfo, "camera/camera_info", self._on_info)
        self._image_topic = self.subscribe_to_images(self._on_image)
        self.create_trigger_service("depth/reset", lambda: self._perception.discard_frames())
        self.subscribe(Empty, "odom/reset", lambda _: self._perception.report_odometry_reset(self.now), 5)
        self.create_steady_timer(IMAGE_CHECK_PERIOD, self._check_image_timeout)

    def _check_image_timeout(self) -> None:
        if time.monotonic() - self._last_image_time > WARNING_PERIOD:
            self.warn_throttled(f"Waiting for images on {self._image_topic}")

    def _on_info(self, message: CameraInfo) -> None:
        camera = camera_from_message(message, is_rectified_topic(self.resolve_topic_name("camera/image_raw")))
        if camera != self._camera:
            self._perception = Perception(camera, Config(perception=self.config))
            self._camera = camera

    def _on_image(self, message: Image | CompressedImage) -> None:
        self._last_image_time = time.monotonic()
        header = message.header
        self._first_image_time = self._first_image_time or self._last_image_time
        if not self._camera:
            raise Error(f"Waiting for a calibration on {self._info_subscription.topic_name}")
        if self._mount is not None and self._last_image_time - self._first_image_time > MOUNT_DELAY:
            self._publish_mount(header.frame_id, self._mount)
        if self.config.clock_offset:
            header.stamp = conversions.make_time_message(seconds_from_message(header.stamp) + self.config.clock_offset)
        try:
            self.check_stamp(header, "An image")
        except Error as error:
            self._observe_without_pose(message, error)
        else:
            self._message_filter(message)

    def _publish_mount(self, frame: str, mount: Pose) -> None:
        """Publish the extrinsics, from the body frame to the root of the camera driver's own frames."""
        ancestors = self._tf_buffer.get_ancestors(frame)
        body_frame = self.config.body_frame
        if not frame:
            raise InputError("Images have no frame_id. Set one in the camera's driver.")
        self._mount = None
        if ancestors[-1] == self._tf_buffer.get_ancestors(body_frame)[-1]:
            raise ConfigurationError(f"TF already has '{frame}' on '{body_frame}', so the parameter mount is not used.")
        pose = mount @ invert_pose(self._tf_buffer.lookup_transform(ancestors[-1], frame, None))
        message = conversions.make_transform_message(pose, conversions.make_header(self.now, body_frame), ancestors[-1])
        self._static_tf_publisher.publish(TFMessage(transforms=[message]))

    def _observe_without_pose(self, message: Image | CompressedImage, cause: Error) -> None:
        self.warn_throttled(f"{cause} Depth is from single images, and nothing is mapped.")
        self._observe_image(message, None)

    def _observe_image(self, message: Image | CompressedImage, pose: Pose | None) -> None:
        header = message.header
        image = image_from_message(message, self._converter)
        stamp = seconds_from_message(message.header.stamp)
        result = self._perception.observe(image, pose, stamp)
        source_camera = self._perception.rectifier.source
        tracks = result.moving_obstacles
        # The planner replans when the scan has been mapped, so it gets the tracks first.
        if tracks is not None:
            self._track_publisher.publish(moving_obstacles.make_moving_obstacles_message(tracks, self.world_frame))
        if pose is not None:
            self._scan_publisher.publish(conversions.make_scan_message(result.scan, header))
        if np.isnan(result.depth).all():
            self.warn_throttled("The images show nothing: they are black, blinded or frozen.")
        self.diagnostics.record_event("frame", self.now, stamp)
        self.diagnostics.values["clock_offset"] = self.config.clock_offset + self._perception.clock_offset
        message_factories: dict[str, Callable[[], Any]] = {
            "depth/camera_info": lambda: conversions.make_camera_info_message(result.camera, header),
            "depth/image": lambda: conversions.make_image_message(result.depth, header),
            "points": lambda: conversions.make_cloud_message(result.points, header),
            "obstacles": lambda: conversions.make_obstacles_message(result.obstacles, source_camera, header),
            "obstacles/image": lambda: conversions.make_image_message(draw_boxes(image, result.obstacles), header),
            "obstacles/markers": lambda: MarkerArray(
                markers=[
                    *make_obstacle_markers(result.obstacles, source_camera, header).markers,
                    *make_track_markers(tracks, self.world_frame),
                ]
            ),
        }
        for topic, make_message in message_factories.items():
            if self._output_publishers[topic].get_subscription_count():
                self._output_publishers[topic].publish(make_message())


if __name__ == "__main__":
    run_node(PerceptionNode)
