import json
import subprocess
import sys
from collections import defaultdict

import cv2
import numpy as np
import pytest

from bags import make_header, make_message, make_pose_fields, render_images, write_bag
from jmod2.visualization.rerun_target import RerunTarget, open_logger
from jmod2_planner import MovingObstacles, NavigationExecutive, OccupancyMap, PlannerConfig, Setpoint, State
from jmod2_planner.common.errors import OutputError
from support import make_camera_pose

rerun = pytest.importorskip("rerun")


@pytest.fixture(autouse=True)
def restore_environment(monkeypatch):
    monkeypatch.setattr("jmod2.visualization.rerun_target.RERUN_ENVIRONMENT", {})


def read_recording(file):
    """The times [s] and the values of each entity's components, in time order."""
    entries = defaultdict(list)
    for chunk in rerun.chunk.RrdReader(file).stream():
        if chunk.is_static:
            continue
        batch = chunk.to_record_batch()
        times = batch["time"].cast("int64").to_numpy() / 1e9
        for component, rows in batch.drop_columns("time").to_pydict().items():
            entries[chunk.entity_path, component] += [
                (time, values) for time, values in zip(times, rows, strict=True) if values is not None
            ]
    return {key: sorted(rows, key=lambda row: row[0]) for key, rows in entries.items()}


def get_final_voxels(recording):
    tiles = [rows[-1][1] for key, rows in recording.items() if "/map/" in key[0] and key[1] == "Points3D:positions"]
    return [voxel for tile in tiles for voxel in tile]


def assert_same_points(points, expected):
    assert sorted(np.round(points, 3).tolist()) == sorted(np.round(expected, 3).tolist())


def test_map_records_each_frame_and_the_saved_map(recording, views, tmp_path, run_command):
    run_command("map", recording, "--out", tmp_path / "map.bt", "--no-plot", "--rerun", tmp_path / "map.rrd")
    entries = read_recording(tmp_path / "map.rrd")
    assert_same_points(get_final_voxels(entries), OccupancyMap.load(tmp_path / "map.bt").get_occupied_points())
    times, translations = zip(*entries["/world/camera", "Transform3D:translation"], strict=True)
    assert times == pytest.approx(np.arange(len(views)) / 10)
    assert translations[-1][0] == pytest.approx(views[-1][2][:3, 3], abs=1e-5)
    png = np.uint8(entries["/world/camera/depth", "EncodedDepthImage:blob"][-1][1][0])
    bottom_row = cv2.imdecode(png, cv2.IMREAD_UNCHANGED)[-1] / 1000
    assert np.median(bottom_row) == pytest.approx(np.median(views[-1][1][-1]), rel=0.25)


def test_plan_records_the_map_and_the_path(tmp_path, run_command):
    occupancy_map = OccupancyMap()
    occupancy_map.insert(np.mgrid[3:4, -1:1:0.1, 0:4:0.1].reshape(3, -1).T, (0, 0, 2))
    occupancy_map.save(tmp_path / "map.bt")
    options = "--out", tmp_path / "path.csv", "--no-plot", "--rerun", tmp_path / "plan.rrd"
    run_command("plan", tmp_path / "map.bt", "--start", 0, 0, 2, "--goal", 6, 0, 2, *options)
    entries = read_recording(tmp_path / "plan.rrd")
    assert_same_points(get_final_voxels(entries), occupancy_map.get_occupied_points())
    expected = np.loadtxt(tmp_path / "path.csv", delimiter=",", skiprows=1)
    assert entries["/world/path", "LineStrips3D:strips"][0][1][0] == pytest.approx(expected, abs=1e-5)


def test_fly_records_every_transition_of_its_report(tmp_path, run_command, monkeypatch):
    monkeypatch.setattr("jmod2.sim.simulation.TIME_LIMIT", 0.7)
    monkeypatch.setattr("jmod2.evaluation.flight.should_plot", lambda *_: False)
    run_command("fly", "--world", "walls", "--out", tmp_path, "--rerun", tmp_path / "flight.rrd")
    entries = read_recording(tmp_path / "flight.rrd")
    (flight,) = json.loads((tmp_path / "flights.json").read_text())
    assert len(entries["/events", "TextLog:text"]) == len(flight["transitions"])
    assert entries["/state/executive", "StateChange:state"][-1][1] == [flight["transitions"][-1]["to_state"]]
    assert get_final_voxels(entries)


