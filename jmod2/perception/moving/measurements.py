"""From detections to measurements for the tracker, each with the evidence that its object moves."""

import math
from typing import NamedTuple

import numpy as np

from jmod2.geometry.array_types import Pose, Position
from jmod2.perception.moving.detector import DetectionFrame
from jmod2.perception.multi_object_tracker import Measurement, Track
from jmod2_planner.common.arrays import Array, norm
from jmod2_planner.common.jit import kernel

# Standard deviations.
RANGE_STD_RATIO = 0.05  # of the range, from the ground plane
CONTACT_STD = 0.008  # rad, of the direction to the ground contact
NO_CONTACT_RANGE_STD_RATIO = 0.5
MIN_POSITION_STD = 0.15  # m
POSITION_STD_PER_WIDTH = 0.15
TRUNCATED_POSITION_STD = 0.7  # m more across the view, since the centre of a part is not the whole's
ATTITUDE_STD = 0.002  # rad between two frames
MIN_RADIAL_SPEED_STD = 0.6  # m/s
MIN_LATERAL_SPEED_STD = 0.2  # m/s
VERTICAL_SPEED_STD = 0.1  # m/s
# A static surface at another range seems to move against the camera, at this multiple of the camera's velocity.
MIN_STATIC_FACTOR = -0.25
MAX_STATIC_FACTOR = 3.0  # for one that overhangs the ground that it seems to touch
# Little that overhangs has the outline of a person, and only that tells one who comes head-on from a nearer post.
MAX_PERSON_STATIC_FACTOR = 0.12
PERSON_EVIDENCE = 0.8
# The log-likelihood ratio for motion is the sum of these ramps: two arguments, and the value at each.
NETWORK_EVIDENCE = math.log(0.008), math.log(0.8), -2.2, 2.5  # of the log of the network's moving probability
VELOCITY_EVIDENCE = 0.0, 6.0, -1.0, 1.7  # of the Mahalanobis distance from the velocities of static surfaces
COST_EVIDENCE = 0.0, 1.0, -0.7, 1.7  # of the log of the static alignment's cost over the best
HEIGHT_EVIDENCE = 3.0, 3.9, 0.4, -2.0  # of the height [m]; trees and buildings are tall
LOW_HEIGHT_EVIDENCE = 0.6, 1.2, -2.0, 0.0  # of the same; the mask takes some shadows for low obstacles
NO_CONTACT_EVIDENCE = -0.7
TRACK_EVIDENCE = 2.0, 4.0, 0.0, 1.5  # of that distance for a track's velocity, which includes the change of its range
MIN_COST = 1.0  # grey levels that are added to both costs
MIN_RANGE = 1.0  # m; a nearer detection is nearly always an error of the depth map
BEARING_MARGIN = 0.4  # m beside a known box
# The factors by which a known box may correct the depth map. With a small one, anything moves with the camera.
MIN_RANGE_SCALE = 0.6
MAX_RANGE_SCALE = 4.0


class ObjectMeasurement(NamedTuple):
    """Vectors are in the world frame. The position is the centre of the footprint."""

    measurement: Measurement
    half_extents: Array  # m, of the footprint
    height: float  # m
    lateral_axis: Array
    evidence: float
    is_person: bool  # whether it has the outline of one
    has_contact: bool
    is_complete: bool  # whether its foot and both its sides are in view


@kernel
def _interpolate_evidence(value: float, function: tuple[float, float, float, float]) -> float:
    low, high, low_evidence, high_evidence = function
    return low_evidence + (high_evidence - low_evidence) * min(max((value - low) / (high - low), 0.0), 1.0)


@kernel
def _compute_static_distance(
    velocity: Array, covariance: Array, camera_x: float, camera_y: float, is_person: bool
) -> float:
    """The Mahalanobis distance of a level `velocity` from those that a static surface can seem to have."""
    # Both velocities are whitened, so that the distance is Euclidean.
    slope = covariance[0, 1] / covariance[0, 0]
    x_std = math.sqrt(covariance[0, 0])
    y_std = math.sqrt(covariance[1, 1] - slope * covariance[0, 1])
    x = velocity[0] / x_std
    y = (velocity[1] - slope * velocity[0]) / y_std
    camera_y = (camera_y - slope * camera_x) / y_std
    camera_x = camera_x / x_std
    factor = -(x * camera_x + y * camera_y) / (camera_x**2 + camera_y**2 + 1e-9)
    factor = min(max(factor, MIN_STATIC_FACTOR), MAX_PERSON_STATIC_FACTOR if is_person else MAX_STATIC_FACTOR)
    return math.hypot(x + factor * camera_x, y + factor * camera_y)


@kernel
def _assess_motion(detections: Array, forward_speed: float, left_speed: float, interval: float) -> Array:
    """The evidence of each detection. Its covariance gains the errors that alignment does not model."""
    evidence = np.empty(len(detections))
    for index in range(len(detections)):
        detection = detections[index]
        covariance = detection.covariance
        covariance[0, 0] += MIN_RADIAL_SPEED_STD**2
        covariance[1, 1] += MIN_LATERAL_SPEED_STD**2 + (ATTITUDE_STD * detection.range / interval) ** 2
        cosine = math.cos(detection.azimuth)
        sine = math.sin(detection.azimuth)
        camera_radial = cosine * forward_speed + sine * left_speed
        camera_lateral = cosine * left_speed - sine * forward_speed
        is_person = detection.is_person
        distance = _compute_static_distance(detection.velocity, covariance, camera_radial, camera_lateral, is_person)
        cost_ratio = (detection.static_cost + MIN_COST) / (detection.cost + MIN_COST)
        evidence[index] = (
            _interpolate_evidence(math.log(detection.moving_probability + 1e-9), NETWORK_EVIDENCE)
            + _interpolate_evidence(distance, VELOCITY_EVIDENCE)
            + _interpolate_evidence(math.log(cost_ratio), COST_EVIDENCE)
            + _interpolate_evidence(detection.height, HEIGHT_EVIDENCE)
            + _interpolate_evidence(detection.height, LOW_HEIGHT_EVIDENCE)
            + (0.0 if detection.has_contact else NO_CONTACT_EVIDENCE)
            + PERSON_EVIDENCE * is_person
        )
    return evidence


