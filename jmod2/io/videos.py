"""Reading videos, and writing them as H.264."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from jmod2.geometry.camera import ImageSize, validate_image_size
from jmod2.io.frames import Frame, FrameSource, StampOrigin
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError, OutputError
from jmod2_planner.common.file_io import replace_atomically

if TYPE_CHECKING:
    from av.container import InputContainer

MAX_DURATION = 6 * 3600.0  # s
MAX_DURATION_SHORTFALL = 0.5  # s by which the frames may end before the container does, as beside an audio track
SEEK_MARGIN = 2.0  # s; a seek in an MPEG transport stream does not go back to a keyframe
DEFAULT_FRAME_RATE = 25  # Hz, FFmpeg's for a stream that declares none
TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")  # FFmpeg renders .txt and .bin files as ANSI art
# Without B-frames, frames are stored in display order. `faststart` lets a browser play a partial download.
ENCODER_OPTIONS = {"preset": "superfast", "tune": "zerolatency", "crf": "22"}
CONTAINER_OPTIONS = {"movflags": "faststart"}


@dataclass(frozen=True)
class _VideoIndex:
    ticks: Array  # each frame's presentation time, in order
    tick_duration: float  # s
    is_seekable: bool  # false without presentation times: then frames are only counted
    declared_frame_count: int


@contextmanager
def _open_video(path: Path) -> Iterator[InputContainer]:
    import av

    try:
        # An absolute path is never taken for a URL.
        with av.open(str(path.resolve())) as container:
            streams = container.streams.video
            if not streams or not streams[0].codec_context or streams[0].codec_context.name in TEXT_CODECS:
                raise _make_unreadable_error(path)
            yield container
    except av.FFmpegError:
        raise _make_unreadable_error(path) from None


def _make_unreadable_error(path: Path) -> InputError:
    return InputError(f"{path} is damaged, or is not an image, a video or a bag.")


def _demux_packets(container: InputContainer) -> Iterator[Any]:
    """The packets up to the end or to a damaged part, and then one that flushes the decoder."""
    import av

    with suppress(av.FFmpegError):
        yield from (packet for packet in container.demux(container.streams.video[0]) if packet.size)
    yield None


def _index_video(path: Path) -> _VideoIndex:
    """Lists the frames without decoding them."""
    with _open_video(path) as container:
        stream = container.streams.video[0]
        decoder = stream.codec_context
        if not decoder.width:
            raise _make_unreadable_error(path)
        validate_image_size(decoder.width, decoder.height)
        duration = (container.duration or 0) * 1e-6
        if duration > MAX_DURATION:
            raise InputError(f"{path} is longer than {MAX_DURATION / 3600:g} hours, the limit for a video.")
        frame_rate = float(stream.guessed_rate or stream.average_rate or DEFAULT_FRAME_RATE)
        ticks = array("d")
        discarded_count = 0
        for packet in filter(None, _demux_packets(container)):
            # An MP4's edit list hides the frames that a lossless cut had to keep.
            discarded_count += packet.is_discard
            ticks.extend([] if packet.is_discard else [np.nan if packet.pts is None else packet.pts])
        if not ticks:
            raise _make_unreadable_error(path)
        declared_count = max(stream.frames - discarded_count, 0)
        # AVI stores no presentation times, which matters once B-frames reorder the packets.
        if np.isnan(ticks).any() or not stream.time_base or (container.format.name == "avi" and decoder.has_b_frames):
            return _VideoIndex(np.arange(len(ticks)), 1 / frame_rate, False, declared_count)
        # Matroska declares only a duration.
        if (
            not declared_count
            and duration - np.ptp(ticks) * float(stream.time_base) - 1 / frame_rate > MAX_DURATION_SHORTFALL
        ):
            declared_count = round(duration * frame_rate)
        return _VideoIndex(np.sort(ticks), float(stream.time_base), True, declared_count)


def _decode_frames(container: InputContainer) -> Iterator[Any]:
    """Skips a damaged packet. The caller notices the missing frame."""
    import av

    decoder = container.streams.video[0].codec_context
    for packet in _demux_packets(container):
        with suppress(av.InvalidDataError):
            yield from decoder.decode(packet)


def read_video(path: Path) -> FrameSource:
    video_index = _index_video(path)
    ticks = video_index.ticks
    stamps = (ticks - ticks[0]) * video_index.tick_duration

    def read_frames(start_index: int) -> Iterator[Frame]:
        with _open_video(path) as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_type = "AUTO"
            if start_index and video_index.is_seekable:
                container.seek(
                    int(max(ticks[start_index] - SEEK_MARGIN / video_index.tick_duration, ticks[0])), stream=stream
                )
            for decoded_count, decoded_frame in enumerate(_decode_frames(container)):
                has_time = video_index.is_seekable and decoded_frame.pts is not None
                index = int(np.searchsorted(ticks, decoded_frame.pts)) if has_time else decoded_count
                if start_index <= index < len(ticks):
                    # A phone stores its orientation as metadata.
                    image = np.rot90(decoded_frame.to_ndarray(format="rgb24"), round(decoded_frame.rotation / 90))
                    yield Frame(f"{index:06}", np.ascontiguousarray(image), stamp=float(stamps[index]), index=index)

    return FrameSource(
        path,
        read_frames,
        len(ticks),
        StampOrigin.VIDEO,
        duration=float(stamps[-1]),
        declared_frame_count=video_index.declared_frame_count,
    )


@contextmanager
def open_video_writer(path: Path, frame_rate: float, size: ImageSize) -> Iterator[Callable[[Array], object]]:
    """Yields a function that appends an RGB frame to an MP4 file. The file appears when the block ends."""
    import av

    width, height = size
    with replace_atomically(path) as temporary_file:
        try:
            with av.open(str(temporary_file.resolve()), "w", "mp4", CONTAINER_OPTIONS) as container:
                stream = container.add_stream("libx264", Fraction(frame_rate).limit_denominator(1001), ENCODER_OPTIONS)
                # Browsers play only 4:2:0 chroma, which needs even sides.
                stream.codec_context.width = width + width % 2
                stream.codec_context.height = height + height % 2
                stream.codec_context.pix_fmt = "yuv420p"
                container.start_encoding()

                def add_frame(image: Array) -> None:
                    padded_image: Array = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(padded_image, "rgb24")))

                yield add_frame
                container.mux(stream.encode())
        except av.FFmpegError as error:
            raise OutputError(f"Cannot write {path}: {error.strerror}.") from None
