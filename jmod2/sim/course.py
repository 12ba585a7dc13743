"""A start and a goal that the user chose: the ground below them, and their validation against a world."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jmod2.geometry.array_types import Position
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import make_pose
from jmod2.sim.render import rasterise_view
from jmod2.sim.scene import World
from jmod2.sim.vehicle import RADIUS
from jmod2_planner.common.arrays import Array, Vector
from jmod2_planner.common.errors import ConfigurationError

MIN_COURSE_LENGTH = 1.0  # m
MAX_COURSE_LENGTH = 2000.0  # m; farther than the default speed reaches within a flight's time limit
PROBE_CAMERA = Camera.from_hfov(48, 48, math.radians(130))
MIN_GROUND_FRACTION = 0.1  # of the rays downwards
MIN_GROUND_NORMAL_Z = 0.5
GROUND_SAMPLE_COUNT = 25  # the rays nearest to the vertical
MIN_COVER_FRACTION = 0.9  # of the rays upwards
MIN_INDOOR_COVER_FRACTION = 0.6  # A scanned ceiling has holes.


class SurfaceProbe(NamedTuple):
    """The surfaces that the rays of `PROBE_CAMERA` hit. Where a ray hits none, the normal is zero."""

    depths: Array  # vertical distances [m]
    normals: Array  # by the triangles' winding
    directions: Array
    triangle_ids: Array  # -1 where a ray hits none


def _probe_surfaces(world: World, position: Position, z_direction: int) -> SurfaceProbe:
    rotation = np.diag([1.0, z_direction, z_direction])
    inverse_depth, triangle_ids = rasterise_view(world, PROBE_CAMERA, make_pose(position, rotation))
    triangles = world.triangles[triangle_ids.ravel()]
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    normals *= (triangle_ids.reshape(-1, 1) >= 0) / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-18)
    depths = 1 / np.maximum(inverse_depth.ravel().astype(np.float64), 1e-9)
    return SurfaceProbe(depths, normals, PROBE_CAMERA.compute_rays().reshape(-1, 3) @ rotation, triangle_ids.ravel())


def find_ground_height(world: World, position: Position) -> float | None:
    """The z of the surface below `position`, or of the surface around a hole there. None if there is neither."""
    probe = _probe_surfaces(world, position, -1)
    hits = np.flatnonzero(np.abs(probe.normals[:, 2]) > MIN_GROUND_NORMAL_Z)
    if len(hits) < MIN_GROUND_FRACTION * len(probe.depths):
        return None
    nearest = hits[np.argsort(np.hypot(*probe.directions[hits, :2].T), kind="stable")[:GROUND_SAMPLE_COUNT]]
    return float(position[2] - np.median(probe.depths[nearest]))


def has_ceiling(world: World, position: Position, min_fraction: float = MIN_COVER_FRACTION) -> bool:
    return bool((_probe_surfaces(world, position, 1).triangle_ids >= 0).mean() >= min_fraction)


def is_indoors(world: World) -> bool:
    return has_ceiling(world, world.start, MIN_INDOOR_COVER_FRACTION)


def is_inside_solid(world: World, position: Position) -> bool:
    """Whether nearly every ray upwards hits a back face."""
    probe = _probe_surfaces(world, position, 1)
    return bool(((probe.normals * probe.directions).sum(axis=1) > 0).mean() >= MIN_COVER_FRACTION)


def format_position(position: Vector) -> str:
    return "(" + ", ".join(f"{round(value, 2) + 0:.10g}" for value in position) + ")"


def check_course_length(start: Position, goal: Position) -> None:
    if not MIN_COURSE_LENGTH <= (length := math.dist(start, goal)) <= MAX_COURSE_LENGTH:
        raise ConfigurationError(
            f"The start {format_position(start)} and the goal {format_position(goal)} are {length:.6g} m apart. "
            f"The distance must be from {MIN_COURSE_LENGTH:g} to {MAX_COURSE_LENGTH:g} m."
        )


def describe_endpoint(world: World, name: str, position: Position) -> str:
    """The subject of an error message, in the coordinates that the user gave."""
    return f"The {name} {format_position(position + world.origin)}"


def check_generated_course(world: World, start: Position, goal: Position) -> None:
    """For a world from `Scene`, whose solids are one part each and have no consistent winding."""
    check_course_length(start, goal)
    for name, position in (("start", start), ("goal", goal)):
        subject = describe_endpoint(world, name, position)
        if find_ground_height(world, position) is None and has_ceiling(world, position):
            raise ConfigurationError(f"{subject} is below the ground.")
        triangle_ids = _probe_surfaces(world, position, 1).triangle_ids
        boxes = world.part_boxes[np.searchsorted(world.part_offsets, triangle_ids, side="right") - 1]
        is_in_box = ((boxes[:, 0] < position) & (position < boxes[:, 1])).all(axis=1)
        if (triangle_ids >= 0).all() and is_in_box.any():
            raise ConfigurationError(f"{subject} is inside an obstacle.")


def set_course(world: World, start: Position, goal: Position) -> World:
    """`world` with this start and goal, and with the vehicle facing the goal."""
    for name, position in (("start", start), ("goal", goal)):
        subject = describe_endpoint(world, name, position)
        if (distance := world.compute_distance(position)) < RADIUS:
            raise ConfigurationError(
                f"{subject} is inside an obstacle: a surface is {distance:.2f} m away, "
                f"and the vehicle's radius is {RADIUS:g} m."
            )
    return replace(world, start=start, goal=goal, start_yaw=math.atan2(goal[1] - start[1], goal[0] - start[0]))
