from dataclasses import astuple, replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jmod2.geometry.calibration import MAX_FILE_SIZE, read_calibration
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import invert_pose, make_pose
from jmod2_planner.common.errors import InputError

RADTAN = Camera(640, 480, 420, 425, 330, 235, (-0.28, 0.07, 0.001, 2e-05))
FISHEYE = replace(RADTAN, model="equidistant")
EXTRINSICS = make_pose((0.1, -0.2, 0.3), Rotation.from_rotvec((0.1, 0.2, 1.5)).as_matrix())
K = "[420., 0., 330., 0., 425., 235., 0., 0., 1.]"
D = "[-0.28, 0.07, 0.001, 2e-05]"
SIZE = "image_width: 640\nimage_height: 480\n"
ROS = f"{SIZE}camera_matrix: {{data: {K}}}\n"
KALIBR = f"  intrinsics: [420, 425, 330, 235]\n  resolution: [640, 480]\n  distortion_coeffs: {D}\n"
VINS = (
    f"model_type: PINHOLE\n{SIZE}distortion_parameters: {{k1: -0.28, k2: 0.07, p1: 0.001, p2: 2e-05}}\n"
    "projection_parameters: {fx: 420, fy: 425, cx: 330, cy: 235}\n"
)
ORB_SLAM = "Camera.width: 640\nCamera.height: 480\n" + "".join(
    f"Camera1.{name}: {value}\n"
    for name, value in {"fx": 420, "fy": 425, "cx": 330, "cy": 235, "k1": -0.28, "k2": 0.07}.items()
)


def format_matrix(values):
    return f"!!opencv-matrix\n  rows: {len(values)}\n  dt: d\n  data: {np.ravel(values).tolist()}\n"


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "calibration.yaml").write_text(text)
        return read_calibration(tmp_path / "calibration.yaml", **options)

    return write_and_read


INTRINSICS_FILES = {
    "ros_with_radtan": (f"{ROS}distortion_model: radtan\ndistortion_coefficients: {{data: {D}}}", RADTAN),
    "ros_with_kalibr_key": (f"{ROS}distortion_model: plumb_bob\ndistortion_coeffs: {{data: {D}}}", RADTAN),
    "melodic_fisheye": (f"{ROS}camera_model: fisheye\ndistortion_coefficients: {{data: {D}}}", FISHEYE),
    "padded_fisheye": (f"{ROS}distortion_model: equidistant\ndistortion_coefficients: {{data: {D[:-1]}, 0]}}", FISHEYE),
    "opencv_fisheye": (f"%YAML:1.0\n---\n{ROS}fisheye_model: 1\ndistortion_coefficients: {D}", FISHEYE),
    "topic_echo": (
        f"height: 480\nwidth: 640\ndistortion_model: equidistant\nd: {D}\nk: {K}\n---\nwidth: 1\n---",
        FISHEYE,
    ),
    "ros1_topic_echo": (f'height: 480\nwidth: 640\ndistortion_model: "plumb_bob"\nD: {D}\nK: {K}\n---', RADTAN),
    "kalibr": (f"cam0:\n{KALIBR}  distortion_model: equidistant", FISHEYE),
    "euroc": (f"{KALIBR}  distortion_model: radial-tangential", RADTAN),
    "vins": (f"%YAML:1.0\n{VINS}", RADTAN),
    "vins_fisheye": (
        f"model_type: KANNALA_BRANDT\n{SIZE}projection_parameters: "
        "{k2: -0.28, k3: 0.07, k4: 0.001, k5: 2e-05, mu: 420, mv: 425, u0: 330, v0: 235}",
        FISHEYE,
    ),
    "orb_slam2": (
        f"{ORB_SLAM}Camera1.p1: 0.001\nCamera1.p2: 2e-05".replace("Camera1", "Camera"),
        replace(RADTAN, distortion=(*RADTAN.distortion, 0)),
    ),
    "orb_slam3_fisheye": (f'Camera.type: "KannalaBrandt8"\n{ORB_SLAM}Camera1.k3: 0.001\nCamera1.k4: 2e-05', FISHEYE),
}


@pytest.mark.parametrize(("text", "expected"), INTRINSICS_FILES.values(), ids=INTRINSICS_FILES)
def test_reads_the_intrinsics_of_each_format(read_text, text, expected):
    assert read_text(text).camera == expected


def test_reads_what_opencv_writes_with_the_size_of_the_images(tmp_path):
    storage = cv2.FileStorage(str(tmp_path / "camera.yml"), cv2.FILE_STORAGE_WRITE)
    storage.write("cameraMatrix", RADTAN.matrix)
    storage.write("distCoeffs", np.array([RADTAN.distortion]))
    storage.release()
    assert read_calibration(tmp_path / "camera.yml", RADTAN.size).camera == RADTAN


