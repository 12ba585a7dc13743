"""Calibration files: one reader for each format, selected by the file's keys."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from jmod2.geometry.camera import Camera, ImageSize
from jmod2.geometry.fisheye_models import convert_double_sphere, convert_extended_unified, convert_unified
from jmod2.geometry.poses import Pose, invert_pose, make_pose, validate_pose
from jmod2_planner.common.errors import InputError, suggest_name
from jmod2_planner.common.file_io import PathLike, read_text

MAX_FILE_SIZE = 16 << 20  # bytes. OpenCV's calibration sample also stores every detected corner.
FORMAT_NAMES = "ROS, Kalibr, OpenCV, EuRoC, OpenVINS, VINS, ORB-SLAM3 or KITTI"
DISTORTION_KEYS = ("distortion_coefficients", "distortion_coeffs", "dist_coeffs", "dist_coeff", "distcoeffs", "dist")
MATRIX_KEYS = ("camera_matrix", "cameramatrix", "k", "mtx")

Fields = dict[str, Any]  # a YAML mapping with lower-case keys, whose scalars are all strings


@dataclass(frozen=True)
class Calibration:
    camera: Camera
    extrinsics: Pose | None = None  # from the optical frame to the frame whose poses a trajectory holds
    time_shift: float = 0.0  # s to add to an image's stamp to obtain the trajectory's time
    rectified_camera: Camera | None = None  # from the projection matrix


@dataclass(frozen=True)
class CalibrationFile:
    path: Path
    fields: Fields
    image_size: ImageSize | None  # for a format that holds none
    camera_name: str  # a topic or a directory, for a format that holds several cameras

    def get_size(self, width: Any = None, height: Any = None) -> ImageSize:
        if width is not None and height is not None:
            return int(float(width)), int(float(height))
        if self.image_size is None:
            raise InputError("It holds no image size. Add image_width and image_height.")
        return self.image_size


class _StringLoader(yaml.BaseLoader):
    """Ignores tags such as `!!opencv-matrix`, and leaves scalars such as `1e-05` and `1.` to `float`."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return {str(key).lower(): value for key, value in super().construct_mapping(node, deep).items()}


def _load_fields(path: Path) -> Fields:
    if path.is_file() and path.stat().st_size > MAX_FILE_SIZE:
        raise InputError(f"{path} is not a calibration: it is larger than {MAX_FILE_SIZE >> 20} MB.")
    # OpenCV's directive `%YAML:1.0` is not valid YAML.
    text = re.sub(r"(?m)^%YAML.*", "", read_text(path).expandtabs(2))
    try:
        # `ros2 topic echo` prints one document for each message.
        fields: Any = next(filter(None, yaml.load_all(text, _StringLoader)), {})
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"{path} is not valid YAML" + (f" at line {mark.line + 1}." if mark else ".")) from None
    return fields if isinstance(fields, dict) else {}


def _get_first(fields: Fields, keys: tuple[str, ...]) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def _parse_numbers(value: Any, name: str, count: int | None = None) -> list[float]:
    """The numbers of a list, a list of rows, a mapping with `data`, or a string of them."""
    cells = value.get("data") if isinstance(value, dict) else value
    try:
        numbers = np.array(cells.split() if isinstance(cells, str) else cells, dtype=str).astype(float).ravel().tolist()
    except ValueError:
        numbers = None
    if numbers is None or count not in (None, len(numbers)):
        raise InputError(f"{name} must be {count or 'a list of'} number{'s' * (count != 1)}.")
    return list(numbers)


def _parse_scalars(fields: Fields, names: str, prefix: str = "") -> list[float]:
    return [_parse_numbers(fields[prefix + name], prefix + name, 1)[0] for name in names.split()]


def _parse_transform(fields: Fields, key: str) -> Pose | None:
    if key not in fields:
        return None
    return validate_pose(np.reshape(_parse_numbers(fields[key], key, 16), (4, 4)), key)


