"""Camera motion for training clips: flights that end near an obstacle, hovers, and a camera in the hand."""

from itertools import takewhile

import numpy as np
from scipy.spatial.transform import Rotation

from jmod2.geometry.poses import OPTICAL_TO_BODY, make_pose
from jmod2.geometry.vectors import make_rotation
from jmod2.sim.hazards import sample_log_uniform
from jmod2.sim.scene import World, choose_option
from jmod2_planner.common.arrays import Array

GRAVITY = 9.81  # m/s²
MAX_ACCELERATION = 6.5  # m/s² that tilt the camera
MIN_CLEARANCE = 0.25  # m
TARGET_ATTEMPTS = 50
THIN_WIDTH = 0.07  # m
TARGET_PROBABILITY = 0.8  # that a flight ends in front of an obstacle
THIN_TARGET_PROBABILITY = 0.75
SPAN_EXPONENT = 1.5  # on the horizontal extent of a thin part, in its probability, or twigs would outnumber cables


def _sample_smooth_noise(rng: np.random.Generator, times: Array, frequency: float, axis_count: int) -> Array:
    """Noise of unit variance with angular frequencies around `frequency` [rad/s]."""
    frequencies = frequency * rng.uniform(0.4, 1.6, (axis_count, 2))
    return np.asarray(np.sin(times[:, None, None] * frequencies + rng.uniform(0, 2 * np.pi, (axis_count, 2))).sum(2))


def _sample_obstacle_point(rng: np.random.Generator, world: World) -> Array:
    """A point on an obstacle near the bounds. Thin parts are preferred, since they are rare in any view."""
    lower, upper = world.bounds + np.array([[-1, -1, -0.2], [1, 1, 0.3]])
    overlaps = ((world.part_boxes[:, 1] > lower) & (world.part_boxes[:, 0] < upper)).all(axis=1)
    for actor in world.actors:
        overlaps[actor.parts] = False
    parts = np.flatnonzero(overlaps & world.texture_is_obstacle[world.materials[world.part_offsets[:-1]]])
    corners = world.triangles[world.part_offsets[parts]]
    is_thin = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).min(axis=1) < THIN_WIDTH
    probabilities = None
    if is_thin.any() and rng.random() < THIN_TARGET_PROBABILITY:
        parts = parts[is_thin]
        weights = np.ptp(world.part_boxes[parts, :, :2], axis=1).max(axis=1) ** SPAN_EXPONENT
        probabilities = weights / weights.sum()
    for part in rng.choice(parts, TARGET_ATTEMPTS * bool(len(parts)), p=probabilities):
        point = rng.dirichlet((1, 1, 1)) @ world.triangles[rng.integers(*world.part_offsets[part : part + 2])]
        if ((point > lower) & (point < upper)).all():
            return np.asarray(point)
    return np.asarray(rng.uniform(*world.bounds))


def _is_clear(world: World, pose: Array, step_length: float) -> bool:
    clearance = max(MIN_CLEARANCE, 0.55 * step_length)
    return pose[2, 3] > 0 and world.compute_distance(pose[:3, 3], 2 * clearance) > clearance


def sample_flight_path(rng: np.random.Generator, world: World, times: Array) -> list[Array]:
    """Poses at the last of `times`, built backwards from the end so that the way ahead need not be free."""
    is_indoors = len(world.lamps) > 0
    speed = sample_log_uniform(rng, 0.25, 2) if is_indoors else min(sample_log_uniform(rng, 1, 12), rng.uniform(4, 7))
    ramp = (times - rng.uniform(0, 0.7 * times[-1])) * rng.uniform(1, 5)
    profiles = [np.full_like(times, speed), ramp.clip(0, speed), (speed - ramp).clip(0, speed), np.zeros_like(times)]
    speeds = choose_option(rng, profiles, [0.6, 0.17, 0.15, 0.08])
    heading, climb = (
        _sample_smooth_noise(rng, times, 1.5, 2) * (1, 0.3) * choose_option(rng, [0, 0.05, 0.15, 0.3, 0.45])
    ).T
    heading = heading + (rng.uniform(-np.pi, np.pi) if rng.random() < 0.6 else rng.normal(0, 0.3))
    climb = climb + rng.normal(0, choose_option(rng, [0.01, 0.08, 0.25]))
    directions = np.c_[np.cos(heading) * np.cos(climb), np.sin(heading) * np.cos(climb), np.sin(climb)]
    velocities = speeds[:, None] * directions + _sample_smooth_noise(rng, times, 2, 3) * choose_option(
        rng, [0.003, 0.03, 0.08]
    )
    positions = velocities.cumsum(axis=0) * times[1]
    end = rng.uniform(*world.bounds)
    if rng.random() < TARGET_PROBABILITY:
        end = _sample_obstacle_point(rng, world) - directions[-1] * rng.uniform(0.5, 2.5 if is_indoors else 3)
        end += rng.normal(0, choose_option(rng, [0.1, 0.6]), 3)
    positions += end - positions[-1]
    yaw = heading + rng.normal(0, choose_option(rng, [0.03, 0.3, 1.2], [0.6, 0.3, 0.1]))
    yaw += _sample_smooth_noise(rng, times, 1.2, 1)[:, 0] * choose_option(rng, [0.01, 0.15, 0.7], [0.5, 0.35, 0.15])
    acceleration = np.gradient(velocities, times, axis=0) + 0.2 * velocities
    acceleration /= np.maximum(np.linalg.norm(acceleration, axis=1, keepdims=True) / MAX_ACCELERATION, 1)
    tilt = (acceleration[:, 0] + 1j * acceleration[:, 1]) * np.exp(-1j * yaw) / GRAVITY
    angles = np.c_[
        yaw, np.arctan(tilt.real) + choose_option(rng, [0, 0, rng.normal(0.05, 0.15)]), -np.arctan(tilt.imag)
    ]
    rotations = Rotation.from_euler("ZYX", angles).as_matrix()
    poses = [make_pose(*pair) @ OPTICAL_TO_BODY for pair in zip(positions, rotations, strict=True)]
    return list(takewhile(lambda pose: _is_clear(world, pose, speed * times[1]), reversed(poses)))[::-1]


def sample_handheld_path(
    rng: np.random.Generator, world: World, pose: Array, scene_depth: float, frame_count: int
) -> list[Array]:
    """Up to `frame_count` poses from `pose` on, with steps in proportion to `scene_depth` [m]."""
    direction = rng.normal(0, (1, 0.4, 1))
    step_length = scene_depth * sample_log_uniform(rng, 0.005, 0.14)
    agility = sample_log_uniform(rng, 0.004, 0.2) * np.array([0.4, 1, 0.3])
    rotation_vector = rng.normal(0, agility)
    poses = [pose]
    for _ in range(frame_count - 1):
        turn = make_rotation(rotation_vector)
        direction = direction / np.linalg.norm(direction) + rng.normal(0, 0.3, 3)
        poses.append(poses[-1] @ make_pose(step_length * direction, turn))
        direction = direction @ turn
        rotation_vector = 0.75 * rotation_vector + rng.normal(0, 0.66 * agility)
    return list(takewhile(lambda pose: _is_clear(world, pose, step_length), poses))
