"""Compiling or loading the kernels of the map and the executive, so that none compiles in flight."""

from dataclasses import replace
from functools import cache

import numpy as np

from jmod2_planner.common.moving_obstacles import MovingObstacles
from jmod2_planner.executive.executive import NavigationExecutive
from jmod2_planner.mapping.fence import NO_BOUNDARIES, compute_fence_clearance
from jmod2_planner.mapping.occupancy import OccupancyMap
from jmod2_planner.mapping.octree import decode_stream
from jmod2_planner.mapping.range_scan import SECTOR_COUNT, compute_range_scan
from jmod2_planner.mapping.scan import LOW_RISK, Scan
from jmod2_planner.trajectory.limits import PlannerConfig
from jmod2_planner.trajectory.odometry_monitor import State
from jmod2_planner.trajectory.tracker import TrajectoryTracker


def _create_small_map() -> OccupancyMap:
    occupancy_map = OccupancyMap()
    occupancy_map.insert(np.array([[3.0, 0, 2]]), (0, 0, 2))
    occupancy_map.integrate_scan(Scan.from_surface_points(np.empty((0, 3)), 0.0).transform(np.eye(4)), 1.0)
    return occupancy_map


def warm_up_tracker() -> None:
    tracker = TrajectoryTracker()
    tracker.add_state(State((0, 0, 2), (1, 0, 0), 0), 0.0)
    tracker.compute_setpoint(0.0, is_engaged=True)


def warm_up_fence() -> None:
    compute_fence_clearance(NO_BOUNDARIES, 0.0, 0.0)


def warm_up_range_scan() -> None:
    compute_range_scan(OccupancyMap(), np.zeros(3), 0, np.zeros(SECTOR_COUNT, bool), 1, 1)


def warm_up_octomap() -> None:
    """For a node that sends or receives OctoMap messages, or publishes the occupied voxels."""
    occupancy_map = _create_small_map()
    occupancy_map.get_occupied_points()
    OccupancyMap.from_leaves(
        decode_stream(np.frombuffer(occupancy_map.to_stream(), np.uint8), occupancy_map.resolution, 0)
    )


@cache
def warm_up_planner() -> None:
    # The terrain reference runs every kernel that the default does, and its own.
    executive = NavigationExecutive(PlannerConfig(altitude_reference="terrain"), 0.2)
    update = replace(_create_small_map().create_snapshot(), stamp=0.0)
    executive.apply_map_update(replace(update, zone_keys=update.keys[:1], zone_types=np.array([LOW_RISK], np.uint8)))
    executive.set_waypoints([(5, 0, 2)])
    for now in (0.0, 0.2):
        executive.add_state(State((0, 0, 2), (0, 0, 0), 0), now)
        executive.update_trajectory(now, is_engaged=True)
    # An obstacle around the vehicle rules out every maneuver, so the search for an evasion runs too.
    zeros = np.zeros((1, 3))
    executive.update_moving_obstacles(MovingObstacles(0.2, np.arange(1), zeros, zeros, zeros + 9, zeros, zeros))
    executive.update_trajectory(0.2, is_engaged=True)