def make_trajectory_message(time, position):
    fields = make_pose_fields(make_camera_pose(position), "geometry_msgs/Vector3")
    transforms = [make_message("geometry_msgs/Transform", *fields)]
    duration = make_message("builtin_interfaces/Duration", 0, 0)
    point = make_message("trajectory_msgs/MultiDOFJointTrajectoryPoint", transforms, [], [], duration)
    return make_message("trajectory_msgs/MultiDOFJointTrajectory", make_header(time, "odom"), ["base_link"], [point])


def test_replay_records_the_flight_beside_the_replay(tmp_path, run_command):
    outputs = [
        (0.1, "/mav/status", make_message("std_msgs/String", "holding: no_path")),
        (0.1, "/mav/setpoint", make_trajectory_message(0.1, (1, 2, 3))),
        (0.1, "/mav/trajectory", make_trajectory_message(0.1, (4, 5, 6))),
        (0.3, "/mav/odom/reset", make_message("std_msgs/Empty")),
    ]
    bag = write_bag(tmp_path / "bag", render_images(3), other_entries=outputs)
    run_command("replay", bag, "--out", tmp_path, "--goal", 20, 0, 2, "--rerun", tmp_path / "replay.rrd")
    entries = read_recording(tmp_path / "replay.rrd")
    assert entries["/state/as_flown", "StateChange:state"] == [(pytest.approx(0.295, abs=1e-4), ["holding: no_path"])]
    assert entries["/world/as_flown/setpoint", "Points3D:positions"][0][1] == [[1, 2, 3]]
    assert entries["/world/as_flown/trajectory", "LineStrips3D:strips"][0][1] == [[[4, 5, 6]]]
    assert ["As flown: odometry reset"] in [text for _, text in entries["/events", "TextLog:text"]]
    assert len(entries["/image", "EncodedImage:blob"]) == 3


def test_a_track_is_shown_until_it_ends(tmp_path):
    executive = NavigationExecutive(PlannerConfig(), 0.2)
    track = MovingObstacles(1.0, [7], [(5, 0, 1)], [(0, 2, 0)], [(0.5, 0.5, 1)], [0.1], [0.1])
    with open_logger(RerunTarget(tmp_path / "tracks.rrd"), "fly") as logger:
        for tracks in (track, MovingObstacles.create_empty(2.0)):
            executive.update_moving_obstacles(tracks)
            logger.set_time(tracks.stamp)
            logger.log_control_step(executive, State((0, 0, 2), (0, 0, 0), 0), Setpoint(*np.zeros((3, 3)), 0))
    entries = read_recording(tmp_path / "tracks.rrd")
    assert entries["/world/tracks", "Boxes3D:centers"] == [(1, [[5, 0, 1]]), (2, [])]
    assert entries["/world/tracks", "Boxes3D:labels"][0][1] == ["#7 2.0 m/s"]


def test_a_failed_command_keeps_the_earlier_recording(tmp_path):
    (file := tmp_path / "flight.rrd").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), open_logger(RerunTarget(file), "fly"):
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_failed_write_is_an_error_and_does_not_block(tmp_path, monkeypatch):
    def fail_to_copy(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("shutil.copyfileobj", fail_to_copy)
    with pytest.raises(OutputError, match="No space"), open_logger(RerunTarget(tmp_path / "map.rrd"), "map") as logger:
        logger.log_markers("points", np.random.default_rng(0).random((100_000, 3)), (0, 0, 0))


def test_an_input_is_not_taken_for_the_recording(tmp_path, run_expecting_error):
    assert ".rrd" in run_expecting_error("replay", "--rerun", tmp_path / "flight.mcap", tmp_path)


def test_a_missing_sdk_names_the_extra(run_expecting_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "rerun", None)
    assert "[viz]" in run_expecting_error("fly", "--rerun")


def test_rerun_is_not_imported_without_the_option():
    code = (
        "import sys, jmod2.cli, jmod2.evaluation.batch_runner, jmod2.evaluation.offline_evaluation; print(*sys.modules)"
    )
    assert "rerun" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
