"""Tables with a row for each node: which node that is, and which columns are about it."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from torchgsp.files.arrays import read_arrays
from torchgsp.files.formats import ARRAYS, NETWORKS, File
from torchgsp.files.header import Top
from torchgsp.files.names import is_label, is_node, is_number, key, whole_number
from torchgsp.files.sheets import read_table
from torchgsp.files.source import Reading, listing
from torchgsp.files.table import Table

IsWanted = Callable[[str], object]
_MOST = 0.5


class Ids:
    """A graph's ids, to be found as tables spell them."""

    def __init__(self, ids: Sequence[Hashable]) -> None:
        self.ids = ids
        texts = (unicodedata.normalize("NFC", str(node).strip()) for node in ids)
        self._positions = dict(zip(texts, range(len(ids)), strict=True))

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, text: object) -> bool:
        return self.find(unicodedata.normalize("NFC", str(text))) >= 0

    def find(self, text: str) -> int:
        """Return a node's position, or -1. ``3.0`` is 3, and ``'=x`` our output for ``=x``."""
        if (position := self._positions.get(text)) is not None:
            return position
        if re.match("'[-=+@]", text):
            return self._positions.get(text[1:], -1)
        return self._positions.get(whole_number(text) or text, -1)

    def of(self, table: Table, column: int) -> np.ndarray:
        """Return the node of each of a column's cells."""
        texts, (codes,) = table.texts([column])
        return np.array(list(map(self.find, texts.to_pylist())), np.int64)[codes]

    def share(self, table: Table, column: int) -> float:
        """Return how many different nodes a column names, over its length."""
        nodes = self.of(table, column)
        return len(np.unique(nodes[nodes >= 0])) / len(table)


@dataclass(frozen=True)
class NodeTable:
    """A table whose rows are matched with nodes.

    Attributes:
        nodes: Each row's position in the graph, or -1 if the graph lacks its node.
        id_column: Where the ids are. If the table has none, its rows are the nodes in order.
        columns: The others, or those that the user chose.
    """

    table: Table
    nodes: np.ndarray
    id_column: int | None
    columns: list[int]

    def known(self, is_given: np.ndarray, skip_unknown: bool) -> np.ndarray:
        """Return which of the marked rows are about nodes of the graph, as all should be."""
        table = self.table
        if len(rows := np.flatnonzero(is_given & (self.nodes < 0))) and not skip_unknown:
            what = f"for {len(rows):,} of its rows"
            if self.id_column is not None:
                what = listing(table.cells(self.id_column).take(rows).unique().to_pylist())
            readings: list[Reading] = [("skip_unknown", True, "to pass over such rows")]
            if rows[0] == 0 and table.names is None and self.id_column is not None:
                readings.append(("header", True, "if that is a header"))
            if table.separator == " " and not (self.nodes >= 0).any():
                readings.append(("separator", ",", "if each line is one name with spaces"))
            raise table.source.ambiguity(
                f"the graph has no node {what} (from {table.at(rows[0])})", *readings
            )
        return np.asarray(is_given & (self.nodes >= 0))

    def describe(self, columns: list[int], is_given: np.ndarray) -> str:
        """Say which columns were read, and what was passed over."""
        if self.id_column is None:
            text = f"a row for each node, {self.table.describe(columns)}"
        else:
            text = self.table.describe([self.id_column, *columns])
        unknown = np.count_nonzero(is_given & (self.nodes < 0))
        return f"{text}, skipping {unknown:,} for unknown nodes" if unknown else text


