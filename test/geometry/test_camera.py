import cv2
import numpy as np
import pytest

from jmod2 import Camera
from jmod2.geometry.rectifier import Rectifier
from jmod2_planner.common.errors import InputError

CAMERAS = [
    Camera(640, 480, 420, 425, 330, 235, (-0.28, 0.07, 0.001, -0.001, 0)),
    Camera(752, 480, 300, 300, 370, 245, (-0.01, 0.03, -0.02, 0.005), "equidistant"),
    Camera(512, 512, 191, 191, 255, 257, (0.003, 0.001, -0.002, 0.0002), "equidistant"),
    Camera.from_hfov(3840, 2160, 2.2),
]


def assert_rectifies(camera):
    """A spot's centroid is rectified to the projection of its ray, and restored to its source pixel."""
    rectifier = Rectifier(camera)
    image = np.zeros((camera.height, camera.width), np.uint8)
    spot = np.round(np.multiply(camera.size, (0.3, 0.7)))
    cv2.circle(image, spot.astype(int).tolist(), camera.width // 40, 255, -1)
    rectified = rectifier.rectify_image(image)[..., 0]
    for rendered, expected, tolerance in (
        (rectified, rectifier.camera.project_points(camera.compute_rays(spot)), 0.5),
        (rectifier.restore_map(rectified), spot, camera.width / 300),
    ):
        moments = cv2.moments(rendered)
        assert np.allclose([moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]], expected, atol=tolerance)


@pytest.mark.parametrize("camera", CAMERAS)
def test_rectifies_each_distortion_model(camera):
    assert_rectifies(camera)


def test_rectifies_real_calibrations(data):
    paths = list((data / "calibration").glob("*.yaml"))
    assert len(paths) > 5
    for path in paths:
        assert_rectifies(Camera.from_file(path))


@pytest.mark.parametrize("camera", CAMERAS)
def test_a_calibration_round_trips_with_any_line_ending_and_indentation(camera, tmp_path):
    camera.save(path := tmp_path / "camera.yaml")
    assert Camera.from_file(path) == camera
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").replace(b"  ", b"\t"))
    assert Camera.from_file(path) == camera


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("420.0", "0.0", "not calibrated"),
        ("420.0", "nan", "not calibrated"),
        ("camera_matrix", "matrix", "no 'camera_matrix'"),
        ("plumb_bob", "plumb_bub", "Did you mean 'plumb_bob'"),
        ("420.0, ", "", "9 numbers"),
        ("]", "", "not valid YAML"),
    ],
)
def test_an_invalid_calibration_is_refused_with_its_cause(old, new, expected_message, tmp_path):
    CAMERAS[0].save(path := tmp_path / "camera.yaml")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=expected_message):
        Camera.from_file(path)


def test_a_calibration_scales_to_another_size_but_not_another_aspect_ratio():
    half = CAMERAS[0].fit_to_size(320, 240)
    assert (half.fx, half.cx) == (210, 164.75)
    with pytest.raises(InputError, match="640x480.*1280x720"):
        CAMERAS[0].fit_to_size(1280, 720)
