import numpy as np
import pytest

from jmod2 import Config
from jmod2.evaluation.flight import configure_flight
from jmod2.sim.course import find_ground_height
from jmod2.sim.simulation import Scenario
from jmod2_planner.common.errors import ConfigurationError

TERRAIN_CONFIG = Config(planner={"altitude_reference": "terrain"})
SCENARIO = Scenario(world="slope", goal=(55, 50, 12))


@pytest.fixture(scope="module")
def world():
    return SCENARIO.build_world()


def test_altitudes_are_scored_above_the_rendered_ground(world):
    point = np.array([165.0, 50, 13])
    assert world.compute_altitudes(point[None]) == pytest.approx(point[2] - find_ground_height(world, point), abs=0.05)


def test_a_goal_on_the_slope_is_within_the_limits_above_the_terrain(world):
    assert configure_flight(TERRAIN_CONFIG, SCENARIO, world) == TERRAIN_CONFIG


def test_a_goal_too_low_above_the_terrain_is_rejected(world):
    with pytest.raises(ConfigurationError, match=r"goal .* counted from the ground below it"):
        configure_flight(TERRAIN_CONFIG.with_values(planner={"min_altitude": 3}), SCENARIO, world)
