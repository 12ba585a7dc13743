"""Conversions to ROS messages, and back for those that pass between our own nodes."""

import array
import json
import math
from dataclasses import asdict
from typing import Any

import numpy as np
from builtin_interfaces.msg import Duration, Time
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, Transform, TransformStamped, Twist, Vector3
from nav_msgs.msg import Odometry, Path
from octomap_msgs.msg import Octomap
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField
from std_msgs.msg import Header, String
from trajectory_msgs.msg import MultiDOFJointTrajectory, MultiDOFJointTrajectoryPoint
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import get_quaternion
from jmod2.io.messages import points_from_message, seconds_from_message, vector_from_message
from jmod2.perception.obstacles import Obstacle
from jmod2_planner import Error, MapUpdate, OccupancyMap, Scan, Setpoint, Trajectory, Transition
from jmod2_planner.common.arrays import Array, Polyline, Position
from jmod2_planner.common.errors import InputError
from jmod2_planner.mapping import octree
from jmod2_planner.mapping.scan import ZONE_TYPES
from jmod2_planner.trajectory.samples import ACCELERATION, POSITION, VELOCITY, YAW

DELTA_ID = "jmod2/changes/1"
SNAPSHOT_ID = "jmod2/whole/1"
DENSE_INDICES = 0, 1, 2, 4, 6  # of the first samples that a trajectory message holds
FIRST_SPARSE_INDEX = 9
SPARSE_STRIDE = 5  # samples
SETPOINT_TIME_FROM_START = 0.002  # s
Z_VARIANCE_INDEX = 14  # in a row-major 6×6 pose covariance
FRAME_BEFORE_RESET = "before_odometry_reset"  # the frame of a mission backup that an odometry reset has invalidated
_ZERO_VECTOR = Vector3()
_VOXEL_DTYPE = np.dtype([("key", "<i8"), ("label", "i1")])


def _split_seconds(seconds: float) -> dict[str, int]:
    integer_part = math.floor(seconds)
    return {"sec": integer_part, "nanosec": min(round((seconds - integer_part) * 1e9), 999_999_999)}


def make_time_message(seconds: float) -> Time:
    return Time(**_split_seconds(max(seconds, 0)))


def make_header(seconds: float, frame: str) -> Header:
    return Header(stamp=make_time_message(seconds), frame_id=frame)


def format_request_id(header: Header) -> str:
    """A mission is identified by the stamp of its request."""
    return f"{header.stamp.sec}.{header.stamp.nanosec:09}"


def make_transition_message(transition: Transition) -> String:
    return String(data=json.dumps(asdict(transition)))


def transition_from_message(message: String) -> Transition:
    return Transition(**json.loads(message.data))


def make_vector(message_type: Any, values: Any) -> Any:
    return message_type(x=float(values[0]), y=float(values[1]), z=float(values[2]))


def _make_quaternion(pose: Array) -> Quaternion:
    return Quaternion(**dict(zip("xyzw", get_quaternion(pose).tolist(), strict=True)))


