"""The mission status that the planner reports, and its reasons."""

from enum import Enum


class _StringEnum(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Status(_StringEnum):
    IDLE = "idle"
    FLYING = "flying"
    HOLDING = "holding"
    ARRIVED = "arrived"
    FAILED = "failed"


class Reason(_StringEnum):
    NONE = ""
    NOT_ENGAGED = "not_engaged"
    NO_ODOMETRY = "no_odometry"
    ODOMETRY_JUMPED = "odometry_jumped"
    NO_FRAMES = "no_frames"
    MAP_OUT_OF_SYNC = "map_out_of_sync"
    OUTSIDE_ALTITUDE_LIMITS = "outside_altitude_limits"
    NO_GROUND = "no_ground"
    OUTSIDE_GEOFENCE = "outside_geofence"
    TRACKING_ERROR = "tracking_error"
    MOVING_OBSTACLE = "moving_obstacle"
    NO_PATH = "no_path"
    GOAL_BLOCKED = "goal_blocked"
    GOAL_OUTSIDE_LIMITS = "goal_outside_limits"
    STUCK = "stuck"
