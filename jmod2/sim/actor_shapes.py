"""The bodies of walkers, cyclists and vans.

Each function adds one body at the origin, facing `yaw` [rad], with textures drawn from `materials`. It returns the
amplitude [m] with which each of its parts swings, for `compute_gait_offsets`.
"""

import math

import numpy as np

from jmod2.geometry.array_types import Direction, Points
from jmod2.sim.scene import Scene, choose_option

UP = np.array([0, 0, 1.0])
LIMB_SEGMENT_COUNT = 4  # A part cannot rotate, so a limb is sheared in steps.
LEG_SWING = 0.3  # m at the foot
ARM_SWING = 0.18  # m at the hand
PLAIN_BOX_PROBABILITY = 0.3  # that a van has neither wheels nor windows


def _make_axes(yaw: float) -> tuple[Direction, Direction]:
    """Forward and left."""
    return np.array([math.cos(yaw), math.sin(yaw), 0]), np.array([-math.sin(yaw), math.cos(yaw), 0])


def _add_limb(scene: Scene, ends: Points, radii: tuple[float, float], swing: Direction, material: int) -> Points:
    """A tube whose first end is a joint, and whose second swings by `swing` [m]."""
    joints = np.linspace(ends[0], ends[1], LIMB_SEGMENT_COUNT + 1)
    joint_radii = np.linspace(*radii, LIMB_SEGMENT_COUNT + 1)
    for index in range(LIMB_SEGMENT_COUNT):
        scene.add_tube(joints[index : index + 2], joint_radii[index : index + 2], material, 5)
    return np.outer((np.arange(LIMB_SEGMENT_COUNT) + 0.5) / LIMB_SEGMENT_COUNT, swing)


def _add_wheel(scene: Scene, centre: Points, half_axle: Direction, radius: float, material: int) -> None:
    scene.add_tube(centre + np.outer((-1, -0.99, 0.99, 1), half_axle), (0.01, radius, radius, 0.01), material, 10)


def add_walker(scene: Scene, materials: list[int], yaw: float) -> Points:
    rng = scene.rng
    forward, left = _make_axes(yaw)
    trousers, shirt, skin = rng.choice(materials, 3).tolist()
    height, width = rng.uniform((1.55, 0.34), (1.95, 0.46))
    swings = []
    for side in (-1, 1):
        leg = side * 0.25 * width * left + np.outer((0.5, 0), height * UP)
        arm = side * 0.6 * width * left + np.outer((0.82, 0.46), height * UP)
        swings.append(_add_limb(scene, leg, (0.11, 0.06), side * LEG_SWING * forward, trousers))
        swings.append(_add_limb(scene, arm, (0.06, 0.04), -side * ARM_SWING * forward, shirt))
    scene.add_box(0.48 * height * UP, (0.7 * width, width, 0.37 * height), shirt, yaw)
    scene.add_ellipsoid(0.85 * height * UP, 0.11, 0.15 * height, skin)
    return np.concatenate([*swings, np.zeros((2, 3))])


def add_cyclist(scene: Scene, materials: list[int], yaw: float) -> Points:
    forward, left = _make_axes(yaw)
    trousers, shirt, skin, frame = scene.rng.choice(materials, 4).tolist()
    axes = np.array([forward, UP])
    swings = [
        _add_limb(scene, [(-0.2, 1), (0, 0.3)] @ axes + side * 0.13 * left, (0.1, 0.06), side * 0.15 * UP, trousers)
        for side in (-1, 1)
    ]
    angles = np.linspace(0, math.tau, 13)
    rim = 0.33 * np.c_[np.cos(angles), 1 + np.sin(angles)] @ axes
    tubes = [(-0.55, 0.33), (-0.2, 0.95), (0, 0.3), (0.42, 0.9), (0.55, 0.33)] @ axes
    for points in (rim - 0.55 * forward, rim + 0.55 * forward, tubes):
        scene.add_rods(points[:-1], points[1:], 0.05, frame)
    scene.add_tube([(-0.25, 0.92), (0.05, 1.5)] @ axes, (0.18, 0.2), shirt)
    scene.add_tube([(0.05, 1.45), (0.42, 1)] @ axes, (0.08, 0.05), shirt, 5)
    scene.add_ellipsoid((0.12, 1.5) @ axes, 0.12, 0.27, skin)
    return np.concatenate([*swings, np.zeros((6, 3))])


def add_van(scene: Scene, materials: list[int], yaw: float) -> Points:
    rng = scene.rng
    forward, left = _make_axes(yaw)
    paint, glass, rubber = (choose_option(rng, materials) for _ in range(3))
    length, width, height = rng.uniform((4, 1.8, 1.9), (5.5, 2.1, 2.7))
    if rng.random() < PLAIN_BOX_PROBABILITY:
        scene.add_box((0, 0, 0), (length, width, height), paint, yaw)
        return np.zeros((1, 3))
    scene.add_box(0.28 * UP, (length, width, 0.85), paint, yaw)
    scene.add_box(1.13 * UP - 0.4 * forward, (length - 0.8, 0.96 * width, height - 1.13), paint, yaw)
    scene.add_box(1.2 * UP + (length / 2 - 1.35) * forward, (1.15, 0.98 * width, 0.55), glass, yaw)
    scene.add_box(1.25 * UP - length / 2 * forward, (0.04, 0.75 * width, 0.5), glass, yaw)
    for x in (-0.31 * length, 0.31 * length):
        for y in (0.1 - width / 2, width / 2 - 0.1):
            _add_wheel(scene, x * forward + y * left + 0.34 * UP, 0.12 * left, 0.35, rubber)
    return np.zeros((8, 3))
