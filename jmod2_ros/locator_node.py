"""The locator node: from a fixed camera's images and a reference depth to labelled cuboids."""

from contextlib import suppress
from pathlib import Path

from geometry_msgs.msg import Point, Pose, Quaternion, Vector3
from pydantic import Field
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection3D, Detection3DArray, ObjectHypothesisWithPose
from visualization_msgs.msg import MarkerArray

from jmod2.config import Config
from jmod2.geometry.camera import Camera
from jmod2.geometry.transforms import TransformLookupError
from jmod2.io.bit_depth import BitDepthConverter
from jmod2.io.image_messages import depth_from_message, image_from_message
from jmod2.io.messages import camera_from_message, is_rectified_topic, seconds_from_message
from jmod2.io.reference_depth import read_reference
from jmod2.object_positioning.cuboids import Cuboid
from jmod2.object_positioning.detection import Detector
from jmod2.object_positioning.ground import GroundPlane
from jmod2.object_positioning.locator import Locator
from jmod2.perception.pipeline import PerceptionConfig
from jmod2_planner import ConfigurationError, Error
from jmod2_planner.common.arrays import Array
from jmod2_ros.conversions import make_vector
from jmod2_ros.markers import make_cuboid_markers
from jmod2_ros.node import ConfiguredNode, run_node
from jmod2_ros.transforms import TransformListener


class LocatorParameters(PerceptionConfig):
    reference: str = Field("", description="A depth PNG or a table of points; empty to take one from `reference/image`")
    camera_height: float = Field(0.0, ge=0, description="Above level ground, in place of a reference; 0 for none [m]")
    camera_pitch: float = Field(0.0, description="With `camera_height`; positive if the camera looks down [rad]")
    camera_roll: float = Field(0.0, description="With `camera_height`; positive if its right side is lower [rad]")
    detector: str = Field("", description="A YOLO or DETR model in ONNX; empty for none")
    scenery: bool = Field(False, description="Also publish the network's boxes of static obstacles")

    def load_reference(self) -> Array | GroundPlane | None:
        """None if the reference comes from a topic."""
        if self.camera_height and not self.reference:
            return GroundPlane(self.camera_height, self.camera_pitch, self.camera_roll)
        if self.camera_height or self.camera_pitch or self.camera_roll:
            raise ConfigurationError("Set either reference, or camera_height with camera_pitch.")
        return read_reference(Path(self.reference).expanduser()) if self.reference else None


def _make_detection(cuboid: Cuboid, header: Header) -> Detection3D:
    orientation = Quaternion(**dict(zip("xyzw", cuboid.orientation.tolist(), strict=True)))
    result = ObjectHypothesisWithPose()
    detection = Detection3D(header=header, id=str(cuboid.id), results=[result])
    detection.bbox.center = Pose(position=make_vector(Point, cuboid.center), orientation=orientation)
    result.pose.pose = detection.bbox.center
    detection.bbox.size = make_vector(Vector3, cuboid.size)
    result.hypothesis.class_id = cuboid.label
    result.hypothesis.score = cuboid.score
    return detection


class LocatorNode(ConfiguredNode[LocatorParameters]):
    def __init__(self) -> None:
        super().__init__("locator", LocatorParameters)
        self._reference = self.config.load_reference()
        self._detector_path = Path(self.config.detector).expanduser() if self.config.detector else None
        if self._detector_path:
            Detector(self._detector_path)  # An invalid model ends the node at startup.
        self._camera: Camera | None = None
        self._converter = BitDepthConverter()
        self._locator: Locator | None = None
        self._object_publisher = self.create_publisher(Detection3DArray, "objects", 1)
        self._marker_publisher = self.create_publisher(MarkerArray, "objects/markers", 1)
        self._tf_buffer = TransformListener(self).buffer
        self.subscribe(CameraInfo, "camera/camera_info", self._on_info)
        self.subscribe_with_matching_qos(Image, "reference/image", self._on_reference)
        self.subscribe_to_images(self._on_image)
        self.create_trigger_service("objects/reset", self._reset_locator)

    def _reset_locator(self) -> None:
        self._locator = None

    def _on_info(self, message: CameraInfo) -> None:
        self._camera = camera_from_message(message, is_rectified_topic(self.resolve_topic_name("camera/image_raw")))

    def _on_reference(self, message: Image) -> None:
        if not (self._locator or self.config.reference or self.config.camera_height):
            self._reference = depth_from_message(message)

    def _on_image(self, message: Image | CompressedImage) -> None:
        if not self._camera or self._reference is None:
            raise Error(
                f"Waiting for {self.resolve_topic_name('reference/image' if self._camera else 'camera/camera_info')}"
            )
        header = message.header
        pose = None
        with suppress(TransformLookupError):
            pose = self._tf_buffer.lookup_transform(self.world_frame, header.frame_id, None)
            header = Header(stamp=header.stamp, frame_id=self.world_frame)
        locator = self._locator or Locator(
            self._camera, self._reference, Config(perception=self.config), self._detector_path, self.config.scenery
        )
        stamp = seconds_from_message(header.stamp)
        # A stamp of 0 is that of a driver which sets none.
        result = locator.observe(image_from_message(message, self._converter), pose, stamp or None)
        self._locator = locator
        self._object_publisher.publish(
            Detection3DArray(header=header, detections=[_make_detection(cuboid, header) for cuboid in result.objects])
        )
        if self._marker_publisher.get_subscription_count():
            self._marker_publisher.publish(make_cuboid_markers(result.objects, header))
        self.diagnostics.record_event("frame", self.now, stamp)
        if not result.has_consensus:
            raise Error("No consensus, so ranges are unreliable. If the camera has moved, call objects/reset.")


if __name__ == "__main__":
    run_node(LocatorNode)
