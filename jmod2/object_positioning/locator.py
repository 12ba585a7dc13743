"""Labelled cuboids from a fixed or hovering camera, which has no parallax and takes its scale from a reference."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import DepthMap, Direction, Image, Mask, Pose
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import make_pose, validate_pose
from jmod2.object_positioning.background import BackgroundModel, Subtraction, fill_outlines, find_outlines
from jmod2.object_positioning.cuboids import Cuboid, Extent, make_cuboid, make_standing_extent
from jmod2.object_positioning.detection import Detection, Detector
from jmod2.object_positioning.ground import GroundPlane
from jmod2.object_positioning.measurement import measure_moved_object, measure_static_object
from jmod2.object_positioning.object_tracker import ObjectTracker
from jmod2.object_positioning.pedestrian_tracker import PedestrianTracker
from jmod2.object_positioning.scene_depth import SceneDepth, resample_reference, resize_inverse_depth
from jmod2.object_positioning.silhouettes import WIDTH_RATIO, compute_corners
from jmod2.perception.depth_models import fit_rectifier
from jmod2.perception.inference import Prediction
from jmod2.perception.obstacles import Obstacle
from jmod2.perception.pipeline import (
    NOMINAL_FRAME_INTERVAL,
    HasPerception,
    PerceptionConfig,
    create_rectifier,
    validate_image,
)
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError
from jmod2_planner.common.file_io import PathLike

MOVED_LABEL = "moved"
SCENERY_LABEL = "obstacle"
MIN_SHADOW_DEPTH_RATIO = 0.8  # of the background's depth; a nearer dark region is an object
MIN_MOVED_FRACTION = 0.15  # of a box, for it to be a new object
MAX_PERSON_FRACTION = 0.25  # of a changed region; with more, the rest of it is their shadows and bags
IDENTITY = np.eye(3)


@dataclass(frozen=True)
class LocalizationResult:
    objects: list[Cuboid]
    camera: Camera
    has_consensus: bool  # of the depth model with the background; true if no object has needed the model
    _compute_depth: Callable[[], DepthMap]

    @cached_property
    def depth(self) -> DepthMap:
        """The model's, on `camera`'s grid in the first frame. Computed on first use, since people need none."""
        return self._compute_depth()


class _Frame(NamedTuple):
    image: Image
    predict: Callable[[], Prediction]  # runs the depth model at most once
    homography: Array  # from the first frame's grid to this frame's
    pose: Pose  # from the first frame's optical frame to the frame of the results
    subtraction: Subtraction


class Locator:
    """Tracks the objects before a camera that does not translate.

    `reference` is the first frame's depth [m] with 0 or NaN for unknown, rows of column, row and depth, or a
    `GroundPlane`. `with_scenery` adds the network's boxes of static obstacles, unless there is a `detector`.
    """

    def __init__(
        self,
        camera: Camera,
        reference: Array | GroundPlane,
        config: HasPerception | None = None,
        detector: PathLike | None = None,
        with_scenery: bool = False,
    ) -> None:
        settings = config.perception if config else PerceptionConfig()
        self.rectifier = create_rectifier(camera, settings.image_scale)
        self._model = settings.load_depth_model(self.rectifier)
        self._detector = Detector(Path(detector)) if detector else None
        self._with_scenery = with_scenery
        self._grid = self.rectifier.camera
        self._reference = (
            reference if isinstance(reference, GroundPlane) else resample_reference(reference, self.rectifier)
        )
        self._tracker = ObjectTracker()
        self._stamp = 0.0
        self._has_consensus = True
        self._background: BackgroundModel | None = None
        self._people: PedestrianTracker | None = None

    def observe(self, image: Image, camera_pose: Pose | None = None, stamp: float | None = None) -> LocalizationResult:
        """The objects in a frame: in the world frame if there is a pose, else in the optical frame.

        Frames without a `stamp` [s] count as `NOMINAL_FRAME_INTERVAL` apart.
        """
        image = validate_image(image)
        pose = None if camera_pose is None else validate_pose(camera_pose)
        interval = self._advance_stamp(stamp)
        frame = self._register_frame(image, pose, interval)
        self._scene.invalidate_depth(frame.subtraction.is_ghost)
        self._tracker.predict_tracks(self._stamp)
        cuboids = list(self._locate_people(frame, interval))
        cuboids += self._locate_other_objects(frame, {cuboid.id for cuboid in cuboids})
        return LocalizationResult(cuboids, self._grid, self._has_consensus, lambda: self._align_depth(frame)[0])

    def _advance_stamp(self, stamp: float | None) -> float:
        """Returns the interval [s] since the previous frame."""
        if not (stamp is None or (isinstance(stamp, Real) and math.isfinite(stamp))):
            raise InputError(f"A frame's stamp must be a finite number of seconds, not {stamp!r}.")
        previous_stamp = self._stamp
        self._stamp = previous_stamp + NOMINAL_FRAME_INTERVAL if stamp is None else float(stamp)
        return max(self._stamp - previous_stamp, 0.0)

    def _initialize_scene(self, colour: Image, prediction: Prediction, up: Direction | None) -> BackgroundModel:
        self._scene = SceneDepth(self._reference, self._grid, colour, prediction, up)
        if self._scene.ground and not self._detector:
            self._people = PedestrianTracker(self._grid, self._scene.ground, self._tracker, MOVED_LABEL)
        return BackgroundModel(colour)

    def _register_frame(self, image: Image, pose: Pose | None, interval: float) -> _Frame:
        self.rectifier = fit_rectifier(self.rectifier, image)
        colour = self.rectifier.rectify_image(image)
        predict = cache(lambda: self._model.predict(image, colour))
        if not self._background:
            self._background = self._initialize_scene(colour, predict(), None if pose is None else pose[2, :3])
        homography = self._background.estimate_homography(colour)
        is_visible = self._warp_to_reference(np.ones(colour.shape[:2], np.float32), homography) > 0.99
        registered = self._warp_to_reference(colour, homography)
        subtraction = self._background.subtract_background(registered, is_visible, interval)
        left, _, right = np.linalg.svd(np.linalg.solve(self._grid.matrix, homography @ self._grid.matrix))
        rotation = make_pose(np.zeros(3), left @ right)
        return _Frame(image, predict, homography, rotation if pose is None else pose @ rotation, subtraction)

    def _warp_to_reference(self, values: Array, homography: Array) -> Array:
        if (homography == IDENTITY).all():
            return values
        return cv2.warpPerspective(values, homography, self._grid.size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)

    def _align_depth(self, frame: _Frame) -> tuple[DepthMap, bool]:
        prediction = frame.predict()
        inverse_depth = self._warp_to_reference(resize_inverse_depth(prediction, self._grid.size), frame.homography)
        return self._scene.align_depth(inverse_depth, prediction.relative is not None, frame.subtraction.is_static)

    def _make_moved_detection(self, corners: Array, frame: _Frame) -> Detection:
        """From two `corners` on the first frame's grid."""
        box = cv2.perspectiveTransform(corners[None], frame.homography).ravel()
        return Detection(self.rectifier.restore_box(tuple(box), self._grid), MOVED_LABEL, 1.0)

    def _find_region(self, detection: Detection, frame: _Frame) -> tuple[slice, slice]:
        """The rows and columns of the first frame's grid that a box in the input image covers."""
        corners = self._grid.project_points(self.rectifier.source.compute_rays(np.reshape(detection.box, (1, 2, 2))))
        corners = cv2.perspectiveTransform(corners, np.linalg.inv(frame.homography))
        return Obstacle(tuple(corners.clip(0, np.subtract(self._grid.size, 1)).ravel()), 0, 0, 0).region

    def _locate_people(self, frame: _Frame, interval: float) -> Iterator[Cuboid]:
        if not self._people:
            return
        up = self._scene.up
        for person in self._people.update_pedestrians(frame.subtraction, self._stamp, interval):
            detection = self._make_moved_detection(compute_corners(self._people.projection, person.placement), frame)
            extent = make_standing_extent(person.track.position, WIDTH_RATIO * person.height, person.height, up)
            yield make_cuboid(person.track.id, detection, extent, up, frame.pose)

    def _locate_other_objects(self, frame: _Frame, person_ids: set[int]) -> list[Cuboid]:
        changes = frame.subtraction.changes
        is_person = self._people.draw_mask() if self._people else np.zeros_like(changes.is_changed)
        if not (self._detector or self._with_scenery or _find_moved_masks(changes.is_changed, is_person)):
            self._has_consensus = True
            return []
        depth, self._has_consensus = self._align_depth(frame)
        self._scene.restore_depth(depth, changes.is_changed)
        is_shadow = changes.is_shadow & (depth > MIN_SHADOW_DEPTH_RATIO * self._scene.background_depth)
        objects = list(
            self._measure_objects(frame, _find_moved_masks(changes.is_changed & ~is_shadow, is_person), depth)
        )
        up = self._scene.up
        ids = self._tracker.assign_ids(objects, up, person_ids, self._stamp)
        return [make_cuboid(track_id, *item, up, frame.pose) for track_id, item in zip(ids, objects, strict=True)]

    def _list_detections(self, frame: _Frame) -> list[Detection]:
        if self._detector:
            image = frame.image
            return self._detector.detect_objects(
                image if image.shape[2:] == (3,) else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
            )
        if not self._with_scenery:
            return []
        prediction = frame.predict()
        grid = self._grid.with_size(*prediction.depth.shape[::-1])
        return [
            Detection(self.rectifier.restore_box(obstacle.box, grid), SCENERY_LABEL, obstacle.score)
            for obstacle in prediction.boxes
        ]

    def _measure_objects(
        self, frame: _Frame, moved_masks: list[Mask], depth: DepthMap
    ) -> Iterator[tuple[Detection, Extent]]:
        """The detector's objects, or without one the changed regions and the network's boxes."""
        difference = frame.subtraction.changes.difference
        for mask in [] if self._detector else moved_masks:
            left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
            detection = self._make_moved_detection(np.array([[left, top], [left + width, top + height]]) - 0.5, frame)
            yield detection, measure_moved_object(self._scene, mask, depth, difference)
        is_moved = np.any([np.zeros(depth.shape, bool), *moved_masks], axis=0)
        for detection in self._list_detections(frame):
            region = self._find_region(detection, frame)
            mask = np.zeros_like(is_moved)
            mask[region] = is_moved[region]
            if mask[region].mean() < MIN_MOVED_FRACTION:
                yield detection, measure_static_object(self._scene, region)
            elif self._detector:
                yield detection, measure_moved_object(self._scene, mask, depth, difference, region)


def _find_moved_masks(is_changed: Mask, is_person: Mask) -> list[Mask]:
    """The changed regions, other than those of people."""
    blobs = (fill_outlines([outline], is_changed.shape) for outline in find_outlines(is_changed))
    return [blob & ~is_person for blob in blobs if is_person[blob].mean() < MAX_PERSON_FRACTION]
