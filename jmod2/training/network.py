"""The compact J-MOD²: a shared encoder, a depth branch and a detector branch."""

import math
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from jmod2_planner.common.errors import ModelError

PRETRAINED = "timm/mobilenetv4_conv_small.e2400_r224_in1k"


class Output(NamedTuple):
    """Maps at the image's size or half of it, the masks as logits, and the detector's B×rows×columns×7 grid."""

    log_depth: Tensor
    sky: Tensor
    obstacle: Tensor
    grid: Tensor


def standardize_bytes(values: Tensor, mean: int, stddev: float) -> Tensor:
    """`(values - mean) / stddev`. It is exported as one operator, so that ONNX Runtime makes one pass and not three."""
    if not torch.onnx.is_in_onnx_export():
        return (values.float() - mean) / stddev
    inputs = values, torch.tensor(1 / stddev), torch.tensor(mean, dtype=torch.uint8)
    result: Tensor = torch.onnx.ops.symbolic("DequantizeLinear", inputs, dtype=torch.float32, shape=values.shape)
    return result


def normalize_image(image: Tensor) -> Tensor:
    return standardize_bytes(image.permute(0, 3, 1, 2), 115, 58)


def upsample_features(features: Tensor) -> Tensor:
    with torch.autocast(features.device.type, enabled=False):
        return functional.interpolate(features, scale_factor=2, mode="bilinear")


def activate_grid(cells: Tensor) -> Tensor:
    """A detector's raw outputs as its grid."""
    return torch.cat([cells[..., :5].sigmoid(), functional.softplus(cells[..., 5:] - 1)], dim=-1)


def load_imagenet_weights(name: str, file: Path | None) -> dict[str, Tensor]:
    """From a file, or else from the Hugging Face hub."""
    try:
        file = file or Path(hf_hub_download(name, "model.safetensors"))
    except OSError:
        raise ModelError(f"Cannot download {name}. Go online, or pass --encoder FILE or --no-pretrained.") from None
    try:
        return load_file(file) if file.suffix == ".safetensors" else dict(torch.load(file, "cpu"))
    except (SafetensorError, pickle.UnpicklingError, EOFError, RuntimeError, TypeError, KeyError, IndexError):
        raise ModelError(f"{file} does not hold weights. Use the .safetensors or .pth file of {name}.") from None


def make_conv_block(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1, relu: bool = True
) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), *[nn.ReLU(inplace=True)] * relu)


class _Bottleneck(nn.Module):
    """MobileNetV4's block: expand and project, with an optional depthwise convolution before and after expanding."""

    def __init__(
        self,
        inputs: int,
        hidden_width: int,
        outputs: int,
        input_kernel_size: int,
        hidden_kernel_size: int,
        stride: int = 1,
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(
                [make_conv_block(inputs, inputs, input_kernel_size, groups=inputs, relu=False)]
                if input_kernel_size
                else []
            ),
            make_conv_block(inputs, hidden_width),
            *(
                [make_conv_block(hidden_width, hidden_width, hidden_kernel_size, stride, hidden_width)]
                if hidden_kernel_size
                else []
            ),
            make_conv_block(hidden_width, outputs, relu=False),
        )
        self._residual = inputs == outputs and stride == 1

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = self.layers(features)
        return features + result if self._residual else result