def read_node_table(file: File, node_ids: Sequence[Hashable], is_wanted: IsWanted) -> NodeTable:
    """Read any file about nodes. ``is_wanted`` knows the usual names of the columns in question."""
    ids, given = Ids(node_ids), file.source.columns
    if file.format in ARRAYS:
        table, id_column = _from_array(file, len(ids), is_wanted), None
    elif file.format in NETWORKS:
        from torchgsp.files.networks import read_attributes

        table, id_column = read_attributes(file), 0
        if file.format == "pajek" and table.counts_rows(0):  # A partition has no names.
            id_column, given = None, given or range(1, len(table.columns))
    else:
        table = _NodeTop(read_table(file, ids), ids, is_wanted).data()
        chosen = table.locate(given or ())
        id_column = chosen[0] if len(chosen) > 1 else _id_column(table, ids, is_wanted, chosen)

    if given is None:
        used = table.used()
        # An empty column between others is one of them. Row numbers are not.
        columns = [k for k in range(used[0], used[-1] + 1) if not table.is_index(k)] or used
    else:
        columns = table.locate(given)
    if not (columns := [k for k in columns if k != id_column]):
        raise ValueError("it needs a column beside that of the nodes")
    nodes = _in_order(table, ids) if id_column is None else ids.of(table, id_column)
    return NodeTable(table, nodes, id_column, columns)


class _NodeTop(Top):
    def __init__(self, table: Table, ids: Ids, is_wanted: IsWanted) -> None:
        super().__init__(table)
        self._ids, self._is_wanted = ids, is_wanted
        self._is_one_column = len(table.used()) == 1

    def has_usual_names(self, row: int) -> bool:
        keys = [key(cell) for cell in self.rows[row][self.first :]]
        if self._is_one_column or not any(map(is_node, keys)):
            return False
        if not any(map(self._is_wanted, keys)):
            return bool(is_node(keys[0])) and not any(map(self.is_data, range(row + 1)))
        if self.is_data(row) and self.table.source.header is None and not self.tops_numbers(row):
            raise self.ambiguity(row)
        return True

    def is_usual_name(self, name: str) -> bool:
        return bool(not key(name) or is_node(key(name)) or self._is_wanted(key(name)))

    def is_data(self, row: int) -> bool:
        cell = self.rows[row][self.first]
        if self._is_one_column:
            return len(self.table) != len(self._ids) + 1 and bool(is_number(cell))
        return cell in self._ids or (bool(is_number(cell)) and not self.is_made_up(row, 1))

    def is_header(self, row: int) -> bool:
        first, *others = self.rows[row][self.first :]
        if self._is_one_column:
            is_spare = len(self.table) == len(self._ids) + 1
            if is_number(first):
                if is_spare and first == "0":  # pandas' name for a series, or a class.
                    raise self.ambiguity(row)
                return False
            if self._is_wanted(key(first)) and len(first) > 1:
                return True
            if len(self.table) == len(self._ids):
                return False
            return self.tops_numbers(row) or (is_spare and not self.recurs(row, [self.first]))
        if not first or is_number(first) or self.tops_numbers(row):
            return True
        if any(self._is_wanted(key(cell)) for cell in others if len(cell) > 1):
            return True
        # Otherwise it may be about a node that the graph lacks.
        later = [self.first + 1 + k for k, cell in enumerate(others) if cell]
        is_like_ids = first.lower() in self._ids or first.title() in self._ids
        is_like_ids |= any(map(str.isdigit, first)) and self.resembles(row, self.first)
        is_like_data = any(map(is_number, others)) or self.recurs(row, later)
        is_like_data |= self.rows.count(self.rows[row]) > 1
        return len(self.table) > row + 1 and not is_like_ids and not is_like_data


