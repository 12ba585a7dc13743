"""Worlds of textured triangles, and the shapes from which they are built."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from jmod2.geometry.array_types import Direction, Image, Points, Position, Triangles
from jmod2.geometry.vectors import cross
from jmod2.sim.actor_motion import Actor
from jmod2.sim.mesh_distance import compute_mesh_distance
from jmod2.sim.surface_colours import SurfaceColours
from jmod2.sim.textures import Textures
from jmod2_planner.common.arrays import Array, Vector

_CUBE = np.array([[x, y, z] for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (0.0, 1.0)])
_CUBE_FACES = np.array([[0, 1, 3, 2], [4, 5, 7, 6], [0, 1, 5, 4], [2, 3, 7, 6], [0, 2, 6, 4], [1, 3, 7, 5]])
_T = TypeVar("_T")
PRISM_RADIUS = np.pi / (3 * np.sqrt(3))  # circumradius of an equilateral triangle whose mean width is 1
# The columns of `World.part_motions`.
MOTION_AMPLITUDE = slice(0, 3)  # m
MOTION_FREQUENCY = slice(3, 4)  # rad/s
MOTION_PHASE = slice(4, 5)  # rad


def choose_option(rng: np.random.Generator, options: Sequence[_T], p: Sequence[float] | None = None) -> _T:
    """A random element of `options`. `rng.choice` would convert it to a NumPy scalar."""
    return options[rng.choice(len(options), p=p)]


@dataclass(frozen=True)
class World:
    """A scene with a start and a goal. Triangles are grouped into parts, each with a bounding box."""

    triangles: Triangles
    materials: Array  # the texture of each triangle
    part_offsets: Array  # P+1: the index of each part's first triangle
    part_boxes: Array  # P×2×3: the lower and upper corner of each part
    textures: Array
    texture_sizes: Array  # metres that a texture spans
    texture_is_obstacle: Array
    sky: Image
    sun: Direction  # towards the sun
    lamps: Points  # positions; a world with lamps is indoors
    start: Position
    goal: Position
    bounds: Array  # the lower and upper corner of the region of interest
    has_geofence: bool  # whether flights must stay within the bounds
    part_motions: Array  # P×5: the oscillation of each part
    part_displacements: Array  # P×3: from `triangles` and `part_boxes` to where each part is now [m]
    brightness: float = 1.0  # of the light, relative to daylight
    start_yaw: float = 0.0  # rad
    origin: Position = field(default_factory=lambda: np.zeros(3))  # of this frame, in a site's coordinates
    surface_colours: SurfaceColours | None = None  # a site's own
    actors: tuple[Actor, ...] = ()
    compute_ground_heights: Callable[[Points], Array] | None = None  # if altitudes are scored above the terrain

    def set_time(self, time: float) -> None:
        """Move the actors and the parts that oscillate to their positions at `time` [s]."""
        motions = self.part_motions
        phases = motions[:, MOTION_FREQUENCY] * time + motions[:, MOTION_PHASE]
        self.part_displacements[:] = motions[:, MOTION_AMPLITUDE] * np.sin(phases)
        for actor in self.actors:
            self.part_displacements[actor.parts] = actor.compute_displacements(time)

    def compute_altitudes(self, points: Points) -> Array:
        return points[:, 2] - (self.compute_ground_heights(points) if self.compute_ground_heights else 0)

    def merge_with(self, other: "World") -> "World":
        """This world with the other's shapes added, but not its actors."""
        index_offsets = {"materials": len(self.textures), "part_offsets": len(self.triangles)}
        part_fields = "part_boxes", "part_motions", "part_displacements"
        names = "triangles", "textures", "texture_sizes", "texture_is_obstacle", *part_fields, *index_offsets
        added = {
            name: getattr(other, name) + index_offsets[name] if name in index_offsets else getattr(other, name)
            for name in names
        }
        added["part_offsets"] = added["part_offsets"][1:]
        merged: dict[str, Any] = {name: np.concatenate([getattr(self, name), added[name]]) for name in names}
        return replace(self, **merged)

    def move_origin(self, origin: Position) -> "World":
        """The same world in a frame whose origin is at `origin` of the current one."""
        names = "triangles", "part_boxes", "lamps", "start", "goal", "bounds"
        translated: dict[str, Any] = {name: getattr(self, name) - origin for name in names}
        return replace(self, origin=self.origin + origin, **translated)

    def move_last_part(self, centre: Position) -> None:
        shift = centre - self.part_boxes[-1].mean(axis=0)
        self.triangles[self.part_offsets[-2] :] += shift
        self.part_boxes[-1] += shift

    def compute_distance(self, point: Position, max_distance: float = 3.0, parts: slice = slice(0, None)) -> float:
        """The distance [m] from `point` to the nearest surface of `parts`, up to `max_distance`."""
        points = point - self.part_displacements[parts]
        offsets = self.part_offsets[parts.start :]
        boxes = self.part_boxes[parts]
        return float(compute_mesh_distance(points, float(max_distance), self.triangles, offsets, boxes))

    def compute_actor_box(self, actor: Actor) -> Array:
        """The lower and upper corner of the bounding box that `actor` has now."""
        corners = (self.part_boxes[actor.parts] + self.part_displacements[actor.parts, None]).reshape(-1, 3)
        return np.array([corners.min(axis=0), corners.max(axis=0)])


