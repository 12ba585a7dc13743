"""Bends a path away from a high risk of collision.

Slowing down does not help against a twig that leaves the side of the view before it is ranged.
"""

import numpy as np

from jmod2_planner.common.arrays import Points, Polyline
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.polyline import compute_arc_lengths

RISK_RADIUS = 0.6  # m around the path
DEFLECTION_LENGTH = 3.5  # m along the path, beyond which the next frames resolve most risks
MAX_DEFLECTION = 0.45  # m
SMOOTHING_LENGTH = 0.8  # m; the standard deviation along the path
RAMP_LENGTH = 1.0  # m from the path's start and from its end
HALF_WEIGHT_COUNT = 2.0  # of risk points that give half of the deflection


def limit_altitudes(path: Polyline, displaced: Polyline, constraints: PathConstraints) -> Polyline:
    """`displaced` with no vertex farther beyond the altitude bounds than it is in `path`."""
    bounded = constraints.band.clip_points(displaced)[:, 2].clip(constraints.lower[2], constraints.upper[2])
    limited = displaced.copy()
    limited[:, 2] = displaced[:, 2].clip(np.minimum(path[:, 2], bounded), np.maximum(path[:, 2], bounded))
    return limited


def deflect_path(path: Polyline, risk_points: Points) -> Polyline:
    """`path` with its vertices moved sideways and up, away from `risk_points`. Points on opposite sides cancel."""
    arc_lengths = compute_arc_lengths(path)
    count = int(np.searchsorted(arc_lengths, DEFLECTION_LENGTH))
    if count < 2:
        return path
    differences = path[:count, None] - risk_points
    indices = np.einsum("ijk,ijk->ij", differences, differences).argmin(axis=0)
    offsets = path[indices] - risk_points
    tangents = np.gradient(path, axis=0)[indices]
    offsets -= tangents * (np.sum(offsets * tangents, axis=1) / (np.sum(tangents**2, axis=1) + 1e-12))[:, None]
    directions = offsets / (np.linalg.norm(offsets, axis=1, keepdims=True) + 0.1 * RISK_RADIUS)
    weights = np.exp(-0.5 * ((arc_lengths[:, None] - arc_lengths[indices]) / SMOOTHING_LENGTH) ** 2)
    deflections = MAX_DEFLECTION * (weights @ directions) / (weights.sum(axis=1, keepdims=True) + HALF_WEIGHT_COUNT)
    # A cable is seen poorly on a descent, and a van may be driving out of view below.
    deflections[:, 2] = np.maximum(deflections[:, 2], 0)
    ramp = np.minimum(np.minimum(arc_lengths, arc_lengths[-1] - arc_lengths) / RAMP_LENGTH, 1)
    return np.asarray(path + ramp[:, None] * deflections)
