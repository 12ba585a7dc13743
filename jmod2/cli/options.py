"""Options that several commands share."""

import functools
import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

if TYPE_CHECKING:
    from jmod2.visualization.rerun_target import RerunTarget

PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)
Command = Callable[..., None]
CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ParameterOption(NamedTuple):
    section: str
    metavar: str
    help_text: str


PARAMETER_OPTIONS = {
    "max_speed": ParameterOption("planner", "M/S", "Maximum speed."),
    "padding": ParameterOption("planner", "M", "Minimum distance to an occupied voxel."),
    "min_altitude": ParameterOption("planner", "M", "Minimum altitude."),
    "max_altitude": ParameterOption("planner", "M", "Maximum altitude."),
    "altitude_reference": ParameterOption("planner", "NAME", "What altitudes count from: takeoff or terrain."),
    "resolution": ParameterOption("mapping", "M", "Voxel size."),
    "max_range": ParameterOption("mapping", "M", "Maximum range of a map update."),
    "model": ParameterOption("perception", "FILE", "An ONNX file from `jmod2 train` or `export`."),
    "correction": ParameterOption(
        "perception", "NAME", "Scale correction of the network's depth: parallax, detector or none."
    ),
    "model_kind": ParameterOption("perception", "NAME", "Preprocessing profile of a third-party depth model."),
    "image_scale": ParameterOption("perception", "FACTOR", "1 to 2: finer depth, in up to four times the time."),
}

jobs_option = click.option(
    "--jobs", type=COUNT, default=CORE_COUNT, show_default="all cores", help="Number of processes."
)
plot_option = click.option("--plot/--no-plot", "with_plot", default=True, help="Also draw the result to FILE.png.")


def _parse_rerun_target(_context: click.Context, _option: click.Parameter, value: str | None) -> "RerunTarget | None":
    if value is None:
        return None
    from jmod2.visualization.rerun_target import RerunTarget

    if value and not value.endswith(".rrd"):
        raise click.UsageError(f"--rerun takes a file that ends in .rrd, not {value}. For the viewer, put it last.")
    if not find_spec("rerun"):
        raise click.UsageError("--rerun needs the extra viz. In the clone, run: pip install '.[viz]'")
    return RerunTarget(Path(value) if value else None)


rerun_option = click.option(
    "--rerun",
    "rerun_target",
    is_flag=False,
    flag_value="",
    metavar="[FILE.rrd]",
    callback=_parse_rerun_target,
    help="Also show it in 3D in the Rerun viewer, or save it for the viewer.",
)


def add_config_options(*parameter_names: str) -> Callable[[Command], Command]:
    """Pass `config` to a command: the defaults, overridden by `--preset`, `--config` and these options, in order."""

    def decorate_command(command: Command) -> Command:
        @click.option("--preset", metavar="NAME", help="One of the shipped parameter files.")
        @click.option("--config", "config_file", type=PATH, metavar="FILE", help="A parameter file.")
        @functools.wraps(command)
        def run_with_config(preset: str | None, config_file: Path | None, **options: Any) -> None:
            from jmod2.config import PRESET_DIRECTORY, Config
            from jmod2.perception.inference import SHIPPED_MODEL

            config = Config.from_preset(preset) if preset else Config()
            config = config.with_file(config_file) if config_file else config
            sections: dict[str, dict[str, Any]] = {}
            for parameter_name in parameter_names:
                if (value := options.pop(parameter_name)) is not None:
                    sections.setdefault(PARAMETER_OPTIONS[parameter_name].section, {})[parameter_name] = value
            config = config.with_values(**sections)
            preset_file = preset and PRESET_DIRECTORY / f"{preset}.yaml"
            input_names = (preset_file, config.perception.model or SHIPPED_MODEL, config.perception.mask)
            click.get_current_context().meta["config_inputs"] = [
                Path(name).expanduser() for name in input_names if name
            ]
            command(config=config, **options)

        for parameter_name in reversed(parameter_names):
            option = PARAMETER_OPTIONS[parameter_name]
            click.option(f"--{parameter_name.replace('_', '-')}", metavar=option.metavar, help=option.help_text)(
                run_with_config
            )
        return run_with_config

    return decorate_command
