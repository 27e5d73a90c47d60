"""Tables with a row for each node: its id, then its class or its values."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from torchgsp.files.edge_lists import Columns, as_ids
from torchgsp.files.outline import Outline, is_number, key, outline
from torchgsp.files.source import FilePath, listing, opened
from torchgsp.files.table import Table

_is_node = re.compile("(node|vertex|user|paper)?(id|name)?|key").fullmatch
_is_label = re.compile("labels?|class|target|category|group|community|y").fullmatch
_is_value = re.compile("values?|signal|target|x|y").fullmatch


class Labels(NamedTuple):
    """``labels`` has -1 for an unlabelled node, and otherwise a position in ``classes``."""

    labels: np.ndarray
    classes: list[Hashable]


class Values(NamedTuple):
    """``values`` is ``(N, C)``, with NaN where unknown, and ``names`` has one for each column."""

    values: np.ndarray
    names: list[str]


def read_labels(
    path: FilePath,
    node_ids: Sequence[Hashable],
    *,
    columns: Columns | None = None,
    skip_unknown: bool = False,
) -> Labels:
    """Read nodes and their classes. Every text but an empty one is a class, ``-1`` and ``NA`` too.

    Args:
        path: The table.
        node_ids: Those of the graph.
        columns: Those of the node and the class, by name or from 0.
        skip_unknown: Whether to pass over nodes that the graph lacks, instead of raising.
    """
    positions = _positions(node_ids)
    with opened(path) as data:
        shape = _outline(data, positions, columns, numeric=False)
        node, *others = _columns(shape, columns)
        named = [k for k in others if _is_label(key(shape.name(k)))]
        if len(others) > 1 and len(named) != 1:
            choices = listing([shape.name(k) or k for k in others], 10)
            raise ValueError(f"any of the columns {choices} may be the class; say which to use")
        table = Table(data, shape, (), None)
        names, (codes,) = table.texts(named or others)
        is_given = np.array([name != "" for name in names])[codes]
        nodes = _nodes(table, node, positions, is_given, skip_unknown)
        nodes, codes = nodes[nodes >= 0], codes[nodes >= 0]
        if len(nodes) == 0:
            raise ValueError("it gives no node of the graph a class")

        used, codes = np.unique(codes, return_inverse=True)
        classes, rank = as_ids([names[k] for k in used])
        labels = np.full(len(node_ids), -1)
        labels[nodes] = codes = rank[codes]
        if len(clashes := np.flatnonzero(labels[nodes] != codes)):
            both = classes[codes[clashes[0]]], classes[labels[nodes[clashes[0]]]]
            _conflict(node_ids, nodes[clashes], "labels", both)
    return Labels(labels, classes)


def read_values(
    path: FilePath,
    node_ids: Sequence[Hashable],
    *,
    columns: Columns | None = None,
    skip_unknown: bool = False,
    decimal: str | None = None,
) -> Values:
    """Like :func:`read_labels`, for columns of numbers. An empty cell, NA or NaN is unknown."""
    positions = _positions(node_ids)
    with opened(path) as data:
        shape = _outline(data, positions, columns, numeric=True)
        node, *others = _columns(shape, columns)
        if columns is None:
            others = [k for k in others if shape.holds_numbers(k)] or others
        table = Table(data, shape, others, decimal)
        rows = np.column_stack([table.numbers(k, "value") for k in others])
        if np.isinf(rows).any():
            table.fail(np.isinf(rows).any(1).argmax(), "has an infinite value")
        nodes = _nodes(table, node, positions, ~np.isnan(rows).all(1), skip_unknown)
        values = np.full((len(node_ids), len(others)), np.nan)
        for column, given in zip(values.T, rows.T, strict=True):
            is_known = (nodes >= 0) & ~np.isnan(given)
            own, numbers = nodes[is_known], given[is_known]
            column[own] = numbers
            if len(clashes := np.flatnonzero(column[own] != numbers)):
                both = float(numbers[clashes[0]]), float(column[own[clashes[0]]])
                _conflict(node_ids, own[clashes], "values", both)
    unnamed = ["value"] if len(others) == 1 else [f"value_{k + 1}" for k in range(len(others))]
    return Values(values, [shape.name(k) or name for k, name in zip(others, unnamed, strict=True)])


def _positions(node_ids: Sequence[Hashable]) -> dict[str, int]:
    return dict(zip(map(str, node_ids), range(len(node_ids)), strict=True))


def _outline(
    data: bytes, positions: dict[str, int], columns: Columns | None, numeric: bool
) -> Outline:
    given = {key(name) for name in columns or () if isinstance(name, str)}

    def is_header(names: list[str]) -> bool:
        is_known = _is_value if numeric else _is_label
        has_node = any(name and _is_node(name) for name in names)
        return given <= set(names) if given else has_node and any(map(is_known, names))

    shape = outline(data, is_header, None)
    first, *rest = shape.rows
    if shape.header is None and rest and first.filled[0] not in positions:
        # A header shares no cell with the rows below, as a label for an unknown node often does.
        recurs = any(set(first.filled) & set(row.filled) for row in rest)
        is_data = recurs or any(map(is_number, first.filled))
        if not (is_number(first.filled[0]) if shape.has_numeric_ids else is_data):
            shape = outline(data, is_header, True)
    names = shape.header
    if names and names.cells[0] in positions and not is_header(list(map(key, names.cells))):
        return shape._replace(header=None, rows=[names, *shape.rows])
    return shape


def _columns(shape: Outline, columns: Columns | None) -> list[int]:
    """Return the nodes' column, and then the others."""
    used = shape.used_columns() if columns is None else shape.locate(columns)
    named = [k for k in used if (name := key(shape.name(k))) and _is_node(name)]
    node = named[0] if named and columns is None else used[0]
    # Beside named ids, a column without a name is the row numbers that pandas writes.
    others = [k for k in used if k != node and (columns or not named or shape.name(k))]
    if not others:
        row = shape.rows[0]
        raise ValueError(f"line {row.line} is {listing(row.filled)}, but two columns are needed")
    return [node, *others]


def _nodes(
    table: Table, column: int, positions: dict[str, int], is_given: np.ndarray, skip_unknown: bool
) -> np.ndarray:
    """Return each row's node, or -1 to pass over it."""
    names, (codes,) = table.texts([column])
    nodes = np.array([positions.get(name, -1) for name in names])[codes]
    if len(rows := np.flatnonzero(is_given & (nodes < 0))) and not skip_unknown:
        unknown = [names[k] for k in dict.fromkeys(codes[rows].tolist())]
        raise ValueError(
            f"the graph has no node {listing(unknown)} (from line {table.lines[rows[0]]}); "
            "correct the ids, or skip unknown nodes"
        )
    return np.where(is_given, nodes, -1)


def _conflict(
    node_ids: Sequence[Hashable], nodes: np.ndarray, what: str, both: tuple[object, object]
) -> None:
    names = [node_ids[k] for k in dict.fromkeys(nodes.tolist())]
    raise ValueError(
        f"conflicting {what} for node {listing(names)}: "
        f"{names[0]!r} has both {both[0]!r} and {both[1]!r}"
    )
