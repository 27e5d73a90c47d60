"""The cells of a table, as text or as numbers. pandas parses them."""

import codecs
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import numpy as np
import torch

from torchgsp import checks
from torchgsp.files.outline import WHITESPACE, Outline
from torchgsp.monitor import Task

# Text is read as bytes of a fixed width, which is 10x faster than as Python's strings.
_WORD = 8
_WIDEST = 64
_PIECE_BYTES = 1 << 21
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "null", "None"]
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(\{}\d{{3}})+"


def _pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("reading a table needs pandas: run `pip install pandas`") from error
    return pandas


class Table:
    """The rows below the header, without the empty ones. ``numeric`` columns may hold numbers.

    Attributes:
        lines: The line of each row.
    """

    def __init__(
        self, data: bytes, outline: Outline, numeric: Collection[int], decimal: str | None
    ) -> None:
        if decimal is not None:
            checks.require_choice(decimal, "decimal", (".", ","))
        self.outline, self._decimal, self._pandas = outline, decimal, _pandas()
        data, self._start = _body(data, outline)

        # In a file with semicolons, 1.234 may be a thousand, so it must be seen as it is written.
        inferred = () if outline.separator == ";" or decimal == "," else numeric
        longest = max(len(cell.encode()) for row in outline.rows for cell in row.cells)
        size = longest // _WORD * _WORD + _WORD
        sizes = {k: size for k in range(outline.width) if k not in inferred}
        while True:
            self._columns = self._parse(data, sizes)
            cut = [k for k in sizes if sizes[k] <= _WIDEST and _is_full(self._columns[k], sizes[k])]
            cut += [k for k in inferred if k not in sizes and self._columns[k].dtype.kind != "f"]
            if not cut:
                break
            sizes |= {k: 2 * sizes.get(k, _WORD) for k in cut}

        self.lines = outline.rows[0].line + np.arange(len(self._columns[0]))
        self.keep(~np.logical_and.reduce([self.is_empty(k) for k in range(outline.width)]))
        if outline.header is not None:
            # Files that were joined end to end repeat their header.
            names = [
                (k, name) for k, name in enumerate(outline.header.cells) if k in sizes and name
            ]
            if len(names) > 1:
                self.keep(~(self._equals(*names[0]) & self._equals(*names[1])))
            self.require_empty(range(len(outline.header.cells), outline.width), "the header")

    def _parse(self, data: bytes, sizes: dict[int, int]) -> list[np.ndarray]:
        separator, columns = self.outline.separator, range(self.outline.width)
        dtypes = {k: f"S{size}" if size <= _WIDEST else object for k, size in sizes.items()}

        def parse(piece: slice) -> list[np.ndarray]:
            try:
                # Given a first row that is too long, pandas would take its first cells as an index.
                frame = self._pandas.read_csv(
                    io.BytesIO(b"\n" + data[piece]), names=columns, dtype=dtypes, low_memory=False,
                    sep=r"\s+" if separator == WHITESPACE else separator, skipinitialspace=True,
                    keep_default_na=False, na_values={k: [""] for k in columns if k not in sizes},
                    skip_blank_lines=False,
                )  # fmt: skip
            except self._pandas.errors.ParserError as error:
                found = re.search(r"in line (\d+), saw (\d+)", str(error))
                if found is None:
                    raise ValueError("a quotation mark is opened and never closed") from error
                before = self.outline.rows[0].line + data.count(b"\n", self._start, piece.start)
                cause = f"has {found[2]} cells, but the first rows have {len(columns)}"
                raise ValueError(f"line {before + int(found[1]) - 2} {cause}") from error
            return [np.asarray(frame[k], dtypes.get(k))[1:] for k in columns]

        pieces, parsed, task = _pieces(data, self._start), [], Task("reading")
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            for part in threads.map(parse, pieces):
                parsed.append(part)
                task.reach(len(parsed) / len(pieces))
        return [np.concatenate(parts) for parts in zip(*parsed, strict=True)]

    def _equals(self, column: int, text: str) -> np.ndarray:
        cells = self._columns[column]
        return np.asarray(cells == (text.encode() if cells.dtype.kind == "S" else text))

    def is_empty(self, column: int) -> np.ndarray:
        """Return which of a column's cells are empty."""
        cells = self._columns[column]
        if cells.dtype.kind == "S":
            return np.asarray(cells.view(np.uint8)[:: cells.itemsize] == 0)
        return np.asarray(self._pandas.isna(cells) | (cells.dtype == object and cells == ""))

    def require_empty(self, columns: Iterable[int], model: str) -> None:
        """Refuse a row with a cell in one of the columns, which ``model`` does not have."""
        for k in columns:
            if not (is_empty := self.is_empty(k)).all():
                self.fail(is_empty.argmin(), f"has more cells than {model}")

    def keep(self, rows: np.ndarray) -> None:
        """Drop the rows that are not marked."""
        kept = np.flatnonzero(rows)
        is_run = len(kept) > 0 and kept[-1] - kept[0] + 1 == len(kept)
        where = slice(kept[0], kept[-1] + 1) if is_run else kept
        self.lines, self._columns = self.lines[where], [cells[where] for cells in self._columns]

    def fail(self, row: Any, cause: str) -> NoReturn:
        """Raise an error about a row."""
        raise ValueError(f"line {self.lines[row]} {cause}")

    def texts(self, columns: Sequence[int]) -> tuple[list[str], np.ndarray]:
        """Return the distinct texts of some columns, and ``(columns, rows)`` positions in them."""
        parts, factorize = [self._columns[k] for k in columns], self._pandas.factorize
        if any(part.dtype == object for part in parts):
            parts = [np.char.decode(p, "utf-8") if p.dtype.kind == "S" else p for p in parts]
            codes, distinct = factorize(np.concatenate(parts, dtype=object))
        else:
            codes, examples = self._factorize(np.concatenate(parts))
            distinct = [cell.decode() for cell in examples.tolist()]
        # The same name may be spelled with spaces around it, or with its accents apart.
        spellings = [unicodedata.normalize("NFC", text.strip()) for text in distinct]
        if spellings != list(distinct):
            merged, distinct = factorize(np.array(spellings, object))
            codes = merged[codes]
        return list(distinct), codes.reshape(len(parts), -1)

    def _factorize(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's position among the distinct ones, and those."""
        words = cells.view(np.uint64).reshape(len(cells), -1).T
        keys = words[0].copy()
        for word in words[1:]:
            keys *= _MIXER
            keys.byteswap(inplace=True)
            keys += word
        codes, distinct = self._pandas.factorize(keys)
        examples = np.empty(len(distinct), cells.dtype)
        examples[codes] = cells
        # With equal keys and equal later words, the first words are equal too.
        later = examples.view(np.uint64).reshape(len(examples), -1).T[1:]
        if not all(map(np.array_equal, (word[codes] for word in later), words[1:])):
            examples, codes = np.unique(cells, return_inverse=True)
        return codes, examples

    def numbers(self, column: int, name: str) -> np.ndarray:
        """Return a column in float64, with NaN where a value is missing."""
        cells = self._columns[column]
        if cells.dtype.kind == "f":
            return cells
        text = self._pandas.Series(np.char.decode(cells) if cells.dtype.kind == "S" else cells)
        text = text.astype(str).str.strip()
        is_missing = text.isin(_MISSING).to_numpy()
        mark, may_group = (self._decimal, True) if self._decimal else self._decimal_mark(text)
        written = text.str.translate(str.maketrans(",.", ".,")) if mark == "," else text
        if may_group:
            is_grouped = written.str.fullmatch(_GROUPED.format(",") + r"(\.\d+)?")
            written = written.mask(is_grouped, written.str.replace(",", ""))
        values: np.ndarray = self._pandas.to_numeric(written, errors="coerce").to_numpy(float)
        if (is_bad := np.isnan(values) & ~is_missing).any():
            row = is_bad.argmax()
            self.fail(row, f"has the {name} {text[row][:60]!r}, which is not a plain number")
        return values

    def _decimal_mark(self, text: Any) -> tuple[str, bool]:
        """Return the mark, and whether the other one is seen to separate thousands."""
        for mark, other in ".,", ",.":
            if text.str.fullmatch(_GROUPED.format(other) + rf"\{mark}\d+").any():
                return mark, True
        mark = "," if text.str.contains(",").any() else "."
        marked = text[text.str.contains(mark, regex=False)]
        is_usual = (mark == ",") == (self.outline.separator == ";")
        if not is_usual and len(marked) and marked.str.fullmatch(_GROUPED.format(mark)).all():
            self.fail(
                marked.index[0],
                f"has {marked.iloc[0]!r}, where {mark!r} may mark decimals or thousands; "
                "give the decimal mark",
            )
        return mark, False


def _body(data: bytes, outline: Outline) -> tuple[bytes, int]:
    """Return the text with its remarks emptied, and where the rows of data start."""
    if b"\r" in data and data.count(b"\r") != data.count(b"\r\n"):
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    for _ in range(outline.rows[0].line - 1):
        start = data.index(b"\n", start) + 1
    if data.find(b"#", start) >= 0 or data.find(b"%", start) >= 0:
        remark = rb"\n[#%].*" if outline.has_numeric_ids else rb"\n[#%]([ \t].*|(?=\r?\n|\Z))"
        return re.sub(remark, b"\n", data[start:]), 0
    return data, start


def _pieces(data: bytes, start: int) -> list[slice]:
    """Cut the text between rows, into pieces whose parsing stays in cache."""
    pieces, stop, quotes = [], start, 0
    while stop < len(data):
        counted, stop = stop, data.find(b"\n", stop + _PIECE_BYTES) + 1 or len(data)
        quotes += data.count(b'"', counted, stop)
        if quotes % 2 == 0 or stop == len(data):
            pieces.append(slice(start, stop))
            start = stop
    return pieces or [slice(0, 0)]


def _is_full(cells: np.ndarray, size: int) -> bool:
    """Tell whether some text may have been cut off."""
    return bool(cells.view(np.uint8)[size - 1 :: size].any())
