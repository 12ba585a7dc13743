"""The scale of the network's depth, from the detector or from measurements."""

import numpy as np

from jmod2.perception.numerics import solve_in_place
from jmod2.perception.obstacles import Obstacle
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import vectorised

MIN_SAMPLES = 60
INLIER_THRESHOLD = 0.2  # in log depth
TREND_ROBUST_SCALE = 0.15  # in log depth
# The prior's weight [samples] on the offset, the contrast and the two tilts.
TREND_REGULARIZATION = 0.5, 1.5, 2.0, 2.0


def compute_correction_factor(depth: Array, obstacles: list[Obstacle]) -> float:
    """Eq. 3: the detector's mean distance to its obstacles, over the mean estimated depth in their boxes."""
    if not obstacles:
        return 1.0
    return float(
        np.mean([obstacle.distance for obstacle in obstacles])
        / np.mean([depth[obstacle.region].mean() for obstacle in obstacles])
    )


def find_consensus_scale(log_ratios: Array) -> float:
    """The log scale that most samples agree with. With one unknown, RANSAC can try every sample."""
    ordered = np.sort(log_ratios)
    ends = np.searchsorted(ordered, ordered + 2 * INLIER_THRESHOLD)
    best = int((ends - np.arange(len(ordered))).argmax())
    return float(ordered[best : ends[best]].sum() / (ends[best] - best))


@vectorised
def fit_trend(prior: Array, measured: Array, weight: Array) -> Array:
    """Log depth with its level, contrast and tilt fitted robustly to weighted measurements."""
    height, width = prior.shape
    mean = prior.mean()
    fit = np.zeros(4)
    column_coordinates = np.linspace(-1, 1, width)
    row_coordinates = np.linspace(-1, 1, height)
    for _ in range(4):
        system = np.zeros((4, 5))
        for i in range(4):
            system[i, i] = TREND_REGULARIZATION[i]
        for y in range(0, height, 3):
            for x in range(0, width, 3):
                terms = (1.0, np.float64(prior[y, x] - mean), column_coordinates[x], row_coordinates[y])
                error = measured[y, x] - prior[y, x]
                residual = error - fit[0] - fit[1] * terms[1] - fit[2] * terms[2] - fit[3] * terms[3]
                robust_weight = weight[y, x] * (weight[y, x] > 0.01) / (1 + (residual / TREND_ROBUST_SCALE) ** 2)
                for i in range(4):
                    system[i, 4] += robust_weight * terms[i] * error
                    for j in range(4):
                        system[i, j] += robust_weight * terms[i] * terms[j]
        solve_in_place(system)
        for i in range(4):
            fit[i] = system[i, 4]
    trend = np.empty_like(prior)
    for y in range(height):
        for x in range(width):
            trend[y, x] = (
                prior[y, x]
                + fit[0]
                + fit[1] * (prior[y, x] - mean)
                + fit[2] * column_coordinates[x]
                + fit[3] * row_coordinates[y]
            )
    return trend
