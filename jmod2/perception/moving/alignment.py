"""The displacement of a rigid object over the ground, by direct alignment of its points with an earlier image."""

import math
from typing import NamedTuple

import numpy as np

from jmod2.geometry.vectors import Triple, dot
from jmod2.perception.moving.ground_plane import invert_moments
from jmod2.perception.moving.stixels import sample_bilinear
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import inlined, kernel, vectorised

RADIAL_SPEEDS = np.array([0.0, -2, 2, -4.5, 4.5])  # m/s
LATERAL_SPEEDS = 3 * np.sinh(0.1 * np.arange(-20, 21, dtype=np.float32))  # m/s, up to 11
# The factors on the range at which a static surface is tried. One that overhangs is nearer than its apparent contact.
STATIC_RANGE_FACTORS = 1 / np.r_[np.linspace(0.8, 1.2, 6), np.geomspace(1.32, 3, 6)]
SEARCH_POINT_COUNT = 32  # about so many of the points are used by the search
MAX_ERROR = 24.0  # grey levels at which a point's cost saturates
OUT_OF_VIEW_ERROR = 12.0  # grey levels
SPEED_COST = 0.06  # grey levels for each m/s, which breaks ties on periodic textures
OUTLIER_SCALE = 8.0  # grey levels, in the robust weight
NOISE = 2.0  # grey levels
CORRELATED_POINT_COUNT = 4.0  # that carry the information of an independent one
ROW_SHIFT_STD = 0.5  # px; from errors of the attitude
RADIAL_SPEED_STD = 3.0  # m/s; of the prior
LATERAL_SPEED_STD = 5.0  # m/s
PRIOR_INFORMATION = RADIAL_SPEED_STD**-2, LATERAL_SPEED_STD**-2, ROW_SHIFT_STD**-2
ITERATION_COUNT = 4
_F = np.float32


class ObjectPoints(NamedTuple):
    """Vectors are homogeneous pixels of the earlier image."""

    samples: Array  # N×4: a point's vector if the object is static, and its grey value at the earlier image's exposure
    radial_step: Triple  # what a speed of 1 m/s away from the camera adds to each point
    lateral_step: Triple  # the same to the left
    camera_position: Triple  # the current one


class Alignment(NamedTuple):
    radial_speed: float  # m/s
    lateral_speed: float  # m/s
    covariance: tuple[Triple, Triple, Triple]  # of the two speeds and the row shift, from the image noise alone
    cost: float  # mean error [grey levels]
    static_cost: float  # the least for a static surface at any plausible range


@kernel
def _combine_vectors(a: Triple, a_factor: float, b: Triple, b_factor: float) -> Triple:
    return a_factor * a[0] + b_factor * b[0], a_factor * a[1] + b_factor * b[1], a_factor * a[2] + b_factor * b[2]


@inlined
def _project_sample(samples: Array, index: int, offset: Triple) -> Triple:
    """The column, the row and the inverse depth."""
    inverse_depth = 1 / max(samples[index, 2] + offset[2], 1e-3)
    return (
        (samples[index, 0] + offset[0]) * inverse_depth,
        (samples[index, 1] + offset[1]) * inverse_depth,
        inverse_depth,
    )


