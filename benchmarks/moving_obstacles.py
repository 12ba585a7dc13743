"""How well moving obstacles are tracked, what false tracks cost, and whether a real car ahead is mapped as free."""

import sys

import numpy as np
from common import DATA, print_table

from jmod2 import Config, Navigator
from jmod2.evaluation.flight import run_closed_loop
from jmod2.evaluation.offline_evaluation import find_recordings, read_true_depth, run_perception
from jmod2.io.inputs import open_recording
from jmod2.sim.sensor import CAMERA
from jmod2.sim.simulation import Scenario, Simulation
from jmod2_planner import OccupancyMap
from jmod2_planner.mapping.scan import ASSUMED_FREE, FREE

# The car ahead: the lidar points in this box of the optical frame [m], which is clear of the road and of other lanes.
LANE_BOX = np.array([(-1.0, 0.0, 2.0), (1.0, 1.3, 12.0)])
STATIC_WORLDS = "forest", "thicket", "windy_forest", "street"
SEEDS = range(13000, 13003)
TRAFFIC_WORLDS = "vans", "walkers", "receding_van", "approaching_walker", "hidden_walkers"
SCORED_RANGE = 10.0  # m along the ground
MIN_SCORED_SPEED = 0.7  # m/s
MAX_GAP = 1.5  # m between the boxes of an actor and of its track


def benchmark_traffic():
    config = Config()
    occupancy_map = OccupancyMap(config.mapping.resolution)
    labels = []
    distance_ratios = []
    speed_errors = []
    previous = None
    frames = open_recording(DATA / "flights" / "kitti_traffic").frames
    for frame, view, perception in run_perception(frames, config):
        occupancy_map.integrate_scan(view.scan.transform(frame.pose), config.mapping.max_range)
        if not frame.truth:
            continue
        points = (perception.rectifier.source.compute_rays() * read_true_depth(frame)[..., None]).reshape(-1, 3)
        points = points[((points > LANE_BOX[0]) & (points < LANE_BOX[1])).all(axis=1)]
        labels.append(occupancy_map.labels(points @ frame.pose[:3, :3].T + frame.pose[:3, 3]))
        centre = np.median(points, axis=0)
        x, y = perception.rectifier.source.project_points(centre[None])[0]
        travelled = centre[2] + frame.pose[:3, 3] @ frame.pose[:3, 2]
        for obstacle in view.obstacles:
            left, top, right, bottom = obstacle.box
            if previous and obstacle.id and left < x < right and top < y < bottom:
                speed = (travelled - previous[0]) / (frame.stamp - previous[1])
                distance_ratios.append(obstacle.distance / centre[2])
                speed_errors.append(abs(obstacle.velocity @ frame.pose[:3, 2] - speed))
                break
        previous = travelled, frame.stamp
    is_free = np.isin(np.concatenate(labels), (FREE, ASSUMED_FREE))
    print(f"Lidar points on the car ahead in free space: {is_free.mean():.2%}")
    print(f"It has a track in {len(distance_ratios)} of {len(labels)} frames with lidar.")
    if distance_ratios:
        print(f"Median distance over the true one: {np.median(distance_ratios):.2f}")
        print(f"Median error of its speed: {np.median(speed_errors):.2f} m/s")


def benchmark_recordings():
    """Apart from `kitti_traffic`, little or nothing moves in these, so a track is probably false."""
    rows = []
    for directory in (*find_recordings(DATA / "moving"), *find_recordings(DATA / "flights")):
        results = run_perception(open_recording(directory).frames, Config())
        has_tracks = [bool(view.moving_obstacles) for _, view, _ in results]
        rows.append((directory.name, len(has_tracks), sum(has_tracks)))
    print_table(("Recording", "Frames", "With a track"), rows)


def fly_scenario(scenario, with_detection):
    """The flight's outcome and duration, and for each frame whether it has a track."""
    simulation = Simulation(scenario)
    navigator = Navigator(CAMERA)
    if not with_detection:
        navigator.perception._detector.detect_objects = lambda *_: None
    has_tracks = [bool(step.result.moving_obstacles) for step in run_closed_loop(simulation, navigator) if step.frame]
    return simulation.outcome, simulation.vehicle.time, has_tracks


