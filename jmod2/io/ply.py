"""Point clouds as binary PLY files."""

from pathlib import Path

import numpy as np

from jmod2_planner.common.arrays import Array
from jmod2_planner.common.file_io import write_file

POSITION_PROPERTIES = ("x", "y", "z")
COLOUR_PROPERTIES = ("red", "green", "blue")
VERTEX_DTYPE = np.dtype([("position", "<f8", 3), ("colour", "u1", 3)])


def write_ply(path: Path, points: Array, colours: Array, comment: str) -> None:
    """`points` is N×3 [m], and `colours` N×3 RGB."""
    vertices = np.empty(len(points), VERTEX_DTYPE)
    vertices["position"] = points
    vertices["colour"] = colours
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"comment {comment}",
        f"element vertex {len(points)}",
        *(f"property double {name}" for name in POSITION_PROPERTIES),
        *(f"property uchar {name}" for name in COLOUR_PROPERTIES),
        "end_header",
    ]
    write_file(path, "".join(f"{line}\n" for line in header).encode() + vertices.tobytes())
