"""Planning and shortcutting, beside ompl's RRT-Connect and its simplifier from Python.

Both get the same voxels and the same padding. ompl looks its clearance up in a dense array, which is the quickest
check that Python can give it, once for each voxel's length of an edge. Making that array is not counted. jmod2
computes distances on demand, and is timed both with them cached, as in flight, and without.
"""

from common import DATA, print_table, measure_time  # isort: skip

import math

import numpy as np
from ompl import base, geometric, util

from jmod2.sim.evaluation_worlds import make_world
from jmod2_planner import MapUpdate, NavigationExecutive, OccupancyMap, PlannerConfig, State
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.scan import FREE, OCCUPIED
from jmod2_planner.mapping.voxel_hash import pack_keys
from jmod2_planner.planning.offline_planner import find_path
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.polyline import compute_arc_lengths
from jmod2_planner.warm_up import warm_up_planner

QUERY_COUNT = 5
BOUNDS = (-4.0, -20.0, 1.0), (65.0, 20.0, 5.0)
util.setLogLevel(util.LOG_NONE)
util.RNG.setSeed(1)


def voxelize_world(world, resolution):
    """Every voxel that a world's obstacles touch."""
    triangles = world.triangles[world.texture_is_obstacle[world.materials]]
    steps = np.ceil(np.ptp(triangles, axis=1).max(axis=1) / resolution * 1.5).astype(int)
    keys = []
    for count in np.unique(steps):
        weights = np.array([(a, b, count - a - b) for a in range(count + 1) for b in range(count + 1 - a)]) / count
        keys.append(np.unique(pack_keys(np.floor(weights @ triangles[steps == count] / resolution).reshape(-1, 3))))
    keys = np.unique(np.concatenate(keys))
    return MapUpdate(0, 0.0, resolution, keys, np.full(len(keys), OCCUPIED, np.int8), is_snapshot=True)


def make_distance_field(voxels, padding):
    field = DistanceField(voxels.resolution, padding + 4 * voxels.resolution)
    field.apply_update(voxels)
    return field


def compute_free_mask(field, lower, upper, padding):
    resolution = field.resolution
    axes = [
        np.arange(low, high + resolution, resolution) + resolution / 2 for low, high in zip(lower, upper, strict=True)
    ]
    return (field.query_points(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1))[0] >= padding).tolist()


def plan_with_ompl(free_mask, lower, upper, resolution, start, goal):
    space = base.RealVectorStateSpace(3)
    bounds = base.RealVectorBounds(3)
    x0, y0, z0 = lower
    scale = 1 / resolution
    bounds.low = list(lower)
    bounds.high = list(upper)
    space.setBounds(bounds)
    setup = geometric.SimpleSetup(space)
    setup.setStateValidityChecker(
        lambda state: free_mask[int((state[0] - x0) * scale)][int((state[1] - y0) * scale)][
            int((state[2] - z0) * scale)
        ]
    )
    information = setup.getSpaceInformation()
    information.setStateValidityCheckingResolution(resolution / space.getMaximumExtent())
    endpoints = [space.allocState(), space.allocState()]
    for state, point in zip(endpoints, (start, goal), strict=True):
        state[0], state[1], state[2] = point
    setup.setStartAndGoalStates(*endpoints)
    setup.setPlanner(geometric.RRTConnect(information))
    setup.setup()

    def solve_query():
        setup.solve(60.0)
        setup.simplifySolution()
        assert setup.haveExactSolutionPath()
        return setup.getSolutionPath().length()

    return measure_time(solve_query)


def compare_planners(name, maps, queries, lower, upper, padding):
    results = []
    for voxels in maps:
        resolution = voxels.resolution
        field = make_distance_field(voxels, padding)
        free_mask = compute_free_mask(field, lower, upper, padding)
        for seed, (start, goal) in enumerate(queries):
            constraints = PathConstraints(padding, lower, upper, start, math.inf)
            reference_length, reference_time = plan_with_ompl(free_mask, lower, upper, resolution, start, goal)
            path, warm_time = measure_time(find_path, field.view, constraints, goal, seed)
            cold_time = measure_time(find_path, make_distance_field(voxels, padding).view, constraints, goal, seed)[1]
            assert len(path), f"No path from {start} to {goal}"
            results.append((reference_time, warm_time, cold_time, reference_length, compute_arc_lengths(path)[-1]))
    reference_time, warm_time, cold_time, reference_length, length = np.mean(results, axis=0)
    times = f"{reference_time:.1f}", f"{warm_time:.2f}", f"{reference_time / warm_time:.1f}×", f"{cold_time:.1f}"
    return name, *times, f"{reference_length:.2f}", f"{length:.2f}"


def measure_unreachable_goal_time(voxels, size):
    """The slowest control step while the executive searches for a goal inside a closed box of `size` metres."""
    cube = np.indices([round(size / 0.2)] * 2 + [40]).reshape(3, -1).T
    walls = cube[((cube == 0) | (cube == cube.max(axis=0)))[:, :2].any(axis=1)] + (250, -size * 2.5, 0)
    keys = np.union1d(voxels.keys, pack_keys(walls))
    executive = NavigationExecutive(PlannerConfig(), 0.2)
    times = []
    executive.apply_map_update(MapUpdate(0, 0.0, 0.2, keys, np.full(len(keys), OCCUPIED, np.int8), is_snapshot=True))
    executive.set_waypoints([(50 + size / 2, 0, 2)])
    for step in range(1, 60):
        executive.apply_map_update(MapUpdate(step, step / 10, 0.2, keys[:0], np.empty(0, np.int8)))
        executive.add_state(State((0, 0, 1.5), (0, 0, 0), 0), step / 10)
        times.append(measure_time(executive.update_trajectory, step / 10, True)[1])
    return max(times)


if __name__ == "__main__":
    start = (0.0, 0.0, 1.5)
    goal = (61.0, 0.0, 4.0)
    bounds = BOUNDS
    worlds = {
        name: [voxelize_world(make_world(name, seed), 0.2) for seed in range(5)] for name in ("forest", "thicket")
    }
    find_path(
        make_distance_field(worlds["forest"][0], 0.7).view, PathConstraints(0.7, *bounds, start, math.inf), goal, 0
    )
    rows = [compare_planners(name, maps, [(start, goal)] * QUERY_COUNT, *bounds, 0.7) for name, maps in worlds.items()]
    if DATA:
        building = OccupancyMap.load(DATA / "octomap" / "geb079.bt").create_snapshot()
        bounds = ((-7.2, -7.2, 0.4), (30.4, 7.2, 2.4))
        positions = np.random.default_rng(0).uniform(*bounds, (4000, 3))
        clearances, labels = make_distance_field(building, 0.25).query_points(positions)
        endpoints = list(map(tuple, positions[(clearances > 0.5) & (labels == FREE)].tolist()))[: 10 * QUERY_COUNT]
        rows.append(
            compare_planners(
                "geb079.bt", [building], list(zip(endpoints[::2], endpoints[1::2], strict=True)), *bounds, 0.25
            )
        )
    header = "Map", "ompl [ms]", "jmod2 [ms]", "Faster", "From cold [ms]", "ompl's path [m]", "Ours [m]"
    print_table(header, rows)
    warm_up_planner()
    slowest = max(measure_unreachable_goal_time(maps[0], size) for maps in worlds.values() for size in (4, 20))
    print(f"\nWith a goal that is enclosed, the slowest control step takes {slowest:.0f} ms")
