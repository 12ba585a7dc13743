"""Generators of the worlds that both evaluation and training use."""

from itertools import pairwise

import numpy as np

from jmod2.geometry.array_types import Position
from jmod2.sim.scene import Scene, World, choose_option
from jmod2.sim.textures import Textures
from jmod2_planner.common.arrays import Array

START = (0.0, 0.0, 1.5)  # m
GOAL = (61.0, 0.0, 4.0)  # m


def sample_positions(rng: np.random.Generator, spacing: float, half_width: float) -> Array:
    """Horizontal positions about `spacing` [m] apart on a rotated, jittered grid, clear of the start and the goal."""
    coordinates = np.arange(-70, 70, spacing)
    grid = (coordinates[:, None] + 1j * coordinates).ravel() * np.exp(2j * np.pi * rng.random())
    xy = np.c_[grid.real + 32, grid.imag] + rng.uniform(-0.38, 0.38, (len(grid), 2)) * spacing + rng.normal(0, 3, 2)
    is_clear_of_ends = np.minimum(np.linalg.norm(xy - START[:2], axis=1), np.linalg.norm(xy - GOAL[:2], axis=1)) > 4.5
    return np.asarray(xy[is_clear_of_ends & (np.abs(xy[:, 0] - 35) < 50) & (np.abs(xy[:, 1]) < half_width)])


def make_forest(
    rng: np.random.Generator,
    textures: Textures,
    spacing: float = 7.0,
    crown_radius: float = 2.1,
    hill_amplitude: float = 0.0,
    height_factor: float = 1.0,
    wind_amplitude: float = 0.0,
) -> World:
    """The paper's course: 61 m to a goal 4 m up, through trees about 6 m tall."""
    scene = Scene(rng, textures, hill_amplitude)
    scene.wind_amplitude = wind_amplitude
    scene.add_ground(scene.add_material("ground", 6, obstacle=False))
    barks, leaves = ([scene.add_material(surface_type, 1.5) for _ in range(3)] for surface_type in ("bark", "leaves"))
    for xy in sample_positions(rng, spacing, 5 * spacing + 5):
        height = height_factor * rng.uniform(5.2, 7)
        trunk_radius = rng.uniform(0.13, 0.28)
        radius = crown_radius * rng.uniform(0.8, 1.2)
        scene.add_tree(xy, height, trunk_radius, radius, choose_option(rng, barks), choose_option(rng, leaves), 0.27)
    return scene.build_world(START, GOAL, (-5, -20, 0.5), (66, 20, 5.5))


def _add_street_object(
    scene: Scene, xy: Array, object_materials: list[int], walls: list[int], bark: int, leaves: int
) -> None:
    """A pole, a parked car, a tree, a person or a free-standing wall."""
    rng = scene.rng
    base = np.r_[xy, 0]
    selector = rng.random()
    if selector < 0.45:
        top = base + (0, 0, rng.uniform(5, 8))
        scene.add_tube(np.array([base, top]), (0.08, 0.08), choose_option(rng, object_materials))
        if selector < 0.1:
            scene.add_tube(np.array([top, top + (*rng.normal(0, 10, 2), 0.5)]), (0.02, 0.02), object_materials[0], 3)
    elif selector < 0.7:
        paint = choose_option(rng, object_materials)
        yaw = rng.normal(0, 0.2)
        scene.add_box(base + (0, 0, 0.2), (4.2, 1.8, 0.75), paint, yaw)
        scene.add_box(base + (0, 0, 0.95), (2.4, 1.6, 0.55), choose_option(rng, object_materials), yaw)
    elif selector < 0.85:
        scene.add_tree(xy, rng.uniform(5, 9), rng.uniform(0.1, 0.25), rng.uniform(1.3, 2.4), bark, leaves, 0.22)
    elif selector < 0.93:
        scene.add_ellipsoid(base, 0.28, rng.uniform(1.5, 1.9), choose_option(rng, object_materials))
    else:
        scene.add_box(base, (0.4, rng.uniform(2, 5), rng.uniform(2, 7)), choose_option(rng, walls), rng.normal(0, 0.6))


