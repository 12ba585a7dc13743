"""Rendering a data set: one recording directory with truth for each world."""

import math
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import OPTICAL_TO_BODY, make_pose
from jmod2.io.images import MASK_GROUND, MASK_OBSTACLE, MASK_SKY, convert_to_millimetres, write_image
from jmod2.sim.evaluation_worlds import WORLD_GENERATORS
from jmod2.sim.hazards import add_random_hazards, make_leafless_forest, sample_log_uniform
from jmod2.sim.render import Renderer, Rendering
from jmod2.sim.scene import World, choose_option
from jmod2.sim.textures import Textures
from jmod2.sim.training_worlds import make_arena, make_hall, make_undergrowth, make_wilderness, make_yard
from jmod2.sim.world_generators import make_rooms
from jmod2.training.camera_paths import sample_flight_path, sample_handheld_path
from jmod2.training.clips import Sample, render_clip, render_flight
from jmod2.training.traffic import Traffic
from jmod2_planner.common.arrays import Array

FRAMES_PER_WORLD = 20
SIZE = 256, 160
HFOV_DEGREES = 48, 80, 118  # minimum, mode and maximum
GENERATORS: dict[str, Callable[[np.random.Generator, Textures], World]] = {
    **WORLD_GENERATORS,
    "dense_leafless": partial(make_leafless_forest, spacing=4.0),
    "arena": make_arena,
    "hall": make_hall,
    "rooms": make_rooms,
    "undergrowth": make_undergrowth,
    "wilderness": make_wilderness,
    "yard": make_yard,
}
# Each data set cycles through these generators.
FRAME_WORLDS = (
    *("forest", "hall", "undergrowth", "street", "yard", "rooms", "wilderness"),
    *("hall", "undergrowth", "walls", "thicket", "rooms", "yard", "facade"),
)
HAZARD_FRAME_WORLDS = (*FRAME_WORLDS, "arena", "street", "leafless", "arena", "street", "dead_end")
CLIP_WORLDS = (
    *("forest", "hall", "leafless", "street", "cables", "yard", "rooms", "thicket", "walls", "hall", "wilderness"),
    *("leafless", "undergrowth", "cables", "facade", "rooms", "fences", "hall", "windy_forest", "dead_end", "yard"),
    *("building", "cables", "street", "dense_leafless", "dense_forest", "level_cables", "thicket", "cables"),
    *("arena", "street", "arena", "rooms", "arena"),
)
FLIGHT_WORLDS = (
    *("leafless", "level_cables", "thicket", "cables", "fences", "dense_leafless", "level_cables", "forest"),
    *("leafless", "long_cables", "thicket", "level_cables", "fences", "street", "dense_forest"),
)
FLIGHT_PERIOD = 3  # one world in so many is flown through, and the others give clips
START_OFFSETS = (0, -3, 0), (9, 3, 1)  # m; the least and the greatest
MIN_START_CLEARANCE = 1.0  # m
MIN_VIEW_CLEARANCE = 0.25  # m
FLOWN_VIEW_PROBABILITY = 0.45
SAMPLES_PER_WORLD = 80
FLIGHT_FRAME_COUNT = 12
HAZARD_PROBABILITY = 0.7  # that a world gets thin obstacles and clutter
FLIGHT_HAZARD_PROBABILITY = 0.35
# Clips are rendered larger than perception works, by one of these factors, as a camera's images are.
OVERSAMPLING_FACTORS = 1.25, 1.25, 1.25, 1.25, 1.5


def _sample_pose(rng: np.random.Generator, world: World) -> Array:
    position = rng.uniform(world.bounds[0], world.bounds[1], 3)
    position[2] = world.bounds[0, 2] + (position[2] - world.bounds[0, 2]) * rng.uniform(0.2, 1)
    yaw = rng.uniform(-np.pi, np.pi) if rng.random() < 0.5 else rng.normal(np.pi * rng.integers(2), 0.4)
    pitch, roll = rng.normal((0.06, 0), (0.17, 0.1)) * choose_option(rng, [0.4, 1, 2], p=[0.3, 0.55, 0.15])
    if rng.random() < (0.45 if len(world.lamps) else 0.06):
        pitch, roll = rng.normal((0.5, 0), (0.3, choose_option(rng, [0.1, 0.5])))
    return make_pose(position, Rotation.from_euler("ZYX", (yaw, pitch, roll)).as_matrix()) @ OPTICAL_TO_BODY


