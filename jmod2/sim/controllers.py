"""The simulated vehicle's position controllers: a stiff generic one, and models of the firmwares' default tuning."""

import math
from typing import NamedTuple

import numpy as np

from jmod2.autopilot.firmware import Firmware
from jmod2.autopilot.protocol import ARDUPILOT, PX4, AutopilotProfile
from jmod2_planner import Setpoint, State
from jmod2_planner.common.arrays import Array, norm
from jmod2_planner.common.errors import ConfigurationError, suggest_name

# The defaults of ArduCopter 4.7 and PX4 1.18, under the firmwares' own names.
DEFAULT_PARAMETERS: dict[str, dict[str, float]] = {
    "generic": {},
    "ardupilot": {
        "GUID_TIMEOUT": 3.0,
        "WP_SPD": 10.0,
        "WP_SPD_UP": 2.5,
        "WP_SPD_DN": 1.5,
        "WP_ACC": 2.5,
        "WP_ACC_Z": 1.0,
        "PSC_NE_JERK": 5.0,
        "PSC_D_JERK": 5.0,
        "FENCE_ENABLE": 0,
        "FENCE_TYPE": 7,
        "FENCE_RADIUS": 300.0,
        "FENCE_ALT_MAX": 100.0,
        "FENCE_ALT_MIN": -10.0,
        "FENCE_ALT_MAX_TP": 1,
        "FENCE_ALT_MIN_TP": 1,
        "LOIT_SPEED_MS": 12.5,
        "PRX1_TYPE": 0,
        "PRX1_ORIENT": 0,
        "PRX1_YAW_CORR": 0,
        "PRX_FILT": 0.25,
        "AVOID_ENABLE": 3,
        "AVOID_MARGIN": 2.0,
    },
    "px4": {
        "COM_OF_LOSS_T": 1.0,
        "COM_OBL_RC_ACT": 0,
        "MPC_XY_VEL_MAX": 12.0,
        "MPC_Z_VEL_MAX_UP": 3.0,
        "MPC_Z_VEL_MAX_DN": 1.5,
        "MPC_ACC_HOR": 3.0,
        "MPC_ACC_DOWN_MAX": 3.0,
        "MPC_JERK_MAX": 8.0,
        "GF_ACTION": 2,
        "GF_MAX_HOR_DIST": 0.0,
        "GF_MAX_VER_DIST": 0.0,
        "MPC_VEL_MANUAL": 10.0,
        "CP_DIST": -1.0,
    },
}
PROFILES = {"px4": PX4, "ardupilot": ARDUPILOT}
MAX_INTEGRAL = 5.0  # m/s²
HORIZONTAL = slice(0, 2)
VERTICAL = slice(2, 3)


class Gains(NamedTuple):
    """A cascade's gains for x, y and z."""

    position: tuple[float, float, float]  # 1/s
    velocity: tuple[float, float, float]  # 1/s
    integral: tuple[float, float, float]  # 1/s²


GAINS = {
    "generic": Gains((1.25, 1.25, 1.25), (4.0, 4.0, 4.0), (1.0, 1.0, 1.0)),
    "ardupilot": Gains((1.0, 1.0, 1.0), (2.0, 2.0, 5.0), (1.0, 1.0, 0.0)),
    "px4": Gains((0.95, 0.95, 1.0), (1.8, 1.8, 4.0), (0.4, 0.4, 2.0)),
}


def get_profile(name: str) -> AutopilotProfile:
    if name not in PROFILES:
        raise ConfigurationError(f"Unknown autopilot '{name}'. {suggest_name(name, PROFILES)}")
    return PROFILES[name]


def limit_length(vector: Array, max_length: float) -> Array:
    return vector * (max_length / max(norm(vector), max_length))


