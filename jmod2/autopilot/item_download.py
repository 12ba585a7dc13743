"""Downloads an autopilot's fence and mission by the MAVLink mission protocol, periodically, since they may change."""

import math
from typing import Any, NamedTuple

from jmod2.autopilot.protocol import FENCE_MISSION_TYPE, mavlink

DOWNLOAD_PERIOD = 5.0  # s
REPLY_TIMEOUT = 1.0  # s


class MissionItem(NamedTuple):
    command: int  # MAV_CMD
    frame: int = mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT
    param1: float = 0.0
    param2: float = 0.0
    latitude: float = 0.0  # °
    longitude: float = 0.0  # °
    altitude: float = 0.0  # m
    autocontinue: bool = True

    @classmethod
    def from_message(cls, message: Any) -> "MissionItem":
        """From a MISSION_ITEM_INT or a COMMAND_INT. NaN, for an unset value, becomes 0, so that items compare equal."""
        values = message.param1, message.param2, message.x * 1e-7, message.y * 1e-7, message.z
        param1, param2, latitude, longitude, altitude = (0.0 if math.isnan(value) else value for value in values)
        autocontinue = bool(message.autocontinue)
        return cls(message.command, message.frame, param1, param2, latitude, longitude, altitude, autocontinue)

    def to_message(self, peer: tuple[int, int], index: int, mission_type: int) -> Any:
        header = *peer, index, self.frame, self.command, 0, self.autocontinue
        location = round(1e7 * self.latitude), round(1e7 * self.longitude), self.altitude
        return mavlink.MAVLink_mission_item_int_message(
            *header, self.param1, self.param2, 0, 0, *location, mission_type
        )


class ItemDownload:
    """Downloads each of `mission_types` in turn, because PX4 allows one transfer at a time.

    `items` has the last complete download of each MAV_MISSION_TYPE, and `start_times` the time at which it began.
    """

    def __init__(self, encoder: Any, peer: tuple[int, int], mission_types: tuple[int, ...]) -> None:
        self.items: dict[int, list[MissionItem]] = {}
        self.start_times = dict.fromkeys(mission_types, -math.inf)
        self.is_running = False
        self._encoder = encoder
        self._peer = peer
        self._end_times = dict(self.start_times)
        self._refresh_time = -math.inf
        self._mission_type = FENCE_MISSION_TYPE
        self._partial_items: list[MissionItem] = []
        self._item_count: int | None = None
        self._start_time = -math.inf
        self._request_time = -math.inf

    def request_refresh(self, now: float) -> None:
        """Make every type due, until a download of it has begun at `now` or later."""
        self._refresh_time = now

    def start_if_due(self, now: float) -> None:
        if not self.is_running:
            due_types = [mission_type for mission_type in self.start_times if self._is_due(mission_type, now)]
            if not due_types:
                return
            self._mission_type = min(due_types, key=self._end_times.__getitem__)
        elif abs(now - self._request_time) < REPLY_TIMEOUT:
            return
        self.is_running = True
        self._item_count = None
        self._start_time = now
        self._request_time = now
        self._encoder.mission_request_list_send(*self._peer, self._mission_type)

    def add_message(self, message: Any, now: float) -> None:
        """Handle a MISSION_COUNT or a MISSION_ITEM_INT."""
        mission_type = self._mission_type
        if not self.is_running or message.mission_type != mission_type:
            return
        if message.get_type() == "MISSION_COUNT":
            self._item_count = message.count
            self._partial_items = []
        elif self._item_count is not None and message.seq == len(self._partial_items):
            self._partial_items.append(MissionItem.from_message(message))
        else:
            return
        self._request_time = now
        if len(self._partial_items) < self._item_count:
            self._encoder.mission_request_int_send(*self._peer, len(self._partial_items), mission_type)
            return
        self.items[mission_type] = self._partial_items
        self.start_times[mission_type] = self._start_time
        self._end_times[mission_type] = now
        self.is_running = False
        self._encoder.mission_ack_send(*self._peer, mavlink.MAV_MISSION_ACCEPTED, mission_type)

    def _is_due(self, mission_type: int, now: float) -> bool:
        is_refresh_pending = self.start_times[mission_type] < self._refresh_time <= now
        return is_refresh_pending or abs(now - self._end_times[mission_type]) >= DOWNLOAD_PERIOD