def _is_reachable(view: Rendering) -> bool:
    under_ground = (~view.obstacles[0] & np.isfinite(view.depth[0])).sum() > np.isfinite(view.depth[-1]).sum()
    return bool(np.median(view.depth) > 0.7 and not under_ground)


def _sample_views(
    rng: np.random.Generator, world: World, renderer: Renderer, camera: Camera
) -> Iterator[tuple[Array, Rendering]]:
    """Poses and views at positions that a vehicle could reach: above the ground and outside obstacles."""
    while True:
        pose = _sample_pose(rng, world)
        if world.compute_distance(pose[:3, 3]) > MIN_VIEW_CLEARANCE:
            view = renderer.render(camera, pose)
            if _is_reachable(view):
                yield pose, view


def write_frame(world: Path, index: int, image: Array, depth: Array, obstacles: Array) -> None:
    mask = np.where(np.isinf(depth), MASK_SKY, np.where(obstacles, MASK_OBSTACLE, MASK_GROUND)).astype(np.uint8)
    write_image(world / "rgb" / f"{index:06}.jpg", image)
    write_image(world / "depth" / f"{index:06}.png", convert_to_millimetres(depth))
    write_image(world / "mask" / f"{index:06}.png", mask)


def _choose_textures(rng: np.random.Generator, textures: Textures) -> Textures:
    return textures if rng.random() < 0.8 else Textures()


def _sample_camera(rng: np.random.Generator) -> Camera:
    width, height = np.multiply(SIZE, choose_option(rng, OVERSAMPLING_FACTORS)).astype(int).tolist()
    return Camera.from_hfov(width, height, math.radians(rng.triangular(*HFOV_DEGREES)))


def _render_flights(rng: np.random.Generator, world: World) -> Iterator[Sample]:
    while True:
        start = world.start + rng.uniform(*START_OFFSETS) * (1, 1, rng.random() < 0.3)
        # The limit is random, so that the loop ends in any clutter.
        if world.compute_distance(start) > MIN_START_CLEARANCE * rng.random() ** 0.2:
            yield from render_flight(rng, replace(world, start=start), _sample_camera(rng))


def _render_clips(rng: np.random.Generator, traffic: Traffic) -> Iterator[Sample]:
    world = traffic.world
    renderer = Renderer(world, rng)
    while True:
        traffic.remove_actors()
        camera = _sample_camera(rng)
        thumbnail = camera.with_size(64, 40)
        interval = choose_option(rng, [0.05, 0.1, 0.2], [0.15, 0.65, 0.2])
        if rng.random() < (0.6 if len(world.lamps) else 0.12):
            pose, view = next(_sample_views(rng, world, renderer, thumbnail))
            scene_depth = min(float(np.median(view.depth)), 12)
            poses = sample_handheld_path(rng, world, pose, scene_depth, choose_option(rng, [2, 3, 6, 12]))
            interval = 0.2
        else:
            poses = sample_flight_path(rng, world, interval * np.arange(FLIGHT_FRAME_COUNT))
            # Few poses are left of a path that leads through an obstacle.
            if len(poses) < 6 or not _is_reachable(renderer.render(thumbnail, poses[0])):
                continue
        if len(poses) > 1:
            yield from render_clip(rng, traffic, renderer, camera, poses, interval)


