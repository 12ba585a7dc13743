"""A course over a ridge, for altitude limits that follow the terrain."""

from dataclasses import replace

import numpy as np

from jmod2.sim.scene import Scene, World
from jmod2.sim.textures import Textures
from jmod2.sim.world_generators import START
from jmod2_planner.common.arrays import Array

PROFILE_X = (-2000, 5, 105, 115, 215, 2000)  # m
PROFILE_Z = (0, 0, 20, 20, 0, 0)  # m
SLOPE_GOAL = (220.0, 0.0, 2.5)  # m
TREE_COUNT = 70
TREE_REGION = (8, -35), (210, 35)  # m


def compute_ridge_heights(points: Array) -> Array:
    return np.asarray(np.interp(points[..., 0], PROFILE_X, PROFILE_Z))


class _RidgeScene(Scene):
    def get_height(self, xy: Array) -> Array:
        return compute_ridge_heights(xy)


def make_slope(rng: np.random.Generator, textures: Textures) -> World:
    """100 m up a 20 % slope and 100 m down again, among scattered trees."""
    scene = _RidgeScene(rng, textures)
    scene.add_height_field(
        np.array(PROFILE_X), np.array([-2000, -60, 60, 2000]), scene.add_material("ground", 6, False)
    )
    bark = scene.add_material("bark", 1.5)
    leaves = scene.add_material("leaves", 1.5)
    for xy in rng.uniform(*TREE_REGION, (TREE_COUNT, 2)):
        scene.add_tree(xy, rng.uniform(5.2, 8), rng.uniform(0.13, 0.28), 2.0, bark, leaves, 0.27)
    world = scene.build_world(START, SLOPE_GOAL, (-5, -20, 0.5), (225, 20, 25.5))
    return replace(world, compute_ground_heights=compute_ridge_heights)
