"""The scenario of a fixed camera on a mast: pedestrians cross a square, alone and in pairs, stop and turn back."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jmod2.geometry.array_types import Image, Pose, Position
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import OPTICAL_TO_BODY, invert_pose, make_pose
from jmod2.geometry.vectors import make_rotation
from jmod2.sim.actor_motion import Actor, MotionProfile
from jmod2.sim.actor_shapes import add_walker
from jmod2.sim.render import Renderer
from jmod2.sim.scene import Scene, World, choose_option
from jmod2.sim.sensor import CameraSimulator
from jmod2.sim.textures import Textures

MAST_CAMERA = Camera.from_hfov(480, 360, math.radians(50))
FRAME_INTERVAL = 0.1  # s
SQUARE_CENTRE = np.array([17.0, 0, 0])  # m; the camera is above the origin, and aims at it
MAST_HEIGHTS = 4.0, 7.0  # m; the limits
WALKING_SPEEDS = 0.9, 1.6  # m/s; the limits
PAUSE_DURATIONS = 1.0, 6.0  # s; the limits
RAMP_DURATION = 0.6  # s in which a pedestrian starts or stops
PAIR_SPACING = 0.8  # m between two who walk side by side
PAIR_PROBABILITY = 0.3
TURN_PROBABILITY = 0.3  # that a pedestrian walks back after its pause
WALK_DURATION = 60.0  # s after the pause


class Pedestrian(NamedTuple):
    id: int
    box: tuple[float, float, float, float]  # left, top, right and bottom [px], with the occluded parts
    position: Position  # on the ground


class PedestrianFrame(NamedTuple):
    image: Image
    pose: Pose
    stamp: float  # s
    pedestrians: list[Pedestrian]  # ground truth: those whose box has its centre in view


def _add_group(scene: Scene, approach_distance: float) -> list[Actor]:
    """One or two pedestrians, who walk `approach_distance` [m] to a point near `SQUARE_CENTRE`, and pause there."""
    rng = scene.rng
    yaw = choose_option(rng, [-1, 1]) * math.pi / 2 + rng.uniform(-0.8, 0.8)
    direction = np.array([math.cos(yaw), math.sin(yaw), 0])
    speed = rng.uniform(*WALKING_SPEEDS)
    final_speed = -speed if rng.random() < TURN_PROBABILITY else speed
    durations = 0, approach_distance / speed, RAMP_DURATION, rng.uniform(*PAUSE_DURATIONS), RAMP_DURATION, WALK_DURATION
    profile = MotionProfile.from_speeds(np.cumsum(durations).tolist(), [speed, speed, 0, 0, final_speed, final_speed])
    start = SQUARE_CENTRE + np.r_[rng.uniform(-4, 4, 2), 0] - approach_distance * direction
    actors = []
    for index in range(1 + (rng.random() < PAIR_PROBABILITY)):
        swings = add_walker(scene, [scene.add_material(name, 1.5) for name in ("thing", "thing", "paint")], yaw)
        parts = slice(scene.part_count - len(swings), scene.part_count)
        offset = index * PAIR_SPACING * np.cross((0, 0, 1), direction)
        actors.append(Actor(parts, swings, start + offset, direction, profile))
    return actors


def _build_square(rng: np.random.Generator, group_count: int) -> World:
    """A square before a building, with a signpost that occludes. The first groups start in view."""
    scene = Scene(rng, Textures())
    scene.add_ground(scene.add_material(choose_option(rng, ["road", "ground"]), 5, obstacle=False))
    scene.add_box((38, 0, 0), (8, 50, 10), scene.add_material("facade", 9))
    paint = scene.add_material("paint", 1.5)
    post_x, post_y = rng.uniform((11, -2), (14, 2))
    scene.add_box((post_x, post_y, 0), (0.12, 0.12, 4), paint)
    scene.add_box((post_x, post_y, 1.9), (0.05, 0.6, 0.5), paint)
    actors = [actor for index in range(group_count) for actor in _add_group(scene, 3.5 * index + rng.uniform(1, 4))]
    return replace(scene.build_world((0, 0, 0), (0, 0, 0), (0, -20, 0), (40, 20, 10)), actors=tuple(actors))


def _list_pedestrians(world: World, pose: Pose, stamp: float) -> Iterator[Pedestrian]:
    world_to_camera = invert_pose(pose)
    for index, actor in enumerate(world.actors):
        vertices = np.concatenate(
            [
                world.triangles[slice(*world.part_offsets[part : part + 2])] + world.part_displacements[part]
                for part in range(actor.parts.start, actor.parts.stop)
            ]
        ).reshape(-1, 3)
        points = vertices @ world_to_camera[:3, :3].T + world_to_camera[:3, 3]
        pixels = MAST_CAMERA.project_points(points)
        corners = np.array([pixels.min(axis=0), pixels.max(axis=0)])
        centre = corners.mean(axis=0)
        if points[:, 2].min() > 0 and (centre > 0).all() and (centre < MAST_CAMERA.size).all():
            box = corners.clip(0, MAST_CAMERA.size).ravel().tolist()
            yield Pedestrian(index, tuple(box), actor.compute_position(stamp))


def simulate_pedestrians(
    seed: int, frame_count: int, group_count: int = 5, mast_height: float | None = None
) -> Iterator[PedestrianFrame]:
    """The frames of a cheap `MAST_CAMERA`, `FRAME_INTERVAL` apart. By default `mast_height` [m] is random."""
    rng = np.random.default_rng([seed, 7])
    world = _build_square(rng, group_count)
    height = mast_height or rng.uniform(*MAST_HEIGHTS)
    pitch = math.atan2(height, SQUARE_CENTRE[0])
    pose = make_pose((0, 0, height), make_rotation(np.array([0, pitch, 0]))) @ OPTICAL_TO_BODY
    sensor = CameraSimulator("cheap", Renderer(world, rng), rng, MAST_CAMERA)
    for index in range(frame_count):
        stamp = index * FRAME_INTERVAL
        world.set_time(stamp)
        image = sensor.capture_image(pose, pose, FRAME_INTERVAL)
        yield PedestrianFrame(image, pose, stamp, list(_list_pedestrians(world, pose, stamp)))
