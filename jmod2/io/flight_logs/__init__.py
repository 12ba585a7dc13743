"""Autopilot logs as trajectories of the FLU body in the autopilot's local ENU frame."""

from importlib import import_module
from pathlib import Path

from jmod2.io.frames import PoseFile
from jmod2_planner.common.errors import InputError

MAX_FILE_SIZE = 4 << 30  # bytes; FAT32's limit
ULOG_MAGIC = b"ULog\x01\x12\x35"
DATAFLASH_MAGIC = b"\xa3\x95"
MAVLINK_MAGICS = (b"\xfd", b"\xfe")
TLOG_STAMP_SIZE = 8  # bytes: big-endian microseconds since 1970, so the first is 0


def detect_log_format(path: Path) -> str | None:
    """The name of the module that reads `path`, by its first bytes."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(TLOG_STAMP_SIZE + 1)
    if start.startswith(ULOG_MAGIC):
        return "ulog"
    if start.startswith(DATAFLASH_MAGIC):
        return "dataflash"
    is_tlog = start.startswith(b"\0") and start[TLOG_STAMP_SIZE:] in MAVLINK_MAGICS
    return "tlog" if is_tlog or path.suffix.lower() == ".tlog" else None


def read_flight_log(path: Path, log_format: str) -> PoseFile:
    if path.stat().st_size > MAX_FILE_SIZE:
        raise InputError(f"{path} is larger than {MAX_FILE_SIZE >> 30} GB, the limit for a flight log.")
    # Each reader's library is slow to import.
    trajectory = import_module(f"{__name__}.{log_format}").read_trajectory(path)
    return PoseFile(str(path), trajectory, is_flight_log=True)
