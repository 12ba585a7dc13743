"""Depth from motion: a sweep of planes over keyframes, and semi-global matching, at half the image's size."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.camera import Camera
from jmod2.perception.stereo.sgm import aggregate_costs
from jmod2.perception.stereo.zncc_cost import MARGIN, PLANES, UNIT, SweepBuffers, describe_windows, sweep_planes
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import vectorised

MAX_COST = 0.7
OUT_OF_VIEW_PENALTY = 0.2  # by which a plane out of view costs more than the best in view
MAX_OUT_OF_VIEW_COST = 0.42  # the most that it costs
MIN_COST_WEIGHT = 0.2  # weight of the lower of two keyframes' costs against their mean, since the other may be occluded
_F = np.float32
_I = np.int16
_U = np.uint32


class WarpedKeyframe(NamedTuple):
    """A keyframe rotated to the current frame's orientation, with a margin, and NaN outside its view."""

    image: Array
    baseline: Array  # from the keyframe to the current frame, in the current optical frame


class PlaneSpacing(NamedTuple):
    """Plane k lies at the inverse depth `knee * (exp(k * step) - 1)`."""

    knee: float  # 1/m
    step: float

    @classmethod
    def from_median(cls, inverse_depth: float) -> "PlaneSpacing":
        """From infinity to well inside a scene with that median `inverse_depth`, and densest around it."""
        knee = 0.7 * inverse_depth
        return cls(knee, math.log(1 + max(5 * inverse_depth, 1.0) / knee) / (PLANES - 1))

    def to_inverse_depth(self, index: Array) -> Array:
        return np.asarray(self.knee * (np.exp(self.step * index) - 1))

    def to_index(self, inverse_depth: Array) -> Array:
        return np.asarray(np.log(1 + inverse_depth / self.knee) / self.step)


class CostVolume(NamedTuple):
    """The matching costs of one frame against each of its keyframes, before aggregation."""

    camera: Camera
    spacing: PlaneSpacing
    keyframes: list[WarpedKeyframe]
    costs: Array  # keyframes×H/2×planes×W/2; valid until the next sweep

    def find_covered_cells(self) -> Array:
        """Which cells of 4×4 pixels a keyframe has in view."""
        return np.asarray((self.costs[:, ::2, 0, ::2] >= 0).any(axis=0))


class StereoMatch(NamedTuple):
    """For each pixel, the best inverse depth and the evidence for it."""

    inverse_depth: Array
    cost: Array
    margin: Array  # by which it beats the planes over 25 % away
    contrast: Array  # by which it beats the worst plane in view; a smooth gradient matches on all
    texture: Array  # variance of the grey values
    gain: Array  # pixels that it moves for a unit of inverse depth; 0 if no keyframe sees it

    @classmethod
    def create_empty(cls, camera: Camera) -> "StereoMatch":
        return cls(*np.zeros((6, camera.height, camera.width), np.float32))


