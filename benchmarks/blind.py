"""The straight-line baseline: how often a flight with no obstacle avoidance crashes in each world."""

import numpy as np

from jmod2.sim.evaluation_worlds import WORLD_GENERATORS
from jmod2.sim.simulation import Scenario, Simulation
from jmod2_planner import Setpoint

SPEED = 2.0  # m/s
RUN_COUNT = 15


def fly_straight(scenario):
    simulation = Simulation(scenario)
    start = simulation.world.start
    offset = simulation.world.goal - simulation.world.start
    while not simulation.outcome:
        fraction = min(SPEED * simulation.vehicle.time / np.linalg.norm(offset), 1)
        simulation.advance(Setpoint(start + fraction * offset, np.zeros(3), np.zeros(3), 0.0))
    return simulation.outcome


if __name__ == "__main__":
    for world in WORLD_GENERATORS:
        crash_count = sum(fly_straight(Scenario(world=world, seed=seed)) == "crashed" for seed in range(RUN_COUNT))
        print(f"{world}: {crash_count} of {RUN_COUNT} crash")