def _read_ros_or_opencv(file: CalibrationFile) -> Calibration:
    """`camera_calibration`'s file, an echoed `CameraInfo`, or OpenCV's `FileStorage`."""
    fields = file.fields
    size = file.get_size(_get_first(fields, ("image_width", "width")), _get_first(fields, ("image_height", "height")))
    matrix = _parse_numbers(_get_first(fields, MATRIX_KEYS), "camera_matrix", 9)
    distortion = _get_first(fields, (*DISTORTION_KEYS, "d"))
    unknown_keys = [key for key in fields if "dist" in key and key != "distortion_model"]
    if distortion is None and unknown_keys:
        raise InputError(f"The key '{unknown_keys[0]}' is unknown. {suggest_name(unknown_keys[0], DISTORTION_KEYS)}")
    is_fisheye = fields.get("camera_model", "").lower() == "fisheye" or fields.get("fisheye_model") in ("1", "true")
    model = "equidistant" if is_fisheye else str(fields.get("distortion_model") or "plumb_bob")
    coefficients = _parse_numbers(distortion or [], "distortion_coefficients")
    projection = _get_first(fields, ("projection_matrix", "p"))
    return Calibration(
        Camera.from_matrix(*size, matrix, coefficients, model),
        rectified_camera=Camera.from_projection(*size, _parse_numbers(projection, "projection_matrix", 12))
        if projection
        else None,
    )


def _read_kalibr_camera(file: CalibrationFile, fields: Fields) -> Camera:
    size = file.get_size(*_parse_numbers(fields["resolution"], "resolution", 2))
    *shape, fx, fy, cx, cy = _parse_numbers(fields["intrinsics"], "intrinsics")
    distortion = _parse_numbers(_get_first(fields, DISTORTION_KEYS) or [], "distortion_coeffs")
    projection_model = fields.get("camera_model", "pinhole").lower()
    match projection_model, len(shape):
        case "pinhole", 0:
            return Camera(*size, fx, fy, cx, cy, distortion, fields["distortion_model"])
        case "omni", 1:
            return convert_unified(Camera(*size, fx, fy, cx, cy, distortion, fields["distortion_model"]), *shape)
        case "ds", 2:
            return convert_double_sphere(Camera(*size, fx, fy, cx, cy), *shape)
        case "eucm", 2:
            return convert_extended_unified(Camera(*size, fx, fy, cx, cy), *shape)
    raise InputError(
        f"camera_model '{projection_model}' with {len(shape) + 4} intrinsics is not supported. "
        "Use pinhole, omni, ds or eucm."
    )


def _read_kalibr(file: CalibrationFile) -> Calibration:
    """A camera chain of Kalibr or OpenVINS: the camera with the images' topic or name, or else `cam0`."""
    cameras = {name: fields for name, fields in file.fields.items() if re.fullmatch(r"cam\d+", name)}
    topic = f"/{file.camera_name.strip('/')}/"
    matches = [name for name in cameras if topic.startswith(f"/{cameras[name].get('rostopic', '').strip('/')}/")]
    fields = cameras[next(iter(matches or [name for name in cameras if f"/{name}/" in topic]), "cam0")]
    imu_to_camera = _parse_transform(fields, "t_cam_imu")
    extrinsics = _parse_transform(fields, "t_imu_cam") if imu_to_camera is None else invert_pose(imu_to_camera)
    (time_shift,) = _parse_numbers(fields.get("timeshift_cam_imu", "0"), "timeshift_cam_imu", 1)
    return Calibration(_read_kalibr_camera(file, fields), extrinsics, time_shift)


def _read_euroc(file: CalibrationFile) -> Calibration:
    return Calibration(_read_kalibr_camera(file, file.fields), _parse_transform(file.fields, "t_bs"))


def _read_vins_camera(file: CalibrationFile) -> Camera:
    fields = file.fields
    size = file.get_size(fields.get("image_width"), fields.get("image_height"))
    projection = fields["projection_parameters"]
    model = fields["model_type"].upper()
    if model == "KANNALA_BRANDT":
        fx, fy, cx, cy, *distortion = _parse_scalars(projection, "mu mv u0 v0 k2 k3 k4 k5")
        return Camera(*size, fx, fy, cx, cy, distortion, "equidistant")
    if model not in ("PINHOLE", "MEI"):
        raise InputError(f"model_type '{model}' is not supported. Use PINHOLE, KANNALA_BRANDT or MEI.")
    fx, fy, cx, cy = _parse_scalars(projection, "fx fy cx cy" if model == "PINHOLE" else "gamma1 gamma2 u0 v0")
    camera = Camera(*size, fx, fy, cx, cy, _parse_scalars(fields["distortion_parameters"], "k1 k2 p1 p2"))
    return camera if model == "PINHOLE" else convert_unified(camera, *_parse_scalars(fields["mirror_parameters"], "xi"))


