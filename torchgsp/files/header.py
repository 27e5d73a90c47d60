"""Telling a table's titles and header from its data."""

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchgsp.files.delimited import split
from torchgsp.files.names import MISSING, are_numbered, is_number, key, shape
from torchgsp.files.numerals import as_mask
from torchgsp.files.source import Empty, listing
from torchgsp.files.table import Table

_MOST_TITLES = 20


class Top(ABC):
    """The first rows of a table. Each kind of table says how it knows its header and its data.

    Attributes:
        first: The first column with a cell, since a sheet may have a margin.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.rows = [table.row(row) for row in range(min(len(table), _MOST_TITLES + 1))]
        self.first = next(filter(table.has_cells, range(len(table.columns))))

    @abstractmethod
    def has_usual_names(self, row: int) -> bool:
        """Tell whether a row is known for a header by its names."""

    @abstractmethod
    def is_usual_name(self, name: str) -> bool:
        """Tell whether a column may well have this name."""

    @abstractmethod
    def is_data(self, row: int) -> bool:
        """Tell whether a row is about a node."""

    @abstractmethod
    def is_header(self, row: int) -> bool:
        """Judge a row that is neither of these, or raise :meth:`ambiguity`."""

    def data(self) -> Table:
        """Return the rows of data, with their names if they have any."""
        wanted, rows = self.table.source.header, range(len(self.rows))
        if self.table.names is not None:
            return self.table
        if wanted is not False and (row := next(filter(self._is_named, rows), None)) is not None:
            if wanted is None and any(self._may_be_data(k, row) for k in range(row)):
                raise self.ambiguity(row)
            return self._below(row)

        above = list(itertools.takewhile(lambda row: not self.is_data(row), rows))
        # Without a header, only a row of one cell can be a title.
        titles = len(list(itertools.takewhile(self._is_lone, above[: len(self.table) - 1])))
        above = above[titles:]
        if wanted is not False:
            row = next((row for row in above if self.tops_numbers(row)), titles)
            usual = len(self.filled(-1))
            if not wanted and any(len(self.filled(k)) == usual for k in range(titles, row)):
                row = titles
            if wanted or (above and self.is_header(row)):
                return self._below(row)
        table = self.table.without(titles, "title")
        return table if wanted is False else self._named_by_comment(table)

    def filled(self, row: int) -> list[str]:
        """Return a row's cells that are not empty."""
        return list(filter(None, self.rows[row]))

    def is_full(self, row: int) -> bool:
        """Tell whether a row is about as wide as the widest, as a title is not."""
        widest = max(len(self.filled(k)) for k in range(len(self.rows)))
        return len(self.filled(row)) >= max(widest - 1, min(widest, 2))

    def tops_numbers(self, row: int) -> bool:
        """Tell whether a row has a word above a column of numbers."""
        below = self.table.without(row + 1, "title")
        words = (k for k, cell in enumerate(self.rows[row]) if cell not in MISSING)
        columns = (k for k in words if not is_number(self.rows[row][k]))
        return any(not below.has_words(k) and below.has_numbers(k) for k in columns)

    def is_made_up(self, row: int, ids: int) -> bool:
        """Tell whether a row is pandas' names 0, 1, …, above so many columns of words."""
        below = self.table.without(1, "header")
        is_counted = row == 0 and self.rows[0][:2] == ["0", "1"] and are_numbered(self.rows[0])
        return is_counted and len(below) > 0 and not any(map(below.has_numbers, range(ids)))

    def recurs(self, row: int, columns: list[int]) -> bool:
        """Tell whether a row's word in one of the columns is in one of them in another below."""
        cells = self.rows[row]
        words = [cells[k] for k in columns if cells[k] and not is_number(cells[k])]
        # The nearest rows mostly settle it.
        others = (other for other in self.rows[row + 1 :] if other != cells)
        if not words or any(other[k] in words for other in others for k in columns):
            return bool(words)
        below = self.table.without(row + 1, "title")
        found = sum(as_mask(pc.is_in(below.cells(k), pa.array(words))) for k in columns)
        return bool(np.any(found * ~below.rows_like(cells)))

    def resembles(self, row: int, column: int) -> bool:
        """Tell whether a cell is built like one below it, as ``user1`` is like ``user2``."""
        shapes = {shape(cells[column]) for cells in self.rows[row + 1 :]}
        return shape(self.rows[row][column]) in shapes

    def ambiguity(self, row: int) -> ValueError:
        """Return the error for a row that has two readings."""
        return self.table.source.ambiguity(
            f"{self.table.at(row)} is {listing(self.filled(row))}, which may be a header or data",
            ("header", True, "for a header"),
            ("header", False, "for data"),
        )

    def _may_be_data(self, row: int, header: int) -> bool:
        shapes = {shape(cells[self.first]) for cells in self.rows[header + 1 :]}
        is_as_wide = len(self.filled(row)) == len(self.filled(header))
        return self.is_data(row) or (is_as_wide and shape(self.rows[row][self.first]) in shapes)

    def _is_named(self, row: int) -> bool:
        return self._has_given_names(self.rows[row]) or self.has_usual_names(row)

    def _has_given_names(self, cells: list[str]) -> bool:
        given = {key(name) for name in self.table.source.columns or () if isinstance(name, str)}
        return any(given) and given <= {"", *map(key, cells)}

    def _is_lone(self, row: int) -> bool:
        is_alone = len(self.filled(row)) == 1 and bool(self.rows[row][self.first])
        later = range(self.first + 1, len(self.table.columns))
        return is_alone and any(map(self.table.has_cells, later))

    def _named_by_comment(self, table: Table) -> Table:
        """Take a comment of nothing but usual names for the header, as NumPy writes it."""
        comment = table.comments.get(table.lines[0] - 1, "")
        names = split(comment.lstrip("#%").lstrip(" "), table.separator) if comment else []
        are_known = self._has_given_names(names) or all(map(self.is_usual_name, names))
        if not are_known or len(names) != table.used()[-1] + 1:
            return table
        skipped = table.skipped + Counter(header=1) - Counter(comment=1)
        return replace(table, names=names, skipped=skipped)

    def _below(self, row: int) -> Table:
        """Return what is below a header, without its repeats: files may be joined end to end."""
        names, table = self.rows[row], self.table.without(row, "title").without(1, "header")
        if len(self.filled(row)) > 1:
            table = table.without(table.rows_like(names), "header")
        if not len(table):
            raise Empty("it has a header, but no rows of data")
        width = max(k for k, name in enumerate(names) if name) + 1
        beyond = [k for k in range(width, len(names)) if table.has_cells(k)]
        if beyond == [width] and _has_row_names(table, width):
            return replace(table, names=["", *names[:width]])
        columns = table.source.columns
        if beyond and (columns is None or any(isinstance(column, str) for column in columns)):
            row = min(int(table.is_filled(k).argmax()) for k in beyond)
            raise table.source.ambiguity(
                f"{table.at(row)} has more cells than the header, which may be a mistake",
                ("columns", [0, 1], "or other positions if it is not"),
                ("columns", [1, 2], "if the rows start with their numbers"),
            )
        return replace(table, names=names[:width])


def _has_row_names(table: Table, names: int) -> bool:
    """Tell whether a header lacks the name of the first column, as R's does, and not the last's."""
    if table.quotes_text:
        return len(table.cells(0).unique()) == len(table)
    # Between commas, the extra cell may rather be the decimals of a number.
    is_full = table.separator != "," and bool(table.is_filled(names).all())
    return is_full and names > 2 and table.counts_rows(0)
