"""Completes the mapped pieces of cables to straight lines.

A cable is ranged only where its background gives it contrast. A search would lead through the holes between those
pieces, and around the end of the last one, which is only the end of the camera's view.
"""

import math
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Points, VoxelKeys
from jmod2_planner.mapping.cable_tracks import CableTrack, SpanAxis
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.overlay import ObstacleOverlay
from jmod2_planner.mapping.scan import FREE, OCCUPIED, MapUpdate
from jmod2_planner.mapping.voxel_hash import compute_centres, pack_keys

FIT_PERIOD = 0.25  # s
LIFETIME = 60.0  # s
MIN_TRACK_DURATION = 0.25  # s of observation, from which a track's points count as mapped
MAX_AXIS_CHANGE = math.radians(12)  # between two fits that agree
# These lengths are in voxels, so that they shrink with the map indoors.
HALF_LENGTH = 35  # of the fitted part of a span
HALF_WIDTH = 6
HALF_HEIGHT = 18
MIN_CABLE_LENGTH = 9  # that is mapped, in any number of pieces
MIN_SPAN_LENGTH = 15
MAX_AXIS_SLOPE = 0.2  # of the fitted lines to the span's axis
MAX_COLUMN_HEIGHT = 10  # occupied above each other; more are a pole or a tree
BRANCH_LENGTH = 4  # on each side of such a column
EXTENSION_LENGTH = 18  # beyond the span's outermost mapped voxels, also in space that the map labels free
EXTRAPOLATION_LENGTH = 100  # at most, in unknown space, unless the span has been seen to end
EXTRAPOLATION_RATIO = 2.0  # to the fitted length
EXTRAPOLATION_SPREAD = 0.4  # across the span for each voxel along it, within which an earlier fit is replaced
CONFLICT_DISTANCE = 15  # between two fits of one span
SAMPLE_SPACING = 0.7
_PROBE_OFFSETS = np.moveaxis(
    np.mgrid[-HALF_LENGTH : HALF_LENGTH + 1, -HALF_WIDTH : HALF_WIDTH + 1, -HALF_HEIGHT : HALF_HEIGHT + 1], 0, -1
)


class SpanFrame(NamedTuple):
    """Coordinates in voxels: along a span, across it and up."""

    origin: Array
    axes: Array  # as rows
    resolution: float

    @classmethod
    def from_axis(cls, axis: SpanAxis, resolution: float) -> "SpanFrame":
        x, y = axis.direction
        origin = (np.floor(axis.centre / resolution) + 0.5) * resolution
        return cls(origin, np.array([[x, y, 0], [-y, x, 0], [0, 0, 1]]), resolution)

    def to_world(self, offsets: Points) -> Points:
        return np.asarray(self.origin + offsets.reshape(-1, 3) @ (self.resolution * self.axes)).reshape(offsets.shape)

    def to_keys(self, offsets: Points) -> VoxelKeys:
        return pack_keys(np.floor(self.to_world(offsets).reshape(-1, 3) / self.resolution))

    def to_offsets(self, points: Points) -> Points:
        return np.asarray((points - self.origin) @ (self.axes.T / self.resolution))


class Span(NamedTuple):
    """Level, parallel lines in a `SpanFrame`."""

    slope: float  # across for each voxel along
    intercepts: Array
    heights: Array
    ends: Array  # along, of its outermost mapped voxels

    def compute_axis(self, frame: SpanFrame) -> SpanAxis:
        direction = np.array([1, self.slope]) @ frame.axes[:2, :2] / math.hypot(1, self.slope)
        return SpanAxis(frame.to_world(np.array([0, self.intercepts.mean(), 0])), direction)

    def sample_offsets(self, first: float, last: float) -> Points:
        """Stations×cables×3 offsets from `first` to `last` along the span."""
        stations = np.arange(first, last, math.copysign(SAMPLE_SPACING, last - first))[:, None]
        return np.stack(np.broadcast_arrays(stations, self.slope * stations + self.intercepts, self.heights), -1)


def _rasterise_points(frame: SpanFrame, points: Points) -> Array:
    """Which of `_PROBE_OFFSETS` hold one of `points`."""
    indices = np.rint(frame.to_offsets(points) - _PROBE_OFFSETS[0, 0, 0]).astype(np.intp)
    mask = np.zeros(_PROBE_OFFSETS.shape[:3], bool)
    mask[tuple(indices[((indices >= 0) & (indices < mask.shape)).all(axis=1)].T)] = True
    return mask


