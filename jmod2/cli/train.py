"""`jmod2 dataset`, `train` and `export`."""

from dataclasses import replace
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from jmod2.cli.inputs import add_input_options, open_frames
from jmod2.cli.options import CORE_COUNT, COUNT, PATH, jobs_option
from jmod2.cli.outputs import check_outputs

SEED = click.IntRange(0, 2**32 - 1)
RATE = click.FloatRange(0, 1, min_open=True)
HUB = "midas-large", "zoedepth", "detr"


def _require_extra(extra: str, *more: str) -> None:
    if not all(map(find_spec, ("torch", "onnxscript", "safetensors", "huggingface_hub", *more))):
        raise click.ClickException(f"This needs PyTorch and more. In a clone of jmod2, run: pip install '.[{extra}]'")


@click.command()
@click.option("--out", type=PATH, metavar="DIR", required=True, help="Takes a directory for each world.")
@click.option("--worlds", type=click.IntRange(1, 999_999), default=1400, help="Each gives 20 frames, or some clips.")
@click.option("--seed", type=SEED, default=0)
@click.option("--textures", type=PATH, metavar="DIR", help="Photographs, in directories named for what they show.")
@click.option("--clips", is_flag=True, help="Make clips of a moving camera, to train the refiner on.")
@click.option("--hazards", is_flag=True, help="Add pillars, cables, clutter and traffic to frames, as clips have.")
@jobs_option
def dataset(out: Path, worlds: int, seed: int, textures: Path | None, clips: bool, hazards: bool, jobs: int) -> None:
    """Render images with true depth and masks to train on. Run it again to resume."""
    from tqdm import tqdm

    from jmod2.training.generate import generate

    check_outputs(out)
    kind = "clips" if clips else "hazards" if hazards else "frames"
    done = sum(1 for _ in tqdm(generate(out, worlds, seed, textures, kind, jobs), "Rendering", worlds, disable=None))
    click.echo(f"{out} holds {done} worlds for seed {seed}")


