"""Publishes the map's range scan around the vehicle, and the level frame that it is in."""

import array
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import LaserScan
from tf2_msgs.msg import TFMessage

from jmod2.geometry.poses import get_yaw, make_pose
from jmod2.geometry.transforms import TransformBuffer
from jmod2_planner import OccupancyMap, Scan
from jmod2_planner.mapping.range_scan import (
    FIRST_BEARING,
    SECTOR_COUNT,
    SECTOR_WIDTH,
    compute_range_scan,
    find_viewed_sectors,
)
from jmod2_planner.warm_up import warm_up_range_scan
from jmod2_ros import conversions
from jmod2_ros.node import ConfiguredNode

VIEW_TIMEOUT = 0.5  # s after which a sensor's view no longer counts


class RangeScanPublisher:
    """`node`'s parameters include `body_frame`, `scan_height` and `max_range`."""

    def __init__(self, node: ConfiguredNode[Any], tf_buffer: TransformBuffer) -> None:
        self._node = node
        self._tf_buffer = tf_buffer
        self._views: dict[str, tuple[float, Any]] = {}
        self._scan_publisher = node.create_publisher(LaserScan, "scan", 1)
        self._tf_publisher = node.create_publisher(TFMessage, "/tf", 100)
        warm_up_range_scan()

    def publish_scan(self, occupancy_map: OccupancyMap, sensor_scan: Scan, sensor_frame: str) -> None:
        """Call this after each `sensor_scan` is fused, so that the topic stops when the sensors do."""
        if not self._scan_publisher.get_subscription_count():
            return
        config = self._node.config
        world_frame = self._node.world_frame
        stamp = self._node.now
        pose = self._tf_buffer.lookup_transform(world_frame, config.body_frame, None)
        position = pose[:3, 3]
        yaw = get_yaw(pose)
        self._views[sensor_frame] = stamp, find_viewed_sectors(sensor_scan, yaw)
        is_viewed = np.any([view for time, view in self._views.values() if abs(stamp - time) < VIEW_TIMEOUT], axis=0)
        scan = compute_range_scan(occupancy_map, position, yaw, is_viewed, config.scan_height / 2, config.max_range)

        level_frame = f"{config.body_frame}_level"
        level_pose = make_pose(position, Rotation.from_euler("z", yaw).as_matrix())
        transform = conversions.make_transform_message(
            level_pose, conversions.make_header(stamp, world_frame), level_frame
        )
        self._tf_publisher.publish(TFMessage(transforms=[transform]))
        self._scan_publisher.publish(
            LaserScan(
                header=conversions.make_header(stamp, level_frame),
                angle_min=FIRST_BEARING,
                angle_max=FIRST_BEARING + (SECTOR_COUNT - 1) * SECTOR_WIDTH,
                angle_increment=SECTOR_WIDTH,
                range_max=scan.max_range,
                ranges=array.array("f", scan.ranges),
                intensities=array.array("f", scan.is_occupied.astype(float)),
            )
        )
