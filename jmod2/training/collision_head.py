"""The refiner's head for the probability of a collision at each point of the view, with its labels and loss.

One cell hardly shows a twig or a cable. This head adds up the weak evidence of all the cells that the vehicle spans.
"""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from jmod2.perception.collision_risk import COLLISION_RADIUS, RISK_DEPTHS, RISK_STRIDE
from jmod2.perception.inference import REFERENCE_FOCAL
from jmod2.perception.refiner_inputs import CELL_SIZE
from jmod2.perception.stereo.zncc_cost import PLANES
from jmod2.training.network import make_conv_block

WIDTH = 32
DILATIONS = 1, 3, 6
CELL_STRIDE = RISK_STRIDE // CELL_SIZE
MIN_PROBABILITY = 0.002  # below which the logarithm of a probability flattens
# A point between the two radii has no label, so the head spends nothing on the outlines of obvious obstacles.
CLEAR_RADIUS = 0.7  # m
INITIAL_LOGIT = -3.0
DENSITY_WINDOWS = 5, 3  # rays across, at the nearer and the farther half of the depths
DENSITY_WEIGHT = 2.0


def compute_plane_index(inverse_depth: Tensor, spacing: Tensor) -> Tensor:
    """`PlaneSpacing.to_index` for B×C×H×W maps, limited to the last plane."""
    knee, step = spacing[:, :, None, None, None].unbind(1)
    return ((1 + inverse_depth / knee).log() / step).clamp(max=PLANES - 1)


def compute_slab_probabilities(probabilities: Tensor, spacing: Tensor) -> Tensor:
    """From the cells' `probabilities`, that of a surface within `COLLISION_RADIUS` of each of `RISK_DEPTHS`."""
    probabilities = functional.avg_pool2d(probabilities, CELL_STRIDE)
    limits = spacing.new_tensor(np.array([RISK_DEPTHS + COLLISION_RADIUS, RISK_DEPTHS - COLLISION_RADIUS]))
    indices = compute_plane_index(1 / limits[None, :, :, None], spacing)
    far, near = (torch.arange(PLANES, device=spacing.device) + 0.5 - indices).clamp(0, 1).unbind(1)
    return ((far - near) @ probabilities.flatten(2)).unflatten(2, probabilities.shape[2:])


class CollisionHead(nn.Module):
    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.first = make_conv_block(feature_width + len(RISK_DEPTHS) + 1, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, 1, dilation, dilation, bias=False), nn.BatchNorm2d(WIDTH))
            for dilation in DILATIONS
        )
        self.last = nn.Conv2d(WIDTH, len(RISK_DEPTHS), 3, padding=1)

    def forward(self, features: Tensor, probabilities: Tensor, log_focal_ratio: Tensor, spacing: Tensor) -> Tensor:
        """The logits, on the grid of `features`. The other maps lie on the grid of the cells."""
        slabs = compute_slab_probabilities(probabilities, spacing)
        evidence = (1 + slabs / MIN_PROBABILITY).log() / 2
        focal = log_focal_ratio[:, :, ::CELL_STRIDE, ::CELL_STRIDE]
        hidden = self.first(torch.cat([features, evidence, 2 * focal], dim=1))
        for block in self.blocks:
            hidden = (hidden + block(hidden)).relu()
        return torch.add(self.last(hidden).float(), evidence) + INITIAL_LOGIT


def compute_collision_risk(logits: Tensor, probabilities: Tensor, spacing: Tensor) -> Tensor:
    """The head's probability, plus a multiple of the mean probability of a surface at that depth on the nearby rays.

    The head is better at cables and foliage, and the mean at twigs and mesh, whose evidence is spread evenly.
    """
    slabs = compute_slab_probabilities(probabilities, spacing)
    # A sharp surface becomes a hit. Its probability would swamp the mean.
    parts = (slabs * (1 - slabs)).split(len(RISK_DEPTHS) // len(DENSITY_WINDOWS), dim=1)
    densities = [
        functional.avg_pool2d(part, window, 1, window // 2, count_include_pad=False)
        for part, window in zip(parts, DENSITY_WINDOWS, strict=True)
    ]
    return logits.sigmoid() + DENSITY_WEIGHT * torch.cat(densities, dim=1)


def find_collisions(nearest_inverse_depth: Tensor, log_focal_ratio: Tensor, radius: float) -> Tensor:
    """Which points have a true surface within a cylinder of `radius` [m], from B×H×W cells and B focal lengths."""
    depths = 1 / nearest_inverse_depth.float().cpu().numpy().clip(1e-6)
    is_outside = np.abs(depths[:, None] - RISK_DEPTHS[:, None, None]) > radius
    slabs = is_outside.reshape(-1, *depths.shape[1:]).view(np.uint8)
    distances = torch.from_numpy(np.stack([cv2.distanceTransform(slab, cv2.DIST_L2, 3) for slab in slabs]))
    distances = functional.avg_pool2d(distances.clamp(max=1e4).view(is_outside.shape), CELL_STRIDE)
    focal_lengths = log_focal_ratio.float().cpu().exp() * REFERENCE_FOCAL / CELL_SIZE
    radii = radius * focal_lengths[:, None] / torch.from_numpy(RISK_DEPTHS)
    return (distances < radii[..., None, None]).to(nearest_inverse_depth.device)


def compute_collision_loss(logits: Tensor, nearest_inverse_depth: Tensor, log_focal_ratio: Tensor) -> Tensor:
    is_collision, is_close = (
        find_collisions(nearest_inverse_depth, log_focal_ratio, radius) for radius in (COLLISION_RADIUS, CLEAR_RADIUS)
    )
    return functional.binary_cross_entropy_with_logits(logits, is_collision.float(), (is_collision | ~is_close).float())
