"""`jmod2 depth`, `map` and `eval`: perception on images, videos, recording directories and bags."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jmod2.cli.inputs import add_input_options, open_frames, open_input, read_validated_frames, single_option
from jmod2.cli.options import PATH, add_config_options, plot_option, rerun_option
from jmod2.cli.outputs import Manifest, check_outputs, get_plot_file, guard_outputs

if TYPE_CHECKING:
    from jmod2.config import Config
    from jmod2.visualization.rerun_target import RerunTarget


@click.command()
@click.argument("path", metavar="INPUT", type=PATH)
@click.option("--out", type=PATH, metavar="DIR", required=True, help="For depth/, preview/ and obstacles.jsonl.")
@click.option("--previews/--no-previews", default=True, help="Draw each frame's boxes and depth.")
@add_input_options
@single_option
@add_config_options("model", "model_kind", "image_scale")
def depth(config: Config, path: Path, out: Path, previews: bool, **options: Any) -> None:
    """Write metric depth and obstacle boxes for an image, a directory, a data set, a video or a bag."""
    from jmod2.evaluation.offline_evaluation import run_perception
    from jmod2.io.images import convert_to_millimetres, write_image
    from jmod2.io.png import write_depth
    from jmod2.visualization.depth_visualization import draw_preview
    from jmod2_planner.common.file_io import replace_atomically

    input_directory = path.resolve() if path.is_dir() else path.resolve().parent
    frame_directories = {(out / name).resolve() for name in ("depth", "preview")}
    if (out / "rgb").is_dir() or out.resolve() == path.resolve() or input_directory in frame_directories:
        raise click.UsageError(f"Writing to {out} would replace files of a recording. Choose another --out.")
    frame_count = 0
    manifest = Manifest(out)
    obstacles_file = out / "obstacles.jsonl"
    # Version 0.5.0 wrote no manifest.
    is_unlisted_result = obstacles_file.exists() and not manifest.checksums

    def check_frame_file(file: Path) -> Path:
        if file.is_file() and not (manifest.lists_file(file) or is_unlisted_result):
            raise click.UsageError(f"This would replace {file}, which jmod2 depth did not write. Choose another --out.")
        return file

    with (
        guard_outputs(obstacles_file, out / "depth", out / "preview", manifest=manifest),
        replace_atomically(obstacles_file) as temporary_file,
        temporary_file.open("w") as output_stream,
    ):
        for frame, result, perception in run_perception(open_frames(path, **options), config):
            rectifier = perception.rectifier
            depth_file = check_frame_file(out / "depth" / f"{frame.name}.png")
            write_depth(depth_file, *rectifier.restore_rows(convert_to_millimetres(result.depth)))
            if previews:
                preview_image = draw_preview(
                    frame.image, rectifier.preview_rectifier.restore_map(result.depth), result.obstacles
                )
                write_image(check_frame_file(out / "preview" / f"{frame.name}.jpg"), preview_image)
            entry = {"frame": frame.name, "stamp": frame.stamp, "obstacles": list(map(vars, result.obstacles))}
            print(json.dumps(entry), file=output_stream)
            frame_count += 1
    click.echo(f"Wrote depth and obstacles for {frame_count} frame{'s' * (frame_count != 1)} to {out}")


@click.command("map")
@click.argument("path", metavar="INPUT", type=PATH)
@click.option(
    "--out",
    type=PATH,
    metavar="FILE",
    required=True,
    multiple=True,
    help="An OctoMap (.bt) or a point cloud (.ply). Repeat it for both.",
)
@plot_option
@rerun_option
@add_input_options
@add_config_options("resolution", "max_range", "model", "model_kind")
def map_(
    config: Config, path: Path, out: tuple[Path, ...], with_plot: bool, rerun_target: RerunTarget | None, **options: Any
) -> None:
    """Fuse any input with poses into an OctoMap."""
    from jmod2.evaluation.offline_evaluation import build_map
    from jmod2.io.ply import write_ply
    from jmod2.visualization.rerun_target import open_logger
    from jmod2_planner.common.errors import InputError
    from jmod2_planner.common.file_io import is_stream

    plot_file = get_plot_file(out[0]) if with_plot else None
    check_outputs(*out, plot_file)
    for file in out:
        if file.suffix.lower() not in (".bt", ".ply") and not is_stream(file):
            raise click.UsageError(f"Maps are saved as OctoMap or PLY files. Give {file} the suffix .bt or .ply.")
    recording = open_input(path, **options)
    if not recording.has_poses:
        raise InputError(f"{path} has no camera poses. Pass --poses, or record TF or odometry with the images.")
    with guard_outputs():
        with open_logger(rerun_target, "map") as rerun_logger:
            occupancy_map, track = build_map(read_validated_frames(recording), config, rerun_logger)
        occupied = occupancy_map.get_occupied_points()
        if not len(occupied) and not len(occupancy_map.create_snapshot(measured_only=True).keys):
            raise InputError(
                f"The map of {path} is empty, so {out[0]} was not written. Are its {len(track)} frames black or frozen?"
            )
        summary = f"{len(track)} frames: {len(occupied)} occupied voxels of {occupancy_map.resolution:g} m"
        for file in out:
            if file.suffix.lower() == ".ply":
                from jmod2.visualization.map_plot import compute_height_colours

                write_ply(
                    file, occupied, compute_height_colours(occupied), f"voxel size {occupancy_map.resolution:g} m"
                )
            else:
                occupancy_map.save(file)
        if plot_file:
            from jmod2.visualization.map_plot import plot_map

            plot_map(plot_file, occupied, occupancy_map.resolution, track, f"{path.name}, {summary}")
    click.echo(f"Wrote {', '.join(str(file) for file in (*out, plot_file) if file)} from {summary}")


@click.command("eval")
@click.argument("paths", metavar="INPUT...", type=PATH, nargs=-1, required=True)
@click.option("--rescale", is_flag=True, help="Apply median scaling to each frame, to evaluate relative depth.")
@click.option(
    "--out", type=PATH, metavar="FILE", help="Also write the metrics as JSON; with --compare, plots beside it."
)
@click.option(
    "--compare",
    type=PATH,
    metavar="FILE",
    multiple=True,
    help="Compare these models with ours, aligned frame by frame.",
)
@add_input_options
@single_option
@add_config_options("model", "model_kind", "correction", "image_scale")
def eval_(
    config: Config, paths: tuple[Path, ...], rescale: bool, out: Path | None, compare: tuple[Path, ...], **options: Any
) -> None:
    """Evaluate depth on recording directories with ground truth, or on directories of them."""
    from jmod2.evaluation.metrics import average_metrics
    from jmod2.evaluation.offline_evaluation import evaluate_frames, find_recordings, format_metric_tables
    from jmod2_planner.common.file_io import write_file

    directories = [directory for path in paths for directory in find_recordings(path)]
    if compare:
        _compare_models(config, directories, compare, out, options)
        return
    check_outputs(out, inputs=directories)
    metrics = {
        str(directory): evaluate_frames(open_frames(directory, **options), config, rescale) for directory in directories
    }
    metrics["mean"] = average_metrics(list(metrics.values()))
    click.echo(format_metric_tables(metrics))
    if out:
        write_file(out, json.dumps(metrics, indent=1))


def _compare_models(
    config: Config, directories: list[Path], models: tuple[Path, ...], out: Path | None, options: dict[str, Any]
) -> None:
    from jmod2.evaluation.comparison import evaluate_model, format_comparison_table
    from jmod2.visualization.model_comparison_plot import plot_model_comparison
    from jmod2_planner.common.file_io import is_stream, write_file

    plot_file = out.with_name(f"{out.stem}-cdf.png") if out and not is_stream(out) else Path("comparison-cdf.png")
    check_outputs(out, plot_file, inputs=directories)
    metrics = {}
    for name in dict.fromkeys([config.perception.model, *map(str, models)]):
        frames = (frame for directory in directories for frame in open_frames(directory, **options))
        metrics[name or "jmod2"] = evaluate_model(frames, config.with_values(perception={"model": name}).perception)
    click.echo(format_comparison_table(metrics))
    with guard_outputs():
        plot_model_comparison(metrics, plot_file)
        if out:
            write_file(out, json.dumps(metrics, indent=1))
    click.echo(f"Wrote the distributions to {plot_file}")


COMMANDS = depth, map_, eval_
