import json
import os
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from jmod2.cli import DEFAULT_ENVIRONMENT
from jmod2.evaluation import batch_runner
from jmod2.evaluation.flight import FlightLogger
from jmod2.evaluation.metrics import compute_depth_metrics
from jmod2.geometry.rectifier import Rectifier
from jmod2.io.images import read_depth
from jmod2.io.inputs import open_recording
from jmod2.sim.evaluation_worlds import WORLD_GENERATORS, make_world
from jmod2.sim.faults import FAULTS
from jmod2.sim.simulation import Simulation
from jmod2_planner import OccupancyMap
from support import CAMERA


def test_fly_arrives_and_writes_a_report_a_plot_and_a_video(run_command, tmp_path):
    assert "Arrived   2 of 2" in run_command("fly", "--runs", 2, "--seed", 503, "--max-speed", 5, "--out", tmp_path)
    flights = json.loads((tmp_path / "flights.json").read_text())
    assert [(flight["seed"], flight["outcome"]) for flight in flights] == [(503, "arrived"), (504, "arrived")]
    for flight in flights:
        assert 12 < flight["seconds"] < 30
        assert flight["top_speed"] < 5.6
        assert flight["transitions"][0]["event"] == "mission_started"
    assert cv2.imread(tmp_path / "flight-503.png").std() > 20
    assert open_recording(tmp_path / "flight-503.mp4").frame_count == pytest.approx(10 * flights[0]["seconds"], abs=2)


def test_fly_removes_the_stale_plot_and_video_of_a_seed_that_it_flies(run_command, tmp_path, monkeypatch):
    def report_outcomes(scenarios, *_):
        for scenario, outcome in zip(scenarios, ("arrived", "arrived", "crashed"), strict=True):
            simulation = Simulation(scenario)
            simulation.track.append(simulation.track[-1])
            simulation.outcome = outcome
            yield FlightLogger(simulation).make_result()

    monkeypatch.setattr(batch_runner, "run_flights", report_outcomes)
    for seed in range(4):
        (tmp_path / f"flight-{seed}.png").touch()
        (tmp_path / f"flight-{seed}.mp4").touch()
    run_command("fly", "--runs", 3, "--out", tmp_path)
    assert sorted(path.stem for path in tmp_path.glob("*.png")) == ["flight-0", "flight-2", "flight-3"]
    assert sorted(path.stem for path in tmp_path.glob("*.mp4")) == ["flight-0", "flight-3"]


def test_depth_writes_millimetres_on_the_inputs_grid(run_command, recording, views, tmp_path):
    run_command("depth", recording, "--out", tmp_path / "out")
    assert compute_depth_metrics(read_depth(tmp_path / "out" / "depth" / "000007.png"), views[7][1])["delta1"] > 0.85
    lines = [json.loads(line) for line in (tmp_path / "out" / "obstacles.jsonl").read_text().splitlines()]
    assert [line["frame"] for line in lines] == [f"{index:06}" for index in range(8)]
    assert set(lines[7]["obstacles"][0]) == {"box", "score", "distance", "variance", "min_distance", "id", "velocity"}
    assert len(list((tmp_path / "out" / "preview").iterdir())) == 8


def test_eval_scores_motion_above_single_images(run_command, recording):
    motion_delta1, single_image_delta1 = (
        float(run_command("eval", recording, *flags).splitlines()[-1].split()[2]) for flags in ([], ["--single"])
    )
    assert motion_delta1 > max(single_image_delta1, 0.8)


def test_plans_a_path_through_the_map_of_a_recording(run_command, recording, tmp_path):
    run_command("map", recording, "--out", tmp_path / "forest.bt", "--out", tmp_path / "forest.ply")
    occupied = OccupancyMap.load(tmp_path / "forest.bt").get_occupied_points()
    world = make_world("forest", 500)
    assert len(occupied) > 1000
    assert np.median([world.compute_distance(point) for point in occupied[::20]]) < 0.2
    output = run_command(
        "plan", tmp_path / "forest.bt", "--start", -2, 0, 1.5, "--goal", 20, 0, 3, "--out", tmp_path / "path.csv"
    )
    lines = (tmp_path / "path.csv").read_text().splitlines()
    assert (lines[0], lines[1], lines[-1]) == ("x,y,z", "-2.0,0.0,1.5", "20.0,0.0,3.0")
    assert "unknown space" in output
    for name in ("forest.bt.png", "path.csv.png"):
        assert cv2.imread(tmp_path / name).std() > 20
    header, _, body = (tmp_path / "forest.ply").read_bytes().partition(b"end_header\n")
    assert f"element vertex {len(occupied)}\n" in header.decode()
    assert sorted(np.frombuffer(body, "3<f8,3u1")["f0"].round(3).tolist()) == sorted(occupied.round(3).tolist())


