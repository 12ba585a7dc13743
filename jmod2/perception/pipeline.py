"""From a frame to depth, confidence, obstacles and a scan."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from numbers import Real
from pathlib import Path
from typing import Literal, Protocol

import cv2
import numpy as np
from pydantic import Field

from jmod2.geometry.array_types import DepthMap, Image, Mask, Points, Pose
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import invert_pose, validate_pose
from jmod2.geometry.rectifier import Rectifier
from jmod2.perception.collision_risk import RiskGrid
from jmod2.perception.depth_models import DepthModel, fit_rectifier
from jmod2.perception.frame_validation import FrameValidator
from jmod2.perception.fusion import UNMEASURED_CONFIDENCE, FusedDepth, Fusion
from jmod2.perception.inference import SHIPPED_MODEL, Prediction
from jmod2.perception.inverse_sensor_model import build_scan, compute_clearing_range, find_static_cells
from jmod2.perception.moving.detector import ObjectDetector
from jmod2.perception.moving.image_boxes import project_tracks, remove_tracked_pixels
from jmod2.perception.moving.scan_masking import mask_moving_obstacles
from jmod2.perception.moving.tracker import RECENT_DURATION, MovingObstacleTracker
from jmod2.perception.moving.warm_up import warm_up_moving_obstacles
from jmod2.perception.obstacles import Obstacle, extract_obstacles
from jmod2.perception.peak_fusion import fuse_peaks
from jmod2.perception.prediction_cache import PredictionCache
from jmod2.perception.refiner_inputs import CELL_SIZE
from jmod2.perception.risk_memory import RiskMemory
from jmod2.perception.scale import MIN_SAMPLES, compute_correction_factor
from jmod2.perception.self_mask import SelfMask
from jmod2.perception.stereo.motion_stereo import MotionStereo
from jmod2_planner import MovingObstacles
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.configuration import ConfigModel
from jmod2_planner.common.errors import ConfigurationError, InputError
from jmod2_planner.mapping.scan import Scan

MAX_SCALE = 4.0  # the largest factor on the network's depth that is carried into frames without parallax
SKY_DISTANCE = 1000.0  # m; beyond any map's range, so that the sky's rays only clear
FREE_RANGE_WINDOW = np.ones((3, 3), np.uint8)  # px of the depth map, within which an outline's position is uncertain
NOMINAL_FRAME_INTERVAL = 0.1  # s for which odometry is taken to drift between frames without stamps


class PerceptionConfig(ConfigModel):
    model: str = Field("", description="An ONNX file from `jmod2 train` or `export`; empty for the shipped model")
    model_kind: str = Field("", description="For a depth model from elsewhere, which it is, such as `midas-small`")
    mask: str = Field("", description="A frame painted black where the vehicle itself is in view; empty for none")
    correction: Literal["parallax", "detector", "none"] = Field(
        "parallax", description="What corrects the network's depth. `detector` is Eq. 3. Only `parallax` is safe to fly"
    )
    min_obstacle_width: float = Field(
        0.02, ge=0.005, le=1, description="Space is cleared only as far as an obstacle this thin is visible [m]"
    )
    image_scale: float = Field(
        1.0, ge=1, le=2, description="Factor on the sides of the working image of about 256×160, up to the input's size"
    )

    def load_depth_model(self, rectifier: Rectifier) -> DepthModel:
        return DepthModel(Path(self.model).expanduser() if self.model else SHIPPED_MODEL, self.model_kind, rectifier)


class HasPerception(Protocol):
    @property
    def perception(self) -> PerceptionConfig: ...


@dataclass(frozen=True)
class View:
    """One frame's result. The maps lie on `camera`'s grid, and the boxes on the input image's."""

    depth: DepthMap
    confidence: Array
    free_range: DepthMap  # up to which each pixel's footprint is free; 0 where nothing is known
    measured: Mask  # where parallax gives a depth
    solid: Mask  # where there is neither ground nor sky
    scan: Scan
    camera: Camera
    _rectifier: Rectifier
    _find_obstacles: Callable[[], list[Obstacle]]
    moving_obstacles: MovingObstacles | None = None  # in the world frame; None if the frame was not searched for them

    @cached_property
    def obstacles(self) -> list[Obstacle]:
        """Computed on first use, since navigation needs only the scan."""
        restore_box = self._rectifier.restore_box
        return [replace(obstacle, box=restore_box(obstacle.box, self.camera)) for obstacle in self._find_obstacles()]

    @cached_property
    def points(self) -> Points:
        """The surfaces in the optical frame."""
        is_surface = np.isfinite(self.depth)
        return np.asarray(self.camera.compute_rays()[is_surface] * self.depth[is_surface, None], np.float32)


