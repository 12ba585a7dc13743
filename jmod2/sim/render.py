"""Renders a world to colour, depth and an obstacle mask, with 2×2 samples for each pixel."""

from typing import NamedTuple

import numpy as np

from jmod2.geometry.array_types import DepthMap, Image, Mask, Pose
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import invert_pose, make_pose
from jmod2.sim.rasteriser import rasterise_triangles
from jmod2.sim.scene import World
from jmod2.sim.shading import ShadingData, build_mipmaps, shade_pixels
from jmod2.sim.surface_colours import modulate_pixels
from jmod2.sim.textures import TEXTURE_SIZE, make_noise
from jmod2_planner.common.arrays import Array

SUN_DISTANCE = 2000.0  # m
SUN_CAMERA = Camera(1536, 1536, 24000.0, 24000.0, 767.5, 767.5)  # renders the shadow map


class Rendering(NamedTuple):
    image: Image
    depth: DepthMap  # infinite for sky
    obstacles: Mask
    nearest_depth: DepthMap  # of the nearest surface in each pixel's footprint


def rasterise_view(world: World, camera: Camera, pose: Pose, part_mask: Mask | bool = True) -> tuple[Array, Array]:
    """The inverse depth and the triangle index at each pixel. The index is -1 for sky."""
    inverse_depth = np.zeros(camera.size[::-1], np.float32)
    triangle_ids = np.full(camera.size[::-1], -1, np.int32)
    _rasterise_parts(world, camera, pose, part_mask, (inverse_depth, triangle_ids))
    return inverse_depth, triangle_ids


def _rasterise_parts(
    world: World, camera: Camera, pose: Pose, part_mask: Mask | bool, buffers: tuple[Array, Array]
) -> None:
    """Draw the parts in `part_mask` into `buffers`, which are as `rasterise_view` returns them."""
    projection = camera.matrix @ invert_pose(pose)[:3]
    frustum_planes = np.array([[1, 0, 1], [0, 1, 1], [-1, 0, camera.width], [0, -1, camera.height]]) @ projection
    lower, upper = world.part_boxes.transpose(1, 0, 2)
    centres = (upper + lower) / 2 + world.part_displacements
    half_extents = (upper - lower) / 2
    is_inside = (
        centres @ frustum_planes[:, :3].T + half_extents @ np.abs(frustum_planes[:, :3]).T + frustum_planes[:, 3] > 0
    )
    parts = np.flatnonzero(is_inside.all(axis=1) & part_mask)
    sorted_parts = parts[np.argsort(centres[parts] @ projection[2, :3])]
    projections = np.tile(projection, (len(sorted_parts), 1, 1))
    projections[:, :, 3] += world.part_displacements[sorted_parts] @ projection[:, :3].T
    rasterise_triangles(world.triangles, world.part_offsets, world.part_boxes, sorted_parts, projections, *buffers)


class Renderer:
    """Renders one world, with lighting and haze that are drawn from `rng`."""

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self._world = world
        normals = np.cross(world.triangles[:, 1] - world.triangles[:, 0], world.triangles[:, 2] - world.triangles[:, 0])
        sun_x_axis = np.cross(world.sun, (0, 0, 1)) / np.hypot(*world.sun[:2])
        axes = np.c_[sun_x_axis, np.cross(-world.sun, sun_x_axis), -world.sun]
        sun_pose = make_pose(world.bounds.mean(axis=0) + SUN_DISTANCE * world.sun, axes)
        self._sun_pose = sun_pose
        self._is_actor_part = np.zeros(len(world.part_boxes), bool)
        for actor in world.actors:
            self._is_actor_part[actor.parts] = True
        shadow_map, shadow_triangle_ids = rasterise_view(world, SUN_CAMERA, sun_pose, ~self._is_actor_part)
        self._static_shadows = (shadow_map.copy(), shadow_triangle_ids) if world.actors else None
        variation = np.clip(128 + 128 * 0.15 * make_noise(rng, 1.6), 0, 255).astype(np.uint8)
        self._shading = ShadingData(
            materials=world.materials,
            normals=normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-18),
            mipmaps=np.concatenate(
                [build_mipmaps(texture) for texture in (*world.textures, np.dstack([variation] * 3))]
            ),
            texels_per_metre=TEXTURE_SIZE / world.texture_sizes,
            variation_strengths=np.minimum(world.textures[:, ::8, ::8, 1].std(axis=(1, 2)) / 15, 1),
            sky=np.ascontiguousarray(world.sky),
            sun=world.sun,
            direct_light_fraction=min(rng.uniform(0, 1.4), 1.0),
            haze_distance=rng.uniform(300, 1500),
            lamps=world.lamps,
            shadow_projection=SUN_CAMERA.matrix @ invert_pose(sun_pose)[:3],
            shadow_map=shadow_map,
            triangle_parts=np.repeat(np.arange(len(world.part_boxes)), np.diff(world.part_offsets)),
            part_displacements=world.part_displacements,
            brightness=world.brightness,
        )

    def _update_actor_shadows(self) -> None:
        if self._static_shadows:
            static_map, triangle_ids = self._static_shadows
            shadow_map = self._shading.shadow_map
            shadow_map[:] = static_map
            _rasterise_parts(self._world, SUN_CAMERA, self._sun_pose, self._is_actor_part, (shadow_map, triangle_ids))

    def render(self, camera: Camera, pose: Pose) -> Rendering:
        """The view of a pinhole `camera`. `pose` is the transform from its optical frame to the world."""
        self._update_actor_shadows()
        supersampled = camera.with_size(2 * camera.width, 2 * camera.height)
        inverse_depth, triangle_ids = rasterise_view(self._world, supersampled, pose)
        image = np.empty((*camera.size[::-1], 3), np.uint8)
        depth = np.empty(camera.size[::-1], np.float32)
        pixel_to_ray = np.c_[pose[:3, :3] @ np.linalg.inv(supersampled.matrix), np.zeros(3)]
        view = inverse_depth, triangle_ids, pose[:3, 3].copy(), pixel_to_ray, float(camera.fx)
        shade_pixels(self._shading, *view, image, depth)
        if colours := self._world.surface_colours:
            modulate_pixels(colours, self._world.triangles, *view, self._shading.haze_distance, image)
        visible_ids = triangle_ids[::2, ::2]
        obstacles = self._world.texture_is_obstacle[self._world.materials[visible_ids]] & (visible_ids >= 0)
        row_maxima = np.maximum(inverse_depth[::2], inverse_depth[1::2])
        with np.errstate(divide="ignore"):
            nearest_depth = 1 / np.maximum(row_maxima[:, ::2], row_maxima[:, 1::2])
        return Rendering(image, depth, obstacles, nearest_depth)
