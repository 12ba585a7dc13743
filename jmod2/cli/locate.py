"""`jmod2 locate`."""

from __future__ import annotations

import json
import math
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jmod2.cli.inputs import add_input_options, open_fixed_camera_frames
from jmod2.cli.options import PATH, add_config_options
from jmod2.cli.outputs import Manifest, guard_outputs

if TYPE_CHECKING:
    from jmod2.config import Config
    from jmod2.object_positioning.ground import GroundPlane

VIDEO_FRAME_RATE = 15  # Hz
VIEW_RANGE_MARGIN = 1.1  # the top view's range, as a multiple of the farthest object's
REFERENCE_HELP = "The first frame's depth: a PNG, or rows of column, row and metres. Or a directory of a PNG per frame."


def _select_reference(
    path: Path | None, height: float | None, pitch: float | None, roll: float | None
) -> Path | GroundPlane:
    """`height` is in metres, and the angles in degrees."""
    from jmod2.object_positioning.ground import GroundPlane

    if path and height is None and pitch is None and roll is None:
        return path
    if path or height is None or pitch is None:
        raise click.UsageError("Pass either --reference, or --camera-height with --camera-pitch.")
    return GroundPlane(height, math.radians(pitch), math.radians(roll or 0))


@click.command()
@click.argument("path", metavar="INPUT", type=PATH)
@click.option("--reference", type=PATH, metavar="FILE", help=REFERENCE_HELP)
@click.option("--camera-height", type=float, metavar="M", help="Above level ground, in place of --reference.")
@click.option("--camera-pitch", type=click.FloatRange(-90, 90), metavar="DEGREES", help="Positive looks down.")
@click.option("--camera-roll", type=click.FloatRange(-180, 180), metavar="DEGREES", help="Positive lowers the right.")
@click.option("--out", type=PATH, metavar="DIR", required=True, help="For objects.jsonl and objects.mp4.")
@click.option("--detector", type=PATH, metavar="FILE", help="A YOLO or DETR model in ONNX, for labels.")
@click.option("--scenery", "with_scenery", is_flag=True, help="Also the network's boxes of static obstacles.")
@click.option("--film/--no-film", "with_video", default=True, help="Draw the cuboids beside a top view.")
@add_input_options
@add_config_options("model", "model_kind")
def locate(
    config: Config,
    path: Path,
    reference: Path | None,
    camera_height: float | None,
    camera_pitch: float | None,
    camera_roll: float | None,
    out: Path,
    detector: Path | None,
    with_scenery: bool,
    with_video: bool,
    **options: Any,
) -> None:
    """Locate objects as labelled 3D boxes in the images of a fixed camera."""
    import numpy as np

    from jmod2.io.reference_depth import read_reference
    from jmod2.io.videos import open_video_writer
    from jmod2.object_positioning.locator import Locator
    from jmod2.visualization.cuboid_visualization import FRAME_SIZE, draw_cuboids
    from jmod2_planner.common.file_io import replace_atomically

    source = _select_reference(reference, camera_height, camera_pitch, camera_roll)
    # Unrelated frames share no background, so all that they show is scenery.
    is_unrelated = bool(reference and reference.is_dir())
    locator = None
    frame_count = 0
    no_consensus_count = 0
    video_writer = open_video_writer(out / "objects.mp4", VIDEO_FRAME_RATE, FRAME_SIZE) if with_video else nullcontext()
    with (
        guard_outputs(manifest=Manifest(out)),
        replace_atomically(out / "objects.jsonl") as temporary_file,
        temporary_file.open("w") as objects_file,
        video_writer as add_frame,
    ):
        for frame in open_fixed_camera_frames(path, **options):
            assert frame.camera
            if is_new_reference := not locator or is_unrelated:
                frame_reference = (
                    read_reference(source / f"{frame.name}.png" if is_unrelated else source)
                    if isinstance(source, Path)
                    else source
                )
                locator = Locator(frame.camera, frame_reference, config, detector, with_scenery or is_unrelated)
            assert locator
            result = locator.observe(frame.image, frame.pose, frame.stamp)
            if is_new_reference:
                view_range = float(np.clip(1.5 * np.percentile(result.depth, 70), 3, 45))
            camera_position = np.zeros(3) if frame.pose is None else frame.pose[:3, 3]
            object_ranges = [float(np.linalg.norm(cuboid.center - camera_position)) for cuboid in result.objects]
            view_range = max(view_range, VIEW_RANGE_MARGIN * max(object_ranges, default=0))
            objects = [
                {name: np.asarray(value).tolist() for name, value in vars(cuboid).items()} for cuboid in result.objects
            ]
            entry = {"frame": frame.name, "stamp": frame.stamp, "consensus": result.has_consensus, "objects": objects}
            print(json.dumps(entry), file=objects_file)
            if add_frame:
                add_frame(draw_cuboids(frame.image, frame.camera, frame.pose, result.objects, view_range))
            frame_count += 1
            no_consensus_count += not result.has_consensus
    if no_consensus_count:
        click.echo(
            f"No consensus in {no_consensus_count} frames, whose ranges are unreliable. Has the camera moved?", err=True
        )
    click.echo(f"Wrote the objects of {frame_count} frame{'s' * (frame_count != 1)} to {out}")


COMMANDS = (locate,)
