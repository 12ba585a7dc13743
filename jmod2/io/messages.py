"""Conversion of ROS messages to arrays and dataclasses. They may come from `rclpy` or from a ROS 1 or ROS 2 bag."""

import re
from typing import Any

import numpy as np

from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import Pose, get_yaw, pose_from_quaternion
from jmod2.geometry.transforms import TransformBuffer
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError, NavigationError
from jmod2_planner.trajectory.odometry_monitor import State

POINT_FIELD_DTYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), start=1))


def seconds_from_message(time: Any) -> float:
    return float(time.sec + time.nanosec * 1e-9)


def vector_from_message(point: Any) -> Array:
    return np.array([point.x, point.y, point.z])


def pose_from_message(position: Any, rotation: Any) -> Pose:
    return pose_from_quaternion(vector_from_message(position), (rotation.x, rotation.y, rotation.z, rotation.w))


def state_from_message(odometry: Any, engaged: bool = True) -> State:
    """An `Odometry`, whose twist is in its child frame."""
    pose = pose_from_message(odometry.pose.pose.position, odometry.pose.pose.orientation)
    velocity = pose[:3, :3] @ vector_from_message(odometry.twist.twist.linear)
    return State(
        pose[:3, 3],
        velocity,
        get_yaw(pose),
        seconds_from_message(odometry.header.stamp),
        engaged,
        thrust_axis=pose[:3, 2],
    )


def path_from_message(path: Any) -> Array:
    return np.array([vector_from_message(waypoint.pose.position) for waypoint in path.poses]).reshape(-1, 3)


def resolve_goals(points: Array, frame_to_world: Pose, state: State | None) -> Array:
    """Goals in the world frame. One with z = 0, as RViz's goal tool sends it, keeps the vehicle's altitude."""
    goals = points @ frame_to_world[:3, :3].T + frame_to_world[:3, 3]
    has_no_height = points[:, 2] == 0
    if has_no_height.any():
        if not state:
            raise NavigationError("A goal with z = 0 keeps the present altitude, but no odometry has been received.")
        goals[has_no_height, 2] = np.asarray(state.position)[2]
    return goals


def add_transforms(buffer: TransformBuffer, message: Any, static: bool) -> None:
    """Add a `TFMessage` to `buffer`. Transforms that hold NaN are skipped, so that lookups report them as missing."""
    for stamped_transform in message.transforms:
        try:
            pose = pose_from_message(stamped_transform.transform.translation, stamped_transform.transform.rotation)
        except InputError:
            continue
        buffer.add_transform(
            stamped_transform.header.frame_id,
            stamped_transform.child_frame_id,
            pose,
            None if static else seconds_from_message(stamped_transform.header.stamp),
        )


def is_rectified_topic(topic: str) -> bool:
    """Whether the name says that the images are rectified, as `image_rect` and `image_rect_color` do."""
    return bool(re.search(r"(?<![a-z])(rect(?![a-z])|rectified|undistorted)", topic.lower()))


def camera_from_message(info: Any, is_rectified: bool = False) -> Camera:
    """The camera of a `CameraInfo`, cropped to its region of interest: from P if `is_rectified`, else K and D."""
    # ROS 1 capitalizes these fields.
    matrix, distortion, projection = (info.k, info.d, info.p) if hasattr(info, "k") else (info.K, info.D, info.P)
    matrix = np.array(matrix)
    model = info.distortion_model or "plumb_bob"
    if is_rectified:
        rectified_camera = Camera.from_projection(info.width, info.height, projection)
        matrix = rectified_camera.matrix.ravel() if rectified_camera else matrix
        distortion = ()
        model = "plumb_bob"
    roi = info.roi
    matrix[[2, 5]] -= roi.x_offset, roi.y_offset
    if not matrix[0] > 0:
        raise InputError("The camera is not calibrated: its CameraInfo has no K. Calibrate it first.")
    size = roi.width or info.width, roi.height or info.height
    return Camera.from_matrix(*size, matrix, distortion, model)


def points_from_message(cloud: Any) -> Array:
    """A `PointCloud2` as a structured array with one element for each point."""
    fields = [field for field in cloud.fields if field.datatype in POINT_FIELD_DTYPES]
    layout = {
        "names": [field.name for field in fields],
        "formats": [(">" if cloud.is_bigendian else "<") + POINT_FIELD_DTYPES[field.datatype] for field in fields],
        "offsets": [field.offset for field in fields],
        "itemsize": cloud.point_step,
    }
    if not {"x", "y", "z"} <= set(layout["names"]):
        raise InputError("A point cloud needs the fields x, y and z.")
    try:
        point_dtype = np.dtype(layout)  # type: ignore[call-overload]
        strides = cloud.row_step, cloud.point_step
        return np.ndarray((cloud.height, cloud.width), point_dtype, cloud.data, strides=strides).ravel()
    except (TypeError, ValueError):
        raise InputError(f"A point cloud's {len(cloud.data)} bytes do not match its fields and its size.") from None
