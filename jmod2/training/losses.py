"""The losses of the paper, and two that the compact network adds."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from jmod2.training.dataset import Sample
from jmod2.training.network import Output

LAMBDA_COORD = 0.25
LAMBDA_OBJ = 5.0
LAMBDA_MEAN = 1.5
LAMBDA_VAR = 1.25
# With the paper's 0.05, a cell passes the score threshold when its chance of holding a box is 2 %.
LAMBDA_NOOBJ = 1.0
PAPER_NOOBJ = 0.05
DETECTION_WEIGHT = 0.03
MASK_WEIGHT = 0.6
EDGE_WEIGHT = 0.6
# A second difference of log depth above this is an edge, which has no normal.
EDGE_THRESHOLD = 0.05
# The paper's sky lies at 40 m. This is that far through all but the widest lenses.
SKY_LOG_DEPTH = math.log(64)


def _compute_masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    return (values * valid).sum(dim=(1, 2)) / valid.sum(dim=(1, 2)).clamp(min=1)


def _get_neighbours(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel but those of the last row and column, its right neighbour and its lower neighbour."""
    return maps[..., :-1, :-1], maps[..., :-1, 1:], maps[..., 1:, :-1]


class DepthLoss:
    """Eq. 1: the scale-invariant log error, plus the square of predicted tangents, over depth, along true normals.

    The terms that depend only on the truth are computed once, for any number of predictions.
    """

    def __init__(self, log_truth: Tensor, valid: Tensor, rays: Tensor) -> None:
        self._log_truth = log_truth
        self._valid = valid
        origin, right, below = _get_neighbours(log_truth.exp()[:, None] * rays)
        normals = torch.linalg.cross(right - origin, below - origin, dim=1)
        normals = normals * (normals.square().sum(1, keepdim=True) + 1e-30).rsqrt()
        self._ray_projections = [(shifted_rays * normals).sum(1) for shifted_rays in _get_neighbours(rays)]
        curvature = log_truth.diff(n=2, dim=1).abs()[:, :, :-2] + log_truth.diff(n=2, dim=2).abs()[:, :-2]
        self._is_smooth = functional.pad(curvature < EDGE_THRESHOLD, (0, 1, 0, 1)) & valid[:, :-1, :-1]

    @classmethod
    def with_sky(cls, batch: Sample) -> "DepthLoss":
        """Eq. 1 as the paper applies it: to the sky too, as a far wall."""
        truth = torch.where(batch.sky, SKY_LOG_DEPTH, batch.log_depth.clamp(max=SKY_LOG_DEPTH))
        return cls(truth, batch.valid | batch.sky, batch.rays)

    def __call__(self, log_depth: Tensor) -> Tensor:
        error = log_depth - self._log_truth
        depths = _get_neighbours(log_depth.exp())
        origin, right, below = map(torch.mul, depths, self._ray_projections)
        normal_errors = ((right - origin).square() + (below - origin).square()) / depths[0].detach().square()
        return (
            _compute_masked_mean(error.square(), self._valid)
            - _compute_masked_mean(error, self._valid).square() / 2
            + _compute_masked_mean(normal_errors, self._is_smooth)
        ).mean()


def compute_depth_loss(log_depth: Tensor, log_truth: Tensor, valid: Tensor, rays: Tensor) -> Tensor:
    return DepthLoss(log_truth, valid, rays)(log_depth)


def compute_edge_loss(log_depth: Tensor, log_truth: Tensor, valid: Tensor) -> Tensor:
    """How much the error changes between pixels 1, 3 and 9 apart. Eq. 1 alone tolerates blurred edges."""
    error = log_depth - log_truth
    total = log_depth.new_zeros(len(log_depth))
    for stride in (1, 3, 9):
        total = total + _compute_masked_mean(
            (error[:, stride:] - error[:, :-stride]).abs(), valid[:, stride:] & valid[:, :-stride]
        )
        total = total + _compute_masked_mean(
            (error[..., stride:] - error[..., :-stride]).abs(), valid[..., stride:] & valid[..., :-stride]
        )
    return total.mean()


def compute_detection_loss(grid: Tensor, truth: Tensor, no_object: float = LAMBDA_NOOBJ) -> Tensor:
    """Eq. 2: squared errors of box, confidence, mean and variance, summed over the cells."""
    squared = (grid - truth).square()
    present = truth[..., 4]
    weights = grid.new_tensor([LAMBDA_COORD] * 4 + [LAMBDA_OBJ, LAMBDA_MEAN, LAMBDA_VAR])
    cells = present * (squared * weights).sum(-1) + (1 - present) * no_object * squared[..., 4]
    return cells.sum(dim=(1, 2)).mean()


def compute_mask_loss(logits: Tensor, truth: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, truth.float())


def compute_published_loss(output: Output, batch: Sample) -> Tensor:
    masks = compute_mask_loss(output.sky, batch.sky) + compute_mask_loss(output.obstacle, batch.obstacle)
    depth = DepthLoss.with_sky(batch)(functional.avg_pool2d(output.log_depth, 2))
    return depth + compute_detection_loss(output.grid, batch.grid, PAPER_NOOBJ) + masks


def compute_joint_loss(output: Output, batch: Sample) -> Tensor:
    masks = compute_mask_loss(output.sky, batch.sky) + compute_mask_loss(output.obstacle, batch.obstacle)
    depth = compute_depth_loss(output.log_depth, batch.log_depth, batch.valid, batch.rays)
    depth = depth + EDGE_WEIGHT * compute_edge_loss(output.log_depth, batch.log_depth, batch.valid)
    return depth + DETECTION_WEIGHT * compute_detection_loss(output.grid, batch.grid) + MASK_WEIGHT * masks
