"""Comparison of depth models on recordings: each frame's error after alignment, and its inference time."""

import time
from collections.abc import Iterable

import cv2
import numpy as np

from jmod2.evaluation.metrics import MAX_DEPTH, compute_depth_metrics
from jmod2.evaluation.offline_evaluation import exclude_border, format_table, read_true_depth
from jmod2.geometry.rectifier import Rectifier
from jmod2.io.frames import Frame
from jmod2.perception.depth_alignment import fit_scale_shift
from jmod2.perception.pipeline import PerceptionConfig
from jmod2_planner.common.errors import InputError

FrameMetrics = list[dict[str, float]]


def evaluate_model(frames: Iterable[Frame], config: PerceptionConfig) -> FrameMetrics:
    """Each frame is aligned to its own ground truth, and none is dropped. `raw_` metrics are before alignment."""
    frame_metrics = []
    camera = None
    for frame in frames:
        if not (frame.truth and frame.camera):
            continue
        if frame.camera != camera:
            camera = frame.camera
            rectifier = Rectifier(camera)
            model = config.load_depth_model(rectifier)
        start_time = time.perf_counter()
        output = (
            model.run_third_party_model(frame.image)
            if model.spec
            else model.network.predict(rectifier.rectify_image(frame.image)).depth
        )
        seconds = time.perf_counter() - start_time
        is_inverse = bool(model.spec and model.spec.is_inverse)
        output = rectifier.restore_map(cv2.resize(output, rectifier.camera.size, interpolation=cv2.INTER_AREA))
        truth = exclude_border(read_true_depth(frame), rectifier)
        inverse_depth = output if is_inverse else 1 / np.maximum(output, 1e-3)
        fit = fit_scale_shift(
            inverse_depth, np.where((truth <= MAX_DEPTH) & np.isfinite(output), truth, np.nan), is_inverse
        )
        if aligned_metrics := compute_depth_metrics(fit.compute_depth(inverse_depth), truth):
            raw_metrics = {} if is_inverse else compute_depth_metrics(output, truth)
            raw_metrics = {f"raw_{name}": value for name, value in raw_metrics.items()}
            frame_metrics.append(aligned_metrics | raw_metrics | {"seconds": seconds})
    if not frame_metrics:
        raise InputError(f"No frame has ground-truth depth within {MAX_DEPTH:g} m.")
    return frame_metrics


def format_comparison_table(metrics_by_model: dict[str, FrameMetrics]) -> str:
    rows: list[tuple[str, ...]] = [("Model", "Frames", "RMSE [m]", "its σ", "AbsRel", "δ1", "Time [ms]")]
    for name, frame_metrics in metrics_by_model.items():
        rmse, abs_rel, delta1, seconds = (
            np.array([metrics[key] for metrics in frame_metrics]) for key in ("rmse", "abs_rel", "delta1", "seconds")
        )
        cells = (f"{value:.3f}" for value in (rmse.mean(), rmse.std(), abs_rel.mean(), delta1.mean()))
        rows.append((name, str(len(frame_metrics)), *cells, f"{1000 * np.median(seconds):.1f}"))
    return format_table(rows)
