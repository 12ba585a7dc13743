"""CPU time from frame to setpoint over whole flights on default settings, by stage and beside the paper's stack."""

from common import print_table, measure_time  # isort: skip

from collections import defaultdict
from functools import wraps

import cv2
import numpy as np
from paper_stack import PaperStack, make_paper_network

from jmod2 import Navigator
from jmod2.geometry.rectifier import Rectifier
from jmod2.perception.depth_models import DepthModel
from jmod2.perception.fusion import Fusion
from jmod2.perception.stereo.plane_sweep import PlaneSweepStereo
from jmod2.perception.stereo.pose_refinement import PoseRefiner
from jmod2.sim.sensor import CAMERA
from jmod2.sim.simulation import Scenario, Simulation
from jmod2_planner import NavigationExecutive, OccupancyMap
from jmod2_planner.planning.global_planner import GlobalPlanner
from jmod2_planner.trajectory.generator import TrajectoryGenerator

STAGES = {
    "Undistort and resize": (Rectifier, "rectify_image"),
    "J-MOD² network": (DepthModel, "predict"),
    "Refine the pose": (PoseRefiner, "align_keyframes"),
    "Plane sweep": (PlaneSweepStereo, "match_frame"),
    "Fuse depth": (Fusion, "fuse_depth"),
    "Update the map": (OccupancyMap, "integrate_scan"),
    "Update the ESDF": (NavigationExecutive, "apply_map_update"),
    "Find the path": (GlobalPlanner, "update_path"),
    "Make the trajectory": (TrajectoryGenerator, "follow_path"),
}
WORLDS, SEEDS = ("forest", "thicket", "street"), range(3000, 3003)
# The paper's stack takes one frame in so many, and replans at each.
SPARSE = 20
frames = [defaultdict(float)]


def instrument_method(name, owner, attribute):
    function = getattr(owner, attribute)

    @wraps(function)
    def timed_function(*arguments, **options):
        result, milliseconds = measure_time(function, *arguments, **options)
        frames[-1][name] += milliseconds
        return result

    setattr(owner, attribute, timed_function)


def run_flight(scenario, network):
    """Our frames, those of the paper's stack, and how many times faster than the clock the flight ran."""
    simulation, navigator, first, theirs = Simulation(scenario), Navigator(CAMERA), len(frames), []
    paper_stack, spent = PaperStack(network, simulation.world), 0
    simulation.warm_up()
    navigator.set_goal(simulation.world.goal)

    def step():
        if shot := simulation.shot():
            frames.append(defaultdict(float))
            navigator.observe(*shot)
        simulation.advance(navigator.step(simulation.state, simulation.vehicle.time))
        return shot

    while not simulation.outcome:
        shot, milliseconds = measure_time(step)
        spent += milliseconds
        if shot and len(frames) % SPARSE == 0:
            theirs.append(
                (
                    *paper_stack.measure_frame_time(shot, simulation.sensor.get_ground_truth().depth),
                    paper_stack.measure_replan_time(simulation.vehicle.position),
                )
            )
    return frames[first:], theirs, 1000 * simulation.vehicle.time / spent


if __name__ == "__main__":
    cv2.setNumThreads(1)
    Navigator(CAMERA)
    for stage, target in STAGES.items():
        instrument_method(stage, *target)
    instrument_method("total", Navigator, "observe")
    instrument_method("total", Navigator, "step")
    network, rows = make_paper_network(), []
    for world in WORLDS:
        ours, theirs, paces = zip(
            *(run_flight(Scenario(world=world, seed=seed), network) for seed in SEEDS), strict=True
        )
        total = np.array([frame["total"] for flight in ours for frame in flight])
        parts = np.nanmean(np.vstack(theirs), axis=0) / (1, 1, SPARSE)
        cells = *parts, parts.sum(), total.mean(), np.percentile(total, 99), parts.sum() / total.mean(), np.mean(paces)
        rows.append((world, *(f"{cell:.1f}" for cell in cells)))
    header = "VGG19", "OctoMap", "ompl", "The paper's stack", "jmod2", "Its 99th percentile", "Faster", "Real time"
    print_table(("Milliseconds a frame", *header), rows)
    times = {stage: np.array([frame[stage] for frame in frames[1:]]) for stage in (*STAGES, "total")}
    total = times.pop("total")
    times |= {"All else": total - sum(times.values()), "**Frame to setpoint**": total}
    rows = [(stage, f"{values.mean():.2f}", f"{np.percentile(values, 99):.2f}") for stage, values in times.items()]
    print_table((f"Stage, over {len(total)} frames", "Mean [ms]", "99th percentile [ms]"), rows)
