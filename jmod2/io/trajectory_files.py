"""Trajectories as text: TUM, EuRoC, VINS, KITTI, and tables with named columns."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from jmod2.geometry.poses import MAX_ORTHONORMALITY_ERROR, is_valid_pose
from jmod2.geometry.trajectory import Trajectory
from jmod2.io.csv_reader import ColumnPatterns, Table, get_unit, require_valid_rows
from jmod2.io.frames import PoseFile
from jmod2.io.stamps import convert_to_seconds

# `rostopic echo -p` and PlotJuggler write the receive time beside the header's stamp.
STAMP_PATTERNS = (r".*header[./]stamp$", r"(time_?)?stamp$", r"t$|.*(time|stamp)|sec")
POSITION_PATTERNS = {
    f"t{axis}": rf"([tp]|p_\w+|pos\w*|trans\w*|.*[./](position|translation))?[_./]?{axis}$" for axis in "xyz"
}
QUATERNION_PATTERNS = {
    f"q{axis}": rf"([qr]|q_\w+|quat\w*|rot\w*|(.*[./])?(orientation|rotation))[_./]?{axis}$" for axis in "xyzw"
}
QUATERNION_PATTERNS["qw"] += "|w$"
# Components that are numbered from 0 start with w.
NUMBERED_QUATERNION_PATTERNS = {f"q{axis}": rf"q_?{index}$" for index, axis in enumerate("wxyz")}
KITTI_COLUMNS = dict.fromkeys(["r11", "r12", "r13", "tx", "r21", "r22", "r23", "ty", "r31", "r32", "r33", "tz"], "(?!)")
EUROC_CELL_COUNTS = (11, 17)  # with the velocity, as VINS writes it; and with the IMU's biases
TUM_CELL_COUNT = 8
TARTANAIR_CELL_COUNT = 7  # as TUM, without stamps


def _read_kitti(table: Table) -> PoseFile:
    line_numbers, rows = table.read_columns(KITTI_COLUMNS)
    matrices = rows.reshape(-1, 3, 4)
    rotations = matrices[:, :, :3]
    errors = np.abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
    is_rigid = (errors < MAX_ORTHONORMALITY_ERROR) & (np.linalg.det(rotations) > 0) & np.isfinite(rows).all(axis=1)
    require_valid_rows(table.path, line_numbers, is_rigid, "12 numbers must be a 3x4 pose, as in KITTI's format")
    quaternions = Rotation.from_matrix(rotations).as_quat()
    return PoseFile(str(table.path), Trajectory(np.arange(len(rows)), matrices[:, :, 3], quaternions), has_stamps=False)


def _read_quaternion_table(table: Table, patterns: ColumnPatterns, cell_count: int | None = None) -> PoseFile:
    header, indices = table.match_header(patterns)
    line_numbers, rows = table.read_columns(patterns, cell_count)
    columns = list(patterns)
    positions = rows[:, [columns.index(f"t{axis}") for axis in "xyz"]]
    quaternions = rows[:, [columns.index(f"q{axis}") for axis in "xyzw"]]
    requirement = f"the columns {' '.join(columns)} need a finite position and a quaternion of length 1"
    require_valid_rows(table.path, line_numbers, is_valid_pose(positions, quaternions), requirement)
    stamps = np.arange(len(rows))
    if "stamp" in patterns:
        require_valid_rows(table.path, line_numbers, np.isfinite(rows[:, 0]), "the stamp must be finite")
        stamps = convert_to_seconds(rows[:, 0], get_unit(header[indices["stamp"]]) if "stamp" in indices else "")
    is_w_first = indices.get("qw", columns.index("qw")) < indices.get("qx", columns.index("qx"))
    trajectory = Trajectory(stamps, positions, quaternions)
    return PoseFile(str(table.path), trajectory, "stamp" in patterns, "wxyz" if is_w_first else "xyzw")


def _select_named_columns(table: Table) -> ColumnPatterns | None:
    """The patterns that the header matches in full."""
    for quaternion_patterns in (QUATERNION_PATTERNS, NUMBERED_QUATERNION_PATTERNS):
        for stamp_patterns in (*({"stamp": pattern} for pattern in STAMP_PATTERNS), {}):
            patterns = stamp_patterns | POSITION_PATTERNS | quaternion_patterns
            if len(table.match_header(patterns)[1]) == len(patterns):
                return patterns
    return None


def read_trajectory_file(path: Path) -> PoseFile:
    """The columns are those that the header names. Without such a header, their number selects the format."""
    table = Table(path)
    if patterns := _select_named_columns(table):
        return _read_quaternion_table(table, patterns)
    cell_count = len(table.first_row)
    if cell_count == len(KITTI_COLUMNS):
        return _read_kitti(table)
    if cell_count == TARTANAIR_CELL_COUNT:
        return _read_quaternion_table(table, POSITION_PATTERNS | QUATERNION_PATTERNS)
    patterns = {"stamp": STAMP_PATTERNS[-1]} | POSITION_PATTERNS
    # VINS ends each line with a comma, and writes its stamps as integers.
    is_vins = cell_count == TUM_CELL_COUNT and table.has_trailing_delimiter and table.first_row[0].isdecimal()
    if is_vins or cell_count in EUROC_CELL_COUNTS:
        patterns |= {name: QUATERNION_PATTERNS[name] for name in ("qw", "qx", "qy", "qz")}
        return _read_quaternion_table(table, patterns, cell_count)
    return _read_quaternion_table(table, patterns | QUATERNION_PATTERNS)
