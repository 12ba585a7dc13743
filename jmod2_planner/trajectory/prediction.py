"""Predicts the extent of moving obstacles at constant velocity, and checks samples against it in space and time."""

import math
from typing import NamedTuple

from jmod2_planner.common.arrays import Array, Points, Samples
from jmod2_planner.common.jit import inlined, lean
from jmod2_planner.common.moving_obstacles import MovingObstacles
from jmod2_planner.common.points import Point, get_point
from jmod2_planner.trajectory.samples import SAMPLE_PERIOD

PREDICTION_HORIZON = 5.0  # s
MOVING_MARGIN = 0.3  # m beyond the padding that a trajectory must keep from a predicted extent
COST_MARGIN = 0.6  # m beyond that, within which proximity adds cost
# Each half extent is inflated by one standard deviation. The limits keep a new track from blocking the whole scene.
MIN_INFLATION_RATE = 0.1  # m/s, horizontally, because even an exactly known obstacle may turn
MAX_HORIZONTAL_INFLATION = 2.0  # m
MAX_VERTICAL_INFLATION = 0.4  # m
PROXIMITY_COST = 12.0  # s for each second at 1 m inside the cost margin; it grows with the square of that depth
COST_HALF_TIME = 2.5  # s ahead, at which proximity costs half as much
# An obstacle's lane is the volume that it sweeps. It extends backwards too, because an obstacle may reverse.
LANE_FUTURE = 10.0  # s
LANE_PAST = 3.0  # s
LANE_COST = 1.0  # s for each second inside a lane; more would outweigh the progress across a field of lanes


class Prediction(NamedTuple):
    """`MovingObstacles` as kernels take them."""

    positions: Points
    velocities: Array
    half_extents: Array
    position_stds: Array
    velocity_stds: Array
    age: float  # s from their stamp to the start of the trajectory
    clearance: float  # m that a trajectory must keep from each predicted extent

    @classmethod
    def from_obstacles(cls, obstacles: MovingObstacles, now: float, padding: float) -> "Prediction":
        return cls(
            obstacles.positions,
            obstacles.velocities,
            obstacles.half_extents,
            obstacles.position_stds,
            obstacles.velocity_stds,
            float(now - obstacles.stamp),
            float(padding + MOVING_MARGIN),
        )


@inlined
def _compute_box_distance(x: float, y: float, z: float) -> float:
    """The signed distance to a box, from the signed distance to its nearest face on each axis."""
    return math.sqrt(max(x, 0.0) ** 2 + max(y, 0.0) ** 2 + max(z, 0.0) ** 2) + min(max(x, y, z), 0.0)


@inlined
def _compute_face_distance(prediction: Prediction, row: int, axis: int, coordinate: float, elapsed: float) -> float:
    center = prediction.positions[row, axis] + prediction.velocities[row, axis] * elapsed
    return float(abs(coordinate - center) - prediction.half_extents[row, axis])


@inlined
def _compute_inflation(prediction: Prediction, row: int, axis: int, elapsed: float) -> float:
    rate = max(prediction.velocity_stds[row, axis], MIN_INFLATION_RATE if axis < 2 else 0.0)
    std = math.sqrt(prediction.position_stds[row, axis] ** 2 + (rate * elapsed) ** 2)
    return min(std, MAX_HORIZONTAL_INFLATION if axis < 2 else MAX_VERTICAL_INFLATION)


@lean
def compute_margin(prediction: Prediction, point: Point, time: float) -> float:
    """The distance [m] from `point` to the nearest predicted extent at `time`, less the required clearance.

    It saturates at `COST_MARGIN`.
    """
    elapsed = prediction.age + time
    distance = prediction.clearance + COST_MARGIN
    for row in range(len(prediction.positions)):
        x = _compute_face_distance(prediction, row, 0, point[0], elapsed)
        y = _compute_face_distance(prediction, row, 1, point[1], elapsed)
        if max(x, y) - MAX_HORIZONTAL_INFLATION < distance:
            x -= _compute_inflation(prediction, row, 0, elapsed)
            y -= _compute_inflation(prediction, row, 1, elapsed)
            z = _compute_face_distance(prediction, row, 2, point[2], elapsed)
            distance = min(distance, _compute_box_distance(x, y, z - _compute_inflation(prediction, row, 2, elapsed)))
    return COST_MARGIN if distance >= prediction.clearance + COST_MARGIN else distance - prediction.clearance


@lean
def _compute_lane_depth(prediction: Prediction, point: Point, time: float) -> float:
    """1 inside any lane, falling to 0 at the required clearance and the cost margin outside it."""
    elapsed = prediction.age + time
    radius = prediction.clearance + COST_MARGIN
    distance = radius
    for row in range(len(prediction.positions)):
        velocity_x = prediction.velocities[row, 0]
        velocity_y = prediction.velocities[row, 1]
        offset_x = point[0] - prediction.positions[row, 0]
        offset_y = point[1] - prediction.positions[row, 1]
        nearest_time = (offset_x * velocity_x + offset_y * velocity_y) / (velocity_x**2 + velocity_y**2 + 1e-9)
        nearest_time = min(max(nearest_time, elapsed - LANE_PAST), elapsed + LANE_FUTURE)
        x = _compute_face_distance(prediction, row, 0, point[0], nearest_time)
        y = _compute_face_distance(prediction, row, 1, point[1], nearest_time)
        if max(x, y) < distance:
            z = _compute_face_distance(prediction, row, 2, point[2], elapsed)
            distance = min(distance, _compute_box_distance(x, y, z))
    return min((radius - distance) / COST_MARGIN, 1.0)


@lean
def compute_cost_rate(prediction: Prediction, point: Point, time: float) -> float:
    """The cost [s] of each second at `point` at `time`."""
    depth = COST_MARGIN - compute_margin(prediction, point, time)
    proximity_cost = PROXIMITY_COST * depth**2 / (1 + (time / COST_HALF_TIME) ** 2)
    return proximity_cost + LANE_COST * _compute_lane_depth(prediction, point, time)


@lean
def compute_min_margin(prediction: Prediction, samples: Samples, duration: float) -> float:
    """The least margin [m] in the first `duration` seconds. After the last sample, the vehicle stays there."""
    margin = COST_MARGIN
    for index in range(int(duration / SAMPLE_PERIOD) + 1):
        point = get_point(samples, min(index, len(samples) - 1))
        margin = min(margin, compute_margin(prediction, point, index * SAMPLE_PERIOD))
    return margin


@lean
def compute_proximity_cost(prediction: Prediction, samples: Samples) -> float:
    """The cost [s] over `PREDICTION_HORIZON`. After the last sample, the vehicle stays there."""
    cost = 0.0
    for index in range(int(PREDICTION_HORIZON / SAMPLE_PERIOD) + 1):
        point = get_point(samples, min(index, len(samples) - 1))
        cost += SAMPLE_PERIOD * compute_cost_rate(prediction, point, index * SAMPLE_PERIOD)
    return cost
