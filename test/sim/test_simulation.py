import json
import math

import numpy as np
import pytest

from jmod2.evaluation.batch_runner import format_summary, load_flights
from jmod2.evaluation.flight import FlightLogger
from jmod2.sim.evaluation_worlds import make_world
from jmod2.sim.faults import DURATION, MAX_START_TIME, MIN_START_TIME
from jmod2.sim.render import Renderer
from jmod2.sim.scene import Scene
from jmod2.sim.simulation import Scenario, Simulation
from jmod2.sim.textures import Textures
from jmod2.sim.vehicle import RADIUS, STEP
from jmod2_planner import Setpoint
from support import CAMERA, make_camera_pose


def test_depth_mask_and_distance_are_those_of_the_geometry():
    scene = Scene(rng := np.random.default_rng(0), Textures())
    scene.add_ground(scene.add_material("ground", 4, obstacle=False))
    scene.add_box((5.5, 0, 0), (1, 2, 3), scene.add_material("wall", 2))
    world = scene.build_world((0, 0, 1.5), (9, 0, 1.5), (-5, -5, 0), (9, 5, 5))
    rendering = Renderer(world, rng).render(CAMERA, make_camera_pose((0, 0, 1.5)))
    assert rendering.depth[rendering.obstacles] == pytest.approx(5, abs=1e-3)
    assert rendering.obstacles.sum() == pytest.approx(6 * (CAMERA.fx / 5) ** 2, rel=0.03)
    assert rendering.depth[199, 0] == pytest.approx(1.5 * CAMERA.fy / 99.5, rel=0.01)
    assert np.isinf(rendering.depth[0]).all()
    assert world.compute_distance(np.array([4.7, 1.4, 2])) == pytest.approx(0.5)


def test_the_seed_determines_the_world():
    first, repeated, other = (make_world("forest", seed).triangles for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first[:999], other[:999])


def test_a_survey_is_crossed_along_its_long_side_inside_a_geofence(tmp_path):
    (path := tmp_path / "stems.csv").write_text("species,diameter_m,x_m,y_m\noak,0.3,100,200\nfir,0.5,120,250\n")
    world = make_world(str(path), 0)
    assert world.has_geofence
    assert world.goal[0] == 60
    assert np.ptp(world.bounds[:, 1]) == pytest.approx(20)
    assert world.compute_distance(np.array([5, world.bounds[0, 1], 1])) < 0.3


def test_the_intruder_blocks_the_course_ahead_and_then_leaves():
    simulation = Simulation(Scenario(fault="intruder"))
    velocity = np.array([2.0, 0, 0])
    blocked_times = []
    while simulation.vehicle.time < 15:
        simulation.advance(
            Setpoint(simulation.world.start + simulation.vehicle.time * velocity, velocity, np.zeros(3), 0.0)
        )
        lower, upper = simulation.world.part_boxes[-1] - simulation.vehicle.position
        if lower[0] > 0 and (lower[1:] < RADIUS).all() and (upper[1:] > -RADIUS).all():
            blocked_times.append(simulation.vehicle.time)
    assert len(blocked_times) * STEP > 2.5
    assert MIN_START_TIME < blocked_times[0] < blocked_times[-1] < MAX_START_TIME + DURATION + 1
    assert min(abs(lower[1]), abs(upper[1])) > 3


def test_a_straight_flight_crashes_in_most_forests():
    outcomes = []
    for seed in range(15):
        simulation = Simulation(Scenario(seed=seed))
        start = simulation.world.start
        goal = simulation.world.goal
        while not simulation.outcome:
            position = start + min(simulation.vehicle.time / 15, 1) * (goal - start)
            simulation.advance(Setpoint(position, np.zeros(3), np.zeros(3), 0.0))
        outcomes.append(simulation.outcome)
    assert outcomes.count("crashed") >= 12


def test_frames_have_latency_and_odometry_has_errors():
    simulation = Simulation(Scenario())
    delays = []
    for _ in range(50):
        simulation.advance(Setpoint(np.array([2, 0, 1.5]), np.zeros(3), np.zeros(3), 0.0))
        if frame := simulation.shot():
            delays.append(simulation.vehicle.time - frame.stamp)
    assert delays == pytest.approx([0.06] * 10)
    assert 1e-3 < np.linalg.norm(simulation.vehicle.state.position - simulation.vehicle.position) < 0.2


