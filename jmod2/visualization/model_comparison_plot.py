"""The cumulative distributions of several depth models' errors and inference times."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jmod2_planner.common.file_io import replace_atomically

# The metric, the axis label and the axis scale of each panel.
PANELS = (("rmse", "RMSE after alignment [m]", "linear"), ("seconds", "Inference time [s]", "log"))


def plot_model_comparison(metrics_by_model: dict[str, list[dict[str, float]]], file: Path) -> None:
    figure = Figure((11, 4), layout="constrained")
    for axes, (key, label, scale) in zip(figure.subplots(1, len(PANELS)), PANELS, strict=True):
        for name, frame_metrics in metrics_by_model.items():
            values = np.sort([metrics[key] for metrics in frame_metrics])
            fractions = np.linspace(0, 1, len(values) + 1)
            axes.step(np.r_[values[0], values], fractions, where="post", label=name.replace("$", r"\$"))
        axes.set(xlabel=label, ylabel="Fraction of frames", xscale=scale)
    axes.legend()
    with replace_atomically(file) as temporary_file:
        figure.savefig(temporary_file, dpi=100)
