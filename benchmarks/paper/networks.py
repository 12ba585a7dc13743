"""The six networks of the paper's Table I, at compact size.

All learn depth by Eq. 1, with the sky as a far wall, and boxes by Eq. 2. `first_levels` are the precomputed outputs of
the encoder's frozen stages. Without them, a network runs its whole encoder.
"""

import math

import torch
from torch import nn
from torch.nn import functional

from jmod2.training.losses import (
    DETECTION_WEIGHT,
    SKY_LOG_DEPTH,
    compute_detection_loss,
    compute_mask_loss,
)
from jmod2.training.network import Encoder, JMod2, Output, make_conv_block, normalize_image

TYPICAL_LOG_DEPTH = math.log(6)
FROZEN_BLOCK_COUNT = 2  # of the six at stride 32


def resize_maps(maps, size):
    return functional.interpolate(maps, size, mode="bilinear")


def make_plain_block(inputs, outputs, size, stride=1):
    """A convolution and ReLU without batch normalisation, which is slow on large maps of few channels."""
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2), nn.ReLU(inplace=True))


def make_output(log_depth, obstacle=None, grid=None):
    """The outputs that flight reads. Sky is what lies near the far wall, and with no detector there are no boxes."""
    sky = 20 * (log_depth - SKY_LOG_DEPTH + 0.4)
    grid = log_depth.new_zeros((len(log_depth), 5, 8, 7)) if grid is None else grid
    return Output(log_depth, sky, -sky if obstacle is None else obstacle, grid)


class SplitEncoder(Encoder):
    """The product's encoder with its last stage split in two. Only the second part is trained."""

    def __init__(self):
        super().__init__()
        last_stage = self.stages.pop(3)
        self.stages.extend([last_stage[:FROZEN_BLOCK_COUNT], last_stage[FROZEN_BLOCK_COUNT:]])

    def forward(self, image, first_levels=()):
        *skips, _, deepest = super().forward(image, first_levels)
        return [*skips, deepest]

    @torch.no_grad()
    def run_frozen_stages(self, image):
        levels = [normalize_image(image)]
        for stage in self.stages[:-1]:
            levels.append(stage.eval()(levels[-1]))
        return levels[1:]


class Joint(JMod2):
    """The product's network without its masks, which the paper lacks."""

    def __init__(self):
        super().__init__()
        self.encoder = SplitEncoder()

    def forward(self, image):
        output = super().forward(image)
        return make_output(output.log_depth, grid=output.grid)

    def compute_loss(self, batch, first_levels, depth_loss):
        pyramid = self.compute_shared_features(batch.image, first_levels)
        detection_loss = compute_detection_loss(self.predict_grid(pyramid), batch.grid)
        return depth_loss(self.predict_maps(pyramid)[0]) + DETECTION_WEIGHT * detection_loss


class DetectorOnly(Joint):
    def compute_loss(self, batch, first_levels, depth_loss):
        grid = self.predict_grid(self.compute_shared_features(batch.image, first_levels))
        return DETECTION_WEIGHT * compute_detection_loss(grid, batch.grid)


class DepthOnly(Joint):
    def forward(self, image, first_levels=()):
        return make_output(self.predict_maps(self.compute_shared_features(image, first_levels))[0])

    def compute_loss(self, batch, first_levels, depth_loss):
        return depth_loss(self(batch.image, first_levels).log_depth)


class Eigen(nn.Module):
    """Eigen and Fergus: fully connected layers see the whole image, and two finer scales refine what they give."""

    size = 256, 160

    def __init__(self):
        super().__init__()
        self.encoder = SplitEncoder()
        self.coarse = nn.Sequential(
            make_conv_block(128, 16), nn.Flatten(), nn.Linear(640, 192), nn.ReLU(), nn.Linear(192, 8 * 10 * 16)
        )
        self.middle_image = make_conv_block(3, 16, 5, 4)
        self.middle = nn.Sequential(
            make_conv_block(24, 16, 3), make_conv_block(16, 16, 3), nn.Conv2d(16, 1, 3, padding=1)
        )
        self.fine_image = make_plain_block(3, 7, 3, 2)
        self.fine = nn.Sequential(make_plain_block(8, 8, 3), nn.Conv2d(8, 1, 3, padding=1))

    def forward(self, image, first_levels=()):
        colours = normalize_image(image)
        coarse = resize_maps(self.coarse(self.encoder(image, first_levels)[-1]).view(-1, 8, 10, 16), (40, 64))
        middle = resize_maps(
            self.middle(
                torch.cat([self.middle_image(colours), coarse], 1).contiguous(memory_format=torch.channels_last)
            ),
            (80, 128),
        )
        return make_output(
            (
                middle
                + self.fine(
                    torch.cat([self.fine_image(colours), middle], 1).contiguous(memory_format=torch.channels_last)
                )
            )[:, 0]
            + TYPICAL_LOG_DEPTH
        )


