"""What a camera sees poorly: twigs, cables, mesh fences, low light and unrelated clutter."""

from dataclasses import replace

import numpy as np

from jmod2.sim.scene import Scene, World, choose_option
from jmod2.sim.textures import Textures
from jmod2.sim.world_generators import GOAL, START, make_forest, sample_positions
from jmod2_planner.common.arrays import Array

COURSE_BOUNDS = (-5, -20, 0.5), (66, 20, 5.5)  # m
CABLE_DIAMETER = 0.02  # m
CABLE_HEIGHTS = (1.2, 4.8)  # m
MIN_GAP = 2.3  # m between two cables, or between a cable and one of the next limits
GAP_LIMITS = (0.0, 5.8)  # m
TWIG_DIAMETERS = (0.01, 0.02)  # m
DUSK_BRIGHTNESS = 0.25  # of daylight
SURFACE_KINDS = "thing", "paint", "wall", "bark", "leaves", "floor", "road", "facade"


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def add_leafless_tree(scene: Scene, base: Array, height: float, crown_radius: float, material: int) -> None:
    """A trunk with limbs, each of which carries twigs that fork once. Lengths are in metres."""
    rng = scene.rng
    top = base + (*rng.normal(0, 0.03 * height, 2), height)
    scene.add_tube(np.array([base, top]), (height * rng.uniform(0.012, 0.03), 0.02), material, 6)
    limb_count = rng.integers(7, 15)
    azimuths = rng.uniform(0, 2 * np.pi, limb_count)
    starts = base + (top - base) * rng.uniform(0.18, 0.95, (limb_count, 1))
    axes = np.c_[np.cos(azimuths), np.sin(azimuths), rng.uniform(-0.1, 0.9, limb_count)]
    axes *= crown_radius * rng.uniform(0.4, 0.8, (limb_count, 1))
    rods = [(starts, starts + axes, rng.uniform(0.02, 0.05, limb_count))]
    for fork_count in (rng.integers(2, 5), rng.integers(1, 3)):
        starts = starts.repeat(fork_count, axis=0)
        axes = axes.repeat(fork_count, axis=0)
        starts = starts + axes * rng.uniform(0.3, 1, (len(axes), 1))
        axes = 0.4 * axes + rng.normal(0, 0.25, axes.shape) * np.linalg.norm(axes, axis=1, keepdims=True)
        rods.append((starts, starts + axes, rng.uniform(*TWIG_DIAMETERS, len(axes))))
    starts, ends, diameters = map(np.concatenate, zip(*rods, strict=True))
    scene.add_rods(starts, ends, diameters, material)


def add_cable(scene: Scene, start: Array, end: Array, sag: float, diameter: float, material: int) -> None:
    """A parabola whose middle hangs `sag` [m] below the straight line."""
    fractions = np.linspace(0, 1, 13)[:, None]
    points = start + (end - start) * fractions - 4 * fractions * (1 - fractions) * (0, 0, sag)
    scene.add_rods(points[:-1], points[1:], diameter, material)


def add_mesh_fence(
    scene: Scene, start: Array, end: Array, height: float, pitch: float, diameter: float, material: int
) -> None:
    """A square mesh of wires `pitch` apart, on posts, between two points on the ground. Lengths are in metres."""
    length = float(np.linalg.norm(end - start))
    for spacing, thickness in ((pitch, diameter), (3.0, 0.06)):
        bases = np.linspace(start, end, int(length / spacing) + 2)
        scene.add_rods(bases, bases + (0, 0, height), thickness, material)
    offsets = np.linspace((0, 0, 0), (0, 0, height), int(height / pitch) + 2)
    scene.add_rods(start + offsets, end + offsets, diameter, material)


def make_leafless_forest(rng: np.random.Generator, textures: Textures, spacing: float = 5.5) -> World:
    """Trees `spacing` metres apart, with twigs 1 to 2 cm thick."""
    scene = Scene(rng, textures)
    scene.add_ground(scene.add_material("ground", 6, obstacle=False))
    barks = [scene.add_material("bark", 1.5) for _ in range(3)]
    for xy in sample_positions(rng, spacing, 32):
        add_leafless_tree(scene, np.r_[xy, -0.1], rng.uniform(5, 8), rng.uniform(1.6, 2.4), choose_option(rng, barks))
    return scene.build_world(START, GOAL, *COURSE_BOUNDS)


