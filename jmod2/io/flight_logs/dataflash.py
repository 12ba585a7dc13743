"""ArduPilot's DataFlash logs (`.bin`).

pymavlink supplies the field types. Its own reader indexes every message of a file, so its memory grows with the log.
"""

import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pymavlink.DFReader import FORMAT_TO_STRUCT

from jmod2.geometry.trajectory import Trajectory
from jmod2.io.flight_logs import DATAFLASH_MAGIC
from jmod2.io.flight_logs.samples import SampleStream, combine_streams, convert_euler_rows

CHUNK_SIZE = 1 << 20  # bytes
HEADER_SIZE = 3  # bytes: the magic and the type
MAX_MESSAGE_SIZE = 255  # bytes
FORMAT_TYPE = 0x80
FORMAT_STRUCT = struct.Struct("<BB4s16s64s")
# XKF is EKF3, and NKF is EKF2. ANG is the attitude at the loop rate, if fast attitude logging is on.
STATE_MESSAGES = ("XKF1", "NKF1")
STATUS_MESSAGES = ("XKF4", "NKF4")
ATTITUDE_MESSAGES = ("ANG", "ATT")
HORIZONTAL_POSITION_FLAGS = 0b11000  # of the solution status: relative or absolute
YAW_RESET_EVENT = 62


class MessageFormat(NamedTuple):
    name: str
    body: struct.Struct
    columns: list[str]
    multipliers: list[float | None]


def _parse_format(name: str, type_codes: str, columns: str) -> MessageFormat:
    fields = [FORMAT_TO_STRUCT[code] for code in type_codes]
    body = struct.Struct("<" + "".join(struct_code for struct_code, _, _ in fields))
    return MessageFormat(name, body, columns.split(","), [multiplier for _, multiplier, _ in fields])


def _read_raw_messages(path: Path, sizes: dict[int, int]) -> Iterator[tuple[int, bytes]]:
    """The type and the body of each message. The caller adds each new type to `sizes`."""
    data = b""
    with path.open("rb") as file:
        is_last_chunk = False
        while not is_last_chunk:
            chunk = file.read(CHUNK_SIZE)
            is_last_chunk = not chunk
            data += chunk
            offset = 0
            end = len(data) - (HEADER_SIZE if is_last_chunk else MAX_MESSAGE_SIZE + HEADER_SIZE)
            while offset < end:
                next_offset = offset + sizes.get(data[offset + 2], 0)
                # Messages have no checksum. One that is cut short is not followed by the next one's magic.
                is_complete = next_offset == len(data) or data.startswith(DATAFLASH_MAGIC, next_offset)
                if next_offset > offset and is_complete and data.startswith(DATAFLASH_MAGIC, offset):
                    yield data[offset + 2], data[offset + HEADER_SIZE : next_offset]
                    offset = next_offset
                else:
                    next_offset = data.find(DATAFLASH_MAGIC, offset + 1)
                    offset = end if next_offset < 0 else next_offset
            data = data[offset:]


def read_messages(path: Path, names: Collection[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the fields of each message in `names`."""
    sizes = {FORMAT_TYPE: HEADER_SIZE + FORMAT_STRUCT.size}
    formats: dict[int, MessageFormat] = {}
    for message_type, body in _read_raw_messages(path, sizes):
        if message_type == FORMAT_TYPE:
            defined_type, size, *texts = FORMAT_STRUCT.unpack(body)
            name, type_codes, columns = (text.partition(b"\0")[0].decode("ascii", "replace") for text in texts)
            sizes.setdefault(defined_type, size)
            if name in names and FORMAT_TO_STRUCT.keys() >= set(type_codes):
                formats[defined_type] = _parse_format(name, type_codes, columns)
        elif (message_format := formats.get(message_type)) and message_format.body.size == len(body):
            fields = zip(
                message_format.columns, message_format.body.unpack(body), message_format.multipliers, strict=False
            )
            yield message_format.name, {column: value * scale if scale else value for column, value, scale in fields}


class _Estimator:
    """The position of the primary core of EKF2 or EKF3, and the stamps at which it was reset."""

    def __init__(self) -> None:
        self.positions = SampleStream(3)
        self.attitudes = SampleStream(3)
        self.reset_stamps: list[float] = []
        self._primary_core = 0
        self._has_position = True
        self._last_reset: tuple[Any, ...] | None = None

    def add_message(self, name: str, stamp: float, fields: dict[str, Any]) -> None:
        # Before ArduPilot 4.1, these messages held only the first core, and had no field C.
        if name in STATUS_MESSAGES and "C" in fields:
            self._primary_core = max(fields.get("PI", 0), 0)
        if fields.get("C", 0) != self._primary_core:
            return
        if name in STATUS_MESSAGES:
            self._has_position = bool(fields["SS"] & HORIZONTAL_POSITION_FLAGS)
            reset = self._primary_core, fields.get("OFN"), fields.get("OFE")
            self.reset_stamps += [stamp] if self._last_reset not in (None, reset) else []
            self._last_reset = reset
        elif self._has_position:
            self.positions.add_sample(stamp, (fields["PN"], fields["PE"], fields["PD"]))
            self.attitudes.add_sample(stamp, (fields["Roll"], fields["Pitch"], fields["Yaw"]))


def read_trajectory(path: Path) -> Trajectory:
    estimators = {name[:3]: _Estimator() for name in STATE_MESSAGES}
    attitudes = {name: SampleStream(3) for name in ATTITUDE_MESSAGES}
    yaw_reset_stamps = []
    for name, fields in read_messages(path, (*STATE_MESSAGES, *STATUS_MESSAGES, *ATTITUDE_MESSAGES, "EV")):
        if "TimeUS" not in fields:
            continue
        stamp = fields["TimeUS"] * 1e-6
        if name in attitudes:
            attitudes[name].add_sample(stamp, (fields["Roll"], fields["Pitch"], fields["Yaw"]))
        elif name != "EV":
            estimators[name[:3]].add_message(name, stamp, fields)
        elif fields["Id"] == YAW_RESET_EVENT:
            yaw_reset_stamps.append(stamp)
    estimator = max(estimators.values(), key=lambda estimator: len(estimator.positions))
    attitude = max((*attitudes.values(), estimator.attitudes), key=len)
    return combine_streams(
        path,
        convert_euler_rows(attitude.get_rows(), degrees=True),
        estimator.positions.get_rows(),
        estimator.reset_stamps + yaw_reset_stamps,
    )
