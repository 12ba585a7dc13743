"""The video of a flight: the camera image with its boxes, the depth, and a top view of the map with the path."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from jmod2.geometry.array_types import DepthMap, Image, Pixels, Points, Position
from jmod2.io.videos import open_video_writer
from jmod2.perception.obstacles import Obstacle
from jmod2.sim.simulation import Simulation
from jmod2.sim.vehicle import STEP
from jmod2.visualization.depth_visualization import draw_label, draw_preview
from jmod2_planner.common.arrays import Vector

WIDTH = 960  # px
CAMERA_HEIGHT = 300  # px
MAP_HEIGHT = 300  # px
PIXELS_PER_METRE = 14
MAX_GROUND_HEIGHT = 0.6  # m; lower voxels are drawn as ground
FLIGHT_LEVEL_TOLERANCE = 1.0  # m; voxels this close to the vehicle's altitude are drawn darkest
LAYER_COLOURS = np.resize(
    np.array([(250, 250, 250), (232, 226, 210), (160, 195, 160), (20, 90, 40)], np.uint8), (256, 1, 3)
)
AddFrame = Callable[[Image, DepthMap, list[Obstacle], Points, Points, str], object]


def draw_map(occupied: Points, path: Points, track: Points, goal: Position) -> Image:
    """A top view that is centred on the vehicle, which is at the end of `track`."""
    layers = np.zeros((MAP_HEIGHT // 2, WIDTH // 2), np.uint8)
    position = track[-1]

    def project_points(points: Points) -> Pixels:
        return np.asarray(
            (points[:, :2] - position[:2]) * (1, -1) * PIXELS_PER_METRE + (WIDTH / 2, MAP_HEIGHT / 2), np.int32
        )

    columns = ((occupied[:, 0] - position[0]) * PIXELS_PER_METRE + WIDTH / 2).astype(np.int32) >> 1
    rows = ((position[1] - occupied[:, 1]) * PIXELS_PER_METRE + MAP_HEIGHT / 2).astype(np.int32) >> 1
    is_visible = (columns >= 0) & (columns < WIDTH // 2) & (rows >= 0) & (rows < MAP_HEIGHT // 2)
    heights = occupied[:, 2][is_visible]
    cells = (rows * (WIDTH // 2) + columns)[is_visible]
    is_at_flight_level = abs(heights - position[2]) < FLIGHT_LEVEL_TOLERANCE
    for layer, selection in enumerate((slice(None), heights > MAX_GROUND_HEIGHT, is_at_flight_level), 1):
        layers.ravel()[cells[selection]] = layer
    image = cv2.LUT(cv2.cvtColor(cv2.dilate(layers, np.ones((2, 2))), cv2.COLOR_GRAY2RGB), LAYER_COLOURS)
    image = cv2.resize(image, (WIDTH, MAP_HEIGHT), interpolation=cv2.INTER_NEAREST)
    for line, colour in ((path, (240, 130, 20)), (track, (30, 90, 220))):
        cv2.polylines(image, [project_points(line)] * bool(len(line)), False, colour, 2, cv2.LINE_AA)
    cv2.drawMarker(image, project_points(goal[None])[0].tolist(), (210, 30, 30), cv2.MARKER_STAR, 14)
    cv2.circle(image, (WIDTH // 2, MAP_HEIGHT // 2), 5, (30, 90, 220), -1, cv2.LINE_AA)
    return image


@contextmanager
def open_flight_video(
    file: Path, frame_rate: float
) -> Iterator[Callable[[Image, DepthMap, list[Obstacle], Image, str], object]]:
    """Yields a function that takes an image, its depth and obstacles, the top view from `draw_map` and a caption."""
    with open_video_writer(file, frame_rate, (WIDTH, CAMERA_HEIGHT + MAP_HEIGHT)) as write_frame:

        def add_frame(image: Image, depth: DepthMap, obstacles: list[Obstacle], top_view: Image, caption: str) -> None:
            draw_label(top_view, caption, (8, 18))
            camera_preview = draw_preview(
                image, depth, obstacles, min(WIDTH // 2, CAMERA_HEIGHT * image.shape[1] // image.shape[0])
            )
            bottom_padding = max(CAMERA_HEIGHT - len(camera_preview), 0)
            right_padding = WIDTH - camera_preview.shape[1]
            padded_preview = cv2.copyMakeBorder(
                camera_preview[:CAMERA_HEIGHT], 0, bottom_padding, 0, right_padding, cv2.BORDER_CONSTANT
            )
            write_frame(np.vstack([padded_preview, top_view]))

        yield add_frame


def format_caption(seconds: float, velocity: Vector, altitude: float, status: str) -> str:
    return f"{seconds:.1f} s   {np.linalg.norm(velocity):.1f} m/s   {altitude:.1f} m up   {status}"


@contextmanager
def open_simulation_video(simulation: Simulation, output_directory: Path) -> Iterator[AddFrame]:
    """Yields a function that takes an image, its depth and obstacles, the occupied voxels, the path and the status."""
    scenario = simulation.scenario
    vehicle = simulation.vehicle
    track = []
    frame_rate = 1 / (STEP * scenario.steps_per_frame)
    with open_flight_video(output_directory / f"flight-{scenario.seed}.mp4", frame_rate) as write_frame:

        def add_frame(
            image: Image, depth: DepthMap, obstacles: list[Obstacle], occupied: Points, path: Points, status: str
        ) -> None:
            track.append(vehicle.estimate[-1][:3, 3])
            top_view = draw_map(occupied, path, np.array(track), simulation.world.goal)
            caption = format_caption(vehicle.time, vehicle.velocity, vehicle.position[2], status)
            write_frame(image, depth, obstacles, top_view, caption)

        yield add_frame
