"""`jmod2 fly`."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jmod2.cli.options import PATH, add_config_options, jobs_option, rerun_option
from jmod2.cli.outputs import check_outputs

if TYPE_CHECKING:
    from jmod2.config import Config
    from jmod2.evaluation.flight import FlightResult
    from jmod2.visualization.rerun_target import RerunTarget

NOT_ARRIVED_EXIT_STATUS = 3  # 1 and 2 are errors of the command itself
WORLDS = (
    "forest, dense_forest, thicket, hills, slope, street, walls, facade, dead_end, building, "
    "leafless, cables, long_cables, level_cables, fences, windy_forest, dusk, "
    "vans, walkers, cyclists, receding_van, stopping_van, approaching_walker, hidden_walkers"
)
FAULTS = (
    "silent, frozen, frozen_overlay, black, blinded, odometry_stops, odometry_nan, odometry_jumps, odometry_resets, "
    "odometry_restarts, odometry_corrects, intruder, stand or stand_wander"
)


def _remove_stale_files(result: FlightResult, output_directory: Path, with_video: bool) -> None:
    """Remove the plot and the video of an earlier flight with this seed, unless this flight has replaced them."""
    from jmod2.evaluation.flight import should_plot

    for suffix, is_current in ((".png", should_plot(result, with_video)), (".mp4", with_video)):
        path = output_directory / f"flight-{result.seed}{suffix}"
        if not is_current and path.is_file():
            path.unlink()


@click.command()
@click.option(
    "--world",
    metavar="NAME|FILE",
    default="forest",
    help=f"{WORLDS}, a CSV file of trees, or your site as a PLY, OBJ, glTF, GLB, PCD, .bt or .ot file.",
)
@click.option("--start", nargs=3, type=float, metavar="X Y Z", help="In metres, with z up. A site needs it.")
@click.option("--goal", nargs=3, type=float, metavar="X Y Z", help="In metres, with z up. A site needs it.")
@click.option("--world-scale", type=float, metavar="FACTOR", help="Metres per unit of a site's file.")
@click.option("--up-axis", type=click.Choice(["y", "z"]), help="Of a site's file. By default y for glTF, otherwise z.")
@click.option("--seed", type=click.IntRange(0, 2**62), default=0, help="The first flight's seed. Each flight adds 1.")
@click.option("--runs", type=click.IntRange(1, 100_000), default=1, help="Number of flights.")
@click.option("--camera", type=click.Choice(["cheap", "ideal"]), default="cheap", help="The simulated camera.")
@click.option("--fault", metavar="NAME", default="", help=f"A failure to inject: {FAULTS}.")
@click.option("--rate", type=float, metavar="HZ", default=10.0, help="The camera's frame rate.")
@click.option("--latency", type=float, metavar="S", default=0.06, help="The camera's latency.")
@click.option("--odometry-noise", type=float, metavar="FACTOR", default=1.0, help="Multiplies odometry's errors.")
@click.option(
    "--controller",
    type=click.Choice(["generic", "ardupilot", "px4"]),
    default="generic",
    help="The vehicle's position controller.",
)
@click.option("--wind", type=float, metavar="M/S", default=0.0, help="A steady wind, from a seeded direction.")
@click.option("--ros", is_flag=True, help="Fly through the ROS 2 nodes, each in its own process.")
@click.option("--check", is_flag=True, help=f"Exit with status {NOT_ARRIVED_EXIT_STATUS} unless every flight arrives.")
@click.option("--out", type=PATH, metavar="DIR", default="out", help="For flights.json, plots and a video.")
@rerun_option
@jobs_option
@add_config_options("max_speed", "padding", "min_altitude", "max_altitude", "altitude_reference", "model")
def fly(
    config: Config,
    seed: int,
    runs: int,
    ros: bool,
    check: bool,
    out: Path,
    jobs: int,
    rerun_target: RerunTarget | None,
    **scenario_options: Any,
) -> None:
    """Fly a simulated vehicle to its goal, on camera images and odometry alone."""
    from tqdm import tqdm

    from jmod2.cli.nodes import run_ros_flight
    from jmod2.evaluation import batch_runner
    from jmod2.evaluation.flight import run_flight
    from jmod2.sim.simulation import Scenario

    if ros and rerun_target:
        raise click.UsageError("--rerun shows a flight in one process. Omit --ros, or replay the recorder's bag.")
    scenarios = [Scenario(seed=seed + index, **scenario_options) for index in range(runs)]
    flights: list[FlightResult] = []
    check_outputs(
        out / "flights.json",
        rerun_target.file if rerun_target else None,
        *out.glob("flight-*.png"),
        *out.glob("flight-*.mp4"),
        inputs=[scenario_options["world"]],
    )
    out.mkdir(parents=True, exist_ok=True)
    bar_format = "{desc} {percentage:3.0f}% |{bar}| {elapsed}"
    with tqdm(
        desc="Starting (the first run compiles)", total=runs, bar_format=bar_format, leave=False, disable=None
    ) as progress_bar:

        def show_progress(fraction: float) -> None:
            progress_bar.set_description_str(f"Flight {min(len(flights) + 1, runs)} of {runs}", refresh=False)
            progress_bar.update(len(flights) + fraction - progress_bar.n)

        if runs > 1 and not ros:
            results = batch_runner.run_flights(scenarios, config, out, jobs, rerun_target)
        else:
            run_scenario = run_ros_flight if ros else partial(run_flight, rerun_target=rerun_target)
            results = (
                run_scenario(scenario, config, out, scenario.seed == seed, show_progress) for scenario in scenarios
            )
        for result in results:
            flights.append(result)
            batch_runner.save_flights(flights, out)
            _remove_stale_files(result, out, with_video=result.seed == seed)
            show_progress(0)
            if progress_bar.disable and runs > 1:
                click.echo(f"Seed {result.seed}: {result.outcome} after {result.seconds:.1f} s", err=True)
    click.echo(batch_runner.format_summary(flights))
    click.echo(f"Wrote flights.json, flight-{seed}.png and flight-{seed}.mp4 to {out}")
    if check and any(flight.outcome != "arrived" for flight in flights):
        sys.exit(NOT_ARRIVED_EXIT_STATUS)


COMMANDS = (fly,)
