"""Baseline validation: odometry's drift is never taken for motion of the camera.

A baseline that is only drift shows no parallax, so every surface would seem far away and the space behind it free.
A baseline must therefore exceed odometry's uncertainty over its time span, and agree with the motion in the images.
"""

import math
from typing import NamedTuple

import numpy as np

from jmod2.geometry.array_types import Intrinsics
from jmod2.perception.numerics import select_by_rank, solve_in_place
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import kernel

# Odometry's position error is modelled as a random walk, with these standard deviations on each axis.
NOMINAL_DRIFT = 0.02  # m/√s, assumed until the images contradict a baseline
MAX_DRIFT = 0.1  # m/√s
DRIFT_SIGMAS = 5.0  # standard deviations that a baseline must exceed
# Shortly after a confirmed baseline, a shorter one counts if its parallax agrees with the depth that was measured.
MARGINAL_DRIFT_SIGMAS = 2.5  # standard deviations that such a marginal baseline must exceed
MIN_MARGINAL_PARALLAX_RATIO = 0.8  # of the expected parallax
MAX_CONFIRMATION_AGE = 2.0  # s
DRIFT_HALF_LIFE = 20.0  # s in which a raised estimate halves
CONFIRMATION_DECAY = 0.9  # factor on the estimate for each confirmed baseline that even MAX_DRIFT cannot explain

PARALLAX_QUANTILE = 0.8  # of the tracked corners
MIN_PARALLAX = 0.25  # px; less is tracking noise
CLEAR_PARALLAX = 1.0  # px; more cannot be noise, even from a low-cost camera
MAX_EPIPOLAR_RATIO = 0.4  # of the parallax
MAX_DIRECTION_ERROR = math.radians(12)
MAX_NEGATIVE_FRACTION = 0.15  # of the tracked corners
MIN_PARALLAX_RATIO = 0.3  # of the expected parallax; the network's unscaled depth is rarely less accurate
MIN_HOVER_PARALLAX_RATIO = 0.7  # the same in a hover, where drift may add to a real baseline
MAX_HOVER_SPEED = 0.15  # m/s
MIN_FLIGHT_SPEED = 1.0  # m/s
MAX_UNTRACKED_COUNT = 20  # baselines with too few corners that are accepted after a confirmed one
MAX_UNTRACKED_DURATION = 2.5  # s; over longer, the attitude may have drifted, which only corners could correct


class ImageMotion(NamedTuple):
    """What the corners that were tracked between two frames show of the baseline."""

    parallax: float  # px of motion that no rotation explains
    expected_parallax: float  # the same for odometry's baseline and the prior depth
    epipolar_error: float  # px
    negative_fraction: float  # of the corners, that would lie behind the camera
    direction_error: float  # rad between the fitted baseline and odometry's

    @property
    def is_consistent(self) -> bool:
        """Whether the images show a translation in odometry's direction."""
        return (
            self.parallax > MIN_PARALLAX
            and self.epipolar_error < MAX_EPIPOLAR_RATIO * self.parallax
            and self.negative_fraction < MAX_NEGATIVE_FRACTION
            and self.direction_error < MAX_DIRECTION_ERROR
        )


def compute_drift_bound(drift: float, duration: float) -> float:
    """The longest displacement [m] that a `drift` [m/√s] explains in `duration` [s]."""
    return DRIFT_SIGMAS * drift * math.sqrt(duration)


@kernel
def _compute_quantile(values: Array) -> float:
    """It reorders `values`."""
    return select_by_rank(values, int(PARALLAX_QUANTILE * len(values)))


@kernel
def _compute_parallax(intrinsics: Intrinsics, origins: Array, targets: Array) -> float:
    """The motion from `origins` to `targets`, each 2×N pixels, that remains after a robust fit of a small rotation."""
    residuals = np.zeros(origins.shape[1])
    jacobians = np.empty((len(residuals), 2, 4))
    for index in range(len(residuals)):
        x = (origins[0, index] - intrinsics[2]) / intrinsics[0]
        y = (origins[1, index] - intrinsics[3]) / intrinsics[1]
        du = np.float64(targets[0, index] - origins[0, index])
        dv = np.float64(targets[1, index] - origins[1, index])
        for column in range(4):
            jacobians[index, 0, column] = (-x * y, 1 + x * x, -y, du)[column]
            jacobians[index, 1, column] = (-1 - y * y, x * y, x, dv)[column]
    scale = 1.0
    for _ in range(3):
        system = np.zeros((3, 4))
        for index in range(len(residuals)):
            weight = 1 / (1 + (residuals[index] / scale) ** 2) ** 2
            rows = jacobians[index]
            for i in range(3):
                for j in range(4):
                    system[i, j] += weight * (rows[0, i] * rows[0, j] + rows[1, i] * rows[1, j])
        for i in range(3):
            system[i, i] += 1e-9
        solve_in_place(system)
        a, b, c = system[:, 3]
        for index in range(len(residuals)):
            rows = jacobians[index]
            du = rows[0, 3] - a * rows[0, 0] - b * rows[0, 1] - c * rows[0, 2]
            dv = rows[1, 3] - a * rows[1, 0] - b * rows[1, 1] - c * rows[1, 2]
            residuals[index] = math.sqrt(du * du + dv * dv)
        scale = residuals.mean() + 1e-3
    return _compute_quantile(residuals)