def fit_span(is_occupied: Array) -> Span | None:
    """The lines through the thin rows of `is_occupied`, which lies on `_PROBE_OFFSETS`."""
    side_view = is_occupied.any(axis=1)
    is_tall = side_view.sum(axis=1) > MAX_COLUMN_HEIGHT
    side_view[np.convolve(is_tall, np.ones(2 * BRANCH_LENGTH + 1, bool), "same")] = False
    lengths = np.pad(side_view.sum(axis=0), 1)
    is_cable = (lengths[1:-1] >= MIN_CABLE_LENGTH) & (lengths[1:-1] > lengths[:-2]) & (lengths[1:-1] >= lengths[2:])
    along, across, heights = _PROBE_OFFSETS[is_occupied & (side_view & is_cable)[:, None]].T
    if not len(along) or np.ptp(along) < MIN_SPAN_LENGTH:
        return None
    cable_heights = np.unique(heights)
    fit = np.linalg.lstsq(np.c_[along, heights[:, None] == cable_heights], across, rcond=None)[0]
    ends = np.array([along.min(), along.max()])
    return Span(fit[0], fit[1:], cable_heights, ends) if abs(fit[0]) < MAX_AXIS_SLOPE else None


class CableLayer:
    def __init__(self) -> None:
        self.span_stamp = -math.inf  # of the last fit that found cables
        self._fit_stamp = -math.inf
        self._clear_overlays()

    def _clear_overlays(self) -> None:
        self._axes: dict[float, SpanAxis] = {}  # of the fits, by their stamps
        self._lines = ObstacleOverlay()
        self._extrapolation = ObstacleOverlay(is_provisional=True)

    def apply_update(self, field: DistanceField, update: MapUpdate) -> None:
        """Call this after `update` was applied to `field` and to its speed zones."""
        if update.is_snapshot:
            self._clear_overlays()
        for overlay in (self._extrapolation, self._lines):
            overlay.cover_changes(field, update)
            overlay.remove_voxels(field, np.abs(update.stamp - overlay.stamps) > LIFETIME)
        track = field.speed_zones.cable_tracker.find_dominant_span()
        if track and abs(update.stamp - self._fit_stamp) > FIT_PERIOD:
            self._fit_stamp = update.stamp
            self._replace_span(field, track)

    def _remove_conflicting_spans(self, field: DistanceField, axis: SpanAxis) -> None:
        """An earlier fit that passes near `axis` in another direction or at another range was misranged."""
        self._axes = {stamp: old for stamp, old in self._axes.items() if abs(self._fit_stamp - stamp) < LIFETIME}
        for stamp, old in self._axes.items():
            offset = abs(old.compute_offsets(axis.centre[None])[1, 0]) / field.resolution
            is_parallel = abs(old.direction @ axis.direction) > math.cos(MAX_AXIS_CHANGE)
            if offset < CONFLICT_DISTANCE and not (is_parallel and offset < HALF_WIDTH):
                for overlay in (self._extrapolation, self._lines):
                    overlay.remove_voxels(field, overlay.stamps == stamp)
        self._axes[self._fit_stamp] = axis

    def _replace_span(self, field: DistanceField, track: CableTrack) -> None:
        frame = SpanFrame.from_axis(track.axis, field.resolution)
        is_occupied = field.query_labels(frame.to_world(_PROBE_OFFSETS)) == OCCUPIED
        for overlay in (self._lines, self._extrapolation):
            is_occupied[is_occupied] = ~np.isin(frame.to_keys(_PROBE_OFFSETS[is_occupied]), overlay.added_keys)
        if track.observed_duration >= MIN_TRACK_DURATION:
            is_occupied |= _rasterise_points(frame, track.points)
        if not (span := fit_span(is_occupied)):
            return
        self.span_stamp = self._fit_stamp
        self._remove_conflicting_spans(field, span.compute_axis(frame))
        first, last = span.ends + (-EXTENSION_LENGTH, EXTENSION_LENGTH)
        along, across, _ = frame.to_offsets(compute_centres(self._extrapolation.keys, field.resolution)).T
        is_replaced = np.abs(across) < HALF_WIDTH + EXTRAPOLATION_SPREAD * np.abs(along)
        self._extrapolation.remove_voxels(field, is_replaced & (np.abs(along) < EXTRAPOLATION_LENGTH))
        offsets = frame.to_offsets(compute_centres(self._lines.keys, field.resolution))
        is_replaced = (np.abs(offsets) <= _PROBE_OFFSETS[-1, -1, -1]).all(axis=1)
        self._lines.remove_voxels(field, is_replaced)
        length = min(EXTRAPOLATION_RATIO * np.ptp(span.ends), EXTRAPOLATION_LENGTH)
        for end, direction in zip((first, last), (-1, 1), strict=True):
            if not (field.query_labels(frame.to_world(span.sample_offsets(end, end + direction))) == FREE).all():
                offsets = span.sample_offsets(end, end + direction * length)
                self._extrapolation.add_voxels(field, frame.to_keys(offsets), self._fit_stamp)
        keys = frame.to_keys(span.sample_offsets(first, last))
        self._extrapolation.remove_voxels(field, np.isin(self._extrapolation.keys, keys))
        self._lines.add_voxels(field, keys, self._fit_stamp)
