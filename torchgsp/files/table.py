"""Rows and columns of cells, whichever file they come from. Arrow holds them."""

import contextlib
import unicodedata
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchgsp.files import numerals
from torchgsp.files.names import NUMBER, is_number, key
from torchgsp.files.numerals import as_mask, matches
from torchgsp.files.source import Columns, Source, counted, listing


@dataclass(frozen=True)
class Table:
    """The rows of a file that are still taken for data.

    Attributes:
        columns: Chunked arrays of text, with ``""`` for an empty cell, or of numbers, with null.
        lines: Where in the file each row is, counted in ``unit``.
        names: The header, once one is found.
        skipped: How many of the file's other rows are a header, a title, a comment or blank.
        comments: Their text, by line.
        quotes_text: Whether all text is in quotation marks, as R writes it.
    """

    source: Source
    columns: list[Any]
    lines: np.ndarray
    names: list[str] | None = None
    unit: str = "line"
    separator: str = ""
    skipped: Counter[str] = field(default_factory=Counter)
    comments: dict[int, str] = field(default_factory=dict)
    quotes_text: bool = False

    @classmethod
    def of(cls, source: Source, columns: list[Any], names: list[str] | None, unit: str) -> Self:
        """Make a table of arrays of numbers, in which NaN is empty, or of lists of anything."""

        def convert(cells: Any) -> Any:
            if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf":
                return pa.array(cells, from_pandas=True)
            texts = ["" if cell is None or cell != cell else str(cell).strip() for cell in cells]
            return pa.array(texts, pa.string())

        arrays = [pa.chunked_array([convert(cells)]) for cells in columns]
        return cls(source, arrays, np.arange(len(columns[0])) + 1, names, unit)

    def __len__(self) -> int:
        return len(self.lines)

    def name(self, column: int) -> str:
        """Return a column's name, or nothing."""
        return self.names[column] if self.names and column < len(self.names) else ""

    def reference(self, column: int) -> int | str:
        """Return what to call a column in ``columns=``."""
        name = self.name(column)
        is_clear = key(name) and not name.isdecimal() and "," not in name
        return name if is_clear and self.locate([name]) == [column] else column

    def locate(self, columns: Columns) -> list[int]:
        """Return the positions of columns that a user gave by name or number."""
        width = len(self.columns)
        names, found = list(map(self.name, range(width))), []
        for column in columns:
            if not isinstance(column, str) and -width <= column < width:
                found.append(int(column) % width)
            elif str(column) in names:
                found.append(names.index(str(column)))
            elif (wanted := key(str(column))) and wanted in (keys := list(map(key, names))):
                found.append(keys.index(wanted))
            else:
                known = [name or k for k, name in enumerate(names)]
                raise ValueError(f"it has no column {column!r}, only {listing(known, 10)}")
        if len(set(found)) < len(found):
            raise ValueError(f"columns names one twice: {listing(columns)}")
        return found

    def is_index(self, column: int) -> bool:
        """Tell whether a column has no name though the others have, as pandas' index."""
        return self.names is not None and not key(self.name(column))

    def used(self) -> list[int]:
        """Return the columns that have a name or a cell."""
        return [k for k in range(len(self.columns)) if key(self.name(k)) or self.has_cells(k)]

    def cells(self, column: int) -> Any:
        """Return a column as text."""
        return _as_text(self.columns[column])

    def row(self, row: int) -> list[str]:
        """Return a row as text."""
        cells = (column[row].as_py() for column in self.columns)
        return ["" if cell is None else str(cell) for cell in cells]

    def is_filled(self, column: int) -> np.ndarray:
        """Return which of a column's cells are not empty."""
        return _is_filled(self.columns[column])

    def has_cells(self, column: int) -> bool:
        """Tell whether a column has a cell that is not empty."""
        return any(_is_filled(part).any() for part in _head_first(self.columns[column]))

    def has_numbers(self, column: int) -> bool:
        """Tell whether a column has a number, be it with a unit such as %, $ or kg."""
        cells = self.columns[column]
        if not _is_text(cells):
            return self.has_cells(column)
        pattern = rf"^[−$€£]?({NUMBER}|{numerals.GROUPED})(\pZ?[%$€£°].?|\pZ\pL{{1,3}})?$"
        # Arrow compiles its pattern in each call, which thousands of columns would wait for.
        return any(map(is_number, cells[:100].to_pylist())) or bool(matches(cells, pattern).any())

    def has_words(self, column: int) -> bool:
        """Tell whether a column has a cell that is neither a number nor a missing one."""
        cells = self.columns[column]
        return _is_text(cells) and any(map(numerals.has_words, _head_first(cells)))

    def has_fractions(self, column: int) -> bool:
        """Tell whether a column is of numbers that are not all whole."""
        return not self.has_words(column) and numerals.has_fractions(self.cells(column))

    def counts_rows(self, column: int) -> bool:
        """Tell whether a column is 0, 1, 2, … or 1, 2, 3, …"""
        cells = self.cells(column)
        first = int(cells[0].as_py() == "1")
        return bool(cells.equals(_as_text(pa.chunked_array([np.arange(len(self)) + first]))))

    def texts(self, columns: Sequence[int]) -> tuple[Any, np.ndarray]:
        """Return the distinct texts of some columns, and ``(columns, rows)`` positions in them."""
        with ThreadPoolExecutor() as threads:
            parts = list(threads.map(_encode, (self.columns[k] for k in columns)))
        texts = pa.concat_arrays([_as_text(part.dictionary) for part in parts])
        if not as_mask(pc.string_is_ascii(texts)).all():
            # An accent may be a character of its own, as macOS writes it.
            texts = pa.array([unicodedata.normalize("NFC", text) for text in texts.to_pylist()])
        merged = texts.dictionary_encode()
        starts = np.cumsum([0, *(len(part.dictionary) for part in parts)])
        codes = [merged.indices[k:].take(p.indices) for k, p in zip(starts, parts, strict=False)]
        return merged.dictionary, np.stack([part.to_numpy() for part in codes])

    def numbers(self, columns: Sequence[int], what: str) -> np.ndarray:
        """Return ``(rows, columns)`` floats, with NaN where one is missing."""
        values = np.empty((len(columns), len(self)))
        written = [k for k, column in enumerate(columns) if _is_text(self.columns[column])]
        for k in set(range(len(columns))) - set(written):
            values[k] = self.columns[columns[k]].to_numpy()
        # Together, so that one decimal mark holds for them all.
        chunks = [chunk for k in written for chunk in self.columns[columns[k]].chunks]
        cells = pa.chunked_array(chunks, pa.string())
        try:
            parsed = numerals.parse(cells, self.source.decimal, self.separator)
        except numerals.Unreadable as error:
            text, row = cells[error.position].as_py()[:60], error.position % len(self)
            if error.mark is None:
                self.fail(row, f"has the {what} {text!r}, which is not a plain number")
            raise self.source.ambiguity(
                f"{self.at(row)} has {text!r}, where {error.mark!r} may mark decimals or thousands",
                ("decimal", error.mark, "for decimals"),
                ("decimal", ",."[error.mark == ","], "for thousands"),
            ) from None
        values[written] = parsed.reshape(len(written), len(self))
        return values.T

    def without(self, rows: np.ndarray | int, kind: str) -> Self:
        """Set aside the marked rows, or so many from the top, as being of some kind."""
        count = int(np.sum(rows))
        if isinstance(rows, int) or rows[:count].all():
            columns, lines = [cells[count:] for cells in self.columns], self.lines[count:]
        else:
            kept = pa.array(~rows)
            columns, lines = [cells.filter(kept) for cells in self.columns], self.lines[~rows]
        skipped = self.skipped + Counter({kind: count})
        return replace(self, columns=columns, lines=lines, skipped=skipped)

    def rows_like(self, cells: Sequence[str]) -> np.ndarray:
        """Return which rows start with these cells."""
        are_alike = np.ones(len(self), bool)
        for k, cell in enumerate(cells):
            if are_alike.any():
                are_alike &= as_mask(pc.equal(self.cells(k), cell))
        return are_alike

    def at(self, row: Any) -> str:
        """Say where a row is."""
        return f"{self.unit} {self.lines[row]}"

    def fail(self, row: Any, cause: str) -> NoReturn:
        """Raise an error about a row."""
        raise ValueError(f"{self.at(row)} {cause}")

    def describe(self, columns: Sequence[int]) -> str:
        """Say which columns were read, and which rows with text in them were not."""
        used = f"columns {listing([self.name(k) or k for k in columns], 6)}"
        kinds = [kind for kind in ("title", "comment") if self.skipped[kind]]
        skipped = " and ".join(counted(self.skipped[kind], f"{kind} line") for kind in kinds)
        return f"{used}, without {skipped}" if kinds else used


def _is_text(cells: Any) -> bool:
    return bool(pa.types.is_string(cells.type))


def _as_text(cells: Any) -> Any:
    return cells if _is_text(cells) else cells.cast(pa.string()).fill_null("")


def _encode(cells: Any) -> Any:
    """Return a dictionary array; of integers, which hash twice as fast, if they lose nothing."""
    # An integer with a sign or a leading zero sorts before "1".
    if _is_text(cells) and as_mask(pc.equal(cells.filter(pc.less(cells, "1")), "0")).all():
        with contextlib.suppress(pa.ArrowInvalid):
            cells = cells.cast(pa.int64())
    return cells.dictionary_encode("encode").combine_chunks()


def _is_filled(cells: Any) -> np.ndarray:
    return as_mask(pc.binary_length(cells) if _is_text(cells) else cells.is_valid())


def _head_first(cells: Any) -> tuple[Any, Any]:
    """Split a column for a search that mostly ends in its first cells."""
    return cells[:100], cells[100:]
