"""Follows people through occlusions, by fitting their silhouettes jointly around the Kalman filter's predictions."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from jmod2.geometry.array_types import Mask
from jmod2.geometry.camera import Camera
from jmod2.object_positioning.background import Subtraction
from jmod2.object_positioning.ground import GroundPlane
from jmod2.object_positioning.pedestrian_detection import PedestrianDetection, detect_pedestrians, find_rectangles
from jmod2.object_positioning.silhouettes import (
    EMPTY_TEMPLATE,
    MIN_ROW_SIZE,
    MISS_SCORE,
    ROW_COUNT,
    UNEXPLAINED,
    Foreground,
    Projection,
    back_project,
    compute_cell_axes,
    compute_corners,
    compute_distances,
    compute_row_size,
    draw_silhouette,
    find_body_end,
    sample_cells,
    score_placements,
)
from jmod2.perception.multi_object_tracker import Measurement, MultiObjectTracker, Track
from jmod2_planner.common.arrays import Array, norm

SEARCH_RADIUS = 5  # steps
SEARCH_STEP = 0.6  # rows of cells
NEIGHBOUR_DISTANCE = 1.2  # heights between the feet of two people in the image, within which they may overlap
GAIN_WEIGHT = 40.0  # the log-likelihood of a gain of 1
FIT_STD = 0.5  # rows of cells, for a gain of 1
MIN_POSITION_STD = 0.01  # m
MIN_TRACKING_GAIN = 0.15  # for each unit of coverage, so that a track cannot live on the foreground of another
MIN_CONFIDENT_GAIN = 0.3  # with less, a detection nearby may take the track over
MIN_COVERAGE = 0.2  # of a silhouette's cells in view by foreground, for the person to be reported
MIN_IN_VIEW = 0.3  # of a silhouette's cells; with fewer the person has left
TEMPLATE_RATE = 0.1  # for each frame
MIN_ALIGNMENT_GAIN = 0.6
ALIGNMENT_RATE = 0.25  # for each frame
FEET_SEARCH = 5, -1  # the first row, and the direction
HEAD_SEARCH = 11, 1
HEIGHT_LIMITS = 1.4, 2.2  # m; outside them a part of the body is hidden, or a shadow is attached
OCCLUDER_RATE = 0.2  # for each frame in which a silhouette covers the pixel
INTERIOR_MARGIN = -0.5  # cells
DETECTION_MARGIN = 0.7  # cells around a silhouette in which no other person is detected
BODY_MARGIN = 1.5  # cells around a silhouette, for limbs and bags
INITIAL_SHAPE_VOTES = 2
COASTING_TIME_CONSTANT = 0.7  # s in which the velocity of an unobserved person decays
MAX_COASTING_TIME = 4.0  # s; after it only a detection continues the track
REACQUISITION_GATE = 12.0  # squared Mahalanobis distance
REACQUISITION_COVARIANCE = 0.3**2 * np.eye(3)  # m²
MAX_REACQUISITION_DISTANCE = 3.0  # m
MIN_APPEARANCE_RATIO = 0.8  # of a detection's gain with a track's template, to its gain without one
APPEARANCE_WEIGHT = 10.0  # the log-likelihood of an appearance ratio of 1
_SEARCH_STEPS = slice(-SEARCH_RADIUS, SEARCH_RADIUS + 1)
_SEARCH_OFFSETS = np.mgrid[_SEARCH_STEPS, _SEARCH_STEPS, :1].reshape(3, -1).T.copy()
_LATERAL_OFFSETS = np.linspace(-1, 1, 5)  # cells


@dataclass(eq=False)
class Pedestrian:
    track: Track  # of the feet, in the optical frame
    placement: Array  # as `silhouettes` defines it
    template: Array
    is_visible: bool = True
    shape_votes: int = INITIAL_SHAPE_VOTES  # one more for each frame outside a rectangular region, else one fewer

    @property
    def height(self) -> float:
        return float(self.placement[2])


def _compute_posterior_mean(placements: Array, log_posterior: Array) -> Array:
    weights = np.exp(log_posterior - log_posterior.max())
    return np.asarray(weights @ placements / weights.sum())


class PedestrianTracker:
    """Its tracks are among those of `tracker`, so an object with `label` keeps its ID once it is seen as a person."""

    def __init__(self, camera: Camera, ground: GroundPlane, tracker: MultiObjectTracker, label: str) -> None:
        self.projection = Projection(camera.fx, camera.fy, camera.cx, camera.cy, ground.coefficients)
        self.pedestrians: list[Pedestrian] = []
        self._camera = camera
        self._tracker = tracker
        self._label = label
        self._miss_scores = np.full(camera.size[::-1], MISS_SCORE, np.float32)

    def update_pedestrians(self, subtraction: Subtraction, stamp: float, interval: float) -> list[Pedestrian]:
        """Returns the visible ones. The tracks must have been predicted by `interval` [s] to `stamp` [s]."""
        self._foreground = Foreground(subtraction.colour, subtraction.changes.is_core, self._miss_scores)
        self._predict_placements()
        active = [person for person in self.pedestrians if stamp - person.track.measurement_stamp < MAX_COASTING_TIME]
        neighbours = {person: self._list_neighbours(person, active) for person in active}
        # Iterated conditional modes: whoever has neighbours is fitted again, once they have moved too.
        for person in active + [person for person in active if neighbours[person]]:
            self._fit_placement(person, neighbours[person])
        gains = {person.track.id: self._correct_track(person, neighbours[person], stamp) for person in active}
        is_rectangle = find_rectangles(subtraction.changes)
        self._release_rectangles(is_rectangle)
        explained = self._draw_people(self._list_visible(), DETECTION_MARGIN)
        for detection in detect_pedestrians(
            explained, self._foreground, self.projection, is_rectangle, subtraction.ghost_evidence
        ):
            reserved_ids = {track_id for track_id, gain in gains.items() if gain > MIN_CONFIDENT_GAIN}
            gains[self._add_detection(detection, reserved_ids, stamp)] = math.inf
        for person in self.pedestrians:
            if not gains.get(person.track.id):
                person.track.velocity[:] *= math.exp(-interval / COASTING_TIME_CONSTANT)
        self._learn_occluders()
        return self._list_visible()

    def draw_mask(self) -> Mask:
        """The pixels that the visible people account for."""
        return self._draw_people(self._list_visible(), BODY_MARGIN) > UNEXPLAINED

    def _list_visible(self) -> list[Pedestrian]:
        return [person for person in self.pedestrians if person.is_visible]

    def _list_neighbours(self, person: Pedestrian, people: list[Pedestrian]) -> list[Pedestrian]:
        max_distance = NEIGHBOUR_DISTANCE * ROW_COUNT * compute_row_size(self.projection, person.placement)
        feet = person.placement[:2].tolist()
        return [
            other for other in people if other is not person and math.dist(other.placement[:2], feet) < max_distance
        ]

    def _draw_people(self, people: list[Pedestrian], margin: float = 0.0) -> Array:
        explained = np.full(self._miss_scores.shape, UNEXPLAINED, np.float32)
        for person in people:
            draw_silhouette(explained, self._foreground, self.projection, person.placement, person.template, margin)
        return explained

    def _score_placements(self, explained: Array, placements: Array, template: Array) -> Array:
        return score_placements(explained, self._foreground, self.projection, placements, template)

    def _make_measurement(self, placement: Array, gain: float) -> Measurement:
        std = FIT_STD * compute_row_size(self.projection, placement) / math.sqrt(gain)
        x, y, _ = placement.tolist()
        points = np.array([back_project(self.projection, *pixel) for pixel in ((x, y), (x + std, y), (x, y + std))])
        deviations = points[1:] - points[0]
        return Measurement(points[0], deviations.T @ deviations + MIN_POSITION_STD**2 * np.eye(3), self._label)

    def _predict_placements(self) -> None:
        track_ids = {track.id for track in self._tracker.tracks}
        self.pedestrians = [person for person in self.pedestrians if person.track.id in track_ids]
        for person in self.pedestrians:
            person.placement[:2] = self._camera.project_points(person.track.position)
            person.is_visible = False

    def _fit_placement(self, person: Pedestrian, neighbours: list[Pedestrian]) -> None:
        """Move `person` to the mean of its posterior, with the `neighbours` fixed."""
        step = SEARCH_STEP * compute_row_size(self.projection, person.placement)
        placements = person.placement + step * _SEARCH_OFFSETS
        gains = self._score_placements(self._draw_people(neighbours), placements, person.template)
        covariance = person.track.covariance[:3, :3] + self._make_measurement(person.placement, 1).covariance
        distances = compute_distances(self.projection, placements, person.track.position, np.linalg.inv(covariance))
        person.placement = _compute_posterior_mean(placements, GAIN_WEIGHT * gains - distances / 2)

    def _align_placement(self, placement: Array, explained: Array) -> Array:
        """`placement` fitted to the mask alone, since a template keeps the offset that it was learnt with."""
        row_axis, column_axis = np.reshape(compute_cell_axes(self.projection, *placement.tolist()), (2, 2))
        placements = placement + np.outer(_LATERAL_OFFSETS, (*column_axis, 0))
        aligned = _compute_posterior_mean(
            placements, GAIN_WEIGHT * self._score_placements(explained, placements, EMPTY_TEMPLATE)
        )
        feet_row, head_row = (
            find_body_end(explained, self._foreground, self.projection, placement, *search)
            for search in (FEET_SEARCH, HEAD_SEARCH)
        )
        if math.isfinite(feet_row + head_row):
            feet = aligned + np.append(feet_row * row_axis, 0)
            length = (head_row - feet_row) * math.hypot(*row_axis)
            feet[2] *= length / max(ROW_COUNT * compute_row_size(self.projection, feet), 1e-9)
            aligned = feet if HEIGHT_LIMITS[0] < feet[2] < HEIGHT_LIMITS[1] else aligned
        return aligned

    def _correct_track(self, person: Pedestrian, neighbours: list[Pedestrian], stamp: float) -> float:
        """Returns the gain, or 0 if that is too low for a measurement. It deletes the track of one who has left."""
        explained = self._draw_people(neighbours)
        (gain,) = self._score_placements(explained, person.placement[None], person.template)
        if gain > MIN_ALIGNMENT_GAIN:
            person.placement += ALIGNMENT_RATE * (self._align_placement(person.placement, explained) - person.placement)
        sample, coverage, in_view = sample_cells(explained, self._foreground, self.projection, person.placement)
        if in_view < MIN_IN_VIEW or compute_row_size(self.projection, person.placement) < MIN_ROW_SIZE / 2:
            self._tracker.tracks = [track for track in self._tracker.tracks if track is not person.track]
            return 0.0
        person.is_visible = coverage > MIN_COVERAGE * in_view
        if gain <= MIN_TRACKING_GAIN * max(coverage, MIN_COVERAGE):
            return 0.0
        person.track.correct_state(self._make_measurement(person.placement, gain), stamp)
        rate = np.float32(max(TEMPLATE_RATE * min(gain, 1), 1 / person.track.measurement_count))
        blended = person.template + rate * (sample - person.template)
        person.template = np.where(np.isnan(blended), np.fmax(sample, person.template), blended)
        return float(gain)

    def _release_rectangles(self, is_rectangle: Mask) -> None:
        """One that is mostly seen as a rectangle was taken for a person by mistake. Its track goes on."""
        for person in self._list_visible():
            centre = compute_corners(self.projection, person.placement).mean(axis=0)
            column, row = centre.clip(0, np.subtract(self._camera.size, 1)).astype(int)
            person.shape_votes += -1 if is_rectangle[row, column] else 1
        self.pedestrians = [person for person in self.pedestrians if person.shape_votes > 0]

    def _compute_association_cost(
        self, track: Track, template: Array, detection: PedestrianDetection, measurement: Measurement
    ) -> float:
        """The negative log-likelihood that `detection` continues `track`. Infinite outside the gates."""
        offset = measurement.position - track.position
        if track.label != self._label or norm(offset) > MAX_REACQUISITION_DISTANCE:
            return math.inf
        covariance = track.covariance[:3, :3] + measurement.covariance + REACQUISITION_COVARIANCE
        distance = offset @ np.linalg.solve(covariance, offset)
        (gain,) = self._score_placements(detection.explained, detection.placement[None], template)
        if distance > REACQUISITION_GATE or gain < MIN_APPEARANCE_RATIO * detection.gain:
            return math.inf
        # The ground has two of the covariance's three dimensions.
        log_normalizer = np.linalg.slogdet(covariance)[1] / 3
        return float(distance / 2 + log_normalizer - APPEARANCE_WEIGHT * gain / detection.gain)

    def _add_detection(self, detection: PedestrianDetection, reserved_ids: set[int], stamp: float) -> int:
        """Continue the likeliest track outside `reserved_ids`, or start one. Returns its ID."""
        detection = detection._replace(placement=self._align_placement(detection.placement, detection.explained))
        measurement = self._make_measurement(detection.placement, detection.gain)
        templates = {person.track.id: person.template for person in self.pedestrians}
        tracks = [track for track in self._tracker.tracks if track.id not in reserved_ids]
        costs = [
            self._compute_association_cost(track, templates.get(track.id, EMPTY_TEMPLATE), detection, measurement)
            for track in tracks
        ]
        if min(costs, default=math.inf) < math.inf:
            track = tracks[int(np.argmin(costs))]
            track.covariance[:3, :3] += REACQUISITION_COVARIANCE
            track.correct_state(measurement, stamp)
        else:
            track = self._tracker.start_track(measurement)
        sample = sample_cells(detection.explained, self._foreground, self.projection, detection.placement)[0]
        self.pedestrians = [person for person in self.pedestrians if person.track is not track]
        self.pedestrians.append(Pedestrian(track, detection.placement, templates.get(track.id, sample)))
        return track.id

    def _learn_occluders(self) -> None:
        """A pixel that stays background within silhouettes shows a static occluder, so a miss there costs less."""
        is_covered = self._draw_people(self._list_visible(), INTERIOR_MARGIN) > UNEXPLAINED
        targets = self._foreground.mask * np.float32(MISS_SCORE)
        cv2.accumulateWeighted(targets, self._miss_scores, OCCLUDER_RATE, is_covered.view(np.uint8))
