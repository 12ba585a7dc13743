"""`jmod2 plan`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from jmod2.cli.options import PATH, add_config_options, plot_option, rerun_option
from jmod2.cli.outputs import check_outputs, get_plot_file, guard_outputs

if TYPE_CHECKING:
    from jmod2.config import Config
    from jmod2.visualization.rerun_target import RerunTarget


@click.command()
@click.argument("map_file", type=PATH)
@click.option("--start", nargs=3, type=float, metavar="X Y Z", required=True)
@click.option("--goal", nargs=3, type=float, metavar="X Y Z", required=True)
@click.option("--out", type=PATH, metavar="FILE", required=True, help="A CSV file of waypoints.")
@plot_option
@rerun_option
@add_config_options("padding", "min_altitude", "max_altitude", "altitude_reference")
def plan(
    config: Config,
    map_file: Path,
    start: tuple[float, ...],
    goal: tuple[float, ...],
    out: Path,
    with_plot: bool,
    rerun_target: RerunTarget | None,
) -> None:
    """Plan a path through an OctoMap file, in known free space if possible."""
    from jmod2.visualization.rerun_target import open_logger
    from jmod2_planner import OccupancyMap, plan_route
    from jmod2_planner.common.file_io import write_file

    plot_file = get_plot_file(out) if with_plot else None
    check_outputs(out, plot_file)
    limits = config.planner
    altitudes = (limits.min_altitude, limits.max_altitude)
    occupancy_map = OccupancyMap.load(map_file)
    route = plan_route(
        occupancy_map,
        start,
        goal,
        limits.padding,
        altitudes,
        geofence=limits.geofence,
        altitude_reference=limits.altitude_reference,
    )
    summary = f"{route.length:.1f} m, {route.unknown_length:.1f} m of it in unknown space"
    with guard_outputs(), open_logger(rerun_target, "plan") as rerun_logger:
        if rerun_logger:
            rerun_logger.log_route(route.waypoints)
            rerun_logger.queue_map_update(occupancy_map.create_snapshot())
        write_file(out, "x,y,z\n" + "".join(f"{x!r},{y!r},{z!r}\n" for x, y, z in route.waypoints.tolist()))
        if plot_file:
            from jmod2.visualization.map_plot import plot_map

            title = f"{map_file.name}: {summary}"
            plot_map(plot_file, occupancy_map.get_occupied_points(), occupancy_map.resolution, route.waypoints, title)
    plot_text = f", drawn in {plot_file}" if plot_file else ""
    click.echo(f"Wrote {len(route.waypoints)} waypoints to {out}{plot_text}: {summary}")


COMMANDS = (plan,)
