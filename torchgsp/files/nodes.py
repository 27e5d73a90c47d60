"""Reading the classes or the values of a graph's nodes."""

import unicodedata
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from torchgsp.files.formats import ARRAYS, opened
from torchgsp.files.names import is_label, is_value, key, whole_number
from torchgsp.files.source import Columns, Empty, FilePath, Source, listing

if TYPE_CHECKING:
    from torchgsp.files.node_tables import NodeTable
    from torchgsp.files.table import Table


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
    merge_classes: bool | None = None,
    header: bool | None = None,
    format: str | None = None,
    member: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
) -> Labels:
    """Read nodes and their classes. Every text but an empty one is a class, ``-1`` and ``NA`` too.

    The file is a table of nodes and classes, one class for each node in order, or a graph whose
    nodes have attributes. The options from ``header`` on are those of :func:`read_graph`.

    Args:
        path: The file.
        node_ids: Those of the graph.
        columns: Those of the node and the class, or that of the class alone.
        skip_unknown: Whether to pass over nodes that the graph lacks, instead of raising.
        merge_classes: Whether classes such as ``red`` and ``Red`` are one, if there are any.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = (path := pathlib.Path(folder, "labels.csv")).write_text("cy,red\\nann,blue\\n")
        ...     read_labels(path, ["ann", "bob", "cy"])
        Labels(labels=array([ 0, -1,  1]), classes=['blue', 'red'])
    """
    source = Source(path, format, member, encoding, separator, header, columns)
    return load_labels(source, node_ids, skip_unknown, merge_classes)[0]


def read_values(
    path: FilePath,
    node_ids: Sequence[Hashable],
    *,
    columns: Columns | None = None,
    skip_unknown: bool = False,
    decimal: str | None = None,
    header: bool | None = None,
    format: str | None = None,
    member: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
) -> Values:
    """Like :func:`read_labels`, for columns of numbers. An empty cell, NA or NaN is unknown.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = (path := pathlib.Path(folder, "values.csv")).write_text("id;kg\\n2;1,5\\n")
        ...     read_values(path, [1, 2]).values.tolist()
        [[nan], [1.5]]
    """
    source = Source(path, format, member, encoding, separator, header, columns, decimal)
    return load_values(source, node_ids, skip_unknown)[0]


def load_labels(
    source: Source, node_ids: Sequence[Hashable], skip_unknown: bool, merge_classes: bool | None
) -> tuple[Labels, str]:
    """Return what :func:`read_labels` does, and how it was read."""
    with opened(source) as file:
        from torchgsp.files.node_tables import read_node_table
        from torchgsp.files.numerals import as_ids

        rows = read_node_table(file, node_ids, is_label)
        column = _class_column(rows, len(node_ids))
        texts, (codes,) = rows.table.texts([column])
        names, is_given = texts.to_pylist(), rows.table.is_filled(column)
        if file.format in ARRAYS and "-1" in names and set(names) != {"-1", "1"}:
            is_given = is_given & (codes != names.index("-1"))  # As in the arrays of `classify`.
        is_known = rows.known(is_given, skip_unknown)
        nodes, codes = rows.nodes[is_known], codes[is_known]
        if len(nodes) == 0:
            raise Empty("it gives no node of the graph a class")
        if merge_classes is not False:
            codes = _merged(source, names, codes, merge_classes)

        used, codes = np.unique(codes, return_inverse=True)
        classes, rank = as_ids(texts.take(used))
        labels = np.full(len(node_ids), -1)
        labels[nodes] = codes = rank[codes]
        if len(clashes := np.flatnonzero(labels[nodes] != codes)):
            both = classes[codes[clashes[0]]], classes[labels[nodes[clashes[0]]]]
            _conflict(node_ids, nodes[clashes], "labels", both)
    return Labels(labels, classes), rows.describe([column], is_given)


