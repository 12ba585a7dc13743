from dataclasses import replace

import numpy as np
import pytest

from jmod2.sim.evaluation_worlds import make_world
from jmod2.sim.render import Renderer
from jmod2.sim.scene import Scene
from jmod2.sim.textures import Textures
from support import CAMERA, make_camera_pose


@pytest.mark.parametrize("name", ["thicket", "street"])
def test_occlusion_culling_changes_no_depth(name):
    world = make_world(name, 0)
    unbounded = replace(world, part_boxes=np.broadcast_to([[-1e4] * 3, [1e4] * 3], world.part_boxes.shape).copy())
    culled, unculled = (Renderer(variant, np.random.default_rng(0)) for variant in (world, unbounded))
    for x in (0, 20, 40):
        pose = make_camera_pose((x, 1, 2), x / 20, 0.1)
        assert np.isclose(culled.render(CAMERA, pose).depth, unculled.render(CAMERA, pose).depth).mean() > 0.9999


def make_scene():
    scene = Scene(np.random.default_rng(0), Textures())
    return scene, scene.add_material("bark", 1)


def build_test_world(scene):
    return scene.build_world((0, 0, 0), (9, 0, 0), (0, -5, 0), (9, 5, 5))


def make_moving_box():
    scene, material = make_scene()
    scene.lamps.append((0, 0, 100))
    scene.add_box((4, 0, 0), (1, 2, 3), material)
    scene.animate_last_part((2, 1, 0), 1.0)
    return build_test_world(scene)


def test_nearest_depth_has_a_cable_in_every_column():
    scene, material = make_scene()
    diameter = 0.65 * 5 / CAMERA.fx
    scene.add_rods(np.array([[5.0, -9, 0.5]]), np.array([[5.0, 9, 2.5]]), diameter, material)
    rendering = Renderer(build_test_world(scene), scene.rng).render(CAMERA, make_camera_pose((0, 0, 1.5)))
    assert rendering.nearest_depth.min(axis=0) == pytest.approx(5, abs=diameter)


def test_a_texture_moves_with_its_part():
    world = make_moving_box()
    renderer = Renderer(world, np.random.default_rng(0))
    before = renderer.render(CAMERA, make_camera_pose((0, 0, 1.5)))
    world.set_time(1.0)
    after = renderer.render(CAMERA, make_camera_pose(world.part_displacements[0] + (0, 0, 1.5)))
    assert np.abs(after.image.astype(int) - before.image)[before.obstacles].mean() < 0.5


def test_distance_follows_a_moving_part():
    world = make_moving_box()
    world.set_time(1.0)
    assert world.compute_distance(np.array([0, 0, 1.0]), 10) == pytest.approx(3.5 + world.part_displacements[0, 0])
