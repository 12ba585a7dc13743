"""The firmware's collision prevention in a pilot mode, on the map's range scan."""

import numpy as np
import pytest

from firmware_run import FIRST_SEED
from jmod2.sim.simulation import Scenario

MAX_DRIFT_SPEED = 0.6  # m/s over the last 2 s. PX4's velocity estimate is wrong by up to this much in its simulation.
# The parameters that docs/missions.md gives for collision prevention.
GUARD_PARAMETERS = {
    "px4": {"CP_DIST": 2, "CP_GUIDE_ANG": 0, "MPC_VEL_MANUAL": 3},
    "ardupilot": {
        "PRX1_TYPE": 2,
        "PRX_FILT": 2,
        "AVOID_BEHAVE": 1,
        "AVOID_BACKUP_SPD": 0,
        "LOIT_SPEED_MS": 3,
        "LOIT_ANG_MAX": 15,
    },
}


def find_obstacle(world, start):
    """The x at which a line along x from `start` first meets a surface."""
    return next(x for x in np.arange(start[0], 60, 0.05) if world.compute_distance(np.r_[x, start[1:]]) < 0.1)


@pytest.mark.parametrize("index", range(5))
@pytest.mark.parametrize("obstacle", ["wall", "trunk"])
def test_keeps_its_distance_with_the_stick_held_forward(flight, tmp_path, obstacle, index):
    """The obstacle is 12 m ahead, and the pilot keeps the heading on it. The trunk is 0.4 m thick."""
    scenario = {"world": "dead_end", "seed": FIRST_SEED + index}
    if obstacle == "wall":
        world = Scenario(**scenario).build_world()
        target = np.array([find_obstacle(world, np.array([22, 0, 2.2])), 0, 1.5])
    else:
        scenario["world"] = str(tmp_path / "trees.csv")
        (tmp_path / "trees.csv").write_text("x,y,diameter\n0,0,0.4\n20,12,0.4\n25,-12,0.4\n")
        world = Scenario(**scenario).build_world()
        # The trunk stands near x = 5, and its lean depends on the seed.
        y = min(np.arange(-12, 12, 0.05), key=lambda y: world.compute_distance(np.array([4, y, 2.2])))
        target = np.array([find_obstacle(world, np.array([3, y, 2.2])), y, 1.5])
    course = {"start": (target - (12, 0, 0)).tolist(), "goal": (target - (0.5, 0, 0)).tolist()}
    flight.launch_stack(firmware_parameters=GUARD_PARAMETERS[flight.name], fly_course=False, **scenario, **course)
    flight.take_off()
    flight.call_pilot("push_stick")
    first_index = len(flight.track)
    flight.wait_seconds(18)
    track = np.array(flight.track[first_index:])
    clearance = flight.compute_clearance(world, first_index)
    gap = target[0] - track[:, 1].max()
    final_distance = np.linalg.norm(track[-1, 1:3] - target[:2])
    speeds = np.linalg.norm(track[:, 4:], axis=1)
    print(
        f"\n{flight.name}, {obstacle}, seed {scenario['seed']}: {gap:.2f} m short; nearest {clearance:.2f} m; "
        f"top speed {speeds.max():.1f} m/s, and {-track[:, 4].min():.1f} m/s backwards; "
        f"at the end {final_distance:.2f} m from it, at {speeds[-100:].mean():.2f} m/s"
    )
    assert 1 <= gap < 6
    assert clearance >= 1
    assert final_distance < 6
    assert speeds[-100:].mean() < MAX_DRIFT_SPEED
