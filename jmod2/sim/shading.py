"""Deferred shading of rasterised triangles: mipmapped textures, sun with shadows or lamps, haze and sky."""

from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import DepthMap, Direction, Image, InverseDepthMap, Points, Position
from jmod2.geometry.vectors import dot
from jmod2.sim.textures import TEXTURE_SIZE
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import inlined, tight
from jmod2_planner.common.points import transform_point

MIPMAP_LEVELS = 8
CHANNEL_BITS = 21  # of each colour channel in a packed texel
CHANNEL_MASK = (1 << CHANNEL_BITS) - 1
_U = np.uint64


class ShadingData(NamedTuple):
    materials: Array  # of each triangle
    normals: Array  # of each triangle
    mipmaps: Array  # of each material, and last of the brightness variation
    texels_per_metre: Array  # of each material
    variation_strengths: Array  # of each material, from 0 to 1
    sky: Image  # equirectangular
    sun: Direction
    direct_light_fraction: float
    haze_distance: float  # m at which haze is half of a colour
    lamps: Points
    shadow_projection: Array  # 3×4, from the world to `shadow_map`
    shadow_map: InverseDepthMap  # as seen from the sun
    triangle_parts: Array  # the index of each triangle's part
    part_displacements: Points
    brightness: float  # relative to daylight


@inlined
def _sample_texture(mipmaps: Array, material: int, level: int, u: float, v: float, weight: int) -> int:
    """A bilinear sample times `weight` times 256, with its three channels packed into one integer."""
    size = TEXTURE_SIZE >> level
    # In sixteenths of a texel. The offset keeps them positive.
    x = (int(u * 16 + (1 << 40)) >> level) - 8
    y = (int(v * 16 + (1 << 40)) >> level) - 8
    level_offset = (material * 2 * TEXTURE_SIZE + 2 * (TEXTURE_SIZE - size)) * TEXTURE_SIZE
    x_fraction = x & 15
    y_fraction = y & 15
    left = x >> 4 & size - 1
    right = (x >> 4) + 1 & size - 1
    upper = level_offset + (y >> 4 & size - 1) * size
    lower = level_offset + ((y >> 4) + 1 & size - 1) * size
    upper_colour = (16 - x_fraction) * mipmaps[_U(upper + left)] + x_fraction * mipmaps[_U(upper + right)]
    lower_colour = (16 - x_fraction) * mipmaps[_U(lower + left)] + x_fraction * mipmaps[_U(lower + right)]
    return weight * ((16 - y_fraction) * upper_colour + y_fraction * lower_colour)


@inlined
def _compute_lighting(shading: ShadingData, x: float, y: float, z: float, normal: tuple[float, float, float]) -> float:
    if len(shading.lamps):
        light = 0.5 + 0.1 * normal[2] + 0.06 * normal[0]
        for k in range(len(shading.lamps)):
            to_lamp = shading.lamps[k, 0] - x, shading.lamps[k, 1] - y, shading.lamps[k, 2] - z
            squared_distance = dot(to_lamp, to_lamp)
            light += 0.7 * max(dot(to_lamp, normal), 0.0) / np.sqrt(squared_distance) / (1 + 0.12 * squared_distance)
        return light
    cosine = max(dot(normal, (shading.sun[0], shading.sun[1], shading.sun[2])), 0.0)
    u, v, w = transform_point(shading.shadow_projection, x + 0.1 * normal[0], y + 0.1 * normal[1], z + 0.1 * normal[2])
    u = u / w
    v = v / w
    if cosine > 0 and 0 <= u < len(shading.shadow_map) - 1 and 0 <= v < len(shading.shadow_map) - 1:
        visibility = 0.0
        column = int(u)
        row = int(v)
        for k in range(4):
            weight = (u - column if k & 1 else 1 - u + column) * (v - row if k & 2 else 1 - v + row)
            visibility += weight * (shading.shadow_map[row + (k >> 1), column + (k & 1)] * (w - 0.1) < 1)
        cosine *= visibility
    return (1 - 0.55 * shading.direct_light_fraction) * (
        0.8 + 0.25 * normal[2]
    ) + 0.95 * shading.direct_light_fraction * cosine


