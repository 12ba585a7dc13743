"""Converts a ground station's mission items into legs in the world frame, and refuses what cannot be flown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jmod2.autopilot.firmware import Home
from jmod2.autopilot.item_download import MissionItem
from jmod2.autopilot.protocol import ARDUPILOT, AutopilotProfile, mavlink
from jmod2_planner import Error, PlannerConfig
from jmod2_planner.common.arrays import Array, Position
from jmod2_planner.common.errors import NavigationError
from jmod2_planner.mapping.fence import FENCE_MARGIN, Fence, compute_fence_clearance

TAKEOFF_SHORTFALL = 0.8  # m below its altitude at which PX4 ends a take-off
HEIGHT_TOLERANCE = 0.01  # m, for altitudes that were stored in single precision or in centimetres
RELATIVE_FRAMES = mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT, mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT_INT
SEA_LEVEL_FRAMES = mavlink.MAV_FRAME_GLOBAL, mavlink.MAV_FRAME_GLOBAL_INT
WAYPOINT_COMMANDS = mavlink.MAV_CMD_NAV_WAYPOINT, mavlink.MAV_CMD_NAV_SPLINE_WAYPOINT, mavlink.MAV_CMD_NAV_LOITER_TIME
LANDING_COMMANDS = mavlink.MAV_CMD_NAV_LAND, mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH
FINAL_COMMANDS = (*LANDING_COMMANDS, mavlink.MAV_CMD_NAV_LOITER_UNLIM)
# The field of `AutopilotLimits` for each speed type of MAV_CMD_DO_CHANGE_SPEED: air, ground, climb and descent.
SPEED_LIMIT_NAMES = {0: "max_speed", 1: "max_speed", 2: "max_climb_speed", 3: "max_descent_speed"}
DEFAULT_SPEED = -2  # as a speed of MAV_CMD_DO_CHANGE_SPEED. Any other that is not positive changes nothing.


class Leg(NamedTuple):
    """A flight to `position`, a hold there, and then a landing if `command` is one of `LANDING_COMMANDS`."""

    item_index: int
    name: str
    command: int
    position: Position
    hold_time: float  # s
    speed_limits: dict[str, float]  # m/s, by the field of `AutopilotLimits`


@dataclass(frozen=True)
class Airspace:
    """Where a mission may lead. Heights count from the home position."""

    profile: AutopilotProfile
    home: Home
    fence: Fence
    config: PlannerConfig

    @cached_property
    def _boundaries(self) -> Array:
        return self.fence.boundaries

    def compute_position(self, latitude: float, longitude: float, height: float) -> Position:
        return self.home.make_frame(self.profile.earth_radius).compute_position(latitude, longitude, height)

    def convert_altitude(self, altitude: float, frame: int) -> float:
        """The height for `altitude` [m] in a MAV_FRAME."""
        if frame in RELATIVE_FRAMES:
            return altitude
        if frame not in SEA_LEVEL_FRAMES or self.home.altitude is None:
            raise NavigationError(f"the frame {get_enum_name('MAV_FRAME', frame)} is not supported")
        return altitude - self.home.altitude

    def check_takeoff(self, height: float) -> None:
        self._check_height(height, self.config.min_altitude + TAKEOFF_SHORTFALL)

    def check_position(self, position: Position) -> None:
        """Over terrain, the altitude limits count from ground that is not known before the flight."""
        if self.config.altitude_reference == "takeoff":
            self._check_height(position[2] - self.home.position[2], self.config.min_altitude)
        min_x, min_y, max_x, max_y = self.config.geofence
        x, y, z = position.tolist()
        if not (min_x <= x <= max_x and min_y <= y <= max_y):
            raise NavigationError("it is outside the parameter geofence")
        if not (self.fence.allows_position(position) and self.fence.min_z <= z <= self.fence.max_z):
            raise NavigationError("it is outside the fence")
        if compute_fence_clearance(self._boundaries, x, y) < self.config.padding:
            raise NavigationError(f"it is within {self.config.padding + FENCE_MARGIN:g} m of the fence")

    def _check_height(self, height: float, min_height: float) -> None:
        max_height = min(self.config.max_altitude, self.fence.max_z - FENCE_MARGIN - self.home.position[2])
        if not min_height - HEIGHT_TOLERANCE <= height <= max_height + HEIGHT_TOLERANCE:
            raise NavigationError(f"the altitude {height:.1f} m is outside {min_height:.1f} to {max_height:.1f} m")


def get_enum_name(enum_name: str, value: int) -> str:
    entry = mavlink.enums[enum_name].get(value)
    return entry.name.removeprefix(f"{enum_name}_").removeprefix("NAV_") if entry else f"{enum_name} {value}"


def get_first_index(profile: AutopilotProfile) -> int:
    """ArduPilot's item 0 is the home position. Ground stations show the first other item as number 1."""
    return int(profile is ARDUPILOT)


