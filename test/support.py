"""Scenes and files that several tests use."""

import math
import os
import socket
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import OPTICAL_TO_BODY, get_quaternion, make_pose
from jmod2.io.images import convert_to_millimetres, write_image
from jmod2.sim.evaluation_worlds import make_world
from jmod2.sim.render import Renderer
from jmod2_planner import MapUpdate
from jmod2_planner.mapping.scan import FREE, OCCUPIED
from jmod2_planner.mapping.voxel_hash import pack_keys

ROOT = Path(__file__).parents[1]
# The default is long enough for the first compilation on a slow machine.
HANG_TIMEOUT = float(os.environ.get("JMOD2_HANG_TIMEOUT", 240))  # s
CAMERA = Camera.from_hfov(320, 200, math.radians(81.5))


def make_camera_pose(position, yaw=0.0, pitch=0.0, roll=0.0):
    return make_pose(position, Rotation.from_euler("ZYX", (yaw, pitch, roll)).as_matrix()) @ OPTICAL_TO_BODY


def render_forest_views(camera, roll=0.0, count=8):
    renderer = Renderer(make_world("forest", 500), np.random.default_rng(0))
    poses = [make_camera_pose((0.2 * step, 0.15 * step, 1.6), 0.01 * step, 0.1, roll) for step in range(count)]
    return [(*renderer.render(camera, pose)[:2], pose) for pose in poses]


def write_recording(directory, views):
    CAMERA.save(directory / "camera.yaml")
    lines = []
    for index, (image, depth, pose) in enumerate(views):
        write_image(directory / "rgb" / f"{index:06}.png", image)
        write_image(directory / "depth" / f"{index:06}.png", convert_to_millimetres(depth))
        lines.append(" ".join(f"{value:.9f}" for value in (index / 10, *pose[:3, 3], *get_quaternion(pose))))
    (directory / "poses.txt").write_text("\n".join(lines) + "\n")
    return directory


def find_free_port():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def list_voxel_centres(lower, upper, resolution=0.2):
    """The centres of the voxels in a box."""
    axes = [(np.arange(round(a / resolution), round(b / resolution)) + 0.5) for a, b in zip(lower, upper, strict=True)]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3) * resolution


def make_map_snapshot(lower, upper, *obstacles):
    """A map snapshot: a box of free space, with the occupied boxes `obstacles`."""
    parts = [list_voxel_centres(*box) for box in ((lower, upper), *obstacles)]
    labels = np.where(np.arange(sum(map(len, parts))) < len(parts[0]), FREE, OCCUPIED).astype(np.int8)
    return MapUpdate(0, 0.0, 0.2, pack_keys(np.floor(np.vstack(parts) / 0.2)), labels, is_snapshot=True)


def compute_box_distances(points, boxes):
    gaps = [np.maximum(np.maximum(np.subtract(low, points), np.subtract(points, high)), 0) for low, high in boxes]
    return np.linalg.norm(gaps, axis=-1).min(axis=0)


def write_model(path, size, outputs, **metadata):
    """An ONNX model with constant `outputs` for any image of `size`."""
    onnx = pytest.importorskip("onnx")
    helper = onnx.helper
    dtype = onnx.TensorProto.FLOAT
    nodes = [
        helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.float32(value)))
        for name, value in outputs.items()
    ]
    output_infos = [helper.make_tensor_value_info(name, dtype, None) for name in outputs]
    graph = helper.make_graph(
        nodes, "fixed", [helper.make_tensor_value_info("images", dtype, [1, 3, *size[::-1]])], output_infos
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def make_terrain_snapshot(profile, *obstacles, half_width=4):
    """Ground through the (x, z) vertices of `profile`, free space up to z = 12, and the occupied boxes `obstacles`."""
    x, z = np.transpose(profile)
    points = list_voxel_centres((x[0], -half_width, z.min() - 0.2), (x[-1], half_width, 12))
    levels = np.floor(points[:, 2] / 0.2) - np.floor(np.interp(points[:, 0], x, z) / 0.2)
    parts = [points[levels > 0], points[levels == 0], *(list_voxel_centres(*box) for box in obstacles)]
    labels = np.where(np.arange(sum(map(len, parts))) < len(parts[0]), FREE, OCCUPIED).astype(np.int8)
    return MapUpdate(0, 0.0, 0.2, pack_keys(np.floor(np.vstack(parts) / 0.2)), labels, is_snapshot=True)