def load_values(
    source: Source, node_ids: Sequence[Hashable], skip_unknown: bool
) -> tuple[Values, str]:
    """Return what :func:`read_values` does, and how it was read."""
    with opened(source) as file:
        from torchgsp.files.node_tables import read_node_table

        rows = read_node_table(file, node_ids, is_value)
        table, columns = rows.table, rows.columns
        if source.columns is None:
            # A column of nothing but words is a note.
            numeric = [k for k in columns if table.has_numbers(k) or not table.has_words(k)]
            columns = numeric or columns
        given = table.numbers(columns, "value")
        if np.isinf(given).any():
            table.fail(np.isinf(given).any(1).argmax(), "has an infinite value")
        is_given = ~np.isnan(given).all(1)
        is_known = rows.known(is_given, skip_unknown)
        values = np.full((len(columns), len(node_ids)), np.nan)
        for column, cells in zip(values, given.T, strict=True):
            is_filled = is_known & ~np.isnan(cells)
            nodes, numbers = rows.nodes[is_filled], cells[is_filled]
            column[nodes] = numbers
            if len(clashes := np.flatnonzero(column[nodes] != numbers)):
                both = float(numbers[clashes[0]]), float(column[nodes[clashes[0]]])
                _conflict(node_ids, nodes[clashes], "values", both)
    unnamed = ["value"] if len(columns) == 1 else [f"value_{k + 1}" for k in range(len(columns))]
    names = [table.name(k) or name for k, name in zip(columns, unnamed, strict=True)]
    return Values(np.ascontiguousarray(values.T), names), rows.describe(columns, is_given)


def _class_column(rows: "NodeTable", size: int) -> int:
    """Return the only column that may be the class, or the only one with a usual name."""
    table = rows.table
    if table.source.columns is not None and len(rows.columns) == 1:
        return rows.columns[0]
    filled = [k for k in rows.columns if table.has_cells(k)]
    names = [k for k in filled if _holds_display_names(table, k, size)]
    # Gephi's column of that name is there even if it is empty.
    named = [k for k in rows.columns if k in filled or table.name(k) != "Label"]
    named = [k for k in named if is_label(key(table.name(k))) and k not in names]
    choices = named or sorted(filled, key=names.__contains__) or rows.columns[:1]
    if len(choices) == 1 and choices != names:
        return choices[0]
    node = [] if rows.id_column is None else [table.reference(rows.id_column)]
    doubt = (
        f"any of the columns {listing([table.name(k) or k for k in choices], 10)} may be the class"
    )
    examples = dict.fromkeys(map(table.reference, (choices[0], choices[-1])))
    raise table.source.ambiguity(
        doubt if len(choices) > 1 else "its labels seem to be the nodes' names, and not classes",
        *(("columns", [*node, name], f"if {name!r} is the class") for name in examples),
    )


def _holds_display_names(table: "Table", column: int, size: int) -> bool:
    """In Gephi's tables and in graph files, a label that hardly repeats is the name to display."""
    if (key(table.name(0)), key(table.name(column))) != ("id", "label"):
        return False
    count = len(set(table.cells(column).to_pylist()) - {""})
    has_others, is_whole = len(table.columns) > 2, len(table) >= size and count > 2
    if table.unit == "node" or (has_others and (is_whole or table.name(column) == "Label")):
        return count > len(table) / 2
    return is_whole and count == len(table)


def _merged(source: Source, names: list[str], codes: np.ndarray, merges: bool | None) -> np.ndarray:
    """Give classes that differ only in how they are typed their commonest spelling, or ask."""
    counts = np.bincount(codes, minlength=len(names))
    commonest: dict[str, int] = {}
    spelling = np.arange(len(names))
    for k in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        plain = " ".join(unicodedata.normalize("NFKC", names[k]).casefold().rstrip(".").split())
        spelling[k] = commonest.setdefault(whole_number(plain) or plain, k)
        if spelling[k] != k and not merges:
            raise source.ambiguity(
                f"{names[spelling[k]]!r} and {names[k]!r} may be one class or two",
                ("merge_classes", True, "for one"),
                ("merge_classes", False, "for two"),
            )
    return np.asarray(spelling[codes])


def _conflict(
    node_ids: Sequence[Hashable], nodes: np.ndarray, what: str, both: tuple[object, object]
) -> None:
    names = [node_ids[k] for k in dict.fromkeys(nodes.tolist())]
    raise ValueError(
        f"conflicting {what} for node {listing(names)}: "
        f"{names[0]!r} has both {both[0]!r} and {both[1]!r}"
    )
