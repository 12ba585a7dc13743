"""The refiner's batches: from files, or from a replay buffer that the simulator fills during training."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Subset, default_collate

from jmod2.perception.refiner_inputs import (
    IMAGE_CHANNEL_COUNT,
    VOLUME_CHANNEL_COUNT,
    ZERO_ERROR,
    DepthFeatures,
    decode_level,
)
from jmod2.perception.stereo.plane_sweep import PlaneSpacing
from jmod2.sim.textures import Textures
from jmod2.training.batches import BatchRequest
from jmod2.training.clips import Sample
from jmod2.training.generate import CLIP_WORLDS, FLIGHT_PERIOD, SAMPLES_PER_WORLD, render_samples

# The first worlds of a seed are never trained on. They include each of `CLIP_WORLDS`.
VALIDATION_WORLD_COUNT = math.ceil(len(CLIP_WORLDS) * FLIGHT_PERIOD / (FLIGHT_PERIOD - 1))
INITIAL_WORLD_COUNT = 30  # in the buffer before the first step, if it holds that many
PREFETCHED_WORLDS = 3  # by tensor worker


def _migrate_sample(maps: np.ndarray) -> Sample:
    """A sample of format 1 has no cost volume, no full-size image and no supersampled ground truth."""
    features = DepthFeatures(*maps[:-2])
    log_depth, obstacle = maps[-2:]
    height, width = log_depth.shape
    image = np.full((IMAGE_CHANNEL_COUNT, 2 * height, 2 * width), ZERO_ERROR, np.uint8)
    image[:3] = ((features.grey + 2) * 64).clip(0, 255).repeat(2, 0).repeat(2, 1)
    nearest = np.exp(-log_depth.reshape(height // 2, 2, width // 2, 2).min(axis=(1, 3)))
    volume = np.zeros((VOLUME_CHANNEL_COUNT, *nearest.shape), np.float16)
    spacing = np.array(PlaneSpacing.from_median(math.exp(-decode_level(features.level[0, 0]))), np.float32)
    return image, maps[:-2], volume, spacing, log_depth, obstacle.astype(np.uint8), nearest


class StoredClips:
    """The samples that `jmod2 dataset --clips` wrote of some worlds."""

    def __init__(self, directories: list[Path]) -> None:
        self._paths = [path for directory in directories for path in sorted(directory.glob("clues/*.np[yz]"))]

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[list[Tensor]]:
        return (list(default_collate([self._load_sample(path)])) for path in self._paths)

    def _load_sample(self, path: Path) -> Sample:
        content = np.load(path)
        return _migrate_sample(content) if path.suffix == ".npy" else tuple(content.values())

    def get_sample(self, index: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
        return tuple(map(torch.from_numpy, self._load_sample(self._paths[index])))


class SimulatedClips(Dataset[list[Tensor]]):
    """Each item holds one world's samples. The batches are seeded, so a resumed run repeats them."""

    def __init__(self, textures: Textures, seed: int) -> None:
        self._textures = textures
        self._seed = seed

    def __getitem__(self, number: int) -> list[Tensor]:
        return list(default_collate(render_samples(self._seed, self._textures, number)))

    def _render_worlds(self, numbers: range, workers: int) -> Iterator[list[Tensor]]:
        prefetch_count = PREFETCHED_WORLDS if workers else None
        return iter(DataLoader(Subset(self, numbers), None, num_workers=workers, prefetch_factor=prefetch_count))

    def render_validation_batches(self, workers: int) -> list[list[Tensor]]:
        return list(self._render_worlds(range(VALIDATION_WORLD_COUNT), workers))

    def iterate_batches(self, request: BatchRequest) -> Iterator[list[Tensor]]:
        """Draw from the newest worlds, which arrive at a rate that uses each sample `recipe.echo` times on average."""
        config = request.config
        batch_size = config.batch // request.rank_count
        capacity = config.buffer // SAMPLES_PER_WORLD

        def count_worlds(step: int) -> int:
            return min(INITIAL_WORLD_COUNT, capacity) + step * batch_size // (config.echo * SAMPLES_PER_WORLD)

        loaded_count = max(count_worlds(request.steps.start) - capacity, 0)
        numbers = range(VALIDATION_WORLD_COUNT + request.rank, 2**32, request.rank_count)
        worlds = self._render_worlds(numbers[loaded_count : count_worlds(request.steps.stop)], request.workers)
        buffer: list[Tensor] = []
        for step in request.steps:
            while loaded_count < count_worlds(step):
                world = next(worlds)
                buffer = buffer or [
                    tensor.new_empty((capacity, *tensor.shape), device=request.device) for tensor in world
                ]
                for stored, samples in zip(buffer, world, strict=True):
                    stored[loaded_count % capacity] = samples
                loaded_count += 1
            rng = np.random.default_rng([config.seed, step, 3, request.rank])
            indices = torch.from_numpy(rng.integers(min(loaded_count, capacity) * SAMPLES_PER_WORLD, size=batch_size))
            indices = indices.to(request.device)
            yield [stored.flatten(0, 1)[indices] for stored in buffer]