class SetpointShaper:
    """ArduCopter's Guided mode: a reference with limited acceleration and jerk that converges on the setpoint."""

    def __init__(self, parameters: dict[str, float], state: State) -> None:
        self._parameters = parameters
        self._position = np.array(state.position, float)
        self._velocity = np.array(state.velocity, float)
        self._acceleration = np.zeros(3)

    def advance(self, setpoint: Setpoint, interval: float) -> Setpoint:
        parameters = self._parameters
        self._position += interval * (self._velocity + interval / 2 * self._acceleration)
        self._velocity += interval * self._acceleration
        is_climbing = setpoint.position[2] > self._position[2]
        horizontal_limits = parameters["WP_SPD"], parameters["WP_ACC"], parameters["PSC_NE_JERK"]
        vertical_speed = parameters["WP_SPD_UP" if is_climbing else "WP_SPD_DN"]
        vertical_limits = vertical_speed, parameters["WP_ACC_Z"], parameters["PSC_D_JERK"]
        for axes, (max_speed, max_acceleration, max_jerk) in (
            (HORIZONTAL, horizontal_limits),
            (VERTICAL, vertical_limits),
        ):
            gain = max_jerk / max_acceleration
            relative_velocity = (self._velocity - setpoint.velocity)[axes]
            error = (setpoint.position - self._position)[axes]
            correction = self._compute_correction(error, relative_velocity, gain, max_acceleration)
            feedback = gain * (limit_length(correction, max_speed) - relative_velocity)
            change = setpoint.acceleration[axes] + limit_length(feedback, max_acceleration) - self._acceleration[axes]
            self._acceleration[axes] += limit_length(change, max_jerk * interval)
        return Setpoint(self._position.copy(), self._velocity.copy(), self._acceleration.copy(), setpoint.yaw)

    @staticmethod
    def _compute_correction(error: Array, velocity: Array, gain: float, max_acceleration: float) -> Array:
        """The velocity that closes `error`: a square-root profile, plus its rate of change at `velocity`."""
        distance = norm(error)
        direction = error / (distance + 1e-12)
        linear_range = max_acceleration / gain**2
        speed = gain * distance
        slope = gain
        if distance > linear_range:
            speed = math.sqrt(2 * max_acceleration * (distance - linear_range / 2))
            slope = max_acceleration / speed
        return direction * (speed - slope / gain * max(float(velocity @ direction), 0.0))


class PositionController:
    """A position and velocity cascade with feed-forward. `parameters` may be changed, as on the firmware."""

    def __init__(self, name: str) -> None:
        if name not in GAINS:
            raise ConfigurationError(f"Unknown controller '{name}'. {suggest_name(name, GAINS)}")
        self.name = name
        self.parameters: dict[str, float] = dict(DEFAULT_PARAMETERS[name])
        self._position_gain, self._velocity_gain, self._integral_gain = np.array(GAINS[name])
        self._integral = np.zeros(3)
        self._shaper: SetpointShaper | None = None

    def get_firmware(self) -> Firmware | None:
        """The firmware that a link would detect, if it models a firmware."""
        return Firmware(PROFILES[self.name], self.parameters) if self.name in PROFILES else None

    def reset_reference(self) -> None:
        """Start the shaped reference again from the next state, as after a mode change or an estimator reset."""
        self._shaper = None

    def compute_acceleration(self, setpoint: Setpoint, state: State, interval: float) -> Array:
        if self.name == "ardupilot":
            self._shaper = self._shaper or SetpointShaper(self.parameters, state)
            setpoint = self._shaper.advance(setpoint, interval)
        velocity = setpoint.velocity + self._position_gain * (setpoint.position - state.position)
        if self.name == "px4":
            velocity[HORIZONTAL] = limit_length(velocity[HORIZONTAL], self.parameters["MPC_XY_VEL_MAX"])
            velocity[2] = np.clip(
                velocity[2], -self.parameters["MPC_Z_VEL_MAX_DN"], self.parameters["MPC_Z_VEL_MAX_UP"]
            )
        velocity_error = velocity - state.velocity
        self._integral = limit_length(self._integral + self._integral_gain * velocity_error * interval, MAX_INTEGRAL)
        return setpoint.acceleration + self._velocity_gain * velocity_error + self._integral