@click.command()
@click.argument("data", type=PATH, nargs=-1)
@click.option("--out", type=PATH, metavar="DIR", required=True, help="For the checkpoint, the figures and the model.")
@click.option(
    "--network",
    type=click.Choice(["compact", "paper", "refiner"]),
    default="compact",
    help="`paper` is on VGG19. `refiner` needs no DATA: it renders clips while it trains.",
)
@click.option("--textures", type=PATH, metavar="DIR", help="Photographs for the clips that are rendered.")
@click.option("--buffer", type=click.IntRange(160, 10**6), default=4000, help="Rendered samples to keep, 1 MB each.")
@click.option("--steps", type=COUNT, show_default="12000, or 600 to fine-tune or quantise")
@click.option("--batch", type=click.IntRange(2, 4096), default=16, help="For all processes together.")
@click.option(
    "--rate",
    type=RATE,
    show_default="2e-3, 3e-4 to fine-tune, 1e-4 for the paper's",
    help="At its peak.",
)
@click.option(
    "--echo", type=click.IntRange(1, 64), default=1, help="Steps that use each batch, if a GPU waits for data."
)
@click.option("--seed", type=SEED, default=0)
@click.option("--start", type=PATH, metavar="FILE", help="Weights (.safetensors) to train further.")
@click.option("--quantize", is_flag=True, help="Make a faster 8-bit model that imitates the weights of --start.")
@click.option("--encoder", type=PATH, metavar="FILE", help="The encoder's ImageNet weights, in place of the hub's.")
@click.option("--pretrained/--no-pretrained", default=True, help="Start the encoder from ImageNet weights.")
@click.option("--every", type=COUNT, default=500, help="Steps between checkpoints and validations.")
@click.option(
    "--workers", type=click.IntRange(min=0), default=min(CORE_COUNT // 2, 12), help="Processes that load data."
)
@add_input_options
def train(
    data: tuple[Path, ...],
    out: Path,
    network: str,
    textures: Path | None,
    buffer: int,
    steps: int | None,
    batch: int,
    rate: float | None,
    echo: int,
    seed: int,
    start: Path | None,
    quantize: bool,
    encoder: Path | None,
    pretrained: bool,
    every: int,
    workers: int,
    **options: Any,
) -> None:
    """Train on the output of `jmod2 dataset`, or fine-tune on your own recordings. Run it again to resume."""
    if not data and network != "refiner":
        raise click.UsageError("Give DATA to train on, or --network refiner to render it.")
    if network == "refiner" and not all(any(path.glob("*/clues/")) for path in data):
        raise click.UsageError("The refiner trains on the output of `jmod2 dataset --clips`, or with no DATA.")
    if quantize and (start is None or network == "paper"):
        raise click.UsageError("--quantize needs --start, with the weights of the compact network or the refiner.")
    _require_extra("train")
    from tqdm import tqdm

    from jmod2.perception.inference import SHIPPED_MODEL
    from jmod2.sim.textures import Textures
    from jmod2.training import distillation, pseudo_labels, tasks, trainer
    from jmod2.training.batches import TrainingConfig

    # A recording's labels are kept under a name that follows from how it is read.
    labels = {
        path: out / "labelled" / sha256(repr((path.resolve(), sorted(options.items()))).encode()).hexdigest()[:12]
        for path in data
        if not any(any(path.glob(f"*/{part}/")) for part in ("mask", "clues"))
    }
    recipe = TrainingConfig(12000, batch, 1e-4 if network == "paper" else 2e-3, seed, network == "paper", echo)
    if labels and network == "compact":
        recipe, start = replace(recipe, steps=600, rate=3e-4), start or SHIPPED_MODEL.with_suffix(".safetensors")
    if quantize:
        recipe = replace(recipe, steps=600, rate=2e-3, quantize=True)
    recipe = replace(recipe, steps=steps or recipe.steps, rate=rate or recipe.rate, buffer=0 if data else buffer)
    with trainer.join_process_group() as first:
        with trainer.run_first_rank_first():
            for path, directory in labels.items():
                if not directory.exists():
                    pseudo_labels.write_pseudo_labels(open_frames(path, **options), directory)
        if data:
            task = tasks.create_task([labels.get(path, path) for path in data], network, encoder or pretrained)
        else:
            task = tasks.RefinerTask.from_simulator(Textures(textures), seed, workers)
        check_outputs(out / "checkpoint.pt", out / "history.json", *out.glob(f"{task.name}.*"), inputs=[start])
        if quantize and start:
            task, start = distillation.DistillationTask(task, start), None
        for figures in trainer.train(task, out, recipe, start, every, workers):
            tqdm.write("  ".join(f"{name} {round(value, 3)}" for name, value in figures.items()))
    if first:
        click.echo(f"Wrote {out / task.name}.onnx and {out / task.name}.safetensors")


@click.command()
@click.argument("name", metavar="NAME|WEIGHTS")
@click.option("--out", type=PATH, metavar="FILE.onnx", help="By default, NAME.onnx.")
def export(name: str, out: Path | None) -> None:
    """Write an ONNX model: midas-large, zoedepth or detr from the Hugging Face hub, or a .safetensors file of ours."""
    out = out or Path(Path(name).stem + ".onnx")
    check_outputs(out, inputs=[name])
    if name in HUB:
        _require_extra("export", "transformers")
        from jmod2.training.hub import export_from_hub

        export_from_hub(name, out)
    elif not Path(name).exists():
        raise click.ClickException(f"{name} is not a file, nor one of {', '.join(HUB)}.")
    else:
        _require_extra("train")
        from jmod2.training.export import load_network, write_onnx

        write_onnx(load_network(Path(name)), out)
    click.echo(f"Wrote {out}")


COMMANDS = dataset, train, export
