"""Worlds with walkers, cyclists and vans. The course is level at head height, so the direct path meets them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jmod2.geometry.array_types import Points
from jmod2.sim.actor_motion import Actor, MotionProfile
from jmod2.sim.actor_shapes import add_cyclist, add_van, add_walker
from jmod2.sim.hazards import COURSE_BOUNDS
from jmod2.sim.scene import Scene, World, choose_option
from jmod2.sim.textures import Textures
from jmod2.sim.world_generators import GOAL, START, sample_positions
from jmod2_planner.common.arrays import Vector

LEVEL_GOAL = GOAL[0], GOAL[1], START[2]
SQUARE_HALF_WIDTH = 17.0  # m without a static obstacle
FIRST_LANE = 12.0  # m along the course
LAST_LANE = 52.0  # m
ACCELERATION = 2.0  # m/s² with which an actor starts and stops
MAX_PAUSE = 1.5  # s at each end of a lane
ENDLESS_DURATION = 300.0  # s; a flight's time limit
RECEDING_SPEED = 2.0  # m/s


class ActorType(NamedTuple):
    add_body: Callable[[Scene, list[int], float], Points]
    speeds: tuple[float, float]  # m/s; the limits
    half_lengths: tuple[float, float]  # m; the limits of a lane's, on each side of the course
    max_obliquity: float  # rad from perpendicular to the course


VAN = ActorType(add_van, (1.5, 3), (6, 11), 0.0)
WALKER = ActorType(add_walker, (0.8, 1.8), (2.5, 6), 0.6)
CYCLIST = ActorType(add_cyclist, (3, 5), (8, 14), 0.2)


class _TrafficScene:
    """An open square among trees and buildings, which collects actors."""

    def __init__(self, rng: np.random.Generator, textures: Textures) -> None:
        self.scene = Scene(rng, textures)
        self._actors: list[Actor] = []
        scene = self.scene
        scene.add_ground(scene.add_material(choose_option(rng, ["road", "ground"]), 5, obstacle=False))
        bark, leaves, facade = (scene.add_material(*args) for args in (("bark", 1.5), ("leaves", 1.5), ("facade", 9)))
        self.materials = [scene.add_material(name, 1.5) for name in ("thing", "thing", "thing", "wall", "paint")]
        for xy in sample_positions(rng, 11, 40):
            if abs(xy[1]) > SQUARE_HALF_WIDTH + 4 and rng.random() < 0.3:
                scene.add_box((*xy, 0), rng.uniform((6, 6, 4), (14, 8, 12)), facade)
            elif abs(xy[1]) > SQUARE_HALF_WIDTH or (xy[0] > GOAL[0] + 8 and abs(xy[1]) > 4):
                scene.add_tree(xy, rng.uniform(5.2, 8), rng.uniform(0.13, 0.28), 2.0, bark, leaves, 0.27)

    def add_actor(self, actor_type: ActorType, start: Vector, yaw: float, profile: MotionProfile) -> Actor:
        swings = actor_type.add_body(self.scene, self.materials, yaw)
        parts = slice(self.scene.part_count - len(swings), self.scene.part_count)
        direction = np.array([math.cos(yaw), math.sin(yaw), 0])
        self._actors.append(Actor(parts, swings, np.array([start[0], start[1], 0]), direction, profile))
        return self._actors[-1]

    def build_world(self) -> World:
        world = replace(self.scene.build_world(START, LEVEL_GOAL, *COURSE_BOUNDS), actors=tuple(self._actors))
        world.set_time(0)
        return world


def _make_shuttle_profile(length: float, speed: float, pause: float) -> MotionProfile:
    """To and fro over `length` [m], with a `pause` [s] at each end."""
    ramp = speed / ACCELERATION
    durations = [ramp, length / speed - ramp, ramp, pause]
    speeds = [0, speed, speed, 0, 0, -speed, -speed, 0, 0]
    return MotionProfile.from_speeds(np.cumsum([0, *durations, *durations]).tolist(), speeds, is_periodic=True)


def _make_steady_profile(speed: float) -> MotionProfile:
    return MotionProfile.from_speeds([0, ENDLESS_DURATION], [speed, speed])


def make_crossing_traffic(rng: np.random.Generator, textures: Textures, actor_type: ActorType, count: int) -> World:
    """`count` actors that cross the course to and fro, each with its own speed and phase."""
    traffic = _TrafficScene(rng, textures)
    for x in np.linspace(FIRST_LANE, LAST_LANE, count) + rng.uniform(-1, 1, count):
        yaw = choose_option(rng, [-1, 1]) * math.pi / 2 + rng.uniform(-1, 1) * actor_type.max_obliquity
        half_length = rng.uniform(*actor_type.half_lengths)
        profile = _make_shuttle_profile(2 * half_length, rng.uniform(*actor_type.speeds), rng.uniform(0.1, MAX_PAUSE))
        start = x - half_length * math.cos(yaw), -half_length * math.sin(yaw)
        traffic.add_actor(actor_type, start, yaw, profile).start_time = -rng.uniform(0, profile.times[-1])
    return traffic.build_world()


def make_receding_van(rng: np.random.Generator, textures: Textures) -> World:
    """A van on the course, with its centre 10 to 16 m ahead, drives away at `RECEDING_SPEED`."""
    traffic = _TrafficScene(rng, textures)
    traffic.add_actor(VAN, rng.uniform((10, -0.5), (16, 0.5)), 0, _make_steady_profile(RECEDING_SPEED))
    return traffic.build_world()


def make_stopping_van(rng: np.random.Generator, textures: Textures) -> World:
    """A van on the course drives away at 3 to 5 m/s, and after 3 to 5 s brakes to a stop."""
    traffic = _TrafficScene(rng, textures)
    speed, duration = rng.uniform(3, 5, 2)
    profile = MotionProfile.from_speeds([0, duration, duration + speed / ACCELERATION], [speed, speed, 0])
    traffic.add_actor(VAN, rng.uniform((8, -0.5), (12, 0.5)), 0, profile)
    return traffic.build_world()


def make_approaching_walker(rng: np.random.Generator, textures: Textures) -> World:
    """A walker comes along the course from 20 to 40 m ahead."""
    traffic = _TrafficScene(rng, textures)
    traffic.add_actor(WALKER, rng.uniform((20, -0.3), (40, 0.3)), math.pi, _make_steady_profile(rng.uniform(1.2, 1.8)))
    return traffic.build_world()


def make_hidden_walkers(rng: np.random.Generator, textures: Textures) -> World:
    """Behind each of three parked vans waits a walker, who steps across when the aircraft is 10 to 14 m away."""
    traffic = _TrafficScene(rng, textures)
    for x in np.array([18, 34, 50]) + rng.uniform(-2, 2, 3):
        side = choose_option(rng, [-1, 1])
        speed = rng.uniform(1.2, 1.8)
        traffic.scene.add_box((x - 3.2, side * 3, 0), (5, 2, 2.4), choose_option(rng, traffic.materials))
        profile = MotionProfile.from_speeds([0, speed / ACCELERATION, 7, 8], [0, speed, speed, 0])
        walker = traffic.add_actor(WALKER, (x, side * 3.2), -side * math.pi / 2, profile)
        walker.start_time = math.inf
        walker.trigger_distance = rng.uniform(10, 14)
    return traffic.build_world()
