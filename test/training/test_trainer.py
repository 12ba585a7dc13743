import json
import os
import shutil
import subprocess
import sys
from datetime import timedelta

import cv2
import numpy as np
import onnxruntime
import pytest

torch = pytest.importorskip("torch")

from jmod2.io.inputs import open_recording  # noqa: E402
from jmod2.perception.pipeline import SHIPPED_MODEL  # noqa: E402
from jmod2.training.batches import TrainingConfig, _iterate_batches  # noqa: E402
from jmod2.training.dataset import FrameDataset  # noqa: E402
from jmod2.training.export import load_weights  # noqa: E402
from jmod2.training.network import ExportWrapper, JMod2  # noqa: E402
from jmod2.training.pseudo_labels import write_pseudo_labels  # noqa: E402
from jmod2.training.tasks import create_task  # noqa: E402
from jmod2.training.trainer import train  # noqa: E402
from support import HANG_TIMEOUT, find_free_port, write_recording  # noqa: E402


def test_training_learns_and_resumes_exactly(run_command, run_expecting_error, tmp_path, monkeypatch):
    monkeypatch.setattr("jmod2.training.trainer.write_onnx", lambda *_: None)  # The fine-tuning test runs its model.
    data, uninterrupted, broken = tmp_path / "data", tmp_path / "uninterrupted", tmp_path / "broken"
    run_command("dataset", "--out", data, "--worlds", 2, "--jobs", 1)
    options = "--steps", 30, "--batch", 4, "--rate", 0.02, "--every", 10, "--workers", 0, "--no-pretrained"
    run_command("train", data, "--out", uninterrupted, *options)
    next(train(create_task([data], "compact", False), broken, TrainingConfig(30, 4, 0.02, 0), None, 10, 0))
    assert "Repeat those options" in run_expecting_error("train", data, "--out", broken, "--steps", 31)
    run_command("train", data, "--out", broken, *options)
    history = json.loads((uninterrupted / "history.json").read_text())
    assert history[-1]["loss"] < history[0]["loss"]
    assert (uninterrupted / "jmod2.safetensors").read_bytes() == (broken / "jmod2.safetensors").read_bytes()


@pytest.mark.parametrize("echo", [1, 3])
def test_each_batch_serves_as_many_steps_as_its_echo_and_the_same_ones_after_resuming(echo):
    batches = [[torch.tensor(number)] for number in range(600)]
    uninterrupted, resumed = (
        [int(batch[0]) for batch in _iterate_batches(batches, range(first, 600), echo, 0, torch.device("cpu"))]
        for first in (0, 401)
    )
    assert (
        resumed == uninterrupted[401:]
        and max(uninterrupted) == 600 // echo - 1
        and set(np.bincount(uninterrupted)[50:150]) == {echo}
    )


def test_an_exported_model_gives_the_outputs_of_its_weights(run_command, views, tmp_path):
    network, image, weights = JMod2(), views[0][0][None, :160, :256].copy(), SHIPPED_MODEL.with_suffix(".safetensors")
    load_weights(network, weights)
    expected = ExportWrapper(network).eval()(torch.from_numpy(image))
    assert expected[3].shape == (1, 5, 8, 7) and SHIPPED_MODEL.stat().st_size < 10e6
    run_command("export", weights, "--out", tmp_path / "again.onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "again.onnx").run(None, {"image": image})
    assert all(np.allclose(a, b.detach(), rtol=0.03, atol=0.03) for a, b in zip(outputs, expected, strict=True))


@pytest.mark.parametrize("truth", [True, False])
def test_a_recording_is_labelled_by_its_depth_or_else_by_parallax(truth, views, recording, tmp_path):
    if not truth:
        shutil.rmtree(recording / "depth")
    write_pseudo_labels(open_recording(recording).frames, tmp_path / "worlds")
    frames = FrameDataset(sorted((tmp_path / "worlds").iterdir()))
    last, expected = frames[len(frames) - 1], cv2.resize(views[-1][1], (256, 160), None, 0, 0, cv2.INTER_NEAREST_EXACT)
    known = last.depth < 40
    assert len(frames) == 8 - (not truth) and known.mean() > 0.3 and last.find_obstacles()
    assert np.mean(np.abs(last.depth[known] / expected[known] - 1) < 0.25) > 0.9


def test_a_recording_with_neither_depth_nor_poses_is_refused(run_expecting_error, recording, tmp_path):
    assert "true depth, or poses" in run_expecting_error(
        "train", recording / "rgb", "--hfov", 80, "--out", tmp_path / "run"
    )


def test_two_processes_fine_tune_the_shipped_model_on_a_recording(views, tmp_path, run_command, monkeypatch, request):
    """The scene is at half its usual scale, which the shipped model cannot know. This process has rank 0."""
    recording = write_recording(tmp_path / "recording", [(image, depth / 2, pose) for image, depth, pose in views])
    # The variables that torchrun sets.
    environment = {"TORCHELASTIC_RUN_ID": "test", "WORLD_SIZE": 2, "RANK": 0, "LOCAL_RANK": 0}
    environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": find_free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr("jmod2.training.trainer.BARRIER_TIMEOUT", timedelta(seconds=HANG_TIMEOUT))
    options = "--out", tmp_path / "run", "--steps", 12, "--batch", 4, "--rate", 0.02, "--workers", 0
    command = [sys.executable, "-m", "jmod2", "train", *map(str, (recording, *options))]
    second_rank = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"RANK": "1", "LOCAL_RANK": "1"})
    request.addfinalizer(second_rank.kill)
    output = run_command("train", recording, *options) + second_rank.communicate(timeout=HANG_TIMEOUT)[0].decode()
    assert second_rank.returncode == 0
    errors = []
    for model in (SHIPPED_MODEL, tmp_path / "run" / "jmod2.onnx"):
        run_command(
            "eval", recording, "--single", "--correction", "none", "--model", model, "--out", tmp_path / "scores.json"
        )
        errors.append(json.loads((tmp_path / "scores.json").read_text())["mean"]["abs_rel"])
    assert output.count("Wrote") == 1
    assert errors[1] < 0.7 * errors[0]
    assert "8 frames" in run_command("depth", recording, "--model", model, "--out", tmp_path / "out")