def _id_column(table: Table, ids: Ids, is_wanted: IsWanted, chosen: list[int]) -> int | None:
    """Return the column with the usual name, or else the first, unless that numbers the rows."""
    used = table.used()
    if len(used) == 1:
        return None
    used = [k for k in used if k not in chosen]
    free = [k for k in used if not is_wanted(key(table.name(k)))] or used
    first = free[0]
    named = [k for k in free if is_node(key(table.name(k)))]
    if named:
        candidates = [*named, *([] if table.is_index(first) else [first])]
        return next((k for k in candidates if ids.share(table, k) > _MOST), named[0])
    if not table.is_index(first):
        if table.names and ids.share(table, first) == 0:
            whole = (k for k in free if not table.has_fractions(k) and ids.share(table, k) == 1)
            first = next(whole, first)
        has_no_ids = len(table) == len(ids) and table.has_fractions(first)
        return None if has_no_ids and ids.share(table, first) <= _MOST else first

    # An index holds the ids, or else the numbers that the rows had in pandas or R.
    others = [k for k in used if not table.is_index(k)]
    rival = next((k for k in others if k in free), None)
    if rival is None or len(others + chosen) < 2 or table.has_fractions(rival):
        return first
    is_counted, is_whole = table.counts_rows(first), len(table) == len(ids)
    share = ids.share(table, rival)
    if (is_counted and share == 1) or ids.share(table, first) <= _MOST < share:
        return rival
    # The numbers of all rows, in whatever order, include pandas' 0.
    may_count = not is_whole or table.quotes_text or table.rows_like(["0"]).any()
    if (may_count and share > _MOST) or (is_counted and not is_whole):
        rest = chosen or [k for k in others if k not in free] or others
        readings = ([node, *(k for k in rest if k != node)] for node in (first, rival))
        by_index, by_rival = (list(map(table.reference, columns)) for columns in readings)
        raise table.source.ambiguity(
            f"the nodes may be in its first column, or in {table.name(rival)!r}",
            ("columns", by_index, "for the first"),
            ("columns", by_rival, "if that only numbers the rows"),
        )
    return first


def _in_order(table: Table, ids: Ids) -> np.ndarray:
    """Return the nodes of rows without ids. An edge list lacks the nodes that have no edge."""
    if len(table) == len(ids):
        return np.arange(len(ids))
    # An empty cell makes an empty line.
    comments = np.searchsorted(list(table.comments), table.lines)
    rows = table.lines - 1 - comments - table.skipped["title"] - table.skipped["header"]
    count = len(table) + table.skipped["blank"]
    if count == len(ids):
        return np.asarray(rows)
    if len(table) > len(ids) > 0 and all(isinstance(node, int | np.integer) for node in ids.ids):
        numbers = np.array(ids.ids)
        first = 0 if numbers.min() == 0 else 1 if numbers.max() == count else None
        if first is not None and numbers.min() >= first and numbers.max() < first + count:
            nodes = np.full(count, -1)
            nodes[numbers - first] = np.arange(len(ids))
            return np.asarray(nodes[rows])
    raise ValueError(
        f"it has no column of ids, so it needs a row for each of the {len(ids):,} nodes, "
        f"but has {len(table):,}"
    )


def _from_array(file: File, size: int, is_wanted: IsWanted) -> Table:
    """Return the array that has a row for each node."""
    arrays = read_arrays(file)
    likely = [name for name, array in arrays.items() if size in array.shape[:2]]
    likely = [name for name in arrays if is_wanted(key(name))] or likely
    name = file.source.choose(list(arrays), likely if len(arrays) > 1 else [*arrays], "column")
    array: Any = arrays[name]
    if array.ndim not in (1, 2) or not array.size or array.dtype.kind not in "biufU":
        raise ValueError(f"{name!r} is no table, but {array.dtype} of shape {array.shape}")
    array = array.toarray() if scipy.sparse.issparse(array) else array
    if is_wanted is is_label and array.ndim == 2 and array.shape[0] == size and array.shape[1] > 1:
        array = _from_one_hot(array) if np.isin(array, (0, 1)).all() else array
    if array.dtype.kind in "bf":
        array = array.astype(float)
    columns = array[None] if array.ndim == 1 else array if array.shape == (1, size) else array.T
    table = Table.of(file.source, list(columns), None, "row")
    return replace(table, names=[name]) if len(arrays) > 1 and len(columns) == 1 else table


def _from_one_hot(array: np.ndarray) -> np.ndarray:
    """Return the column of each row's 1, or NaN if it has none."""
    if (counts := array.sum(1)).max() > 1:
        raise ValueError(f"row {counts.argmax() + 1} has several classes, but a node can have one")
    return np.where(counts > 0, array.argmax(1), np.nan)