@inlined
def _shade_surface(
    shading: ShadingData,
    triangle: int,
    origin: Position,
    ray: tuple[float, float, float],
    depth: float,
    focal_length: float,
) -> tuple[float, float, float]:
    x = origin[0] + depth * ray[0]
    y = origin[1] + depth * ray[1]
    z = origin[2] + depth * ray[2]
    normal = shading.normals[triangle, 0], shading.normals[triangle, 1], shading.normals[triangle, 2]
    normal_dot_ray = dot(normal, ray)
    if normal_dot_ray > 0:
        normal = -normal[0], -normal[1], -normal[2]
    material = shading.materials[triangle]
    scale = shading.texels_per_metre[material]
    # Texture coordinates are relative to the part, so that a texture moves with its surface.
    part = shading.triangle_parts[triangle]
    p = x - shading.part_displacements[part, 0]
    q = y - shading.part_displacements[part, 1]
    r = z - shading.part_displacements[part, 2]
    u, v = (p, q) if abs(normal[2]) > 0.7 else (q, -r) if abs(normal[0]) > abs(normal[1]) else (p, -r)
    u = u * scale
    v = v * scale
    # A float's bit pattern approximates its logarithm, which gives the mipmap level.
    footprint_area = np.float32(max((depth * scale / focal_length) ** 2 / (abs(normal_dot_ray) + 1e-4), 1.0))
    level, blend = divmod(
        min(int(np.float32(footprint_area).view(np.int32) >> 19) - 127 * 16, 32 * (MIPMAP_LEVELS - 1) - 1), 32
    )
    texel = _sample_texture(shading.mipmaps, material, level, u, v, 32 - blend)
    texel += _sample_texture(shading.mipmaps, material, level + 1, u, v, blend)
    # A low-frequency variation of brightness hides that the texture repeats.
    variation = (
        _sample_texture(shading.mipmaps, len(shading.variation_strengths), 2, 0.13 * u, 0.13 * v, 1) & CHANNEL_MASK
    )
    fog = depth / (depth + shading.haze_distance)
    intensity = (
        _compute_lighting(shading, x, y, z, normal)
        * (1 + shading.variation_strengths[material] * (variation / (128 * 256) - 1))
        * (1 - fog)
        / 8192
    )
    return (
        (texel & CHANNEL_MASK) * intensity + 195 * fog,
        (texel >> CHANNEL_BITS & CHANNEL_MASK) * intensity + 205 * fog,
        (texel >> 2 * CHANNEL_BITS) * intensity + 220 * fog,
    )


@inlined
def _shade_sky(sky: Image, ray: tuple[float, float, float]) -> tuple[float, float, float]:
    height, width, _ = sky.shape
    u = (np.arctan2(np.float32(ray[1]), np.float32(ray[0])) / (2 * np.pi) * 0.999999 + 0.5) * width
    v = np.arctan2(np.float32(np.sqrt(ray[0] ** 2 + ray[1] ** 2)), np.float32(abs(ray[2]))) / np.pi * (height - 1)
    red = 0.0
    green = 0.0
    blue = 0.0
    u_fraction = u - int(u)
    v_fraction = v - int(v)
    for k in range(4):
        weight = (u_fraction if k & 1 else 1 - u_fraction) * (v_fraction if k & 2 else 1 - v_fraction)
        row = _U(int(v) + (k >> 1))
        column = _U(int(u) + (k & 1) - width * (int(u) + (k & 1) >= width))
        red = red + weight * sky[row, column, 0]
        green = green + weight * sky[row, column, 1]
        blue += weight * sky[row, column, 2]
    return red, green, blue


@tight
def shade_pixels(
    shading: ShadingData,
    inverse_depth: InverseDepthMap,
    triangle_ids: Array,
    origin: Position,
    pixel_to_ray: Array,
    focal_length: float,
    image: Image,
    depth: DepthMap,
) -> None:
    """Colour each pixel from its four samples, once for each triangle among them. Depth is the first sample's."""
    for row in range(len(image)):
        for column in range(image.shape[1]):
            red = 0.0
            green = 0.0
            blue = 0.0
            remaining_samples = 15
            for first in range(4):
                if not remaining_samples >> first & 1:
                    continue
                triangle = triangle_ids[2 * row + (first >> 1), 2 * column + (first & 1)]
                sample_count = 0
                inverse_depth_sum = 0.0
                x_sum = 0.0
                y_sum = 0.0
                for k in range(first, 4):
                    y = 2 * row + (k >> 1)
                    x = 2 * column + (k & 1)
                    if triangle_ids[y, x] == triangle:
                        remaining_samples = remaining_samples & ~(1 << k)
                        sample_count = sample_count + 1
                        inverse_depth_sum = inverse_depth_sum + inverse_depth[y, x]
                        x_sum = x_sum + x
                        y_sum = y_sum + y
                ray = transform_point(pixel_to_ray, x_sum / sample_count, y_sum / sample_count, 1.0)
                if triangle < 0:
                    colour = _shade_sky(shading.sky, ray)
                else:
                    colour = _shade_surface(
                        shading, triangle, origin, ray, sample_count / inverse_depth_sum, focal_length
                    )
                if first == 0:
                    depth[row, column] = sample_count / inverse_depth_sum
                red = red + sample_count * colour[0]
                green = green + sample_count * colour[1]
                blue = blue + sample_count * colour[2]
            for channel, value in enumerate((red, green, blue)):
                image[row, column, channel] = min(value * shading.brightness / 4 + 0.5, 255.0)


def build_mipmaps(texture: Image) -> Array:
    """The mipmap levels of `texture`, concatenated and packed as `_sample_texture` reads them."""
    stack = np.zeros(2 * TEXTURE_SIZE * TEXTURE_SIZE, np.int64)
    for side in TEXTURE_SIZE >> np.arange(MIPMAP_LEVELS):
        texture = cv2.resize(texture, (side, side), interpolation=cv2.INTER_AREA)
        stack[2 * (TEXTURE_SIZE - side) * TEXTURE_SIZE :][: side * side] = texture.reshape(-1, 3) @ (
            1 << CHANNEL_BITS * np.arange(3)
        )
    return stack
