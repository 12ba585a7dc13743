"""Inserting a frame, beside octomap-python: true depth at 256×160 along a line through a forest, with 20 m rays.

The argument is the forest's seed. In any forest but that of seed 0, the camera also sways.
"""

from common import print_table, measure_time  # isort: skip

import math
import sys

import numpy as np
import octomap
from scipy.spatial.transform import Rotation

from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import OPTICAL_TO_BODY, make_pose
from jmod2.sim.evaluation_worlds import make_world
from jmod2.sim.render import Renderer
from jmod2_planner import OccupancyMap

MAX_RANGE = 20.0  # m
SWAY_STDDEV = math.radians(5)  # about each axis


def render_clouds(seed, width, height, count):
    camera = Camera.from_hfov(width, height, math.radians(81.5))
    renderer = Renderer(make_world("forest", seed), np.random.default_rng(0))
    rng = np.random.default_rng(seed)
    for step in range(count):
        attitude = Rotation.from_rotvec(rng.normal(0, SWAY_STDDEV, 3)).as_matrix() if seed else np.eye(3)
        pose = make_pose((0.53 * step, 0.03, 1.55), attitude) @ OPTICAL_TO_BODY
        depth = np.minimum(renderer.render(camera, pose).depth, 2 * MAX_RANGE)
        yield (
            (camera.compute_rays() * depth[..., None]).reshape(-1, 3) @ pose[:3, :3].T + pose[:3, 3],
            pose[:3, 3].copy(),
        )


def compare_insertion(seed, resolution, width, height, count):
    occupancy_map = OccupancyMap(resolution)
    reference = octomap.OcTree(resolution)
    times = []
    for points, origin in render_clouds(seed, width, height, count):
        own_time = measure_time(occupancy_map.insert, points, origin, MAX_RANGE)[1]
        times.append((own_time, measure_time(reference.insertPointCloud, points, origin, MAX_RANGE)[1]))
    probes = np.random.default_rng(0).uniform((0, -15, -1), (25, 15, 9), (200_000, 3))
    equal_fraction = np.mean(occupancy_map.labels(probes) == reference.getLabels(probes))
    own_time, reference_time = np.mean(times, axis=0)
    return (
        f"{width}×{height}",
        f"{resolution} m",
        f"{reference_time:.0f}",
        f"{own_time:.1f}",
        f"{reference_time / own_time:.0f}×",
        f"{equal_fraction:.2%}",
    )


if __name__ == "__main__":
    OccupancyMap().insert(np.ones((1, 3)), (0, 0, 0))
    cases = (0.2, 256, 160, 20), (0.1, 256, 160, 10), (0.2, 64, 40, 20), (0.2, 816, 512, 4)
    header = "Frame", "Voxel", "octomap-python [ms]", "jmod2 [ms]", "Faster", "Equal labels"
    seed = int(sys.argv[1]) if sys.argv[1:] else 0
    print_table(header, [compare_insertion(seed, *case) for case in cases])
