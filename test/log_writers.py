"""Writers of ULog, DataFlash and telemetry logs. Each takes stamps [s] and the FLU body's poses in an ENU frame."""

import struct

import numpy as np
from pymavlink.dialects.v20 import common as mavlink
from scipy.spatial.transform import Rotation

from jmod2.autopilot.protocol import attitude_to_ned, swap_enu_ned

RECEIVE_TIME = 1.7e9  # s since 1970 at which the autopilot booted
HOME = (47.0, 8.0)  # degrees of latitude and longitude
METRES_PER_DEGREE = (111_171.0, 76_056.0)  # at HOME


def convert_to_ned(stamps, poses):
    """For each sample: microseconds, the NED position, the quaternion with w first, and roll, pitch and yaw."""
    quaternions = np.array([attitude_to_ned(pose) for pose in poses])
    angles = Rotation.from_quat(np.roll(quaternions, -1, axis=1)).as_euler("xyz")
    positions = [swap_enu_ned(pose[:3, 3]) for pose in poses]
    return zip(np.round(np.multiply(stamps, 1e6)).astype(int).tolist(), positions, quaternions, angles, strict=True)


def write_ulog(path, stamps, poses, reset_stamp=np.inf, valid_stamp=0.0):
    def encode_message(message_type, body):
        return struct.pack("<Hc", len(body), message_type) + body

    position_fields = b"float x;float y;float z;bool xy_valid;bool z_valid;uint8_t xy_reset_counter;"
    messages = [
        b"ULog\x01\x12\x35\x01" + bytes(8),
        encode_message(b"F", b"vehicle_attitude:uint64_t timestamp;float[4] q;"),
        encode_message(b"F", b"vehicle_local_position:uint64_t timestamp;" + position_fields),
        encode_message(b"A", struct.pack("<BH", 0, 0) + b"vehicle_attitude"),
        encode_message(b"A", struct.pack("<BH", 0, 1) + b"vehicle_local_position"),
    ]
    for time, position, quaternion, _ in convert_to_ned(stamps, poses):
        flags = time >= valid_stamp * 1e6, True, time >= reset_stamp * 1e6
        messages.append(encode_message(b"D", struct.pack("<HQ4f", 0, time, *quaternion)))
        messages.append(encode_message(b"D", struct.pack("<HQ3f3B", 1, time, *position, *flags)))
    path.write_bytes(b"".join(messages))
    return path


def write_dataflash(path, stamps, poses, primary_core=0, valid_stamp=0.0):
    """The other core of EKF3 is 5 m away."""
    formats = {
        1: (b"XKF4", b"QBIb", b"TimeUS,C,SS,PI", struct.Struct("<QBIb")),
        2: (b"XKF1", b"QBccCfff", b"TimeUS,C,Roll,Pitch,Yaw,PN,PE,PD", struct.Struct("<QBhhHfff")),
    }
    messages = [
        b"\xa3\x95\x80" + struct.pack("<BB4s16s64s", message_type, body.size + 3, *texts)
        for message_type, (*texts, body) in formats.items()
    ]
    for time, position, _, angles in convert_to_ned(stamps, poses):
        roll, pitch, yaw = np.round(np.degrees(angles) * 100).astype(int)
        status = 0b111111 if time >= valid_stamp * 1e6 else 0b1
        for core in (0, 1):
            core_position = position + 5 * (core != primary_core)
            messages.append(b"\xa3\x95\x01" + formats[1][3].pack(time, core, status, primary_core))
            messages.append(b"\xa3\x95\x02" + formats[2][3].pack(time, core, roll, pitch, yaw % 36000, *core_position))
    path.write_bytes(b"".join(messages))
    return path


def write_tlog(path, stamps, poses, is_geodetic=False, system_id=1, boot_time=RECEIVE_TIME):
    """With `is_geodetic`, MAVLink 1 with a global position. A gimbal's attitude lies between the autopilot's."""
    autopilot = mavlink.MAVLink(None, system_id, mavlink.MAV_COMP_ID_AUTOPILOT1)
    gimbal = mavlink.MAVLink(None, system_id, mavlink.MAV_COMP_ID_GIMBAL)
    frames = []
    for time, position, _, angles in convert_to_ned(stamps, poses):
        milliseconds = time // 1000
        location = np.round((HOME + position[:2] / METRES_PER_DEGREE) * 1e7).astype(int)
        height = round(-1000 * position[2])
        for sender, message in (
            (gimbal, gimbal.attitude_encode(milliseconds, 0, 0, 0, 0, 0, 0)),
            (autopilot, autopilot.attitude_encode(milliseconds, *angles, 0, 0, 0)),
            (autopilot, autopilot.global_position_int_encode(milliseconds, *location, 0, height, 0, 0, 0, 0))
            if is_geodetic
            else (autopilot, autopilot.local_position_ned_encode(milliseconds, *position, 0, 0, 0)),
        ):
            frames.append(struct.pack(">Q", round(boot_time * 1e6) + time) + message.pack(sender, is_geodetic))
    path.write_bytes(b"".join(frames))
    return path
