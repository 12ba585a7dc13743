"""The mock autopilot's collision prevention, for a vehicle that flies straight ahead."""

import math
from typing import Any

import numpy as np

from jmod2.autopilot.obstacle_distance import SECTOR_COUNT, UNKNOWN_DISTANCE
from jmod2.autopilot.protocol import mavlink
from jmod2.autopilot.proximity import AVOID_PROXIMITY_BIT

DATA_TIMEOUT = 0.5  # s
FILTER_RESET_TIME = 1.0  # s without a range, after which ArduCopter restarts its low-pass filter
DECELERATION = 1.0  # m/s²
POSITION_GAIN = 0.7  # 1/s
HALF_ANGLE = 22.5  # ° to each side within which obstacles count, as in ArduPilot's front sector


class CollisionPrevention:
    """PX4 does not move towards a direction that has no data. ArduCopter takes such a direction as free."""

    def __init__(self, is_px4: bool, parameters: dict[str, float]) -> None:
        self._is_px4 = is_px4
        self._parameters = parameters
        self._distance = math.nan
        self._has_data_ahead = False
        self._time = -math.inf
        self._filtered_distance = math.nan
        self._filter_time = -math.inf

    def allows_arming(self, now: float) -> bool:
        """ArduCopter's pre-arm check "PRX1: No Data"."""
        return self._is_px4 or not self._parameters["PRX1_TYPE"] or now - self._time <= DATA_TIMEOUT

    def add_distances(self, message: Any, now: float) -> None:
        """Handle an OBSTACLE_DISTANCE."""
        increment = message.increment_f or message.increment
        if increment <= 0 or message.frame != mavlink.MAV_FRAME_BODY_FRD:
            return
        distances = np.array(message.distances)
        offset = message.angle_offset + self._parameters.get("PRX1_YAW_CORR", 0)
        increment *= -1 if self._parameters.get("PRX1_ORIENT") else 1
        angles = np.abs((offset + increment * np.arange(SECTOR_COUNT) + 180) % 360 - 180)
        max_distance = UNKNOWN_DISTANCE - 1 if self._is_px4 else message.max_distance
        is_valid = (angles <= HALF_ANGLE) & (distances > message.min_distance) & (distances <= max_distance)
        self._distance = float(np.min(distances[is_valid] / 100, initial=math.inf))
        self._has_data_ahead = distances[np.argmin(angles)] != UNKNOWN_DISTANCE
        self._time = now
        if not self._is_px4 and self._distance < math.inf:
            self._distance = self._filter_distance(self._distance, now)

    def _filter_distance(self, distance: float, now: float) -> float:
        """ArduCopter's first-order low-pass filter, with the cutoff frequency PRX_FILT [Hz]."""
        interval = now - self._filter_time
        cutoff = self._parameters["PRX_FILT"]
        if cutoff and interval < FILTER_RESET_TIME:
            gain = interval / (interval + 1 / (math.tau * cutoff))
            distance = self._filtered_distance + gain * (distance - self._filtered_distance)
        self._filtered_distance = distance
        self._filter_time = now
        return distance

    def limit_speed(self, speed: float, now: float) -> float:
        parameters = self._parameters
        if self._is_px4:
            is_enabled = parameters["CP_DIST"] > 0
        else:
            is_enabled = parameters["PRX1_TYPE"] == 2 and bool(int(parameters["AVOID_ENABLE"]) & AVOID_PROXIMITY_BIT)
        if not is_enabled:
            return speed
        has_timed_out = now - self._time > DATA_TIMEOUT
        if self._is_px4 and (has_timed_out or not self._has_data_ahead):
            return 0.0
        if has_timed_out:
            return speed
        distance = max(self._distance - parameters["CP_DIST" if self._is_px4 else "AVOID_MARGIN"], 0)
        return min(speed, POSITION_GAIN * distance, math.sqrt(2 * DECELERATION * distance))
