"""Adjacency matrices that are written as tables, with or without the nodes' names."""

from dataclasses import replace

import numpy as np

from torchgsp.files.names import are_numbered, find_ends
from torchgsp.files.numerals import in_order
from torchgsp.files.table import Table
from torchgsp.graph.convert import Edges, read_edges

_WIDEST_EDGE_LIST = 3


def names_rows(table: Table, names: list[str]) -> bool:
    """Tell whether the last of some names are those in the first column."""
    if not 1 < len(table) <= len(names) <= len(table) + 1:
        return False
    rows = set(table.cells(0).to_pylist())
    is_wider = len(table.columns) > len(table) and table.has_cells(len(table))
    return is_wider and len(rows) == len(table) and rows == set(names[-len(table) :])


def is_square(table: Table) -> bool:
    """Tell whether a table is a square of numbers, perhaps after a column of names."""
    used = table.used()
    return len(used) - len(table) in (0, 1) and not any(map(table.has_words, used[-len(table) :]))


def as_adjacency(table: Table) -> Edges | None:
    """Return a matrix's entries, or ``None`` for a list of edges."""
    is_told, used = table.source.format == "adjacency", table.used()
    if table.names is None and len(table) == len(used) + 1 and are_numbered(table.row(0)):
        table = replace(table.without(1, "header"), names=table.row(0))
    if not is_square(table):
        if is_told:
            raise ValueError(f"{len(table):,} rows of {len(used):,} cells are no square of numbers")
        return None
    size, columns = len(table), used[-len(table) :]
    names = list(map(table.name, columns))
    ids = names if table.names else list(map(str, range(size)))
    ids = table.cells(used[0]).to_pylist() if len(used) > size else ids
    is_named = len(used) > size and names_rows(table, names)
    if is_named:
        column_of = dict(zip(names, columns, strict=True))
        columns = [column_of[name] for name in ids]
    elif not is_told and (size < 3 or (find_ends(names) and not are_numbered(names))):
        return None
    matrix = np.nan_to_num(table.numbers(columns, "weight"), posinf=np.inf, neginf=-np.inf)

    is_small = size <= _WIDEST_EDGE_LIST
    if not is_told and (not is_named or (is_small and are_numbered(names))):
        if not _is_typical(matrix):
            return None
        if is_small and not is_named:
            raise table.source.ambiguity(
                f"its {size} rows may be an adjacency matrix or a list of edges",
                ("format", "adjacency", "for a matrix"),
                ("format", "edgelist", "for edges"),
            )
    if len(set(ids) - {""}) < size:
        raise ValueError("the rows of its matrix do not each have a name of their own")
    return read_edges(matrix)._replace(node_ids=in_order(ids))


def _is_typical(matrix: np.ndarray) -> bool:
    """Tell whether a square of numbers is unlike a list of edges."""
    diagonal = matrix.diagonal()
    is_even = len(matrix) > _WIDEST_EDGE_LIST or (diagonal == diagonal[0]).all()
    is_symmetric = is_even and (matrix == matrix.T).all()
    return bool(is_symmetric or not diagonal.any() or np.isin(matrix, (0, 1)).all())
