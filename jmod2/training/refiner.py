"""The refiner: a small U-Net from perception's inputs to depth and a distribution over the nearest surface."""

from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from jmod2.perception.refiner_inputs import IMAGE_CHANNEL_COUNT, VOLUME_CHANNEL_COUNT, DepthFeatures, decode_level
from jmod2.perception.stereo.zncc_cost import PLANES
from jmod2.training.collision_head import CollisionHead, compute_collision_risk, compute_plane_index
from jmod2.training.network import make_conv_block, standardize_bytes, upsample_features

WIDTHS = 16, 32, 48, 64, 96  # channels at each level, from half the image's size down
EXTRA_BLOCK_COUNTS = 0, 1, 1, 2  # after each downsampling
HEAD_WIDTH = 48
MAX_LOGIT = 60.0  # so that exponentials and their sums fit a float32
FILLED = DepthFeatures._fields.index("filled")
LEVEL = DepthFeatures._fields.index("level")


class RefinerPrediction(NamedTuple):
    maps: Tensor  # log depth, and the logits of confidence, sky and obstacle, at half the image's size
    nearest_logits: Tensor  # over the planes, for each cell
    moving_logit: Tensor  # for each cell
    collision_logits: Tensor  # at each of `RISK_DEPTHS`, at an eighth of the image's size


def compute_plane_offsets(index: Tensor) -> Tensor:
    """By how many planes a surface at `index` lies in front of each plane."""
    return index - torch.arange(PLANES, device=index.device, dtype=index.dtype)[:, None, None]


def sum_channels(maps: Tensor) -> Tensor:
    """It is exported as a matrix product, which ONNX Runtime computes several times faster than a reduction."""
    if not torch.onnx.is_in_onnx_export():
        return maps.sum(1, keepdim=True)
    return (torch.ones(1, maps.shape[1]) @ maps.flatten(2)).unflatten(2, maps.shape[2:])


def compute_probabilities(logits: Tensor) -> Tensor:
    """The softmax over the planes. ONNX Runtime's own is slow, because it transposes its input."""
    weights = logits.clamp(-MAX_LOGIT, MAX_LOGIT).exp()
    return weights * sum_channels(weights).reciprocal()


def compute_filled_log_depth(features: Tensor) -> Tensor:
    level: Tensor = decode_level(features[:, LEVEL : LEVEL + 1])
    return features[:, FILLED : FILLED + 1] + level


