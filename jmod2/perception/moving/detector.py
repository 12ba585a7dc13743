"""Detects the objects that stand on the ground, and measures each one's box and velocity."""

import math
from collections import deque
from typing import Any, NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import GreyImage, Pose, Position
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import invert_pose
from jmod2.geometry.vectors import Triple
from jmod2.perception.fusion import FusedDepth
from jmod2.perception.moving.alignment import ObjectPoints, align_object
from jmod2.perception.moving.ground_plane import GroundFrame, GroundPlaneEstimator
from jmod2.perception.moving.stixels import (
    Stixels,
    correct_contacts,
    extract_stixels,
    find_next_object,
    sample_bilinear,
)
from jmod2.perception.refiner_inputs import CELL_SIZE
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import kernel, tight

MAX_OBJECT_COUNT = 8  # the nearest
MIN_POINT_COUNT = 32  # on an object
MAX_POINT_COUNT = 128
POINTS_PER_STIXEL = 14
POINT_HEIGHTS = 0.35, 1.75  # m; above the shadow and the feet, and below the background of a person
GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples spread the points evenly in height.
MIN_INTERVAL = 0.14  # s between the two aligned frames
MAX_INTERVAL = 0.55  # s
HISTORY_INTERVAL = 0.03  # s; the least between the frames that are kept
MAX_THICKNESS = 2.0  # m that is assumed behind an object's nearest point; a narrower one is as thick as it is wide
MAX_DEPTH_PER_WIDTH = 2.5  # of an object's visible sides
MIN_SIDED_WIDTH = 0.7  # m; a narrower object shows no side
MAX_PERSON_WIDTH = 1.0  # m
PERSON_HEIGHTS = 1.2, 2.2  # m
GAIN_STRIDE = 12  # px
UNCLIPPED_GREYS = 10, 245


# One object. Vectors are in the frame's `GroundFrame`.
DETECTION = np.dtype(
    [
        ("footprint", "f8", (4, 2)),  # the corners of a quadrilateral on the ground [m]
        ("height", "f8"),  # m
        ("range", "f8"),  # m along the ground to its nearest point
        ("width", "f8"),  # m across the view
        ("azimuth", "f8"),  # rad; of the radial axis
        ("velocity", "f8", 2),  # radial and lateral [m/s]
        ("covariance", "f8", (2, 2)),  # of `velocity`, from the image noise alone
        ("cost", "f8"),  # as in `Alignment`
        ("static_cost", "f8"),
        ("moving_probability", "f8"),  # the network's
        ("has_contact", "?"),
        ("is_person", "?"),  # whether it has the outline of one
        ("is_truncated", "?"),  # by the image's side or by a nearer object
    ],
    align=True,
)


class _FramePair(NamedTuple):
    """Each projection is 3×4, from the `GroundFrame` to homogeneous pixels."""

    image: GreyImage
    projection: Array
    earlier_image: GreyImage
    earlier_projection: Array
    interval: float  # s
    camera_height: float  # m
    moving_logits: Array  # for each cell


class _Frame(NamedTuple):
    image: GreyImage  # blurred, `float32`
    pose: Pose
    stamp: float


@tight
def _project_point(projection: Array, point: tuple[float, float, float, float]) -> Triple:
    x, y, z, w = point
    return (
        projection[0, 0] * x + projection[0, 1] * y + projection[0, 2] * z + projection[0, 3] * w,
        projection[1, 0] * x + projection[1, 1] * y + projection[1, 2] * z + projection[1, 3] * w,
        projection[2, 0] * x + projection[2, 1] * y + projection[2, 2] * z + projection[2, 3] * w,
    )


@tight
def _is_in_image(image: Array, x: float, y: float, z: float) -> bool:
    return z > 0 and 0 <= x < z * (image.shape[1] - 1) and 0 <= y < z * (image.shape[0] - 1)


