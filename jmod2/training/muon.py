"""The Muon optimiser (Jordan and others) for convolutions. PyTorch's takes only matrices, and computes in bfloat16."""

from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
NEWTON_SCHULZ_STEPS = 5
UPDATE_RMS = 0.2  # that of AdamW, so that both share a learning rate
MIN_CHANNEL_COUNT = 16


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values brought close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for dense convolutions, and AdamW for all other parameters."""

    def __init__(self, network: nn.Module, **options: Any) -> None:
        super().__init__(network.parameters(), **options)
        self._kernels = [
            weight for weight in network.parameters() if weight.ndim == 4 and min(weight.shape[:2]) >= MIN_CHANNEL_COUNT
        ]

    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        group = self.param_groups[0]
        for weight in self._kernels:
            assert weight.grad is not None
            # Loading a checkpoint needs a step count in every state.
            state = self.state[weight] or {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
            self.state[weight] = state
            state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            update = orthogonalize_matrix(weight.grad.lerp(state["momentum"], MOMENTUM).flatten(1))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * UPDATE_RMS * max(update.shape) ** 0.5)
            weight.grad = None
        super().step()
