import math

import numpy as np
import pytest
import trimesh
from PIL import Image
from pypcd4 import Encoding, PointCloud

from jmod2.config import Config
from jmod2.evaluation.batch_runner import load_flights, save_flights
from jmod2.evaluation.flight import FlightLogger, configure_flight
from jmod2.geometry.camera import Camera
from jmod2.sim import site_files, voxel_surfaces
from jmod2.sim.render import Renderer, rasterise_view
from jmod2.sim.simulation import Scenario, Simulation
from jmod2.sim.site_world import MAX_PART_SIZE
from jmod2.sim.vehicle import STEP
from jmod2_planner import OccupancyMap, Setpoint
from jmod2_planner.common.errors import ConfigurationError, InputError
from support import make_camera_pose

CAMERA = Camera.from_hfov(64, 64, math.radians(40))
UTM_OFFSET = np.array([412_345.678, 5_412_345.678, 431.2])
START = np.array([0, 0, 1.5])
GOAL = np.array([10, 0, 2.0])
WALL_DISTANCE = 5.0
Z_UP_TO_Y_UP = trimesh.transformations.rotation_matrix(-math.pi / 2, (1, 0, 0))


def make_yard():
    """A slab whose top is at z = 0, and a block whose front is `WALL_DISTANCE` ahead of the start."""
    slab = trimesh.creation.box(bounds=[(-4, -6, -0.5), (14, 6, 0)])
    return slab + trimesh.creation.box(bounds=[(WALL_DISTANCE, -3, -0.2), (7, 3, 4)])


def sample_yard(density=150):
    """Random points on the ground and on the block's front, as a scanner sees them."""
    rng = np.random.default_rng(0)
    ground = rng.uniform((-2, -3, 0), (12, 3, 0), (84 * density, 3))
    return np.vstack([ground, rng.uniform((WALL_DISTANCE, -3, 0), (WALL_DISTANCE, 3, 4), (24 * density, 3))])


def make_scenario(path, offset=(0, 0, 0), start=START, goal=GOAL, **options):
    return Scenario(world=str(path), start=tuple(np.add(start, offset)), goal=tuple(np.add(goal, offset)), **options)


def compute_wall_depths(world):
    inverse_depth, _ = rasterise_view(world, CAMERA, make_camera_pose(world.start + (0, 0, 0.5)))
    return 1 / np.maximum(inverse_depth, 1e-9)


def render_wall(path):
    world = make_scenario(path).build_world()
    return Renderer(world, np.random.default_rng(0)).render(CAMERA, make_camera_pose((0, 0, 2))).image


def get_dominant_channels(image):
    """In the upper left, the upper right and the lower left quadrant."""
    return [image[row, column].argmax() for row, column in ((16, 16), (16, 48), (48, 16))]


@pytest.fixture
def yard_path(tmp_path):
    make_yard().export(path := tmp_path / "yard.ply")
    return path


@pytest.mark.parametrize("name", ["yard.ply", "YARD.OBJ", "yard.glb", "yard.gltf"])
def test_a_mesh_is_read_in_its_formats_up_axis(tmp_path, name):
    mesh = make_yard().apply_transform(Z_UP_TO_Y_UP if ".gl" in name else np.eye(4))
    mesh.export(tmp_path / name)
    world = make_scenario(tmp_path / name).build_world()
    assert world.start == pytest.approx(START, abs=1e-5)
    assert compute_wall_depths(world) == pytest.approx(WALL_DISTANCE, abs=1e-4)


def test_gltf_instances_follow_their_nodes(tmp_path):
    scene = trimesh.Scene(make_yard().apply_transform(Z_UP_TO_Y_UP))
    scene.graph.update("copy", geometry="geometry_0", matrix=trimesh.transformations.translation_matrix((-2, 0, 0)))
    scene.export(tmp_path / "yard.glb")
    assert compute_wall_depths(make_scenario(tmp_path / "yard.glb").build_world()) == pytest.approx(3, abs=1e-4)


def test_scale_and_up_axis_convert_a_file(tmp_path):
    make_yard().apply_transform(Z_UP_TO_Y_UP).apply_scale(1000).export(tmp_path / "yard.obj")
    world = make_scenario(tmp_path / "yard.obj", world_scale=0.001, up_axis="y").build_world()
    assert compute_wall_depths(world) == pytest.approx(WALL_DISTANCE, abs=1e-4)


