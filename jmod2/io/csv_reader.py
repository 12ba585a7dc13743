"""Numeric tables, delimited by spaces, tabs, commas or semicolons, with an optional header."""

import csv
import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

MAX_FILE_SIZE = 512 << 20  # bytes
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # A spreadsheet's error, such as #DIV/0!, is an invalid cell.
# A unit after a column's name, as in `x [mm]`, `x (mm)` or `x_mm`.
UNIT = re.compile(r"\s*[\[(](.*?)[\])]$|[_ ](mm|cm|km|m|ft|in|ns|us|ms|s)$")
LENGTH_UNITS = {"mm": 1e-3, "cm": 1e-2, "km": 1e3, "ft": 0.3048, "in": 0.0254}  # m

ColumnPatterns = dict[str, str]  # for each column, a regular expression that the start of its lower-case name matches


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not empty, with its number."""
    try:
        if path.stat().st_size > MAX_FILE_SIZE:
            raise InputError(f"{path} is larger than {MAX_FILE_SIZE >> 20} MB, the limit for a table.")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for line_number, line in enumerate(file, start=1):
                if "\0" in line:
                    raise InputError(f"{path} is not UTF-8 text. Save it as CSV (UTF-8).")
                if line.strip(" \t\n,;\"'"):
                    yield line_number, line.rstrip("\n")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _detect_delimiter(line: str) -> str:
    words = line.rstrip(",").split()
    if ";" in line:
        return ";"
    # With spaces between them, `0,5 1,5` are two numbers with decimal commas.
    if len(words) > 1 and all(NUMBER.fullmatch(word) for word in words):
        return " "
    return next((delimiter for delimiter in "\t," if delimiter in line.replace(",\t", ",")), " ")


def _split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        cells = line.rstrip(",").split()
    else:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip().strip("\"'") for cell in cells]


def _split_header(line: str) -> list[str]:
    text = re.sub(r"^[\s#%/]*(\w+: )?", "", line.lower())
    delimiter = _detect_delimiter(text)
    # Keep a unit such as `[m s^-1]` with its name.
    names = re.findall(r"[^\s\[(]+(?:\s*[\[(].*?[\])])?", text) if delimiter == " " else _split_cells(text, delimiter)
    return _drop_trailing_empty_cells([name.strip("\"'") for name in names])


def _drop_trailing_empty_cells(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells = cells[:-1]
    return cells


class Table:
    """Lines before the first row of numbers are titles or candidates for the header. `#` starts a comment."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._headers: list[list[str]] = []
        for line_number, line in read_lines(path):
            text = COMMENT.sub("", line)
            self._delimiter = _detect_delimiter(text)
            cells = _split_cells(text, self._delimiter)
            number_count = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
            if number_count > 2 or (number_count == 2 and len(cells) <= 3):
                self._first_line_number = line_number
                self.first_row = _drop_trailing_empty_cells(cells)
                self.has_trailing_delimiter = len(self.first_row) < len(cells)
                return
            self._headers = [_split_header(line), *self._headers[:100]]
        raise InputError(f"{path} holds no rows of numbers.")

    def match_header(self, patterns: ColumnPatterns) -> tuple[list[str], dict[str, int]]:
        """The header that names the most columns, and the index of each column that exactly one name matches."""
        best_header: list[str] = []
        best_indices: dict[str, int] = {}
        for header in self._headers:
            names = [UNIT.sub("", name).replace(" ", "_") for name in header]
            matches = {
                column: [index for index, name in enumerate(names) if re.match(pattern, name)]
                for column, pattern in patterns.items()
            }
            indices = {column: found[0] for column, found in matches.items() if len(found) == 1}
            # A title may hold a column's name, but seldom as many words as a row has cells.
            is_header = len(header) == len(self.first_row) or len(indices) == len(patterns)
            if is_header and len(indices) > len(best_indices):
                best_header = header
                best_indices = indices
        return best_header, best_indices

    def read_columns(self, patterns: ColumnPatterns, cell_count: int | None = None) -> tuple[Array, Array]:
        """The line numbers and the rows, with lengths in metres.

        Unless the header names every column, a row has `cell_count` cells and starts with the columns in order.
        """
        header, indices_by_column = self.match_header(patterns)
        indices = [indices_by_column.get(column, index) for index, column in enumerate(patterns)]
        is_named = len(indices_by_column) == len(patterns)
        cell_count = len(header) if is_named else cell_count or len(patterns)
        if header and not is_named and (indices != list(range(len(patterns))) or len(header) != cell_count):
            missing_columns = ", ".join(column for column in patterns if column not in indices_by_column)
            raise InputError(f"{self.path}: the header must name {missing_columns} once each, not {' '.join(header)}.")
        line_numbers, rows = self._read_rows(indices, cell_count, " ".join(patterns), may_omit_cells=is_named)
        for column_index, index in enumerate(indices if header else ()):
            rows[:, column_index] *= LENGTH_UNITS.get(get_unit(header[index]), 1.0)
        return line_numbers, rows

    def _read_rows(self, indices: list[int], cell_count: int, names: str, may_omit_cells: bool) -> tuple[Array, Array]:
        line_numbers = array("l")
        values = array("d")
        for line_number, line in read_lines(self.path):
            text = COMMENT.sub("", line)
            if line_number < self._first_line_number or not text.strip("\"' \t"):
                continue
            cells = _split_cells(text, self._delimiter)
            filled_count = len(_drop_trailing_empty_cells(cells))
            # Only a delimiter other than a space can mark a cell as empty.
            is_complete = filled_count == cell_count or (may_omit_cells and filled_count < cell_count <= len(cells))
            try:
                if not is_complete:
                    raise ValueError
                values.extend([self._parse_number(cells[index]) for index in indices])
            except ValueError:
                expected = f"expected {cell_count} cells with the numbers {names}"
                raise InputError(f"{self.path}, line {line_number}: {expected}, not '{text.strip()[:80]}'.") from None
            line_numbers.append(line_number)
        return np.asarray(line_numbers), np.asarray(values).reshape(-1, len(indices))

    def _parse_number(self, cell: str) -> float:
        """Beside a comma as the delimiter, a comma in a quoted cell may group thousands, so it is refused."""
        return float(cell if self._delimiter == "," else cell.replace(",", "."))


def get_unit(column_name: str) -> str:
    match = UNIT.search(column_name)
    return (match[1] or match[2] or "") if match else ""


def require_valid_rows(path: Path, line_numbers: Array, is_valid: Array, requirement: str) -> None:
    if not is_valid.all():
        raise InputError(f"{path}, line {line_numbers[is_valid.argmin()]}: {requirement}.")


def read_numbers(path: Path, patterns: ColumnPatterns) -> dict[int, list[float]]:
    """The rows by line number. Without a header that names them, the columns are in the order of `patterns`."""
    line_numbers, rows = Table(path).read_columns(patterns)
    require_valid_rows(path, line_numbers, np.isfinite(rows).all(axis=1), "the numbers must be finite")
    return dict(zip(line_numbers.tolist(), rows.tolist(), strict=True))
