import numpy as np
import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import save_file  # noqa: E402

from jmod2 import Config, Error, Navigator, State  # noqa: E402
from jmod2.training.export import load_network, save_weights, write_onnx  # noqa: E402
from jmod2.training.vgg19_model import JMod2Vgg19  # noqa: E402
from support import CAMERA  # noqa: E402

VGG19_LAYERS = 0, 2, 5, 7, 10, 12, 14, 16, 19, 21, 23, 25, 28, 30, 32, 34


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return JMod2Vgg19()


def test_has_the_papers_size_and_outputs(network):
    with torch.no_grad():
        output = network(torch.zeros((1, 160, 256, 3), dtype=torch.uint8))
    assert output.log_depth.shape == (1, 160, 256) and output.grid.shape == (1, 5, 8, 7)
    assert sum(parameter.numel() for parameter in network.encoder.parameters()) == 20_024_384
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(34.6e6, abs=0.05e6)


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
def test_takes_imagenet_weights_under_torchvisions_names(network, suffix, tmp_path):
    weights, encoder = {"classifier.0.bias": torch.zeros(4096)}, JMod2Vgg19().encoder
    for index in VGG19_LAYERS:
        weights |= network.encoder.features[index].state_dict(prefix=f"features.{index}.")
    (torch.save if suffix == ".pth" else save_file)(weights, file := tmp_path / f"vgg19{suffix}")
    encoder.load_pretrained(file)
    assert torch.equal(encoder.features[34].weight, network.encoder.features[34].weight)
    file.write_text("not weights")
    with pytest.raises(Error, match="does not hold weights"):
        encoder.load_pretrained(file)


def test_exports_and_steers_like_the_compact_one(network, views, tmp_path):
    save_weights(network, tmp_path / "paper.safetensors")
    write_onnx(load_network(tmp_path / "paper.safetensors"), tmp_path / "paper.onnx")
    navigator = Navigator(CAMERA, Config(perception={"model": str(tmp_path / "paper.onnx")}))
    navigator.set_goal((30, 0, 2))
    for step, (image, _, pose) in enumerate(views[:3]):
        view = navigator.observe(image, pose, step / 10)
    navigator.step(State(pose[:3, 3], (0, 0, 0), 0), 0.25)
    assert np.isfinite(view.depth).mean() > 0.5 and navigator.status == "flying"