@vectorised
def _combine_costs(costs: Array, expected: Array, prior_weight: float) -> tuple[Array, Array]:
    """The cost over one or two keyframes, and the worst in view. `expected` is the plane of each pixel's prior."""
    count, height, _, width = costs.shape
    volume = np.empty((PLANES, height, width), _I)
    max_costs = np.zeros((height, width), _I)
    out_of_view_costs = np.empty((count, width), _I)
    max_cost = _I(MAX_COST * UNIT)
    min_cost_weight = _I(64 * MIN_COST_WEIGHT + 0.5)
    prior = np.empty(width, _I)
    slope = _I(prior_weight * UNIT * 0.8)
    max_prior_distance = _I(10 * 16)
    for y in range(height):
        out_of_view_costs[:], highest = MAX_OUT_OF_VIEW_COST * UNIT, max_costs[y]
        for keyframe in range(count):
            min_cost = out_of_view_costs[keyframe]
            for plane in range(PLANES):
                row = costs[keyframe, y, plane]
                for x in range(width):
                    min_cost[x] = min(
                        min_cost[x], _I(row[x] + _I(OUT_OF_VIEW_PENALTY * UNIT)) if row[x] >= 0 else max_cost
                    )
                    highest[x] = max(highest[x], row[x])
        for x in range(width):
            prior[x] = _F(16) * min(expected[y, x], _F(PLANES - 1))
        h0 = out_of_view_costs[0]
        h1 = out_of_view_costs[-1]
        for plane in range(PLANES):
            out = volume[plane, y]
            first = costs[0, y, plane]
            second = costs[-1, y, plane]
            for x in range(width):
                a = first[x]
                b = second[x]
                c = h0[x]
                d = h1[x]
                a = min(a if a >= 0 else c, max_cost)
                b = min(b if b >= 0 else d, max_cost)
                prior_distance = min(abs(_I(16 * plane - prior[x])), max_prior_distance)
                out[x] = (_I(32 * (a + b) - min_cost_weight * abs(_I(a - b))) >> 6) + (_I(slope * prior_distance) >> 7)
    return volume, max_costs


@vectorised
def _find_winners(total: Array, exclusion_bounds: Array) -> Array:
    """Each pixel's best plane, its total, and the least total among the planes that `exclusion_bounds` gives for it."""
    _, height, width = total.shape
    result = np.full((3, height, width), 30000, _I)
    low = np.empty(width, _I)
    high = np.empty(width, _I)
    for y in range(height):
        best = result[0, y]
        min_cost = result[1, y]
        runner_up = result[2, y]
        for plane in range(PLANES):
            row = total[plane, y]
            index = _I(plane)
            for x in range(width):
                value = row[x]
                old = min_cost[x]
                best_plane = best[x]
                best[x], min_cost[x] = index if value < old else best_plane, min(old, value)
        for x in range(width):
            low[x], high[x] = exclusion_bounds[0, _U(best[x])], exclusion_bounds[1, _U(best[x])]
        for plane in range(PLANES):
            row = total[plane, y]
            index = _I(plane)
            for x in range(width):
                value = row[x]
                runner_up[x] = min(runner_up[x], value if (index <= low[x]) | (index >= high[x]) else _I(30000))
    return result


@vectorised
def _refine_winners(
    total: Array,
    volume: Array,
    costs: Array,
    plane_inverse_depths: Array,
    intrinsics: Array,
    baselines: Array,
    structure_tensor: Array,
) -> Array:
    """The winning plane to a fraction of a step, with its cost, margin and gain."""
    _, height, width = total.shape
    exclusion_bounds = np.empty((2, PLANES), _I)
    for index in range(PLANES):
        farther_count = 0
        end_index = 0
        for other in plane_inverse_depths:
            farther_count += other < plane_inverse_depths[index] / 1.25
            end_index += other < plane_inverse_depths[index] * 1.25
        exclusion_bounds[0, index] = min(farther_count - 1, index - 2)
        exclusion_bounds[1, index] = max(end_index, index + 2)
    winners = _find_winners(total, exclusion_bounds)
    result = np.zeros((4, height, width), _F)
    winning_costs = np.empty((2, width), _F)
    for y in range(height):
        inverse_depth = result[0, y]
        cost = result[1, y]
        margin = result[2, y]
        gain = result[3, y]
        for x in range(width):
            plane = _U(winners[0, y, x])
            min_cost = winners[1, y, x]
            below = _U(max(int(plane), 1) - 1)
            above = _U(min(int(plane) + 1, PLANES - 1))
            before = _F(total[below, y, x] - min_cost)
            after = _F(total[above, y, x] - min_cost)
            shift = (before - after) / (_F(2) * (before + after) + _F(1e-6)) * _F(above - below == 2)
            inverse_depth[x] = plane_inverse_depths[plane] + abs(shift) * (
                plane_inverse_depths[above if shift > 0 else below] - plane_inverse_depths[plane]
            )
            cost[x], margin[x] = volume[plane, y, x] / _F(UNIT), _F(winners[2, y, x] - min_cost) / _F(4 * UNIT)
            winning_costs[0, x], winning_costs[1, x] = costs[0, y, plane, x], costs[-1, y, plane, x]
        for keyframe in range(len(baselines)):
            bx = baselines[keyframe, 0]
            by = baselines[keyframe, 1]
            bz = baselines[keyframe, 2]
            fx = intrinsics[0]
            cx = intrinsics[2]
            dv = by - (_F(y) - intrinsics[3]) / intrinsics[1] * bz
            keyframe_costs = winning_costs[keyframe]
            xx = structure_tensor[0, y]
            xy = structure_tensor[1, y]
            yy = structure_tensor[2, y]
            for x in range(width):
                # Only motion across the edges shows. A pole dead ahead slides along itself, however near it is.
                du = bx - (_F(x) - cx) / fx * bz
                squared_flow = min(du * du * xx[x] + _F(2) * du * dv * xy[x] + dv * dv * yy[x], du * du + dv * dv)
                sensitivity = (
                    _F(2) * fx * np.sqrt(max(squared_flow, _F(0))) / (_F(1) + inverse_depth[x] * max(bz, _F(0)))
                )
                gain[x] = max(
                    gain[x], sensitivity * _F((keyframe_costs[x] >= 0) & (keyframe_costs[x] < _F(MAX_COST * UNIT)))
                )
    return result