def test_an_obj_file_may_have_a_bom_crlf_tabs_and_indentation(tmp_path):
    lines = make_yard().export(file_type="obj", header=None).strip().splitlines()
    text = "\r\n  ".join(line.replace(" ", "\t") for line in lines)
    (tmp_path / "yard.obj").write_bytes(text.encode("utf-8-sig"))
    assert compute_wall_depths(make_scenario(tmp_path / "yard.obj").build_world()) == pytest.approx(5, abs=1e-4)


def test_a_georeferenced_site_has_its_origin_on_the_ground_below_the_start(tmp_path):
    mesh = make_yard()
    header = mesh.export(file_type="ply", encoding="ascii").decode().partition("end_header")[0]
    rows = [f"{x} {y} {z}" for x, y, z in mesh.vertices + UTM_OFFSET] + [f"3 {a} {b} {c}" for a, b, c in mesh.faces]
    (tmp_path / "yard.ply").write_text(header + "end_header\n" + "\n".join(rows))
    world = make_scenario(tmp_path / "yard.ply", UTM_OFFSET).build_world()
    assert world.origin == pytest.approx(UTM_OFFSET, abs=1e-4)
    assert world.goal == pytest.approx(GOAL, abs=1e-4)
    assert compute_wall_depths(world) == pytest.approx(WALL_DISTANCE, abs=1e-4)


def test_a_model_without_ground_stands_on_a_plane_and_may_be_flown_around(tmp_path):
    trimesh.creation.box(bounds=[(5, -3, 20), (7, 3, 24)]).export(tmp_path / "block.obj")
    world = make_scenario(tmp_path / "block.obj", (0, 0, 20)).build_world()
    assert world.compute_distance(world.start) == pytest.approx(1.5, abs=0.03)
    assert world.bounds[1, 1] > 50


def test_the_geofence_is_in_site_coordinates_and_ends_at_the_sites_edge(tmp_path):
    make_yard().apply_translation(UTM_OFFSET).export(tmp_path / "yard.obj")
    scenario = make_scenario(tmp_path / "yard.obj", UTM_OFFSET)
    config = Config(planner={"geofence": (UTM_OFFSET[:2] + [(-2, -50), (50, 4)]).ravel().tolist()})
    assert configure_flight(config, scenario, scenario.build_world()).planner.geofence == pytest.approx((-2, -6, 14, 4))


@pytest.mark.parametrize("encoding", [Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED])
def test_every_pcd_encoding_gives_the_points_and_their_colours(tmp_path, encoding):
    points = np.tile([[1.5, 2, 3], [4, 5, -6.25]], (50, 1))
    columns = [*points.T, np.tile([0x102030, 0xA0B0C0], 50)]
    cloud = PointCloud.from_points(columns, ("x", "y", "z", "rgb"), (np.float32,) * 3 + (np.uint32,))
    cloud.save(tmp_path / "cloud.pcd", encoding)
    geometry = site_files.read_site(tmp_path / "cloud.pcd")
    assert np.array_equal(geometry.points, points)
    assert geometry.point_colours[:2].tolist() == [[0x10, 0x20, 0x30], [0xA0, 0xB0, 0xC0]]


@pytest.mark.parametrize("density", [20, 150])
def test_a_point_cloud_becomes_a_closed_surface_at_its_own_spacing(tmp_path, density):
    points = np.vstack([sample_yard(density), [np.nan] * 3]) + UTM_OFFSET
    PointCloud.from_points(points, ("x", "y", "z"), [np.float64] * 3).save(tmp_path / "yard.pcd")
    depths = compute_wall_depths(make_scenario(tmp_path / "yard.pcd", UTM_OFFSET).build_world())[:48]
    assert depths.max() <= WALL_DISTANCE + 1e-4
    assert depths.min() > WALL_DISTANCE - 2 / math.sqrt(density)


def test_the_voxels_of_a_large_cloud_grow_to_the_limit(monkeypatch):
    points = sample_yard()
    fine_count = len(voxel_surfaces.reconstruct_surface(points, None).triangles)
    monkeypatch.setattr(voxel_surfaces, "MAX_VOXEL_COUNT", 500)
    assert len(voxel_surfaces.reconstruct_surface(points, None).triangles) < fine_count / 3


def test_a_voxel_surface_encloses_exactly_its_voxels():
    grid = voxel_surfaces.VoxelGrid(np.random.default_rng(0).uniform((-2, -2, -10), (2, 2, 10), (6000, 3)), 0.5)
    signed_volume = np.linalg.det(grid.extract_surface(grid.keys).triangles).sum() / 6
    assert signed_volume == pytest.approx(len(grid.keys) * 0.5**3)