@kernel
def measure_image_motion(
    intrinsics: Intrinsics, tracked: Array, at_infinity: Array, at_prior: Array, direction_error: float
) -> ImageMotion:
    """The arrays are 2×N pixels of the keyframe: where corners are, and would be at infinite and at prior depth."""
    errors = np.empty(tracked.shape[1])
    parallax = _compute_parallax(intrinsics, at_infinity, tracked)
    negative_count = 0
    for index in range(len(errors)):
        du = tracked[0, index] - at_infinity[0, index]
        dv = tracked[1, index] - at_infinity[1, index]
        eu = at_prior[0, index] - at_infinity[0, index]
        ev = at_prior[1, index] - at_infinity[1, index]
        length = math.sqrt(eu * eu + ev * ev) + 1e-9
        errors[index] = abs(du * ev - dv * eu) / length
        negative_count += (du * eu + dv * ev) / length < -parallax / 2
    expected = _compute_parallax(intrinsics, at_infinity, at_prior)
    return ImageMotion(parallax, expected, _compute_quantile(errors), negative_count / len(errors), direction_error)


class BaselineValidator:
    """Estimates odometry's `drift` [m/√s] from the baselines that the images contradict."""

    def __init__(self) -> None:
        self.drift = NOMINAL_DRIFT
        self._stamp = -math.inf
        self._untracked_allowance = 0
        self._confirmation_stamp = -math.inf

    def update_drift(self, stamp: float) -> float:
        """Let the estimate decay until `stamp`. Returns the drift that a candidate baseline must exceed."""
        self.drift = max(self.drift * 0.5 ** (max(stamp - self._stamp, 0) / DRIFT_HALF_LIFE), NOMINAL_DRIFT)
        self._stamp = stamp
        is_confirmed = 0 <= stamp - self._confirmation_stamp < MAX_CONFIRMATION_AGE
        return self.drift * (MARGINAL_DRIFT_SIGMAS / DRIFT_SIGMAS if is_confirmed else 1)

    def validate_baseline(self, length: float, duration: float, motion: ImageMotion | None) -> bool:
        """Whether the camera moved `length` [m] in `duration` [s]. `motion` is None if too few corners were tracked."""
        if length <= compute_drift_bound(self.drift, duration):
            return self._validate_marginal_baseline(motion)
        exceeds_any_drift = length > compute_drift_bound(MAX_DRIFT, duration)
        if motion is None:
            self._untracked_allowance -= 1
            return duration <= MAX_UNTRACKED_DURATION and (exceeds_any_drift or self._untracked_allowance >= 0)
        min_ratio = MIN_PARALLAX_RATIO if length > MAX_HOVER_SPEED * duration else MIN_HOVER_PARALLAX_RATIO
        if motion.is_consistent and (exceeds_any_drift or motion.parallax > min_ratio * motion.expected_parallax):
            if exceeds_any_drift:
                self.drift = max(CONFIRMATION_DECAY * self.drift, NOMINAL_DRIFT)
            self._untracked_allowance = MAX_UNTRACKED_COUNT
            self._confirmation_stamp = self._stamp
            return True
        if exceeds_any_drift and length > MIN_FLIGHT_SPEED * duration:
            return motion.parallax > CLEAR_PARALLAX  # In flight, a poor fit comes from blur or from moving objects.
        if max(motion.parallax, motion.expected_parallax) > CLEAR_PARALLAX:
            self.drift = min(max(self.drift, length / math.sqrt(3 * duration + 1e-9)), MAX_DRIFT)
            self._untracked_allowance = 0
            self._confirmation_stamp = -math.inf
        return False

    def _validate_marginal_baseline(self, motion: ImageMotion | None) -> bool:
        """A rejection ends the use of marginal baselines, so that longer ones are selected again."""
        if motion and motion.is_consistent and motion.parallax > MIN_MARGINAL_PARALLAX_RATIO * motion.expected_parallax:
            return self._confirmation_stamp > -math.inf
        self._confirmation_stamp = -math.inf
        return False
