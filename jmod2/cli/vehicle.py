"""`jmod2 check` and `jmod2 replay`: before and after a real flight."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jmod2.cli.inputs import add_input_options, open_input
from jmod2.cli.options import PATH, add_config_options, rerun_option
from jmod2.cli.outputs import guard_outputs

if TYPE_CHECKING:
    from jmod2.config import Config
    from jmod2.visualization.rerun_target import RerunTarget


@click.command()
@click.argument("path", metavar="[INPUT]", type=PATH, required=False)
@click.option("--seconds", type=click.FloatRange(1, 300), default=15.0, help="How long to record the live topics.")
@click.option("--namespace", metavar="NAME", default="/", help="The namespace of the live topics.")
@add_input_options
@add_config_options("max_speed")
def check(config: Config, path: Path | None, seconds: float, namespace: str, topic: str | None, **options: Any) -> None:
    """Check the camera and the poses of any input or, without one, of the live topics."""
    from tqdm import tqdm

    from jmod2.cli.nodes import record_topics
    from jmod2.evaluation import preflight_check
    from jmod2.io.bag_storage import is_bag

    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        tqdm(desc="Checking", unit=" frames", leave=False, disable=None) as progress_bar,
    ):
        if not path:
            tqdm.write(f"Recording for {seconds:g} s. Carry the vehicle about, and vary its yaw and pitch.", sys.stderr)
            path = record_topics(Path(temporary_directory), seconds, namespace, topic)
            topic = None
        # Without options, a bag is checked as the vehicle's nodes would receive it.
        if is_bag(path) and all(value is None or value is False for value in options.values()):
            results = list(preflight_check.run_preflight_check(path, config, topic, progress_bar.update))
        else:
            recording = open_input(path, topic=topic, **options)
            results = list(preflight_check.check_recording(recording, config, progress_bar.update))
    for result in results:
        click.echo(f"{result.level:<6}{result.subject:<12}{result.text}")
    if failed_subjects := dict.fromkeys(result.subject for result in results if result.level == preflight_check.WRONG):
        raise click.ClickException(f"Not ready to fly. Fix the {', '.join(failed_subjects)}.")


@click.command()
@click.argument("bag", type=PATH)
@click.option("--out", type=PATH, metavar="DIR", default="out", help="For flights.json, the plot and the video.")
@click.option("--goal", nargs=3, type=float, metavar="X Y Z", help="Overrides the bag's goals.")
@click.option("--topic", help="The image topic, for a bag with several.")
@rerun_option
@add_config_options("max_speed", "padding", "model")
def replay(
    config: Config,
    bag: Path,
    out: Path,
    goal: tuple[float, ...] | None,
    topic: str | None,
    rerun_target: RerunTarget | None,
) -> None:
    """Run the stack over the bag of a flight, and report when and why it holds position."""
    from tqdm import tqdm

    from jmod2.evaluation.replay import Replay
    from jmod2.visualization.rerun_target import open_logger
    from jmod2_planner.common.arrays import validate_vector

    bag_replay = Replay(bag, config, topic, validate_vector(goal, "goal") if goal else None)
    with (
        guard_outputs(),
        open_logger(rerun_target, "replay") as rerun_logger,
        tqdm(desc=bag.name, total=bag_replay.frame_count, unit="frame", leave=False, disable=None) as progress_bar,
    ):
        report = bag_replay.run(out, progress_bar.update, rerun_logger)
    click.echo(f"{report['distance']:.1f} m in {report['seconds']:.1f} s, at up to {report['top_speed']:.1f} m/s")
    for key, name in (("spells", "In the replay"), ("spells_as_flown", "As flown")):
        for interval in report[key]:
            click.echo(f"{name}, held at {interval['at']:.1f} s for {interval['seconds']:.1f} s: {interval['reason']}")
    click.echo(f"Wrote flights.json, flight.png and flight.mp4 to {out}")


COMMANDS = check, replay