def create_rectifier(camera: Camera, image_scale: float) -> Rectifier:
    """With the working image's sides multiplied by `image_scale`, up to the resolution of `camera`."""
    rectifier = Rectifier(camera)
    scale = min(image_scale, camera.fx / rectifier.camera.fx)
    if scale <= 1:
        return rectifier
    size = (CELL_SIZE * round(scale * side / CELL_SIZE) for side in rectifier.camera.size)
    return Rectifier(camera, rectifier.camera.with_size(*size))


def validate_image(image: Array) -> Image:
    image = np.asarray(image)
    if (
        image.dtype != np.uint8
        or not image.size
        or not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3)))
    ):
        raise InputError(f"An image must be uint8, H×W×3 RGB or H×W grey, not {image.dtype} of shape {image.shape}.")
    return image


@cache
def warm_up_perception() -> None:
    """Compile or load every kernel of perception, so that no frame has to wait for one."""
    perception = Perception(Camera.from_hfov(256, 160, 1.4))
    pose = np.eye(4)
    wall = cv2.resize(np.random.default_rng(0).integers(256, size=(40, 80), dtype=np.uint8), (320, 160))
    for step in range(4):
        pose[0, 3] = 0.1 * step
        perception.observe(wall[:, 4 * step : 4 * step + 256], pose, 0.1 * step)
    warm_up_moving_obstacles()


