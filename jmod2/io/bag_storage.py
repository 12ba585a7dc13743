"""The files of a bag: the parts of a split one, compressed parts, and an MCAP file that was never closed."""

import logging
import re
import shutil
import struct
import sys
from pathlib import Path

from jmod2.io.images import list_images
from jmod2_planner.common.errors import InputError

BAG_SUFFIXES = (".bag", ".mcap", ".db3")
COMPRESSED_SUFFIX = ".zstd"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MCAP_MAGIC = b"\x89MCAP0\r\n"
MCAP_RECORD_HEADER = struct.Struct("<BQ")  # the opcode and the content's size
MCAP_DATA_END = 0x0F
MCAP_FOOTER = 0x02
# Data End and Footer records with no checksum and no summary.
MCAP_TRAILER = (
    MCAP_RECORD_HEADER.pack(MCAP_DATA_END, 4)
    + bytes(4)
    + MCAP_RECORD_HEADER.pack(MCAP_FOOTER, 20)
    + bytes(20)
    + MCAP_MAGIC
)
PART_NAME = re.compile(r"(.*)_(\d+)\.\w+(\.zstd)?")

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

logger = logging.getLogger("jmod2")


def is_bag_file(path: Path) -> bool:
    return path.name.lower().removesuffix(COMPRESSED_SUFFIX).endswith(BAG_SUFFIXES) and not path.name.startswith(".")


def is_bag(path: Path) -> bool:
    if not path.is_dir():
        return is_bag_file(path)
    if (path / "metadata.yaml").exists():
        return True
    # Frames are often extracted beside the bag that they come from.
    return any(map(is_bag_file, path.iterdir())) and not ((path / "rgb").is_dir() or list_images(path))


def decompress_message(data: bytes) -> bytes:
    """Only `metadata.yaml` records that a bag's messages are compressed. CDR never starts with zstd's magic."""
    return zstd.decompress(data) if data[: len(ZSTD_MAGIC)] == ZSTD_MAGIC else data


def _list_parts(directory: Path) -> list[Path]:
    # An interrupted compression leaves both forms of a part, of which only the original is complete.
    files = [
        file
        for file in sorted(directory.iterdir())
        if is_bag_file(file) and not (file.suffix == COMPRESSED_SUFFIX and file.with_suffix("").exists())
    ]
    if len(files) == 1:
        return files
    parts = {int(match[2]): file for file in files if (match := PART_NAME.fullmatch(file.name))}
    # ROS 1 puts each part's start time into its name.
    prefixes = {re.sub(r"\d{4}(-\d\d){5}", "", file.name.rpartition("_")[0]) for file in files}
    if len(parts) < len(files) or len(prefixes) > 1:
        raise InputError(f"{directory} holds several bags, such as {files[0].name} and {files[-1].name}. Pass one.")
    if missing_count := max(parts) - min(parts) + 1 - len(parts):
        logger.warning("%s lacks %d of its parts, so their frames are missing.", directory, missing_count)
    return [parts[number] for number in sorted(parts)]


def _decompress_part(path: Path, temporary_directory: Path) -> Path:
    with zstd.open(path) as source, (temporary_directory / path.stem).open("wb") as target:
        shutil.copyfileobj(source, target)
    return temporary_directory / path.stem


def _recover_mcap(path: Path, temporary_directory: Path) -> Path:
    """`path` if it is complete, or else a copy of its complete records with a footer."""
    size = path.stat().st_size
    with path.open("rb") as source:
        is_mcap = source.read(len(MCAP_MAGIC)) == MCAP_MAGIC
        source.seek(max(size - len(MCAP_MAGIC), 0))
        if not is_mcap or source.read() == MCAP_MAGIC:
            return path
        recovered_path = temporary_directory / f"recovered_{path.name}"
        source.seek(len(MCAP_MAGIC))
        with recovered_path.open("wb") as target:
            target.write(MCAP_MAGIC)
            while len(header := source.read(MCAP_RECORD_HEADER.size)) == MCAP_RECORD_HEADER.size:
                opcode, content_size = MCAP_RECORD_HEADER.unpack(header)
                if opcode in (0, MCAP_DATA_END) or source.tell() + content_size > size:
                    break
                target.write(header + source.read(content_size))
            target.write(MCAP_TRAILER)
    logger.warning("%s was not closed by its recorder, so its last messages may be missing.", path)
    return recovered_path


def prepare_bag_paths(path: Path, temporary_directory: Path) -> list[Path]:
    """What `rosbags` can open. A part that needs decompression or recovery is copied to `temporary_directory`."""
    if (path / "metadata.yaml").exists():
        return [path]
    if not path.is_dir() and (match := PART_NAME.fullmatch(path.name)):
        siblings = [PART_NAME.fullmatch(file.name) for file in path.parent.iterdir() if is_bag_file(file)]
        if (part_count := sum(1 for sibling in siblings if sibling and sibling[1] == match[1])) > 1:
            logger.warning("%s is one of %d parts. Pass its directory to read them all.", path, part_count)
    parts = _list_parts(path) if path.is_dir() else [path]
    parts = [
        _decompress_part(part, temporary_directory) if part.suffix == COMPRESSED_SUFFIX else part for part in parts
    ]
    return [_recover_mcap(part, temporary_directory) for part in parts]
