"""Randomised shortcutting of a collision-free path."""

import math

import numpy as np

from jmod2_planner.common.arrays import Polyline
from jmod2_planner.common.jit import inlined, kernel
from jmod2_planner.common.points import Point, get_point
from jmod2_planner.mapping.distance_field import DistanceFieldView
from jmod2_planner.planning.path_cost import PathConstraints, clip_point, evaluate_edge
from jmod2_planner.planning.polyline import compute_distance, interpolate_point

MAX_VERTICES = 512
PRUNING_PERIOD = 32  # iterations
PRUNING_TOLERANCE = 0.01  # m of cost that removing a vertex may add
MOVE_PROBABILITY = 0.75  # of moving a vertex, rather than inserting one
MIN_INSERTION_PENALTY = 0.05  # m of cost beyond its length, below which an edge gets no new vertex
MIN_INSERTION_GAIN = 0.03  # m of cost
MAX_PERTURBATION_STDDEV = 0.8  # m


@kernel
def _prune_vertices(
    field: DistanceFieldView, constraints: PathConstraints, path: list[Point], costs: list[float]
) -> None:
    """Remove each vertex whose neighbours can be joined at no higher cost."""
    index = 1
    while index < len(path) - 1:
        budget = costs[index - 1] + costs[index] + PRUNING_TOLERANCE
        cost = evaluate_edge(field, constraints, path[index - 1], path[index + 1], budget)[1]
        if cost < math.inf:
            path.pop(index)
            costs.pop(index)
            costs[index - 1] = cost
        else:
            index += 1


@inlined
def _perturb_point(constraints: PathConstraints, point: Point) -> Point:
    stddev = MAX_PERTURBATION_STDDEV * np.random.random() ** 2
    x = np.random.normal(point[0], stddev)
    y = np.random.normal(point[1], stddev)
    z = np.random.normal(point[2], stddev)
    return clip_point(constraints, (x, y, z))


@kernel
def shortcut_path(
    field: DistanceFieldView, constraints: PathConstraints, initial_path: Polyline, iterations: int, seed: int
) -> Polyline:
    """Lower a path's cost by removing, moving and inserting vertices."""
    np.random.seed(seed)
    path = [get_point(initial_path, index) for index in range(len(initial_path))]
    costs = [
        evaluate_edge(field, constraints, path[index], path[index + 1], math.inf)[1] for index in range(len(path) - 1)
    ]
    for iteration in range(iterations + 1):
        if iteration % PRUNING_PERIOD == 0 or iteration == iterations:
            _prune_vertices(field, constraints, path, costs)
            continue
        # Replace one edge or two by two edges that meet at a point nearby.
        index = np.random.randint(len(costs))
        is_move = np.random.random() < MOVE_PROBABILITY and index + 1 < len(costs)
        start = path[index]
        end = path[index + 1 + is_move]
        if is_move:
            neighbour = start if np.random.random() < 0.5 else end
            chord_point = interpolate_point(interpolate_point(start, end, 0.5), neighbour, np.random.random())
            vertex = interpolate_point(path[index + 1], chord_point, np.random.random() ** 3)
            budget = costs[index] + costs[index + 1]
        else:
            vertex = interpolate_point(start, end, np.random.random())
            budget = costs[index] - MIN_INSERTION_GAIN
            if costs[index] < compute_distance(start, end) + MIN_INSERTION_PENALTY or len(path) >= MAX_VERTICES:
                continue
        vertex = _perturb_point(constraints, vertex)
        first_cost = evaluate_edge(field, constraints, start, vertex, budget - compute_distance(vertex, end))[1]
        if first_cost == math.inf:
            continue
        second_cost = evaluate_edge(field, constraints, vertex, end, budget - first_cost)[1]
        if second_cost == math.inf:
            continue
        costs[index] = first_cost
        if is_move:
            path[index + 1] = vertex
            costs[index + 1] = second_cost
        else:
            path.insert(index + 1, vertex)
            costs.insert(index + 1, second_cost)
    return np.array(path)