def _read_vins(file: CalibrationFile) -> Calibration:
    """VINS-Mono's configuration, VINS-Fusion's, or a camera file that the latter names."""
    fields = file.fields
    camera_file = file
    if "cam0_calib" in fields:
        camera_path = file.path.parent / fields["cam0_calib"]
        camera_file = CalibrationFile(camera_path, _load_fields(camera_path), file.image_size, file.camera_name)
    extrinsics = _parse_transform(fields, "body_t_cam0")
    if "extrinsicrotation" in fields:
        rotation = np.reshape(_parse_numbers(fields["extrinsicrotation"], "extrinsicRotation", 9), (3, 3))
        translation = _parse_numbers(fields["extrinsictranslation"], "extrinsicTranslation", 3)
        extrinsics = validate_pose(make_pose(translation, rotation), "extrinsicRotation")
    return Calibration(_read_vins_camera(camera_file), extrinsics, _parse_numbers(fields.get("td", "0"), "td", 1)[0])


def _read_orb_slam(file: CalibrationFile) -> Calibration:
    fields = file.fields
    prefix = "camera1." if "camera1.fx" in fields else "camera."
    size = file.get_size(fields.get("camera.width"), fields.get("camera.height"))
    camera_type = fields.get("camera.type", "PinHole")
    if camera_type not in ("PinHole", "Rectified", "KannalaBrandt8"):
        raise InputError(f"Camera.type '{camera_type}' is not supported. Use PinHole, Rectified or KannalaBrandt8.")
    is_fisheye = camera_type == "KannalaBrandt8"
    coefficient_names = "k1 k2 k3 k4" if is_fisheye else "k1 k2 p1 p2 k3"
    defaults = {prefix + name: "0" for name in coefficient_names.split()}
    fx, fy, cx, cy, *distortion = _parse_scalars(defaults | fields, f"fx fy cx cy {coefficient_names}", prefix)
    camera = Camera(*size, fx, fy, cx, cy, distortion, "equidistant" if is_fisheye else "plumb_bob")
    return Calibration(camera, _parse_transform(fields, "imu.t_b_c1" if "imu.t_b_c1" in fields else "tbc"))


def _read_kitti(file: CalibrationFile) -> Calibration:
    """`calib.txt` or `calib_cam_to_cam.txt`. KITTI's poses are those of camera 0."""
    index_match = re.search(r"image_0?(\d)", file.camera_name)
    index = index_match[1] if index_match else "2"
    key = f"p_rect_0{index}" if "p_rect_00" in file.fields else f"p{index}"
    projection = np.reshape(_parse_numbers(file.fields[key], key.upper(), 12), (3, 4))
    size = file.get_size(*file.fields.get(f"s_rect_0{index}", "").split())
    camera = Camera.from_matrix(*size, projection[:, :3].ravel(), (), "plumb_bob")
    return Calibration(camera, make_pose(-np.linalg.solve(projection[:, :3], projection[:, 3]), np.eye(3)))


# The keys that identify each format, in order of precedence.
READERS: dict[tuple[str, ...], Callable[[CalibrationFile], Calibration]] = {
    ("cam0",): _read_kalibr,
    ("intrinsics",): _read_euroc,
    ("model_type", "cam0_calib"): _read_vins,
    ("camera.fx", "camera1.fx"): _read_orb_slam,
    ("p0", "p_rect_00"): _read_kitti,
    MATRIX_KEYS: _read_ros_or_opencv,
}


def read_calibration(path: PathLike, image_size: ImageSize | None = None, camera_name: str = "") -> Calibration:
    """`image_size` serves a format that holds none. `camera_name`, a topic or a directory, selects one of several."""
    fields = _load_fields(Path(path))
    reader = next((reader for keys, reader in READERS.items() if fields.keys() & keys), None)
    if not reader:
        raise InputError(f"{path} is not a calibration of {FORMAT_NAMES}: it has no 'camera_matrix' or equivalent.")
    try:
        return reader(CalibrationFile(Path(path), fields, image_size, camera_name))
    except KeyError as error:
        raise InputError(f"{path} is an incomplete calibration: it has no {error}.") from None
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path} holds an invalid value ({error}).") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