class PlaneSweepStereo:
    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        half = camera.with_size(camera.width // 2, camera.height // 2)
        self._intrinsics = np.array([half.fx, half.fy, half.cx, half.cy], _F)
        self._costs = np.empty((2, half.height, PLANES, half.width), _I)
        self._scratch = SweepBuffers.allocate_for_width(camera.width)

    def get_cost_volume(self, keyframes: list[WarpedKeyframe], spacing: PlaneSpacing) -> CostVolume:
        """The costs of the last `match_frame`, which must have had these arguments unless `keyframes` is empty."""
        return CostVolume(self._camera, spacing, keyframes, self._costs[: len(keyframes)])

    def match_frame(
        self,
        grey: Array,
        half: Array,
        keyframes: list[WarpedKeyframe],
        spacing: PlaneSpacing,
        prior: Array,
        prior_weight: float,
    ) -> StereoMatch:
        camera = self._camera
        plane_inverse_depths = spacing.to_inverse_depth(np.arange(PLANES))
        costs = self._costs[: len(keyframes)]
        image, windows, structure_tensor = describe_windows(
            cv2.copyMakeBorder(grey, 1, 1, 1, 1, cv2.BORDER_REFLECT_101).astype(_F)
        )
        for pair, out in zip(keyframes, costs, strict=True):
            x, y, z = pair.baseline.tolist()
            scale = 1 / (plane_inverse_depths * z + (1 + 1e-9))
            right = scale * (camera.fx * x * plane_inverse_depths - camera.cx) + (camera.cx + MARGIN)
            down = scale * (camera.fy * y * plane_inverse_depths - camera.cy) + (camera.cy + MARGIN)
            sweep_planes(image, windows, pair.image, (scale, right, down), out, self._scratch)
        volume, max_costs = _combine_costs(costs, spacing.to_index(prior), prior_weight)
        total = aggregate_costs(volume, half)
        baselines = np.array([pair.baseline for pair in keyframes], _F)
        inverse_depth, cost, margin, gain = _refine_winners(
            total, volume, costs, plane_inverse_depths.astype(_F), self._intrinsics, baselines, structure_tensor
        )
        return StereoMatch(
            inverse_depth, cost, margin, max_costs / _F(UNIT) - cost, windows[:, 2] * windows[:, 0], gain
        )
