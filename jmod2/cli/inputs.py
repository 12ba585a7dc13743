"""The options that describe an input, and its frames for every command that reads one."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jmod2.cli.options import PATH, Command

if TYPE_CHECKING:
    from jmod2.io.frames import Frame
    from jmod2.io.recording import Recording


def _parse_clock_offset(context: click.Context, parameter: click.Parameter, text: str | None) -> float | str | None:
    if text is None or text == "auto":
        return text
    offset = click.FLOAT(text, parameter, context)
    if not math.isfinite(offset):
        raise click.BadParameter(f"'{text}' is not a number of seconds, or auto.")
    return offset


INPUT_OPTIONS = (
    click.option("--camera", type=PATH, metavar="FILE", help="A calibration file. Overrides the input's."),
    click.option("--hfov", type=float, metavar="DEGREES", help="Horizontal field of view, without a calibration."),
    click.option("--poses", type=PATH, metavar="FILE", help="A trajectory, or a log of PX4 or ArduPilot."),
    click.option("--topic", help="The image topic, or a data set's camera, if there are several."),
    click.option("--pose-topic", help="The pose topic, for a bag with several."),
    click.option(
        "--pose-frame",
        type=click.Choice(["optical", "flu", "frd"]),
        help="The frame whose poses the trajectory holds: the camera's, or a body's.",
    ),
    click.option("--mount", metavar="'X Y Z ROLL PITCH YAW'", help="The camera on the body [m, rad], or auto."),
    click.option(
        "--clock-offset",
        metavar="SECONDS",
        callback=_parse_clock_offset,
        help="Added to a frame's stamp to give the trajectory's time, or auto.",
    ),
    click.option("--invert-poses", is_flag=True, help="The trajectory holds transforms from the world to the camera."),
    click.option("--quaternion-order", type=click.Choice(["xyzw", "wxyz"]), help="Overrides the trajectory's format."),
)
single_option = click.option("--single", is_flag=True, help="Ignore poses: depth from each image alone.")


def add_input_options(command: Command) -> Command:
    return functools.reduce(lambda decorated, option: option(decorated), reversed(INPUT_OPTIONS), command)


def open_input(
    path: Path, camera: Path | None = None, hfov: float | None = None, single: bool = False, **options: Any
) -> Recording:
    """`options` are the other values of `INPUT_OPTIONS`. An unknown clock offset or mount is estimated."""
    from jmod2.evaluation.synchronization import synchronize_recording
    from jmod2.io.inputs import open_recording
    from jmod2.io.pose_association import PoseOptions

    if camera and hfov is not None:
        raise click.UsageError("Pass --camera or --hfov, not both.")
    pose_options = PoseOptions(**{field.name: options.pop(field.name, field.default) for field in fields(PoseOptions)})
    hfov = None if hfov is None else math.radians(hfov)
    return synchronize_recording(
        open_recording(path, camera, hfov, pose_options=None if single else pose_options, **options)
    )


def read_validated_frames(recording: Recording) -> Iterator[Frame]:
    """The frames, with a progress bar. Poses that disagree with the images raise an error."""
    from tqdm import tqdm

    from jmod2.evaluation.pose_validation import validate_poses

    name = recording.source.path.name
    with tqdm(recording.frames, name, recording.frame_count, unit="frame", leave=False, disable=None) as frames:
        yield from validate_poses(recording, frames) if recording.has_poses else frames


def open_frames(path: Path, single: bool = False, **options: Any) -> Iterator[Frame]:
    """For depth from motion. It warns of a sequence without poses, unless `single` asks for that."""
    recording = open_input(path, single=single, **options)
    if not (recording.has_poses or single) and recording.frame_count > 1:
        message = "%s has no poses, so depth is from single images and its scale is unreliable. Pass --poses."
        logging.getLogger("jmod2").warning(message, path)
    return read_validated_frames(recording)


def open_fixed_camera_frames(path: Path, **options: Any) -> Iterator[Frame]:
    """For a camera that needs no poses. What moves in its bag's TF tree need not carry it."""
    from jmod2.geometry.transforms import TransformLookupError

    try:
        return read_validated_frames(open_input(path, **options))
    except TransformLookupError:
        return read_validated_frames(open_input(path, single=True, **options))
