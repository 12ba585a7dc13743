"""Rigid transforms as 4×4 matrices."""

import math

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from jmod2_planner.common.arrays import Array, Vector
from jmod2_planner.common.errors import ConfigurationError, InputError

Pose = Array  # 4×4
Poses = Array  # N×4×4

# REP 103: the optical frame of a camera that looks along the body's x axis.
OPTICAL_TO_BODY = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
# Between an autopilot's axes and those of REP 103. Each is its own inverse.
NED_TO_ENU = np.array([[0.0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1]])
FRD_TO_FLU = np.diag([1.0, -1, -1, 1])
MAX_QUATERNION_NORM_ERROR = 0.1
MAX_ORTHONORMALITY_ERROR = 0.01  # in any element of R·Rᵀ


def make_pose(position: Vector, rotation: Array) -> Pose:
    pose = np.eye(4)
    pose[:3, :3] = rotation
    pose[:3, 3] = position
    return pose


def make_poses(positions: Array, quaternions: Array) -> Poses:
    """Poses from rows of x, y, z and of x, y, z, w. A row with NaN gives a pose of NaN."""
    is_valid = np.isfinite(quaternions).all(axis=1) & np.isfinite(positions).all(axis=1)
    poses = np.full((len(positions), 4, 4), np.nan)
    if is_valid.any():
        poses[is_valid, :3, :3] = Rotation.from_quat(quaternions[is_valid]).as_matrix()
        poses[is_valid, :3, 3] = positions[is_valid]
        poses[is_valid, 3] = (0, 0, 0, 1)
    return poses


def is_valid_pose(position: Vector, quaternion: Vector) -> Array:
    """Whether the position is finite and the quaternion has unit norm, for one pose or for each row."""
    has_unit_norm = np.abs(np.linalg.norm(quaternion, axis=-1) - 1) < MAX_QUATERNION_NORM_ERROR
    return np.isfinite(position).all(axis=-1) & has_unit_norm


def pose_from_quaternion(position: Vector, quaternion: Vector) -> Pose:
    """A pose from a position and a quaternion in the order x, y, z, w."""
    # This runs for every odometry and TF message, and SciPy's `Rotation` takes many times as long.
    norm = math.hypot(*quaternion)
    if not (all(map(math.isfinite, position)) and abs(norm - 1) < MAX_QUATERNION_NORM_ERROR):
        raise InputError("A pose needs a finite position and a quaternion of length 1.")
    x, y, z, w = (float(value) * math.sqrt(2) / norm for value in quaternion)
    rotation = [
        [1 - y * y - z * z, x * y - z * w, x * z + y * w],
        [x * y + z * w, 1 - x * x - z * z, y * z - x * w],
        [x * z - y * w, y * z + x * w, 1 - x * x - y * y],
    ]
    return make_pose(position, np.array(rotation))


def parse_mount(text: str) -> Pose:
    """The extrinsics in an FLU body frame, from "x y z roll pitch yaw". With zero angles the camera faces forward."""
    try:
        values = [float(word) for word in text.strip("[] ").replace(",", " ").split()]
    except ValueError:
        values = []
    if len(values) != 6 or not np.isfinite(values).all() or np.abs(values[3:]).max() > math.tau:
        raise ConfigurationError(f"A mount is 'x y z roll pitch yaw' in metres and radians, not '{text}'.")
    return make_pose(values[:3], Rotation.from_euler("xyz", values[3:]).as_matrix()) @ OPTICAL_TO_BODY


def format_mount(extrinsics: Pose) -> str:
    """The inverse of `parse_mount`."""
    rotation = extrinsics[:3, :3] @ OPTICAL_TO_BODY[:3, :3].T
    yaw = get_yaw(rotation)
    # Removing the yaw first keeps the roll consistent with it for a camera that faces straight down.
    rotation = Rotation.from_euler("z", -yaw).as_matrix() @ rotation
    angles = math.atan2(-rotation[1, 2], rotation[1, 1]), math.atan2(-rotation[2, 0], rotation[0, 0]), yaw
    return " ".join(f"{round(value, 3) + 0.0:g}" for value in (*extrinsics[:3, 3].tolist(), *angles))


def get_quaternion(pose: Pose) -> Array:
    """In the order x, y, z, w, with its largest component positive."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = pose[:3, :3].tolist()
    # Row i is the quaternion times four times its component i. The largest is the best conditioned.
    rows = (
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    row = rows[max(range(4), key=lambda index: rows[index][index])]
    return np.array(row) / math.hypot(*row)


def get_yaw(pose: Pose) -> float:
    return float(np.arctan2(pose[1, 0], pose[0, 0]))


def invert_pose(pose: Pose) -> Pose:
    return cv2.invert(pose)[1]


def interpolate_poses(start: Pose, end: Pose, fraction: float) -> Pose:
    """Linear interpolation of the position, and spherical linear interpolation of the rotation."""
    rotation_vector = cv2.Rodrigues(start[:3, :3].T @ end[:3, :3])[0]
    position = start[:3, 3] + fraction * (end[:3, 3] - start[:3, 3])
    return make_pose(position, start[:3, :3] @ cv2.Rodrigues(fraction * rotation_vector)[0])


def validate_pose(pose: Pose, name: str = "The camera pose") -> Pose:
    """A copy of `pose`, if it is a rigid transform."""
    try:
        matrix = np.array(pose, dtype=np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        raise InputError(f"{name} must be a 4x4 matrix of finite numbers.")
    rotation = matrix[:3, :3]
    error = max(cv2.norm(rotation @ rotation.T, np.eye(3), cv2.NORM_INF), math.dist(matrix[3], (0, 0, 0, 1)))
    if error > MAX_ORTHONORMALITY_ERROR or cv2.determinant(rotation) < 0:
        raise InputError(f"{name} must be a rotation and a translation, with no scale or reflection.")
    return matrix