def _make_parkland(rng: np.random.Generator, textures: Textures) -> Scene:
    scene = Scene(rng, textures)
    scene.add_ground(scene.add_material("ground", 6, obstacle=False))
    bark = scene.add_material("bark", 1.5)
    leaves = scene.add_material("leaves", 1.5)
    for xy in sample_positions(rng, 14, 45):
        scene.add_tree(xy, rng.uniform(5.2, 8), rng.uniform(0.13, 0.28), 2.0, bark, leaves, 0.27)
    return scene


def make_cable_course(rng: np.random.Generator, textures: Textures) -> World:
    """Three spans across the course, each of three 2 cm cables between 1.2 and 4.8 m up."""
    scene = _make_parkland(rng, textures)
    pole = scene.add_material("bark", 1.5)
    sheath = scene.add_material("thing", 2)
    for x in np.array([15, 30, 45]) + rng.uniform(-3, 3, 3):
        bases = np.c_[x + rng.uniform(-3, 3, 2), (-20, 20), (0, 0)]
        sag = rng.uniform(0, 0.4)
        for base in bases:
            scene.add_tube(np.array([base, base + (0, 0, 5.5)]), (0.1, 0.1), pole)
        limits = np.linspace(CABLE_HEIGHTS[0] + sag, CABLE_HEIGHTS[1], 4)
        for height in rng.uniform(limits[:-1], limits[1:]):
            add_cable(scene, bases[0] + (0, 0, height), bases[1] + (0, 0, height), sag, CABLE_DIAMETER, sheath)
    return scene.build_world(START, GOAL, *COURSE_BOUNDS)


def make_long_cable_course(rng: np.random.Generator, textures: Textures) -> World:
    """Three spans of two 2 cm cables between 1.2 and 4.8 m up. Each is 80 m long, and leaves one gap to fly through."""
    scene = _make_parkland(rng, textures)
    sheath = scene.add_material("thing", 2)
    for x in np.array([15, 30, 45]) + rng.uniform(-3, 3, 3):
        bases = np.c_[x + rng.uniform(-4, 4) * np.array([-1, 1]), (-40, 40), (0, 0)]
        sag = rng.uniform(0, 0.4)
        limits = np.linspace(CABLE_HEIGHTS[0] + sag, CABLE_HEIGHTS[1], 3)
        heights = rng.uniform(limits[:-1], limits[1:])
        while np.diff([GAP_LIMITS[0], *(heights - sag), GAP_LIMITS[1]]).max() < MIN_GAP:
            heights = rng.uniform(limits[:-1], limits[1:])
        for height in heights:
            add_cable(scene, bases[0] + (0, 0, height), bases[1] + (0, 0, height), sag, CABLE_DIAMETER, sheath)
    return scene.build_world(START, GOAL, *COURSE_BOUNDS)


def make_level_cable_course(rng: np.random.Generator, textures: Textures) -> World:
    """A level course across three single 2 cm cables at about its own height, where they lie on the horizon."""
    scene = _make_parkland(rng, textures)
    sheath = scene.add_material("thing", 2)
    for x in np.array([15, 30, 45]) + rng.uniform(-5, 5, 3):
        sag = rng.uniform(0, 0.4)
        height = START[2] + rng.uniform(-0.2, 0.5) + sag
        start, end = np.c_[x + rng.uniform(-3, 3, 2), (-20, 20), (height, height)]
        add_cable(scene, start, end, sag, CABLE_DIAMETER, sheath)
    return scene.build_world(START, (*GOAL[:2], START[2]), *COURSE_BOUNDS)


def make_fence_course(rng: np.random.Generator, textures: Textures) -> World:
    """Three mesh fences of 6 mm wire across the direct path, 3 to 5 m high."""
    scene = _make_parkland(rng, textures)
    wire = scene.add_material("thing", 2)
    for x in (15, 30, 45):
        start, end = np.c_[x + rng.uniform(-3, 3, 2), rng.uniform(3, 8, 2) * (-1, 1), (0, 0)]
        add_mesh_fence(scene, start, end, rng.uniform(3, 5), rng.uniform(0.08, 0.2), 0.006, wire)
    return scene.build_world(START, GOAL, *COURSE_BOUNDS)


