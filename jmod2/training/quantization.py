"""Rewrites a network so that its convolutions, and the sums and upsamplings between them, use integers."""

import operator
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from jmod2.training import collision_head, refiner
from jmod2.training.network import standardize_bytes, upsample_features
from jmod2.training.quantized_layers import (
    ActivationQuantizer,
    ExportedConvolution,
    ExportedQuantizer,
    QuantizedConvolution,
)

# ONNX Runtime's fast kernels need multiples of these numbers of channels.
INPUT_ALIGNMENT = 4
OUTPUT_ALIGNMENT = 8
CLIPPED_FRACTION = 1e-4  # of the activations, at each end of their initial range
MAX_SORTED_COUNT = 2**19  # activations
# These branch on their arguments or on the export, which a trace cannot record.
UNTRACED_FUNCTIONS = (
    standardize_bytes,
    upsample_features,
    refiner.sum_channels,
    refiner.compute_plane_offsets,
    collision_head.compute_slab_probabilities,
)


def _trace_network(network: nn.Module) -> fx.GraphModule:
    """A copy whose batch normalisations are folded into the convolutions before them."""
    network = deepcopy(network).eval()
    for block in network.modules():
        if isinstance(block, nn.Sequential) and len(block) > 1 and isinstance(block[1], nn.BatchNorm2d):
            block[0] = fuse_conv_bn_eval(block[0], block.pop(1))
    return fx.GraphModule(network, fx.Tracer(autowrap_functions=UNTRACED_FUNCTIONS).trace(network))


