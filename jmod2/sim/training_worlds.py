"""Worlds for training data. They are more varied than those of flights, and need not be passable."""

from itertools import product

import numpy as np

from jmod2.geometry.array_types import Position
from jmod2.sim.scene import Scene, World, choose_option
from jmod2.sim.textures import Textures
from jmod2.sim.world_generators import GOAL, START, add_furniture, sample_positions


def make_wilderness(rng: np.random.Generator, textures: Textures) -> World:
    """Hills with trees of any size and spacing, bushes, rocks and, in some, a track."""
    scene = Scene(rng, textures, hill_amplitude=choose_option(rng, [0.0, 0.5, 1.5]))
    scene.add_ground(scene.add_material("ground", 4, obstacle=False))
    barks, leaves = ([scene.add_material(surface_type, 1.2) for _ in range(3)] for surface_type in ("bark", "leaves"))
    rock = scene.add_material("wall", 2)
    typical_height = rng.uniform(4, 18)
    leaf_size = rng.uniform(0.14, 0.4)
    track_half_width = choose_option(rng, [0, 2.5, 6])
    for xy in sample_positions(rng, choose_option(rng, [3.8, 5, 7, 10, 16]), 30):
        if abs(xy[1]) > track_half_width:
            height = typical_height * rng.uniform(0.6, 1.3)
            trunk_radius = rng.uniform(0.04, 0.35)
            crown_radius = rng.uniform(0.8, 3)
            scene.add_tree(
                xy, height, trunk_radius, crown_radius, choose_option(rng, barks), choose_option(rng, leaves), leaf_size
            )
    for xy in sample_positions(rng, rng.uniform(3.5, 14), 25):
        base = np.r_[xy, scene.get_height(xy)]
        size = rng.uniform(0.25, 1.3)
        if abs(xy[1]) > track_half_width and rng.random() < 0.75:
            centres = base + rng.normal((0, 0, 0.7), 0.4, (12, 3)) * size
            scene.add_foliage(centres, 0.3 * size, int(700 * size), 0.12, choose_option(rng, leaves))
        elif abs(xy[1]) > track_half_width:
            scene.add_ellipsoid(
                base - (0, 0, 0.3 * size), size, size * rng.uniform(0.8, 2), choose_option(rng, [rock, *leaves])
            )
    return scene.build_world(START, GOAL, (0, -(track_half_width or 18), 0.8), (61, track_half_width or 18, 5))


def make_undergrowth(rng: np.random.Generator, textures: Textures) -> World:
    """A dense forest or an overgrown meadow, for a camera among its plants."""
    scene = Scene(rng, textures, hill_amplitude=choose_option(rng, [0.2, 0.7]))
    is_forest = rng.random() < 0.7
    scene.add_ground(scene.add_material("ground", 2, obstacle=False))
    barks, leaves = ([scene.add_material(surface_type, 0.8) for _ in range(3)] for surface_type in ("bark", "leaves"))
    for xy in rng.normal(0, 16, (rng.integers(80, 220) if is_forest else rng.integers(15), 2)):
        height = rng.uniform(3, 16)
        trunk_radius = rng.uniform(0.03, 0.3)
        scene.add_tree(
            xy, height, trunk_radius, rng.uniform(1.2, 3), choose_option(rng, barks), choose_option(rng, leaves), 0.3
        )
    typical_plant_size = rng.uniform(0.15, 0.7)
    for xy in rng.normal(0, 7, (rng.integers(100, 700), 2)):
        base = np.r_[xy, scene.get_height(xy)]
        size = typical_plant_size * rng.lognormal(0, 0.6)
        tips = base + rng.normal((0, 0, 1), 0.35, (5, 3)) * size
        scene.add_foliage(tips, 0.35 * size, int(60 + 350 * size), rng.uniform(0.025, 0.07), choose_option(rng, leaves))
        if rng.random() < 0.3:
            scene.add_tube(np.array([base, base + 2 * (tips[0] - base)]), (0.012, 0.004), barks[0], 3)
    for xy in rng.normal(0, 7, (rng.integers(8), 2)):
        ends = np.array([xy, xy + rng.normal(0, 2, 2)])
        scene.add_tube(
            np.c_[ends, scene.get_height(ends) + (0.1, rng.exponential(0.4))], [rng.uniform(0.03, 0.2)] * 2, barks[1]
        )
    return scene.build_world(START, GOAL, (-7, -7, 0.1), (7, 7, 2.2))


