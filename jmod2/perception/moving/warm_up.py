"""Compiles or loads the kernels for moving obstacles, which no frame needs until ground and an object are in view."""

import numpy as np

from jmod2.geometry.camera import Camera
from jmod2.perception.fusion import FusedDepth
from jmod2.perception.moving.detector import MAX_INTERVAL, ObjectDetector
from jmod2.perception.moving.measurements import MeasurementFrame
from jmod2.perception.moving.scan_masking import mask_moving_obstacles
from jmod2.perception.multi_object_tracker import Track
from jmod2.perception.refiner import NearestSurface
from jmod2_planner import MovingObstacles, Scan


def warm_up_moving_obstacles() -> None:
    camera = Camera.from_hfov(64, 64, 1.4)
    pose = np.eye(4)
    detector = ObjectDetector(camera)
    ground_depth = 1 / np.maximum(camera.with_size(32, 32).compute_rays()[..., 1], 0.01).astype(np.float32)
    cells = np.zeros((16, 16), np.float32)
    nearest = NearestSurface(*[cells] * len(NearestSurface._fields))
    fused = FusedDepth(
        ground_depth, ground_depth, ground_depth > 0, ground_depth < 0, 1.0, nearest, -ground_depth, cells, cells
    )
    for stamp in (0.0, MAX_INTERVAL):
        if frame := detector.detect_objects(np.zeros((64, 64), np.uint8), fused, pose, stamp):
            MeasurementFrame(frame, pose).assess_track(Track(1, "", np.zeros(6), np.eye(6), stamp), False)
    obstacles = MovingObstacles(0.0, np.array([1]), *np.ones((5, 1, 3)))
    mask_moving_obstacles(Scan.from_surface_points(np.ones((2, 3)), 0.0), obstacles, pose)