class MeasurementFrame:
    """One frame's detections. `evidence` holds the log-likelihood ratio that each moves."""

    def __init__(self, frame: DetectionFrame, pose: Pose) -> None:
        self._detections = frame.detections[frame.detections["range"] > MIN_RANGE]
        self._axes = frame.ground.axes @ pose[:3, :3].T
        self._camera_height = frame.ground.height
        self._origin = pose[:3, 3] - frame.ground.height * self._axes[2]
        forward_speed, left_speed = (self._axes[:2] @ frame.camera_velocity).tolist()
        self._camera_velocity = forward_speed * self._axes[0] + left_speed * self._axes[1]
        self.evidence: list[float] = _assess_motion(
            self._detections, forward_speed, left_speed, frame.interval
        ).tolist()
        self.camera_speed = math.hypot(forward_speed, left_speed)

    def assess_track(self, track: Track, is_person: bool) -> float:
        """The evidence that a track's filtered velocity adds to its detection's."""
        axes = self._axes[:2]
        covariance = axes @ track.covariance[3:, 3:] @ axes.T
        camera_x, camera_y = (axes @ self._camera_velocity).tolist()
        distance = _compute_static_distance(axes @ track.velocity, covariance, camera_x, camera_y, is_person)
        return _interpolate_evidence(distance, TRACK_EVIDENCE)

    def make_measurements(self, known_boxes: list[tuple[Position, Array]]) -> list[ObjectMeasurement]:
        """`known_boxes` are centres and half extents. One gives its range to a detection whose foot is out of view."""
        detections = self._detections
        count = len(detections)
        cosines = np.cos(detections["azimuth"])
        sines = np.sin(detections["azimuth"])
        # For each detection, its radial and its lateral axis.
        local_axes = np.array([(cosines, sines), (-sines, cosines)]).transpose(2, 0, 1) @ self._axes[:2]
        corners = detections["footprint"] @ self._axes[:2]
        lower = corners.min(axis=1)
        upper = corners.max(axis=1)
        has_contact = detections["has_contact"]
        scales = np.ones((count, 1))
        for index in np.flatnonzero(~has_contact):
            scales[index] = self._find_range_scale(local_axes[index], (lower[index] + upper[index]) / 2, known_boxes)
        offsets = scales * (lower + upper) / 2
        relative_velocities = scales * ((detections["velocity"][:, None] @ local_axes)[:, 0] - self._camera_velocity)
        contact_ratios = RANGE_STD_RATIO + CONTACT_STD * detections["range"] / self._camera_height
        # An error of the range scales both the position and the velocity, relative to the camera.
        range_errors = np.hstack([offsets, relative_velocities])
        range_errors *= np.where(has_contact, contact_ratios, NO_CONTACT_RANGE_STD_RATIO)[:, None]
        position_stds = MIN_POSITION_STD + POSITION_STD_PER_WIDTH * detections["width"]
        position_stds += TRUNCATED_POSITION_STD * detections["is_truncated"]
        covariances = range_errors[:, :, None] * range_errors[:, None]
        covariances[:, :3, :3] += position_stds[:, None, None] ** 2 * np.eye(3)
        covariances[:, 3:, 3:] += (
            scales[..., None] ** 2 * local_axes.transpose(0, 2, 1) @ detections["covariance"] @ local_axes
        )
        covariances[:, 3:, 3:] += VERTICAL_SPEED_STD**2 * np.outer(self._axes[2], self._axes[2])
        positions = self._origin + offsets
        velocities = self._camera_velocity + relative_velocities
        half_extents = scales * (upper - lower) / 2
        return [
            ObjectMeasurement(
                Measurement(positions[index], covariances[index], "", velocities[index]),
                half_extents[index],
                height,
                local_axes[index, 1],
                self.evidence[index],
                is_person,
                is_grounded,
                is_grounded and not is_truncated,
            )
            for index, (is_person, height, is_grounded, is_truncated) in enumerate(
                detections[["is_person", "height", "has_contact", "is_truncated"]].tolist()
            )
        ]

    def _find_range_scale(
        self, local_axes: Array, offset: Position, known_boxes: list[tuple[Position, Array]]
    ) -> float:
        """The factor that moves `offset` to the range of the nearest box in its direction, or 1."""
        distances = []
        for centre, half_extents in known_boxes:
            distance, lateral_offset = (local_axes @ (centre - self._origin)).tolist()
            if distance > 0 and abs(lateral_offset) < half_extents @ np.abs(local_axes[1]) + BEARING_MARGIN:
                distances.append(distance)
        scale = min(distances) / norm(offset) if distances else 1.0
        return scale if MIN_RANGE_SCALE < scale < MAX_RANGE_SCALE else 1.0
