"""Running the exported J-MOD² network."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from jmod2.geometry.camera import Camera
from jmod2.perception.obstacles import CELL, Obstacle, decode_grid
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import ModelError

MODELS = Path(str(files("jmod2.models") / "jmod2.onnx")).parent
SHIPPED_MODEL = MODELS / "jmod2.onnx"
REFERENCE_FOCAL = 148.5  # px; the network's depth assumes the paper's 81.5° across 256 pixels
TRAINING_PIXEL_COUNT = 256 * 160
MAX_ENLARGEMENT = 1.1  # of the sides, up to which the network takes the working image as it is
MODEL_FORMAT = {"jmod2_format": "1"}
OUTPUTS = ["depth", "sky", "obstacle", "grid"]


def get_focal_ratio(camera: Camera) -> float:
    """The factor on the network's depth for the focal length of `camera`."""
    return float(np.sqrt(camera.fx * camera.fy) / REFERENCE_FOCAL)


@dataclass(frozen=True)
class Prediction:
    """Depth and the probabilities of sky and of an obstacle, at half the image's size, and boxes on the same grid."""

    depth: Array
    sky: Array
    obstacle: Array
    find_boxes: Callable[[], list[Obstacle]] = list
    relative: Array | None = None  # inverse depth up to a scale and a shift, from a model that gives only that

    @cached_property
    def boxes(self) -> list[Obstacle]:
        return self.find_boxes()

    @classmethod
    def from_outputs(cls, outputs: list[Array], focal_ratio: float, size: tuple[int, int]) -> "Prediction":
        depth, sky, obstacle = (cv2.resize(output, size) for output in outputs[:3])
        return cls(depth * np.float32(focal_ratio), sky, obstacle, partial(decode_grid, outputs[3], *size, focal_ratio))


@lru_cache(maxsize=4)
def _load_session(path: Path, version: tuple[int, int]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # Without a memory pattern, the arena reuses the buffers that were freed last, which are still in the CPU's cache.
    options.enable_mem_pattern = False
    preferred_providers = ("CUDAExecutionProvider", "CPUExecutionProvider")
    providers = [name for name in preferred_providers if name in onnxruntime.get_available_providers()]
    try:
        return onnxruntime.InferenceSession(path, options, providers)
    except Exception:  # ONNX Runtime's errors share no base class.
        raise ModelError(
            f"{path} is damaged or is not an ONNX model. Make one with `jmod2 train` or `export`."
        ) from None


def open_model(path: Path) -> onnxruntime.InferenceSession:
    """A model on one CPU thread, or on CUDA where that is installed."""
    try:
        status = path.stat()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    return _load_session(path.resolve(), (status.st_mtime_ns, status.st_size))


def get_metadata(path: Path) -> dict[str, str]:
    return dict(open_model(path).get_modelmeta().custom_metadata_map)


def is_jmod2_model(path: Path) -> bool:
    return MODEL_FORMAT.items() <= get_metadata(path).items()


class Network:
    """The network for images of one pinhole camera."""

    def __init__(self, model: Path, camera: Camera) -> None:
        self._session = open_model(model)
        fixed_size = self._session.get_inputs()[0].shape[2:0:-1]
        # The network knows objects only at the size that it was trained at, so a larger image is reduced.
        enlargement = math.sqrt(camera.width * camera.height / TRAINING_PIXEL_COUNT)
        enlargement = enlargement if enlargement > MAX_ENLARGEMENT else 1
        size = (max(round(side / enlargement / CELL), 1) * CELL for side in camera.size)
        self._input = camera.with_size(*(fixed_size if isinstance(fixed_size[0], int) else size))
        self._size = camera.width // 2, camera.height // 2

    def predict(self, image: Array) -> Prediction:
        batch = cv2.resize(image, self._input.size)[None]
        outputs = [output[0] for output in self._session.run(OUTPUTS, {"image": batch})]
        return Prediction.from_outputs(outputs, get_focal_ratio(self._input), self._size)
