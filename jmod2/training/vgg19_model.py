"""J-MOD² as published: VGG19, four up-convolutions and a detector of nine convolutions."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn

from jmod2.perception.depth_models import IMAGENET_NORMALIZATION
from jmod2.training.network import Output, activate_grid, load_imagenet_weights
from jmod2_planner.common.errors import ModelError

PRETRAINED = "timm/vgg19.tv_in1k"
STAGES = (64, 2), (128, 2), (256, 4), (512, 4), (512, 4)


def _make_convolutions(*widths: int) -> list[nn.Module]:
    pairs = zip(widths, widths[1:], strict=False)
    return [layer for inputs, outputs in pairs for layer in (nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU())]


class VGG19(nn.Module):
    """Without its last pooling and its classifier, so at stride 16. Layers are named as in torchvision and timm."""

    def __init__(self) -> None:
        super().__init__()
        layers = list[nn.Module]()
        inputs = 3
        for width, count in STAGES:
            layers = [*layers, *_make_convolutions(inputs, *[width] * count), nn.MaxPool2d(2)]
            inputs = width
        self.features = nn.Sequential(*layers[:-1])
        for layer in self.features:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)

    def load_pretrained(self, file: Path | None) -> None:
        weights = load_imagenet_weights(PRETRAINED, file)
        try:
            self.load_state_dict({name: weights[name] for name in self.state_dict()})
        except (KeyError, RuntimeError):
            raise ModelError(f"{file} does not hold VGG19 as torchvision or {PRETRAINED} saves it.") from None


class JMod2Vgg19(nn.Module):
    """Takes B×H×W×3 RGB bytes. Its detector is tied to images of 256×160."""

    size = 256, 160

    def __init__(self) -> None:
        super().__init__()
        self.encoder = VGG19()
        widths = 512, 128, 64, 32, 16
        self.up = nn.Sequential(
            *(
                nn.Sequential(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1), nn.PReLU(outputs))
                for inputs, outputs in zip(widths, widths[1:], strict=False)
            )
        )
        self.depth = nn.Conv2d(16, 1, 5, padding=2)
        self.cells = nn.Sequential(*_make_convolutions(*[512] * 6, 280))
        self.detector = nn.Sequential(*_make_convolutions(160, 160, 40, 1)[:-1])
        # The paper has no masks, and flight needs them. No gradient passes from them to the depth branch.
        self.masks = nn.Conv2d(16, 2, 5, 2, 2)
        for layer in (*self.cells, *self.detector):
            if isinstance(layer, nn.Conv2d):
                nn.init.xavier_uniform_(layer.weight)

    def forward(self, image: Tensor) -> Output:
        mean, deviation = 255 * torch.tensor(IMAGENET_NORMALIZATION, device=image.device)
        features = self.encoder.features(((image - mean) / deviation).permute(0, 3, 1, 2))
        fine = self.up(features)
        # The 10×16×280 numbers are read again as 40 cells × 7 outputs × 160 channels.
        cells = self.cells(features).permute(0, 2, 3, 1).reshape(-1, 40, 7, 160).permute(0, 3, 1, 2)
        sky, obstacle = self.masks(fine.detach()).unbind(1)
        grid = activate_grid(self.detector(cells).reshape(-1, 5, 8, 7))
        return Output(self.depth(fine)[:, 0] + math.log(6), sky, obstacle, grid)
