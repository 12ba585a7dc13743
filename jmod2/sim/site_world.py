"""A world from the user's mesh, point cloud or OctoMap.

Its frame has the site's axes, with z up, and its origin on the ground below the start, as a vehicle's odometry has.
So altitude limits count from that ground, and georeferenced coordinates lose no precision in `float32`.
"""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from jmod2.geometry.array_types import Points, Position, Triangles
from jmod2.sim.course import (
    check_course_length,
    describe_endpoint,
    find_ground_height,
    format_position,
    has_ceiling,
    is_indoors,
    is_inside_solid,
    set_course,
)
from jmod2.sim.scene import Scene, World, compute_part_boxes
from jmod2.sim.site_files import GLTF_SUFFIXES, MAX_TRIANGLE_COUNT, SiteGeometry, check_count, read_site
from jmod2.sim.surface_colours import NEUTRAL_GREY, UNCOLOURED, VERTEX_COLOURED, Mesh, SurfaceColours
from jmod2.sim.textures import TEXTURE_SIZE, Textures, make_noise
from jmod2.sim.voxel_surfaces import VoxelGrid, reconstruct_surface
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import ConfigurationError, InputError

Y_UP_TO_Z_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
# Without an explicit scale, a site outside these limits is unlikely to be in metres.
MIN_PLAUSIBLE_WIDTH = 2.0  # m
MAX_PLAUSIBLE_WIDTH = 5000.0  # m
MAX_PLAUSIBLE_HEIGHT = 250.0  # m
OUTLIER_PERCENTILE = 0.5
EXTENT_SAMPLE_COUNT = 100_000
CROP_MARGIN = 100.0  # m around the start and the goal, horizontally
VERTICAL_CROP_MARGIN = 2000.0  # m
GEOFENCE_MARGIN = 1.5  # m that the geofence keeps from the start and the goal
MAX_PART_SIZE = 256  # triangles
GROUND_PLANE_SIZE = 8000.0  # m
GROUND_PLANE_OFFSET = 0.02  # m below the site's lowest point
MIN_FLOOR_NORMAL_Z = 0.7
DETAIL_CONTRAST = 0.12  # of the noise on surfaces that have colours but no image
INDOOR_BRIGHTNESS = 1.8  # A camera's exposure compensates for the shadow of a ceiling.
DETAIL_SIZE = 3.0  # m
# The indices of a site's materials.
FLOOR_MATERIAL = 0
WALL_MATERIAL = 1
DETAIL_MATERIAL = 2
UNIFORM_MATERIAL = 3


class SiteOptions(NamedTuple):
    path: Path
    start: tuple[float, float, float]  # m, in the site's coordinates after scaling, with z up
    goal: tuple[float, float, float]
    scale: float | None = None  # metres per unit of the file
    up_axis: str | None = None  # of the file; by default y for glTF, and otherwise z


class Site(NamedTuple):
    """The part of a world that does not depend on the seed. Positions are relative to the start."""

    triangles: Triangles
    materials: Array
    part_offsets: Array
    part_boxes: Array
    surface_colours: SurfaceColours | None
    is_voxelised: bool


