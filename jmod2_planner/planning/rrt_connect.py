"""RRT-Connect (Kuffner and LaValle), seeded and budgeted in iterations."""

import math
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Polyline, find_argmin
from jmod2_planner.common.jit import inlined, kernel, lean
from jmod2_planner.common.points import Point
from jmod2_planner.mapping.distance_field import DistanceFieldView
from jmod2_planner.planning.path_cost import PathConstraints, clip_point, evaluate_edge
from jmod2_planner.planning.polyline import compute_distance, interpolate_point

MAX_EDGE_LENGTH = 3.0  # m
MIN_EDGE_VOXELS = 1.5
# A node's priority is its path length from the root plus this weight times its distance to the other root.
HEURISTIC_WEIGHT = 3.0
EXPANSION_PENALTY = 1.5  # m added to a node's priority each time that it is sampled around
GUIDED_SAMPLE_FRACTION = 0.75
NODE_SAMPLE_FRACTION = 0.3  # of the other samples, which lie near a random node
NODE_SAMPLE_STDDEV = 0.6 * MAX_EDGE_LENGTH  # m
# The remaining samples lie around the straight line between the roots. Their scatter grows with the iterations, and
# an exponent on its random factor keeps some of them close.
SCATTER_PER_ITERATION = 0.04  # m
MAX_SCATTER_GROWTH = 30  # m
MIN_SCATTER_EXPONENT = 0.5
MAX_SCATTER_EXPONENT = 2.1
ITERATIONS_PER_EXPONENT = 5000
BLOCKED_EDGE_RATIO = 0.8  # of the collision-free part of a blocked edge that is kept
_COST_ROW = 3  # of `_Tree.nodes`


class _Tree(NamedTuple):
    nodes: Array  # x, y and z in three rows, and the path length from the root in `_COST_ROW`
    offsets: Array  # from `other_root` in single precision, among which the nearest is found twice as fast
    parents: Array
    priorities: Array  # the next guided sample is near the node with the lowest
    scratch: Array
    other_root: Point


@inlined
def _get_node(tree: _Tree, index: int) -> Point:
    return tree.nodes[0, index], tree.nodes[1, index], tree.nodes[2, index]


@inlined
def _compute_offset(tree: _Tree, point: Point) -> tuple[np.float32, np.float32, np.float32]:
    return (
        np.float32(point[0] - tree.other_root[0]),
        np.float32(point[1] - tree.other_root[1]),
        np.float32(point[2] - tree.other_root[2]),
    )


@lean
def _extend_tree(
    field: DistanceFieldView,
    constraints: PathConstraints,
    tree: _Tree,
    node_count: int,
    target: Point,
    max_length: float,
) -> bool:
    """Add the point that an edge from the nearest node reaches towards `target`, if the edge is long enough."""
    xs = tree.offsets[0]
    ys = tree.offsets[1]
    zs = tree.offsets[2]
    squared_distances = tree.scratch[:node_count]
    x, y, z = _compute_offset(tree, target)
    for index in range(node_count):
        dx = xs[index] - x
        dy = ys[index] - y
        dz = zs[index] - z
        squared_distances[index] = dx * dx + dy * dy + dz * dz
    nearest_index = find_argmin(squared_distances)
    start = _get_node(tree, nearest_index)
    distance = compute_distance(start, target)
    end = target if distance <= max_length else interpolate_point(start, target, max_length / distance)
    max_rise = constraints.max_slope * max(math.hypot(end[0] - start[0], end[1] - start[1]), 1e-9)
    if abs(end[2] - start[2]) > max_rise + field.resolution:
        end = end[0], end[1], start[2] + math.copysign(max_rise, end[2] - start[2])
    fraction = evaluate_edge(field, constraints, start, end, math.inf)[0]
    if fraction < 1:
        end = interpolate_point(start, end, BLOCKED_EDGE_RATIO * fraction)
    tree.nodes[0, node_count], tree.nodes[1, node_count], tree.nodes[2, node_count] = end
    xs[node_count], ys[node_count], zs[node_count] = _compute_offset(tree, end)
    tree.nodes[_COST_ROW, node_count] = tree.nodes[_COST_ROW, nearest_index] + compute_distance(start, end)
    tree.parents[node_count] = nearest_index
    tree.priorities[node_count] = tree.nodes[_COST_ROW, node_count] + HEURISTIC_WEIGHT * compute_distance(
        end, tree.other_root
    )
    return compute_distance(start, end) > MIN_EDGE_VOXELS * field.resolution or (
        end == target and max_length == math.inf
    )


