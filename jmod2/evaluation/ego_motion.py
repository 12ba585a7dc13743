"""The camera's motion as its images show it: tracked pairs of frames, and their agreement with a relative pose."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import Poses
from jmod2.geometry.rectifier import Rectifier
from jmod2.io.frames import Frame
from jmod2_planner.common.arrays import Array

MAX_CORNER_COUNT = 150
MIN_CORNER_COUNT = 20
CORNER_QUALITY = 0.01  # of the strongest corner's response
MIN_CORNER_DISTANCE = 8  # px
TRACKING_WINDOW = (13, 13)  # px
MAX_BACKTRACK_ERROR = 0.5  # px
CAUCHY_SCALE = 0.4  # px of flow residual
REWEIGHTING_ITERATIONS = 3
MIN_EPIPOLE_SINE = 0.05  # regularizes rays near the epipole
MIN_PARALLAX = 1.0  # px, for the direction of translation to be observable
MIN_FEATURE_DEPTH = 0.2  # m; bounds the parallax that a translation can explain
DIRECTION_COUNT = 150
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))  # rad


def _make_hemisphere_lattice(count: int) -> Array:
    heights = (np.arange(count) + 0.5) / count
    azimuths = np.arange(count) * GOLDEN_ANGLE
    return np.c_[np.sqrt(1 - heights**2)[:, None] * np.c_[np.cos(azimuths), np.sin(azimuths)], heights]


CANDIDATE_DIRECTIONS = _make_hemisphere_lattice(DIRECTION_COUNT)  # of translation


def _normalize_rows(vectors: Array, regularization: float = 0.0) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + regularization)


class EgoMotion(NamedTuple):
    rotation: Array  # rad; a rotation vector in the optical frame
    direction: Array  # of translation; a unit vector, or zero if unobservable


@dataclass(frozen=True)
class FramePair:
    """The unit rays, N×3 in each optical frame, of the features that were tracked between two frames."""

    start_stamp: float
    end_stamp: float
    start_rays: Array
    end_rays: Array
    focal_length: float  # px

    @cached_property
    def median_flow(self) -> float:
        """In pixels."""
        return float(np.median(np.linalg.norm(self.end_rays - self.start_rays, axis=1))) * self.focal_length

    @cached_property
    def ego_motion(self) -> EgoMotion:
        """Flow normal to the epipolar lines is due to rotation alone (Bruss and Horn). Try each candidate direction."""
        mean_rays = (self.start_rays + self.end_rays) / 2
        flow = self.end_rays - self.start_rays
        normals = _normalize_rows(np.cross(CANDIDATE_DIRECTIONS[:, None], mean_rays), MIN_EPIPOLE_SINE)
        jacobians = np.cross(normals, mean_rays)
        normal_flow = (normals * flow).sum(axis=2)
        weights = np.ones(normals.shape[:2])
        for _ in range(REWEIGHTING_ITERATIONS):
            weighted_jacobians = (jacobians * weights[..., None]).transpose(0, 2, 1)
            rotations = np.linalg.solve(
                weighted_jacobians @ jacobians + 1e-9 * np.eye(3), weighted_jacobians @ normal_flow[..., None]
            )
            residuals = ((jacobians @ rotations)[..., 0] - normal_flow) * self.focal_length
            weights = 1 / (1 + (residuals / CAUCHY_SCALE) ** 2)
        best_index = int(weights.sum(axis=1).argmax())
        rotation = rotations[best_index, :, 0]
        direction = CANDIDATE_DIRECTIONS[best_index]
        translational_flow = flow + np.cross(rotation, mean_rays)
        epipole_sines = np.linalg.norm(np.cross(direction, mean_rays), axis=1).clip(MIN_EPIPOLE_SINE)
        parallax = np.median(-translational_flow @ direction / epipole_sines) * self.focal_length
        return EgoMotion(rotation, direction * np.sign(parallax) * (abs(parallax) > MIN_PARALLAX))


def _track_corners(start_image: Array, end_image: Array, corners: Array | None) -> tuple[Array, Array] | None:
    if corners is None:
        return None
    tracked, status, _ = cv2.calcOpticalFlowPyrLK(
        start_image, end_image, corners, corners.copy(), winSize=TRACKING_WINDOW
    )
    backtracked = cv2.calcOpticalFlowPyrLK(end_image, start_image, tracked, tracked.copy(), winSize=TRACKING_WINDOW)[0]
    is_tracked = (status[:, 0] > 0) & (np.linalg.norm(backtracked - corners, axis=2)[:, 0] < MAX_BACKTRACK_ERROR)
    return (corners[is_tracked, 0], tracked[is_tracked, 0]) if is_tracked.sum() >= MIN_CORNER_COUNT else None


class PairTracker:
    """Tracks corners from a reference frame. A pair ends and the next starts once the flow reaches `min_flow` [px]."""

    def __init__(self, camera: Camera, min_flow: float = 0.0) -> None:
        self._rectifier = Rectifier(camera)
        self._min_flow = min_flow
        self.reference_frame: Frame | None = None
        self._reference_image: Array = np.empty(0)
        self._corners: Array | None = None

    def track_frame(self, frame: Frame) -> FramePair | None:
        """The pair that `frame` ends. Frames without stamps are stamped with their index."""
        image = cv2.cvtColor(self._rectifier.rectify_image(frame.image), cv2.COLOR_RGB2GRAY)
        camera = self._rectifier.camera
        pair = None
        if self.reference_frame and (pixels := _track_corners(self._reference_image, image, self._corners)):
            start_rays, end_rays = (_normalize_rows(camera.compute_rays(corners)) for corners in pixels)
            pair = FramePair(get_stamp(self.reference_frame), get_stamp(frame), start_rays, end_rays, camera.fx)
            if pair.median_flow < self._min_flow:
                return None
        self.reference_frame = frame
        self._reference_image = image
        self._corners = cv2.goodFeaturesToTrack(image, MAX_CORNER_COUNT, CORNER_QUALITY, MIN_CORNER_DISTANCE)
        return pair


def get_stamp(frame: Frame) -> float:
    return frame.index if frame.stamp is None else frame.stamp


class EpipolarModel:
    """Evaluates camera poses against `ray_count` features of each pair."""

    def __init__(self, pairs: list[FramePair], ray_count: int = 48) -> None:
        indices = [np.linspace(0, len(pair.start_rays) - 1, ray_count).astype(int) for pair in pairs]
        self._start_rays = np.array([pair.start_rays[subset] for pair, subset in zip(pairs, indices, strict=True)])
        self._end_rays = np.array([pair.end_rays[subset] for pair, subset in zip(pairs, indices, strict=True)])
        self._focal_length = pairs[0].focal_length

    def compute_residuals(self, start_poses: Poses, end_poses: Poses) -> Array:
        """Pairs × rays × 2 [px]: the distance from the epipolar line, and along it from the feasible depths."""
        to_start_frame = start_poses[:, :3, :3]
        translations = (end_poses[:, None, :3, 3] - start_poses[:, None, :3, 3]) @ to_start_frame + 1e-9
        rays_at_infinity = self._end_rays @ end_poses[:, :3, :3].transpose(0, 2, 1) @ to_start_frame
        normals = np.cross(rays_at_infinity, translations)
        baselines = np.linalg.norm(normals, axis=2)
        normals /= baselines[..., None] + 1e-30
        parallax = (self._start_rays * np.cross(normals, rays_at_infinity)).sum(axis=2)
        excess_parallax = parallax - parallax.clip(0, baselines / MIN_FEATURE_DEPTH)
        return np.dstack([(self._start_rays * normals).sum(axis=2), excess_parallax]) * self._focal_length

    def compute_error(self, start_poses: Poses, end_poses: Poses) -> float:
        """The median, over the pairs that have poses, of each pair's median residual [px]."""
        distances = np.linalg.norm(self.compute_residuals(start_poses, end_poses), axis=2)
        errors = np.median(distances, axis=1)
        return float(np.nanmedian(errors)) if np.isfinite(errors).any() else math.inf
