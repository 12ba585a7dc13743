"""A trained network as files: ONNX to fly with, and safetensors to train further."""

import logging
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from jmod2.perception.inference import MODEL_FORMAT, OUTPUTS
from jmod2.perception.obstacles import CELL
from jmod2.perception.refiner import REFINER_FORMAT, STRIDE
from jmod2.perception.refiner_inputs import (
    CELL_SIZE,
    IMAGE_CHANNEL_COUNT,
    VOLUME_CHANNEL_COUNT,
    DepthFeatures,
    RefinerInputs,
)
from jmod2.training.network import ExportWrapper, JMod2
from jmod2.training.quantization import QuantizedNetwork
from jmod2.training.refiner import DeployedRefiner, Refiner, migrate_weights, unroll_last_layer
from jmod2.training.vgg19_model import JMod2Vgg19
from jmod2_planner.common.errors import ModelError
from jmod2_planner.common.file_io import read_bytes, write_file


def _get_format(network: nn.Module) -> dict[str, str]:
    return REFINER_FORMAT if isinstance(network, Refiner) else MODEL_FORMAT


def save_weights(network: nn.Module, path: Path) -> None:
    """Those of a quantised network are its original's, since only those can be trained further."""
    network = network.original if isinstance(network, QuantizedNetwork) else network
    state = network.state_dict()
    weights = {name: (value.half() if value.ndim > 1 else value).contiguous() for name, value in state.items()}
    write_file(path, save(weights, _get_format(network)))


def write_onnx(network: nn.Module, path: Path) -> None:
    """Unless the network has a `size`, the model takes any whose sides are multiples of its stride."""
    rows, columns = (torch.export.Dim(name, max=64) for name in ("rows", "columns"))
    if isinstance(network, QuantizedNetwork):
        network, deployed = network.original, network.convert_for_export()
    else:
        deployed = unroll_last_layer(network) if isinstance(network, Refiner) else network
    if isinstance(network, Refiner):
        examples = (
            torch.zeros((1, IMAGE_CHANNEL_COUNT, 160, 256), dtype=torch.uint8),
            torch.zeros((1, len(DepthFeatures._fields), 80, 128)),
            torch.zeros((1, VOLUME_CHANNEL_COUNT, 40, 64)),
            torch.ones((1, 2)),
        )
        axes = (*({2: side * rows, 3: side * columns} for side in (STRIDE, STRIDE // 2, STRIDE // CELL_SIZE)), None)
        outputs = ["maps", "weights", "moving", "collision"]
        export_module(
            DeployedRefiner(deployed), examples, list(RefinerInputs._fields), outputs, axes, REFINER_FORMAT, path
        )
    else:
        example = torch.zeros((1, 160, 256, 3), dtype=torch.uint8)
        dynamic_axes = None if hasattr(network, "size") else ({1: CELL * rows, 2: CELL * columns},)
        export_module(ExportWrapper(deployed), (example,), ["image"], OUTPUTS, dynamic_axes, MODEL_FORMAT, path)


def export_module(
    module: nn.Module,
    examples: tuple[Tensor, ...],
    inputs: list[str],
    outputs: list[str],
    dynamic_axes: tuple[dict[int, Any] | None, ...] | None,
    metadata: dict[str, str],
    path: Path,
) -> None:
    """`dynamic_axes` are each input's axes that may vary, and `metadata` the metadata."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module.eval(),
            examples,
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=dynamic_axes,
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes where each node came from, with the paths of the machine that ran it.
    for item in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer):
        item.ClearField("metadata_props")
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    write_file(path, model.SerializeToString())


def restore_weights(network: nn.Module, weights: dict[str, Tensor]) -> bool:
    """Load `weights`, and return whether they had to be migrated from an earlier format of the refiner."""
    if isinstance(network, Refiner) and set(weights) < set(network.state_dict()) and "last.weight" in weights:
        network.load_state_dict(migrate_weights(weights, network))
        return True
    network.load_state_dict(weights)
    return False


def load_weights(network: nn.Module, path: Path) -> None:
    try:
        restore_weights(network, load(read_bytes(path)))
    except (SafetensorError, RuntimeError):
        raise ModelError(
            f"{path} does not hold this network's weights. Use a .safetensors from `jmod2 train`."
        ) from None


def load_network(path: Path) -> nn.Module:
    """The network whose weights a file holds."""
    for network_class in (JMod2, Refiner):
        with suppress(ModelError):
            load_weights(network := network_class(), path)
            return network
    load_weights(published := JMod2Vgg19(), path)
    return published