def _add_clutter(scene: Scene, base: Position, materials: list[int]) -> None:
    """A seat, a pile of ellipsoids, a slanted bar or a potted plant."""
    rng = scene.rng
    selector = rng.random()
    material = choose_option(rng, materials)
    yaw = rng.uniform(0, 2 * np.pi)
    if selector < 0.3:
        width = rng.uniform(0.5, 2.2)
        backrest_offset = 0.35 * np.array([np.cos(yaw), np.sin(yaw), 0])
        scene.add_box(
            base + (0, 0, choose_option(rng, [0.1, 0.4])), (0.7, width, rng.uniform(0.05, 0.35)), material, yaw
        )
        scene.add_box(base + backrest_offset + (0, 0, 0.3), (rng.uniform(0.04, 0.25), width, 0.6), material, yaw)
    elif selector < 0.65:
        for position in base + rng.uniform((-0.4, -0.4, 0), (0.4, 0.4, 0.7), (rng.integers(1, 5), 3)):
            scene.add_ellipsoid(position, rng.uniform(0.05, 0.35), rng.uniform(0.1, 0.7), choose_option(rng, materials))
    elif selector < 0.9:
        ends = base + rng.uniform((-0.8, -0.8, 0), (0.8, 0.8, 2.2), (2, 3))
        scene.add_tube(ends, [rng.uniform(0.01, 0.08)] * 2, material, 4)
    else:
        scene.add_foliage(base + rng.normal((0, 0, 0.9), 0.2, (6, 3)), 0.2, 200, 0.08, materials[0])


def make_hall(rng: np.random.Generator, textures: Textures) -> World:
    """One crowded room with carpets, partitions, and windows that look like sky."""
    scene = Scene(rng, textures)
    half_size = rng.uniform(1.8, 7, 2)
    ceiling_height = rng.uniform(2.4, 5)
    floors = [
        scene.add_material(surface_type, 2, obstacle=False)
        for surface_type in ("floor", choose_option(rng, ["paint", "thing"]), "road")
    ]
    walls = [scene.add_material(surface_type, 2.5) for surface_type in ("paint", "paint", "wall", "floor")]
    object_materials = [
        scene.add_material(surface_type, 0.9)
        for surface_type in ("leaves", *["thing"] * 5, "floor", "wall", "paint", "plastic")
    ]
    window = scene.add_material("window", 4)
    scene.add_ground(choose_option(rng, floors))
    scene.add_box((0, 0, ceiling_height), (*(2 * half_size + 1), 0.2), choose_option(rng, walls))
    scene.lamps += list(rng.uniform((*-half_size, 1.5), (*half_size, ceiling_height - 0.3), (rng.integers(1, 4), 3)))
    for layer in range(rng.integers(4)):
        scene.add_box(
            (*rng.uniform(-half_size, half_size), 0),
            (*rng.uniform(1, 8, 2), 0.002 * (layer + 1)),
            choose_option(rng, floors),
        )
    for quadrant in range(4):
        rotation = 1j**quadrant
        wall_distance, half_length = np.roll(half_size, quadrant)
        positions = rotation * (
            wall_distance + 1j * np.r_[0, rng.uniform(-half_length, half_length, rng.poisson(half_length))]
        )
        scene.add_box(
            (positions[0].real, positions[0].imag, 0),
            (0.1, 2 * half_length, ceiling_height),
            choose_option(rng, walls),
            quadrant * np.pi / 2,
        )
        for position in positions[1:]:
            size = rng.uniform((0.12, 0.4, 0.4), (0.25, 2.5, 2))
            is_window = rng.random() < 0.3
            base = position.real, position.imag, choose_option(rng, [0, 0.9, 1.3])
            scene.add_box(
                base, size, window if is_window else choose_option(rng, object_materials), quadrant * np.pi / 2
            )
    for xy in rng.uniform(-half_size, half_size, (rng.poisson(half_size.prod() / 12), 2)):
        scene.add_box(
            (*xy, 0),
            (0.12, rng.uniform(0.4, 4), ceiling_height),
            choose_option(rng, walls),
            rng.integers(2) * np.pi / 2,
        )
    for xy in rng.uniform(-half_size, half_size, (rng.poisson(half_size.prod() * rng.uniform(0.3, 2.5)), 2)):
        if rng.random() < 0.5:
            add_furniture(scene, np.r_[xy, 0], ceiling_height, object_materials[1:])
        else:
            _add_clutter(scene, np.r_[xy, 0], object_materials)
    return scene.build_world(START, GOAL, (*(0.4 - half_size), 0.9), (*(half_size - 0.4), 2.0))