def _check_units(vertices: Points) -> None:
    samples = vertices[:: len(vertices) // EXTENT_SAMPLE_COUNT + 1]
    size = np.ptp(np.percentile(samples, [OUTLIER_PERCENTILE, 100 - OUTLIER_PERCENTILE], axis=0), axis=0)
    if not MIN_PLAUSIBLE_WIDTH <= size[:2].max() <= MAX_PLAUSIBLE_WIDTH or size[2] > MAX_PLAUSIBLE_HEIGHT:
        raise InputError(
            f"It measures {' by '.join(f'{length:.6g}' for length in size)} units, which are unlikely to be metres. "
            "Pass --world-scale: 0.001 for millimetres, 0.01 for centimetres, or 1 for metres. "
            "Project longitude and latitude first."
        )


def _check_endpoints(vertices: Points, options: SiteOptions) -> None:
    lower = vertices.min(axis=0)
    upper = vertices.max(axis=0)
    for name, position in (("start", options.start), ("goal", options.goal)):
        if np.maximum(lower - position, position - upper).max() > CROP_MARGIN or position[2] < lower[2]:
            raise ConfigurationError(
                f"The {name} {format_position(position)} is outside {options.path}, which spans "
                f"{format_position(lower)} to {format_position(upper)}. If that is not in metres with z up, "
                "pass --world-scale or --up-axis."
            )


def _compute_crop_box(goal: Position) -> Array:
    """The lower and upper corner of the region that is simulated, relative to the start."""
    margin = CROP_MARGIN, CROP_MARGIN, VERTICAL_CROP_MARGIN
    return np.array([np.minimum(goal, 0) - margin, np.maximum(goal, 0) + margin])


def _build_mesh(geometry: SiteGeometry, options: SiteOptions) -> Mesh:
    """The surfaces around the course, in metres relative to the start, with z up."""
    up_axis = options.up_axis or ("y" if options.path.suffix.lower() in GLTF_SUFFIXES else "z")
    scale = options.scale or 1.0
    transform = scale * (Y_UP_TO_Z_UP if up_axis == "y" else np.eye(3))
    with np.errstate(invalid="ignore", over="ignore"):
        triangles = (geometry.mesh.triangles.reshape(-1, 3) @ transform.T).reshape(-1, 3, 3)
        points = geometry.points @ transform.T
    is_finite_triangle = np.isfinite(triangles).all(axis=(1, 2))
    is_finite_point = np.isfinite(points).all(axis=1)
    vertices = np.concatenate([triangles[is_finite_triangle].reshape(-1, 3), points[is_finite_point]])
    if not len(vertices):
        raise InputError("It contains no triangles, points or occupied voxels.")
    if options.scale is None and geometry.voxel_size is None:
        _check_units(vertices)
    _check_endpoints(vertices, options)
    del vertices
    lower, upper = _compute_crop_box(np.subtract(options.goal, options.start))
    triangles -= options.start
    is_kept = is_finite_triangle & ((triangles >= lower).any(axis=1) & (triangles <= upper).any(axis=1)).all(axis=1)
    mesh = geometry.mesh._replace(triangles=triangles).select_triangles(is_kept)
    is_kept = ((points >= lower + options.start) & (points <= upper + options.start)).all(axis=1)
    if is_kept.any():
        points = points[is_kept]
        if geometry.voxel_size:
            grid = VoxelGrid(points, scale * geometry.voxel_size)
            surface = grid.extract_surface(grid.keys)
        else:
            colours = None if geometry.point_colours is None else geometry.point_colours[is_kept]
            surface = reconstruct_surface(points, colours)
        surface.triangles[:] -= options.start
        mesh = Mesh.concatenate([mesh, surface])
    if not len(mesh.triangles):
        raise InputError(f"It has no geometry within {CROP_MARGIN:g} m of the course.")
    check_count(len(mesh.triangles), MAX_TRIANGLE_COUNT, "triangles around the course")
    return mesh


def partition_triangles(triangles: Triangles) -> tuple[Array, Array]:
    """An order that groups the triangles by the leaves of a k-d tree, and the offsets of these parts."""
    tree = cKDTree(triangles[:, 0] + triangles[:, 1] + triangles[:, 2], MAX_PART_SIZE, compact_nodes=False)
    offsets = [len(triangles)]
    nodes = [tree.tree]
    while nodes:
        node = nodes.pop()
        if node.split_dim < 0:
            offsets.append(node.start_idx)
        else:
            nodes += node.lesser, node.greater
    return tree.indices, np.unique(offsets)


def _assign_materials(mesh: Mesh) -> Array:
    triangles = mesh.triangles
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    is_level = np.abs(normals[:, 2]) > MIN_FLOOR_NORMAL_Z * np.linalg.norm(normals, axis=1)
    return np.select(
        [mesh.image_indices >= 0, mesh.image_indices == VERTEX_COLOURED, is_level],
        [UNIFORM_MATERIAL, DETAIL_MATERIAL, FLOOR_MATERIAL],
        WALL_MATERIAL,
    )


@lru_cache(maxsize=1)
def _load_site(options: SiteOptions, file_version: object) -> Site:
    """The flights of a campaign share the result. `file_version` invalidates it when the file changes."""
    geometry = read_site(options.path)
    try:
        mesh = _build_mesh(geometry, options)
    except InputError as error:
        raise InputError(f"Cannot use {options.path} as a world. {error}") from None
    order, part_offsets = partition_triangles(mesh.triangles)
    mesh = mesh.select_triangles(order)
    return Site(
        mesh.triangles,
        _assign_materials(mesh),
        part_offsets,
        compute_part_boxes(mesh.triangles, part_offsets),
        SurfaceColours.from_mesh(mesh, geometry.images) if (mesh.image_indices != UNCOLOURED).any() else None,
        is_voxelised=not len(geometry.mesh.triangles),
    )


def _check_enclosure(world: World, is_voxelised: bool, ground_heights: list[float | None]) -> None:
    """Reject a start or a goal in a solid or underground. A closed mesh around both is a room, whatever its winding."""
    endpoints = {"start": world.start, "goal": world.goal}
    enclosed_names = [name for name, position in endpoints.items() if is_inside_solid(world, position)]
    for (name, position), ground_height in zip(endpoints.items(), ground_heights, strict=True):
        subject = describe_endpoint(world, name, position)
        if ground_height is None and has_ceiling(world, position):
            raise ConfigurationError(f"{subject} is below the site's surface.")
        if name in enclosed_names and (is_voxelised or len(enclosed_names) == 1):
            raise ConfigurationError(f"{subject} is inside an obstacle: the faces above it point away from it.")


def _make_ground_plane(rng: np.random.Generator, textures: Textures, height: float) -> World:
    scene = Scene(rng, textures)
    size = GROUND_PLANE_SIZE, GROUND_PLANE_SIZE, 1.0
    scene.add_box((0, 0, height - size[2]), size, scene.add_material("ground", 6, obstacle=False))
    return scene.build_world(*np.zeros((4, 3)))


def _make_site_textures(rng: np.random.Generator, textures: Textures) -> Array:
    detail = np.clip(NEUTRAL_GREY * (1 + DETAIL_CONTRAST * make_noise(rng, 1.1)), 0, 255).astype(np.uint8)
    uniform = np.full((TEXTURE_SIZE, TEXTURE_SIZE, 3), NEUTRAL_GREY, np.uint8)
    return np.array(
        [*(textures.make_surface(rng, name) for name in ("road", "wall")), np.dstack([detail] * 3), uniform]
    )


def make_site_world(options: SiteOptions, rng: np.random.Generator, textures: Textures) -> World:
    """The site around the course, above a ground plane that extends to the horizon."""
    start = np.array(options.start, np.float64)
    check_course_length(start, np.array(options.goal))
    status = options.path.stat() if options.path.is_file() else None
    site = _load_site(options, status and (status.st_ino, status.st_size, status.st_mtime_ns))
    extent = np.array([site.part_boxes[:, 0].min(axis=0), site.part_boxes[:, 1].max(axis=0)])
    plane_height = extent[0, 2] - GROUND_PLANE_OFFSET
    plane = _make_ground_plane(rng, textures, plane_height)
    site_textures = _make_site_textures(rng, textures)
    world = replace(
        plane,
        triangles=site.triangles,
        materials=site.materials,
        part_offsets=site.part_offsets,
        part_boxes=site.part_boxes,
        part_motions=np.zeros((len(site.part_boxes), 5)),
        part_displacements=np.zeros((len(site.part_boxes), 3)),
        textures=site_textures,
        texture_sizes=np.full(len(site_textures), DETAIL_SIZE),
        texture_is_obstacle=np.ones(len(site_textures), bool),
        surface_colours=site.surface_colours,
        goal=options.goal - start,
        origin=start,
        has_geofence=True,
    )
    ground_heights = [find_ground_height(world, position) for position in (world.start, world.goal)]
    _check_enclosure(world, site.is_voxelised, ground_heights)
    bounds = _compute_crop_box(world.goal)
    if None not in ground_heights:
        # Beyond a survey's edge the real obstacles are unknown, so a flight may not take a shortcut there.
        endpoints = np.array([world.start, world.goal])
        corners = np.vstack([extent, endpoints - GEOFENCE_MARGIN, endpoints + GEOFENCE_MARGIN])
        bounds = np.clip([corners.min(axis=0), corners.max(axis=0)], *bounds)
    ground_height = plane_height if ground_heights[0] is None else ground_heights[0]
    brightness = INDOOR_BRIGHTNESS if is_indoors(world) else 1.0
    world = replace(world.merge_with(plane), bounds=bounds, brightness=brightness).move_origin(
        np.array([0, 0, ground_height])
    )
    return set_course(world, world.start, world.goal)