def make_dusk_forest(rng: np.random.Generator, textures: Textures) -> World:
    return replace(make_forest(rng, textures), brightness=DUSK_BRIGHTNESS)


def add_random_hazards(world: World, rng: np.random.Generator, textures: Textures) -> World:
    """`world` with cables, leafless trees, fences, clutter, pillars, pipes and stray leaves, each in some worlds."""
    scene = Scene(rng, textures)
    materials = [scene.add_material(choose_option(rng, SURFACE_KINDS), 1.5) for _ in range(5)]
    paints = [scene.add_material("paint", 1.5) for _ in range(2)]
    foliage = scene.add_material("leaves", 1.5)
    lower, upper = world.bounds
    size = 0.4 if len(world.lamps) else 1.0
    area = float(np.prod((upper - lower)[:2] + 4))

    def sample_bases(probability: float, area_per_object: float) -> Array:
        count = (rng.random() < probability) * (1 + rng.poisson(area / area_per_object * rng.random()))
        return rng.uniform((*lower[:2], 0), (*upper[:2], 0), (count, 3))

    def sample_half_span(length: float) -> Array:
        azimuth = rng.uniform(0, np.pi)
        return size * length / 2 * np.array([np.cos(azimuth), np.sin(azimuth), 0])

    for base in sample_bases(0.85, 130):
        half_span = sample_half_span(rng.uniform(8, 40)) + (0, 0, choose_option(rng, [0, 0, 2]) * rng.normal())
        diameter = sample_log_uniform(rng, 0.008, 0.04)
        material = choose_option(rng, materials)
        for height in rng.uniform(0.6, upper[2] + 1, rng.integers(1, 4)):
            center = base + (0, 0, height)
            add_cable(scene, center - half_span, center + half_span, rng.exponential(0.2), diameter, material)
    for base in sample_bases(0.3, 80):
        add_leafless_tree(
            scene, base, size * rng.uniform(2, 9), size * rng.uniform(1, 3), choose_option(rng, materials)
        )
    for base in sample_bases(0.2, 400):
        half_span = sample_half_span(rng.uniform(4, 15))
        pitch = sample_log_uniform(rng, 0.06, 0.5)
        diameter = sample_log_uniform(rng, 0.004, 0.025)
        add_mesh_fence(scene, base - half_span, base + half_span, rng.uniform(1, 5), pitch, diameter, materials[0])
    for base in sample_bases(0.25, 10)[:200]:
        extents = size * np.array([sample_log_uniform(rng, 0.05, 2.5) for _ in range(3)])
        scene.add_box(
            base + (0, 0, rng.uniform(0, upper[2])), extents, choose_option(rng, materials), rng.uniform(0, np.pi)
        )
    for base in sample_bases(0.35, 50 * size**3)[:60]:
        radius = sample_log_uniform(rng, 0.03, 0.25)
        top = base + (*rng.normal(0, choose_option(rng, [0, 0.03, 0.5]), 2), rng.uniform(1.5, upper[2] + 2))
        scene.add_tube(np.array([base, top]), (radius, radius), choose_option(rng, [*paints, materials[0]]), 12)
    for base in sample_bases(0.2, 70 * size**3)[:60]:
        center = base + (0, 0, rng.uniform(0, upper[2] + 1))
        half_span = sample_half_span(rng.uniform(2, 15))
        radius = sample_log_uniform(rng, 0.02, 0.25)
        material = choose_option(rng, [*paints, *materials])
        scene.add_tube(np.array([center - half_span, center + half_span]), (radius, radius), material)
    for base in sample_bases(0.25, 25)[:100]:
        center = base + (0, 0, rng.uniform(0.8, upper[2]))
        leaf_size = size * rng.uniform(0.05, 0.3)
        scene.add_foliage(center[None], 0.3 * size, int(rng.integers(3, 40)), leaf_size, foliage)
    return world if scene.is_empty else world.merge_with(scene.build_world(START, GOAL, lower, upper))
