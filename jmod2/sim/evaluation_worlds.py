"""The worlds of simulated flights: by name, or from a survey of real trees."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from jmod2.io.csv_reader import read_numbers
from jmod2.sim.hazards import (
    make_cable_course,
    make_dusk_forest,
    make_fence_course,
    make_leafless_forest,
    make_level_cable_course,
    make_long_cable_course,
)
from jmod2.sim.scene import Scene, World, choose_option
from jmod2.sim.site_files import SITE_SUFFIXES
from jmod2.sim.slope_world import make_slope
from jmod2.sim.textures import Textures
from jmod2.sim.traffic_worlds import (
    CYCLIST,
    VAN,
    WALKER,
    make_approaching_walker,
    make_crossing_traffic,
    make_hidden_walkers,
    make_receding_van,
    make_stopping_van,
)
from jmod2.sim.world_generators import GOAL, START, make_forest, make_rooms, make_street, sample_positions
from jmod2_planner.common.errors import ConfigurationError, InputError, suggest_name

SURVEY_COLUMNS = {"x": r"x", "y": r"y", "diameter": r"d(iam|bh|$)"}
MAX_TREE_COUNT = 10_000
MAX_PLOT_SIZE = 1000.0  # m
MAX_DIAMETER = 12.0  # m
PLOT_MARGIN = 5.0  # m from a surveyed plot to the start and to the goal


def make_dead_end(rng: np.random.Generator, textures: Textures) -> World:
    """A walled yard across the direct path, open towards the start, among scattered trees."""
    scene = Scene(rng, textures)
    scene.add_ground(scene.add_material("ground", 6, obstacle=False))
    wall = scene.add_material("wall", 3)
    bark = scene.add_material("bark", 1.5)
    leaves = scene.add_material("leaves", 1.5)
    entrance_x, depth, half_width, centre_y = rng.uniform((12, 14, 4, -2), (22, 22, 7, 2), 4)
    scene.add_box((entrance_x + depth, centre_y, 0), (0.4, 2 * half_width, 7), wall)
    for side in (-1, 1):
        scene.add_box((entrance_x + depth / 2, centre_y + side * half_width, 0), (depth, 0.4, 7), wall)
    for xy in sample_positions(rng, 12, 40):
        if abs(xy[0] - entrance_x - depth / 2) > depth / 2 + 4 or abs(xy[1] - centre_y) > half_width + 4:
            scene.add_tree(xy, rng.uniform(5.2, 7), rng.uniform(0.13, 0.28), 2.0, bark, leaves, 0.27)
    return scene.build_world(START, GOAL, (-5, -20, 0.5), (66, 20, 5.5))


def make_facade(rng: np.random.Generator, textures: Textures) -> World:
    """The goal lies behind a row of textureless buildings, so the shortest path keeps leading into their walls."""
    scene = Scene(rng, textures)
    side = choose_option(rng, [-1, 1])
    x = -25.0
    scene.add_ground(scene.add_material(choose_option(rng, ["road", "ground"]), 4, obstacle=False))
    paints = [scene.add_material("paint", 3) for _ in range(3)]
    while x < 35:
        length, height, lateral_distance = rng.uniform((6, 5.5, 8), (20, 15, 10.5))
        length = min(length, 40 - x)
        scene.add_box((x + length / 2, side * lateral_distance, 0), (length, 10, height), choose_option(rng, paints))
        x += length
    return scene.build_world(START, (44, side * 18, GOAL[2]), (-5, side - 1.8, 0.8), (44, side + 1.8, 5.5))


def make_surveyed_forest(path: Path, rng: np.random.Generator, textures: Textures) -> World:
    """Trees at surveyed positions. The course runs along the plot's long side, with a geofence at its width."""
    trees = np.array(list(read_numbers(path, SURVEY_COLUMNS).values()))
    positions = trees[:, :2] - trees[:, :2].min(axis=0)
    diameters = trees[:, 2]
    if not (
        len(trees) <= MAX_TREE_COUNT
        and positions.max() <= MAX_PLOT_SIZE
        and 0 < diameters.min() <= diameters.max() < MAX_DIAMETER
    ):
        limits = f"{MAX_TREE_COUNT:,} trees within {MAX_PLOT_SIZE:g} m, each under {MAX_DIAMETER:g} m thick"
        raise InputError(f"{path} may hold {limits}. Give x, y and the diameter in metres.")
    positions = positions[:, np.argsort(-positions.max(axis=0), kind="stable")]
    length, width = np.maximum(positions.max(axis=0), PLOT_MARGIN)
    scene = Scene(rng, textures)
    positions -= -PLOT_MARGIN, width * rng.uniform(0.25, 0.75)
    scene.add_ground(scene.add_material("ground", 6, obstacle=False))
    barks, leaves = ([scene.add_material(surface_type, 1.5) for _ in range(3)] for surface_type in ("bark", "leaves"))
    for xy, diameter in zip(positions, diameters, strict=True):
        height = min(2 + 32 * diameter**0.7, 35)
        crown_radius = min(0.6 + 4 * diameter, 3)
        scene.add_tree(
            xy,
            height,
            diameter / 2,
            crown_radius,
            choose_option(rng, barks),
            choose_option(rng, leaves),
            min(0.2 + diameter, 0.6),
        )
    goal_x = length + 2 * PLOT_MARGIN
    min_y = positions[:, 1].min()
    lower = -PLOT_MARGIN, min(min_y, -1), 0.5
    upper = goal_x + PLOT_MARGIN, max(min_y + width, 1), 5.5
    return scene.build_world(START, (goal_x, *GOAL[1:]), lower, upper, has_geofence=True)


WORLD_GENERATORS: dict[str, Callable[[np.random.Generator, Textures], World]] = {
    "forest": make_forest,
    "dense_forest": partial(make_forest, spacing=4.5),
    "thicket": partial(make_forest, spacing=3.2, crown_radius=1.0, height_factor=1.5),
    "hills": partial(make_forest, hill_amplitude=1.2),
    "slope": make_slope,
    "street": make_street,
    "walls": partial(make_street, is_textureless=True),
    "facade": make_facade,
    "dead_end": make_dead_end,
    "building": partial(make_rooms, is_passable=True),
    "leafless": make_leafless_forest,
    "cables": make_cable_course,
    "level_cables": make_level_cable_course,
    "long_cables": make_long_cable_course,
    "fences": make_fence_course,
    "windy_forest": partial(make_forest, wind_amplitude=0.08),
    "dusk": make_dusk_forest,
    "vans": partial(make_crossing_traffic, actor_type=VAN, count=5),
    "walkers": partial(make_crossing_traffic, actor_type=WALKER, count=10),
    "cyclists": partial(make_crossing_traffic, actor_type=CYCLIST, count=5),
    "receding_van": make_receding_van,
    "stopping_van": make_stopping_van,
    "approaching_walker": make_approaching_walker,
    "hidden_walkers": make_hidden_walkers,
}


def make_world(name: str, seed: int, textures: Textures | None = None) -> World:
    """`name` is a key of `WORLD_GENERATORS`, or the path of a CSV file of trees."""
    rng = np.random.default_rng(seed)
    textures = textures or Textures()
    if name.lower().endswith(".csv"):
        return make_surveyed_forest(Path(name), rng, textures)
    if name not in WORLD_GENERATORS:
        if Path(name).suffix:
            raise ConfigurationError(f"The world {name} must be a file of type {', '.join(SITE_SUFFIXES)} or .csv.")
        raise ConfigurationError(f"Unknown world '{name}'. {suggest_name(name, WORLD_GENERATORS)}")
    return WORLD_GENERATORS[name](rng, textures)
