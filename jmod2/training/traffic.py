"""Vehicles and pedestrians that move through training clips. Parallax gives them a wrong depth."""

import math
from dataclasses import replace

import numpy as np

from jmod2.geometry.array_types import Points
from jmod2.geometry.camera import Camera
from jmod2.sim.actor_motion import Actor, MotionProfile
from jmod2.sim.actor_shapes import add_cyclist, add_van, add_walker
from jmod2.sim.hazards import SURFACE_KINDS
from jmod2.sim.scene import Scene, World, choose_option
from jmod2.sim.textures import Textures
from jmod2_planner.common.arrays import Array, norm

ACTOR_COUNT = 7
HIDDEN_POSITION = 0, 0, -50  # m; under the ground
MIN_CAMERA_CLEARANCE = 0.6  # m
MIN_MOVING_SPEED = 0.2  # m/s
OUTDOOR_PROBABILITY = 0.4  # that a clip has traffic
INDOOR_PROBABILITY = 0.1
AT_REST = MotionProfile(np.zeros(1), np.zeros(1))


def _add_car(scene: Scene, materials: list[int], yaw: float) -> Points:
    """A chassis, a body and a cabin, as the functions of `actor_shapes` add theirs."""
    rng = scene.rng
    length, width, height = rng.uniform((3.6, 1.6, 1.3), choose_option(rng, [(4.8, 1.9, 1.7), (7, 2.4, 3)]))
    chassis, body, cabin = rng.choice(materials, 3).tolist()
    scene.add_box((0, 0, 0), (0.8 * length, 0.95 * width, 0.3), chassis, yaw)
    scene.add_box((0, 0, 0.3), (length, width, 0.6 * height - 0.3), body, yaw)
    scene.add_box((0, 0, 0.6 * height), (rng.uniform(0.5, 1) * length, 0.88 * width, 0.4 * height), cabin, yaw)
    return np.zeros((3, 3))


class Traffic:
    """`world` with actors, which each clip places anew around the camera's path."""

    def __init__(self, world: World, rng: np.random.Generator, textures: Textures) -> None:
        scene = Scene(rng, textures)
        self._is_indoors = len(world.lamps) > 0
        materials = [scene.add_material(choose_option(rng, ["thing", "paint", *SURFACE_KINDS]), 1.5) for _ in range(5)]
        bodies = [add_walker] if self._is_indoors else [add_walker, add_walker, add_cyclist, add_van, _add_car]
        actors = []
        self._headings = []
        for _ in range(ACTOR_COUNT):
            yaw = choose_option(rng, [0, rng.uniform(0, math.tau)])
            swings = choose_option(rng, bodies)(scene, materials, yaw)
            end = len(world.part_boxes) + scene.part_count
            actors.append(Actor(slice(end - len(swings), end), swings, np.zeros(3), np.zeros(3), AT_REST))
            self._headings.append(np.array([math.cos(yaw), math.sin(yaw), 0]))
        merged = world.merge_with(scene.build_world(world.start, world.goal, *world.bounds))
        self.world = replace(merged, actors=tuple(actors))
        self._boxes = [self.world.compute_actor_box(actor) for actor in actors]
        self.remove_actors()

    def remove_actors(self) -> None:
        for actor in self.world.actors:
            actor.start = np.array(HIDDEN_POSITION, float)
            actor.profile = AT_REST
        self._moving_actors: list[Actor] = []
        self.world.set_time(0)

    def spawn_actors(self, rng: np.random.Generator, poses: list[Array], interval: float) -> None:
        """In some clips, actors in view cross, approach, stand or keep pace with the camera."""
        if rng.random() > (INDOOR_PROBABILITY if self._is_indoors else OUTDOOR_PROBABILITY):
            return
        positions = np.array(poses)[:, :3, 3]
        times = interval * np.arange(len(poses))
        camera_velocity = (positions[-1] - positions[0]) / times[-1]
        for index in rng.permutation(ACTOR_COUNT)[: rng.integers(1, ACTOR_COUNT)]:
            distance = rng.uniform(1.5, 5) if self._is_indoors else rng.uniform(3, 16)
            end = (poses[-1] @ (distance * rng.normal(0, 0.35), 0, distance, 1))[:3] * (1, 1, 0)
            own_velocity = (
                self._headings[index] * rng.choice([-1, 1]) * rng.uniform(0.6, 1.6 if self._is_indoors else 4)
            )
            options = [camera_velocity * rng.uniform(0.3, 1.6), own_velocity, np.zeros(3)]
            velocity = choose_option(rng, options, [0.3, 0.55, 0.15]) * (1, 1, 0)
            start = end - velocity * times[-1]
            offsets = positions - (start + np.outer(times, velocity))
            lower, upper = self._boxes[index]
            if np.maximum(lower - offsets, offsets - upper).max(axis=1).min() > MIN_CAMERA_CLEARANCE:
                actor = self.world.actors[index]
                speed = norm(velocity)
                actor.start = start
                actor.direction = velocity / (speed + 1e-9)
                actor.profile = MotionProfile(times, speed * times)
                if speed > MIN_MOVING_SPEED:
                    self._moving_actors.append(actor)

    def compute_moving_mask(self, camera: Camera, pose: Array, depth: Array) -> Array:
        """The pixels of `depth` that lie within the bounding box of a moving actor."""
        mask = np.zeros(depth.shape, bool)
        if self._moving_actors:
            points = (camera.compute_rays() * np.minimum(depth, 1000)[..., None]) @ pose[:3, :3].T + pose[:3, 3]
            coordinates = np.ascontiguousarray(points.transpose(2, 0, 1))
            for actor in self._moving_actors:
                lower, upper = self.world.compute_actor_box(actor)[..., None, None]
                mask |= ((coordinates > lower - 0.2) & (coordinates < upper + 0.2)).all(axis=0)
        return mask
