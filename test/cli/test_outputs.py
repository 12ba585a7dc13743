import os
import shutil
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest

from jmod2.perception.inference import SHIPPED_MODEL
from jmod2.visualization import depth_visualization
from jmod2_planner import OccupancyMap

PLAN = "plan post.bt --start 0 0 2 --goal 5 0 2"
DEPTH = "depth photos --hfov 80"
LOCATE = "locate photos --hfov 80 --reference recording/depth/000000.png"


def read_tree(directory="."):
    return {str(path): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


@pytest.fixture(autouse=True)
def input_files(recording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for index, path in enumerate(sorted((recording / "rgb").iterdir())[:3]):
        cv2.imwrite(f"photos/{index}.png", cv2.imread(path))
    occupancy_map = OccupancyMap()
    occupancy_map.insert([[9.1, 0.1, 2.1]], (0, 0, 2))
    occupancy_map.save("post.bt")
    Path("config.yaml").write_text("perception: {model: model.onnx}")
    shutil.copy(SHIPPED_MODEL, "model.onnx")
    Path("weights.safetensors").write_text("weights")


@pytest.mark.parametrize(
    "command",
    [
        f"{PLAN} --out post.bt",
        f"{PLAN} --out missing/../post.bt",
        f"{PLAN} --config config.yaml --out config.yaml",
        f"{DEPTH} --out photos",
        "depth recording/rgb --hfov 80 --out recording",
        "eval recording --out recording/poses.txt",
        "eval . --out recording/depth/000003.png",
        "eval recording --config config.yaml --out model.onnx",
        "eval recording --compare model.onnx --out model.onnx",
        "export weights.safetensors --out weights.safetensors",
        "dataset --worlds 1 --textures photos --out photos",
    ],
)
def test_refuses_an_output_that_is_an_input(run_expecting_error, command):
    expected = read_tree()
    assert "would replace" in run_expecting_error(*command.split())
    assert read_tree() == expected


@pytest.mark.parametrize("make_link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("command", "output", "input_path"),
    [
        (f"{PLAN} --out out/path.csv", "path.csv", "post.bt"),
        ("map recording --out out/map.bt", "map.bt", "recording/camera.yaml"),
        (f"{DEPTH} --out out", "obstacles.jsonl", "photos/2.png"),
        (f"{LOCATE} --out out", "objects.mp4", "recording/depth/000000.png"),
        ("fly --config config.yaml --out out", "flight-0.mp4", "config.yaml"),
    ],
)
def test_refuses_an_output_that_is_a_link_to_an_input(run_expecting_error, make_link, command, output, input_path):
    Path("out").mkdir()
    make_link(Path(input_path).resolve(), Path("out") / output)
    expected = read_tree()
    assert f"would replace the input {input_path}" in run_expecting_error(*command.split())
    assert read_tree() == expected


def test_depth_refuses_to_replace_frames_that_it_did_not_write(run_expecting_error):
    Path("out/depth").mkdir(parents=True)
    Path("out/depth/1.png").write_text("true depth")
    assert "did not write" in run_expecting_error(*DEPTH.split(), "--out", "out")
    assert read_tree("out") == {"out/depth/1.png": b"true depth"}


def test_depth_replaces_a_result_without_a_manifest(run_command):
    run_command(*DEPTH.split(), "--out", "out")
    Path("out/.jmod2-depth.json").unlink()
    assert "3 frames" in run_command(*DEPTH.split(), "--out", "out")


def test_a_shorter_run_removes_only_its_own_unmodified_frames(run_command):
    run_command(*DEPTH.split(), "--out", "photos/out")
    for name in ("depth/notes.png", "preview/2.jpg"):
        Path("photos/out", name).write_text("the user's")
    Path("photos/1.png").unlink()
    Path("photos/2.png").unlink()
    run_command(*DEPTH.split(), "--out", "photos/out", "--no-previews")
    assert list_names("photos/out/depth") == ["0.png", "notes.png"]
    assert list_names("photos/out/preview") == ["2.jpg"]


def test_locate_without_a_video_removes_the_stale_one(run_command):
    run_command(*LOCATE.split(), "--out", "out")
    assert Path("out/objects.mp4").exists()
    run_command(*LOCATE.split(), "--out", "out", "--no-film")
    assert not Path("out/objects.mp4").exists()


@pytest.mark.parametrize("command", [DEPTH, LOCATE])
def test_a_failed_run_leaves_the_earlier_result(run_command, run_expecting_error, command):
    run_command(*command.split(), "--out", "out")
    expected = read_tree("out")
    shutil.move("photos/2.png", "photos/0.png")
    Path("photos/2.png").write_text("damaged")
    assert "damaged" in run_expecting_error(*command.split(), "--out", "out")
    assert read_tree("out") == expected


def test_a_terminated_run_leaves_no_file(run_command, monkeypatch):
    monkeypatch.setattr(depth_visualization, "draw_preview", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit):
        run_command(*DEPTH.split(), "--out", "out")
    assert read_tree("out") == {}


def test_plan_writes_only_the_waypoints_to_stdout(run_command):
    assert run_command(*PLAN.split(), "--out", "/dev/stdout") == "x,y,z\n0.0,0.0,2.0\n5.0,0.0,2.0\n"


def test_plan_obeys_the_geofence_of_the_config_file(run_expecting_error):
    Path("fence.yaml").write_text("planner: {geofence: [-1, -1, 4, 1]}")
    assert "outside the geofence" in run_expecting_error(*PLAN.split(), "--config", "fence.yaml", "--out", "path.csv")


def test_black_frames_do_not_replace_a_map(run_expecting_error):
    for path in Path("recording/rgb").iterdir():
        cv2.imwrite(path, np.zeros_like(cv2.imread(path)))
    expected = Path("post.bt").read_bytes()
    assert "is empty" in run_expecting_error("map", "recording", "--out", "post.bt")
    assert Path("post.bt").read_bytes() == expected


def test_train_refuses_to_replace_the_weights_that_it_starts_from(run_expecting_error):
    pytest.importorskip("torch")
    for world in ("data/0", "data/1"):
        shutil.copytree("recording", world)
        Path(world, "mask").mkdir()
    Path("out").mkdir()
    weights_file = shutil.copy(SHIPPED_MODEL.with_suffix(".safetensors"), "out")
    assert "would replace the input" in run_expecting_error("train", "data", "--start", weights_file, "--out", "out")