def test_an_octomap_keeps_its_voxels(tmp_path):
    occupancy_map = OccupancyMap(0.25)
    occupancy_map.insert(sample_yard() + (0.1, 0, -0.1), START)
    occupancy_map.save(tmp_path / "yard.bt")
    world = make_scenario(tmp_path / "yard.bt").build_world()
    assert world.start == pytest.approx(START, abs=1e-5)
    assert compute_wall_depths(world) == pytest.approx(WALL_DISTANCE, abs=1e-4)


def test_a_large_mesh_is_split_into_compact_parts_that_keep_every_triangle(tmp_path):
    mesh = trimesh.creation.icosphere(4, radius=3).apply_translation((5, 0, 3))
    mesh.faces = np.random.default_rng(0).permutation(mesh.faces)
    mesh.export(tmp_path / "sphere.ply")
    world = make_scenario(tmp_path / "sphere.ply").build_world()
    site_triangles = world.triangles[: world.part_offsets[-2]]
    assert np.diff(world.part_offsets).max() <= MAX_PART_SIZE
    assert np.ptp(world.part_boxes[:-1], axis=1).mean() < 2.2
    assert trimesh.triangles.area(site_triangles).sum() == pytest.approx(mesh.area)


def make_wall():
    """A square that fills the view of `render_wall`, from its lower left corner anticlockwise."""
    return trimesh.Trimesh([(5, 2, 0), (5, -2, 0), (5, -2, 4), (5, 2, 4)], [(0, 1, 2), (0, 2, 3)])


@pytest.mark.parametrize("name", ["wall.obj", "wall.glb"])
def test_a_texture_image_is_rendered_upright(tmp_path, name):
    quadrants = np.array([[(200, 20, 20), (20, 200, 20)], [(20, 20, 200), (99, 99, 99)]], np.uint8)
    wall = make_wall().apply_transform(Z_UP_TO_Y_UP if ".gl" in name else np.eye(4))
    image = Image.fromarray(quadrants.repeat(16, 0).repeat(16, 1))
    wall.visual = trimesh.visual.TextureVisuals(uv=[(0, 0), (1, 0), (1, 1), (0, 1)], image=image)
    wall.export(tmp_path / name)
    assert get_dominant_channels(render_wall(tmp_path / name)) == [0, 1, 2]


def test_vertex_colours_are_interpolated(tmp_path):
    wall = make_wall()
    wall.visual.vertex_colors = [(0, 0, 200), (50, 50, 50), (0, 200, 0), (200, 0, 0)]
    wall.export(tmp_path / "wall.ply")
    assert get_dominant_channels(render_wall(tmp_path / "wall.ply")) == [0, 1, 2]


def test_a_point_cloud_keeps_its_colours(tmp_path):
    points = sample_yard()
    channels = np.where(points[:, 2] < 2, 2, points[:, 1] < 0)
    trimesh.PointCloud(points, 200 * np.eye(3, dtype=np.uint8)[channels]).export(tmp_path / "yard.ply")
    assert get_dominant_channels(render_wall(tmp_path / "yard.ply")) == [0, 1, 2]


@pytest.mark.parametrize("colour", [None, (150, 100, 50)])
def test_a_surface_without_an_image_gets_procedural_texture(tmp_path, colour):
    wall = make_wall()
    wall.visual.face_colors = colour
    wall.export(tmp_path / "wall.ply")
    green = render_wall(tmp_path / "wall.ply")[..., 1].astype(float)
    assert np.abs(np.diff(green)).mean() > 0.01 * green.mean()


def test_a_missing_material_file_is_reported(tmp_path, caplog):
    (tmp_path / "yard.obj").write_text("mtllib yard.mtl\n" + make_yard().export(file_type="obj"))
    make_scenario(tmp_path / "yard.obj").build_world()
    assert "yard.mtl, which is not in its directory" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": (6, 0, 2)}, r"start \(6, 0, 2\) is inside an obstacle"),
        ({"goal": (6, 0, 2)}, r"goal \(6, 0, 2\) is inside an obstacle"),
        ({"goal": (4.9, 0, 2)}, "a surface is 0.10 m away"),
        ({"start": (0, 0, -3)}, r"outside .* spans \(-4, -6, -0.5\) to \(14, 6, 4\)"),
        ({"goal": (300, 0, 2)}, r"goal \(300, 0, 2\) is outside"),
        ({"goal": (10_000, 0, 2)}, "10000 m apart"),
        ({"goal": START}, "0 m apart"),
        ({"goal": (10, 0, 9)}, "altitude of 9.00 m.*--max-altitude 5"),
    ],
)
def test_an_unusable_start_or_goal_is_rejected(yard_path, options, message):
    scenario = make_scenario(yard_path, **options)
    with pytest.raises(ConfigurationError, match=message):
        configure_flight(Config(), scenario, scenario.build_world())


