"""The planner's parameters, and the limits that they, the autopilot and the camera set on a trajectory."""

import math
from typing import Literal, NamedTuple

from pydantic import Field, model_validator

from jmod2_planner.common.configuration import ConfigModel
from jmod2_planner.common.errors import ConfigurationError
from jmod2_planner.common.field_of_view import REFERENCE_FIELD_OF_VIEW, FieldOfView
from jmod2_planner.mapping.fence import Fence

UNLIMITED = 1e3
# The time to reach the acceleration limit at the jerk limit. The trajectory generator is tuned for the minimum, and
# above the maximum a lower acceleration stops the vehicle as soon.
MIN_RAMP_TIME = 1 / 3  # s
MAX_RAMP_TIME = 0.6  # s
MIN_REDUCED_ACCELERATION = 2.5  # m/s² below which no reserve lowers the limit


class PlannerConfig(ConfigModel):
    max_speed: float = Field(5.5, gt=0, le=30, description="Speed limit; lower near obstacles and unknown space [m/s]")
    max_acceleration: float = Field(5.0, ge=0.5, le=30, description="Acceleration limit in calm air [m/s²]")
    max_jerk: float = Field(15.0, ge=1, le=100, description="Jerk limit [m/s³]")
    max_yaw_rate: float = Field(1.5, ge=0.1, le=10, description="Yaw rate limit [rad/s]")
    padding: float = Field(
        0.7,
        gt=0,
        le=10,
        description="Clearance from the vehicle's centre to occupied voxels; a recovery may use 85 % for 1 m [m]",
    )
    min_altitude: float = Field(1.0, description="Minimum height above `altitude_reference` [m]")
    max_altitude: float = Field(5.0, description="Maximum height above `altitude_reference` [m]")
    altitude_reference: Literal["takeoff", "terrain"] = Field(
        "takeoff", description="`takeoff`, the take-off point, or `terrain`, the ground that is mapped below"
    )
    geofence: tuple[float, float, float, float] = Field(
        (-1e5, -1e5, 1e5, 1e5), description="Horizontal bounds: min x, min y, max x, max y [m]"
    )
    goal_tolerance: float = Field(0.3, ge=0.2, le=10, description="Distance at which a waypoint is reached [m]")
    free_start_radius: float = Field(
        1.0, ge=0.3, le=3, description="Unknown space this near to the point of engagement is assumed to be free [m]"
    )
    undulation: float = Field(
        0.25, ge=0, le=1, description="Amplitude of a vertical wave above 2 m/s, which reveals level cables [m]"
    )
    stop_to_replan: bool = Field(
        False, description="As in the paper, keep a path until it is blocked, and stop for the next"
    )

    @model_validator(mode="after")
    def _check_limits(self) -> "PlannerConfig":
        if self.min_altitude >= self.max_altitude:
            raise ConfigurationError(
                f"min_altitude ({self.min_altitude:g}) must be below max_altitude ({self.max_altitude:g})."
            )
        if self.geofence[0] >= self.geofence[2] or self.geofence[1] >= self.geofence[3]:
            raise ConfigurationError(
                f"The geofence {list(self.geofence)} is empty. Its order is min x, min y, max x, max y."
            )
        return self


class AutopilotLimits(ConfigModel):
    """What an autopilot can track, its fence, and the airframe's drag. The defaults limit nothing."""

    max_speed: float = Field(UNLIMITED, gt=0)  # m/s
    max_climb_speed: float = Field(UNLIMITED, gt=0)  # m/s
    max_descent_speed: float = Field(UNLIMITED, gt=0)  # m/s
    max_acceleration: float = Field(UNLIMITED, gt=0)  # m/s²
    max_vertical_acceleration: float = Field(UNLIMITED, gt=0)  # m/s²
    max_jerk: float = Field(UNLIMITED, gt=0)  # m/s³
    drag: float = Field(0.0, ge=0)  # 1/s
    fence: Fence = Field(default_factory=Fence)


class MotionLimits(NamedTuple):
    """The active limits, as kernels take them."""

    speed: float  # m/s
    climb_speed: float  # m/s
    descent_speed: float  # m/s
    acceleration: float  # m/s²
    vertical_acceleration: float  # m/s²
    jerk: float  # m/s³
    yaw_rate: float  # rad/s
    drag: float  # 1/s
    time_scale: float  # on the time constants of the generator, whose loops would oscillate at a low jerk limit
    heading_scale: float  # on the angle by which the heading may differ from the course
    pitch_scale: float  # on the forward acceleration, which pitches the camera down
    undulation: float  # m


def combine_limits(
    config: PlannerConfig,
    autopilot: AutopilotLimits | None = None,
    field_of_view: FieldOfView = REFERENCE_FIELD_OF_VIEW,
) -> MotionLimits:
    """The lower of the user's and the autopilot's value of each limit."""
    autopilot = autopilot or AutopilotLimits()
    jerk = min(config.max_jerk, autopilot.max_jerk)
    acceleration = min(config.max_acceleration, autopilot.max_acceleration, MAX_RAMP_TIME * jerk)
    return MotionLimits(
        speed=min(config.max_speed, autopilot.max_speed),
        climb_speed=autopilot.max_climb_speed,
        descent_speed=autopilot.max_descent_speed,
        acceleration=acceleration,
        vertical_acceleration=min(acceleration, autopilot.max_vertical_acceleration),
        jerk=min(jerk, acceleration / MIN_RAMP_TIME),
        yaw_rate=config.max_yaw_rate,
        drag=autopilot.drag,
        time_scale=max(acceleration / jerk / MIN_RAMP_TIME, 1.0),
        heading_scale=field_of_view.horizontal_ratio,
        pitch_scale=field_of_view.vertical_ratio,
        undulation=config.undulation,
    )


def reserve_acceleration(config: PlannerConfig, autopilot: AutopilotLimits, reserve: float) -> AutopilotLimits:
    """`autopilot`, lowered so that `reserve` [m/s²] of `config.max_acceleration` stays unused.

    The speed limit falls with the acceleration limit, so that the braking distance does not grow.
    """
    limits = combine_limits(config, autopilot)
    acceleration = max(config.max_acceleration - reserve, MIN_REDUCED_ACCELERATION)
    if acceleration >= limits.acceleration:
        return autopilot
    speed = limits.speed * math.sqrt(acceleration / limits.acceleration)
    return autopilot.model_copy(update={"max_acceleration": acceleration, "max_speed": speed})
