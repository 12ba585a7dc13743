"""An autopilot's separate streams of attitude and position, and their combination into a trajectory."""

from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from jmod2.geometry.poses import FRD_TO_FLU, NED_TO_ENU, is_valid_pose
from jmod2.geometry.trajectory import CubicInterpolator, Trajectory
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

MIN_SAMPLE_PERIOD = 0.019  # s; cubic interpolation gains nothing from more than about 50 Hz
MAX_DURATION = 6 * 3600.0  # s


class SampleStream:
    """Rows of a stamp [s] and `value_count` values, decimated to `MIN_SAMPLE_PERIOD`."""

    def __init__(self, value_count: int) -> None:
        self._row_size = 1 + value_count
        self._values = array("d")

    def __len__(self) -> int:
        return len(self._values) // self._row_size

    def add_sample(self, stamp: float, values: Iterable[float]) -> None:
        if not self._values or abs(stamp - self._values[-self._row_size]) >= MIN_SAMPLE_PERIOD:
            self._values.extend((stamp, *values))

    def get_rows(self) -> Array:
        """In order of their stamps, without the rows that are not finite."""
        rows = np.asarray(self._values).reshape(-1, self._row_size)
        rows = rows[np.isfinite(rows).all(axis=1)]
        return rows[np.unique(rows[:, 0], return_index=True)[1]]


def convert_euler_rows(rows: Array, degrees: bool = False) -> Array:
    """Rows of a stamp, roll, pitch and yaw, as rows of the stamp and a quaternion's x, y, z and w."""
    if not len(rows):
        return np.empty((0, 5))
    return np.c_[rows[:, 0], Rotation.from_euler("xyz", rows[:, 1:], degrees).as_quat()]


def combine_streams(path: Path, attitudes: Array, positions: Array, reset_stamps: Sequence[float]) -> Trajectory:
    """The trajectory at the attitude's stamps, from rows of a stamp and an FRD-to-NED quaternion or a NED position."""
    if not len(positions):
        raise InputError(f"{path} holds no valid position estimate. It needs GNSS, optical flow or external vision.")
    if not len(attitudes):
        raise InputError(f"{path} holds no attitude estimate.")
    resets = np.unique(reset_stamps)
    stamps = attitudes[:, 0]
    ned_positions = CubicInterpolator(positions[:, 0], positions[:, 1:], resets).interpolate_values(stamps)
    is_valid = is_valid_pose(ned_positions, attitudes[:, 1:])
    if not is_valid.any():
        raise InputError(f"{path} holds no attitude and position for the same time.")
    if np.ptp(stamps[is_valid]) > MAX_DURATION:
        raise InputError(f"{path} spans more than {MAX_DURATION / 3600:g} hours, the limit for a flight log.")
    rotations = (
        Rotation.from_matrix(NED_TO_ENU[:3, :3])
        * Rotation.from_quat(attitudes[is_valid, 1:])
        * Rotation.from_matrix(FRD_TO_FLU[:3, :3])
    )
    return Trajectory(stamps[is_valid], ned_positions[is_valid] @ NED_TO_ENU[:3, :3].T, rotations.as_quat(), resets)
