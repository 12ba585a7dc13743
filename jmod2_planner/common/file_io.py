"""File reading with clear errors, and atomic writes."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from jmod2_planner.common.errors import InputError, OutputError

PathLike = str | os.PathLike[str]
MAX_SYMLINK_DEPTH = 40


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: PathLike) -> str:
    return read_bytes(path).decode("utf-8-sig", errors="replace")


def read_yaml(path: PathLike, loader: type[yaml.SafeLoader] = yaml.SafeLoader) -> dict[Any, Any]:
    try:
        data = yaml.load(read_text(path).expandtabs(2), loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"{path} is not valid YAML" + (f" at line {mark.line + 1}." if mark else ".")) from None
    if not isinstance(data, dict | None):
        raise InputError(f"{path} must be a YAML mapping of 'name: value' pairs.")
    return data or {}


def get_descriptor(path: PathLike) -> int | None:
    """The file descriptor of this process that `path` names, such as 1 for /dev/stdout."""
    link = Path(path)
    for _ in range(MAX_SYMLINK_DEPTH):
        if link.name.isdecimal() and os.path.realpath(link.parent) == os.path.realpath("/dev/fd"):
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def is_stream(path: PathLike) -> bool:
    """Whether `path` is a FIFO, a device or a file descriptor, which must be written to and not replaced."""
    is_special = Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir())
    return is_special or get_descriptor(path) is not None


@contextmanager
def _translate_write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from None


@dataclass
class Transaction:
    """Complete temporary files that are moved to their outputs together. `check_output` may reject an output."""

    check_output: Callable[[Path], None] = lambda path: None
    # The temporary file of each output.
    files: dict[Path, Path] = field(default_factory=dict)
    streams: dict[Path, Path] = field(default_factory=dict)
    cleanup: ExitStack = field(default_factory=ExitStack)

    @contextmanager
    def stage_file(self, path: Path) -> Iterator[Path]:
        """A temporary file with the suffix of `path`. It joins the transaction if the block does not raise."""
        self.check_output(path)
        target = Path(os.path.realpath(path))
        with _translate_write_errors(path):
            if is_stream(path):
                outputs = self.streams
                directory = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
            elif target.is_dir():
                raise OutputError(f"Cannot write {path}: it is a directory.")
            elif target.exists() and not os.access(target, os.W_OK):
                raise OutputError(f"Cannot write {path}: it is read-only.")
            else:
                outputs = self.files
                directory = target.parent
                directory.mkdir(parents=True, exist_ok=True)
            temporary_file = directory / f".{uuid.uuid4().hex}{path.suffix}"
            self.cleanup.callback(temporary_file.unlink, missing_ok=True)
            yield temporary_file
            with temporary_file.open("rb") as file:
                os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, temporary_file)
            outputs[path] = temporary_file

    def commit(self) -> None:
        # Streams go first, because a write to one can still fail.
        for path, temporary_file in self.streams.items():
            descriptor = get_descriptor(path)
            with (
                _translate_write_errors(path),
                temporary_file.open("rb") as source,
                path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as stream,
            ):
                shutil.copyfileobj(source, stream)
        for path, temporary_file in self.files.items():
            with _translate_write_errors(path):
                temporary_file.replace(os.path.realpath(path))


_active_transaction: ContextVar[Transaction | None] = ContextVar("active_transaction", default=None)


@contextmanager
def write_atomically(transaction: Transaction) -> Iterator[None]:
    """Defer every `replace_atomically` and `write_file` to the block's end. If it raises, no output changes."""
    token = _active_transaction.set(transaction)
    with transaction.cleanup:
        try:
            yield
        finally:
            _active_transaction.reset(token)
        transaction.commit()


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[Path]:
    """A temporary file whose content goes to `path` once it is complete. Links and streams are written through."""
    if transaction := _active_transaction.get():
        with transaction.stage_file(Path(path)) as temporary_file:
            yield temporary_file
    else:
        transaction = Transaction()
        with transaction.cleanup:
            with transaction.stage_file(Path(path)) as temporary_file:
                yield temporary_file
            transaction.commit()


def write_file(path: PathLike, content: bytes | str) -> None:
    with replace_atomically(path) as temporary_file:
        temporary_file.write_bytes(content.encode() if isinstance(content, str) else content)