def make_image_message(image: Array, header: Header) -> Image:
    """RGB bytes, or depth in metres."""
    encoding = "rgb8" if image.ndim == 3 else "32FC1"
    height, width = image.shape[:2]
    data = array.array("B", image.tobytes())
    return Image(header=header, height=height, width=width, encoding=encoding, step=len(data) // height, data=data)


def make_camera_info_message(camera: Camera, header: Header) -> CameraInfo:
    distortion = {"distortion_model": camera.model, "d": list(camera.distortion) or [0.0] * 5}
    matrices = {"k": camera.matrix.ravel(), "r": np.eye(3).ravel(), "p": np.c_[camera.matrix, np.zeros(3)].ravel()}
    return CameraInfo(header=header, width=camera.width, height=camera.height, **distortion, **matrices)


def make_cloud_message(points: Array, header: Header, field_names: tuple[str, ...] = ("x", "y", "z")) -> PointCloud2:
    fields = [
        PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
        for index, name in enumerate(field_names)
    ]
    data = array.array("B", points.astype("<f4").tobytes())
    strides = {"point_step": 4 * len(field_names), "row_step": len(data)}
    return PointCloud2(header=header, height=1, width=len(points), fields=fields, data=data, is_dense=True, **strides)


def extract_positions(records: Array) -> Array:
    return np.stack([records[axis] for axis in "xyz"], axis=1)


def make_scan_message(scan: Scan, header: Header) -> PointCloud2:
    """The first point, whose kind is 0, is the origin of the rays."""
    points = np.empty((len(scan.points) + 1, 4), np.float32)
    points[0] = (*scan.origin, 0)
    points[1:, :3] = scan.points
    points[1:, 3] = scan.ray_types
    return make_cloud_message(points, header, ("x", "y", "z", "kind"))


def scan_from_message(cloud: PointCloud2) -> Scan:
    """Our own scan, or any other sensor's cloud."""
    records = points_from_message(cloud)
    stamp = seconds_from_message(cloud.header.stamp)
    points = extract_positions(records)
    if len(points) and "kind" in (records.dtype.names or ()):
        return Scan(points[1:], records["kind"][1:].astype(np.uint8), stamp, points[0].astype(np.float64))
    return Scan.from_surface_points(points, stamp)


def make_obstacles_message(obstacles: list[Obstacle], camera: Camera, header: Header) -> Detection2DArray:
    """Each pose is the box's centre at the obstacle's distance, with the variance of that distance."""
    message = Detection2DArray(header=header)
    for obstacle in obstacles:
        left, top, right, bottom = obstacle.box
        result = ObjectHypothesisWithPose()
        detection = Detection2D(header=header, results=[result], id="" if obstacle.id is None else str(obstacle.id))
        center = np.array([left + right, top + bottom]) / 2
        detection.bbox.center.position.x, detection.bbox.center.position.y = center.tolist()
        detection.bbox.size_x = right - left
        detection.bbox.size_y = bottom - top
        result.hypothesis.class_id = "obstacle"
        result.hypothesis.score = obstacle.score
        result.pose.pose.position = make_vector(Point, camera.compute_rays(center) * obstacle.distance)
        result.pose.covariance[Z_VARIANCE_INDEX] = obstacle.variance
        message.detections.append(detection)
    return message


def obstacles_from_message(message: Detection2DArray) -> list[Obstacle]:
    obstacles = []
    for detection in message.detections:
        center = detection.bbox.center.position
        result = detection.results[0]
        half_width = detection.bbox.size_x / 2
        half_height = detection.bbox.size_y / 2
        box = center.x - half_width, center.y - half_height, center.x + half_width, center.y + half_height
        obstacles.append(
            Obstacle(
                box, result.hypothesis.score, result.pose.pose.position.z, result.pose.covariance[Z_VARIANCE_INDEX]
            )
        )
    return obstacles


def make_octomap_message(occupancy_map: OccupancyMap, header: Header) -> Octomap:
    data = array.array("b", occupancy_map.to_stream())
    return Octomap(header=header, binary=True, id="OcTree", resolution=occupancy_map.resolution, data=data)


def map_from_message(message: Octomap) -> OccupancyMap:
    """A map from any OctoMap server."""
    if not (message.binary or message.id.encode() in octree.VALUE_SIZES):
        raise InputError(
            f"An OctoMap of the type '{message.id}' can be read only in binary. Use the topic octomap_binary."
        )
    size = 0 if message.binary else octree.VALUE_SIZES[message.id.encode()]
    try:
        return OccupancyMap.from_leaves(
            octree.decode_stream(np.frombuffer(message.data, np.uint8), message.resolution, size)
        )
    except Error as error:
        raise InputError(f"Cannot read an OctoMap message. {error}") from None


def make_map_update_message(update: MapUpdate, frame: str) -> Octomap:
    """An `Octomap` with an id of our own. Its data are the sequence number, and keys with labels or zone types."""
    voxels = np.zeros(1 + len(update.keys) + len(update.zone_keys), _VOXEL_DTYPE)
    voxels["key"] = np.r_[update.sequence_number, update.keys, update.zone_keys]
    voxels["label"][1:] = np.r_[update.labels, update.zone_types.astype(np.int8)]
    message_id = SNAPSHOT_ID if update.is_snapshot else DELTA_ID
    data = array.array("b", voxels.tobytes())
    return Octomap(header=make_header(update.stamp, frame), id=message_id, resolution=update.resolution, data=data)


def map_update_from_message(message: Octomap) -> MapUpdate:
    if message.id not in (DELTA_ID, SNAPSHOT_ID) or not message.data or len(message.data) % _VOXEL_DTYPE.itemsize:
        raise InputError(f"A message with the id '{message.id}' is not from this release's mapping node.")
    voxels = np.frombuffer(message.data, _VOXEL_DTYPE)
    stamp = seconds_from_message(message.header.stamp) or -math.inf
    keys = voxels["key"][1:]
    labels = voxels["label"][1:]
    is_zone = np.isin(labels.view(np.uint8), ZONE_TYPES)
    return MapUpdate(
        sequence_number=int(voxels["key"][0]),
        stamp=stamp,
        resolution=message.resolution,
        keys=keys[~is_zone],
        labels=labels[~is_zone],
        is_snapshot=message.id == SNAPSHOT_ID,
        zone_keys=keys[is_zone],
        zone_types=labels[is_zone].view(np.uint8),
    )


def make_transform_message(pose: Array, header: Header, child_frame: str) -> TransformStamped:
    transform = Transform(translation=make_vector(Vector3, pose[:3, 3]), rotation=_make_quaternion(pose))
    return TransformStamped(header=header, child_frame_id=child_frame, transform=transform)


def make_odometry_message(pose: Array, velocity: Array, header: Header, child_frame: str) -> Odometry:
    """`velocity` is in the world frame."""
    message = Odometry(header=header, child_frame_id=child_frame)
    message.pose.pose = Pose(position=make_vector(Point, pose[:3, 3]), orientation=_make_quaternion(pose))
    message.twist.twist.linear = make_vector(Vector3, velocity @ pose[:3, :3])
    return message


def make_pose_message(position: Position, header: Header) -> PoseStamped:
    return PoseStamped(header=header, pose=Pose(position=make_vector(Point, position)))


def make_path_message(path: Polyline, header: Header) -> Path:
    return Path(header=header, poses=[make_pose_message(point, header) for point in path])


def _make_trajectory_point(seconds: float, sample: list[float]) -> MultiDOFJointTrajectoryPoint:
    heading = Quaternion(z=math.sin(sample[YAW] / 2), w=math.cos(sample[YAW] / 2))
    return MultiDOFJointTrajectoryPoint(
        transforms=[Transform(translation=make_vector(Vector3, sample[POSITION]), rotation=heading)],
        velocities=[Twist(linear=make_vector(Vector3, sample[VELOCITY]), angular=_ZERO_VECTOR)],
        accelerations=[Twist(linear=make_vector(Vector3, sample[ACCELERATION]), angular=_ZERO_VECTOR)],
        time_from_start=Duration(**_split_seconds(seconds)),
    )


def make_trajectory_message(trajectory: Trajectory, frame: str, body_frame: str) -> MultiDOFJointTrajectory:
    """Serialisation is slow, so the later points, which are tracked only if the planner dies, are subsampled."""
    last = len(trajectory.times) - 1
    indices = [
        *(index for index in DENSE_INDICES if index < last),
        *range(FIRST_SPARSE_INDEX, last, SPARSE_STRIDE),
        last,
    ]
    points = [
        _make_trajectory_point(*item)
        for item in zip(trajectory.times[indices].tolist(), trajectory.samples[indices].tolist(), strict=True)
    ]
    return MultiDOFJointTrajectory(header=make_header(trajectory.stamp, frame), joint_names=[body_frame], points=points)


def make_setpoint_message(setpoint: Setpoint, header: Header, body_frame: str) -> MultiDOFJointTrajectory:
    """One point. MAVROS waits for its `time_from_start` before it sends it."""
    return MultiDOFJointTrajectory(
        header=header,
        joint_names=[body_frame],
        points=[_make_trajectory_point(SETPOINT_TIME_FROM_START, setpoint.to_array().tolist())],
    )


def make_twist_message(velocity: Array, yaw_rate: float) -> Twist:
    return Twist(linear=make_vector(Vector3, velocity), angular=Vector3(z=yaw_rate))


def trajectory_from_message(message: MultiDOFJointTrajectory) -> Trajectory:
    """Velocities and accelerations that are omitted are zero."""
    samples = np.zeros((len(message.points), YAW + 1))
    times = np.array([seconds_from_message(point.time_from_start) for point in message.points])
    if not message.points or not all(point.transforms for point in message.points) or (np.diff(times) <= 0).any():
        raise InputError("A trajectory needs points in the order of time, each with a transform.")
    for sample, point in zip(samples, message.points, strict=True):
        orientation = point.transforms[0].rotation
        sample[POSITION] = vector_from_message(point.transforms[0].translation)
        sample[YAW] = 2 * math.atan2(orientation.z, orientation.w)
        for columns, twists in ((VELOCITY, point.velocities), (ACCELERATION, point.accelerations)):
            sample[columns] = vector_from_message(twists[0].linear) if twists else 0
    if not np.isfinite(samples).all():
        raise InputError("A trajectory holds a number that is not finite.")
    samples[-1, VELOCITY] = 0
    samples[-1, ACCELERATION] = 0
    return Trajectory(seconds_from_message(message.header.stamp), times, samples)
