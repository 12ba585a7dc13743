"""Sites, flight logs, the range scan, fences and missions, on a usual input and on one ten times its size."""

from common import print_table, measure_time  # isort: skip

import math
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import trimesh

from jmod2.autopilot.firmware import Home
from jmod2.autopilot.item_download import MissionItem
from jmod2.autopilot.mission_legs import Airspace, compile_legs
from jmod2.autopilot.protocol import PX4, mavlink
from jmod2.io.flight_logs import detect_log_format, read_flight_log
from jmod2.sim.simulation import Scenario, Simulation
from jmod2_planner import OccupancyMap, PlannerConfig
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.fence import Fence, Polygon
from jmod2_planner.mapping.range_scan import SECTOR_COUNT, compute_range_scan

sys.path.append(str(Path(__file__).parents[1] / "test"))
from log_writers import write_dataflash, write_tlog, write_ulog  # noqa: E402

LOG_RATE = 25  # Hz
SITE_WIDTH = 60.0  # m
QUERY_COUNT = 100_000


def make_terrain(vertex_count):
    """The vertices and the faces of rolling ground."""
    side = math.isqrt(vertex_count)
    x, y = np.indices((side, side)).reshape(2, -1) * (SITE_WIDTH / side)
    corners = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([np.add(corners, (0, side, 1)), np.add(corners, (1, side, side + 1))])
    return np.c_[x, y, 0.3 * np.sin(x) * np.cos(y)], faces


def prepare_site(geometry, path):
    geometry.export(path)
    return partial(Simulation, Scenario(world=str(path), start=(10, 30, 2), goal=(50, 30, 2)))


def prepare_mesh(triangle_count, directory):
    return prepare_site(trimesh.Trimesh(*make_terrain(triangle_count // 2), process=False), directory / "mesh.ply")


def prepare_cloud(point_count, directory):
    return prepare_site(trimesh.PointCloud(make_terrain(point_count)[0]), directory / "cloud.ply")


def prepare_log(write_log, suffix, duration, directory):
    stamps = np.arange(duration * LOG_RATE) / LOG_RATE
    path = write_log(directory / f"log.{suffix}", stamps, np.tile(np.eye(4), (len(stamps), 1, 1)))
    return partial(read_flight_log, path, detect_log_format(path))


def prepare_range_scan(area, _):
    """Free space is the worst case, because no ray ends early."""
    radius = math.sqrt(area / math.pi)
    bearings = np.linspace(0, math.tau, 5000)
    occupancy_map = OccupancyMap()
    origin = np.array([0, 0, 2.1])
    occupancy_map.insert(origin + (radius + 1) * np.c_[np.cos(bearings), np.sin(bearings), 0 * bearings], origin)
    return partial(compute_range_scan, occupancy_map, origin, 0.0, np.ones(SECTOR_COUNT, bool), 0.5, radius)


def make_fence(vertex_count):
    angles = np.linspace(0, math.tau, vertex_count, endpoint=False)
    return Fence(zones=[Polygon(vertices=(200 * np.c_[np.cos(angles), np.sin(angles)]).tolist())])


def prepare_fence(vertex_count, _):
    field = DistanceField(0.2, 1.5, make_fence(vertex_count).boundaries)
    return partial(field.query_points, np.random.default_rng(0).uniform(-50, 50, (QUERY_COUNT, 3)))


def prepare_mission(item_count, _):
    home = Home(np.zeros(3), (47.0, 8.0), 300.0)
    airspace = Airspace(PX4, home, make_fence(10), PlannerConfig())
    items = [
        MissionItem(mavlink.MAV_CMD_NAV_WAYPOINT, latitude=47 + 1e-6 * index, longitude=8.0, altitude=3.0)
        for index in range(item_count)
    ]
    return partial(compile_legs, items, airspace, home.position, is_landed=False)


CASES = (
    ("Setting up a flight in a mesh", prepare_mesh, 100_000, "triangles"),
    ("Setting up a flight in a point cloud", prepare_cloud, 100_000, "points"),
    ("Reading a ULog", partial(prepare_log, write_ulog, "ulg"), 120, "s"),
    ("Reading a DataFlash log", partial(prepare_log, write_dataflash, "bin"), 120, "s"),
    ("Reading a telemetry log", partial(prepare_log, write_tlog, "tlog"), 120, "s"),
    ("A range scan of free space", prepare_range_scan, 700, "m²"),
    (f"{QUERY_COUNT:,} clearances within a fence", prepare_fence, 10, "vertices"),
    ("Checking a mission", prepare_mission, 50, "items"),
)

if __name__ == "__main__":
    rows = []
    for name, prepare_call, size, unit in CASES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            # The first call loads the modules and the kernels.
            _, usual_time, large_time = (
                measure_time(prepare_call(count, Path(temporary_directory)))[1]
                for count in (size // 2, size, 10 * size)
            )
        rows.append((name, f"{size:,} {unit}", f"{usual_time:.1f}", f"{large_time:.1f}"))
    print_table(("Milliseconds", "Usual size", "At that size", "At ten times"), rows)