def make_arena(rng: np.random.Generator, textures: Textures) -> World:
    """A large hall with plain pillars, gates and panels before mostly plain walls, so that only outlines match."""
    scene = Scene(rng, textures)
    half_size = rng.uniform(4, 11, 2)
    ceiling_height = rng.uniform(3.5, 8)
    plain = [scene.add_material("plastic", 3) for _ in range(6)]
    patterned = [scene.add_material(surface_type, 1.5) for surface_type in ("leaves", "thing", "thing", "wall")]
    scene.add_ground(scene.add_material(choose_option(rng, ["plastic", "floor", "road"]), 3, obstacle=False))
    scene.add_box((0, 0, ceiling_height), (*(2 * half_size + 1), 0.2), choose_option(rng, plain))
    scene.lamps += list(rng.uniform((*-half_size, 2.5), (*half_size, ceiling_height - 0.3), (rng.integers(2, 5), 3)))
    for axis, sign in product(range(2), (-1, 1)):
        normal = np.eye(3)[axis]
        size = np.where(normal, 0.1, (*(2 * half_size), ceiling_height))
        scene.add_box(sign * half_size[axis] * normal, size, choose_option(rng, [*plain[:2] * 2, *patterned[1:]]))
        for xy in rng.uniform(-half_size, half_size, (choose_option(rng, [0, 3, 20]), 2)):
            xy[axis] = sign * (half_size[axis] - rng.uniform(0.4, 1.5))
            _add_clutter(scene, np.r_[xy, choose_option(rng, [0, 0, 1])], patterned + plain)
    for xy in rng.uniform(-half_size, half_size, (4 + rng.poisson(half_size.prod() * rng.uniform(0.1, 0.4)), 2)):
        material = choose_option(rng, [*plain[2:] * 2, *patterned[1:]])
        height = rng.uniform(1.8, ceiling_height)
        selector = rng.random()
        if selector < 0.75:
            scene.add_tube(np.array([(*xy, 0), (*xy, height)]), [rng.uniform(0.04, 0.25)] * 2, material, 12)
        elif selector < 0.88:
            scene.add_box((*xy, 0), (0.05, rng.uniform(0.5, 2), height), material, rng.uniform(0, np.pi))
        else:
            posts = np.array([xy, xy + rng.normal(0, 1, 2)]).repeat(2, axis=0)
            corners = np.c_[posts, np.array([0, 1, 1, 0]) * min(height, 2.5)]
            scene.add_rods(corners[:-1], corners[1:], rng.uniform(0.04, 0.15), material)
    return scene.build_world(START, GOAL, (*(1 - half_size), 0.6), (*(half_size - 1), 2.5))


def make_yard(rng: np.random.Generator, textures: Textures) -> World:
    """Open ground with many poles, wires, sheds and textureless walls, before trees or sky."""
    scene = Scene(rng, textures)
    scene.add_ground(scene.add_material(choose_option(rng, ["road", "ground"]), 4, obstacle=False))
    object_materials = [
        scene.add_material(surface_type, 2)
        for surface_type in ("leaves", "thing", "thing", "paint", "paint", "plastic", "plastic", "wall")
    ]
    bark = scene.add_material("bark", 1.5)
    tops = []
    for xy in rng.normal(0, 9, (rng.integers(15, 60), 2)):
        tops.append(np.r_[xy + rng.normal(0, 0.1, 2), rng.uniform(2, 9)])
        scene.add_tube(
            np.array([(*xy, 0), tops[-1]]),
            [rng.uniform(0.03, 0.14)] * 2,
            choose_option(rng, [bark, *object_materials[1:]]),
        )
    for first, second in zip(tops[:8:2], tops[1:8:2], strict=True):
        scene.add_tube(np.array([first, second]), (0.015, 0.015), object_materials[1], 3)
    for xy in rng.normal(0, 14, (rng.integers(2, 14), 2)):
        size = rng.uniform((0.2, 1, 1), (choose_option(rng, [0.4, 6]), 10, 8))
        scene.add_box((*xy, 0), size, choose_option(rng, object_materials[1:]), rng.uniform(0, np.pi))
    for xy in rng.normal(0, 8, (rng.integers(25), 2)):
        _add_clutter(scene, np.r_[xy, 0], object_materials)
    for xy in rng.normal(0, 25, (rng.integers(50), 2)):
        scene.add_tree(
            xy, rng.uniform(4, 12), rng.uniform(0.1, 0.3), rng.uniform(1.2, 3), bark, object_materials[0], 0.27
        )
    return scene.build_world(START, GOAL, (-11, -11, 0.8), (11, 11, 5))
