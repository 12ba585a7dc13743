"""RViz markers for obstacles, tracks, cuboids, the vehicle and its waypoints."""

import itertools

import numpy as np
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Point, Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from jmod2.geometry.camera import Camera
from jmod2.object_positioning.cuboids import Cuboid
from jmod2.perception.obstacles import Obstacle
from jmod2.visualization.cuboid_visualization import CUBOID_EDGES, compute_corners
from jmod2_planner import MovingObstacles
from jmod2_planner.common.arrays import Array, Points, Position, norm
from jmod2_ros.conversions import make_header, make_vector

YELLOW = (1.0, 0.86, 0.0, 1.0)
BLUE = (0.1, 0.4, 0.9, 0.35)
RED = (0.85, 0.1, 0.1, 1.0)
WHITE = (1.0, 1.0, 1.0, 1.0)
TRANSLUCENT_RED = (0.85, 0.1, 0.1, 0.4)
ARROW_DURATION = 1.0  # s of motion that a velocity's arrow spans


def _make_marker(
    header: Header, name: str, marker_type: int, size: float, color: tuple[float, ...], points: Points
) -> Marker:
    marker = Marker(
        header=header, ns=name, type=marker_type, scale=make_vector(Vector3, [size] * 3), lifetime=Duration(sec=1)
    )
    marker.color = ColorRGBA(**dict(zip("rgba", color, strict=True)))
    marker.points = [make_vector(Point, point) for point in points]
    marker.action = Marker.ADD if len(points) else Marker.DELETE
    return marker


def _make_text_marker(header: Header, name: str, text: str, position: Position, marker_id: int = 0) -> Marker:
    marker = Marker(
        header=header, ns=name, id=marker_id, type=Marker.TEXT_VIEW_FACING, text=text, lifetime=Duration(sec=1)
    )
    marker.scale.z = 0.4
    marker.pose.position = make_vector(Point, position)
    marker.color = ColorRGBA(**dict(zip("rgba", WHITE, strict=True)))
    return marker


def make_obstacle_markers(obstacles: list[Obstacle], camera: Camera, header: Header) -> MarkerArray:
    """Each box as a rectangle at its distance, labelled with that distance."""
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    lines = list[Array]()
    for marker_id, obstacle in enumerate(obstacles):
        left, top, right, bottom = obstacle.box
        corners = (
            camera.compute_rays(np.array([[left, top], [right, top], [right, bottom], [left, bottom]]))
            * obstacle.distance
        )
        lines += itertools.chain(*zip(corners, np.roll(corners, -1, axis=0), strict=True))
        # At the rectangle's centre, the obstacle's own voxels would occlude the label.
        markers.append(_make_text_marker(header, "distances", f"{obstacle.distance:.1f}m", corners[0], marker_id))
    return MarkerArray(
        markers=[*markers, _make_marker(header, "boxes", Marker.LINE_LIST, 0.04, YELLOW, np.array(lines))]
    )


def make_track_markers(tracks: MovingObstacles | None, frame: str) -> list[Marker]:
    """Each track as a box, with an arrow for its velocity, and its ID and speed as text."""
    if tracks is None:
        return []
    header = make_header(tracks.stamp, frame)
    markers = []
    for track_id, position, velocity, half_extents in zip(
        tracks.ids.tolist(), tracks.positions, tracks.velocities, tracks.half_extents, strict=True
    ):
        box = _make_marker(header, "tracks", Marker.CUBE_LIST, 0, TRANSLUCENT_RED, position[None])
        box.scale = make_vector(Vector3, 2 * half_extents)
        top = position + (0, 0, half_extents[2])
        arrow = _make_marker(
            header, "velocities", Marker.ARROW, 0.1, RED, np.array([top, top + ARROW_DURATION * velocity])
        )
        arrow.scale.y = arrow.scale.z = 0.3
        box.id = arrow.id = track_id
        text = f"{track_id}\n{norm(velocity):.1f}m/s"
        markers += [box, arrow, _make_text_marker(header, "track_labels", text, top + (0, 0, 0.6), track_id)]
    return markers


def make_cuboid_markers(cuboids: list[Cuboid], header: Header) -> MarkerArray:
    edges = np.array([compute_corners(cuboid)[CUBOID_EDGES] for cuboid in cuboids]).reshape(-1, 3)
    labels = [
        _make_text_marker(header, "labels", f"{cuboid.label}\n{cuboid.id}", cuboid.center, cuboid.id)
        for cuboid in cuboids
    ]
    delete_all = Marker(header=header, action=Marker.DELETEALL)
    return MarkerArray(
        markers=[delete_all, *labels, _make_marker(header, "cuboids", Marker.LINE_LIST, 0.02, YELLOW, edges)]
    )


def make_mission_markers(
    position: Position, padding: float, waypoints: list[Position], status: str, header: Header
) -> MarkerArray:
    """The vehicle with its padding and its status, and the remaining waypoints."""
    markers = [
        _make_marker(header, "vehicle", Marker.SPHERE_LIST, 2 * padding, BLUE, position[None]),
        _make_marker(header, "goals", Marker.SPHERE_LIST, 0.5, RED, np.array(waypoints)),
        _make_text_marker(header, "status", status.replace(": ", "\n"), position + (0, 0, padding + 0.5)),
    ]
    return MarkerArray(markers=markers)
