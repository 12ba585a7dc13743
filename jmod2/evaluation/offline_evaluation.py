"""Perception over recorded frames, and its metrics against their ground truth."""

import logging
from array import array
from collections.abc import Iterable, Iterator
from os.path import commonprefix
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from jmod2.config import Config
from jmod2.evaluation.metrics import (
    apply_median_scaling,
    average_metrics,
    compute_confidence_metrics,
    compute_coverage,
    compute_depth_metrics,
)
from jmod2.evaluation.paper_metrics import MetricAccumulator
from jmod2.geometry.rectifier import Rectifier
from jmod2.io.frames import Frame
from jmod2.io.images import MASK_OBSTACLE, MASK_SKY, read_depth, read_image
from jmod2.perception.pipeline import Perception, View
from jmod2_planner import OccupancyMap
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

if TYPE_CHECKING:
    from jmod2.visualization.rerun_logger import RerunLogger

DEPTH_COLUMNS = {
    "abs_rel": "AbsRel",
    "delta1": "δ1",
    "rmse": "RMSE",
    "confident": "Confident",
    "right": "Their δ1",
    "coverage": "Coverage",
}
PAPER_COLUMNS = {
    "full_rmse": "Full RMSE",
    "scale_invariant": "Scale inv.",
    "obstacle_mean": "Obs. mean",
    "obstacle_variance": "Obs. var.",
    "detection_mean": "Det. mean",
    "detection_variance": "Det. var.",
    "iou": "IoU",
    "precision": "Precision",
    "recall": "Recall",
    "obstacle_weighted": "Obs. wtd.",
}


def run_perception(frames: Iterable[Frame], config: Config) -> Iterator[tuple[Frame, View, Perception]]:
    """Perception restarts when the camera changes. At the end, it warns of posed frames that had no parallax."""
    camera = None
    reset_count = 0
    posed_count = 0
    unmeasured_count = 0
    for frame in frames:
        assert frame.camera is not None
        if frame.camera != camera:
            camera = frame.camera
            perception = Perception(frame.camera, config)
        if frame.reset_count != reset_count:
            reset_count = frame.reset_count
            perception.discard_frames()
        result = perception.observe(frame.image, frame.pose, frame.stamp)
        posed_count += frame.pose is not None
        unmeasured_count += frame.pose is not None and not result.measured.any()
        yield frame, result, perception
    if unmeasured_count > 1 and config.perception.correction == "parallax":  # The first frame never has a baseline.
        message = "%d of %d frames with poses have no parallax, so their depth is from a single image or unknown."
        logging.getLogger("jmod2").warning(message, unmeasured_count, posed_count)


def build_map(
    frames: Iterable[Frame], config: Config, rerun_logger: "RerunLogger | None" = None
) -> tuple[OccupancyMap, Array]:
    """The map of the frames that have poses, and their positions."""
    occupancy_map = OccupancyMap(config.mapping.resolution)
    positions = array("d")
    for frame, result, _ in run_perception((frame for frame in frames if frame.pose is not None), config):
        assert frame.pose is not None
        update = occupancy_map.integrate_scan(
            result.scan.transform(frame.pose), config.mapping.max_range, config.mapping.min_range
        )
        positions.extend(frame.pose[:3, 3])
        if rerun_logger:
            rerun_logger.queue_map_update(update)
            rerun_logger.set_stamp(frame.index if frame.stamp is None else frame.stamp)
            rerun_logger.log_frame(frame.image, frame.pose, result)
    return occupancy_map, np.reshape(positions, (-1, 3))


def find_recordings(path: Path) -> list[Path]:
    """The recording directories with ground-truth depth: `path` itself, or its subdirectories."""
    depth_directories = sorted(path.glob("depth/")) or sorted(path.glob("*/depth/"))
    if not depth_directories:
        raise InputError(f"{path} has no ground-truth depth. Put a 16-bit PNG of millimetres for each frame in depth/.")
    return [directory.parent for directory in depth_directories]


def _require_frame_size(values: Array, path: Path, frame: Frame) -> Array:
    if values.shape != frame.image.shape[:2]:
        raise InputError(f"{path} has the shape {values.shape}, but its image has {frame.image.shape[:2]}.")
    return values


def read_true_depth(frame: Frame) -> Array:
    assert frame.truth
    return _require_frame_size(read_depth(frame.truth, frame.truth_unit), frame.truth, frame)


def read_labels(frame: Frame) -> tuple[Array, Array | None]:
    """The ground-truth depth, infinite where the mask marks sky, and the obstacle mask if the frame has one."""
    if not frame.mask:
        return read_true_depth(frame), None
    mask = _require_frame_size(read_image(frame.mask, cv2.IMREAD_GRAYSCALE), frame.mask, frame)
    return np.where(mask == MASK_SKY, np.inf, read_true_depth(frame)), mask == MASK_OBSTACLE


def exclude_border(truth: Array, rectifier: Rectifier) -> Array:
    """`truth`, unknown in the border that undistortion crops, since no depth is estimated there."""
    is_in_view = rectifier.restore_map(np.ones(rectifier.camera.size[::-1], np.uint8)) > 0
    return np.where(is_in_view, truth, np.float32(np.nan))


def evaluate_frames(frames: Iterable[Frame], config: Config, rescale: bool = False) -> dict[str, float]:
    """The mean metrics of the frames with ground truth. With poses, the first frame has no baseline and is skipped."""
    frame_metrics = []
    accumulator = MetricAccumulator()
    for index, (frame, result, perception) in enumerate(run_perception(frames, config)):
        if frame.truth and (index or frame.pose is None):
            full_truth, obstacle_mask = read_labels(frame)
            truth = exclude_border(full_truth, perception.rectifier)
            obstacle_mask = None if obstacle_mask is None else obstacle_mask & ~np.isnan(truth)
            depth = perception.rectifier.restore_map(result.depth)
            depth = apply_median_scaling(depth, truth) if rescale else depth
            confidence = np.nan_to_num(perception.rectifier.restore_map(result.confidence))
            frame_metrics.append(
                compute_depth_metrics(depth, truth)
                | compute_confidence_metrics(depth, confidence, truth)
                | compute_coverage(truth, full_truth)
            )
            accumulator.add_frame(depth, result.obstacles, truth, obstacle_mask)
    if not frame_metrics:
        raise InputError("No frame has ground-truth depth. Give each PNG in depth/ the name of its image.")
    return average_metrics(frame_metrics) | accumulator.compute_metrics()


def format_table(rows: list[tuple[str, ...]]) -> str:
    width = max(len(row[0]) for row in rows)
    return "\n".join(name.ljust(width) + "".join(cell.rjust(11) for cell in cells) for name, *cells in rows)


def format_metric_tables(metrics_by_recording: dict[str, dict[str, float]]) -> str:
    """The paper's metrics that the ground truth allows, and below them ours. The last entry is the mean."""
    *names, mean_name = metrics_by_recording
    common_prefix = commonprefix(names).rpartition("/")[0] + "/"
    tables = []
    paper_columns = {key: title for key, title in PAPER_COLUMNS.items() if key in metrics_by_recording[mean_name]}
    for columns in (paper_columns, DEPTH_COLUMNS):
        rows = [("Recording", *columns.values())]
        for name, metrics in metrics_by_recording.items():
            cells = [f"{metrics[key]:.3f}" if key in metrics else "-" for key in columns]
            rows.append((name.removeprefix(common_prefix), *cells))
        tables.append(format_table(rows))
    return "\n\n".join(tables)
