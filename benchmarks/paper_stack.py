"""The paper's stack, to time beside ours: its network on ONNX Runtime, octomap-python and ompl.

The network's weights are random, which does not change its time, so the map is given true depth in its place.
"""

import math
import tempfile
from pathlib import Path

import cv2
import numpy as np
import octomap
from common import measure_time
from planning import BOUNDS, compute_free_mask, make_distance_field, plan_with_ompl, voxelize_world

from jmod2.perception.inference import Network
from jmod2.sim.sensor import CAMERA
from jmod2.training.export import write_onnx
from jmod2.training.vgg19_model import JMod2Vgg19

RAYS = CAMERA.with_size(*JMod2Vgg19.size).compute_rays()


def make_paper_network():
    with tempfile.TemporaryDirectory() as directory:
        write_onnx(JMod2Vgg19(), path := Path(directory) / "paper.onnx")
        return Network(path, CAMERA.with_size(*JMod2Vgg19.size))


class PaperStack:
    def __init__(self, network, world):
        self._network = network
        self._map = octomap.OcTree(0.2)
        self._goal = tuple(world.goal)
        self._field = make_distance_field(voxelize_world(world, 0.2), 0.7)
        self._free_mask = compute_free_mask(self._field, *BOUNDS, 0.7)

    def measure_frame_time(self, frame, depth):
        """Milliseconds for the network and for the map."""
        pose = frame.camera_pose
        depth = cv2.resize(np.minimum(depth, 40), JMod2Vgg19.size, None, 0, 0, cv2.INTER_NEAREST)
        points = (RAYS * depth[..., None]).reshape(-1, 3) @ pose[:3, :3].T + pose[:3, 3]
        insertion = measure_time(self._map.insertPointCloud, points, pose[:3, 3].copy(), 20.0)
        return measure_time(self._network.predict, frame.image)[1], insertion[1]

    def measure_replan_time(self, position):
        """Milliseconds for one search, or NaN from where ompl cannot start."""
        is_valid_start = (
            (position > BOUNDS[0]).all()
            and (position < BOUNDS[1]).all()
            and self._field.query_points(position)[0] >= 0.7
        )
        return (
            plan_with_ompl(self._free_mask, *BOUNDS, 0.2, tuple(position), self._goal)[1]
            if is_valid_start
            else math.nan
        )
