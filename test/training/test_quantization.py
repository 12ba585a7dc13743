import json
from collections import Counter

import numpy as np
import onnxruntime
import pytest

torch = pytest.importorskip("torch")

import onnx  # noqa: E402
from torch import nn  # noqa: E402

from jmod2.perception.inference import MODELS, open_model  # noqa: E402
from jmod2.sim.textures import Textures  # noqa: E402
from jmod2.training.export import export_module, load_network  # noqa: E402
from jmod2.training.generate import render_samples  # noqa: E402
from jmod2.training.network import ExportWrapper, make_conv_block, normalize_image, upsample_features  # noqa: E402
from jmod2.training.quantization import QuantizedNetwork  # noqa: E402
from jmod2.training.quantized_layers import ActivationQuantizer  # noqa: E402
from jmod2.training.refiner import DeployedRefiner  # noqa: E402


class SmallNetwork(nn.Module):
    """It has an image input, a float input of 6 channels, a sum, an upsampling, and outputs of unequal ranges."""

    def __init__(self):
        super().__init__()
        self.stem = make_conv_block(3, 8, 3, 2)
        self.side = make_conv_block(6, 8, relu=False)
        self.last = nn.Conv2d(8, 3, 3, padding=1)
        self.last.weight.data *= torch.tensor([1, 30, 0.03])[:, None, None, None]

    def forward(self, image, features):
        return self.last(upsample_features((self.stem(normalize_image(image)) + self.side(features)).relu()))


def count_optimized_operators(path, output_directory):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(output_directory / "optimized.onnx")
    onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


def test_the_exported_integers_compute_what_training_simulates(tmp_path):
    torch.manual_seed(0)
    network = SmallNetwork().eval()
    inputs = torch.randint(256, (1, 32, 48, 3), dtype=torch.uint8), torch.randn(1, 6, 16, 24)
    quantized = QuantizedNetwork(network, inputs)
    with torch.no_grad():
        for parameter in quantized.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        expected, simulated = network(*inputs), quantized(*inputs)
    path = tmp_path / "small.onnx"
    export_module(quantized.convert_for_export(), inputs, ["image", "features"], ["output"], None, {}, path)
    (output,) = open_model(path).run(None, {"image": inputs[0].numpy(), "features": inputs[1].numpy()})
    stddevs = expected.std((2, 3))
    assert ((simulated - expected).abs().mean((2, 3)) < 0.05 * stddevs).all()
    assert ((simulated - torch.from_numpy(output)).abs().mean((2, 3)) < 0.005 * stddevs).all()
    counts = count_optimized_operators(path, tmp_path)
    assert (counts["QLinearConv"], counts["QLinearAdd"]) == (3, 1)


def test_a_range_that_clips_is_widened_by_its_gradient():
    quantizer = ActivationQuantizer(0, 1)
    values = torch.tensor([0.5, 3.0], requires_grad=True)
    rounded = quantizer(values)
    assert rounded.tolist() == pytest.approx([0.5, 1], abs=0.003)
    rounded.sum().backward()
    assert values.grad.tolist() == [1, 0]
    assert quantizer.log_scale_change.grad > 0


@pytest.fixture(scope="module")
def samples():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("jmod2.training.generate.SAMPLES_PER_WORLD", 8)
        return render_samples(0, Textures(), 0)


def run_both_models(name, deploy, inputs):
    """The outputs of the shipped ONNX model, and those of its float weights."""
    session = open_model(MODELS / f"{name}.onnx")
    feed = {node.name: values for node, values in zip(session.get_inputs(), inputs, strict=True)}
    with torch.no_grad():
        expected = deploy(load_network(MODELS / f"{name}.safetensors")).eval()(*map(torch.from_numpy, inputs))
    return session.run(None, feed), [values.numpy() for values in expected]


def test_the_shipped_refiner_imitates_its_weights(samples):
    errors = []
    for image, *others in (sample[:4] for sample in samples):
        inputs = image[None], *(values[None].astype(np.float32) for values in others)
        actual, expected = run_both_models("refiner", DeployedRefiner, inputs)
        depth_error = np.abs(actual[0][:, 0] - expected[0][:, 0]).mean()
        risk_error = np.abs(np.log((actual[3] + 0.01) / (expected[3] + 0.01))).mean()
        errors.append([depth_error, np.abs(actual[1] - expected[1]).sum(1).mean(), risk_error])
    assert (np.mean(errors, axis=0) < (0.015, 0.08, 0.06)).all()


def test_the_shipped_network_imitates_its_weights(samples):
    images = [sample[0][None, :3].transpose(0, 2, 3, 1).copy() for sample in samples]
    errors = []
    for image in images:
        actual, expected = run_both_models("jmod2", ExportWrapper, [image])
        depth_errors = np.abs(np.log(actual[0] / expected[0]))[expected[1] < 0.5]
        errors.append([depth_errors.mean(), np.abs(actual[1] - expected[1]).mean()])
    assert (np.mean(errors, axis=0) < (0.05, 0.01)).all()


@pytest.mark.parametrize("name", ["jmod2", "refiner"])
def test_every_shipped_convolution_runs_in_integers(name, tmp_path):
    counts = count_optimized_operators(MODELS / f"{name}.onnx", tmp_path)
    assert counts["QLinearConv"] > 30
    assert not counts["Conv"] + counts["FusedConv"]


def test_the_command_quantises_a_model_and_keeps_its_weights(run_command, recording, tmp_path, monkeypatch):
    monkeypatch.setattr("jmod2.training.distillation.CALIBRATION_BATCH_SIZE", 4)
    weights_file = MODELS / "jmod2.safetensors"
    options = "--out", tmp_path / "run", "--steps", 2, "--batch", 2, "--workers", 0
    run_command("train", recording, "--quantize", "--start", weights_file, *options)
    assert 0 < json.loads((tmp_path / "run" / "history.json").read_text())[-1]["loss"] < 0.3
    assert count_optimized_operators(tmp_path / "run" / "jmod2.onnx", tmp_path)["QLinearConv"] > 30
    written, original = (load_network(path).state_dict() for path in (tmp_path / "run/jmod2.safetensors", weights_file))
    assert all(torch.equal(written[name], original[name]) for name in original)
    assert "8 frames" in run_command(
        "depth", recording, "--model", tmp_path / "run/jmod2.onnx", "--out", tmp_path / "d"
    )


def test_quantising_needs_weights(run_expecting_error, recording, tmp_path):
    assert "--start" in run_expecting_error("train", recording, "--quantize", "--out", tmp_path / "run")
