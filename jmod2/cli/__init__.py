"""The `jmod2` command. Each command imports what it needs itself, so that `--help` starts quickly."""

import logging
import os
import sys

import click

from jmod2.cli import compilation, fly, locate, plan, recordings, train, vehicle

# Idle OpenBLAS threads busy-wait, and OpenCV and FFmpeg would log a duplicate of each error that we report.
# Each library reads its variable once, on first use.
DEFAULT_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_LOG_LEVEL": "SILENT", "OPENCV_FFMPEG_LOGLEVEL": "-8"}
SIGINT_EXIT_STATUS = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110})
@click.version_option(package_name="jmod2")
def jmod2() -> None:
    """Obstacle avoidance for small drones from one camera."""


for module in (fly, plan, recordings, vehicle, locate, train, compilation):
    for command in module.COMMANDS:
        jmod2.add_command(command)


def main(arguments: list[str] | None = None) -> None:
    os.environ.update(DEFAULT_ENVIRONMENT | os.environ)
    logging.basicConfig(format="%(message)s")
    try:
        jmod2.main(arguments, "jmod2", standalone_mode=False)
    except click.ClickException as error:
        click.echo(error.format_message(), err=True)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(SIGINT_EXIT_STATUS)
    except Exception as error:
        from jmod2_planner.common.errors import Error

        if not isinstance(error, Error | OSError):
            raise
        click.echo(error, err=True)
        sys.exit(1)
