"""An autopilot's motion limits, fence and failsafe, from its parameters."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jmod2.autopilot.geodesy import GeodeticFrame
from jmod2.autopilot.guided import Shaping
from jmod2.autopilot.protocol import ARDUPILOT, PX4, AutopilotProfile, Command, mavlink
from jmod2_planner import AutopilotLimits, ConfigurationError, Error, InputError, Setpoint
from jmod2_planner.common.arrays import Array, Position
from jmod2_planner.mapping.fence import UNBOUNDED, Circle, Fence, Polygon

LIMIT_FRACTION = 0.9  # of the firmware's limits that trajectories use; the rest corrects errors
GUIDED_PERIOD = 0.04  # s between setpoints to ArduPilot
PX4_PARAMETERS = (
    *("COM_OF_LOSS_T", "COM_OBL_RC_ACT", "MPC_XY_VEL_MAX", "MPC_Z_VEL_MAX_UP", "MPC_Z_VEL_MAX_DN", "MPC_ACC_HOR"),
    *("MPC_ACC_DOWN_MAX", "MPC_JERK_MAX", "GF_ACTION", "GF_MAX_HOR_DIST", "GF_MAX_VER_DIST"),
)
# Each of Copter 4.7's parameters, and its name in 4.6. Those named WPNAV_* are in centimetres.
RENAMED_PARAMETERS = {
    "WP_SPD": "WPNAV_SPEED",
    "WP_SPD_UP": "WPNAV_SPEED_UP",
    "WP_SPD_DN": "WPNAV_SPEED_DN",
    "WP_ACC": "WPNAV_ACCEL",
    "WP_ACC_Z": "WPNAV_ACCEL_Z",
    "PSC_NE_JERK": "PSC_JERK_XY",
    "PSC_D_JERK": "PSC_JERK_Z",
}
FENCE_PARAMETERS = "FENCE_ENABLE", "FENCE_TYPE", "FENCE_RADIUS", "FENCE_ALT_MAX", "FENCE_ALT_MIN"
# For each autopilot, the sets of names that its versions have.
PARAMETER_SETS = {
    PX4: (PX4_PARAMETERS,),
    ARDUPILOT: (
        (*RENAMED_PARAMETERS, *FENCE_PARAMETERS, "FENCE_ALT_MAX_TP", "FENCE_ALT_MIN_TP"),
        (*RENAMED_PARAMETERS.values(), *FENCE_PARAMETERS),
    ),
}
# The bits of FENCE_TYPE.
FENCE_ALT_MAX = 1
FENCE_CIRCLE = 2
FENCE_ZONES = 4
FENCE_ALT_MIN = 8
# The values of FENCE_ALT_*_TP that do not count from the home position.
ABOVE_SEA_LEVEL = 0
ABOVE_ORIGIN = 2


class Home(NamedTuple):
    """The home position in the world frame and, where they are known, its coordinates [°] and altitude [m AMSL]."""

    position: Position
    coordinates: tuple[float, float] | None = None
    altitude: float | None = None

    def make_frame(self, earth_radius: float) -> GeodeticFrame:
        if self.coordinates is None:
            raise Error("The autopilot has not reported the coordinates of its home position.")
        latitude, longitude = self.coordinates
        position = self.position.tolist()
        return GeodeticFrame(position=position, latitude=latitude, longitude=longitude, earth_radius=earth_radius)


class FenceItem(NamedTuple):
    command: int  # MAV_CMD_NAV_FENCE_*
    size: float  # a polygon's vertex count, or a circle's radius [m]
    latitude: float
    longitude: float


def list_parameter_names(profile: AutopilotProfile, parameters: Mapping[str, float]) -> tuple[str, ...]:
    """The names to read: those of the version that `parameters` shows, or else those of every version."""
    name_sets = PARAMETER_SETS[profile]
    matches = [names for names in name_sets if names[0] in parameters]
    return matches[0] if matches else tuple(dict.fromkeys(name for names in name_sets for name in names))


def convert_zones(items: Iterable[FenceItem], home: Home, earth_radius: float) -> list[Circle | Polygon]:
    zones: list[Circle | Polygon] = []
    vertices: list[tuple[float, float]] = []
    for item in items:
        if item.command == mavlink.MAV_CMD_NAV_FENCE_RETURN_POINT:
            continue
        if home.coordinates is None:
            raise Error("The autopilot has a fence, but has not reported the home position that locates it.")
        x, y, _ = home.make_frame(earth_radius).compute_position(item.latitude, item.longitude).tolist()
        point = round(x, 2), round(y, 2)
        if item.command in (mavlink.MAV_CMD_NAV_FENCE_CIRCLE_INCLUSION, mavlink.MAV_CMD_NAV_FENCE_CIRCLE_EXCLUSION):
            is_inclusion = item.command == mavlink.MAV_CMD_NAV_FENCE_CIRCLE_INCLUSION
            zones.append(Circle(center=point, radius=item.size, is_inclusion=is_inclusion))
            continue
        vertices.append(point)
        if len(vertices) == item.size:
            is_inclusion = item.command == mavlink.MAV_CMD_NAV_FENCE_POLYGON_VERTEX_INCLUSION
            zones.append(Polygon(vertices=vertices, is_inclusion=is_inclusion))
            vertices = []
    if vertices:
        raise InputError(
            f"The autopilot's fence ends within a polygon, after {len(vertices)} vertices. Upload it again."
        )
    return zones


class Firmware:
    """One autopilot with the values of its parameters. Raises `Error` if one is missing or not usable."""

    def __init__(self, profile: AutopilotProfile, parameters: Mapping[str, float]) -> None:
        if missing_names := [name for name in list_parameter_names(profile, parameters) if name not in parameters]:
            raise Error(f"{profile.name} has not reported the parameter {missing_names[0]}.")
        self.profile = profile
        self.parameters = dict(parameters)
        self._has_feedforward = "WP_SPD" in parameters
        if profile is ARDUPILOT and not self._has_feedforward:
            for name, old_name in RENAMED_PARAMETERS.items():
                self.parameters[name] = parameters[old_name] / (100 if old_name.startswith("WPNAV") else 1)
        self.motion_limits = self._read_motion_limits()

    def _read_motion_limits(self) -> AutopilotLimits:
        names = {
            "max_speed": ("MPC_XY_VEL_MAX", "WP_SPD"),
            "max_climb_speed": ("MPC_Z_VEL_MAX_UP", "WP_SPD_UP"),
            "max_descent_speed": ("MPC_Z_VEL_MAX_DN", "WP_SPD_DN"),
            "max_acceleration": ("MPC_ACC_HOR", "WP_ACC"),
            "max_vertical_acceleration": ("MPC_ACC_DOWN_MAX", "WP_ACC_Z"),
            "max_jerk": ("MPC_JERK_MAX", "PSC_NE_JERK"),
        }
        values = {}
        for limit, (px4_name, ardupilot_name) in names.items():
            name = px4_name if self.profile is PX4 else ardupilot_name
            if not 0 < self.parameters[name] < math.inf:
                raise ConfigurationError(
                    f"{self.profile.name}'s parameter {name} is {self.parameters[name]:g}. It must exceed 0."
                )
            values[limit] = LIMIT_FRACTION * self.parameters[name]
        return AutopilotLimits(**values)

    def compute_fence(self, home: Home, items: Iterable[FenceItem], is_enabled_in_flight: bool = False) -> Fence:
        """ArduPilot's fence can be enabled by a switch or a command, with FENCE_ENABLE still 0."""
        parameters = self.parameters
        home_z = round(float(home.position[2]), 2)
        min_z = -UNBOUNDED
        max_z = UNBOUNDED
        if self.profile is PX4:
            is_enabled = parameters["GF_ACTION"] > 0
            has_zones = is_enabled
            radius = parameters["GF_MAX_HOR_DIST"] * is_enabled
            if is_enabled and parameters["GF_MAX_VER_DIST"] > 0:
                max_z = home_z + parameters["GF_MAX_VER_DIST"]
        else:
            fence_types = int(parameters["FENCE_TYPE"]) if parameters["FENCE_ENABLE"] or is_enabled_in_flight else 0
            has_zones = bool(fence_types & FENCE_ZONES)
            radius = parameters["FENCE_RADIUS"] * bool(fence_types & FENCE_CIRCLE)
            min_z = self._convert_altitude("FENCE_ALT_MIN", home) if fence_types & FENCE_ALT_MIN else min_z
            max_z = self._convert_altitude("FENCE_ALT_MAX", home) if fence_types & FENCE_ALT_MAX else max_z
        zones = convert_zones(items, home, self.profile.earth_radius) if has_zones else []
        if radius > 0:
            zones.append(Circle(center=home.position[:2].round(2).tolist(), radius=radius))
        return Fence(zones=zones, min_z=min_z, max_z=max_z)

    def _convert_altitude(self, name: str, home: Home) -> float:
        """The z of one of ArduPilot's fence altitudes. Terrain is taken as level with the home position."""
        reference = self.parameters.get(f"{name}_TP")
        offset = 0.0 if reference == ABOVE_ORIGIN else float(home.position[2])
        if reference == ABOVE_SEA_LEVEL:
            if home.altitude is None:
                raise ConfigurationError(
                    f"{name}_TP is 0, but the home altitude above sea level is not known. Set it to 1."
                )
            offset -= home.altitude
        return round(self.parameters[name] + offset, 2)

    def encode_setpoint(self, setpoint: Setpoint) -> Command:
        """The command that makes this firmware track `setpoint`."""
        if self.profile is PX4:
            return Command(setpoint.position, setpoint.velocity, setpoint.acceleration, setpoint.yaw)
        # A command is held for a period, and so is right at the middle of it.
        velocity = setpoint.velocity + GUIDED_PERIOD / 2 * setpoint.acceleration
        position = setpoint.position + GUIDED_PERIOD / 2 * setpoint.velocity
        return Command(position + self._compute_lead(velocity, setpoint.acceleration), np.zeros(3), None, setpoint.yaw)

    def _compute_lead(self, velocity: Array, acceleration: Array) -> Array:
        parameters = self.parameters
        horizontal = Shaping(parameters["WP_ACC"], parameters["PSC_NE_JERK"], self._has_feedforward)
        vertical = Shaping(parameters["WP_ACC_Z"], parameters["PSC_D_JERK"], self._has_feedforward)
        return np.concatenate(
            [
                horizontal.compute_lead(velocity[:2], acceleration[:2]),
                vertical.compute_lead(velocity[2:], acceleration[2:]),
            ]
        )

    def compute_link_loss_distance(self, speed: float) -> float:
        """How far [m] the vehicle flies if its setpoints stop at up to `speed` [m/s]."""
        acceleration = self.motion_limits.max_acceleration
        ramp_time = acceleration / self.motion_limits.max_jerk
        if self.profile is PX4:
            return speed * (self.parameters["COM_OF_LOSS_T"] + ramp_time + speed / (2 * acceleration))
        return float(self._compute_lead(np.array([speed, 0, 0]), np.array([acceleration, 0, 0]))[0])
