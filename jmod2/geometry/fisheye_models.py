"""Conversion of the unified, extended unified and double sphere camera models to the equidistant one."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jmod2.geometry.camera import Camera
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

MAX_FIT_ANGLE = math.radians(75)  # from the optical axis; the rectifier's corners lie within it
MAX_FIT_ERROR = 0.004  # rad, RMS; under a pixel of the rectified image
ANGLE_COUNT = 40
AZIMUTH_COUNT = 16
ODD_POWERS = np.array([1, 3, 5, 7, 9])


def _fit_equidistant(pinhole: Camera, compute_denominator: Callable[[Array, Array], Array]) -> Camera:
    """The source model projects the unit ray (x, y, z) as `pinhole` projects (x, y, denominator(sin θ, cos θ))."""
    angles, azimuths = np.meshgrid(
        np.linspace(0, MAX_FIT_ANGLE, ANGLE_COUNT)[1:], np.arange(AZIMUTH_COUNT) * math.tau / AZIMUTH_COUNT
    )
    sines = np.sin(angles)
    directions = np.stack([np.cos(azimuths), np.sin(azimuths)], axis=-1)
    denominators = compute_denominator(sines, np.cos(angles))
    pixels = pinhole.project_points(np.dstack([directions * sines[..., None], denominators]))
    is_inside = (denominators > 0) & ((pixels >= 0) & (pixels < pinhole.size)).all(axis=-1)
    # A distortion polynomial may fold back into the image beyond its border.
    is_inside = np.logical_and.accumulate(is_inside, axis=1)
    plane = ((pixels - (pinhole.cx, pinhole.cy)) / (pinhole.fx, pinhole.fy))[is_inside]
    basis = angles[is_inside][:, None] ** ODD_POWERS
    coefficients = np.linalg.lstsq(basis, np.linalg.norm(plane, axis=1), rcond=None)[0]
    scale = float(coefficients[0])
    residuals = plane - directions[is_inside] * (basis @ coefficients)[:, None]
    if not (scale > 0 and np.sqrt(np.mean(np.sum(residuals**2, axis=1))) < MAX_FIT_ERROR * scale):
        raise InputError("The equidistant model does not fit this lens. Calibrate it as pinhole-equi.")
    distortion = tuple(coefficients[1:] / scale)
    return replace(pinhole, fx=pinhole.fx * scale, fy=pinhole.fy * scale, distortion=distortion, model="equidistant")


def convert_unified(pinhole: Camera, xi: float) -> Camera:
    """Mei and Rives's model: Kalibr's `omni`, and VINS's `MEI`."""
    return _fit_equidistant(pinhole, lambda _, cosines: cosines + xi)


def convert_extended_unified(pinhole: Camera, alpha: float, beta: float) -> Camera:
    return _fit_equidistant(
        pinhole, lambda sines, cosines: alpha * np.sqrt(beta * sines**2 + cosines**2) + (1 - alpha) * cosines
    )


def convert_double_sphere(pinhole: Camera, xi: float, alpha: float) -> Camera:
    return _fit_equidistant(
        pinhole, lambda sines, cosines: alpha * np.hypot(sines, cosines + xi) + (1 - alpha) * (cosines + xi)
    )
