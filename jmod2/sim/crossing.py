"""The scenario of a fixed camera: an object crosses a room or a street."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jmod2.geometry.array_types import DepthMap, Image, Pose, Position
from jmod2.geometry.poses import OPTICAL_TO_BODY, make_pose
from jmod2.geometry.vectors import make_rotation
from jmod2.sim.render import Renderer
from jmod2.sim.scene import Scene, choose_option
from jmod2.sim.sensor import CAMERA, CameraSimulator
from jmod2.sim.textures import Textures
from jmod2.sim.world_generators import add_furniture


class LabeledFrame(NamedTuple):
    image: Image
    pose: Pose
    depth: DepthMap  # ground truth
    center: Position  # of the object, which is underground in the first frame


def crossing(
    seed: int, distance: float, size: tuple[float, float], frames: int = 20, rotation_amplitude: float = 0.0
) -> Iterator[LabeledFrame]:
    """An object whose `size` is its width and height [m] crosses the view, `distance` [m] ahead.

    The camera's attitude oscillates by `rotation_amplitude` [rad], as in a hover.
    """
    rng = np.random.default_rng([seed, 6])
    scene = Scene(rng, Textures())
    scene.add_ground(scene.add_material(choose_option(rng, ["floor", "road", "ground"]), 2.5, obstacle=False))
    materials = [scene.add_material(surface_type, 1.5) for surface_type in ("thing", "thing", "wall", "paint")]
    for base, wall_size in (((9, 0, 0), (0.2, 14, 3.5)), ((4, 7, 0), (10, 0.2, 3.5)), ((4, -7, 0), (10, 0.2, 3.5))):
        scene.add_box(base, wall_size, choose_option(rng, materials))
    for xy in rng.uniform((7.5, -6), (8.5, 6), (6, 2)):
        add_furniture(scene, np.r_[xy, 0], 3.0, materials)
    scene.lamps += [(4.0, 0.0, 3.0)] * (seed % 2)
    width, height = size
    if seed % 3:
        scene.add_box((0, 0, -100), (0.8 * width, width, height), scene.add_material("thing", 1.0))
    else:
        scene.add_tube(
            np.array([[0, 0, -100], [0, 0, height - 100]]), [width / 2] * 2, scene.add_material("thing", 1.0), 12
        )
    world = scene.build_world((0, 0, 0), (0, 0, 0), (0, -7, 0), (9, 7, 3))
    renderer = Renderer(world, rng)
    sensor = CameraSimulator("cheap", renderer, rng)
    camera_position = (0, 0, rng.uniform(1.2, 1.5))
    for index, lateral_offset in enumerate(np.r_[0, np.linspace(-0.45, 0.45, frames - 1) * distance]):
        center = np.array([distance, lateral_offset, height / 2 if index else -100])
        world.move_last_part(center)
        tilt = np.array([0, math.radians(14), 0]) + rotation_amplitude * np.sin(index * np.array([0.3, 0.4, 0.5]))
        pose = make_pose(camera_position, make_rotation(tilt)) @ OPTICAL_TO_BODY
        yield LabeledFrame(sensor.capture_image(pose, pose, 0.01), pose, renderer.render(CAMERA, pose).depth, center)
