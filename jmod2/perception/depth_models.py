"""Any ONNX depth model behind one interface: ours, or another that gives absolute or inverse depth."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import Image
from jmod2.geometry.rectifier import Rectifier
from jmod2.perception.depth_alignment import fit_scale_shift
from jmod2.perception.inference import SHIPPED_MODEL, Network, Prediction, get_metadata, is_jmod2_model, open_model
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import ModelError, suggest_name

MODEL_KIND_KEY = "jmod2_kind"  # in the metadata of an ONNX file
Normalization = tuple[object, object]  # the mean and the standard deviation of values from 0 to 1
IMAGENET_NORMALIZATION = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
SYMMETRIC_NORMALIZATION = (0.5, 0.5)
NO_NORMALIZATION = (0.0, 1.0)


class DepthModelSpec(NamedTuple):
    """The preprocessing of a third-party model's 1×3×H×W RGB input, and the meaning of its last output."""

    size: tuple[int, int]  # unless the file fixes another
    normalization: Normalization
    is_inverse: bool


MODEL_KINDS = {
    "midas-large": DepthModelSpec((384, 384), SYMMETRIC_NORMALIZATION, True),
    "midas-small": DepthModelSpec((256, 256), IMAGENET_NORMALIZATION, True),
    "midas-onnx": DepthModelSpec((256, 256), NO_NORMALIZATION, True),
    "adabins": DepthModelSpec((640, 480), IMAGENET_NORMALIZATION, False),
    "zoedepth": DepthModelSpec((512, 384), SYMMETRIC_NORMALIZATION, False),
}


def fit_rectifier(rectifier: Rectifier, image: Image) -> Rectifier:
    """`rectifier`, or one with the same output for a source of the size of `image`."""
    if image.shape[1::-1] == rectifier.source.size:
        return rectifier
    return Rectifier(rectifier.source.fit_to_size(*image.shape[1::-1]), rectifier.camera)


def make_input_batch(image: Image, normalization: Normalization) -> Array:
    mean, stddev = np.array(normalization, np.float32)
    return np.ascontiguousarray(((image / np.float32(255) - mean) / stddev).transpose(2, 0, 1)[None])


def get_input_size(path: Path, default: tuple[int, int]) -> tuple[int, int]:
    """The width and height that a model of 1×3×H×W images fixes, or else the default."""
    shape = open_model(path).get_inputs()[0].shape
    if len(shape) != 4 or (isinstance(shape[1], int) and shape[1] != 3):
        raise ModelError(f"{path} takes inputs of the shape {shape}, not 1×3×H×W images.")
    return (shape[3], shape[2]) if isinstance(shape[2], int) and isinstance(shape[3], int) else default


def run_model(path: Path, batch: Array) -> list[Array]:
    session = open_model(path)
    model_input = session.get_inputs()[0]
    try:
        return list(
            session.run(None, {model_input.name: batch.astype(np.float16) if "16" in model_input.type else batch})
        )
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise ModelError(f"{path} does not run on an image: {str(error).splitlines()[0]}") from None


class DepthModel:
    """With a third-party model, that predicts the depth, and the shipped one still detects the sky and the boxes."""

    def __init__(self, path: Path, kind: str, rectifier: Rectifier) -> None:
        self._path = path
        self._rectifier = rectifier
        self.spec = None
        if not is_jmod2_model(path):
            kind = kind or get_metadata(path).get(MODEL_KIND_KEY, "")
            if kind not in MODEL_KINDS:
                raise ModelError(
                    f"{path} is not a J-MOD² model, and model_kind is '{kind}'. {suggest_name(kind, MODEL_KINDS)}"
                )
            self.spec = MODEL_KINDS[kind]
            input_camera = rectifier.camera.with_size(*get_input_size(path, MODEL_KINDS[kind].size))
            self._rectifier = Rectifier(rectifier.source, input_camera)
        self.network = Network(SHIPPED_MODEL if self.spec else path, rectifier.camera)

    def run_third_party_model(self, image: Image) -> Array:
        """The raw output for `image`, which is undistorted first."""
        assert self.spec
        self._rectifier = fit_rectifier(self._rectifier, image)
        output = run_model(self._path, make_input_batch(self._rectifier.rectify_image(image), self.spec.normalization))[
            -1
        ].squeeze()
        if output.ndim != 2 or not np.isfinite(output).all():
            raise ModelError(
                f"{self._path} does not give a map of finite depths, but an array of the shape {output.shape}."
            )
        return np.asarray(output, np.float32)

    def predict(self, image: Image, rectified: Image) -> Prediction:
        """Relative inverse depth is aligned to the shipped model's depth, until motion stereo has measured some."""
        shipped = self.network.predict(rectified)
        if not self.spec:
            return shipped
        output = cv2.resize(self.run_third_party_model(image), shipped.depth.shape[::-1], interpolation=cv2.INTER_AREA)
        depth = np.maximum(output, np.float32(0.05))
        if self.spec.is_inverse:
            fit = fit_scale_shift(output, np.where(shipped.sky < 0.5, shipped.depth, np.nan), with_shift=True)
            depth = fit.compute_depth(output) if fit.scale else shipped.depth
        boxes = [replace(box, distance=float(depth[box.region].mean()), min_distance=np.inf) for box in shipped.boxes]
        return Prediction(depth, shipped.sky, shipped.obstacle, boxes.copy, output if self.spec.is_inverse else None)
