"""The true geometry of the Gazebo world, from its SDF file."""

from xml.etree import ElementTree

import numpy as np

from support import ROOT

DIRECTORY = ROOT / "config" / "gazebo"
LINKS = ElementTree.parse(DIRECTORY / "yard.sdf").findall(".//link[pose]")
TRACING_STEP_COUNT = 80
HIT_DISTANCE = 0.01  # m


def compute_obstacle_distances(points):
    """From each of N×3 points to the nearest box or cylinder, all of which are upright. 0 inside one."""
    distances = []
    for link in LINKS:
        offsets = np.abs(points - np.array(link.findtext("pose").split()[:3], float))
        if size := link.findtext("collision//size"):
            gaps = offsets - np.array(size.split(), float) / 2
        else:
            radius, length = (float(link.findtext(f"collision//{name}")) for name in ("radius", "length"))
            gaps = np.c_[np.hypot(offsets[:, 0], offsets[:, 1]) - radius, offsets[:, 2] - length / 2]
        distances.append(np.linalg.norm(gaps.clip(0), axis=1))
    return np.min(distances, axis=0)


def compute_true_depth(rays, camera_pose):
    """The depth of N×3 optical rays with z = 1, by sphere tracing, and which of them hit an obstacle."""
    origin = camera_pose[:3, 3]
    directions = rays @ camera_pose[:3, :3].T
    depth = np.zeros(len(rays))
    for _ in range(TRACING_STEP_COUNT):
        distances = compute_obstacle_distances(origin + depth[:, None] * directions)
        depth += distances / np.linalg.norm(rays, axis=1)
    ground_depth = origin[2] / np.maximum(-directions[:, 2], 1e-9)
    is_obstacle = (distances < HIT_DISTANCE) & (depth < ground_depth)
    return np.where(is_obstacle, depth, ground_depth), is_obstacle
