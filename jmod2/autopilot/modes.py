"""The flight modes that missions involve, and each firmware's numbers for them."""

from enum import Enum

from jmod2.autopilot.protocol import ARDUPILOT, PX4, AutopilotProfile

PX4_MAIN_MODE_SHIFT = 16  # bits
PX4_SUB_MODE_SHIFT = 24  # bits
PX4_AUTO_MODE = 4 << PX4_MAIN_MODE_SHIFT


class FlightMode(Enum):
    POSITION = "position"  # ArduCopter's Loiter
    OFFBOARD = "offboard"  # ArduCopter's Guided
    MISSION = "mission"  # ArduCopter's Auto
    HOLD = "hold"  # PX4 only
    TAKEOFF = "takeoff"  # PX4 only
    LAND = "land"
    OTHER = "other"


CUSTOM_MODES = {
    PX4: {
        FlightMode.POSITION: 3 << PX4_MAIN_MODE_SHIFT,
        FlightMode.OFFBOARD: PX4.mode,
        FlightMode.TAKEOFF: PX4_AUTO_MODE | 2 << PX4_SUB_MODE_SHIFT,
        FlightMode.HOLD: PX4_AUTO_MODE | 3 << PX4_SUB_MODE_SHIFT,
        FlightMode.MISSION: PX4_AUTO_MODE | 4 << PX4_SUB_MODE_SHIFT,
        FlightMode.LAND: PX4_AUTO_MODE | 6 << PX4_SUB_MODE_SHIFT,
    },
    ARDUPILOT: {FlightMode.POSITION: 5, FlightMode.OFFBOARD: ARDUPILOT.mode, FlightMode.MISSION: 3, FlightMode.LAND: 9},
}


def decode_mode(profile: AutopilotProfile, custom_mode: int) -> FlightMode:
    return next((mode for mode, number in CUSTOM_MODES[profile].items() if number == custom_mode), FlightMode.OTHER)


def encode_mode(profile: AutopilotProfile, mode: FlightMode) -> tuple[int, int, int]:
    """The parameters of MAV_CMD_DO_SET_MODE. The first is MAV_MODE_FLAG_CUSTOM_MODE_ENABLED."""
    number = CUSTOM_MODES[profile][mode]
    return (1, number >> PX4_MAIN_MODE_SHIFT & 255, number >> PX4_SUB_MODE_SHIFT) if profile is PX4 else (1, number, 0)