def test_eval_leaves_out_the_cropped_border_and_prints_its_coverage(run_command, recording, tmp_path):
    camera = replace(CAMERA, distortion=(-0.15, 0, 0, 0))
    camera.save(recording / "camera.yaml")
    rectifier = Rectifier(camera)
    is_in_view = rectifier.restore_map(np.ones(rectifier.camera.size[::-1], np.uint8)) > 0
    for path in sorted((recording / "rgb").iterdir())[1:]:
        path.unlink()
    results = []
    for border_depth in (1000, 30_000):
        cv2.imwrite(recording / "depth/000000.png", np.where(is_in_view, 5000, border_depth).astype(np.uint16))
        results.append(run_command("eval", recording, "--single"))
    assert results[0] == results[1]
    assert float(results[0].split()[-1]) == pytest.approx(is_in_view.mean(), abs=1e-3)
    assert is_in_view.mean() < 0.97


def test_depth_says_when_frames_have_no_parallax(run_command, recording, tmp_path, caplog):
    (recording / "poses.txt").write_text("".join(f"{index / 10} 0 0 0 0 0 0 1\n" for index in range(8)))
    run_command("depth", recording, "--out", tmp_path / "out", "--no-previews")
    assert "8 of 8 frames with poses have no parallax" in caplog.text


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("depth bad.jpg --out o", "bad.jpg is damaged"),
        ("depth bad.mp4 --out o", "bad.mp4 is damaged"),
        ("depth bad.bag --out o", "bad.bag is damaged"),
        ("depth gone --out o", "gone does not exist"),
        ("depth recording --out recording", "would replace"),
        ("depth recording --camera bad.yaml --out o", "not a calibration"),
        ("depth recording --hfov 200 --out o", "between 0 and 180"),
        ("depth recording --out bad.jpg", "Cannot write"),
        ("map recording/rgb --hfov 80 --out o.bt", "no camera poses"),
        ("map recording --out o.obj", ".bt or .ply"),
        ("depth recording --mount 0,0,0 --out o", "x y z roll pitch yaw"),
        ("depth recording --mount auto --pose-frame optical --out o", "--pose-frame flu or frd"),
        ("depth recording --clock-offset soon --out o", "--clock-offset"),
        ("depth recording/rgb --hfov 80 --invert-poses --out o", "has no poses"),
        ("fly --config bad.yaml", "Did you mean 'padding'"),
        ("fly --world forrest", "Did you mean 'forest'"),
        ("fly --max-speed fast", "'max_speed' is 'fast'"),
        ("fly --runz 3", "--runs"),
        ("plan bad.bt --start 0 0 2 --goal 9 0 2 --out o.csv", "not an OctoMap file"),
        ("plan post.bt --start 0 0 2 --goal 9.1 0.1 2.1 --out o.csv", "inside an obstacle"),
    ],
)
def test_invalid_input_gets_an_error_that_names_the_cause(
    run_expecting_error, recording, monkeypatch, tmp_path, command, expected_message
):
    monkeypatch.chdir(tmp_path)
    for suffix in ("jpg", "mp4", "bag", "yaml", "bt"):
        (tmp_path / f"bad.{suffix}").write_text("planner: {pading: 1}")
    occupancy_map = OccupancyMap()
    occupancy_map.insert([[9.1, 0.1, 2.1]], (0, 0, 2))
    occupancy_map.save("post.bt")
    assert expected_message in run_expecting_error(*command.split())


def test_the_command_suppresses_ffmpeg_log_messages(tmp_path):
    (tmp_path / "bad.mp4").write_text("not a video")
    environment = {name: value for name, value in os.environ.items() if name not in DEFAULT_ENVIRONMENT}
    command = [sys.executable, "-m", "jmod2", "depth", "bad.mp4", "--out", "out"]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.stderr == "bad.mp4 is damaged, or is not an image, a video or a bag.\n"


def test_help_names_every_world_and_fault(run_command):
    text = run_command("fly", "--help")
    assert all(name in text for name in (*WORLD_GENERATORS, *FAULTS))


def test_help_loads_no_heavy_library():
    script = "import sys, jmod2.cli; jmod2.cli.main(['--help']); print({'numpy', 'numba', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")


def test_onnx_runtimes_telemetry_is_disabled_by_default():
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", "import os, jmod2; print(os.environ['ORT_DISABLE_TELEMETRY'])"]
    assert subprocess.check_output(command, env=environment, text=True) == "1\n"
