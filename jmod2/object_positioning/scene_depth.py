"""The depth of a fixed camera's scene: its reference, its ground plane, and the model's depth aligned to them."""

import math

import cv2
import numpy as np

from jmod2.geometry.array_types import DepthMap, Direction, Image, InverseDepthMap, Mask
from jmod2.geometry.camera import Camera
from jmod2.geometry.rectifier import Rectifier
from jmod2.object_positioning.ground import IMAGE_UP, GroundPlane, fit_ground_plane
from jmod2.perception.depth_alignment import fit_scale_shift, remove_residual
from jmod2.perception.edge_aware_filter import compute_edge_lengths, filter_edge_aware
from jmod2.perception.inference import Prediction
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import Error, InputError

FILTER_RADIUS = 8.0  # px
DEPTH_EDGE_LENGTH = 30.0  # px of distance for a unit step in log depth
GREY_EDGE_LENGTH = 0.15  # px of distance for a step of one grey level
MAX_SPARSE_REFERENCE_COUNT = 1000  # px
MAX_GROUND_DEPTH_RATIO = 1.5  # of the model's depth, up to which a revealed surface is the ground
MAX_GROUND_TILT = math.radians(15)  # from the up axis of a pose
MAX_UNPOSED_GROUND_TILT = math.radians(60)  # from the image's up axis


def resample_reference(reference: Array, rectifier: Rectifier) -> DepthMap:
    """Measured depths on the undistorted grid, NaN elsewhere. Each pixel takes the sample nearest to its centre."""
    reference = np.asarray(reference, np.float64)
    source = rectifier.source
    grid = rectifier.camera
    if reference.ndim == 2 and reference.shape[1] != 3:
        try:
            source = source.fit_to_size(*reference.shape[::-1])
        except Error:
            size = "{}x{}".format
            raise InputError(
                f"The reference is {size(*reference.shape[::-1])}, but the images are {size(*source.size)}."
            ) from None
        step = max(int(np.sqrt(np.count_nonzero(reference > 0) / (4 * grid.width * grid.height))), 1)
        rows, columns = (step * indices for indices in np.nonzero(reference[::step, ::step] > 0))
        reference = np.c_[columns, rows, reference[rows, columns]]
    if reference.ndim != 2:
        raise InputError("The reference must be a depth image in metres, or rows of column, row and depth.")
    reference = reference[np.isfinite(reference).all(axis=1) & (reference[:, 2] > 0)]
    coordinates = grid.project_points(source.compute_rays(reference[:, :2])) if len(reference) else np.empty((0, 2))
    is_inside = ((coordinates > -0.5) & (coordinates < np.subtract(grid.size, 0.5))).all(axis=1)
    if is_inside.sum() < 2:
        raise InputError(f"The reference has {is_inside.sum()} measured depths in view. It needs at least two.")
    order = np.flatnonzero(is_inside)[np.argsort(-np.abs(coordinates - coordinates.round()).sum(axis=1)[is_inside])]
    depth = np.full(grid.size[::-1], np.nan, np.float32)
    pixels = coordinates[order].round().astype(int)
    depth[pixels[:, 1], pixels[:, 0]] = reference[order, 2]
    return depth


