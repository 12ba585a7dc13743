"""Peak memory while a 1080p video and a flight log are read, at 1 and at 20 minutes. Perception does not run."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
from common import measure_time, print_table

from jmod2.io.inputs import open_recording
from jmod2.io.pose_association import PoseOptions
from jmod2.io.videos import open_video_writer

sys.path.append(str(Path(__file__).parents[1] / "test"))
from log_writers import write_dataflash, write_tlog, write_ulog  # noqa: E402

FRAME_RATE = 5  # Hz
LOG_RATE = 25  # Hz
DURATIONS = (60, 1200)  # s
WRITERS = {"ulg": write_ulog, "bin": write_dataflash, "tlog": write_tlog}


def write_video(path, duration):
    """One second is encoded, and its packets are repeated."""
    clip = path.with_name("clip.mp4")
    with open_video_writer(clip, FRAME_RATE, (1920, 1080)) as add_frame:
        for index in range(FRAME_RATE):
            add_frame(np.full((1080, 1920, 3), 40 * index, np.uint8))
    with av.open(clip) as source, av.open(path, "w") as target:
        stream = source.streams.video[0]
        output_stream = target.add_stream_from_template(stream)
        for second in range(duration):
            source.seek(0)
            for packet in source.demux(stream):
                if packet.size:
                    packet.pts = packet.dts = packet.pts + int(second / stream.time_base)
                    packet.stream = output_stream
                    target.mux(packet)


def measure_reading(video, log, frame_limit):
    options = PoseOptions(mount="0 0 0 0 0 0", clock_offset=1.0)
    frames = open_recording(Path(video), hfov=1.4, poses=Path(log), pose_options=options).frames
    count, cpu_time = measure_time(
        sum, (frame.pose is not None for _, frame in zip(range(frame_limit), frames, strict=False))
    )
    # Unlike `ru_maxrss`, this is not inherited from the parent process.
    peak_kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(count, peak_kilobytes // 1024, f"{cpu_time / count:.1f}")


def run_benchmark(directory):
    rows = []
    for duration in DURATIONS:
        write_video(directory / "video.mp4", duration)
        stamps = np.arange((duration + 2) * LOG_RATE) / LOG_RATE
        for suffix, write_log in WRITERS.items():
            log = write_log(directory / f"log.{suffix}", stamps, np.tile(np.eye(4), (len(stamps), 1, 1)))
            # Decoding does not depend on the log's format, so the whole video is read only once.
            frame_limit = duration * FRAME_RATE if suffix == "ulg" else FRAME_RATE
            command = [sys.executable, __file__, directory / "video.mp4", log, str(frame_limit)]
            rows.append((duration // 60, suffix, *subprocess.check_output(command, text=True).split()))
    print_table(("Minutes", "Log", "Frames read", "Peak memory [MB]", "Frame [ms]"), rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure_reading(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_benchmark(Path(temporary_directory))
