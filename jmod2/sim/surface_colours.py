"""A site's own vertex colours and texture images, applied to a rendering in which its surfaces are neutral grey."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import Image, InverseDepthMap, Position, Triangles
from jmod2.geometry.vectors import cross, dot
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import lean
from jmod2_planner.common.points import transform_point

NEUTRAL_GREY = 128  # the mean level of the materials that are modulated
MAX_TEXEL_COUNT = 2**27  # of all images together; beyond it they are downscaled
MAX_LEVEL_COUNT = 16
# The values of `image_indices` for a triangle without an image.
VERTEX_COLOURED = -1
UNCOLOURED = -2


class Mesh(NamedTuple):
    """Triangles with their colour attributes. Each array has a row for each triangle."""

    triangles: Triangles
    vertex_colours: Array  # T×3×3, sRGB; they multiply the image, if there is one
    uvs: Array  # T×3×2, with v upwards
    image_indices: Array

    @classmethod
    def from_triangles(cls, triangles: Triangles, vertex_colours: Array | None = None) -> "Mesh":
        """`vertex_colours` is broadcast to the shape of `triangles`."""
        return cls(
            triangles,
            np.broadcast_to(np.asarray(255 if vertex_colours is None else vertex_colours, np.uint8), triangles.shape),
            np.zeros((len(triangles), 3, 2), np.float32),
            np.full(len(triangles), UNCOLOURED if vertex_colours is None else VERTEX_COLOURED, np.int32),
        )

    @classmethod
    def concatenate(cls, meshes: Sequence["Mesh"]) -> "Mesh":
        return cls(*map(np.concatenate, zip(cls.from_triangles(np.empty((0, 3, 3))), *meshes, strict=True)))

    def select_triangles(self, selection: Array) -> "Mesh":
        return Mesh(*(np.ascontiguousarray(values[selection]) for values in self))


class SurfaceColours(NamedTuple):
    """The attributes of a world's first triangles, as in `Mesh`, and the mipmaps of their images."""

    vertex_colours: Array
    uvs: Array
    image_indices: Array
    texels: Array  # N×3: every mipmap level of every image
    levels: Array  # for each image and level: the offset into `texels`, the width and the height

    @classmethod
    def from_mesh(cls, mesh: Mesh, images: Sequence[Image]) -> "SurfaceColours":
        texel_count = sum(image.shape[0] * image.shape[1] for image in images)
        scale = min(MAX_TEXEL_COUNT / max(texel_count, 1), 1) ** 0.5
        levels = np.zeros((len(images), MAX_LEVEL_COUNT, 3), np.int64)
        texels: list[Array] = [np.empty((0, 3), np.uint8)]
        offset = 0
        for index, image in enumerate(images):
            size = np.array(image.shape[1::-1]) * scale
            for level in range(MAX_LEVEL_COUNT):
                width, height = np.maximum(size / 2**level, 1).astype(int).tolist()
                image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
                levels[index, level] = offset, width, height
                texels.append(image.reshape(-1, 3))
                offset += width * height
        return cls(mesh.vertex_colours, mesh.uvs, mesh.image_indices, np.concatenate(texels), levels)


@lean
def _sample_image(
    colours: SurfaceColours, image_index: int, level: float, u: float, v: float
) -> tuple[float, float, float]:
    """A trilinear sample of a repeating image, from 0 to 1."""
    red = 0.0
    green = 0.0
    blue = 0.0
    for step in range(2):
        layout = colours.levels[image_index, int(level) + step]
        x = (u - np.floor(u) + 1) * layout[1] - 0.5
        y = (np.ceil(v) - v + 1) * layout[2] - 0.5
        level_weight = (1 - abs(level - int(level) - step)) / 255
        for corner in range(4):
            column = int(x) + (corner & 1)
            row = int(y) + (corner >> 1)
            weight = level_weight * (1 - abs(x - column)) * (1 - abs(y - row))
            texel = layout[0] + row % layout[2] * layout[1] + column % layout[1]
            red += weight * colours.texels[texel, 0]
            green += weight * colours.texels[texel, 1]
            blue += weight * colours.texels[texel, 2]
    return red, green, blue


