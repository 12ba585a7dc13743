from dataclasses import replace

import numpy as np
import pytest

from executive_rig import STEPS_PER_FRAME, make_empty_update
from jmod2.sim.vehicle import Vehicle
from jmod2_planner import NavigationExecutive, PlannerConfig, Setpoint
from support import compute_box_distances, make_map_snapshot

START = np.array([0, 0, 2.0])
POST = [((12, -1, 0), (13, 1, 7))]
SLALOM = [((10, -8, 0), (10.4, 1, 7)), ((15, -1, 0), (15.4, 8, 7)), ((20, -8, 0), (20.4, 1, 7))]


def make_vehicle(controller="generic", wind=(0, 0, 0), hover_steps=0):
    """A vehicle that has hovered in `wind` [m/s] for `hover_steps` before the executive starts."""
    vehicle = Vehicle(START, np.random.default_rng(0), 1.0, controller)
    vehicle.wind = np.array(wind, float)
    for _ in range(hover_steps):
        vehicle.advance(Setpoint(START, np.zeros(3), np.zeros(3), 0.0))
    return vehicle


def fly_to_goal(vehicle, boxes, **state_overrides):
    """Returns the executive, the largest tracking error [m] and the smallest clearance [m]."""
    executive = NavigationExecutive(PlannerConfig(geofence=(-8, -8, 36, 8)), 0.2)
    executive.apply_map_update(make_map_snapshot((-8, -8, 0), (36, 8, 7), *boxes))
    executive.set_waypoints([(30, 0, 3)])
    errors = []
    positions = []
    for index in range(1000):
        if index % STEPS_PER_FRAME == 0:
            executive.apply_map_update(make_empty_update(index // STEPS_PER_FRAME + 1, vehicle.time))
        executive.add_state(replace(vehicle.state, **state_overrides), vehicle.time)
        setpoint = executive.update_trajectory(vehicle.time, is_engaged=True).sample(vehicle.time)
        errors.append(np.linalg.norm(setpoint.position - vehicle.state.position))
        positions.append(vehicle.state.position)
        vehicle.advance(setpoint)
        if executive.status == "arrived":
            break
    assert executive.status == "arrived"
    return executive, max(errors), compute_box_distances(np.array(positions), boxes).min()


@pytest.mark.parametrize(("controller", "expected_jerk"), [("generic", 15), ("ardupilot", 5)])
def test_lowers_the_jerk_limit_only_for_a_controller_that_cannot_follow(controller, expected_jerk):
    executive, max_error, _ = fly_to_goal(make_vehicle(controller), POST)
    assert executive.motion_limits.jerk == expected_jerk
    assert max_error < 0.8


def test_keeps_its_limits_through_a_slalom_in_calm_air():
    executive, _, _ = fly_to_goal(make_vehicle(), SLALOM)
    assert executive.motion_limits.acceleration == 5
    assert executive.motion_limits.speed == 5.5


@pytest.mark.parametrize("wind", [(0, 11, 0), (0, -11, 0), (8, 8, 0)])
def test_the_tracking_error_reserves_acceleration_for_a_wind_that_sets_in(wind):
    executive, max_error, min_clearance = fly_to_goal(make_vehicle(wind=wind), SLALOM, thrust_axis=None)
    assert max_error < 0.7
    assert min_clearance > 0.6
    assert executive.motion_limits.acceleration < 3.5


@pytest.mark.parametrize("wind", [(0, 11, 0), (0, -11, 0), (8, 8, 0)])
def test_the_tilt_reserves_acceleration_for_a_wind_that_the_controller_has_absorbed(wind):
    executive, max_error, _ = fly_to_goal(make_vehicle(wind=wind, hover_steps=600), SLALOM)
    assert max_error < 0.3
    assert executive.motion_limits.acceleration < 3.5


@pytest.mark.parametrize("thrust_axis", [(np.nan, 0, 1), (0, 0, 0), (1, 0, -1), "up"])
def test_an_invalid_thrust_axis_is_ignored(thrust_axis):
    executive, _, _ = fly_to_goal(make_vehicle(), POST, thrust_axis=thrust_axis)
    assert executive.motion_limits.acceleration == 5
