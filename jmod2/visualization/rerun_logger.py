"""Perception's results, the map, paths and the executive's state as Rerun entities."""

import math

import cv2
import numpy as np
import rerun

from jmod2.geometry.array_types import DepthMap, Image, Points, Pose
from jmod2.io.images import convert_to_millimetres
from jmod2.perception.obstacles import MAX_DISTANCE, Obstacle
from jmod2.perception.pipeline import View
from jmod2.visualization.depth_visualization import BOX_COLOUR
from jmod2.visualization.map_tiles import MapTiles
from jmod2.visualization.rerun_layout import TIMELINE
from jmod2_planner import MapUpdate, MovingObstacles, NavigationExecutive, Setpoint, State
from jmod2_planner.common.arrays import Array, Polyline, Vector

MAX_IMAGE_WIDTH = 640  # px
JPEG_QUALITY = 80
MAP_PERIOD = 0.25  # s between two entries of the tiles that changed
HEIGHT_COLOUR_RANGE = (-18, 26)  # voxels above the first position
HEIGHT_PALETTE = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_VIRIDIS)[:, 0, ::-1]
LINE_RADIUS = -1.5  # negative for screen points
BOX_RADIUS = -0.75  # negative for screen points
MARKER_RADIUS = -6.0  # negative for screen points
VEHICLE_RADIUS = 0.25  # m
FRUSTUM_LENGTH = 1.0  # m
PATH_COLOUR = (255, 140, 20)
TRAIL_COLOUR = (255, 255, 255)
GOAL_COLOUR = (255, 60, 60)
TRACK_COLOUR = (255, 80, 220)