@kernel
def _estimate_gain(pair: _FramePair, depth: Array, to_earlier: Array) -> float:
    """The earlier image's exposure over the current one's. `to_earlier` maps (x, y, 1, inverse depth)."""
    total = 1.0
    earlier_total = 1.0
    low, high = UNCLIPPED_GREYS
    for row in range(GAIN_STRIDE // 2, pair.image.shape[0], GAIN_STRIDE):
        for column in range(GAIN_STRIDE // 2, pair.image.shape[1], GAIN_STRIDE):
            x, y, z = _project_point(to_earlier, (float(column), float(row), 1.0, 1.0 / depth[row // 2, column // 2]))
            if _is_in_image(pair.image, x, y, z):
                grey = pair.image[row, column]
                earlier_grey = sample_bilinear(pair.earlier_image, x / z, y / z)[0]
                if low < min(grey, earlier_grey) and max(grey, earlier_grey) < high:
                    total += grey
                    earlier_total += earlier_grey
    return earlier_total / total


@kernel
def _measure_shape(stixels: Stixels, group: tuple[int, int, int], detection: Any) -> None:
    """Fill in the geometry of `detection`, and limit the ranges of its stixels to its depth."""
    first, last, seed = group
    ranges = stixels.ranges
    count = last + 1 - first
    detection.range = ranges[seed]
    detection.width = count * stixels.spacing * detection.range
    detection.azimuth = (stixels.azimuths[first] + stixels.azimuths[last]) / 2
    detection.is_truncated = not (
        first > 0 and last + 1 < len(ranges) and ranges[first - 1] > ranges[first] and ranges[last + 1] > ranges[last]
    )
    # A narrow object's mask is rounded throughout, which puts its contacts too far.
    max_range = detection.range + MAX_DEPTH_PER_WIDTH * max(detection.width - MIN_SIDED_WIDTH, 0.0)
    contact_count = 0
    height_sum = 0.0
    for index in range(first, last + 1):
        stixels.heights[index] *= min(max_range / ranges[index], 1.0)
        ranges[index] = min(ranges[index], max_range)
        contact_count += stixels.has_contact[index]
        height_sum += stixels.heights[index] * (first + count // 4 <= index <= last - count // 4)
    detection.has_contact = 2 * contact_count > count
    detection.height = height_sum / (count - count // 4 * 2)
    is_narrow = detection.has_contact and detection.width < MAX_PERSON_WIDTH
    detection.is_person = is_narrow and PERSON_HEIGHTS[0] < detection.height < PERSON_HEIGHTS[1]
    corners = (
        (stixels.azimuths[first] - stixels.spacing / 2, ranges[first]),
        (stixels.azimuths[seed], detection.range),
        (stixels.azimuths[last] + stixels.spacing / 2, ranges[last]),
        (detection.azimuth, detection.range + min(detection.width, MAX_THICKNESS)),
    )
    for corner in range(4):
        azimuth, distance = corners[corner]
        detection.footprint[corner, 0] = distance * math.cos(azimuth)
        detection.footprint[corner, 1] = distance * math.sin(azimuth)


@kernel
def _sample_points(pair: _FramePair, stixels: Stixels, group: tuple[int, int, int], gain: float) -> tuple[Array, float]:
    """`ObjectPoints.samples` on a group of stixels, and their mean moving probability."""
    first, last, _ = group
    point_count = min(max(POINTS_PER_STIXEL * (last + 1 - first), MIN_POINT_COUNT), MAX_POINT_COUNT)
    samples = np.empty((point_count, 4))
    count = 0
    probability_sum = 0.0
    for index in range(point_count):
        fractional_column = first + (index + 0.5) / point_count * (last + 1 - first)
        column = int(fractional_column)
        azimuth = stixels.azimuths[column] + (fractional_column - column - 0.5) * stixels.spacing
        bottom = max(POINT_HEIGHTS[0], stixels.bottoms[column])
        top = min(max(POINT_HEIGHTS[1], bottom + 1), stixels.heights[column])
        height = bottom + (top - bottom) * (index * GOLDEN_RATIO % 1) - pair.camera_height
        point = stixels.ranges[column] * math.cos(azimuth), stixels.ranges[column] * math.sin(azimuth), height, 1.0
        x, y, z = _project_point(pair.projection, point)
        if _is_in_image(pair.image, x, y, z):
            samples[count, 0], samples[count, 1], samples[count, 2] = _project_point(pair.earlier_projection, point)
            samples[count, 3] = min(gain * sample_bilinear(pair.image, x / z, y / z)[0], 255.0)
            logit = pair.moving_logits[int(y / z) // CELL_SIZE, int(x / z) // CELL_SIZE]
            probability_sum += 1 / (1 + math.exp(-logit))
            count += 1
    return samples[:count], probability_sum / max(count, 1)


@kernel
def _measure_objects(pair: _FramePair, stixels: Stixels, gain: float, detections: Array) -> int:
    """Fill `detections` with the nearest objects. Returns their number."""
    is_grouped = np.zeros(len(stixels.ranges), np.bool_)
    for index in range(len(detections)):
        group = find_next_object(stixels, is_grouped)
        if group[0] < 0:
            return index
        detection = detections[index]
        correct_contacts(stixels, group[0], group[1], pair.camera_height)
        _measure_shape(stixels, group, detection)
        samples, detection.moving_probability = _sample_points(pair, stixels, group, gain)
        x = -pair.interval * math.cos(detection.azimuth)
        y = -pair.interval * math.sin(detection.azimuth)
        points = ObjectPoints(
            samples,
            _project_point(pair.earlier_projection, (x, y, 0.0, 0.0)),
            _project_point(pair.earlier_projection, (-y, x, 0.0, 0.0)),
            _project_point(pair.earlier_projection, (0.0, 0.0, 0.0, 1.0)),
        )
        alignment = align_object(pair.earlier_image, points)
        for row in range(2):
            detection.velocity[row] = alignment.lateral_speed if row else alignment.radial_speed
            for column in range(2):
                detection.covariance[row, column] = alignment.covariance[row][column]
        detection.cost = alignment.cost
        detection.static_cost = alignment.static_cost
    return len(detections)


class DetectionFrame(NamedTuple):
    detections: Array  # of `DETECTION`
    ground: GroundFrame
    camera_velocity: Position  # m/s in the world frame, between the two aligned frames
    interval: float  # s between them


class ObjectDetector:
    def __init__(self, camera: Camera) -> None:
        """`camera` is the working image's."""
        grid = camera.with_size(camera.width // 2, camera.height // 2)
        self._grid_intrinsics = float(grid.fx), float(grid.fy), float(grid.cx), float(grid.cy)
        self._matrix = camera.matrix
        self._from_pixels = np.eye(4)
        self._from_pixels[:3, :3] = np.linalg.inv(camera.matrix)
        self._rays = grid.compute_rays().astype(np.float32)
        self.discard_frames()

    def discard_frames(self) -> None:
        self._ground_estimator = GroundPlaneEstimator(self._rays)
        self._frames: deque[_Frame] = deque()

    def detect_objects(self, grey: GreyImage, fused: FusedDepth, pose: Pose, stamp: float) -> DetectionFrame | None:
        """None without a ground plane, or without a frame that is up to `MAX_INTERVAL` earlier."""
        frame = _Frame(cv2.GaussianBlur(grey, (3, 3), 0).astype(np.float32), pose, stamp)
        earlier = self._select_earlier_frame(frame)
        ground = self._ground_estimator.update_plane(fused.depth, fused.obstacle, fused.measured, pose)
        if not (ground and earlier):
            return None
        interval = stamp - earlier.stamp
        to_earlier = self._matrix @ (invert_pose(earlier.pose) @ pose)[:3]
        to_optical = np.eye(4)
        to_optical[:3, :3] = ground.axes.T
        pair = _FramePair(
            frame.image,
            self._matrix @ to_optical[:3],
            earlier.image,
            to_earlier @ to_optical,
            interval,
            ground.height,
            np.ascontiguousarray(fused.moving_logit),
        )
        gain = _estimate_gain(pair, fused.depth, to_earlier @ self._from_pixels)
        # What the vehicle itself hides is out of view.
        logits = np.where(np.isnan(fused.depth), fused.depth, fused.obstacle_logit)
        stixels = extract_stixels(logits, fused.depth, self._grid_intrinsics, ground)
        detections = np.empty(MAX_OBJECT_COUNT, DETECTION)
        count = _measure_objects(pair, stixels, gain, detections)
        return DetectionFrame(detections[:count], ground, (pose[:3, 3] - earlier.pose[:3, 3]) / interval, interval)

    def _select_earlier_frame(self, frame: _Frame) -> _Frame | None:
        """The newest that is at least `MIN_INTERVAL` old. `frame` is stored for later calls."""
        frames = self._frames
        if not frames or frame.stamp - frames[-1].stamp >= HISTORY_INTERVAL:
            frames.append(frame)
        while len(frames) > 1 and frame.stamp - frames[1].stamp >= MIN_INTERVAL:
            frames.popleft()
        return frames[0] if MIN_INTERVAL <= frame.stamp - frames[0].stamp <= MAX_INTERVAL else None