@lean
def _compute_albedo(
    colours: SurfaceColours,
    triangles: Triangles,
    index: int,
    origin: Position,
    ray: tuple[float, float, float],
    footprint: float,
) -> tuple[float, float, float]:
    """The colour where `ray` meets a triangle. `footprint` is a pixel's width at that depth [m]."""
    vertices = triangles[index]
    a = vertices[0, 0] - origin[0], vertices[0, 1] - origin[1], vertices[0, 2] - origin[2]
    b = vertices[1, 0] - origin[0], vertices[1, 1] - origin[1], vertices[1, 2] - origin[2]
    c = vertices[2, 0] - origin[0], vertices[2, 1] - origin[1], vertices[2, 2] - origin[2]
    weights = abs(dot(cross(b, c), ray)), abs(dot(cross(c, a), ray)), abs(dot(cross(a, b), ray))
    # Twice the triangle's area, projected along the ray.
    projected_area = weights[0] + weights[1] + weights[2] + 1e-30
    uvs = colours.uvs[index]
    red = 0.0
    green = 0.0
    blue = 0.0
    u = 0.0
    v = 0.0
    for vertex in range(3):
        weight = weights[vertex] / projected_area
        red += weight * colours.vertex_colours[index, vertex, 0]
        green += weight * colours.vertex_colours[index, vertex, 1]
        blue += weight * colours.vertex_colours[index, vertex, 2]
        u += weight * uvs[vertex, 0]
        v += weight * uvs[vertex, 1]
    image_index = colours.image_indices[index]
    if image_index < 0:
        return red, green, blue
    uv_area = (uvs[1, 0] - uvs[0, 0]) * (uvs[2, 1] - uvs[0, 1]) - (uvs[2, 0] - uvs[0, 0]) * (uvs[1, 1] - uvs[0, 1])
    texel_area = abs(uv_area) * colours.levels[image_index, 0, 1] * colours.levels[image_index, 0, 2]
    level = min(0.5 * np.log2(max(footprint * footprint * texel_area / projected_area, 1.0)), MAX_LEVEL_COUNT - 2.0)
    texel = _sample_image(colours, image_index, level, u, v)
    return red * texel[0], green * texel[1], blue * texel[2]


@lean
def modulate_pixels(
    colours: SurfaceColours,
    triangles: Triangles,
    inverse_depth: InverseDepthMap,
    triangle_ids: Array,
    origin: Position,
    pixel_to_ray: Array,
    focal_length: float,
    haze_distance: float,
    image: Image,
) -> None:
    """Multiply each pixel by its samples' mean albedo over `NEUTRAL_GREY`. The arguments are as in `shade_pixels`."""
    for row in range(len(image)):
        for column in range(image.shape[1]):
            ids = triangle_ids[2 * row : 2 * row + 2, 2 * column : 2 * column + 2]
            is_uniform = ids[0, 0] == ids[0, 1] == ids[1, 0] == ids[1, 1]
            sample_count = 1 if is_uniform else 4
            red_gain = 1.0
            green_gain = 1.0
            blue_gain = 1.0
            for sample in range(sample_count):
                y = 2 * row + (sample >> 1)
                x = 2 * column + (sample & 1)
                index = triangle_ids[y, x]
                if not 0 <= index < len(colours.image_indices) or colours.image_indices[index] == UNCOLOURED:
                    continue
                depth = 1 / inverse_depth[y, x]
                ray = transform_point(pixel_to_ray, x + 0.5 * is_uniform, y + 0.5 * is_uniform, 1.0)
                red, green, blue = _compute_albedo(colours, triangles, index, origin, ray, depth / focal_length)
                weight = haze_distance / (depth + haze_distance) / sample_count
                red_gain += weight * (red / NEUTRAL_GREY - 1)
                green_gain += weight * (green / NEUTRAL_GREY - 1)
                blue_gain += weight * (blue / NEUTRAL_GREY - 1)
            for channel, gain in enumerate((red_gain, green_gain, blue_gain)):
                image[row, column, channel] = min(image[row, column, channel] * gain + 0.5, 255.0)
