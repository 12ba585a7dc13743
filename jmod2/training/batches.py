"""The configuration of a training run, and its seeded batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Subset, default_collate

WARM_UP_STEPS = 200
ECHO_GAP = 25  # new batches before one is repeated


@dataclass(frozen=True)
class TrainingConfig:
    """All that determines the result. A run resumes only with the same values. Checkpoints store these names."""

    steps: int
    batch: int
    rate: float
    seed: int
    plain: bool = False  # Adam at a constant rate, as in the paper
    echo: int = 1  # how many steps use each batch
    buffer: int = 0  # samples in the replay buffer, if they are rendered during training
    quantize: bool = False

    def compute_learning_rate(self, step: int) -> float:
        return (
            self.rate if self.plain else self.rate * min((step + 1) / WARM_UP_STEPS, 1, 1.5 * (1 - step / self.steps))
        )


class Samples(Protocol):
    def __len__(self) -> int: ...

    def get_sample(self, index: int, rng: np.random.Generator) -> tuple[Tensor, ...]: ...


class _Batches(Dataset[list[Tensor]]):
    """Each batch follows from the seed and its number alone, so a resumed run sees the same data."""

    def __init__(self, frames: Samples, config: TrainingConfig, rank: int, rank_count: int) -> None:
        self._frames = frames
        self._config = config
        self._rank = rank
        self._rank_count = rank_count

    def __getitem__(self, number: int) -> list[Tensor]:
        config = self._config
        rng = np.random.default_rng([self._config.seed, number, 0, self._rank])
        epoch, first = divmod(number * config.batch, len(self._frames))
        order = np.random.default_rng([config.seed, epoch, 1]).permutation(len(self._frames))
        sample_indices = order.take(range(first + self._rank, first + config.batch, self._rank_count), mode="wrap")
        batch: list[Tensor] = default_collate([self._frames.get_sample(index, rng) for index in sample_indices])
        return batch


def _iterate_batches(
    batches: _Batches, steps: range, echo: int, workers: int, device: torch.device
) -> Iterator[list[Tensor]]:
    """Each step's batch. A GPU consumes batches faster than they are loaded, so each is used `echo` times."""
    batch_numbers = [max(step // echo - step % echo * ECHO_GAP, step // echo % ECHO_GAP) for step in steps]
    last_use = {number: position for position, number in enumerate(batch_numbers)}
    cache = {}
    loader = iter(
        DataLoader(Subset(batches, list(last_use)), None, num_workers=workers, pin_memory=device.type != "cpu")
    )
    for position, number in enumerate(batch_numbers):
        if number not in cache:
            cache[number] = [tensor.to(device, non_blocking=True) for tensor in next(loader)]
        yield cache.pop(number) if position == last_use[number] else cache[number]


class BatchRequest(NamedTuple):
    """The batches that one process needs."""

    config: TrainingConfig
    steps: range
    rank: int
    rank_count: int
    workers: int
    device: torch.device


class BatchSource(Protocol):
    def iterate_batches(self, request: BatchRequest) -> Iterator[list[Tensor]]: ...


class StoredBatches(NamedTuple):
    samples: Samples

    def iterate_batches(self, request: BatchRequest) -> Iterator[list[Tensor]]:
        batches = _Batches(self.samples, request.config, request.rank, request.rank_count)
        return _iterate_batches(batches, request.steps, request.config.echo, request.workers, request.device)
