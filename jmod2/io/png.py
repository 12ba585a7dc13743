"""A PNG encoder for upsampled depth. It compresses each distinct row once, which is its advantage over a library."""

import struct
import zlib
from pathlib import Path

import numpy as np

from jmod2_planner.common.arrays import Array
from jmod2_planner.common.file_io import write_file

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
ZLIB_HEADER = b"\x78\x01"
FILTER_SUB = 1  # each byte minus that of the pixel to its left
FILTER_UP = 2  # each byte minus that of the pixel above
ADLER_MODULUS = 65521
BIT_DEPTH = 16


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def _apply_sub_filter(rows: Array) -> Array:
    """Scanlines: the filter type, then the filtered big-endian bytes of the row."""
    row_bytes = np.ascontiguousarray(rows, ">u2").view(np.uint8)
    scanlines = np.empty((len(row_bytes), 1 + row_bytes.shape[1]), np.uint8)
    scanlines[:, 0] = FILTER_SUB
    scanlines[:, 1:3] = row_bytes[:, :2]
    scanlines[:, 3:] = row_bytes[:, 2:] - row_bytes[:, :-2]
    return scanlines


def _update_checksum(checksum: int, scanline: Array, repeat_count: int) -> int:
    """Adler-32 after `scanline` and its copies. A copy is `FILTER_UP` and zeros, so its sums have a closed form."""
    high, low = divmod(zlib.adler32(scanline.data, checksum), 1 << 16)
    copy_count = repeat_count - 1
    high += len(scanline) * copy_count * (2 * low + FILTER_UP * repeat_count) // 2
    return high % ADLER_MODULUS << 16 | (low + FILTER_UP * copy_count) % ADLER_MODULUS


def _compress_scanlines(scanlines: Array, repeat_counts: Array) -> bytes:
    compressor = zlib.compressobj(1, wbits=-15, memLevel=4, strategy=zlib.Z_RLE)
    # After a full flush, a deflate block refers to no earlier data, so it can be repeated.
    copy_block = compressor.compress(bytes([FILTER_UP]) + bytes(scanlines.shape[1] - 1))
    copy_block += compressor.flush(zlib.Z_FULL_FLUSH)
    blocks = [ZLIB_HEADER]
    checksum = zlib.adler32(b"")
    for scanline, repeat_count in zip(scanlines, repeat_counts.tolist(), strict=True):
        blocks += [compressor.compress(scanline), compressor.flush(zlib.Z_FULL_FLUSH), copy_block * (repeat_count - 1)]
        checksum = _update_checksum(checksum, scanline, repeat_count)
    return b"".join([*blocks, compressor.flush(), struct.pack(">I", checksum)])


def write_depth(path: Path, rows: Array, repeat_counts: Array) -> None:
    """Write a 16-bit grey PNG in which `rows[i]` occurs `repeat_counts[i]` times."""
    is_used = repeat_counts > 0
    data = _compress_scanlines(_apply_sub_filter(rows[is_used]), repeat_counts[is_used])
    header = struct.pack(">IIBBBBB", rows.shape[1], repeat_counts.sum(), BIT_DEPTH, 0, 0, 0, 0)
    chunks = _encode_chunk(b"IHDR", header) + _encode_chunk(b"IDAT", data) + _encode_chunk(b"IEND", b"")
    write_file(path, PNG_SIGNATURE + chunks)
