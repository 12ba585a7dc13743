"""The destination of a Rerun recording. Rerun is optional and slow to import, so only `open_logger` imports it."""

from __future__ import annotations

import logging
import os
import shutil
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from jmod2_planner.common.file_io import replace_atomically

if TYPE_CHECKING:
    from rerun import RecordingStream
    from rerun.blueprint import Blueprint

    from jmod2.visualization.rerun_logger import RerunLogger

# CI is the only variable that turns a viewer's analytics off. The viewer inherits both.
RERUN_ENVIRONMENT = {"CI": "1", "RUST_LOG": "error"}
# A virtual environment's scripts need not be on PATH.
VIEWER_EXECUTABLE = Path(sysconfig.get_path("scripts"), "rerun")
PIPE_READ_SIZE = 1 << 16  # bytes


@dataclass(frozen=True)
class RerunTarget:
    file: Path | None  # None for the live viewer


def _copy_pipe(read_descriptor: int, file: Path) -> None:
    with os.fdopen(read_descriptor, "rb") as pipe:
        try:
            with file.open("wb") as output:
                shutil.copyfileobj(pipe, output)
        finally:
            while pipe.read(PIPE_READ_SIZE):
                pass


@contextmanager
def _connect_file(stream: RecordingStream, layout: Blueprint, file: Path) -> Iterator[None]:
    """Rerun blocks forever after a failed write, as on a full disk. So it writes to a pipe that is always drained."""
    with replace_atomically(file) as temporary_file, ThreadPoolExecutor(1) as executor:
        read_descriptor, write_descriptor = os.pipe()
        copy = executor.submit(_copy_pipe, read_descriptor, temporary_file)
        try:
            stream.save(f"/dev/fd/{write_descriptor}", layout)
            yield
        finally:
            os.close(write_descriptor)
            stream.disconnect()
        copy.result()


@contextmanager
def _connect_viewer(stream: RecordingStream, layout: Blueprint) -> Iterator[None]:
    """To the viewer on 127.0.0.1, which is started unless one is open. It stays open after the command."""
    import rerun

    executable = str(VIEWER_EXECUTABLE) if VIEWER_EXECUTABLE.exists() else None
    rerun.spawn(hide_welcome_screen=True, executable_path=executable, default_blueprint=layout, recording=stream)
    yield
    try:
        stream.flush()
    except RuntimeError:
        message = "The Rerun viewer was closed or did not start. Without a display, pass --rerun FILE.rrd."
        logging.getLogger("jmod2").warning(message)


@contextmanager
def open_logger(target: RerunTarget | None, command_name: str) -> Iterator[RerunLogger | None]:
    """A logger with the layout of the command `command_name`, or None without a `target`."""
    if not target:
        yield None
        return
    os.environ.update(RERUN_ENVIRONMENT | os.environ)
    import rerun

    from jmod2.visualization.rerun_layout import make_layout
    from jmod2.visualization.rerun_logger import RerunLogger

    # The viewer keeps a user's changes to the layout for each application ID.
    stream = rerun.RecordingStream(f"jmod2_{command_name}")
    stream.set_log_time_enabled(False)
    layout = make_layout(command_name)
    with _connect_file(stream, layout, target.file) if target.file else _connect_viewer(stream, layout):
        logger = RerunLogger(stream)
        yield logger
        logger.log_map_changes()
