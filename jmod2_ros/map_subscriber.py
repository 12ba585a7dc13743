"""Keeps the executive's map up to date: from our mapping node or, where there is none, from a stock octomap_server."""

import math
from collections.abc import Callable
from typing import Any

from octomap_msgs.msg import Octomap
from std_srvs.srv import Empty, Trigger

from jmod2.io.messages import seconds_from_message
from jmod2_planner import MapUpdate, NavigationExecutive, OccupancyMap
from jmod2_ros import conversions
from jmod2_ros.node import ConfiguredNode

RETRY_PERIOD = 0.5  # s
MAX_MAP_AGE = 1.0  # s; a map this much older than a reset may still be in transit
SERVER_RESET_SERVICE = "octomap_server/reset"


class MapSubscriber:
    """Calls `on_update` after the executive has applied the map updates that were queued."""

    def __init__(
        self, node: ConfiguredNode[Any], executive: NavigationExecutive, on_update: Callable[[], object]
    ) -> None:
        self._node = node
        self._executive = executive
        self._on_update = on_update
        self._server_map: OccupancyMap | None = None
        self._request_time = -math.inf
        self._reset_time = -math.inf
        service_types = {
            "map/resend": Trigger,
            "map/reset": Trigger,
            "depth/reset": Trigger,
            SERVER_RESET_SERVICE: Empty,
        }
        self._clients = {name: node.create_client(service_type, name) for name, service_type in service_types.items()}
        self._update_topic = node.subscribe_to_batches(Octomap, "map_changes", self._on_map_updates, 20).topic_name
        node.subscribe_with_matching_qos(Octomap, "octomap_binary", self._on_octomap, unless_topic=self._update_topic)

    def request_map(self, now: float) -> None:
        """Request a snapshot or a reset of the map, if the executive needs one."""
        required_services = self._list_required_services()
        if required_services and abs(now - self._request_time) > RETRY_PERIOD:
            self._request_time = now
            for name in required_services:
                if (client := self._clients[name]).service_is_ready():
                    future = client.call_async(client.srv_type.Request())
                    if name == SERVER_RESET_SERVICE:
                        future.add_done_callback(self._on_server_reset)
                elif name != "depth/reset":
                    self._node.warn_throttled(f"Waiting for the service {name}")

    def _list_required_services(self) -> list[str]:
        map_sync = self._executive.map_sync
        if map_sync.needs_new_map:
            return ["depth/reset", SERVER_RESET_SERVICE if self._server_map else "map/reset"]
        return [] if map_sync.is_synchronized else ["map/resend"]

    def _on_map_updates(self, messages: list[Octomap]) -> None:
        for message in messages:
            self._node.catch_errors(self._apply_message)(message)
        self._on_update()

    def _apply_message(self, message: Octomap) -> None:
        self._node.check_frame(message.header, "The map")
        self._server_map = None
        self._apply_update(conversions.map_update_from_message(message))

    def _on_octomap(self, message: Octomap) -> None:
        self._node.check_frame(message.header, "The map")
        stamp = seconds_from_message(message.header.stamp)
        previous_map = self._server_map
        if self._node.count_publishers(self._update_topic) or 0 <= self._reset_time - stamp < MAX_MAP_AGE:
            return
        current_map = conversions.map_from_message(message)
        self._server_map = current_map
        if not previous_map or previous_map.resolution != current_map.resolution:
            previous_map = OccupancyMap(current_map.resolution)
            self._executive.apply_map_update(previous_map.create_snapshot())
        self._apply_update(current_map.compute_update_from(previous_map, stamp))
        self._on_update()

    def _on_server_reset(self, _: object) -> None:
        if self._server_map:
            self._server_map = OccupancyMap(self._server_map.resolution)
            self._reset_time = self._node.now
            self._apply_update(self._server_map.create_snapshot())
            self._on_update()

    def _apply_update(self, update: MapUpdate) -> None:
        self._executive.apply_map_update(update)
        if update.stamp > -math.inf:
            self._node.diagnostics.record_event("map", self._node.now, update.stamp)