def _find_ranges(values: Tensor) -> tuple[Tensor, Tensor]:
    """The bounds of each row of `values`, without its outliers."""
    order = torch.randint(values.shape[1], (MAX_SORTED_COUNT // len(values),))
    low, high = values[:, order].quantile(values.new_tensor([CLIPPED_FRACTION, 1 - CLIPPED_FRACTION]), 1)
    return low, high


def _pad_channels(values: Tensor, count: int) -> Tensor:
    return torch.cat([values, values[:, :count]], 1) if count else values


class _ChannelRescaling(nn.Module):
    """Restores the range of each channel, and drops those that are padding."""

    def __init__(self, low: Tensor, high: Tensor) -> None:
        super().__init__()
        self.gain = nn.Buffer((high - low).clamp(min=1e-3)[:, None, None])
        self.offset = nn.Buffer(low[:, None, None])

    def forward(self, values: Tensor) -> Tensor:
        if values.shape[1] > len(self.gain):
            values = values[:, : len(self.gain)]
        return values * self.gain + self.offset


class _GraphRewriter:
    def __init__(self, network: nn.Module, examples: Sequence[Tensor]) -> None:
        self.network = _trace_network(network)
        self._graph = self.network.graph
        interpreter = fx.Interpreter(self.network, garbage_collect_values=False)
        interpreter.run(*examples)
        self._values: dict[fx.Node, Any] = interpreter.env
        self._quantizers: dict[fx.Node, ActivationQuantizer] = {}
        for node in list(self._graph.nodes):
            if self._is_module(node, nn.Conv2d):
                self._rewrite_convolution(node)
            elif node.target is operator.add and all(argument in self._quantizers for argument in node.args):
                self._insert_quantizer(self._skip_relu(node))
            elif node.target is upsample_features:
                self._insert_quantizer(node, self._quantizers[node.all_input_nodes[0]])
        self.network.recompile()

    def _is_module(self, node: fx.Node, kind: type) -> bool:
        return node.op == "call_module" and isinstance(self.network.get_submodule(str(node.target)), kind)

    def _is_relu(self, node: fx.Node) -> bool:
        return node.target == "relu" or self._is_module(node, nn.ReLU)

    def _append_module(self, node: fx.Node, module: nn.Module) -> fx.Node:
        """Pass `node` through `module` for all of its users."""
        self.network.add_submodule(name := f"after_{node.name}", module)
        with self._graph.inserting_after(node):
            output = self._graph.call_module(name, (node,))
        node.replace_all_uses_with(output, lambda user: user is not output)
        self._values[output] = self._values[node]
        return output

    def _insert_quantizer(self, node: fx.Node, quantizer: ActivationQuantizer | None = None) -> fx.Node:
        quantizer = quantizer or ActivationQuantizer(*map(float, _find_ranges(self._values[node].reshape(1, -1))))
        output = self._append_module(node, quantizer)
        self._quantizers[output] = quantizer
        return output

    def _skip_relu(self, node: fx.Node) -> fx.Node:
        """A quantiser follows the ReLU, because ONNX Runtime then merges that into the rounding."""
        user = next(iter(node.users))
        return user if len(node.users) == 1 and self._is_relu(user) else node

    def _quantize_input(self, node: fx.Node, layer: nn.Conv2d) -> None:
        """Other users of the input keep its exact values."""
        source = node.all_input_nodes[0]
        padding = -layer.in_channels % INPUT_ALIGNMENT
        layer.weight.data = functional.pad(layer.weight.data, (0, 0, 0, 0, 0, padding))
        with self._graph.inserting_before(node):
            padded = self._graph.call_function(_pad_channels, (source, padding))
        node.update_arg(0, padded)
        self._values[padded] = self._values[source]
        self._insert_quantizer(padded)

    def _quantize_last_output(self, node: fx.Node, layer: nn.Conv2d) -> fx.Node:
        """The channels of a last layer hold different quantities, so each is scaled to the range of 0 to 1."""
        rescaling = _ChannelRescaling(*_find_ranges(self._values[node].transpose(0, 1).flatten(1)))
        padding = -layer.out_channels % OUTPUT_ALIGNMENT
        bias = (0 if layer.bias is None else layer.bias.data) - rescaling.offset.flatten()
        layer.bias = nn.Parameter(functional.pad(bias / rescaling.gain.flatten(), (0, padding)))
        layer.weight.data = functional.pad(layer.weight.data / rescaling.gain[:, None], (0,) * 7 + (padding,))
        output = self._insert_quantizer(node, ActivationQuantizer(0, 1))
        self._append_module(output, rescaling)
        return output

    def _rewrite_convolution(self, node: fx.Node) -> None:
        layer: Any = self.network.get_submodule(str(node.target))
        source = node.all_input_nodes[0]
        if source not in self._quantizers and source.target is not standardize_bytes:
            self._quantize_input(node, layer)
        is_hidden = any(
            self._is_relu(user) or self._is_module(user, nn.Conv2d) or user.target in (operator.add, upsample_features)
            for user in node.users
        )
        output = self._insert_quantizer(self._skip_relu(node)) if is_hidden else self._quantize_last_output(node, layer)
        output_step = float(self._quantizers[output].initial_scale)
        self.network.set_submodule(str(node.target), QuantizedConvolution(layer, output_step))


class QuantizedNetwork(nn.Module):
    """A trainable simulation of `original` in integers, with the ranges that it has on the inputs `examples`."""

    def __init__(self, original: nn.Module, examples: Sequence[Tensor]) -> None:
        super().__init__()
        self._original = (original,)  # Outside a tuple, it would be trained and stored too.
        deployed = refiner.unroll_last_layer(original) if isinstance(original, refiner.Refiner) else original
        with torch.no_grad():
            self.traced = _GraphRewriter(deployed, examples).network

    @property
    def original(self) -> nn.Module:
        return self._original[0]

    def forward(self, *inputs: Tensor) -> Any:
        return self.traced(*inputs)

    @torch.no_grad()
    def convert_for_export(self) -> nn.Module:
        """A copy that can only be exported."""
        result = deepcopy(self.traced)
        layers = dict(self.traced.named_modules(remove_duplicate=False))
        for node in result.graph.nodes:
            layer = layers.get(node.target) if node.op == "call_module" else None
            if isinstance(layer, ActivationQuantizer):
                result.set_submodule(node.target, ExportedQuantizer(layer))
            elif isinstance(layer, QuantizedConvolution):
                source = node.args[0]
                is_image = source.target is standardize_bytes
                input_scale = 1 / source.args[2] if is_image else layers[source.target].compute_scale()
                result.set_submodule(node.target, ExportedConvolution(layer, input_scale))
        return result
