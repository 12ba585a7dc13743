"""The guard of every command that writes: no output replaces an input, and a failed run changes nothing."""

from __future__ import annotations

import json
import os
import signal
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path

import click

STDOUT_DESCRIPTOR = 1
SIGTERM_EXIT_STATUS = 128 + signal.SIGTERM


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """The device and inode, which all links to a file and all spellings of its path share. None for a stream."""
    if not (path.is_file() or path.is_dir()):
        return None
    status = path.stat()
    return status.st_dev, status.st_ino


class InputSet:
    """The running command's inputs: `extra_paths`, each path argument but --out, and the files in its `config`."""

    def __init__(self, extra_paths: Iterable[Path | str | None]) -> None:
        context = click.get_current_context()
        self._paths = [Path(path) for path in extra_paths if path] + context.meta.get("config_inputs", [])
        for name, value in context.params.items():
            values = value if isinstance(value, tuple) else (value,)
            self._paths += [path for path in values if isinstance(path, Path) and name != "out"]

    @cached_property
    def _paths_by_id(self) -> dict[tuple[int, int] | None, Path]:
        from jmod2.io.inputs import list_input_paths

        return {_get_file_id(member): member for path in self._paths for member in list_input_paths(path)}

    def check_output(self, path: Path) -> None:
        # A path such as missing/../map.bt names a file only once it is resolved.
        file_id = _get_file_id(Path(os.path.realpath(path)))
        if file_id and file_id in self._paths_by_id:
            input_path = self._paths_by_id[file_id]
            raise click.UsageError(f"Writing {path} would replace the input {input_path}. Choose another --out.")


class Manifest:
    """The checksums of the files that the running command last wrote to `directory`, by their relative paths."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / f".jmod2-{click.get_current_context().command.name}.json"
        try:
            self.checksums: dict[str, int] = dict(json.loads(self.path.read_bytes()))
        except (OSError, ValueError, TypeError):
            self.checksums = {}

    def lists_file(self, path: Path) -> bool:
        return str(path.relative_to(self.directory)) in self.checksums

    def update(self, temporary_files: dict[Path, Path]) -> list[Path]:
        """Record this run's outputs. Returns the last run's other outputs, unless they were modified since."""
        from jmod2_planner.common.file_io import write_file

        checksums = {
            str(path.relative_to(self.directory)): zlib.crc32(temporary_file.read_bytes())
            for path, temporary_file in temporary_files.items()
        }
        write_file(self.path, json.dumps(checksums))
        return [self.directory / name for name in self.checksums.keys() - checksums if self._is_unmodified(name)]

    def _is_unmodified(self, name: str) -> bool:
        path = self.directory / name
        is_inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        return is_inside and path.is_file() and zlib.crc32(path.read_bytes()) == self.checksums[name]


def get_plot_file(output: Path) -> Path | None:
    """`room.bt.png` for `room.bt`: the whole name, so that it cannot replace a user's `room.png`. None for a stream."""
    from jmod2_planner.common.file_io import is_stream

    return None if is_stream(output) else Path(f"{output}.png")


def check_outputs(*outputs: Path | None, inputs: Iterable[Path | str | None] = ()) -> InputSet:
    """Refuse an output that is one of the running command's inputs. If one is stdout, messages go to stderr."""
    from jmod2_planner.common.file_io import get_descriptor

    input_set = InputSet(inputs)
    for path in filter(None, outputs):
        input_set.check_output(path)
        if get_descriptor(path) == STDOUT_DESCRIPTOR:
            click.get_current_context().with_resource(redirect_stdout(sys.stderr))
    return input_set


@contextmanager
def guard_outputs(
    *outputs: Path | None, inputs: Iterable[Path] = (), manifest: Manifest | None = None
) -> Iterator[None]:
    """`check_outputs`, also for every other file that the block writes. They all appear at its end, or none does.

    With a `manifest`, the files that only the last run wrote are then removed.
    """
    from jmod2_planner.common.file_io import Transaction, write_atomically

    input_set = check_outputs(*outputs, inputs=inputs)
    transaction = Transaction(input_set.check_output)
    with ExitStack() as stack:
        # By default SIGTERM skips the cleanup, and would leave a temporary file for each frame.
        previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(SIGTERM_EXIT_STATUS))
        stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        stack.enter_context(write_atomically(transaction))
        yield
        stale_files = manifest.update(transaction.files) if manifest else []
        for path in stale_files:
            input_set.check_output(path)
    for path in stale_files:
        path.unlink()