class SceneDepth:
    """The static scene, from the first frame. `up` is in its optical frame, or None if the camera has no pose."""

    def __init__(
        self,
        reference: DepthMap | GroundPlane,
        camera: Camera,
        colour: Image,
        prediction: Prediction,
        up: Direction | None,
    ) -> None:
        size = camera.size
        rays = camera.compute_rays().astype(np.float32)
        self.rays = rays
        self.ground: GroundPlane | None
        if isinstance(reference, GroundPlane):
            self.ground = reference
            measured_depth = np.full(rays.shape[:2], np.nan, np.float32)
        else:
            measured_depth = reference
            points = (rays * reference[..., None])[np.isfinite(reference)]
            prior = (IMAGE_UP, MAX_UNPOSED_GROUND_TILT) if up is None else (up, MAX_GROUND_TILT)
            self.ground = fit_ground_plane(points, *prior)
        self.is_dense = np.isfinite(measured_depth).sum() > MAX_SPARSE_REFERENCE_COUNT
        self.up = self.ground.up if self.ground else IMAGE_UP if up is None else up
        self._ground_depth = self.ground.compute_depths(rays) if self.ground else np.full_like(measured_depth, np.nan)
        if isinstance(reference, GroundPlane) and np.isfinite(self._ground_depth).sum() < 2:
            raise InputError(
                f"No ground is in view from a height of {reference.height:g} m at a pitch of "
                f"{math.degrees(reference.pitch):.0f}°. A camera that looks down has a positive pitch."
            )
        is_sky = cv2.resize(prediction.sky, size) > 0.5
        if self.has_only_ground:
            obstacle = np.where(np.isfinite(self._ground_depth), cv2.resize(prediction.obstacle, size), np.inf)
            # The model may take no pixel for ground, so the likeliest quarter always counts.
            is_ground = obstacle <= max(0.5, np.quantile(obstacle, 0.25, method="lower"))
            measured_depth = np.where(is_ground & np.isnan(measured_depth), self._ground_depth, measured_depth)
        inverse_depth = resize_inverse_depth(prediction, size)
        self._fit = fit_scale_shift(inverse_depth, measured_depth, prediction.relative is not None)
        # A dense reference or a ground plane needs no consensus, because it replaces the depth of the model.
        if not (self._fit.has_consensus or (self._fit.scale and (self.is_dense or self.ground))):
            percentage = f"{100 * self._fit.consensus:.0f} %"
            raise InputError(
                f"No consensus: only {percentage} of the reference fits the model's depth. Is it of the first frame?"
            )
        aligned_depth = self._fit.compute_depth(inverse_depth)
        self.surface_depth = _interpolate_depth(measured_depth, aligned_depth, colour)
        self.background_depth = np.where(is_sky, np.inf, aligned_depth)  # the model's
        self._is_invalid = np.zeros_like(is_sky)

    @property
    def has_only_ground(self) -> bool:
        """Whether the reference gives the ground plane, and no other surface."""
        return self.ground is not None and not self.is_dense

    @property
    def support_depth(self) -> DepthMap:
        """Of the surfaces on which an object may stand."""
        return self._ground_depth if self.has_only_ground else self.surface_depth

    def align_depth(self, inverse_depth: InverseDepthMap, is_relative: bool, is_static: Mask) -> tuple[DepthMap, bool]:
        """A later frame's depth, aligned to the first's on `is_static`, and whether the fit has consensus."""
        reference_depth = np.where(is_static & ~self._is_invalid, self.background_depth, np.float32(np.nan))
        fit = fit_scale_shift(inverse_depth, reference_depth, is_relative)
        self._fit = fit if fit.scale else self._fit
        return remove_residual(self._fit.compute_depth(inverse_depth), reference_depth), fit.has_consensus

    def invalidate_depth(self, is_ghost: Mask) -> None:
        """The depth within `is_ghost` is that of an object that has left."""
        self._is_invalid |= is_ghost

    def restore_depth(self, depth: DepthMap, is_changed: Mask) -> None:
        """Where the invalid background is in view, take the ground's depth, or else the model's `depth`."""
        is_restored = self._is_invalid & ~is_changed
        self._is_invalid &= is_changed
        model_depth = depth[is_restored]
        ground_depth = self._ground_depth[is_restored]
        is_ground = ground_depth < MAX_GROUND_DEPTH_RATIO * model_depth
        self.background_depth[is_restored] = model_depth
        self.surface_depth[is_restored] = np.where(is_ground, ground_depth, model_depth)


def resize_inverse_depth(prediction: Prediction, size: tuple[int, int]) -> InverseDepthMap:
    return cv2.resize(1 / prediction.depth if prediction.relative is None else prediction.relative, size)


def _interpolate_depth(measured_depth: DepthMap, model_depth: DepthMap, colour: Image) -> DepthMap:
    """`measured_depth`, and where that is NaN, `model_depth` corrected by its nearby errors."""
    is_measured = np.isfinite(measured_depth)
    errors = np.log(np.where(is_measured, measured_depth / model_depth, 1))
    grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY)
    lengths = compute_edge_lengths(DEPTH_EDGE_LENGTH * np.log(model_depth), GREY_EDGE_LENGTH * grey)
    total, weight = filter_edge_aware([errors, is_measured], lengths, FILTER_RADIUS, FILTER_RADIUS / 2)
    return np.where(is_measured, measured_depth, model_depth * np.exp(total / (weight + 1e-4)))
