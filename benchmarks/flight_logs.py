"""A map from a video and a firmware's log, against the map from exact poses: `flight_logs.py SEED LOG...`.

Each log is from a SITL flight through the forest of that seed (docs/sitl.md), so it also holds the simulator's truth.
The video is rendered along that truth with the `cheap` camera, on a clock 40 s from the log's.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import print_table
from pyulog import ULog
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from jmod2 import Config
from jmod2.cli.inputs import open_input, read_validated_frames
from jmod2.evaluation.offline_evaluation import build_map
from jmod2.geometry.poses import make_pose, parse_mount
from jmod2.geometry.trajectory import PoseConvention
from jmod2.io.flight_logs.dataflash import read_messages
from jmod2.io.flight_logs.samples import combine_streams
from jmod2.io.frames import PoseFile
from jmod2.io.recording import ClockModel, PoseSource
from jmod2.io.videos import open_video_writer
from jmod2.sim.evaluation_worlds import make_world
from jmod2.sim.render import Renderer
from jmod2.sim.sensor import CAMERA, CameraSimulator
from jmod2.sim.sitl import compute_alignment

CLOCK_DIFFERENCE = 40.0  # s
FRAME_RATE = 10  # Hz
MOUNT = "0 0 0 0.03 0.2 -0.05"
START_HEIGHT = 0.4  # m
MOTION_INTERVAL = 0.01  # s, over which the camera's velocity is measured


def read_truth(path):
    if path.suffix == ".ulg":
        names = ["vehicle_attitude_groundtruth", "vehicle_local_position_groundtruth"]
        attitude, position = (ULog(str(path), names).get_dataset(name).data for name in names)
        attitudes = np.column_stack(
            [attitude["timestamp"] * 1e-6, *(attitude[f"q[{index}]"] for index in (1, 2, 3, 0))]
        )
        positions = np.column_stack([position["timestamp"] * 1e-6, *(position[axis] for axis in "xyz")])
    else:
        attitudes, positions = (
            np.array([[fields["TimeUS"] * 1e-6, *map(fields.get, keys)] for _, fields in read_messages(path, [name])])
            for name, keys in (("SIM", ("Q2", "Q3", "Q4", "Q1")), ("SIM2", ("PN", "PE", "PD")))
        )
    return combine_streams(path, attitudes, positions, [])


def render_video(path, truth, offset, seed):
    """Before the log starts, the vehicle stands still."""
    world = make_world("forest", seed)
    rng = np.random.default_rng(0)
    simulator = CameraSimulator("cheap", Renderer(world, rng), rng)
    to_world = compute_alignment(truth.get_pose(0), np.array([*world.start[:2], START_HEIGHT]))
    stamps = np.arange(offset, truth.stamps[-1], 1 / FRAME_RATE)
    poses, previous_poses = (
        to_world @ truth.interpolate_poses((stamps - lag).clip(*truth.stamps[[0, -1]])) @ parse_mount(MOUNT)
        for lag in (0, MOTION_INTERVAL)
    )
    with open_video_writer(path, FRAME_RATE, CAMERA.size) as add_frame:
        for stamp, pose, previous_pose in zip(stamps, poses, previous_poses, strict=True):
            if stamp == stamps[0] or stamp > truth.stamps[0]:
                image = simulator.capture_image(pose, previous_pose, MOTION_INTERVAL)
            add_frame(image)


def fit_frame_transform(estimate, truth):
    """The yaw and translation from the estimator's frame to the truth's. Its origin and heading are its own."""
    true_positions = truth.interpolate_poses(estimate.stamps)[:, :3, 3]
    is_valid = np.isfinite(true_positions).all(axis=1)
    sources = estimate.positions[is_valid]
    targets = true_positions[is_valid]
    source_xy, target_xy = ((points - points.mean(axis=0)) @ (1, 1j, 0) for points in (sources, targets))
    rotation = Rotation.from_euler("z", np.angle(np.vdot(source_xy, target_xy)))
    translation = targets.mean(axis=0) - rotation.apply(sources).mean(axis=0)
    error = np.sqrt(np.mean(np.sum((rotation.apply(sources) + translation - targets) ** 2, axis=1)))
    return make_pose(translation, rotation.as_matrix()), error


def compute_voxels(recording, transform):
    frames = (
        replace(frame, pose=transform @ frame.pose)
        for frame in read_validated_frames(recording)
        if frame.pose is not None
    )
    occupancy_map, _ = build_map(frames, Config())
    return occupancy_map.get_occupied_points() / occupancy_map.resolution


def format_agreement(voxels, reference_voxels):
    """The fraction of each map's occupied voxels that have one of the other's among their 26 neighbours."""
    fractions = [
        np.mean(KDTree(targets).query(sources, p=np.inf)[0] < 1.5)
        for sources, targets in ((voxels, reference_voxels), (reference_voxels, voxels))
    ]
    return " / ".join(f"{100 * fraction:.1f} %" for fraction in fractions)


def evaluate_log(log, seed, directory):
    truth = read_truth(log)
    offset = CLOCK_DIFFERENCE if truth.stamps[0] > CLOCK_DIFFERENCE else -CLOCK_DIFFERENCE
    render_video(directory / "flight.mp4", truth, offset, seed)
    CAMERA.save(directory / "camera.yaml")
    recording = open_input(directory / "flight.mp4", directory / "camera.yaml", poses=log)
    estimate = recording.poses
    transform, position_error = fit_frame_transform(estimate.file.trajectory, truth)
    voxels = compute_voxels(recording, transform)
    exact = PoseSource(estimate.file, PoseConvention(parse_mount(MOUNT)), ClockModel(offset))
    true_poses = replace(exact, file=PoseFile("the truth", truth))
    mount_error = Rotation.from_matrix(estimate.convention.extrinsics[:3, :3].T @ parse_mount(MOUNT)[:3, :3])
    return (
        log.name,
        f"{1000 * (estimate.clock.offset - offset):+.0f} ms",
        f"{np.degrees(mount_error.magnitude()):.1f}°",
        f"{position_error:.2f} m",
        format_agreement(voxels, compute_voxels(replace(recording, poses=true_poses), np.eye(4))),
        format_agreement(voxels, compute_voxels(replace(recording, poses=exact), transform)),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        rows = [evaluate_log(Path(name), int(sys.argv[1]), Path(temporary_directory)) for name in sys.argv[2:]]
    columns = "Log", "Offset error", "Mount error", "Estimator's RMS error", "Within a voxel of: true poses"
    print_table((*columns, "the log's, with the true offset and mount"), rows)
