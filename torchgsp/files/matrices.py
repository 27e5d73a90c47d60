"""Adjacency matrices in Matrix Market files and in SciPy's ``.npz``. SciPy parses them."""

import io
import zipfile
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from torchgsp.graph.convert import Edges, read_edges

# Memory follows the number of nodes, which a few bytes of header can set to billions.
_FREE_NODES = 1_000_000
_NODES_AN_ENTRY = 10


def read_matrix_market(data: bytes) -> Edges:
    """Return the entries; the nodes' ids start at 1."""
    try:
        rows, columns, entries, *_ = scipy.io.mminfo(io.BytesIO(data))
    except OverflowError as error:
        raise ValueError("its header claims a size that no graph can have") from error
    if entries > len(data):
        raise ValueError(f"its header claims {entries:,} entries, in only {len(data):,} bytes")
    _require_plausible(max(rows, columns), entries)
    try:
        return _numbered(scipy.io.mmread(io.BytesIO(data), spmatrix=False), first=1)
    except OverflowError as error:
        raise ValueError(str(error)) from error


def read_npz(data: bytes) -> Edges:
    """Return the entries; the nodes' ids start at 0. Nothing is unpickled."""
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            if not {"format", "shape", "data"} <= set(arrays):
                raise ValueError(
                    "this archive is not from scipy.sparse.save_npz; save a workbook as CSV"
                )
            _require_plausible(int(arrays["shape"].max()), arrays["data"].size)
        matrix = scipy.sparse.load_npz(io.BytesIO(data))
    except (zipfile.BadZipFile, KeyError, MemoryError, NotImplementedError) as error:
        raise ValueError(f"the archive is damaged: {error}") from error
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)  # Conversions trust the indices.
    return _numbered(matrix, first=0)


def _require_plausible(nodes: int, entries: int) -> None:
    if nodes > _FREE_NODES + _NODES_AN_ENTRY * entries:
        raise ValueError(
            f"its header claims {nodes:,} nodes for {entries:,} entries; the limit is "
            f"{_FREE_NODES:,} nodes, and {_NODES_AN_ENTRY} more for each entry"
        )


def _numbered(matrix: Any, first: int) -> Edges:
    return read_edges(matrix)._replace(node_ids=tuple(range(first, first + matrix.shape[0])))
