"""A top view and a side view of an occupancy map, with a camera's track or a planned path."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from jmod2_planner.common.arrays import Array
from jmod2_planner.common.file_io import replace_atomically

HEIGHT_COLOUR_MAP = "viridis"
FIGURE_WIDTH = 12.0  # in
MAX_IMAGE_SIDE = 1000  # cells; a larger map is drawn with several voxels in a cell
MARGIN = 1.0  # m
CEILING_CLEARANCE = 1.0  # m above the path, beyond which the top view omits voxels: a ceiling would hide the rest
AXIS_NAMES = "xyz"


def compute_height_colours(points: Array) -> Array:
    """RGB as `uint8`, over the range of z."""
    heights = points[:, 2]
    fractions = (heights - heights.min()) / max(np.ptp(heights), 1e-9) if len(points) else heights
    return np.asarray(colormaps[HEIGHT_COLOUR_MAP](fractions, bytes=True)[:, :3])


def _draw_projection(axes: Axes, voxels: Array, vertical_axis: int, bounds: Array, cell_size: float) -> AxesImage:
    """The view of x and `vertical_axis`. Each cell shows the highest z of its voxels."""
    plane = [0, vertical_axis]
    lower, upper = bounds[:, plane]
    column_count, row_count = np.ceil((upper - lower) / cell_size).astype(int)
    columns, rows = ((voxels[:, plane] - lower) / cell_size).astype(int).T
    heights = np.full((row_count, column_count), np.nan)
    np.fmax.at(heights, (rows, columns), voxels[:, 2])
    extent = lower[0], lower[0] + column_count * cell_size, lower[1], lower[1] + row_count * cell_size
    axes.set(xlabel="x [m]", ylabel=f"{AXIS_NAMES[vertical_axis]} [m]")
    return axes.imshow(heights, HEIGHT_COLOUR_MAP, origin="lower", extent=extent, interpolation="nearest")


def plot_map(file: Path, occupied: Array, resolution: float, path: Array, title: str) -> None:
    """`occupied` holds the centres of voxels of size `resolution` [m], and `path` at least one point."""
    points = np.vstack([occupied, path])
    lower = np.floor((points.min(axis=0) - MARGIN) / resolution) * resolution
    bounds = np.array([lower, points.max(axis=0) + MARGIN])
    size = np.ptp(bounds, axis=0)
    cell_size = resolution * float(np.ceil(size.max() / resolution / MAX_IMAGE_SIDE))
    height_ratios = np.clip(size[1:] / size[0], 0.15, 0.7)
    figure = Figure((FIGURE_WIDTH, 1.5 + 0.85 * FIGURE_WIDTH * height_ratios.sum()), layout="constrained")
    top_axes, side_axes = figure.subplots(2, height_ratios=height_ratios)
    max_height = path[:, 2].max() + CEILING_CLEARANCE
    for axes, voxels, vertical_axis in ((top_axes, occupied[occupied[:, 2] < max_height], 1), (side_axes, occupied, 2)):
        image = _draw_projection(axes, voxels, vertical_axis, bounds, cell_size)
        figure.colorbar(image, label="z [m]", pad=0.01, shrink=0.8)
        axes.plot(path[:, 0], path[:, vertical_axis], color="tab:red")
        axes.plot(*path[0, [0, vertical_axis]], "o", color="tab:red", label="start")
        axes.plot(*path[-1, [0, vertical_axis]], "*", color="tab:red", markersize=12, label="end")
    top_axes.set_title(f"{title}\nFrom above, up to z = {max_height:.1f} m", parse_math=False)
    top_axes.legend(loc="upper right")
    side_axes.set_title("From the side")
    with replace_atomically(file) as temporary_file:
        figure.savefig(temporary_file, dpi=100)