class RerunLogger:
    """Each `log_` method writes at the time of the last `set_time`."""

    def __init__(self, stream: rerun.RecordingStream) -> None:
        self._stream = stream
        self._tiles = MapTiles()
        self._map_updates: list[MapUpdate] = []
        self._time = 0.0
        self._first_stamp: float | None = None
        self._map_time = -math.inf
        self._reference_height: float | None = None
        self._camera_position: Array | None = None
        self._transition_count = 0
        self._logged_values: dict[str, object] = {}
        stream.log("world", rerun.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)
        self.set_time(0.0)

    def set_time(self, seconds: float) -> None:
        self._time = seconds
        self._stream.set_time(TIMELINE, duration=seconds)

    def set_stamp(self, stamp: float) -> None:
        """Set the time to the seconds since the first `stamp`."""
        self._first_stamp = stamp if self._first_stamp is None else self._first_stamp
        self.set_time(stamp - self._first_stamp)

    def _update_value(self, entity: str, value: object) -> bool:
        """Whether `value` differs from the last one of `entity`. The viewer holds a value until the next."""
        is_changed = self._logged_values.get(entity) != value
        self._logged_values[entity] = value
        return is_changed

    def log_frame(self, image: Image, camera_pose: Pose | None, result: View) -> None:
        self._log_image(image, result.obstacles)
        camera = result.camera
        if self._update_value("world/camera", camera):
            pinhole = rerun.Pinhole(
                focal_length=(camera.fx, camera.fy),
                principal_point=(camera.cx + 0.5, camera.cy + 0.5),  # Rerun's pixel centres are at half-integers.
                resolution=camera.size,
                image_plane_distance=FRUSTUM_LENGTH,
                color=TRAIL_COLOUR,
            )
            self._stream.log("world/camera", pinhole)
        self._log_depth("world/camera/depth", result.depth)
        self._log_depth("world/camera/free_range", result.free_range)
        if camera_pose is not None:
            self._log_camera_pose(camera_pose)
        if abs(self._time - self._map_time) >= MAP_PERIOD:
            self.log_map_changes()

    def _log_image(self, image: Image, obstacles: list[Obstacle]) -> None:
        scale = min(MAX_IMAGE_WIDTH / image.shape[1], 1)
        scaled_image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        boxes = rerun.Boxes2D(
            array=(np.reshape([obstacle.box for obstacle in obstacles], (-1, 4)) + 0.5) * scale,
            array_format=rerun.Box2DFormat.XYXY,
            colors=BOX_COLOUR,
            radii=BOX_RADIUS,
            labels=[f"{obstacle.distance:.1f} m" for obstacle in obstacles],
        )
        self._stream.log("image", rerun.Image(scaled_image).compress(JPEG_QUALITY))
        self._stream.log("image/obstacles", boxes)

    def _log_depth(self, entity: str, depth: DepthMap) -> None:
        png = cv2.imencode(".png", convert_to_millimetres(depth))[1]
        depth_image = rerun.EncodedDepthImage(
            png.tobytes(), media_type="image/png", meter=1000, depth_range=(0, 1000 * MAX_DISTANCE)
        )
        self._stream.log(entity, depth_image)

    def _log_camera_pose(self, camera_pose: Pose) -> None:
        position = camera_pose[:3, 3].copy()
        self._stream.log("world/camera", rerun.Transform3D(translation=position, mat3x3=camera_pose[:3, :3]))
        if self._camera_position is None:
            self._reference_height = position[2]
        else:
            self.log_polyline("trail", np.array([self._camera_position, position]), TRAIL_COLOUR)
        self._camera_position = position

    def queue_map_update(self, update: MapUpdate) -> None:
        """The work is deferred, since it would otherwise count as the navigator's CPU time."""
        self._map_updates.append(update)

    def log_map_changes(self) -> None:
        self._map_time = self._time
        for update in self._map_updates:
            self._tiles.apply_update(update)
        self._map_updates.clear()
        resolution = self._tiles.resolution
        for name, centres in self._tiles.pop_changed_tiles():
            heights = (centres[:, 2] - (self._reference_height or 0)) / resolution
            colours = HEIGHT_PALETTE[np.interp(heights, HEIGHT_COLOUR_RANGE, (0, 255)).astype(int)]
            self._stream.log(f"world/map/{name}", rerun.Points3D(centres, colors=colours, radii=resolution / 2))

    def log_polyline(self, name: str, vertices: Polyline, colour: tuple[int, int, int]) -> None:
        self._stream.log(f"world/{name}", rerun.LineStrips3D([vertices], colors=colour, radii=LINE_RADIUS))

    def log_markers(self, name: str, positions: Points | Vector, colour: tuple[int, int, int]) -> None:
        points = rerun.Points3D(np.reshape(positions, (-1, 3)), colors=colour, radii=MARKER_RADIUS)
        self._stream.log(f"world/{name}", points)

    def log_route(self, waypoints: Polyline) -> None:
        """A path that was planned once, from its start to its goal."""
        self._reference_height = waypoints[0, 2]
        self.log_polyline("path", waypoints, PATH_COLOUR)
        self.log_markers("start", waypoints[0], TRAIL_COLOUR)
        self.log_markers("waypoints", waypoints[-1], GOAL_COLOUR)

    def log_state(self, name: str, value: str) -> None:
        """A lane of the state timeline. An empty `value` is a gap."""
        if self._update_value(f"state/{name}", value):
            self._stream.log(f"state/{name}", rerun.StateChange(state=value or []))

    def log_event(self, text: str) -> None:
        self._stream.log("events", rerun.TextLog(text))

    def log_speed(self, name: str, velocity: Vector) -> None:
        self._stream.log(f"speed/{name}", rerun.Scalars(math.hypot(*velocity)))

    def log_control_step(self, executive: NavigationExecutive, state: State, setpoint: Setpoint) -> None:
        if np.isfinite(state.position).all():
            self._stream.log("world/vehicle", rerun.Transform3D(translation=state.position))
        if self._update_value("world/vehicle", VEHICLE_RADIUS):
            self._stream.log("world/vehicle", rerun.Points3D([(0, 0, 0)], colors=TRAIL_COLOUR, radii=VEHICLE_RADIUS))
        self.log_speed("measured", state.velocity)
        self.log_speed("setpoint", setpoint.velocity)
        self.log_markers("setpoint", setpoint.position, PATH_COLOUR)
        if self._update_value("world/path", executive.path.tobytes()):
            self.log_polyline("path", executive.path, PATH_COLOUR)
        if self._update_value("world/waypoints", executive.waypoints.revision):
            self.log_markers("waypoints", executive.waypoints.points, GOAL_COLOUR)
        if self._update_value("world/tracks", executive.moving_obstacles.stamp):
            self._log_tracks(executive.moving_obstacles)
        self._log_transitions(executive)

    def _log_tracks(self, tracks: MovingObstacles) -> None:
        speeds = np.linalg.norm(tracks.velocities, axis=1)
        labels = [f"#{track_id} {speed:.1f} m/s" for track_id, speed in zip(tracks.ids, speeds, strict=True)]
        self._stream.log(
            "world/tracks",
            rerun.Boxes3D(centers=tracks.positions, half_sizes=tracks.half_extents, colors=TRACK_COLOUR, labels=labels),
            rerun.Arrows3D(origins=tracks.positions, vectors=tracks.velocities, colors=TRACK_COLOUR),
        )

    def _log_transitions(self, executive: NavigationExecutive) -> None:
        self.log_state("status", executive.summary)
        self.log_state("executive", executive.state_machine.state.value)
        self.log_state("recovery", executive.recovery)
        for transition in executive.state_machine.get_transitions_since(self._transition_count):
            self.log_event(str(transition))
        self._transition_count = executive.state_machine.transition_count
