"""Cuboids drawn on their image, beside a top view."""

import itertools

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from jmod2.geometry.array_types import Image, Points, Pose
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import invert_pose
from jmod2.object_positioning.cuboids import Cuboid
from jmod2.visualization.depth_visualization import draw_label

IMAGE_WIDTH = 720  # px
TOP_VIEW_WIDTH = 400  # px
HEIGHT = 400  # px
TOP_VIEW_MARGIN = 10  # px
FRAME_SIZE = IMAGE_WIDTH + TOP_VIEW_WIDTH, HEIGHT
COLOURS = (255, 200, 0), (0, 200, 255), (255, 90, 160), (110, 230, 90), (255, 130, 40), (180, 140, 255)
UNIT_CUBE_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
CUBOID_EDGES = [(corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if not corner & bit]


def compute_corners(cuboid: Cuboid) -> Points:
    return np.asarray(Rotation.from_quat(cuboid.orientation).apply(UNIT_CUBE_CORNERS * cuboid.size) + cuboid.center)


def draw_cuboids(image: Image, camera: Camera, pose: Pose | None, objects: list[Cuboid], max_range: float) -> Image:
    """The top view extends `max_range` [m] ahead of the camera."""
    scale = min(IMAGE_WIDTH / camera.width, HEIGHT / camera.height)
    world_to_camera = np.eye(4) if pose is None else invert_pose(pose)
    resized_image = cv2.resize(image, (int(camera.width * scale), int(camera.height * scale)))
    canvas = np.zeros((HEIGHT, IMAGE_WIDTH, 3), np.uint8)
    top_view = np.full((HEIGHT, TOP_VIEW_WIDTH, 3), 35, np.uint8)
    canvas[: len(resized_image), : resized_image.shape[1]] = resized_image.reshape(*resized_image.shape[:2], -1)
    up = np.array([0, -1.0, 0]) if pose is None or abs(pose[2, 0]) > 0.9 else pose[2, :3]
    top_view_projection = (
        np.array([np.cross(np.cross(up, (1, 0, 0)), up), -np.cross(up, (1, 0, 0))]).T
        * (HEIGHT - 2 * TOP_VIEW_MARGIN)
        / max_range
    )
    camera_pixel = (TOP_VIEW_WIDTH // 2, HEIGHT - TOP_VIEW_MARGIN)
    ring_spacing = 10 ** np.floor(np.log10(max_range / 1.5))
    for radius in np.arange(ring_spacing, max_range, ring_spacing):
        cv2.circle(
            top_view,
            camera_pixel,
            int(radius * (HEIGHT - 2 * TOP_VIEW_MARGIN) / max_range),
            (70, 70, 70),
            1,
            cv2.LINE_AA,
        )
    draw_label(top_view, f"A ring every {ring_spacing:g} m", (6, 16))
    for cuboid in objects:
        corners = compute_corners(cuboid) @ world_to_camera[:3, :3].T + world_to_camera[:3, 3]
        colour = COLOURS[cuboid.id % len(COLOURS)]
        image_pixels = camera.project_points(np.c_[corners[:, :2], corners[:, 2].clip(0.05)]) * scale
        for panel, pixels in ((canvas, image_pixels), (top_view, corners @ top_view_projection + camera_pixel)):
            cv2.polylines(
                panel, list(pixels.clip(-1e4, 1e4).astype(np.int32)[CUBOID_EDGES]), False, colour, 1, cv2.LINE_AA
            )
        text = f"{cuboid.label} {cuboid.id}, {np.linalg.norm(corners.mean(axis=0)):.1f} m"
        draw_label(canvas, text, (int(cuboid.box[0] * scale) + 2, max(int(cuboid.box[1] * scale) - 4, 12)), colour)
    return np.hstack([canvas, top_view])