class LegCompiler:
    """Carries the position and the speed limits from each item to the next."""

    def __init__(self, airspace: Airspace, start: Position) -> None:
        self.legs: list[Leg] = []
        self.takeoff_z: float | None = None
        self._airspace = airspace
        self._position = start
        self._speed_limits: dict[str, float] = {}

    def add_item(self, item: MissionItem, item_index: int, name: str) -> None:
        if item.command == mavlink.MAV_CMD_NAV_TAKEOFF:
            self._add_takeoff(item)
        elif item.command == mavlink.MAV_CMD_DO_LAND_START or (self.legs and self.legs[-1].command in FINAL_COMMANDS):
            return
        elif not item.autocontinue:
            raise NavigationError("autocontinue 0 is not supported")
        elif item.command == mavlink.MAV_CMD_DO_CHANGE_SPEED:
            self._change_speed(item)
        else:
            self._position = self._locate_item(item)
            self._airspace.check_position(self._position)
            hold_time = 0.0 if item.command in FINAL_COMMANDS else item.param1
            if not 0 <= hold_time < math.inf:
                raise NavigationError(f"the time {hold_time:g} s is not supported")
            self.legs.append(Leg(item_index, name, item.command, self._position, hold_time, dict(self._speed_limits)))

    def _add_takeoff(self, item: MissionItem) -> None:
        if self.legs or self.takeoff_z is not None:
            raise NavigationError("a take-off must come first")
        height = self._airspace.convert_altitude(item.altitude, item.frame)
        self._airspace.check_takeoff(height)
        self.takeoff_z = float(self._airspace.home.position[2]) + height
        self._position = np.append(self._position[:2], self.takeoff_z)

    def _change_speed(self, item: MissionItem) -> None:
        if item.param1 not in SPEED_LIMIT_NAMES:
            raise NavigationError(f"the speed type {item.param1:g} is not supported")
        name = SPEED_LIMIT_NAMES[int(item.param1)]
        if item.param2 > 0:
            self._speed_limits[name] = item.param2
        elif item.param2 == DEFAULT_SPEED:
            self._speed_limits.pop(name, None)

    def _locate_item(self, item: MissionItem) -> Position:
        """Coordinates that are 0 or out of range keep the previous ones, as an altitude of 0 does on ArduPilot."""
        airspace = self._airspace
        position = self._position.copy()
        if item.command == mavlink.MAV_CMD_NAV_DELAY:
            return position
        if item.command == mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH:
            return np.append(airspace.home.position[:2], position[2] if self.takeoff_z is None else self.takeoff_z)
        if item.command not in (*WAYPOINT_COMMANDS, *FINAL_COMMANDS):
            raise NavigationError("it is not supported")
        if (item.latitude or item.longitude) and abs(item.latitude) <= 90:
            position[:2] = airspace.compute_position(item.latitude, item.longitude, 0)[:2]
        if item.command != mavlink.MAV_CMD_NAV_LAND and (item.altitude or airspace.profile is not ARDUPILOT):
            position[2] = airspace.home.position[2] + airspace.convert_altitude(item.altitude, item.frame)
        return position


def compile_legs(items: Sequence[MissionItem], airspace: Airspace, start: Position, is_landed: bool) -> list[Leg]:
    """The legs up to the first landing or unlimited loiter. `NavigationError` names an item that cannot be flown."""
    compiler = LegCompiler(airspace, start)
    first_index = get_first_index(airspace.profile)
    for number, item in enumerate(items[first_index:], 1):
        name = f"item {number} {get_enum_name('MAV_CMD', item.command)}"
        try:
            compiler.add_item(item, first_index + number - 1, name)
        except Error as error:
            raise NavigationError(f"{name}: {error}") from None
    if not compiler.legs:
        raise NavigationError("the mission has no waypoint")
    if is_landed and compiler.takeoff_z is None:
        raise NavigationError("the mission has no take-off")
    return compiler.legs