@inlined
def _sample_target(constraints: PathConstraints, tree: _Tree, node_count: int, iteration: int) -> Point:
    """Mostly near the node with the lowest priority; else near any node, or increasingly far from the direct line."""
    if np.random.random() < GUIDED_SAMPLE_FRACTION:
        best_index = find_argmin(tree.priorities[:node_count])
        tree.priorities[best_index] += EXPANSION_PENALTY
        node = _get_node(tree, best_index)
        x, y, z = interpolate_point(node, tree.other_root, min(1 / (compute_distance(node, tree.other_root) + 1e-9), 1))
        stddev = NODE_SAMPLE_STDDEV
        z = np.random.normal(z, stddev / 3)
    else:
        x, y, z = interpolate_point(_get_node(tree, 0), tree.other_root, np.random.random())
        max_stddev = MAX_EDGE_LENGTH + min(SCATTER_PER_ITERATION * iteration, MAX_SCATTER_GROWTH)
        exponent = min(MIN_SCATTER_EXPONENT + iteration / ITERATIONS_PER_EXPONENT, MAX_SCATTER_EXPONENT)
        stddev = max_stddev * np.random.random() ** exponent
        if np.random.random() < NODE_SAMPLE_FRACTION:
            x, y, z = _get_node(tree, np.random.randint(node_count))
            stddev = NODE_SAMPLE_STDDEV
        z = np.random.uniform(max(z - stddev, constraints.lower[2]), min(z + stddev, constraints.upper[2]))
    return clip_point(constraints, (np.random.normal(x, stddev), np.random.normal(y, stddev), z))


@lean
def _grow_trees(
    field: DistanceFieldView,
    constraints: PathConstraints,
    trees: tuple[_Tree, _Tree],
    node_counts: Array,
    iterations: int,
) -> bool:
    """Grow the trees in turn until their newest nodes meet."""
    for iteration in range(iterations):
        tree_index = iteration & 1
        other_index = ~iteration & 1
        target = trees[1].other_root
        if iteration:
            target = _sample_target(constraints, trees[tree_index], node_counts[tree_index], iteration)
            if not _extend_tree(
                field, constraints, trees[tree_index], node_counts[tree_index], target, MAX_EDGE_LENGTH
            ):
                continue
            target = _get_node(trees[tree_index], node_counts[tree_index])
            node_counts[tree_index] += 1
        if _extend_tree(field, constraints, trees[other_index], node_counts[other_index], target, math.inf):
            node_counts[other_index] += 1
            if _get_node(trees[other_index], node_counts[other_index] - 1) == target:
                return True
    return False


@kernel
def search_rrt_connect(
    field: DistanceFieldView, constraints: PathConstraints, start: Point, goal: Point, iterations: int, seed: int
) -> Polyline:
    """A path as N×3 vertices, or none."""
    np.random.seed(seed)
    nodes = np.empty((2, 4, iterations + 2))
    parents = np.empty((2, iterations + 2), np.int64)
    priorities = np.empty((3, iterations + 2), np.float32)
    node_counts = np.array((1, 1))
    offsets = np.empty((2, 3, iterations + 2), np.float32)
    trees = (
        _Tree(nodes[0], offsets[0], parents[0], priorities[0], priorities[2], goal),
        _Tree(nodes[1], offsets[1], parents[1], priorities[1], priorities[2], start),
    )
    for tree_index in range(2):
        tree = trees[tree_index]
        root = trees[1 - tree_index].other_root
        for axis in range(3):
            tree.nodes[axis, 0] = root[axis]
            tree.offsets[axis, 0] = _compute_offset(tree, root)[axis]
        tree.nodes[_COST_ROW, 0] = 0.0
        tree.parents[0] = -1
        tree.priorities[0] = HEURISTIC_WEIGHT * compute_distance(start, goal)
    if not _grow_trees(field, constraints, trees, node_counts, iterations):
        return np.empty((0, 3))
    path = [_get_node(trees[0], node_counts[0] - 1)]
    for tree_index in (0, 1):
        index = parents[tree_index, node_counts[tree_index] - 1]
        while index >= 0:
            path.insert(len(path) * tree_index, _get_node(trees[tree_index], index))
            index = parents[tree_index, index]
    return np.array(path)