def _make_projection(input_width: int, output_width: int, size: int = 1, stride: int = 1) -> nn.Module:
    """A branch that adds nothing until it is trained, so that weights of format 1 keep their behaviour."""
    normalization = nn.BatchNorm2d(output_width)
    nn.init.zeros_(normalization.weight)
    return nn.Sequential(nn.Conv2d(input_width, output_width, size, stride, size // 2, bias=False), normalization)


class Refiner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        steps = list(zip(WIDTHS, WIDTHS[1:], strict=False))
        self.first = make_conv_block(len(DepthFeatures._fields), WIDTHS[0])
        self.image_stem = nn.Sequential(
            nn.Conv2d(IMAGE_CHANNEL_COUNT, 16, 4, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()
        )
        self.image_to_pixels = _make_projection(16, WIDTHS[0])
        self.image_to_cells = _make_projection(16, WIDTHS[1], 3, 2)
        self.volume_stem = nn.Sequential(make_conv_block(VOLUME_CHANNEL_COUNT, 48), _make_projection(48, WIDTHS[1]))
        self.cell_block = _make_projection(WIDTHS[1], WIDTHS[1], 3)
        self.down = nn.ModuleList(
            nn.Sequential(
                make_conv_block(fine, coarse, 3, 2), *(make_conv_block(coarse, coarse, 3) for _ in range(extra))
            )
            for (fine, coarse), extra in zip(steps, EXTRA_BLOCK_COUNTS, strict=True)
        )
        self.context = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(WIDTHS[-1], WIDTHS[-1], 1))
        self.reduce = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in reversed(steps))
        self.up = nn.ModuleList([*(make_conv_block(fine, fine, 3) for fine in WIDTHS[-2:0:-1]), nn.Identity()])
        self.last = nn.Conv2d(WIDTHS[0], 8, 3, padding=1)
        self.last.weight.data *= 0.1
        self.cell_head = nn.Sequential(
            make_conv_block(WIDTHS[1], HEAD_WIDTH), make_conv_block(HEAD_WIDTH, HEAD_WIDTH, 3, groups=HEAD_WIDTH)
        )
        self.nearest_logits = nn.Conv2d(HEAD_WIDTH, PLANES, 1)
        self.cell_outputs = nn.Conv2d(HEAD_WIDTH, 8, 1)
        self.collision_head = CollisionHead(WIDTHS[1] + WIDTHS[2])

    def forward(self, image: Tensor, features: Tensor, volume: Tensor, spacing: Tensor) -> RefinerPrediction:
        image_features = self.image_stem(standardize_bytes(image, 128, 64))
        pixels = self.first(features)
        cells = (self.down[0](pixels) + self.image_to_cells(image_features) + self.volume_stem(volume)).relu()
        skips = [pixels, (cells + self.cell_block(cells)).relu()]
        for down in self.down[1:]:
            skips.append(down(skips[-1]))
        decoded = [skips[-1] + self.context(skips[-1])]
        for reduce, up, skip in zip(self.reduce, self.up, skips[-2::-1], strict=True):
            decoded.append(up(upsample_features(reduce(decoded[-1])) + skip))
        # In this order, ONNX Runtime fuses the sum and the ReLU into the convolution.
        pixels = (decoded[-1] + self.image_to_pixels(image_features)).relu()
        gates, change, logits = self.last(pixels).float().contiguous().split([4, 1, 3], dim=1)
        # Mostly it chooses among the depths that it was given, which holds on scenes unlike those that it learnt from.
        gates = (2 * gates - 1).clamp(-15, 15).exp()
        chosen = sum_channels(gates * features[:, 1:5]) / (1 + sum_channels(gates))
        log_depth = compute_filled_log_depth(features) + chosen + 0.3 * change
        nearest_logits, moving_logit = self._predict_cells(decoded[-2], volume, log_depth.detach(), spacing)
        probabilities = compute_probabilities(nearest_logits)
        coarse = torch.cat([functional.avg_pool2d(decoded[-2], 2), decoded[-3]], dim=1)
        collision_logits = self.collision_head(coarse, probabilities, volume[:, -1:], spacing)
        maps = torch.cat([log_depth, 3 * logits], dim=1)
        return RefinerPrediction(maps, nearest_logits, moving_logit, collision_logits)

    def _predict_cells(
        self, decoded: Tensor, volume: Tensor, log_depth: Tensor, spacing: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Learnt gates weigh each plane's correlations, and its distance from the estimated depth."""
        head = self.cell_head(decoded)
        outputs = 3 * self.cell_outputs(head).float().contiguous() + 1
        short, long, along_row, along_column, surface, occluded, sharpness, moving = outputs.split(1, dim=1)
        short_correlations = volume[:, :PLANES].contiguous()
        long_correlations = volume[:, PLANES : 2 * PLANES].contiguous()
        summed = short_correlations + long_correlations
        # A cable or a pole is faint in one cell, but has the same depth in its neighbours.
        evidence = short * short_correlations + long * long_correlations
        evidence = evidence + along_row * functional.avg_pool2d(summed, (1, 5), 1, (0, 2))
        evidence = evidence + along_column * functional.avg_pool2d(summed, (3, 1), 1, (1, 0))
        offsets = compute_plane_offsets(compute_plane_index(functional.max_pool2d(-log_depth, 2).exp(), spacing))
        distances = offsets.abs()
        prior = surface * distances.clamp(max=2) + occluded * offsets.clamp(0, 4) + 0.1 * sharpness * distances
        return 2 * self.nearest_logits(head).float().contiguous() + evidence - prior, moving - 5


class _UnrolledConvolution(nn.Module):
    """A 3×3 `layer` that computes two rows at once. ONNX Runtime is slow for a layer with few output channels."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.unrolled = nn.Conv2d(layer.in_channels, 2 * layer.out_channels, (4, 3), (2, 1), 1)
        kernels = [functional.pad(layer.weight.data, (0, 0, y, 1 - y)) for y in range(2)]
        assert layer.bias is not None
        self.unrolled.load_state_dict({"weight": torch.cat(kernels), "bias": layer.bias.repeat(2)})

    def forward(self, features: Tensor) -> Tensor:
        upper, lower = self.unrolled(features).chunk(2, dim=1)
        return torch.stack([upper, lower], dim=3).flatten(2, 3)


def unroll_last_layer(network: Refiner) -> Refiner:
    """An equivalent copy that is faster once exported."""
    network = deepcopy(network)
    network.add_module("last", _UnrolledConvolution(network.last))
    return network


class DeployedRefiner(nn.Module):
    """Gives the nearest surface's probabilities and the collision risk, in place of logits."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, features: Tensor, volume: Tensor, spacing: Tensor) -> tuple[Tensor, ...]:
        maps, logits, moving_logit, collision_logits = self.network(image, features, volume, spacing)
        probabilities = compute_probabilities(logits)
        return maps, probabilities, moving_logit, compute_collision_risk(collision_logits, probabilities, spacing)


def migrate_weights(weights: dict[str, Tensor], network: Refiner) -> dict[str, Tensor]:
    """An earlier format's `weights` inside `network`'s layers. Its outputs are unchanged, and the others untrained."""
    state = {name: value.clone() for name, value in network.state_dict().items()}
    for name, value in weights.items():
        if value.ndim > 1:
            state[name][: len(value)] = 0
        state[name][tuple(map(slice, value.shape))] = value
    return state
