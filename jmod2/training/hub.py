"""Third-party models, from the Hugging Face hub to ONNX."""

import itertools
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from jmod2.perception.depth_models import MODEL_KIND_KEY, MODEL_KINDS
from jmod2.training.export import export_module
from jmod2_planner.common.errors import ModelError

MODELS = {"midas-large": "Intel/dpt-large", "zoedepth": "Intel/zoedepth-nyu-kitti", "detr": "facebook/detr-resnet-50"}
DETR_SIZE = 896, 512
LAYERS = {"conv": "convolution", "bn": "normalization"}


class _Outputs(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self._names = names

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        outputs = self.model(pixel_values=image)
        return tuple(outputs[name] for name in self._names)


class _BothHeads(nn.Module):
    """ZoeDepth picks its indoor or its outdoor head in Python, which cannot be exported. This runs both."""

    def __init__(self, heads: nn.Module) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, *arguments: Any, **options: Any) -> tuple[Tensor, Tensor]:
        depths = []
        for choice in (0, 1):
            with mock.patch("torch.argmax", return_value=np.array(choice)):
                depth, head_logits = self.heads(*arguments, **options)
            depths.append(depth)
        return torch.where(head_logits[0, 0] >= head_logits[0, 1], depths[0], depths[1]), head_logits


def _load_detr() -> Any:
    """DETR on transformers' own ResNet, so that it needs neither timm nor torchvision."""
    names = {
        r"model\.conv1\.": "model.embedder.embedder.convolution.",
        r"model\.bn1\.": "model.embedder.embedder.normalization.",
    }
    for stage, blocks in enumerate((3, 4, 6, 3)):
        parts = {f"{old}{k + 1}": f"layer.{k}.{new}" for old, new in LAYERS.items() for k in range(3)}
        parts |= {rf"downsample\.{k}": f"shortcut.{new}" for k, new in enumerate(LAYERS.values())}
        for block, (old, new) in itertools.product(range(blocks), parts.items()):
            names[rf"layer{stage + 1}\.{block}\.{old}\."] = f"encoder.stages.{stage}.layers.{block}.{new}."
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.AutoConfig.from_pretrained(MODELS["detr"], backbone_config=backbone)
    config.backbone_config = backbone
    model, report = transformers.AutoModelForObjectDetection.from_pretrained(
        MODELS["detr"], config=config, key_mapping=names, output_loading_info=True
    )
    if report["missing_keys"]:
        raise ModelError(
            f"transformers {transformers.__version__} names DETR's weights in another way. Install version 5."
        )
    return model


def export_from_hub(name: str, path: Path) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model = (
            _load_detr()
            if name == "detr"
            else transformers.AutoModelForDepthEstimation.from_pretrained(MODELS[name], attn_implementation="eager")
        )
    except OSError:
        raise ModelError(f"Cannot download {MODELS[name]} from the Hugging Face hub. Go online.") from None
    if name == "zoedepth":
        model.metric_head = _BothHeads(model.metric_head)
    if name == "detr":
        size = DETR_SIZE
        outputs = ["logits", "pred_boxes"]
        metadata = {"names": repr(model.config.id2label)}
    else:
        size = MODEL_KINDS[name].size
        outputs = ["predicted_depth"]
        metadata = {MODEL_KIND_KEY: name}
    export_module(
        _Outputs(model, outputs), (torch.zeros((1, 3, *size[::-1])),), ["image"], outputs, None, metadata, path
    )