def test_a_site_needs_a_start_and_a_goal(yard_path):
    with pytest.raises(ConfigurationError, match="needs --start X Y Z and --goal X Y Z"):
        Scenario(world=str(yard_path), start=(0, 0, 1)).build_world()


def test_a_closed_mesh_around_the_whole_course_is_a_room(tmp_path):
    trimesh.creation.box(bounds=[(-2, -2, -1), (12, 2, 3)]).export(tmp_path / "room.obj")
    assert make_scenario(tmp_path / "room.obj").build_world().start[2] == pytest.approx(2.5)


@pytest.mark.parametrize("scale", [1000, 100, 1e-5])
def test_implausible_units_are_rejected(tmp_path, scale):
    make_yard().apply_scale(scale).export(tmp_path / "yard.ply")
    with pytest.raises(InputError, match=r"unlikely to be metres\. Pass --world-scale"):
        make_scenario(tmp_path / "yard.ply").build_world()


PCD_HEADER = b"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH %d\nPOINTS %d\nDATA %s\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ply", b"", "is empty"),
        ("a.ply", b"<html>", "no PLY header"),
        ("a.ply", make_yard().export(file_type="ply")[:-20], "truncated"),
        ("a.ply", make_yard().export(file_type="ply", encoding="ascii")[:-30], "truncated"),
        ("a.ply", b"ply\nelement face 30000000\nend_header\n", "30,000,000 faces, and the limit is 20,000,000"),
        ("a.obj", b"# nothing\n", "contains no triangles"),
        ("a.obj", b"v 0 0 0\nv 9 0 0\nv 0 9 0\nf 1 2 7\n", "corrupt"),
        ("a.glb", make_yard().export(file_type="glb")[:-20], "truncated"),
        ("a.gltf", b'{"extensionsRequired": ["KHR_draco_mesh_compression"]}', "without mesh compression"),
        ("a.pcd", PCD_HEADER % (3, 3, b"binary") + bytes(24), "declares 3 points, but it has 2"),
        ("a.pcd", PCD_HEADER % (3, 3, b"binary_compressed") + bytes(5), "truncated"),
        ("a.pcd", PCD_HEADER % (10**9, 10**9, b"binary"), "the limit is 100,000,000"),
        ("a.bt", b"text", "not an OctoMap file"),
    ],
    ids=lambda value: "content" if isinstance(value, bytes) else None,
)
def test_a_damaged_or_oversized_file_is_rejected_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        make_scenario(tmp_path / name).build_world()


def test_a_named_world_keeps_its_geometry_under_another_course():
    world = Scenario(world="facade", start=(3, 0, 2), goal=(3, -2, 2)).build_world()
    assert np.array_equal(world.triangles, Scenario(world="facade").build_world().triangles)
    assert world.goal.tolist() == [3, -2, 2]
    assert world.start_yaw == pytest.approx(-math.pi / 2)


def test_a_goal_inside_a_named_worlds_building_is_rejected():
    centre = Scenario(world="facade").build_world().part_boxes[1].mean(axis=0)
    with pytest.raises(ConfigurationError, match=r"goal .* is inside an obstacle"):
        Scenario(world="facade", goal=tuple(centre)).build_world()


def test_a_straight_flight_crashes_into_the_site_and_its_saved_entry_repeats_the_scenario(yard_path, tmp_path):
    scenario = make_scenario(yard_path, odometry_noise=0)
    simulation = Simulation(scenario)
    velocity = np.array([2.0, 0, 0])
    while not simulation.outcome:
        simulation.advance(Setpoint(START + simulation.vehicle.time * velocity, velocity, np.zeros(3), 0.0))
    save_flights([FlightLogger(simulation).make_result()], tmp_path)
    (flight,) = load_flights(tmp_path)
    assert flight.outcome == "crashed"
    assert simulation.track[-1][0] == pytest.approx(WALL_DISTANCE - 0.3, abs=3 * STEP)
    assert Scenario(**flight.model_dump(include=set(Scenario.model_fields))) == scenario
