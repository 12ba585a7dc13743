"""Robust Gauss-Newton on the Sampson error of tracked corners, with a Gaussian prior on the motion parameters."""

import math

import numpy as np

from jmod2.geometry.array_types import Intrinsics, Pixels
from jmod2.geometry.vectors import cross
from jmod2.perception.numerics import select_by_rank, solve_in_place
from jmod2.perception.stereo.motion_model import (
    CLOCK_OFFSET,
    DISTORTION,
    FOCAL_ERROR,
    PARAMETER_COUNT,
    READOUT_TIME,
    ROTATION,
    OdometryMotion,
    RelativeMotion,
    compute_ray_z,
    correct_motion,
    rotate_small_angle,
)
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import kernel, lean, vectorised

INITIAL_NOISE = 1.5  # px of tracking error
MIN_NOISE = 0.03  # px
MAD_TO_STDDEV = 1.48  # for Gaussian errors
MAX_ITERATIONS = 6
CONVERGENCE_ANGLE = math.radians(0.02)  # of a step's rotation
RESIDUAL = PARAMETER_COUNT  # the column after the Jacobian's


@vectorised
def build_normal_equations(
    motion: RelativeMotion,
    odometry: OdometryMotion,
    intrinsics: Intrinsics,
    pixels: Pixels,
    keyframe_pixels: Pixels,
    loss_width: float,
) -> tuple[Array, Array]:
    """Jᵀ W [J r] for the Sampson errors r, and their magnitudes [px]. W is Geman-McClure with `loss_width` [px].

    The clock offset's column of J has only its effect on the rotation, and not that on the baseline.
    """
    system = np.zeros((PARAMETER_COUNT, PARAMETER_COUNT + 1))
    errors = np.empty(len(pixels))
    row = np.empty(PARAMETER_COUNT + 1)
    fx, fy, cx, cy, height = intrinsics
    m = motion.rotation
    length = np.sqrt(motion.baseline[0] ** 2 + motion.baseline[1] ** 2 + motion.baseline[2] ** 2)
    angular_velocity = odometry.angular_velocity
    keyframe_angular_velocity = odometry.keyframe_angular_velocity
    direction = motion.baseline[0] / length, motion.baseline[1] / length, motion.baseline[2] / length
    for index in range(len(pixels)):
        row_phase = pixels[index, 1] / height - 0.5
        keyframe_row_phase = keyframe_pixels[index, 1] / height - 0.5
        x = (pixels[index, 0] - cx) / fx
        y = (pixels[index, 1] - cy) / fy
        squared_radius = x * x + y * y
        ray = rotate_small_angle(motion.shear, row_phase, x, y, compute_ray_z(motion.lens, x, y))
        x = (keyframe_pixels[index, 0] - cx) / fx
        y = (keyframe_pixels[index, 1] - cy) / fy
        z = compute_ray_z(motion.lens, x, y)
        keyframe_squared_radius = x * x + y * y
        x, y, z = (
            m[0, 0] * x + m[1, 0] * y + m[2, 0] * z,
            m[0, 1] * x + m[1, 1] * y + m[2, 1] * z,
            m[0, 2] * x + m[1, 2] * y + m[2, 2] * z,
        )
        keyframe_ray = rotate_small_angle(motion.keyframe_shear, keyframe_row_phase, x, y, z)
        epipolar_line = cross(direction, ray)
        keyframe_epipolar_line = cross(keyframe_ray, direction)
        ray_normal = cross(ray, keyframe_ray)
        sampson_scale = fx / np.sqrt(
            epipolar_line[0] ** 2
            + epipolar_line[1] ** 2
            + keyframe_epipolar_line[0] ** 2
            + keyframe_epipolar_line[1] ** 2
            + 1e-6
        )
        rotation_jacobian = cross(keyframe_ray, epipolar_line)
        shear_jacobian = cross(ray, keyframe_epipolar_line)
        direction_jacobian = cross(direction, ray_normal)
        row[CLOCK_OFFSET:] = 0
        for k in range(3):
            row[k] = rotation_jacobian[k]
            row[3 + k] = direction_jacobian[k]
            row[6 + k] = shear_jacobian[k] * row_phase
            row[CLOCK_OFFSET] += rotation_jacobian[k] * (keyframe_angular_velocity[k] - angular_velocity[k])
            row[READOUT_TIME] += (
                rotation_jacobian[k] * keyframe_row_phase * keyframe_angular_velocity[k]
                + shear_jacobian[k] * row_phase * angular_velocity[k]
            )
            row[RESIDUAL] += direction[k] * ray_normal[k]
        keyframe_z_jacobian = m[2, 0] * epipolar_line[0] + m[2, 1] * epipolar_line[1] + m[2, 2] * epipolar_line[2]
        row[FOCAL_ERROR] = keyframe_epipolar_line[2] + keyframe_z_jacobian
        row[DISTORTION] = keyframe_epipolar_line[2] * squared_radius + keyframe_z_jacobian * keyframe_squared_radius
        errors[index] = abs(row[RESIDUAL]) * sampson_scale
        weight = (sampson_scale / (1 + (errors[index] / loss_width) ** 2)) ** 2
        for i in range(PARAMETER_COUNT):
            for j in range(PARAMETER_COUNT + 1):
                system[i, j] += weight * row[i] * row[j]
    return system, errors