class FullMAE(nn.Module):
    """Cadena and others: a fully connected autoencoder of red, green, blue, depth and segmentation, each at 32×20.

    It learns with depth and segmentation withheld at random, and is tested without them.
    """

    size = 256, 160

    def __init__(self):
        super().__init__()
        self.encoders = nn.ModuleList(nn.Sequential(nn.Linear(640, 128), nn.ReLU()) for _ in range(5))
        self.shared = nn.Sequential(nn.Linear(640, 448), nn.BatchNorm1d(448), nn.ReLU(), nn.Linear(448, 640), nn.ReLU())
        self.decoders = nn.ModuleList(nn.Linear(128, 640) for _ in range(5))

    def reconstruct_inputs(self, colours, others):
        parts = torch.cat([colours, others], 1).flatten(2).unbind(1)
        codes = self.shared(torch.cat([encode(part) for encode, part in zip(self.encoders, parts, strict=True)], 1))
        parts = [decode(code) for decode, code in zip(self.decoders, codes.split(128, 1), strict=True)]
        colours, others = torch.stack(parts, 1).view(-1, 5, 20, 32).split([3, 2], 1)
        log_depth, obstacle = resize_maps(others, (80, 128)).unbind(1)
        return colours, make_output(log_depth + TYPICAL_LOG_DEPTH, obstacle)

    def forward(self, image):
        colours = functional.avg_pool2d(normalize_image(image), 8)
        return self.reconstruct_inputs(colours, torch.zeros_like(colours[:, :2]))[1]

    def compute_loss(self, batch, first_levels, depth_loss):
        colours = functional.avg_pool2d(normalize_image(batch.image), 8)
        log_depth = batch.log_depth.masked_fill(~batch.valid, SKY_LOG_DEPTH)
        others = torch.stack([log_depth - TYPICAL_LOG_DEPTH, batch.obstacle.float() - 0.5], 1)
        is_present = torch.rand((len(colours), 2, 1, 1), device=colours.device) < 0.25
        reconstruction, output = self.reconstruct_inputs(colours, functional.avg_pool2d(others, 4) * is_present)
        mask_loss = compute_mask_loss(output.obstacle, batch.obstacle)
        return depth_loss(output.log_depth) + mask_loss + 0.1 * functional.mse_loss(reconstruction, colours)


class JRN(nn.Module):
    """Jafari and others: three scales refine the depth of `eigen` together with the mask of an FCN-8s."""

    size = 256, 160

    def __init__(self, eigen):
        super().__init__()
        self.eigen = eigen
        self.encoder = SplitEncoder()
        self.scores = nn.ModuleList(nn.Conv2d(width, 1, 1) for width in (64, 96, 128))
        self.scales = nn.ModuleList(
            nn.Sequential(make_plain_block(2, 8, 3), nn.Conv2d(8, 2, 3, padding=1)) for _ in range(3)
        )

    def refine_outputs(self, image, log_depth, first_levels=()):
        """The FCN's own mask, and the refined output."""
        features = zip(self.scores, self.encoder(image, first_levels)[1:], strict=True)
        mask = sum(resize_maps(score(feature_map), (80, 128)) for score, feature_map in features)
        inputs = torch.stack([log_depth, mask[:, 0]], 3).detach().permute(0, 3, 1, 2)
        scales = [
            resize_maps(scale(functional.avg_pool2d(inputs, 2**k)), (80, 128)) for k, scale in enumerate(self.scales)
        ]
        return mask[:, 0], make_output(*(inputs + sum(scales)).unbind(1))

    def forward(self, image):
        return self.refine_outputs(image, self.eigen(image).log_depth)[1]

    def compute_loss(self, batch, first_levels, depth_loss):
        """The sum of Eigen's loss and JRN's. No gradient passes from JRN into Eigen."""
        log_depth = self.eigen(batch.image, first_levels).log_depth
        mask, output = self.refine_outputs(batch.image, log_depth, first_levels)
        mask_loss = compute_mask_loss(mask, batch.obstacle) + compute_mask_loss(output.obstacle, batch.obstacle)
        return depth_loss(log_depth) + depth_loss(output.log_depth) + mask_loss
