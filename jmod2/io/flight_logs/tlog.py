"""A ground station's telemetry logs (`.tlog`): MAVLink frames, each after the time at which it was received."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import common as mavlink

from jmod2.geometry.trajectory import Trajectory
from jmod2.io.flight_logs import MAVLINK_MAGICS, TLOG_STAMP_SIZE
from jmod2.io.flight_logs.samples import SampleStream, combine_streams, convert_euler_rows
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

FIELDS = {
    mavlink.MAVLINK_MSG_ID_ATTITUDE: ("roll", "pitch", "yaw"),
    mavlink.MAVLINK_MSG_ID_ATTITUDE_QUATERNION: ("q2", "q3", "q4", "q1"),
    mavlink.MAVLINK_MSG_ID_LOCAL_POSITION_NED: ("x", "y", "z"),
    mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT: ("lat", "lon", "relative_alt"),
}
PREFIX_SIZE = 3  # bytes of a frame that give its size: the magic, the payload's size and MAVLink 2's flags
CHECKSUM_SIZE = 2  # bytes
MIN_REBOOT_REWIND = 5.0  # s by which the boot time must fall; a radio may deliver messages out of order
WGS84_RADIUS = 6_378_137.0  # m
WGS84_ECCENTRICITY_SQUARED = 6.69437999014e-3


def _get_frame_size(prefix: bytes) -> int:
    magic, payload_size, flags = prefix
    if magic == mavlink.PROTOCOL_MARKER_V1:
        return int(mavlink.HEADER_LEN_V1 + payload_size + CHECKSUM_SIZE)
    signature_size = mavlink.MAVLINK_SIGNATURE_BLOCK_LEN * (flags & mavlink.MAVLINK_IFLAG_SIGNED)
    return int(mavlink.HEADER_LEN_V2 + payload_size + CHECKSUM_SIZE + signature_size)


def _read_messages(path: Path) -> Iterator[tuple[float, Any]]:
    """The receive time [s] of each autopilot message in `FIELDS`. Only those are decoded."""
    parser = mavlink.MAVLink(None)
    with path.open("rb") as file:
        while len(start := file.read(TLOG_STAMP_SIZE + PREFIX_SIZE)) == TLOG_STAMP_SIZE + PREFIX_SIZE:
            prefix = start[TLOG_STAMP_SIZE:]
            if start[0] or prefix[:1] not in MAVLINK_MAGICS:
                file.seek(1 - len(start), 1)
                continue
            frame = prefix + file.read(_get_frame_size(prefix) - PREFIX_SIZE)
            message_id = frame[5:6] if frame[0] == mavlink.PROTOCOL_MARKER_V1 else frame[7:10]
            if int.from_bytes(message_id, "little") not in FIELDS:
                continue
            try:
                message = parser.decode(bytearray(frame))
            except mavlink.MAVError:
                continue
            if message.get_srcComponent() == mavlink.MAV_COMP_ID_AUTOPILOT1:
                yield int.from_bytes(start[:TLOG_STAMP_SIZE], "big") * 1e-6, message


def _convert_geodetic_rows(rows: Array) -> Array:
    """Rows of `GLOBAL_POSITION_INT` as NED positions in the tangent plane at the first fix."""
    rows = rows[rows[:, 1:3].any(axis=1)]
    if not len(rows):
        return rows
    angles = np.radians(rows[:, 1:3] * 1e-7)
    latitude = angles[0, 0]
    flattening_term = 1 - WGS84_ECCENTRICITY_SQUARED * math.sin(latitude) ** 2
    normal_radius = WGS84_RADIUS / math.sqrt(flattening_term)
    radii = normal_radius * (1 - WGS84_ECCENTRICITY_SQUARED) / flattening_term, normal_radius * math.cos(latitude)
    return np.c_[rows[:, 0], np.unwrap(angles - angles[0], axis=0) * radii, rows[:, 3] * -1e-3]


def read_trajectory(path: Path) -> Trajectory:
    """Stamps are the autopilot's boot time, which is free of the radio's jitter. It continues through a reboot."""
    streams = {message_id: SampleStream(len(fields)) for message_id, fields in FIELDS.items()}
    system_ids = set()
    reboot_stamps = []
    boot_stamp = 0.0
    last_stamp = -math.inf
    last_receive_time = 0.0
    for receive_time, message in _read_messages(path):
        system_ids.add(message.get_srcSystem())
        if len(system_ids) > 1:
            raise InputError(f"{path} holds the vehicles {sorted(system_ids)}. Use one vehicle's own .ulg or .bin log.")
        stamp = boot_stamp + message.time_boot_ms * 1e-3
        if stamp < last_stamp - MIN_REBOOT_REWIND:
            boot_stamp += last_stamp + receive_time - last_receive_time - stamp
            stamp = boot_stamp + message.time_boot_ms * 1e-3
            reboot_stamps.append(stamp)
        last_stamp = stamp
        last_receive_time = receive_time
        message_id = message.get_msgId()
        streams[message_id].add_sample(stamp, (getattr(message, name) for name in FIELDS[message_id]))
    euler_rows, quaternion_rows, local_rows, geodetic_rows = (stream.get_rows() for stream in streams.values())
    attitudes = quaternion_rows if len(quaternion_rows) >= len(euler_rows) else convert_euler_rows(euler_rows)
    # The local position is not quantized, so it is preferred unless it is far sparser.
    positions = local_rows if 2 * len(local_rows) >= len(geodetic_rows) else _convert_geodetic_rows(geodetic_rows)
    return combine_streams(path, attitudes, positions, reboot_stamps)
