"""The mapping node: from scans or point clouds to an occupancy map, published as an OctoMap and as updates."""

import math
from pathlib import Path

from octomap_msgs.msg import Octomap
from pydantic import Field
from sensor_msgs.msg import PointCloud2

from jmod2.geometry.array_types import Pose
from jmod2.geometry.transforms import MIN_RESTART_REWIND
from jmod2_planner import MappingConfig, OccupancyMap
from jmod2_planner.common.errors import OutputError
from jmod2_planner.common.file_io import read_bytes
from jmod2_planner.mapping.octree import BINARY_HEADER
from jmod2_planner.warm_up import warm_up_octomap
from jmod2_ros import conversions
from jmod2_ros.node import LATCHED_QOS, ConfiguredNode, require_package, run_node
from jmod2_ros.parameter_backup import MAPPING_PARAMETERS_TOPIC, ParameterBackup
from jmod2_ros.range_scan_publisher import RangeScanPublisher
from jmod2_ros.transforms import TransformListener

PUBLISH_PERIOD = 0.5  # s


class MappingParameters(MappingConfig):
    map_file: str = Field("map.bt", description="The file that the services `save` and `load` use")
    moveit_scene: bool = Field(False, description="Keep the map in `move_group`'s planning scene")
    body_frame: str = Field("base_link", description="The vehicle's frame, around which `scan` is measured")
    scan_height: float = Field(0.8, ge=0, le=10, description="Of the layer around the vehicle that `scan` covers [m]")


class MappingNode(ConfiguredNode[MappingParameters]):
    dynamic_parameters = ("map_file", "min_range", "max_range", "scan_height")

    def __init__(self) -> None:
        super().__init__("mapping", MappingParameters)
        warm_up_octomap()
        self._update_publisher = self.create_publisher(Octomap, "map_changes", 20)
        self._octomap_publisher = self.create_publisher(Octomap, "octomap_binary", LATCHED_QOS)
        self._occupied_publisher = self.create_publisher(PointCloud2, "occupied", LATCHED_QOS)
        self._replace_map(OccupancyMap(self.config.resolution))
        self._scene_updater = None
        self._last_stamps = dict[str, float]()
        if self.config.moveit_scene:
            require_package("moveit_msgs", "moveit_scene")
            from jmod2_ros.moveit import PlanningSceneUpdater

            self._scene_updater = PlanningSceneUpdater(self)
        transforms = TransformListener(self)
        self._range_scan_publisher = RangeScanPublisher(self, transforms.buffer)
        for topic in ("depth/scan", "cloud_in"):
            message_filter = transforms.create_message_filter(
                transforms.buffer.lookup_transform, self._integrate_cloud, lambda _, cause: self.warn_throttled(cause)
            )
            self.subscribe_with_matching_qos(PointCloud2, topic, message_filter)
        self.create_trigger_service("map/save", self._save_map)
        self.create_trigger_service(
            "map/load", lambda: self._replace_map(OccupancyMap.load(self._map_path).mark_free_space_stale())
        )
        self.create_trigger_service("map/reset", lambda: self._replace_map(OccupancyMap(self.config.resolution)))
        self.create_trigger_service("map/resend", self._publish_snapshot)
        self.create_steady_timer(PUBLISH_PERIOD, self._publish_map)
        self._parameter_backup = ParameterBackup(self, MAPPING_PARAMETERS_TOPIC)

    def apply_config(self, config: MappingParameters) -> None:
        self.config = config
        self._parameter_backup.publish_changes(config)

    @property
    def _map_path(self) -> Path:
        return Path(self.config.map_file).expanduser()

    def _save_map(self) -> None:
        if (
            self._map_path.is_file()
            and (content := read_bytes(self._map_path))
            and not content.startswith(BINARY_HEADER)
        ):
            raise OutputError(f"map_file {self._map_path} exists and is not a binary OctoMap, so it was not replaced.")
        self._map.save(self._map_path)

    def _replace_map(self, occupancy_map: OccupancyMap) -> None:
        self._map = occupancy_map
        self._publish_snapshot()

    def _publish_snapshot(self) -> None:
        self._update_publisher.publish(
            conversions.make_map_update_message(self._map.create_snapshot(), self.world_frame)
        )

    def _integrate_cloud(self, cloud: PointCloud2, pose: Pose) -> None:
        self.check_stamp(cloud.header, "A cloud")
        scan = conversions.scan_from_message(cloud).transform(pose)
        if scan.stamp < self._last_stamps.get(cloud.header.frame_id, -math.inf) - MIN_RESTART_REWIND:
            # The clock has restarted, perhaps with another origin.
            self._replace_map(self._map.mark_free_space_stale())
            self._last_stamps.clear()
        self._last_stamps[cloud.header.frame_id] = scan.stamp
        update = self._map.integrate_scan(scan, self.config.max_range, self.config.min_range)
        self._update_publisher.publish(conversions.make_map_update_message(update, self.world_frame))
        self.diagnostics.record_event("scan", self.now, scan.stamp)
        self._range_scan_publisher.publish_scan(self._map, scan, cloud.header.frame_id)

    def _publish_map(self) -> None:
        header = conversions.make_header(self.now, self.world_frame)
        if self._occupied_publisher.get_subscription_count():
            self._occupied_publisher.publish(conversions.make_cloud_message(self._map.get_occupied_points(), header))
        if self._octomap_publisher.get_subscription_count() or self._scene_updater:
            self._octomap_publisher.publish(message := conversions.make_octomap_message(self._map, header))
            if self._scene_updater:
                self._scene_updater.send_map(message)


if __name__ == "__main__":
    run_node(MappingNode)