@vectorised
def _search_velocity(image: Array, points: ObjectPoints) -> tuple[float, float]:
    """The best of a grid of velocities. The lateral axis is nearly parallel to the image, so it is linearised."""
    best = 0.0, 0.0
    min_cost = np.inf
    samples = points.samples
    stride = max(len(samples) // SEARCH_POINT_COUNT, 1)
    lateral = points.lateral_step
    max_column = _F(image.shape[1] - 1)
    max_row = _F(image.shape[0] - 1)
    for radial_speed in RADIAL_SPEEDS:
        costs = np.zeros(len(LATERAL_SPEEDS), _F)
        offset = _combine_vectors(points.radial_step, radial_speed, lateral, 0.0)
        for index in range(0, len(samples), stride):
            x, y, inverse_depth = _project_sample(samples, index, offset)
            dx = _F((lateral[0] - x * lateral[2]) * inverse_depth)
            dy = _F((lateral[1] - y * lateral[2]) * inverse_depth)
            grey = _F(samples[index, 3])
            for k in range(len(LATERAL_SPEEDS)):
                column = _F(x + 0.5) + LATERAL_SPEEDS[k] * dx
                row = _F(y + 0.5) + LATERAL_SPEEDS[k] * dy
                is_in_view = (column >= 0) & (column < max_column) & (row >= 0) & (row < max_row)
                value = image[np.uint32(row if is_in_view else _F(0)), np.uint32(column if is_in_view else _F(0))]
                costs[k] += min(abs(value - grey), _F(MAX_ERROR)) if is_in_view else _F(OUT_OF_VIEW_ERROR)
        for k, speed in enumerate(LATERAL_SPEEDS):
            cost = costs[k] * stride / len(samples) + SPEED_COST * (abs(speed) + abs(radial_speed))
            if cost < min_cost:
                min_cost = cost
                best = radial_speed, np.float64(speed)
    return best


@vectorised
def _compute_cost(image: Array, samples: Array, offset: Triple, row_shift: float) -> float:
    total = 0.0
    for index in range(len(samples)):
        x, y, _ = _project_sample(samples, index, offset)
        if 0 <= x < image.shape[1] - 1 and 0 <= y + row_shift < image.shape[0] - 1:
            total += min(abs(sample_bilinear(image, x, y + row_shift)[0] - samples[index, 3]), MAX_ERROR)
        else:
            total += OUT_OF_VIEW_ERROR
    return total / max(len(samples), 1)


@vectorised
def _linearise_errors(image: Array, points: ObjectPoints, parameters: Triple) -> Array:
    """The 4×4 moments of each point's three derivatives and its error, with the prior's, over the error's variance."""
    moments = np.zeros((4, 4))
    radial = points.radial_step
    lateral = points.lateral_step
    offset = _combine_vectors(radial, parameters[0], lateral, parameters[1])
    weight_sum = 1e-6
    for index in range(len(points.samples)):
        x, y, inverse_depth = _project_sample(points.samples, index, offset)
        y += parameters[2]
        if not (0 <= x < image.shape[1] - 1 and 0 <= y < image.shape[0] - 1):
            continue
        value, gradient_x, gradient_y = sample_bilinear(image, x, y)
        gradient = gradient_x, gradient_y, -gradient_x * x - gradient_y * y
        error = points.samples[index, 3] - value
        terms = dot(gradient, radial) * inverse_depth, dot(gradient, lateral) * inverse_depth, gradient_y, error
        weight = 1 / (1 + (error / OUTLIER_SCALE) ** 2)
        weight_sum += weight
        for row in range(4):
            for column in range(4):
                moments[row, column] += weight * terms[row] * terms[column]
    variance = (moments[3, 3] / weight_sum + NOISE**2) * CORRELATED_POINT_COUNT
    for row in range(3):
        for column in range(4):
            moments[row, column] /= variance
        moments[row, row] += PRIOR_INFORMATION[row]
        moments[row, 3] -= PRIOR_INFORMATION[row] * parameters[row]
    return moments


@kernel
def align_object(image: Array, points: ObjectPoints) -> Alignment:
    """A search, then Gauss-Newton on the two speeds and a shift of the rows. `image` is `float32`."""
    radial_speed, lateral_speed = _search_velocity(image, points)
    row_shift = 0.0
    for _ in range(ITERATION_COUNT):
        moments = _linearise_errors(image, points, (radial_speed, lateral_speed, row_shift))
        covariance = invert_moments(moments)
        gradient = moments[0, 3], moments[1, 3], moments[2, 3]
        radial_speed += dot(covariance[0], gradient)
        lateral_speed += dot(covariance[1], gradient)
        row_shift += dot(covariance[2], gradient)
    offset = _combine_vectors(points.radial_step, radial_speed, points.lateral_step, lateral_speed)
    cost = _compute_cost(image, points.samples, offset, row_shift)
    static_cost = math.inf
    for factor in STATIC_RANGE_FACTORS:
        static_offset = _combine_vectors(points.camera_position, 1 / factor - 1, offset, 0.0)
        static_cost = min(static_cost, _compute_cost(image, points.samples, static_offset, row_shift))
    return Alignment(radial_speed, lateral_speed, covariance, cost, static_cost)
