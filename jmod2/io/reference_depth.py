"""Reference depths, from which a fixed camera takes its scale."""

from pathlib import Path

from jmod2.io.csv_reader import Table
from jmod2.io.images import IMAGE_SUFFIXES, read_depth
from jmod2_planner.common.arrays import Array

COLUMN_PATTERNS = {"column": r"(col|u$|x)", "row": r"(row|v$|y)", "depth": r"(depth|z|d$)"}


def read_reference(path: Path) -> Array:
    """A depth map [m] from a PNG of millimetres, or rows of pixel column, pixel row and depth [m] from a table."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return read_depth(path)
    return Table(path).read_columns(COLUMN_PATTERNS)[1]
