"""Validates the parameters with which ArduCopter applies OBSTACLE_DISTANCE."""

from jmod2.autopilot.protocol import ARDUPILOT
from jmod2.autopilot.status import AutopilotStatus

PROXIMITY_PARAMETERS = "PRX_FILT", "AVOID_ENABLE", "PRX1_ORIENT", "PRX1_YAW_CORR"
MIN_FILTER_CUTOFF = 2.0  # Hz. The default of 0.25 delays each range by 0.64 s, and 0 disables the filter.
AVOID_PROXIMITY_BIT = 2  # of AVOID_ENABLE


def list_proximity_parameters(status: AutopilotStatus) -> tuple[str, ...]:
    """The names to read, which are none unless ArduCopter takes its ranges from MAVLink."""
    return PROXIMITY_PARAMETERS if status.profile is ARDUPILOT and status.has_collision_prevention else ()


def describe_proximity_fault(status: AutopilotStatus) -> str:
    """Why the firmware would delay, ignore or misplace the ranges, or an empty string."""
    names = list_proximity_parameters(status)
    parameters = status.parameters
    if not names:
        return ""
    if missing_names := [name for name in names if name not in parameters]:
        return f"{ARDUPILOT.name} has not reported the parameter {missing_names[0]}."
    if 0 < parameters["PRX_FILT"] < MIN_FILTER_CUTOFF:
        return f"PRX_FILT is {parameters['PRX_FILT']:g}, which delays the ranges. Set it to {MIN_FILTER_CUTOFF:g}."
    if not (avoidance_bits := int(parameters["AVOID_ENABLE"])) & AVOID_PROXIMITY_BIT:
        expected_bits = avoidance_bits | AVOID_PROXIMITY_BIT
        return f"AVOID_ENABLE is {avoidance_bits}, which ignores the ranges. Set it to {expected_bits}."
    for name in ("PRX1_ORIENT", "PRX1_YAW_CORR"):
        if parameters[name]:
            return f"{name} is {parameters[name]:g}, which changes the ranges' bearings. Set it to 0."
    return ""
