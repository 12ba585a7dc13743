"""Each command and class on a typical and a large input. Pass a directory for the inputs, which are made once."""

from common import print_table, measure_time  # isort: skip

import contextlib
import io
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np

from jmod2 import Camera, Config, Locator
from jmod2.cli import main
from jmod2.evaluation.offline_evaluation import run_perception
from jmod2.geometry.poses import OPTICAL_TO_BODY, get_quaternion, make_pose
from jmod2.io.images import convert_to_millimetres, write_image
from jmod2.io.inputs import open_recording
from jmod2.io.videos import open_video_writer
from jmod2.sim.evaluation_worlds import make_world
from jmod2.sim.render import Renderer
from jmod2_planner import OccupancyMap

sys.path.append(str(Path(__file__).parents[1] / "test"))
from bags import render_images, write_bag  # noqa: E402

HFOV = math.radians(80)
FRAME_COUNT = 30
SIZES = (640, 360), (1920, 1080), (3840, 2160)
FIRST_SETPOINT = """
import jmod2
jmod2.Navigator(jmod2.Camera.from_hfov(640, 480, 1.4)).step(jmod2.State((0, 0, 2), (0, 0, 0), 0), 0)
"""


def make_inputs(directory):
    """A recording of a forest, one that is ten times as long, and the first as a video of each size."""
    renderer = Renderer(make_world("forest", 3000), np.random.default_rng(0))
    camera = Camera.from_hfov(*SIZES[0], HFOV)
    poses = [
        make_pose((0.2 * index, math.sin(index / 9), 1.4), np.eye(3)) @ OPTICAL_TO_BODY
        for index in range(10 * FRAME_COUNT)
    ]
    views = [renderer.render(camera, pose) for pose in poses]
    for name, count in (("short", FRAME_COUNT), ("long", 10 * FRAME_COUNT)):
        camera.save(directory / name / "camera.yaml")
        rows = [(index / 10, *pose[:3, 3], *get_quaternion(pose)) for index, pose in enumerate(poses[:count])]
        np.savetxt(directory / name / "poses.txt", rows)
        for index, view in enumerate(views[:count]):
            write_image(directory / name / "rgb" / f"{index:06}.jpg", view.image)
            write_image(directory / name / "depth" / f"{index:06}.png", convert_to_millimetres(view.depth))
        write_bag(directory / f"{name}_bag", render_images(count))
    for size in SIZES:
        with open_video_writer(directory / f"{size[1]}.mp4", 10, size) as write:
            for view in views[:FRAME_COUNT]:
                write(cv2.resize(view.image, size))


def time_command(*arguments):
    """CPU milliseconds, with those of its processes, but without the start of its own Python."""
    before = os.times().children_user
    with contextlib.redirect_stdout(io.StringIO()):
        return measure_time(main, list(map(str, arguments)))[1] + 1000 * (os.times().children_user - before)


def time_process(*arguments):
    start_time = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start_time


def benchmark_videos(directory):
    rows = []
    poses = directory / "short" / "poses.txt"
    for size in (SIZES[0], *SIZES):
        video = directory / f"{size[1]}.mp4"
        frames = list(open_recording(video, None, HFOV, None, poses).frames)
        decoding_time = measure_time(lambda path: sum(1 for _ in open_recording(path, None, HFOV).frames), video)[1]
        perception_time = measure_time(
            lambda inputs: [view.obstacles for _, view, _ in run_perception(inputs, Config())], frames
        )[1]
        locator = Locator(frames[0].camera, np.full(size[::-1], 10.0))
        locator_time = measure_time(
            lambda instance, image: [instance.observe(image) for _ in range(FRAME_COUNT)], locator, frames[0].image
        )[1]
        total = time_command("depth", video, "--hfov", 80, "--poses", poses, "--out", directory / "out")
        cells = (
            *(milliseconds / FRAME_COUNT for milliseconds in (decoding_time, perception_time, locator_time, total)),
            total / (decoding_time + perception_time),
        )
        rows.append(("{}×{}".format(*size), *(f"{cell:.2f}" for cell in cells)))
    header = "Decoding", "`Perception`", "`Locator`", "`jmod2 depth`", "Over decoding and `Perception`"
    print_table(("Milliseconds a frame", *header), rows[1:])


def benchmark_lengths(directory):
    def generate_timings(name, length):
        recording = directory / name
        output_directory = directory / "out"
        map_file = directory / f"{name}.bt"
        reference_file = recording / "depth" / "000000.png"
        yield "`jmod2 depth`", time_command("depth", recording, "--out", output_directory)
        yield "`jmod2 eval`", time_command("eval", recording)
        yield (
            "`jmod2 locate`",
            time_command("locate", recording, "--reference", reference_file, "--out", output_directory),
        )
        yield "`jmod2 map`", time_command("map", recording, "--out", map_file)
        rerun_options = "--rerun", output_directory / "map.rrd"
        yield "`jmod2 map --rerun`", time_command("map", recording, "--out", map_file, *rerun_options)
        plan_options = "--start", 0, 0, 1.5, "--goal", length, 0, 1.5, "--padding", 0.2
        yield "`jmod2 plan`", time_command("plan", map_file, *plan_options, "--out", output_directory / "path.csv")
        yield "`jmod2 check`", time_command("check", directory / f"{name}_bag")
        yield "`jmod2 replay`", time_command("replay", directory / f"{name}_bag", "--out", output_directory)
        grid, load_time = measure_time(OccupancyMap.load, map_file)
        yield "`OccupancyMap.load`", load_time
        yield "`OccupancyMap.save`", measure_time(grid.save, output_directory / "again.bt")[1]
        yield (
            "`OccupancyMap.labels`",
            measure_time(grid.labels, np.random.default_rng(0).uniform(0, 9, (length * 10**4, 3)))[1],
        )

    list(generate_timings("short", 6))
    pairs = zip(generate_timings("short", 6), generate_timings("long", 60), strict=True)
    rows = [(name, f"{short:.0f}", f"{long:.0f}") for (name, short), (_, long) in pairs]
    print_table(("Milliseconds", f"{FRAME_COUNT} frames, 6 m", f"{10 * FRAME_COUNT} frames, 60 m"), rows)


def benchmark_training(directory):
    def generate_timings(worlds):
        output_directory = directory / "training"
        shutil.rmtree(output_directory, ignore_errors=True)
        yield (
            "`jmod2 dataset`",
            time_command("dataset", "--out", output_directory / "data", "--worlds", worlds, "--jobs", 1),
        )
        options = "--steps", worlds, "--workers", 0, "--no-pretrained"
        yield (
            "`jmod2 train`",
            time_command("train", output_directory / "data", "--out", output_directory / "run", *options),
        )

    list(generate_timings(2))
    pairs = zip(list(generate_timings(4)), generate_timings(40), strict=True)
    rows = [
        (name, f"{small_time / 1000:.1f}", f"{large_time / 1000:.1f}") for (name, small_time), (_, large_time) in pairs
    ]
    print_table(("Seconds", "4 worlds and steps", "40 worlds and steps"), rows)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    inputs = Path(sys.argv[1])
    if not (inputs / f"{SIZES[-1][1]}.mp4").exists():
        make_inputs(inputs)
    benchmark_videos(inputs)
    benchmark_lengths(inputs)
    benchmark_training(inputs)
    time_process("-c", FIRST_SETPOINT)
    print(f"\n`jmod2 --help` takes {time_process('-m', 'jmod2', '--help'):.2f} s")
    print(f"From start to first setpoint takes {time_process('-c', FIRST_SETPOINT):.1f} s")