def compute_part_boxes(triangles: Triangles, part_offsets: Array) -> Array:
    vertices = triangles.reshape(-1, 3)
    return np.stack([bound.reduceat(vertices, 3 * part_offsets[:-1]) for bound in (np.minimum, np.maximum)], axis=1)


def _triangulate_quads(quads: Array) -> Triangles:
    return quads.reshape(-1, 4, 3)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3, 3)


def _triangulate_grid(grid: Array) -> Triangles:
    """Triangles over a grid of points."""
    return _triangulate_quads(np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], axis=2))


class Scene:
    """Collects shapes into a `World`."""

    def __init__(self, rng: np.random.Generator, textures: Textures, hill_amplitude: float = 0.0) -> None:
        self.rng = rng
        self.lamps: list[Vector] = []
        self._textures = textures
        self.wind_amplitude = 0.0  # m by which foliage sways
        self._parts: list[tuple[Array, int]] = []
        self._motions: dict[int, Array] = {}
        self._materials: list[tuple[Array, float, bool]] = []
        self._hill_amplitude = hill_amplitude
        self._terrain_wave_vectors = rng.normal(0, 0.08, (2, 4))

    @property
    def is_empty(self) -> bool:
        return not self._parts

    @property
    def part_count(self) -> int:
        return len(self._parts)

    def add_material(self, surface_type: str, size: float, obstacle: bool = True) -> int:
        """A new texture of `surface_type` that spans about `size` [m]. Returns its index."""
        self._materials.append(
            (self._textures.make_surface(self.rng, surface_type), size * self.rng.uniform(0.6, 1.6), obstacle)
        )
        return len(self._materials) - 1

    def get_height(self, xy: Array) -> Array:
        return np.asarray(self._hill_amplitude * np.sin(xy @ self._terrain_wave_vectors).sum(axis=-1) / 2)

    def add_ground(self, material: int) -> None:
        coordinates = np.r_[-2000, np.arange(-60, 121, 4 if self._hill_amplitude else 60), 2000]
        self.add_height_field(coordinates, coordinates, material)

    def add_height_field(self, x: Array, y: Array, material: int) -> None:
        """The surface of `get_height`, with vertices at these coordinates [m]."""
        xy = np.stack(np.meshgrid(x, y), axis=-1)
        self._parts.append((_triangulate_grid(np.dstack([xy, self.get_height(xy)])), material))

    def add_box(self, base: Vector, size: Vector, material: int, yaw: float = 0.0) -> None:
        """A box whose bottom face is centred on `base`."""
        rotation = np.array([[np.cos(yaw), np.sin(yaw), 0], [-np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
        self._parts.append((_triangulate_quads(((_CUBE * size) @ rotation + base)[_CUBE_FACES]), material))

    def add_tube(self, spine: Points, radii: Vector, material: int, side_count: int = 8) -> None:
        """A surface of revolution through the points of `spine`, with one of `radii` [m] at each."""
        axis = tuple(spine[-1] - spine[0])
        normal = cross(axis, (0.31, 0.94, 0.12))
        basis = np.array([normal, cross(axis, normal)])
        angles = np.linspace(0, 2 * np.pi, side_count + 1)
        ring = np.c_[np.cos(angles), np.sin(angles)] @ (basis / np.linalg.norm(basis, axis=1, keepdims=True))
        self._parts.append((_triangulate_grid(spine[:, None] + np.reshape(radii, (-1, 1, 1)) * ring), material))

    def add_rods(self, starts: Points, ends: Points, diameters: Array | float, material: int) -> None:
        """Straight twigs or wires as one part. Each is a triangular prism whose mean width is its diameter [m]."""
        axes = ends - starts
        normals = np.cross(axes, (0.31, 0.94, 0.12))
        basis = np.stack([normals, np.cross(axes, normals)], axis=1)
        basis /= np.linalg.norm(basis, axis=2, keepdims=True)
        angles = np.linspace(0, 2 * np.pi, 4)
        rings = np.c_[np.cos(angles), np.sin(angles)] @ basis * np.reshape(diameters, (-1, 1, 1)) * PRISM_RADIUS
        lower = starts[:, None] + rings
        upper = ends[:, None] + rings
        self._parts.append(
            (_triangulate_quads(np.stack([lower[:, :-1], lower[:, 1:], upper[:, 1:], upper[:, :-1]], 2)), material)
        )

    def animate_last_part(self, amplitude: Vector, frequency: float) -> None:
        """Make the newest part oscillate by `amplitude` [m] at `frequency` [rad/s], with a random phase."""
        self._motions[len(self._parts) - 1] = np.r_[amplitude, frequency, self.rng.uniform(0, 2 * np.pi)]

    def add_ellipsoid(self, base: Position, radius: float, height: float, material: int) -> None:
        levels = np.array([0, 0.15, 0.5, 0.85, 1])[:, None]
        self.add_tube(base + levels * (0, 0, height), radius * np.array([0.01, 0.7, 1, 0.7, 0.01]), material, 7)

    def add_foliage(self, centres: Points, spread: float, count: int, leaf_size: float, material: int) -> None:
        """Leaves about `leaf_size` metres across, in clusters around `centres`."""
        positions = centres[self.rng.integers(len(centres), size=count)] + self.rng.uniform(-spread, spread, (count, 3))
        self._parts.append((positions[:, None] + self.rng.uniform(-leaf_size, leaf_size, (count, 3, 3)), material))
        if self.wind_amplitude:
            self.animate_last_part(self.rng.normal(0, (1, 1, 0.4)) * self.wind_amplitude, self.rng.uniform(2, 7))

    def add_tree(
        self,
        xy: Array,
        height: float,
        trunk_radius: float,
        crown_radius: float,
        bark: int,
        leaves: int,
        leaf_size: float,
    ) -> None:
        """A trunk with branches, under a round or conical crown. Lengths are in metres."""
        rng = self.rng
        base = np.r_[xy, self.get_height(xy) - 0.2]
        spine = base + np.c_[rng.normal(0, 0.012 * height, (4, 2)).cumsum(0), np.array([0, 0.3, 0.6, 0.95]) * height]
        self.add_tube(spine, trunk_radius * np.array([1.2, 0.95, 0.7, 0.15]), bark)
        height_fractions = rng.random(44)
        azimuths = rng.uniform(0, 2 * np.pi, 44)
        radius_fractions = (
            1.05 - height_fractions if rng.random() < 0.3 else np.sqrt(1 - (1.8 * height_fractions - 0.8) ** 2)
        )
        branch_length = (crown_radius - 0.4) * radius_fractions * rng.uniform(0.5, 1, 44)
        crown_bottom = height * rng.uniform(0.33, 0.48)
        z = base[2] + crown_bottom + height_fractions * (height - crown_bottom)
        tips = np.c_[spine[2, 0] + branch_length * np.cos(azimuths), spine[2, 1] + branch_length * np.sin(azimuths), z]
        for tip in tips[:3]:
            self.add_tube(np.array([spine[1], tip]), (0.35 * trunk_radius, 0.02), bark, 4)
        self.add_foliage(tips, 0.4, min(int(8 * crown_radius * height / leaf_size**1.5), 2500), leaf_size, leaves)

    def build_world(
        self, start: Vector, goal: Vector, lower: Vector, upper: Vector, has_geofence: bool = False
    ) -> World:
        parts, materials = zip(*self._parts, strict=True)
        counts = [len(part) for part in parts]
        triangles = np.concatenate(parts)
        offsets = np.r_[0, np.cumsum(counts)]
        textures, sizes, is_obstacle = map(np.array, zip(*self._materials, strict=True))
        azimuth = self.rng.uniform(0, 2 * np.pi)
        elevation = self.rng.uniform(0.45, 1.3)
        motions = np.zeros((len(parts), 5))
        for index, motion in self._motions.items():
            motions[index] = motion
        return World(
            triangles=triangles,
            materials=np.repeat(materials, counts),
            part_offsets=offsets,
            part_boxes=compute_part_boxes(triangles, offsets),
            textures=textures,
            texture_sizes=sizes,
            texture_is_obstacle=is_obstacle,
            sky=self._textures.make_sky(self.rng),
            sun=np.r_[np.cos(elevation) * np.array([np.cos(azimuth), np.sin(azimuth)]), np.sin(elevation)],
            lamps=np.array(self.lamps, dtype=np.float64).reshape(-1, 3),
            start=np.array(start, dtype=np.float64),
            goal=np.array(goal, dtype=np.float64),
            bounds=np.array([lower, upper], dtype=np.float64),
            has_geofence=has_geofence,
            part_motions=motions,
            part_displacements=np.zeros((len(parts), 3)),
        )
