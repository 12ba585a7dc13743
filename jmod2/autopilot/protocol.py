"""MAVLink for PX4 and ArduPilot: frame conversions, modes, stream rates and the connection."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jmod2.geometry.array_types import Pose
from jmod2.geometry.poses import FRD_TO_FLU, NED_TO_ENU, get_quaternion, make_pose, pose_from_quaternion
from jmod2_planner import Setpoint
from jmod2_planner.common.arrays import Array, Position, Vector
from jmod2_planner.common.errors import ConfigurationError

os.environ["MAVLINK20"] = "1"  # pymavlink reads this as it loads, and ODOMETRY needs MAVLink 2.

from pymavlink import mavutil  # noqa: E402
from pymavlink.dialects.v20 import development as mavlink  # noqa: E402  # `common` lacks CURRENT_MODE.

__all__ = ["ARDUPILOT", "PX4", "AutopilotProfile", "open_connection", "mavlink"]
IGNORE_POSITION = 0x007
IGNORE_VELOCITY = 0x038
IGNORE_ACCELERATION = 0x1C0
IGNORE_YAW = 0x400
IGNORE_YAW_RATE = 0x800
COMMAND_PARAMETER_COUNT = 7
FENCE_MISSION_TYPE = mavlink.MAV_MISSION_TYPE_FENCE
# Each of these rotations is its own inverse.
_NED_TO_ENU = NED_TO_ENU[:3, :3]
_FRD_TO_FLU = FRD_TO_FLU[:3, :3]


class AutopilotProfile(NamedTuple):
    name: str
    autopilot_type: int  # MAV_AUTOPILOT
    mode: int  # the custom mode in which it follows setpoints
    mode_name: str
    odometry_message: str  # the message that completes an odometry sample
    stream_rates: tuple[tuple[str, float], ...]  # Hz
    earth_radius: float  # m, of the sphere on which it converts latitude and longitude


# PX4 refuses any rate for HEARTBEAT, but sends CURRENT_MODE at each change.
PX4 = AutopilotProfile(
    name="PX4",
    autopilot_type=mavlink.MAV_AUTOPILOT_PX4,
    mode=6 << 16,
    mode_name="OFFBOARD",
    odometry_message="ODOMETRY",
    stream_rates=(("ODOMETRY", 50), ("EXTENDED_SYS_STATE", 10), ("CURRENT_MODE", 50)),
    earth_radius=6_371_000.0,
)
ARDUPILOT = AutopilotProfile(
    name="ArduPilot",
    autopilot_type=mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA,
    mode=4,
    mode_name="GUIDED",
    odometry_message="ATTITUDE_QUATERNION",
    stream_rates=(
        ("LOCAL_POSITION_NED", 50),
        ("ATTITUDE_QUATERNION", 50),
        ("HEARTBEAT", 10),
        ("EXTENDED_SYS_STATE", 10),
        ("POSITION_TARGET_LOCAL_NED", 50),
        ("SYS_STATUS", 2),
    ),
    earth_radius=6_378_100.0,
)
PROFILES = {profile.name: profile for profile in (PX4, ARDUPILOT)}


class Command(NamedTuple):
    """A setpoint as it is sent, in the world frame. The autopilot does not control a part that is None."""

    position: Position | None
    velocity: Array
    acceleration: Array | None
    yaw: float | None

    def to_setpoint(self, default: Setpoint) -> Setpoint:
        """With the position and the yaw of `default` where they are None."""
        position = default.position if self.position is None else self.position
        acceleration = np.zeros(3) if self.acceleration is None else self.acceleration
        return Setpoint(position, self.velocity, acceleration, default.yaw if self.yaw is None else self.yaw)


def get_message_id(name: str) -> int:
    return getattr(mavlink, f"MAVLINK_MSG_ID_{name}")


def send_command_long(encoder: Any, peer: tuple[int, int], command: int, *parameters: float) -> None:
    """`peer` is the target's system and component id. Omitted parameters are 0."""
    encoder.command_long_send(*peer, command, 0, *parameters, *[0] * (COMMAND_PARAMETER_COUNT - len(parameters)))


def swap_enu_ned(vector: Vector) -> Array:
    """A world vector from NED to ENU, or back."""
    return np.asarray(_NED_TO_ENU @ vector)


def swap_yaw_enu_ned(yaw: float) -> float:
    return math.remainder(math.pi / 2 - yaw, math.tau)


def pose_from_ned(position: Vector, quaternion: Vector) -> Array:
    """The body's pose by REP 103, from an autopilot's position and its attitude as w, x, y, z."""
    pose = pose_from_quaternion(position, np.roll(quaternion, -1))
    return make_pose(swap_enu_ned(position), _NED_TO_ENU @ pose[:3, :3] @ _FRD_TO_FLU)


def attitude_to_ned(pose: Pose) -> Array:
    return np.roll(get_quaternion(_NED_TO_ENU @ pose[:3, :3] @ _FRD_TO_FLU), 1)


def swap_flu_frd(vector: Vector) -> Array:
    """A body vector from FRD to FLU, or back."""
    return np.asarray(_FRD_TO_FLU @ vector)


def open_connection(device: str, baud: int, component_id: int) -> Any:
    """Open `udpin:HOST:PORT`, `udpout:HOST:PORT` or a serial port."""
    # pymavlink would execute a file whose name is that of a program.
    if not device.startswith(("udpin:", "udpout:")) and (":" in device or Path(device).is_file()):
        raise ConfigurationError(f"The device '{device}' is not a serial port, udpin:HOST:PORT or udpout:HOST:PORT.")
    try:
        return mavutil.mavlink_connection(device, baud, 1, component_id, autoreconnect=True, dialect="development")
    except (OSError, ValueError, OverflowError) as error:
        raise ConfigurationError(f"Cannot open the device '{device}': {error}.") from None