@lean
def _compute_robust_loss(errors: Array, loss_width: float) -> float:
    """The mean Geman-McClure loss, which approximates the fraction of `errors` above `loss_width`."""
    loss = 0.0
    for error in errors:
        loss += error**2 / (error**2 + loss_width**2)
    return loss / len(errors)


@lean
def _add_prior(system: Array, noise: float, parameters: Array, prior: Array, prior_information: Array) -> None:
    """Scale the normal equations by the tracking `noise` [px], and add those of the prior."""
    variance = (1.5 * noise) ** 2
    for i in range(PARAMETER_COUNT):
        system[i, RESIDUAL] /= variance
        for j in range(PARAMETER_COUNT):
            system[i, j] = system[i, j] / variance + prior_information[i, j]
            system[i, RESIDUAL] += prior_information[i, j] * (parameters[j] - prior[j])


@kernel
def run_gauss_newton(
    odometry: OdometryMotion,
    intrinsics: Intrinsics,
    pixels: Pixels,
    keyframe_pixels: Pixels,
    prior: Array,
    prior_information: Array,
) -> tuple[Array, Array, float, float]:
    """The parameters, their information matrix, the tracking noise [px], and the reduction of the robust loss."""
    parameters = prior.copy()
    noise = INITIAL_NOISE
    initial_errors = np.empty(0)
    for iteration in range(MAX_ITERATIONS):
        system, errors = build_normal_equations(
            correct_motion(odometry, parameters), odometry, intrinsics, pixels, keyframe_pixels, 3 * noise
        )
        min_converged_noise = noise / 2
        median = (select_by_rank(errors, (len(errors) - 1) // 2) + select_by_rank(errors, len(errors) // 2)) / 2
        noise = max(MAD_TO_STDDEV * median, noise / 2.5, MIN_NOISE)
        _add_prior(system, noise, parameters, prior, prior_information)
        information = system[:, :RESIDUAL].copy()
        solve_in_place(system)
        for index in range(PARAMETER_COUNT):
            parameters[index] -= system[index, RESIDUAL]
        initial_errors = initial_errors if iteration else errors
        x, y, z = system[ROTATION, RESIDUAL]
        if iteration > 1 and noise > min_converged_noise and max(abs(x), abs(y), abs(z)) < CONVERGENCE_ANGLE:
            break
    return (
        parameters,
        information,
        noise,
        _compute_robust_loss(initial_errors, 2 * noise) - _compute_robust_loss(errors, 2 * noise),
    )