def render_samples(seed: int, textures: Textures, number: int) -> list[Sample]:
    """The refiner's samples from one world, which follows from `seed` and `number` alone."""
    cv2.setNumThreads(1)
    # The third word keeps these worlds apart from those that flights make from a seed alone.
    rng = np.random.default_rng([seed, number, 2])
    textures = _choose_textures(rng, textures)
    cycle, phase = divmod(number, FLIGHT_PERIOD)
    is_flight = phase == FLIGHT_PERIOD - 1
    names, index = (FLIGHT_WORLDS, cycle) if is_flight else (CLIP_WORLDS, number - cycle)
    world = GENERATORS[names[index % len(names)]](rng, textures)
    if rng.random() < (FLIGHT_HAZARD_PROBABILITY if is_flight else HAZARD_PROBABILITY):
        world = add_random_hazards(world, rng, textures)
    if rng.random() < 0.12:
        world = replace(world, brightness=sample_log_uniform(rng, 0.15, 0.6))
    samples = _render_flights(rng, world) if is_flight else _render_clips(rng, Traffic(world, rng, textures))
    return list(islice(samples, SAMPLES_PER_WORLD))


def _write_clips(directory: Path, seed: int, textures: Textures, number: int) -> None:
    (directory / "clues").mkdir(parents=True)
    for index, sample in enumerate(render_samples(seed, textures, number)):
        np.savez(directory / "clues" / f"{index:06}.npz", *sample)


def _render_hazard_views(rng: np.random.Generator, traffic: Traffic, camera: Camera) -> Iterator[Rendering]:
    """Views with traffic. Some are from the end of a flight, which often has an obstacle just ahead."""
    world = traffic.world
    renderer = Renderer(world, rng)
    while True:
        traffic.remove_actors()
        is_flown = rng.random() < FLOWN_VIEW_PROBABILITY
        poses = sample_flight_path(rng, world, 0.1 * np.arange(3)) if is_flown else [_sample_pose(rng, world)]
        if poses and world.compute_distance(poses[-1][:3, 3]) > MIN_VIEW_CLEARANCE:
            traffic.spawn_actors(rng, [poses[-1]] * 2, 0.1)
            world.set_time(0)
            view = renderer.render(camera, poses[-1])
            if _is_reachable(view):
                yield view


def _write_frames(directory: Path, seed: int, textures: Textures, number: int, has_hazards: bool = False) -> None:
    rng = np.random.default_rng([seed, number, 1])
    textures = _choose_textures(rng, textures)
    names = HAZARD_FRAME_WORLDS if has_hazards else FRAME_WORLDS
    world = GENERATORS[names[number % len(names)]](rng, textures)
    camera = Camera.from_hfov(*SIZE, math.radians(rng.triangular(*HFOV_DEGREES)))
    camera = replace(camera, fy=camera.fy * rng.uniform(0.9, 1.1))
    if has_hazards:
        world = add_random_hazards(world, rng, textures) if rng.random() < HAZARD_PROBABILITY else world
        views = _render_hazard_views(rng, Traffic(world, rng, textures), camera)
    else:
        views = (view for _, view in _sample_views(rng, world, Renderer(world, rng), camera))
    camera.save(directory / "camera.yaml")
    for index, view in enumerate(islice(views, FRAMES_PER_WORLD)):
        write_frame(directory, index, view.image, view.depth, view.obstacles)


WORLD_WRITERS: dict[str, Callable[[Path, int, Textures, int], None]] = {
    "frames": _write_frames,
    "hazards": partial(_write_frames, has_hazards=True),
    "clips": _write_clips,
}


def write_world(output_directory: Path, seed: int, textures: Textures, kind: str, number: int) -> None:
    """Render one world, unless it is there already."""
    directory = output_directory / f"{seed}-{number:06}"
    temporary_path = output_directory / f".{seed}-{number:06}"
    if directory.exists():
        return
    cv2.setNumThreads(1)
    shutil.rmtree(temporary_path, ignore_errors=True)
    WORLD_WRITERS[kind](temporary_path, seed, textures, number)
    temporary_path.rename(directory)


def generate(
    output_directory: Path, count: int, seed: int, textures: Path | None, kind: str, jobs: int
) -> Iterator[None]:
    """Write `count` worlds, yielding after each."""
    work = partial(write_world, output_directory, seed, Textures(textures), kind)
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        yield from pool.map(work, range(count))
