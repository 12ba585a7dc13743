import json
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from jmod2.perception.inference import MODELS, open_model  # noqa: E402
from jmod2.perception.refiner_inputs import IMAGE_CHANNEL_COUNT, VOLUME_CHANNEL_COUNT, RefinerInputs  # noqa: E402
from jmod2.sim.textures import Textures  # noqa: E402
from jmod2.training.batches import BatchRequest, TrainingConfig  # noqa: E402
from jmod2.training.export import load_network  # noqa: E402
from jmod2.training.muon import orthogonalize_matrix  # noqa: E402
from jmod2.training.refiner import compute_filled_log_depth  # noqa: E402
from jmod2.training.refiner_dataset import SimulatedClips  # noqa: E402
from jmod2.training.tasks import RefinerTask  # noqa: E402
from jmod2.training.trainer import train  # noqa: E402

FORMAT_1_WEIGHTS = Path(__file__).with_name("refiner_format1.safetensors")


def make_inputs():
    rng = np.random.default_rng(0)
    features = rng.normal(0, 0.3, (1, 16, 48, 64)).astype(np.float32)
    image = rng.integers(100, 156, (1, IMAGE_CHANNEL_COUNT, 96, 128), np.uint8)
    volume = rng.normal(0, 0.3, (1, VOLUME_CHANNEL_COUNT, 24, 32)).astype(np.float32)
    return RefinerInputs(image, features, volume, np.array([[0.07, 0.09]], np.float32))


@pytest.fixture
def short_clips(monkeypatch):
    """Worlds of 8 samples, of which one validates."""
    for module in ("generate", "refiner_dataset"):
        monkeypatch.setattr(f"jmod2.training.{module}.SAMPLES_PER_WORLD", 8)
    monkeypatch.setattr("jmod2.training.refiner_dataset.VALIDATION_WORLD_COUNT", 1)
    monkeypatch.setattr("jmod2.training.refiner_dataset.INITIAL_WORLD_COUNT", 1)


def test_the_refiner_learns_from_rendered_clips(run_command, tmp_path, short_clips):
    options = "--steps", 24, "--batch", 4, "--rate", 0.02, "--every", 8, "--echo", 64, "--workers", 0
    run_command("train", "--network", "refiner", "--out", tmp_path, *options)
    history = json.loads((tmp_path / "history.json").read_text())
    assert history[-1]["loss"] < 0.9 * history[0]["loss"]
    maps, weights, _, collision = open_model(tmp_path / "refiner.onnx").run(None, make_inputs()._asdict())
    assert maps.shape == (1, 4, 48, 64)
    assert weights.shape == (1, 32, 24, 32)
    assert collision.shape == (1, 12, 12, 16)


def test_a_resumed_run_draws_the_same_batches(short_clips, monkeypatch):
    monkeypatch.setattr(SimulatedClips, "__getitem__", lambda _, number: [8 * number + torch.arange(8)])
    config = TrainingConfig(100, 4, 0.01, 0, echo=2, buffer=32)
    clips = SimulatedClips(Textures(), 0)
    uninterrupted, resumed = (
        [batch[0].tolist() for batch in clips.iterate_batches(BatchRequest(config, steps, 0, 1, 0, "cpu"))]
        for steps in (range(100), range(61, 100))
    )
    assert resumed == uninterrupted[61:]
    assert np.min(uninterrupted) >= 8, "The validation world is never trained on"


def test_an_exported_refiner_gives_the_outputs_of_its_weights(run_command, tmp_path):
    run_command("export", MODELS / "refiner.safetensors", "--out", tmp_path / "refiner.onnx")
    inputs = make_inputs()
    with torch.no_grad():
        expected = load_network(MODELS / "refiner.safetensors").eval()(*map(torch.from_numpy, inputs))
    maps, weights, *_ = open_model(tmp_path / "refiner.onnx").run(None, inputs._asdict())
    assert np.allclose(maps, expected.maps, rtol=0.01, atol=0.01)
    assert np.allclose(weights / weights.sum(1), expected.nearest_logits.softmax(1), atol=0.01)


def test_weights_of_format_1_give_the_outputs_of_their_release():
    inputs = RefinerInputs(*map(torch.from_numpy, make_inputs()))
    with torch.no_grad():
        maps = load_network(FORMAT_1_WEIGHTS).eval()(*inputs).maps
    maps[:, :1] -= compute_filled_log_depth(inputs.features)
    assert maps[0, :, 20, 30].tolist() == pytest.approx([0.133, 0.956, -1.958, -1.35], abs=0.02)


def test_weights_of_format_2_keep_their_outputs(tmp_path):
    from safetensors.torch import load_file, save_file

    weights = load_file(MODELS / "refiner.safetensors")
    save_file({name: value for name, value in weights.items() if "collision" not in name}, tmp_path / "2.safetensors")
    inputs = RefinerInputs(*map(torch.from_numpy, make_inputs()))
    with torch.no_grad():
        migrated, expected = (
            load_network(path).eval()(*inputs) for path in (tmp_path / "2.safetensors", MODELS / "refiner.safetensors")
        )
    assert torch.equal(migrated.maps, expected.maps)
    assert torch.equal(migrated.nearest_logits, expected.nearest_logits)


def test_a_checkpoint_and_clips_of_format_1_resume(tmp_path):
    from safetensors.torch import load_file

    for world in range(2):
        (directory := tmp_path / "clips" / f"0-{world:06}" / "clues").mkdir(parents=True)
        np.save(directory / "000000.npy", np.random.default_rng(world).random((18, 32, 32)).astype(np.float16))
    recipe = {"steps": 4, "batch": 2, "rate": 0.004, "seed": 0, "plain": False, "echo": 1}
    state = {"network": load_file(FORMAT_1_WEIGHTS), "optimiser": {}, "recipe": recipe, "history": [{"step": 2}]}
    torch.save(state, tmp_path / "checkpoint.pt")
    task = RefinerTask.from_directories([tmp_path / "clips"])
    assert next(train(task, tmp_path, TrainingConfig(**recipe), None, 1, 0))["step"] == 3
    # The new checkpoint holds the optimiser's state for the wider layers.
    assert next(train(task, tmp_path, TrainingConfig(**recipe), None, 1, 0))["step"] == 4


@pytest.mark.parametrize("shape", [(16, 144), (48, 32)])
def test_orthogonalization_brings_the_singular_values_near_one(shape):
    singular_values = torch.linalg.svdvals(orthogonalize_matrix(torch.randn(shape, generator=torch.manual_seed(0))))
    assert singular_values.tolist() == pytest.approx([0.93] * min(shape), abs=0.3)