RADTAN_KALIBR = f"{KALIBR}  distortion_model: radtan\n"
EXTRINSICS_FILES = {
    "kalibr": (
        f"cam0:\n{RADTAN_KALIBR}  T_cam_imu: {invert_pose(EXTRINSICS).tolist()}\n  timeshift_cam_imu: 0.02",
        0.02,
    ),
    "openvins": (f"%YAML:1.0\n\ncam0:\n{RADTAN_KALIBR}  T_imu_cam: {EXTRINSICS.tolist()}", 0),
    "euroc": (f"{RADTAN_KALIBR}  T_BS: {{data: {EXTRINSICS.ravel().tolist()}}}", 0),
    "vins_mono": (
        f"{VINS}extrinsicRotation: {format_matrix(EXTRINSICS[:3, :3])}"
        f"extrinsicTranslation: {format_matrix(EXTRINSICS[:3, 3])}td: -0.03",
        -0.03,
    ),
    "vins_fusion": (f'cam0_calib: "cam0.yaml"\nbody_T_cam0: {format_matrix(EXTRINSICS)}td: 0.01', 0.01),
    "orb_slam3": (f"{ORB_SLAM}IMU.T_b_c1: {format_matrix(EXTRINSICS)}", 0),
}


@pytest.mark.parametrize(("text", "time_shift"), EXTRINSICS_FILES.values(), ids=EXTRINSICS_FILES)
def test_reads_the_extrinsics_and_the_time_shift(read_text, tmp_path, text, time_shift):
    (tmp_path / "cam0.yaml").write_text(VINS)
    calibration = read_text(text)
    assert calibration.extrinsics == pytest.approx(EXTRINSICS)
    assert calibration.time_shift == time_shift


@pytest.mark.parametrize(
    ("camera_name", "model"), [("", "plumb_bob"), ("cam1", "equidistant"), ("/rear/image/compressed", "equidistant")]
)
def test_selects_the_camera_of_a_chain_by_name_or_topic(read_text, camera_name, model):
    text = f"cam0:\n{RADTAN_KALIBR}cam1:\n{KALIBR}  distortion_model: equidistant\n  rostopic: /rear/image"
    assert read_text(text, camera_name=camera_name).camera.model == model


def test_reads_the_size_and_the_baseline_of_kitti_raw(read_text):
    text = "P_rect_00: 1\nS_rect_03: 6.4e+02 4.8e+02\nP_rect_03: 420 0 330 -210 0 425 235 0 0 0 1 0"
    calibration = read_text(text, camera_name="image_03")
    assert astuple(calibration.camera)[:6] == astuple(RADTAN)[:6]
    assert calibration.extrinsics[:3, 3] == pytest.approx([0.5, 0, 0])


def project_unified(x, y, z):
    return np.c_[x, y] / (z + 1.6)[:, None] * 800


def project_double_sphere(x, y, z):
    return np.c_[x, y] / (0.6 * np.sqrt(x**2 + y**2 + (z - 0.2) ** 2) + 0.4 * (z - 0.2))[:, None] * 250


def project_extended_unified(x, y, z):
    return np.c_[x, y] / (0.6 * np.sqrt(1.1 * (x**2 + y**2) + z**2) + 0.4 * z)[:, None] * 300


@pytest.mark.parametrize(
    ("model", "intrinsics", "project_rays"),
    [
        ("omni", "1.6, 800, 800", project_unified),
        ("ds", "-0.2, 0.6, 250, 250", project_double_sphere),
        ("eucm", "0.6, 1.1, 300, 300", project_extended_unified),
    ],
)
def test_a_converted_fisheye_model_projects_to_the_same_pixels(read_text, model, intrinsics, project_rays):
    text = (
        f"camera_model: {model}\nintrinsics: [{intrinsics}, 320, 240]\nresolution: [640, 480]\ndistortion_model: none"
    )
    rays = np.random.default_rng(0).uniform((-1.2, -0.8, 1), (1.2, 0.8, 1), (50, 3))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    assert read_text(text).camera.project_points(rays) == pytest.approx(project_rays(*rays.T) + (320, 240), abs=0.05)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (f"{ROS}distortion_params: {D}", "'distortion_params' is unknown"),
        (f"camera_matrix: {K}", "no image size"),
        (f"cam0:\n{KALIBR}  distortion_model: fov", "Unknown distortion model 'fov'"),
        (f"cam0:\n{KALIBR}", "no 'distortion_model'"),
        (f"cam0:\n{RADTAN_KALIBR}  camera_model: omni", "'omni' with 4 intrinsics"),
        (f"cam0:\n{RADTAN_KALIBR}  T_cam_imu: {(2 * np.eye(4)).tolist()}", "must be a rotation and a translation"),
        ("cam0: 3", "invalid value"),
        (VINS.replace("PINHOLE", "SCARAMUZZA"), "not supported"),
    ],
)
def test_refuses_what_it_cannot_interpret(read_text, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_text(text)


def test_refuses_a_file_past_the_size_limit(tmp_path):
    with (tmp_path / "camera.yaml").open("wb") as file:
        file.truncate(MAX_FILE_SIZE + 1)
    with pytest.raises(InputError, match="larger than"):
        read_calibration(tmp_path / "camera.yaml")
