"""Seeded, resumable training, with validation on held-out worlds."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from jmod2.training.batches import BatchRequest, TrainingConfig
from jmod2.training.export import load_weights, restore_weights, save_weights, write_onnx
from jmod2.training.tasks import TrainingTask
from jmod2_planner.common.errors import ConfigurationError
from jmod2_planner.common.file_io import replace_atomically, write_file

# The other processes wait while rank 0 labels recordings or validates.
BARRIER_TIMEOUT = timedelta(hours=12)


@contextmanager
def join_process_group() -> Iterator[bool]:
    """Join the other processes that `torchrun` started, if it did. Yields whether this one has rank 0."""
    if not distributed.is_torchelastic_launched():
        yield True
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo", timeout=BARRIER_TIMEOUT)
    try:
        yield distributed.get_rank() == 0
    finally:
        distributed.destroy_process_group()


@contextmanager
def run_first_rank_first() -> Iterator[None]:
    """Rank 0 completes the block before the other processes enter it."""
    if distributed.is_initialized() and distributed.get_rank():
        distributed.barrier()
    yield
    if distributed.is_initialized() and not distributed.get_rank():
        distributed.barrier()


def train(
    task: TrainingTask,
    output_directory: Path,
    config: TrainingConfig,
    initial_weights: Path | None,
    checkpoint_interval: int,
    workers: int,
) -> Iterator[dict[str, float]]:
    """Train into `output_directory`, resuming from its checkpoint if it has one.

    Saves and yields metrics every `checkpoint_interval` steps.
    The processes of a group share each batch. Only rank 0 validates, saves and yields.
    The members of a `ModuleDict` are exported separately. Gradients are clipped per parameter group.
    """
    rank, rank_count = (
        (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
    )
    if config.batch % rank_count:
        raise ConfigurationError(
            f"{rank_count} processes cannot share a batch of {config.batch}. Make --batch a multiple of {rank_count}."
        )
    cv2.setNumThreads(1)
    torch.manual_seed(config.seed)
    torch.backends.cudnn.benchmark = True
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network = task.create_network()
    checkpoint = output_directory / "checkpoint.pt"
    history = []
    network.to(device, memory_format=torch.channels_last)
    decay, betas = (0.0, (0.9, 0.999)) if config.plain else (0.02, (0.9, 0.99))
    optimizer = task.create_optimizer(network, weight_decay=decay, betas=betas, fused=True)
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device)
        if TrainingConfig(**state["recipe"]) != config:
            raise ConfigurationError(
                f"{output_directory} holds a run with {state['recipe']}. Repeat those options, or choose another --out."
            )
        if not restore_weights(network, state["network"]):  # Migrated layers no longer fit the optimiser's moments.
            optimizer.load_state_dict(state["optimiser"])
        history = state["history"]
    elif initial_weights:
        load_weights(network, initial_weights)
    else:
        task.initialize_weights(network)
    distributed_network = DistributedDataParallel(network) if rank_count > 1 else network
    steps = range(history[-1]["step"] if history else 0, config.steps)
    losses = []
    batches = task.training.iterate_batches(BatchRequest(config, steps, rank, rank_count, workers, device))
    is_progress_hidden = True if rank else None
    progress = tqdm(
        batches, "Training", config.steps, initial=steps.start, unit="step", mininterval=1, disable=is_progress_hidden
    )
    for step, tensors in enumerate(progress, steps.start + 1):
        optimizer.zero_grad()
        loss = task.compute_loss(distributed_network, tensors)
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise ConfigurationError(f"Training diverged at step {step}. Start again with a lower --rate.")
        loss.backward()
        for group in optimizer.param_groups:
            group["lr"] = config.compute_learning_rate(step - 1)
            torch.nn.utils.clip_grad_norm_(group["params"], 2.0, foreach=True)
        optimizer.step()
        if not rank and (step % checkpoint_interval == 0 or step == config.steps):
            with torch.no_grad():
                history.append(
                    {"step": step, "loss": float(np.mean(losses))}
                    | task.compute_validation_metrics(network.eval(), device)
                )
            network.train()
            losses.clear()
            state = {"network": network.state_dict(), "optimiser": optimizer.state_dict()}
            with replace_atomically(checkpoint) as temporary_path, temporary_path.open("wb") as file:
                torch.save(state | {"recipe": asdict(config), "history": history}, file)
            write_file(output_directory / "history.json", json.dumps(history, indent=1))
            yield history[-1]
    if not rank:
        networks = network if isinstance(network, torch.nn.ModuleDict) else {task.name: network}
        for name, member in networks.items():
            save_weights(member.cpu(), output_directory / f"{name}.safetensors")
            write_onnx(member, output_directory / f"{name}.onnx")
