"""Layers that compute in 8-bit integers. Each is simulated for training, and exported in ONNX's QDQ form.

Parameters are in units of a quantisation step, so that one learning rate suits every layer.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_ACTIVATION = 255
MAX_WEIGHT = 63  # Above this, ONNX Runtime's sums of two products can saturate with AVX2.
LOG_SCALE_STEP = 0.5  # of an activation's scale
_MIN_RANGE = 1e-6


def _export_dequantization(integers: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    inputs = integers, scale, zero_point
    result: Tensor = torch.onnx.ops.symbolic(
        "DequantizeLinear", inputs, {"axis": 0}, dtype=torch.float32, shape=integers.shape
    )
    return result


class ActivationQuantizer(nn.Module):
    """Rounds to 256 levels, which initially span `low` to `high`. The scale is learnt."""

    initial_scale: Tensor
    zero_point: Tensor

    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        low = min(low, 0)
        scale = (max(high, _MIN_RANGE) - low) / MAX_ACTIVATION
        self.log_scale_change = nn.Parameter(torch.zeros(()))
        self.register_buffer("initial_scale", torch.tensor(scale))
        self.register_buffer("zero_point", torch.tensor(round(-low / scale), dtype=torch.uint8))

    def compute_scale(self) -> Tensor:
        return self.initial_scale * (LOG_SCALE_STEP * self.log_scale_change).exp()

    def forward(self, values: Tensor) -> Tensor:
        return _LearnedStepRounding.apply(values, self.compute_scale(), int(self.zero_point))


class _LearnedStepRounding(torch.autograd.Function):
    """The gradients of Esser and others' learned step size quantisation."""

    @staticmethod
    def forward(context: Any, values: Tensor, scale: Tensor, zero_point: int) -> Tensor:
        steps = values / scale
        clipped = steps.clamp(-zero_point, MAX_ACTIVATION - zero_point)
        rounded = clipped.round()
        is_inside = torch.eq(clipped, steps, out=clipped)
        context.save_for_backward(is_inside, torch.addcmul(rounded, steps, is_inside, value=-1))
        return rounded.mul_(scale)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        is_inside, slope = context.saved_tensors
        return gradient * is_inside, (gradient * slope).sum(), None


class ExportedQuantizer(nn.Module):
    def __init__(self, quantizer: ActivationQuantizer) -> None:
        super().__init__()
        self.scale = nn.Buffer(quantizer.compute_scale().detach())
        self.zero_point = nn.Buffer(quantizer.zero_point)

    def forward(self, values: Tensor) -> Tensor:
        inputs = values, self.scale, self.zero_point
        integers = torch.onnx.ops.symbolic("QuantizeLinear", inputs, dtype=torch.uint8, shape=values.shape)
        return _export_dequantization(integers, self.scale, self.zero_point)


class QuantizedConvolution(nn.Module):
    """`layer` with integer weights. `output_step` is the scale of its output's quantiser."""

    def __init__(self, layer: nn.Conv2d, output_step: float) -> None:
        super().__init__()
        self.options = layer.stride, layer.padding, layer.dilation, layer.groups
        self._bias_step = output_step
        weight = layer.weight.detach()
        self.weight_step = nn.Buffer(weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=_MIN_RANGE) / MAX_WEIGHT)
        self.weight = nn.Parameter(weight / self.weight_step)
        self.bias = nn.Parameter(torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach() / output_step)

    def round_weight(self) -> Tensor:
        """Its gradient is that of the identity."""
        return self.weight + (self.weight.round().clamp(-MAX_WEIGHT, MAX_WEIGHT) - self.weight).detach()

    def compute_bias(self) -> Tensor:
        return self.bias * self._bias_step

    def forward(self, values: Tensor) -> Tensor:
        return functional.conv2d(values, self.round_weight() * self.weight_step, self.compute_bias(), *self.options)


class ExportedConvolution(nn.Module):
    def __init__(self, layer: QuantizedConvolution, input_scale: Tensor | float) -> None:
        super().__init__()
        self._options = layer.options
        self.weight = nn.Buffer(layer.round_weight().round().to(torch.int8))
        self.weight_scale = nn.Buffer(layer.weight_step.flatten())
        self.weight_zero_point = nn.Buffer(torch.zeros(len(self.weight), dtype=torch.int8))
        self.bias_scale = nn.Buffer(self.weight_scale * input_scale)
        self.bias = nn.Buffer((layer.compute_bias() / self.bias_scale).round().clamp(-(2**30), 2**30).int())

    def forward(self, values: Tensor) -> Tensor:
        weight = _export_dequantization(self.weight, self.weight_scale, self.weight_zero_point)
        bias = _export_dequantization(self.bias, self.bias_scale, self.weight_zero_point.int())
        return functional.conv2d(values, weight, bias, *self._options)