class Perception:
    """Depth and obstacles from one camera's frames, which must be in order."""

    def __init__(self, camera: Camera, config: HasPerception | None = None) -> None:
        if not (config is None or hasattr(config, "perception")):
            raise ConfigurationError(f"config must be a jmod2.Config, not a {type(config).__name__}.")
        settings = config.perception if config else PerceptionConfig()
        self._correction = settings.correction
        self.rectifier = create_rectifier(camera, settings.image_scale)
        working_camera = self.rectifier.camera
        width, height = working_camera.size
        self._grid = working_camera.with_size(width // 2, height // 2)
        self._rays = self._grid.compute_rays().astype(np.float32)
        self._cell_rays = (
            working_camera.with_size(width // CELL_SIZE, height // CELL_SIZE).compute_rays().astype(np.float32)
        )
        self._clearing_range = compute_clearing_range(working_camera, settings.min_obstacle_width)
        self._risk_grid = RiskGrid(working_camera)
        self._risk_memory = RiskMemory(working_camera)
        self.model = settings.load_depth_model(self.rectifier)
        self._prediction_cache = PredictionCache(self._grid)
        self.fusion = Fusion()
        self._stereo = MotionStereo(working_camera)
        self._detector = ObjectDetector(working_camera)
        self._tracker = MovingObstacleTracker(working_camera)
        self._frame_validator = FrameValidator(working_camera)
        self._mask = SelfMask(Path(settings.mask).expanduser(), self.rectifier) if settings.mask else None
        self._scale: float | None = None
        self._reset_stamp = -math.inf
        self._stamp = -math.inf

    @property
    def clock_offset(self) -> float:
        """The estimated delay [s] from a frame's stamp to its exposure, on odometry's clock."""
        return self._stereo.pose_refiner.clock_offset

    def observe(self, image: Image, camera_pose: Pose | None = None, stamp: float | None = None) -> View:
        """Process a frame. Without a pose, the depth is from this image alone."""
        image = validate_image(image)
        self.rectifier = fit_rectifier(self.rectifier, image)
        colour = self.rectifier.rectify_image(image)
        colour = self._mask.fill_masked(colour) if self._mask else colour
        grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY)
        pose = None if camera_pose is None else validate_pose(camera_pose)
        is_stamped = stamp is not None
        stamp = self._advance_stamp(stamp)
        drift_time = stamp if is_stamped else stamp * NOMINAL_FRAME_INTERVAL
        if not self._frame_validator.validate_frame(grey, pose, drift_time, self._stereo.measurement):
            return self._create_empty_view(stamp)
        cached = None if pose is None else self._prediction_cache.warp_prediction(pose, stamp)
        prediction = cached or self.model.predict(image, colour)
        if self._correction != "parallax":
            return self._create_single_image_view(prediction, stamp)
        prior = np.where(prediction.sky > 0.5, 0, 1 / (prediction.depth * np.float32(self._scale or 1)))
        if pose is None:
            stereo = self._stereo.create_empty_result(prior)
        else:
            stereo = self._stereo.measure_depth(grey, pose, stamp, drift_time, prior, self._scale is not None)
        fused = self.fusion.fuse_depth(prediction, stereo, colour, None if pose is None else self._scale)
        if pose is not None and np.count_nonzero(fused.measured) >= MIN_SAMPLES:
            self._scale = min(max(fused.scale, 1 / MAX_SCALE), MAX_SCALE)
            if not (cached or self.model.spec):
                self._prediction_cache.store_prediction(prediction, fused.depth, pose, stamp)
        if self._mask:
            fused.depth[self._mask.hidden] = np.nan
            fused.confidence[self._mask.hidden] = 0
            fused.nearest.clear_cells(self._mask.hidden_cells)
        has_keyframe = stereo.volume.find_covered_cells()
        nearest = fuse_peaks(fused.nearest, fused.depth)
        is_static = find_static_cells(fused.moving_logit)
        scan = build_scan(nearest, has_keyframe, is_static, self._cell_rays, self._clearing_range, stamp)
        has_risk = has_keyframe & is_static & (~self._mask.hidden_cells if self._mask else True)
        risks = self._risk_grid.find_risk_points(fused.collision_risk, has_risk)
        if pose is not None:
            risks = self._risk_memory.merge_points(*risks, has_risk, self._stereo.pose, drift_time)
        scan = scan.add_points(*risks)
        boxes = prediction.boxes if pose is None or self._scale is None else None
        tracks = None
        find_obstacles = partial(extract_obstacles, fused.depth, fused.confidence, fused.obstacle, boxes)
        if pose is not None and is_stamped:
            exposure_pose = self._stereo.pose
            detections = self._detector.detect_objects(grey, fused, exposure_pose, stamp)
            self._tracker.update_tracks(detections, exposure_pose, stamp)
            tracks = self._tracker.get_obstacles()
            if len(tracks):
                visible_tracks = self._tracker.get_obstacles(RECENT_DURATION)
                scan = mask_moving_obstacles(scan, visible_tracks, exposure_pose)
                find_obstacles = partial(self._find_all_obstacles, fused, boxes, visible_tracks, exposure_pose)
        free_range = cv2.resize(fused.nearest.free_range, self._grid.size, interpolation=cv2.INTER_NEAREST)
        return View(
            depth=fused.depth,
            confidence=fused.confidence,
            free_range=cv2.erode(free_range, FREE_RANGE_WINDOW),
            measured=fused.measured,
            solid=fused.obstacle,
            scan=scan if pose is None else scan.transform(invert_pose(pose) @ self._stereo.pose),
            camera=self._grid,
            _rectifier=self.rectifier,
            _find_obstacles=find_obstacles,
            moving_obstacles=tracks,
        )

    def _find_all_obstacles(
        self, fused: FusedDepth, boxes: list[Obstacle] | None, tracks: MovingObstacles, pose: Pose
    ) -> list[Obstacle]:
        moving = project_tracks(tracks, self._grid, pose)
        mask = remove_tracked_pixels(fused.obstacle, fused.depth, moving)
        return moving + extract_obstacles(fused.depth, fused.confidence, mask, boxes)

    def _create_empty_view(self, stamp: float) -> View:
        depth = np.full(self._grid.size[::-1], np.nan, np.float32)
        zeros = np.zeros_like(depth)
        scan = Scan(np.empty((0, 3)), np.empty(0, np.uint8), stamp)
        return View(depth, zeros, zeros, zeros > 0, zeros > 0, scan, self._grid, self.rectifier, list)

    def _create_single_image_view(self, prediction: Prediction, stamp: float) -> View:
        """The paper's method: the map takes the network's depth as if a depth camera had measured it."""
        factor = compute_correction_factor(prediction.depth, prediction.boxes) if self._correction == "detector" else 1
        depth = np.where(prediction.sky > 0.5, np.float32(np.inf), prediction.depth * np.float32(factor))
        if self._mask:
            depth[self._mask.hidden] = np.nan
        points = self._rays * np.minimum(depth, SKY_DISTANCE)[..., None]
        return View(
            depth=depth,
            confidence=np.where(np.isnan(depth), 0, np.float32(UNMEASURED_CONFIDENCE)),
            free_range=np.where(np.isnan(depth), 0, depth),
            measured=np.zeros(depth.shape, bool),
            solid=prediction.obstacle > 0.5,
            scan=Scan.from_surface_points(points.reshape(-1, 3), stamp),
            camera=self._grid,
            _rectifier=self.rectifier,
            _find_obstacles=prediction.boxes.copy,
        )

    def discard_frames(self) -> None:
        """Drop the frames so far, as is needed when odometry has jumped."""
        self._stereo.reset()
        self._prediction_cache.discard_prediction()
        self._risk_memory.discard_points()
        self._detector.discard_frames()
        self._tracker.discard_tracks()
        self._frame_validator.discard_pose()

    def report_odometry_reset(self, stamp: float) -> None:
        """No frame from before `stamp` serves as a keyframe, since its pose is in another world frame."""
        self._reset_stamp = stamp

    def _advance_stamp(self, stamp: float | None) -> float:
        """Frames without stamps count as a second apart, which is too long to estimate an angular velocity."""
        if not (stamp is None or (isinstance(stamp, Real) and math.isfinite(stamp))):
            raise InputError(f"A frame's stamp must be a finite number of seconds, not {stamp!r}.")
        stamp = max(self._stamp, 0) + 1 if stamp is None else float(stamp)
        if stamp < self._stamp or self._stamp < self._reset_stamp:
            self.discard_frames()
        if not self._stamp <= stamp < self._reset_stamp:
            self._reset_stamp = -math.inf
        self._stamp = stamp
        return stamp
