"""The relative motion of two rolling-shutter frames, with parameters that correct odometry and the calibration."""

from typing import NamedTuple

import numpy as np

from jmod2.geometry.array_types import Intrinsics, Pixels
from jmod2.geometry.vectors import compute_rodrigues_matrix
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import inlined, kernel, lean, vectorised

# The layout of the parameter vector. The first three fields are rotation vectors [rad].
ROTATION = slice(0, 3)
DIRECTION = slice(3, 6)  # of the baseline
SHEAR = slice(6, 9)
CLOCK_OFFSET = 9  # s
READOUT_TIME = 10  # s
FOCAL_ERROR = 11  # relative
DISTORTION = 12  # the residual radial distortion, in the division model
PARAMETER_COUNT = 13
CALIBRATION = slice(CLOCK_OFFSET, PARAMETER_COUNT)  # the parameters that persist between frames
MAX_SQUARED_RADIUS = 4.0  # in normalised coordinates; the distortion is constant beyond it


class OdometryMotion(NamedTuple):
    """Odometry's motion between a keyframe and the current frame, in the current optical frame."""

    rotation: Array  # from this optical frame to the keyframe's
    translation: Array  # m from the keyframe to this frame
    velocity_difference: Array  # m/s: this frame's minus the keyframe's
    angular_velocity: Array
    keyframe_angular_velocity: Array


class RelativeMotion(NamedTuple):
    """The transform of rays from the current frame to the keyframe. Vectors are in the current optical frame."""

    rotation: Array  # from this optical frame to the keyframe's
    baseline: Array  # m from the keyframe to this frame
    shear: Array  # rolling shutter: the rotation vector between this frame's top and bottom rows
    keyframe_shear: Array
    lens: tuple[float, float]  # the focal length's error and the distortion


@kernel
def correct_motion(odometry: OdometryMotion, parameters: Array) -> RelativeMotion:
    rotation, translation, velocity_difference, angular_velocity, keyframe_angular_velocity = odometry
    clock_offset = parameters[CLOCK_OFFSET]
    readout_time = parameters[READOUT_TIME]
    rotation_correction = parameters[ROTATION] + clock_offset * (keyframe_angular_velocity - angular_velocity)
    direction_correction = parameters[DIRECTION] - clock_offset * angular_velocity
    inverse_correction = compute_rodrigues_matrix(
        -rotation_correction[0], -rotation_correction[1], -rotation_correction[2]
    )
    baseline_rotation = compute_rodrigues_matrix(
        direction_correction[0], direction_correction[1], direction_correction[2]
    )
    rotated = np.zeros((3, 3))
    baseline = np.zeros(3)
    for i, j in np.ndindex(3, 3):
        rotated[i, j] = (
            rotation[i, 0] * inverse_correction[0, j]
            + rotation[i, 1] * inverse_correction[1, j]
            + rotation[i, 2] * inverse_correction[2, j]
        )
        baseline[i] += baseline_rotation[i, j] * (translation[j] + clock_offset * velocity_difference[j])
    shear = readout_time * angular_velocity + parameters[SHEAR]
    lens = parameters[FOCAL_ERROR], parameters[DISTORTION]
    return RelativeMotion(rotated, baseline, shear, readout_time * keyframe_angular_velocity, lens)


@lean
def compute_ray_z(lens: tuple[float, float], x: float, y: float) -> float:
    """The z of the ray through the normalised image coordinates `x` and `y`. It is 1 for an exact calibration."""
    return 1 + lens[0] + lens[1] * min(x * x + y * y, MAX_SQUARED_RADIUS)


@inlined
def rotate_small_angle(
    rotation_vector: Array, factor: float, x: float, y: float, z: float
) -> tuple[float, float, float]:
    a = rotation_vector[0] * factor
    b = rotation_vector[1] * factor
    c = rotation_vector[2] * factor
    return x + b * z - c * y, y + c * x - a * z, z + a * y - b * x


@vectorised
def project_to_keyframe(motion: RelativeMotion, intrinsics: Intrinsics, pixels: Pixels, inverse_depths: Array) -> Array:
    """The keyframe's columns and rows, 2×N, of the `pixels` at `inverse_depths`."""
    result = np.empty((2, len(pixels)), np.float32)
    fx, fy, cx, cy, height = intrinsics
    m = motion.rotation
    b = motion.baseline
    for index in range(len(pixels)):
        u = pixels[index, 0]
        v = pixels[index, 1]
        pixel_inverse_depth = inverse_depths[index]
        x = (u - cx) / fx
        y = (v - cy) / fy
        ray_z = compute_ray_z(motion.lens, x, y)
        x, y, z = rotate_small_angle(motion.shear, v / height - 0.5, x / ray_z, y / ray_z, 1.0)
        x = x + pixel_inverse_depth * b[0]
        y = y + pixel_inverse_depth * b[1]
        z = z + pixel_inverse_depth * b[2]
        row = (m[1, 0] * x + m[1, 1] * y + m[1, 2] * z) / max(m[2, 0] * x + m[2, 1] * y + m[2, 2] * z, 0.1) * fy + cy
        x, y, z = rotate_small_angle(motion.keyframe_shear, 0.5 - row / height, x, y, z)
        keyframe_z = max(m[2, 0] * x + m[2, 1] * y + m[2, 2] * z, 1e-3)
        u = (m[0, 0] * x + m[0, 1] * y + m[0, 2] * z) / keyframe_z
        v = (m[1, 0] * x + m[1, 1] * y + m[1, 2] * z) / keyframe_z
        # One fixed-point iteration inverts the lens. It is exact for a pixel that keeps its radius.
        ray_z = compute_ray_z(motion.lens, u * ray_z, v * ray_z)
        result[0, index] = u * ray_z * fx + cx
        result[1, index] = v * ray_z * fy + cy
    return result