def benchmark_static_worlds():
    """A flight without a track is the same without detection, so it is not flown again."""
    rows = []
    for world in STATIC_WORLDS:
        scenarios = [Scenario(world=world, seed=seed) for seed in SEEDS]
        outcomes, durations, has_tracks = zip(*(fly_scenario(scenario, True) for scenario in scenarios), strict=True)
        baselines = [
            fly_scenario(scenario, False)[1] if any(flags) else duration
            for scenario, duration, flags in zip(scenarios, durations, has_tracks, strict=True)
        ]
        arrivals = f"{outcomes.count('arrived')} of {len(outcomes)}"
        track_fraction = f"{np.concatenate(has_tracks).mean():.1%}"
        rows.append((world, arrivals, track_fraction, f"{np.mean(durations):.1f}", f"{np.mean(baselines):.1f}"))
    print_table(("World", "Arrived", "Frames with a track", "Mean time [s]", "Without detection [s]"), rows)


def compute_gaps(box, boxes):
    """The horizontal distance from one box to each of several. A box is its lower and upper corner."""
    return np.linalg.norm(np.maximum(boxes[:, 0] - box[1], box[0] - boxes[:, 1]).clip(0)[:, :2], axis=1)


def score_tracks(tracks, pose, actor_boxes, actor_velocities):
    """For each near, moving actor whose centre is in view: its track's range and velocity error, or NaN."""
    camera_box = np.array([pose[:3, 3]] * 2)
    boxes = np.stack([tracks.positions - tracks.half_extents, tracks.positions + tracks.half_extents], axis=1)
    for box, velocity, distance in zip(
        actor_boxes, actor_velocities, compute_gaps(camera_box, actor_boxes), strict=True
    ):
        x, y, z = (box.mean(axis=0) - pose[:3, 3]) @ pose[:3, :3]
        is_in_view = abs(x) < z * CAMERA.cx / CAMERA.fx and abs(y) < z * CAMERA.cy / CAMERA.fy
        if is_in_view and distance < SCORED_RANGE and np.linalg.norm(velocity) > MIN_SCORED_SPEED:
            gaps = compute_gaps(box, boxes)
            if gaps.min(initial=np.inf) > MAX_GAP:
                yield np.nan, np.nan
            else:
                index = gaps.argmin()
                yield (
                    compute_gaps(camera_box, boxes)[index] - distance,
                    np.linalg.norm(tracks.velocities[index] - velocity),
                )


def format_track_scores(scores):
    errors = np.abs(scores)
    median, percentile = np.nanpercentile(errors, (50, 90), axis=0)
    cells = [f"{middle:.1f} / {high:.1f}" for middle, high in zip(median, percentile, strict=True)]
    return len(errors), f"{np.isfinite(errors[:, 0]).mean():.0%}", *cells


def score_flight(scenario):
    simulation = Simulation(scenario)
    world = simulation.world
    for frame, view, *_ in run_closed_loop(simulation, Navigator(CAMERA)):
        if frame and view.moving_obstacles is not None:
            world.set_time(frame.stamp)
            drift = simulation.vehicle.state.position - simulation.vehicle.position
            boxes = np.array([world.compute_actor_box(actor) + drift for actor in world.actors])
            steps = [
                actor.compute_position(frame.stamp + 0.05) - actor.compute_position(frame.stamp - 0.05)
                for actor in world.actors
            ]
            yield from score_tracks(view.moving_obstacles, frame.camera_pose, boxes, 10 * np.array(steps))


def benchmark_tracks():
    """An actor behind cover counts as in view."""
    rows = []
    for world in TRAFFIC_WORLDS:
        scores = [score for seed in SEEDS for score in score_flight(Scenario(world=world, seed=seed))]
        rows.append((world, *format_track_scores(scores)))
    print_table(("World", "Samples", "Tracked", "Range error [m], median / 90 %", "Velocity error [m/s]"), rows)


if __name__ == "__main__":
    part = sys.argv[1] if sys.argv[1:] else sys.exit("Name a part: traffic, recordings, static or tracks.")
    {
        "traffic": benchmark_traffic,
        "recordings": benchmark_recordings,
        "static": benchmark_static_worlds,
        "tracks": benchmark_tracks,
    }[part]()
