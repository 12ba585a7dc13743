"""An animated WebP of a Rerun recording, from screenshots of a viewer without a window."""

import argparse
import io
import os
import time
from pathlib import Path

import numpy as np
from PIL import Image

from jmod2.visualization.rerun_target import RERUN_ENVIRONMENT, VIEWER_EXECUTABLE

VIEWER_PORT = 9877  # not Rerun's default, on which the user's own viewer may listen
WINDOW_SIZE = (960, 660)  # px
TITLE_BAR_HEIGHT = 37  # px
TIME_PANEL_HEIGHT = 30  # px
FRAME_PERIOD = 0.3  # s of the recording
PLAYBACK_SPEED = 2
QUALITY = 30
OUTPUT_WIDTH = 800  # px
START_TIME = 1.5  # s of the recording, by which the map is visible
LOADING_TIME = 8.0  # s that the viewer gets to load the first frame
POLL_PERIOD = 0.5  # s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    os.environ.update(RERUN_ENVIRONMENT)
    import rerun

    width, height = WINDOW_SIZE
    frames = []
    with rerun.Viewer.spawn(
        headless=True,
        port=VIEWER_PORT,
        executable_path=str(VIEWER_EXECUTABLE),
        extra_args=["--window-size", f"{width}x{height}"],
    ) as viewer:
        viewer.open(str(arguments.recording.resolve()))
        while (state := viewer.get_state()).loading or not state.views:
            time.sleep(POLL_PERIOD)
        duration = state.recordings[0].timelines[0].end * 1e-9
        viewer.set_time("time", duration=START_TIME, play_state="paused")
        time.sleep(LOADING_TIME)
        for seconds in np.arange(START_TIME, duration, FRAME_PERIOD):
            viewer.set_time("time", duration=float(seconds), play_state="paused")
            screenshot = Image.open(io.BytesIO(viewer.take_screenshot())).convert("RGB")
            frames.append(screenshot.crop((0, TITLE_BAR_HEIGHT, width, height - TIME_PANEL_HEIGHT)))
            frames[-1].thumbnail((OUTPUT_WIDTH, height), Image.Resampling.LANCZOS)
    frame_duration_ms = round(1000 * FRAME_PERIOD / PLAYBACK_SPEED)
    frames[0].save(
        arguments.output, save_all=True, append_images=frames[1:], duration=frame_duration_ms, quality=QUALITY
    )


if __name__ == "__main__":
    main()
