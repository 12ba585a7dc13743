"""A 2 km flight through a forest: the stack's time for each frame, and the memory of the whole process."""

import resource
from dataclasses import replace

import numpy as np
from common import print_table

from jmod2 import Navigator
from jmod2.evaluation.flight import run_closed_loop
from jmod2.sim import simulation as sim
from jmod2.sim.evaluation_worlds import WORLD_GENERATORS
from jmod2.sim.render import Renderer
from jmod2.sim.scene import Scene
from jmod2.sim.sensor import CAMERA
from jmod2.sim.textures import Textures

START_X = -1000  # m
GOAL_X = 1000  # m
REBUILD_DISTANCE = 28  # m
SPACING = 7  # m between trees
REPORT_DISTANCE = 250  # m


def make_local_forest(x):
    """The trees near `x` [m], seeded by their rows. All 2 km of them would be slow to render."""
    scene = Scene(np.random.default_rng(0), Textures())
    scene.add_ground(scene.add_material("ground", 6, obstacle=False))
    bark = scene.add_material("bark", 1.5)
    leaves = scene.add_material("leaves", 1.5)
    template = scene.build_world((START_X, 0, 1.5), (GOAL_X, 0, 4), (-30, -20, 0), (60, 20, 6))
    for row in range(int(x - 20) // SPACING, int(x + 90) // SPACING):
        rng = np.random.default_rng(row + 1000)
        scene.rng = rng
        for xy in np.c_[np.full(11, row), np.arange(-5, 6) + rng.random()] * SPACING + rng.uniform(-2.6, 2.6, (11, 2)):
            if START_X + 5 < xy[0] < GOAL_X - 5:
                scene.add_tree(
                    xy, rng.uniform(5.2, 7), rng.uniform(0.13, 0.28), rng.uniform(1.7, 2.5), bark, leaves, 0.27
                )
    return replace(
        scene.build_world(template.start, template.goal, *(template.bounds + (x, 0, 0))),
        sky=template.sky,
        sun=template.sun,
    )


if __name__ == "__main__":
    WORLD_GENERATORS["long"] = lambda *_: make_local_forest(START_X)
    sim.TIME_LIMIT = 1000
    simulation = sim.Simulation(sim.Scenario(world="long"))
    navigator = Navigator(CAMERA)
    rows = []
    frame_times = [0.0]  # ms
    built_x = START_X
    reported_x = START_X
    for step in run_closed_loop(simulation, navigator):
        if navigator.status == "failed":
            break
        if (x := simulation.vehicle.position[0]) > built_x + REBUILD_DISTANCE:
            built_x = x
            simulation.world = make_local_forest(x)
            simulation.sensor._renderer = Renderer(simulation.world, np.random.default_rng(0))
        if step.frame:
            frame_times.append(0.0)
        frame_times[-1] += 1000 * step.cpu_time
        if x > reported_x + REPORT_DISTANCE or simulation.outcome:
            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            times = f"{np.mean(frame_times):.1f}", f"{np.percentile(frame_times, 99):.1f}"
            rows.append((f"{x - START_X:.0f}", f"{simulation.vehicle.time:.0f}", *times, f"{memory:.0f}"))
            reported_x += REPORT_DISTANCE
            frame_times = [0.0]
    print_table(("Metres", "Seconds", "Frame [ms]", "99th percentile [ms]", "Peak memory [MB]"), rows)
    print(f"\n{simulation.outcome or navigator.reason}; minimum clearance {simulation.min_clearance:.2f} m")
