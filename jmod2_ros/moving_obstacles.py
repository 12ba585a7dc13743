"""The topic `moving_obstacles`: a `PointCloud2` in the world frame, with one point for each track."""

import array
from typing import Any

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField

from jmod2.io.messages import points_from_message, seconds_from_message
from jmod2_planner import MovingObstacles, NavigationExecutive
from jmod2_planner.common.errors import InputError
from jmod2_ros.conversions import make_header
from jmod2_ros.node import ConfiguredNode

TOPIC = "moving_obstacles"
# Each attribute has three fields: its prefix with x, y and z.
FIELD_PREFIXES = {
    "positions": "",
    "velocities": "v",
    "half_extents": "half_",
    "position_stds": "std_",
    "velocity_stds": "std_v",
}
VECTOR_FIELDS = [prefix + axis for prefix in FIELD_PREFIXES.values() for axis in "xyz"]
POINT_DTYPE = np.dtype([("vectors", "<f4", len(VECTOR_FIELDS)), ("id", "<u4")])
POINT_FIELDS = [
    PointField(name=name, offset=4 * index, datatype=PointField.UINT32 if name == "id" else PointField.FLOAT32, count=1)
    for index, name in enumerate([*VECTOR_FIELDS, "id"])
]


def make_moving_obstacles_message(obstacles: MovingObstacles, frame: str) -> PointCloud2:
    points = np.empty(len(obstacles), POINT_DTYPE)
    points["vectors"] = np.hstack([getattr(obstacles, name) for name in FIELD_PREFIXES])
    points["id"] = obstacles.ids
    return PointCloud2(
        header=make_header(obstacles.stamp, frame),
        height=1,
        width=len(points),
        fields=POINT_FIELDS.copy(),
        point_step=points.itemsize,
        row_step=points.nbytes,
        data=array.array("B", points.tobytes()),
        is_dense=True,
    )


def moving_obstacles_from_message(cloud: PointCloud2) -> MovingObstacles:
    points = points_from_message(cloud)
    if missing_fields := [name for name in (*VECTOR_FIELDS, "id") if name not in (points.dtype.names or ())]:
        raise InputError(f"The cloud on {TOPIC} lacks the fields {', '.join(missing_fields)}.")
    vectors = {
        name: np.stack([points[prefix + axis] for axis in "xyz"], axis=1) for name, prefix in FIELD_PREFIXES.items()
    }
    return MovingObstacles(seconds_from_message(cloud.header.stamp), points["id"], **vectors)


def subscribe_to_moving_obstacles(node: ConfiguredNode[Any], executive: NavigationExecutive) -> None:
    def update_executive(cloud: PointCloud2) -> None:
        node.check_frame(cloud.header, "The list of moving obstacles")
        node.check_stamp(cloud.header, "The list of moving obstacles")
        executive.update_moving_obstacles(moving_obstacles_from_message(cloud))

    node.subscribe(PointCloud2, TOPIC, update_executive)
