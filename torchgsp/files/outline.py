"""What the first lines of a table say about it: its separator, its header and its width."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torchgsp.files.source import listing

_SAMPLE_LINES = 200
_MOST_TITLE_ROWS = 20
_SEPARATORS = ("\t", ";", ",", "|")
WHITESPACE = " "

is_number = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII).fullmatch
_is_remark = re.compile(r"[#%](\s.*)?", re.DOTALL).fullmatch
_has_spaced_decimal_comma = re.compile(r"[^\s,]+ +([^\s,]+ +)?-?\d+,\d+\s*").fullmatch


class Row(NamedTuple):
    """A row's cells, and the number of its last line."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        """The cells that are not empty."""
        return list(filter(None, self.cells))

    def cell(self, column: int) -> str:
        """Return a cell, which is empty if the row ends before it."""
        return self.cells[column] if column < len(self.cells) else ""


class Outline(NamedTuple):
    """The shape of a table.

    Attributes:
        header: The names of the columns, if it has any.
        rows: The first rows of data.
        is_unsure: Whether the first of them may be a header, which only the whole file can tell.
        has_numeric_ids: Whether these rows start with numbers, so that no id starts with ``#``.
    """

    separator: str
    header: Row | None
    rows: list[Row]
    is_unsure: bool
    has_numeric_ids: bool

    @property
    def width(self) -> int:
        """The number of columns."""
        return max(len(row.cells) for row in [*self.rows, *filter(None, [self.header])])

    def name(self, column: int) -> str:
        """Return a column's name, or nothing."""
        return "" if self.header is None else self.header.cell(column)

    def used_columns(self) -> list[int]:
        """Return the columns that have a name or content."""
        columns = range(self.width)
        return [k for k in columns if self.name(k) or any(row.cell(k) for row in self.rows)]

    def holds_numbers(self, column: int) -> bool:
        """Tell whether any of a column's first cells is a number."""
        return any(is_number(row.cell(column)) for row in self.rows)

    def locate(self, columns: Sequence[int | str]) -> list[int]:
        """Return the positions of columns that a user gave by name or number."""
        names = [key(self.name(k)) for k in range(self.width)]
        found = []
        for column in columns:
            if isinstance(column, str) and key(column) in filter(None, names):
                found.append(names.index(key(column)))
            elif not isinstance(column, str) and 0 <= column < self.width:
                found.append(column)
            else:
                known = [self.name(k) or k for k in range(self.width)]
                raise ValueError(f"it has no column {column!r}, only {listing(known, 10)}")
        if len(set(found)) < len(found):
            raise ValueError(f"columns names one twice: {listing(columns)}")
        return found


def key(name: str) -> str:
    """Return a column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def outline(data: bytes, is_header: Callable[[list[str]], bool], header: bool | None) -> Outline:
    """Read the first lines. ``is_header`` recognises the usual names of columns."""
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig")
    kept = (pair for pair in enumerate(text, 1) if re.search(r'[^\s,;|"]', pair[1]))
    lines = list(itertools.islice((p for p in kept if not _is_remark(p[1])), _SAMPLE_LINES))
    if not lines:
        raise ValueError("it has no rows of data")
    separator = _separator([line for _, line in lines])
    rows = [Row(number, _split(line, separator)) for number, line in lines]
    later = rows[len(rows) // 2 :]
    has_numeric_ids = 2 * sum(map(_starts_with_number, later)) > len(later)
    if header is False:
        return Outline(separator, None, rows, False, has_numeric_ids)

    position = _header_position(rows, is_header, header)
    names, rows = (None, rows) if position is None else (rows[position], rows[position + 1 :])
    if names is not None and len(names.filled) == 1 and names.cells[0] and not header:
        names = None  # A title, with no header below it.
    if has_numeric_ids:
        rows = [row for row in rows if not row.filled[0].startswith(("#", "%"))]
    if not rows:
        raise ValueError("it has a header, but no rows of data")
    is_unsure = names is None and not any(is_number(rows[0].cell(k)) for k in (0, 2))
    return Outline(separator, names, rows, is_unsure, has_numeric_ids)


def _split(line: str, separator: str) -> list[str]:
    line = line.strip().replace("\t", " ") if separator == WHITESPACE else line
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"this is not a table: {error}") from None
    return [cell.strip() for cell in cells]


def _separator(lines: list[str]) -> str:
    def divides(separator: str) -> bool:
        # Titles may outnumber the rows of a short table.
        fits = [sum(map(bool, _split(line, separator))) > 1 for line in lines]
        return any(2 * sum(part) >= len(part) for part in (fits, fits[len(fits) // 2 :]))

    found = next(filter(divides, _SEPARATORS), WHITESPACE)
    if found == ",":
        with_commas = [line for line in lines[len(lines) // 2 :] if "," in line]
        if (
            with_commas
            and all(map(_has_spaced_decimal_comma, with_commas))
            and all(len(line.split()) == 3 or is_number(line.split()[0]) for line in with_commas)
        ):
            return WHITESPACE
    return found


def _starts_with_number(row: Row) -> bool:
    return bool(row.filled and is_number(row.filled[0]))


def _header_position(
    rows: list[Row], is_header: Callable[[list[str]], bool], header: bool | None
) -> int | None:
    """Return the last row above the data, or ``None``. Those before it are titles."""
    # pandas leaves the column of its index without a name, and numbers the others by default.
    index, *others = rows[0].cells
    if not index and others == list(map(str, range(len(others)))) and rows[-1].cell(0):
        return 0
    above = list(itertools.takewhile(lambda row: not _starts_with_number(row), rows))
    for position, row in enumerate(above[:_MOST_TITLE_ROWS]):
        if is_header([key(cell) for cell in row.cells]):
            return position
    # A title has fewer cells than the table, or is a sentence where spaces separate the cells.
    width = len(rows[-1].filled)
    first = next((k for k, row in enumerate(above) if len(row.filled) in (width, width + 1)), None)
    if len(above) < len(rows) and all(map(_starts_with_number, rows[len(above) :])):
        # A row with a number, or with a cell that recurs, may be data whose ids are text.
        below = {cell for row in rows[len(above) :] for cell in row.filled}
        if above and not any(cell in below or is_number(cell) for cell in above[-1].filled):
            is_one_row = first is None or first == len(above) - 1
            return len(above) - 1 if is_one_row or header else None
    first = next((k for k, row in enumerate(rows) if any(row.cells[1:])), 0)
    names, body = rows[first], rows[first + 1 :]
    # A word on top of a column of numbers is its name.
    tops_numbers = any(
        name and not is_number(name) and body and all(is_number(row.cell(k)) for row in body)
        for k, name in enumerate(names.cells[2:], 2)
    )
    return first if header or tops_numbers else None
