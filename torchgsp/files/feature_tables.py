"""Tables of features: their header, and the column of their ids."""

import re
from collections.abc import Hashable, Sequence

import numpy as np

from torchgsp.files.formats import NETWORKS, File
from torchgsp.files.header import Top
from torchgsp.files.names import are_numbered, is_label, is_node, is_number, is_total, key
from torchgsp.files.numerals import as_ids, as_integers
from torchgsp.files.sheets import read_table
from torchgsp.files.source import Columns, listing
from torchgsp.files.table import Table

_ends_in_id = re.compile(r".*([\W_](?i:id)|[a-z]I[dD])").fullmatch


def read_feature_table(
    file: File, id_column: int | str | None, without: Columns
) -> tuple[np.ndarray, Sequence[Hashable], str]:
    """Return the features, the ids, and how they were read."""
    if file.format in NETWORKS:
        from torchgsp.files.networks import read_attributes

        table = read_attributes(file)
    else:
        table = _FeatureTop(read_table(file)).data()
    given = table.source.columns
    chosen, excluded = table.locate(given or ()), table.locate(without)
    if id_column is None:
        keys = _id_column(table, [k for k in table.used() if k not in chosen], excluded)
    else:
        keys = [] if id_column is False else table.locate([id_column])
    others = [k for k in table.used() if k not in keys + excluded and not table.is_index(k)]
    if not (columns := chosen or [k for k in others if _is_feature(table, k)]):
        raise ValueError("it has no column of numbers")

    rows = table.numbers(columns, "feature")
    if not (is_finite := np.isfinite(rows)).all():
        row, k = np.argwhere(~is_finite)[0]
        table.fail(row, f"has no finite number in the column {table.reference(columns[k])!r}")
    how = table.describe(keys + columns)
    if notes := [table.reference(k) for k in others if k not in columns and not chosen]:
        how += f", but not {listing(notes)}"
    return rows, _ids(table, keys[0]) if keys else range(len(table)), how


class _FeatureTop(Top):
    def has_usual_names(self, row: int) -> bool:
        cells = self.rows[row]
        if not self.is_full(row) or any(map(self.is_data, range(row))):
            return False
        if self.is_usual_name(cells[self.first]) and not any(map(is_number, cells)):
            return True
        # pandas names an array's columns 0, 1, 2, ….
        if are_numbered(cells[1:]) and cells[1] == "0" and not is_number(cells[0]):
            is_named = self.is_usual_name(cells[0])
        elif are_numbered(cells) and cells[0] == "0":
            is_named = False
        else:
            return False
        if is_named or self.table.source.header or self.table.has_fractions(len(cells) - 1):
            return True
        raise self.ambiguity(row)

    def is_usual_name(self, name: str) -> bool:
        return not key(name) or _names_ids(name)

    def is_data(self, row: int) -> bool:
        return (
            self.is_full(row) and any(map(is_number, self.rows[row])) and not self.tops_numbers(row)
        )

    def is_header(self, row: int) -> bool:
        return self.tops_numbers(row)


def _is_feature(table: Table, column: int) -> bool:
    """A column of numbers is one, unless it is named as the classes are. ``y`` is a coordinate."""
    name = key(table.name(column))
    return table.has_numbers(column) and (name == "y" or not is_label(name))


def _names_ids(name: str) -> bool:
    return bool(is_node(key(name)) or _ends_in_id(name))


def _id_column(table: Table, columns: list[int], excluded: list[int]) -> list[int]:
    """Return the first column with a usual name, or else the first of all, if it can hold ids."""

    def is_distinct(column: int) -> bool:
        return len(table.cells(column).unique()) == len(table)

    named = [k for k in columns if _names_ids(table.name(k))]
    named.sort(key=lambda k: key(table.name(k)) not in ("id", "node"))
    if named:
        return named[:1]
    # An index that only counts the rows gives way to a column of names.
    if len(columns) > 1 and table.is_index(columns[0]) and table.has_words(columns[1]):
        columns = columns[table.counts_rows(columns[0]) and is_distinct(columns[1]) :]
    first = columns[0] if columns else None
    if first is None or not (first == table.used()[0] or table.has_words(first)):
        return []
    if table.is_index(first) or (table.has_words(first) and first not in excluded):
        return [first]
    is_whole = as_integers(table.cells(first), floats=True) is not None
    if not is_distinct(first) or not (is_whole or table.has_words(first)):
        return []
    if table.names is None or table.counts_rows(first) or first in excluded:
        return [first]
    raise table.source.ambiguity(
        f"the column {table.name(first)!r} may hold the ids, or a feature",
        ("id_column", table.reference(first), "for ids"),
        ("id_column", False, "for a feature"),
    )


def _ids(table: Table, column: int) -> list[Hashable]:
    if not (is_filled := table.is_filled(column)).all():
        table.fail(is_filled.argmin(), "has no id")
    if is_total(key(table.row(-1)[column])):
        table.fail(-1, "looks like a row of totals; remove it, or move it up if it is a node")
    texts, (codes,) = table.texts([column])
    ids, positions = as_ids(texts, floats=True)
    nodes = positions[codes]
    if len(ids) < len(nodes):
        row = np.setdiff1d(np.arange(len(nodes)), np.unique(nodes, return_index=True)[1])[0]
        raise table.source.ambiguity(
            f"{table.at(row)} has the id {ids[nodes[row]]!r} a second time",
            ("id_column", False, "if that column holds no ids"),
        )
    return [ids[k] for k in nodes]
