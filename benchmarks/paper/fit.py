"""Whether the published network fits a few images from random weights: fit.py WORLD, a data set's subdirectory."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import default_collate

from jmod2.training.dataset import FrameDataset
from jmod2.training.losses import PAPER_NOOBJ, DepthLoss, compute_detection_loss
from jmod2.training.vgg19_model import JMod2Vgg19

IMAGE_COUNT = 3
STEP_COUNT = 120

if __name__ == "__main__":
    torch.manual_seed(0)
    frames = FrameDataset([Path(sys.argv[1])])
    network = JMod2Vgg19().to(memory_format=torch.channels_last)
    batch = default_collate([frames.get_sample(index, np.random.default_rng(0)) for index in range(IMAGE_COUNT)])
    optimiser = torch.optim.Adam(network.parameters(), 1e-4, fused=True)
    for step in range(STEP_COUNT + 1):
        output = network(batch.image)
        depth_loss = DepthLoss.with_sky(batch)(torch.nn.functional.avg_pool2d(output.log_depth, 2))
        box_loss = compute_detection_loss(output.grid, batch.grid, PAPER_NOOBJ)
        if step % 20 == 0:
            print(f"Step {step}: Eq. 1 {depth_loss.item():.3f}, Eq. 2 {box_loss.item():.3f}", flush=True)
        optimiser.zero_grad()
        (depth_loss + box_loss).backward()
        optimiser.step()
