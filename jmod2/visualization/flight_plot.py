"""The plot of a flight: the true world, the occupancy map and the vehicle's track."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jmod2.geometry.array_types import Points, Position
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import make_pose
from jmod2.sim.course import is_indoors
from jmod2.sim.render import Renderer
from jmod2.sim.simulation import Simulation
from jmod2.sim.vehicle import STEP
from jmod2.visualization.flight_video import MAX_GROUND_HEIGHT
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.file_io import replace_atomically

VIEW_HEIGHT = 300.0  # m; high enough for the top view to be nearly orthographic
WIDTH = 1200  # px
CUTAWAY_MARGIN = 0.3  # m above the track


def _select_top_view_renderer(simulation: Simulation, track: Points) -> Renderer:
    """Under a ceiling, a renderer for which the triangles above the track are degenerate."""
    world = simulation.world
    if not is_indoors(world):
        return simulation.renderer
    is_below = world.triangles[:, :, 2].min(axis=1) < track[:, 2].max() + CUTAWAY_MARGIN
    cutaway = replace(world, triangles=world.triangles * is_below[:, None, None], brightness=1.0)
    return Renderer(cutaway, np.random.default_rng(0))


def plot_flight(simulation: Simulation, occupied: Points, output_directory: Path) -> None:
    world = simulation.world
    scenario = simulation.scenario
    track = np.array(simulation.track)
    offset = world.origin * (1, 1, 0)  # The axes show a site's own x and y.

    def render_top_view(centre: Array, size: Array) -> Array:
        camera = Camera.from_hfov(WIDTH, round(WIDTH * size[1] / size[0]), 2 * np.arctan(size[0] / 2 / VIEW_HEIGHT))
        pose = make_pose(np.r_[centre, VIEW_HEIGHT] - offset, np.diag([1.0, -1, -1]))
        return _select_top_view_renderer(simulation, track).render(camera, pose).image

    result = (
        f"{simulation.outcome} after {(len(track) - 1) * STEP:.1f} s, nearest approach {simulation.min_clearance:.2f} m"
    )
    title = f"{scenario.world}, seed {scenario.seed}, {scenario.camera} camera: {result}"
    speeds = np.linalg.norm(np.gradient(track, STEP, axis=0), axis=1)
    file = output_directory / f"flight-{scenario.seed}.png"
    top_view = None if len(world.lamps) else render_top_view
    plot_track(track + offset, speeds, world.goal + offset, occupied + offset, title, file, top_view)


def plot_track(
    track: Points,
    speeds: Array,
    goal: Position,
    occupied: Points,
    title: str,
    file: Path,
    render_top_view: Callable[[Array, Array], Array] | None = None,
) -> None:
    """Heights are above the ground. `render_top_view` takes the centre and the size [m] of the area to render."""
    points = np.vstack([track, goal])[:, :2]
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    size = np.ptp(points, axis=0) + 10
    size = np.maximum(size, (1.5 * size[1], 0.25 * size[0]))
    extent = np.c_[centre - size / 2, centre + size / 2].ravel()
    figure = Figure((12, 1.2 + 20 * size[1] / size[0]), layout="constrained")
    world_axes, map_axes = figure.subplots(2, sharex=True, sharey=True)
    if render_top_view:
        world_axes.imshow(render_top_view(centre, size), extent=extent)
    voxels = occupied[(occupied[:, 2] > MAX_GROUND_HEIGHT) & (occupied[:, 2] < track[:, 2].max() + 1)]
    voxels = voxels[voxels[:, 2].argsort()]
    height_scatter = map_axes.scatter(*voxels[:, :2].T, s=7, c=voxels[:, 2], marker="s", cmap="summer_r", linewidths=0)
    speed_scatter = world_axes.scatter(*track[:, :2].T, s=9, c=speeds, cmap="plasma", vmin=0, linewidths=0)
    map_axes.plot(*track[:, :2].T, color="tab:blue")
    for axes, scatter, colour_label in (
        (world_axes, speed_scatter, "speed [m/s]"),
        (map_axes, height_scatter, "occupied voxel's height [m]"),
    ):
        axes.plot(*goal[:2], "r*", markersize=12)
        axes.set(xlim=extent[:2], ylim=extent[2:], aspect="equal", ylabel="y [m]")
        figure.colorbar(scatter, label=colour_label, pad=0.01, shrink=0.85)
    world_axes.set_title(title, parse_math=False)
    map_axes.set(title="The map, from one camera", xlabel="x [m]")
    with replace_atomically(file) as temporary_file:
        figure.savefig(temporary_file, dpi=100)