def make_street(rng: np.random.Generator, textures: Textures, is_textureless: bool = False) -> World:
    """Buildings on both sides, with 16 cm poles, wires, parked cars, trees and free-standing walls.

    If `is_textureless`, every wall has a uniform colour, and three more block the direct path.
    """
    scene = Scene(rng, textures)
    half_width = rng.uniform(6, 13)
    scene.add_ground(scene.add_material(choose_option(rng, ["road", "ground"], p=[0.8, 0.2]), 4, obstacle=False))
    walls = [
        scene.add_material(*options)
        for options in (("wall", 3), ("wall", 3), ("facade", 9), ("facade", 9), ("paint", 3))
    ]
    if is_textureless:
        walls = [scene.add_material("paint", 3) for _ in walls]
        for x in (15.0, 30.0, 45.0):
            scene.add_box(
                (x + rng.uniform(-3, 3), rng.uniform(-2, 2), 0), (0.4, rng.uniform(4, 7), 7), choose_option(rng, walls)
            )
    object_materials = [scene.add_material(surface_type, 2) for surface_type in ("thing", "thing", "thing", "paint")]
    bark = scene.add_material("bark", 1.5)
    leaves = scene.add_material("leaves", 1.5)
    paving = scene.add_material("road", 2, obstacle=False)
    marking = scene.add_material("paint", 2, obstacle=False)
    for x in np.arange(-20, 90, rng.uniform(5, 40)):
        scene.add_box((x, 0, 0), (3, 0.15, 0.01), marking)
    for side in (-1, 1):
        scene.add_box((35, side * (half_width + 1), 0), (130, 5, 0.12), paving)
        x = -25.0
        max_height = rng.uniform(5, 20)
        while x < 90:
            length = rng.uniform(6, 20)
            height = rng.uniform(3, max_height)
            base = (x + length / 2, side * (half_width + 5 + rng.uniform(0, 3)), 0)
            scene.add_box(base, (length, 10, height), choose_option(rng, walls))
            x += length + choose_option(rng, [0, 0, 4, 14])
    scene.add_box(
        (rng.uniform(75, 110), 0, 0), (10, rng.uniform(10, 50), rng.uniform(4, 15)), choose_option(rng, walls)
    )
    for xy in sample_positions(rng, rng.uniform(4.5, 7), half_width):
        _add_street_object(scene, xy, object_materials, walls, bark, leaves)
    return scene.build_world(START, GOAL, (-5, -half_width, 0.8), (66, half_width, 5.5))


def add_furniture(scene: Scene, base: Position, ceiling_height: float, materials: list[int]) -> None:
    rng = scene.rng
    selector = rng.random()
    material = choose_option(rng, materials)
    yaw = choose_option(rng, [0, np.pi / 2, rng.uniform(0, np.pi)])
    if selector < 0.4:
        length, width, height = (rng.uniform(0.9, 2), 0.8, 0.75) if selector < 0.22 else (0.45, 0.45, 0.45)
        scene.add_box(base + (0, 0, height - 0.05), (length, width, 0.05), material, yaw)
        for corner in np.array([1, 1, -1, -1]) * length * 0.45 + 1j * np.array([1, -1, 1, -1]) * width * 0.45:
            leg = corner * np.exp(1j * yaw)
            scene.add_box(base + (leg.real, leg.imag, 0), (0.05, 0.05, height - 0.05), material)
        for _ in range(rng.integers(1, 4)):
            position = base + (*rng.uniform(-0.25, 0.25, 2), height)
            scene.add_box(position, rng.uniform(0.04, 0.5, 3), choose_option(rng, materials), rng.uniform(0, np.pi))
    elif selector < 0.8:
        scene.add_box(base, rng.uniform((0.4, 0.3, 0.3), (1.8, 0.8, 2)), material, yaw)
    elif selector < 0.9:
        scene.add_ellipsoid(base, rng.uniform(0.15, 0.4), rng.uniform(0.4, 1.8), material)
    else:
        scene.add_tube(np.array([base, base + (0, 0, ceiling_height)]), [rng.uniform(0.03, 0.3)] * 2, material)


