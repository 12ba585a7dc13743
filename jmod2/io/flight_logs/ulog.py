"""PX4's ULog files."""

import io
import struct
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from pyulog import ULog
from pyulog.exceptions import ULogException

from jmod2.geometry.trajectory import Trajectory
from jmod2.io.flight_logs.samples import SampleStream, combine_streams
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

ATTITUDE_TOPIC = "vehicle_attitude"
POSITION_TOPIC = "vehicle_local_position"
RESET_COUNTERS = ("quat_reset_counter", "xy_reset_counter", "z_reset_counter")

Topic = dict[str, Array]  # the samples of each field


def _get_stamps(topic: Topic) -> Array:
    """The time of the IMU sample [s]. Older logs hold only the time of publication."""
    sample_times = topic.get("timestamp_sample", topic["timestamp"])
    return np.where(sample_times > 0, sample_times, topic["timestamp"]) * 1e-6


def _read_rows(topic: Topic, fields: list[str], is_valid: Array | bool = True) -> Array:
    stream = SampleStream(len(fields))
    rows = np.column_stack([_get_stamps(topic), *(topic[name] for name in fields)])
    for row in rows[np.broadcast_to(is_valid, len(rows))]:
        stream.add_sample(row[0], row[1:])
    return stream.get_rows()


def _find_resets(topic: Topic) -> list[float]:
    counters = [topic[name] for name in RESET_COUNTERS if name in topic]
    return [stamp for counter in counters for stamp in _get_stamps(topic)[1:][counter[1:] != counter[:-1]].tolist()]


def read_trajectory(path: Path) -> Trajectory:
    try:
        with redirect_stdout(io.StringIO()):  # pyulog prints its warnings.
            log = ULog(str(path), [ATTITUDE_TOPIC, POSITION_TOPIC])
    except (ULogException, struct.error, KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{path} is a damaged ULog file ({error}).") from None
    topics = {dataset.name: dataset.data for dataset in log.data_list if dataset.multi_id == 0}
    if missing_topics := [name for name in (ATTITUDE_TOPIC, POSITION_TOPIC) if name not in topics]:
        raise InputError(f"{path} holds no {' or '.join(missing_topics)}. Log with PX4's default SDLOG_PROFILE.")
    attitude = topics[ATTITUDE_TOPIC]
    position = topics[POSITION_TOPIC]
    return combine_streams(
        path,
        _read_rows(attitude, ["q[1]", "q[2]", "q[3]", "q[0]"]),
        _read_rows(position, ["x", "y", "z"], (position["xy_valid"] > 0) & (position["z_valid"] > 0)),
        _find_resets(attitude) + _find_resets(position),
    )