class Encoder(nn.Module):
    """MobileNetV4-Conv-Small without its classifier. Gives features at strides 4, 8, 16 and 32."""

    def __init__(self) -> None:
        super().__init__()
        middle = [(64, 192, 96, 5, 5, 2), *[(96, 192, 96, 0, 3)] * 4, (96, 384, 96, 3, 0)]
        last = [(96, 576, 128, 3, 3, 2), (128, 512, 128, 5, 5), (128, 512, 128, 0, 5), (128, 384, 128, 0, 5)]
        self.stages = nn.ModuleList(
            [
                nn.Sequential(make_conv_block(3, 32, 3, 2), make_conv_block(32, 32, 3, 2), make_conv_block(32, 32)),
                nn.Sequential(make_conv_block(32, 96, 3, 2), make_conv_block(96, 64)),
                nn.Sequential(*(_Bottleneck(*shape) for shape in middle)),
                nn.Sequential(*(_Bottleneck(*shape) for shape in [*last, *[(128, 512, 128, 0, 3)] * 2])),
            ]
        )

    def forward(self, image: Tensor, first_levels: Sequence[Tensor] = ()) -> list[Tensor]:
        """`first_levels` are precomputed outputs of the first stages, which are then skipped."""
        pyramid = list(first_levels)
        features = pyramid[-1] if pyramid else normalize_image(image)
        for stage in list(self.stages)[len(pyramid) :]:
            features = stage(features)
            pyramid.append(features)
        return pyramid

    def load_pretrained(self, file: Path | None) -> None:
        weights = load_imagenet_weights(PRETRAINED, file)
        if "conv_stem.weight" not in weights or "blocks.3.5.pw_proj.conv.weight" not in weights:
            raise ModelError(f"{file} does not hold the weights of {PRETRAINED}.")
        names = [("conv_stem", "bn1")] + [
            (f"blocks.{s}.{b}.conv", f"blocks.{s}.{b}.bn1") for s in (0, 1) for b in (0, 1)
        ]
        parts = [
            f"blocks.{s}.{b}.{p}" for s in (2, 3) for b in range(6) for p in ("dw_start", "pw_exp", "dw_mid", "pw_proj")
        ]
        names += [(f"{part}.conv", f"{part}.bn") for part in parts if f"{part}.conv.weight" in weights]
        layers = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
        for layer, name in zip(layers, (name for pair in names for name in pair), strict=True):
            layer.load_state_dict({key: weights[f"{name}.{key}"] for key in layer.state_dict()})


class _Up(nn.Module):
    """Doubles the size, and joins the encoder's features of that size."""

    def __init__(self, inputs: int, skip: int, outputs: int, size: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(inputs, outputs, 1)
        self.skip = make_conv_block(skip, outputs, relu=False)
        self.mix = nn.Sequential(
            make_conv_block(outputs, outputs, size, groups=outputs), make_conv_block(outputs, outputs)
        )

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        joined = upsample_features(self.reduce(features)) + self.skip(skip)
        result: Tensor = joined + self.mix(joined)
        return result


class JMod2(nn.Module):
    """Takes B×H×W×3 RGB bytes, with sides that are multiples of 32."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.context = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(128, 128, 1), nn.ReLU(), nn.Conv2d(128, 128, 1))
        self.up = nn.ModuleList([_Up(128, 96, 96, 5), _Up(96, 64, 48, 3), _Up(48, 32, 24, 3)])
        self.maps = nn.Conv2d(24, 3 * 4, 3, padding=1, bias=False)
        self.detail = make_conv_block(96, 128, 3, 2)
        self.detector = nn.Sequential(_Bottleneck(128, 256, 128, 3, 5), make_conv_block(128, 128), nn.Conv2d(128, 7, 1))
        # The four pixels that each output unfolds into share their initial weights, to avoid a checkerboard.
        self.maps.weight.data = (0.005 * torch.randn(3, 24, 3, 3)).repeat_interleave(4, dim=0)

    def compute_shared_features(self, image: Tensor, first_levels: Sequence[Tensor] = ()) -> list[Tensor]:
        """The encoder's pyramid, with strides 16 and 32 decoded as far as both branches share them."""
        *skips, middle, deepest = self.encoder(image, first_levels)
        deepest = deepest + self.context(deepest)
        return [*skips, self.up[0](deepest, middle), deepest]

    def predict_maps(self, pyramid: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The depth branch: log depth, and the logits of sky and of obstacles."""
        features = self.up[2](self.up[1](pyramid[2], pyramid[1]), pyramid[0])
        log_depth, sky, obstacle = functional.pixel_shuffle(self.maps(features), 2).unbind(1)
        return log_depth + math.log(6), 4 * sky, 4 * obstacle

    def predict_grid(self, pyramid: Sequence[Tensor]) -> Tensor:
        """The detector branch."""
        return activate_grid(self.detector(pyramid[3] + self.detail(pyramid[2])).permute(0, 2, 3, 1))

    def forward(self, image: Tensor) -> Output:
        pyramid = self.compute_shared_features(image)
        return Output(*self.predict_maps(pyramid), self.predict_grid(pyramid))


class ExportWrapper(nn.Module):
    """The network with the outputs that perception reads."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        output = self.network(image)
        return output.log_depth.exp(), output.sky.sigmoid(), output.obstacle.sigmoid(), output.grid