def simulate_hover(simulation, duration):
    """Hold the position that odometry gives, and return each state that the stack would get."""
    states = []
    for _ in range(round(duration / STEP)):
        state = simulation.vehicle.state
        simulation.advance(Setpoint(state.position, np.zeros(3), np.zeros(3), state.yaw))
        states.append(simulation.state)
    return states


@pytest.mark.parametrize(("fault", "expected_error"), [("stand", 0.0), ("stand_wander", 0.5)])
def test_a_stand_is_motionless_and_disengaged_before_a_wall_for_30_seconds(fault, expected_error):
    simulation = Simulation(Scenario(fault=fault, odometry_noise=0))
    start = simulation.world.start
    assert not simulation.state.engaged
    assert not any(state.engaged for state in simulate_hover(simulation, 30))
    assert np.array_equal(simulation.vehicle.position, start)
    assert simulation.world.part_boxes[-1, 0, 0] - start[0] == pytest.approx(2.5)
    assert simulate_hover(simulation, 0.02)[0].engaged
    assert math.dist(simulation.state.position, start) == pytest.approx(expected_error, abs=0.01)
    assert not simulation.vehicle.landed


def test_restarted_odometry_returns_at_its_origin_after_a_dropout_with_no_counter():
    states = simulate_hover(Simulation(Scenario(fault="odometry_restarts")), 8)
    gaps = np.diff([state.stamp for state in states])
    before, after = states[gaps.argmax() :][:2]
    assert gaps.max() == pytest.approx(0.62)
    assert np.linalg.norm(after.position) < 0.02
    assert abs(after.yaw - before.yaw) > 0.45
    assert {state.reset_count for state in states} == {None}


def test_a_correction_is_small_and_counted():
    states = simulate_hover(Simulation(Scenario(fault="odometry_corrects", odometry_noise=0)), 8)
    index = [state.reset_count for state in states].index(1)
    before, after = states[index - 1 : index + 1]
    assert math.dist(before.position, after.position) == pytest.approx(0.2, abs=0.01)
    assert abs(after.yaw - before.yaw) == pytest.approx(math.radians(2), abs=1e-3)


def compute_image_change(fault):
    """The difference between two frames 0.1 s and 2.5 m apart, while the fault is active."""
    simulation = Simulation(Scenario(fault=fault))
    simulate_hover(simulation, 7)
    first = simulation.shot().image
    simulation.vehicle.position = simulation.vehicle.position + (0, 2.5, 0)
    simulate_hover(simulation, 0.1)
    return np.abs(simulation.shot().image.astype(int) - first)


def test_a_frozen_overlay_keeps_the_scene_but_repeats_no_frame():
    change = compute_image_change("frozen_overlay")
    assert 0 < change.mean() < compute_image_change("").mean() / 3
    assert change[:25].max() > 80


@pytest.mark.parametrize(("offset", "expected_outcome"), [(0.0, "arrived"), (12.0, "missed")])
def test_only_a_flight_that_ends_near_its_true_goal_has_arrived(offset, expected_outcome):
    simulation = Simulation(Scenario(odometry_noise=0))
    simulation.vehicle.shift_odometry(np.array([0, 0, -offset]), 0.0)
    simulation.vehicle.land(simulation.world.goal + (0, 0, offset))
    simulate_hover(simulation, 0.02)
    flight = FlightLogger(simulation).make_result()
    assert flight.outcome == expected_outcome
    assert flight.goal_error == pytest.approx(offset)


def test_flights_that_version_0_5_saved_still_load(tmp_path):
    entry = {"world": "forest", "seed": 0, "camera": "cheap", "fault": "", "rate": 10.0, "latency": 0.06}
    entry |= {"odometry_noise": 1.0, "outcome": "arrived", "reason": "", "seconds": 14.0, "distance": 63.0}
    entry |= {"top_speed": 5.5, "nearest": 1.0, "lowest": 1.5, "highest": 4.0, "strayed": 0, "holds": {}, "frame_ms": 9}
    (tmp_path / "flights.json").write_text(json.dumps([entry]))
    flights = load_flights(tmp_path)
    assert flights[0].goal_error is None
    assert "1 of 1" in format_summary(flights)