def make_rooms(rng: np.random.Generator, textures: Textures, is_passable: bool = False) -> World:
    """A row of furnished rooms or corridors, joined by doorways. If `is_passable`, no furniture blocks the path."""
    scene = Scene(rng, textures)
    half_width = choose_option(rng, [1.0, 1.4, 2.2, 3, 5])
    ceiling_height = rng.uniform(2.4, 4)
    scene.add_ground(scene.add_material(choose_option(rng, ["floor", "road", "paint"]), 2.5, obstacle=False))
    walls = [
        scene.add_material(surface_type, 2.5)
        for surface_type in ("paint", "paint", choose_option(rng, ["wall", "paint"]))
    ]
    object_materials = [
        scene.add_material(surface_type, 1.2) for surface_type in ("thing",) * 4 + ("wall", "floor", "paint", "paint")
    ]
    partition_xs = np.r_[0, rng.uniform(3.5, 14, 4).cumsum()] - 1.5
    roof = scene.add_material(choose_option(rng, ["paint", "floor"]), 4)
    scene.add_box((partition_xs.mean(), 0, ceiling_height), (90, 2 * half_width + 1, 0.2), roof)
    waypoints = [START[:2], (partition_xs[-1] - 1.5, 0)]
    for x in partition_xs:
        door_y = rng.uniform(-1, 1) * (half_width - 0.9)
        door_half_width = 0 if x in partition_xs[[0, -1]] else 0.8
        wall = choose_option(rng, walls)
        for side in (-1, 1):
            scene.add_box(
                (x, door_y + side * (door_half_width + half_width), 0), (0.15, 2 * half_width, ceiling_height), wall
            )
        waypoints.append((x, door_y))
        scene.add_box((x, door_y, 2.1), (0.14, 2 * door_half_width + 0.1, ceiling_height), wall)
    for start_x, end_x in pairwise(partition_xs):
        scene.lamps.append((rng.uniform(start_x, end_x), rng.uniform(-0.6, 0.6) * half_width, ceiling_height - 0.6))
        for side in (-1, 1):
            scene.add_box(
                ((start_x + end_x) / 2, side * (half_width + 0.1), 0),
                (end_x - start_x, 0.2, ceiling_height),
                choose_option(rng, walls),
            )
            scene.add_box(
                ((start_x + end_x) / 2, side * half_width, 0), (end_x - start_x, 0.03, 0.1), object_materials[-1]
            )
            for x in rng.uniform(start_x, end_x, rng.poisson((end_x - start_x) / 3)):
                sill, height = (0, 2.05) if rng.random() < 0.4 else (rng.uniform(0.8, 1.5), rng.uniform(0.3, 1.2))
                scene.add_box(
                    (x, side * half_width, sill),
                    (rng.uniform(0.5, 1.4), rng.uniform(0.02, 0.2), height),
                    choose_option(rng, object_materials),
                )
        for x in rng.uniform(start_x, end_x, rng.poisson((end_x - start_x) * half_width * rng.uniform(0.05, 0.7))):
            base = np.array([x, choose_option(rng, [-1, 1]) * half_width * rng.random() ** 0.4, 0])
            if not is_passable or (half_width > 2 and np.linalg.norm(base[:2] - waypoints, axis=1).min() > 2.2):
                add_furniture(scene, base, ceiling_height, object_materials)
    lower = (partition_xs[0] + 0.5, 0.4 - half_width, 0.6)
    upper = (partition_xs[-1] - 0.5, half_width - 0.4, ceiling_height - 0.5)
    return scene.build_world(START, (partition_xs[-1] - 1.5, 0, 1.5), lower, upper)
