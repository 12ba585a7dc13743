import numpy as np
import pytest

from jmod2.evaluation.flight import FlightLogger
from jmod2.sim.evaluation_worlds import make_world
from jmod2.sim.render import Renderer
from jmod2.sim.simulation import Scenario, Simulation
from jmod2_planner import Setpoint
from support import CAMERA, make_camera_pose


def fly_straight(simulation, speed):
    velocity = np.array([speed, 0, 0])
    while not simulation.outcome:
        simulation.advance(
            Setpoint(simulation.world.start + simulation.vehicle.time * velocity, velocity, np.zeros(3), 0.0)
        )
    return FlightLogger(simulation).make_result()


def test_each_van_crosses_the_course_in_both_directions_at_its_stated_speed():
    for actor in make_world("vans", 0).actors:
        lateral_positions = np.array([actor.compute_position(time)[1] for time in np.arange(0, 40, 0.1)])
        assert set(np.diff(np.sign(lateral_positions))) == {-2, 0, 2}
        assert 1.5 <= np.abs(np.diff(lateral_positions)).max() / 0.1 <= 3


@pytest.mark.parametrize(("speed", "expected_outcome"), [(0, "struck"), (2, "crashed")])
def test_a_collision_at_rest_is_told_from_one_in_motion(speed, expected_outcome):
    flight = fly_straight(Simulation(Scenario(world="approaching_walker", seed=1)), speed)
    assert flight.outcome == expected_outcome
    assert flight.nearest_actor == flight.nearest


def test_a_hidden_walker_waits_for_the_vehicle():
    actor = make_world("hidden_walkers", 0).actors[0]
    actor.check_trigger(actor.start - (15, 0, 0), 1.0)
    assert actor.compute_position(20) == pytest.approx(actor.start)
    actor.check_trigger(actor.start - (9, 0, 0), 20.0)
    assert actor.compute_position(25)[1] * actor.start[1] < 0


def test_an_actor_takes_its_shadow_along():
    world = make_world("receding_van", 0)
    pose = make_camera_pose((0, 0, 3))
    early_renderer = Renderer(world, np.random.default_rng(0))
    early_renderer.render(CAMERA, pose)
    world.set_time(5)
    expected = Renderer(world, np.random.default_rng(0)).render(CAMERA, pose).image
    assert np.array_equal(early_renderer.render(CAMERA, pose).image, expected)
