"""Matrix Market, NumPy and MATLAB files. SciPy and NumPy parse them, and nothing is unpickled."""

import codecs
import contextlib
import io
import re
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from torchgsp.files.formats import File
from torchgsp.files.names import key
from torchgsp.files.source import parsing
from torchgsp.graph.convert import Edges, read_edges

# Memory follows the number of nodes, which a few bytes of header can set to billions.
_FREE_NODES = 1_000_000
_NODES_AN_ENTRY = 10
_CSR_PARTS = ("data", "indices", "indptr", "shape")
_is_adjacency = re.compile("(problem)?a|w|adj(acency)?(matrix)?|net(work)?|edge(s|index)").fullmatch


def first_node(file: File) -> int:
    """Return the number that a format gives to its first row."""
    return int(file.format in ("mtx", "mat"))


def read_arrays(file: File) -> dict[str, Any]:
    """Return a file's dense and sparse arrays by name."""
    stream = io.BytesIO(file.data)
    if file.format == "mtx":
        return {"matrix": _matrix_market(file.data)}
    with parsing(f"a .{file.format} file"):
        if file.format == "npy":
            return {"array": np.load(stream, allow_pickle=False)}
        arrays = _npz(stream) if file.format == "npz" else _fields(scipy.io.loadmat(stream))
        for array in arrays.values():
            if hasattr(array, "check_format"):
                array.check_format(full_check=True)  # Conversions trust the indices.
    return arrays


def read_matrix(file: File, directed: bool) -> tuple[Edges, str]:
    """Return the entries of the adjacency matrix, or an ``edge_index``, and which that was."""
    arrays = read_arrays(file)
    likely = [name for name, array in arrays.items() if _is_square(array) and array.shape[0] > 1]
    likely = [name for name in arrays if _is_adjacency(key(name))] or likely
    name = file.source.choose(list(arrays), likely if len(arrays) > 1 else [*arrays], "graph")
    array, first = arrays[name], first_node(file)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name!r} holds {array.dtype}, and not real numbers")
    is_list = not _is_square(array) or key(name).startswith("edge")
    if is_list and isinstance(array, np.ndarray) and array.ndim == 2 and 2 in array.shape:
        pairs = array if len(array) == 2 else array.T
        if not pairs.size or pairs.min() < first or (pairs % 1).any():
            raise ValueError(f"{name!r} is neither square, nor pairs of nodes counted from {first}")
        size = int(np.max(arrays.get("num_nodes", int(pairs.max()) + 1 - first)))
        require_plausible(size, pairs.shape[1])
        weights = arrays.get("edge_weight")
        edges = Edges(pairs.astype(np.int64) - first, weights, size, directed=directed)
    elif _is_square(array):
        require_plausible(size := array.shape[0], array.size)
        edges = read_edges(array)
    else:
        raise ValueError(f"an adjacency matrix must be square, not of shape {array.shape}")
    how = f"the array {name!r}" if len(arrays) > 1 else "one array"
    return edges._replace(node_ids=tuple(range(first, first + size))), how


def _is_square(array: Any) -> bool:
    return bool(array.ndim == 2 and array.shape[0] == array.shape[1])


def _npz(stream: io.BytesIO) -> dict[str, Any]:
    with np.load(stream, allow_pickle=False) as archive:
        if {"format", "shape", "data"} <= set(archive):
            return {"matrix": scipy.sparse.load_npz(io.BytesIO(stream.getvalue()))}
        arrays: dict[str, Any] = {}
        for name in archive:
            with contextlib.suppress(ValueError):  # Published graphs come with pickled notes.
                arrays[name] = archive[name]
        if not arrays:
            raise ValueError("it has only pickled objects, which could run code")
    # Several sparse matrices are stored as adj_data, adj_indices, and so on.
    for prefix in [name.removesuffix("indptr") for name in arrays if name.endswith("indptr")]:
        if all(prefix + part in arrays for part in _CSR_PARTS):
            *parts, shape = (arrays.pop(prefix + part) for part in _CSR_PARTS)
            arrays[prefix.rstrip("_.")] = scipy.sparse.csr_array(tuple(parts), tuple(shape))
    return arrays


def _fields(variables: dict[str, Any]) -> dict[str, Any]:
    """Return MATLAB's arrays, with those inside structures named as in ``Problem.A``."""
    arrays: dict[str, Any] = {}
    for name, value in variables.items():
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            arrays |= _fields({f"{name}.{k}": value[k].item() for k in value.dtype.names})
        elif hasattr(value, "shape") and value.dtype.kind in "biufc" and name[:2] != "__":
            arrays[name] = value
    return arrays


def _matrix_market(data: bytes) -> Any:
    # Network Repository's banner has one percent sign.
    if not data.startswith(b"%%MatrixMarket"):
        data = data.removeprefix(codecs.BOM_UTF8)
        data = re.sub(rb"(?i)\A\s*%+ ?MatrixMarket", b"%%MatrixMarket", data, count=1)
    with parsing("Matrix Market"):
        rows, columns, entries, _, field, _ = scipy.io.mminfo(io.BytesIO(data))
    if entries > len(data):
        raise ValueError(f"its header claims {entries:,} entries, in only {len(data):,} bytes")
    require_plausible(max(rows, columns), entries)
    if field == "complex":
        raise ValueError("its entries are complex, and weights must be real")
    _require_plain_entries(data, field)
    with parsing("Matrix Market"):
        return scipy.io.mmread(io.BytesIO(data), spmatrix=False)


def _require_plain_entries(data: bytes, field: str) -> None:
    """Refuse the numbers that SciPy would cut short: 0,5 and 1D-3, or 0.5 among integers."""
    start = next(re.finditer(rb"(\s*%.*\n)*+", data)).end()
    allowed = b"0123456789+- \t\r\n" + (b"" if "integer" in field else b".eE")
    if strays := data[start:].translate(None, allowed):
        line = data.count(b"\n", 0, data.index(strays[:1], start)) + 1
        text = data.split(b"\n", line)[line - 1].strip()[:60].decode(errors="replace")
        raise ValueError(f"line {line} is {text!r}, which is not a plain {field} entry")


def require_plausible(nodes: int, entries: int) -> None:
    """Refuse far more nodes than the entries account for."""
    if nodes > _FREE_NODES + _NODES_AN_ENTRY * entries:
        raise ValueError(
            f"it claims {nodes:,} nodes for {entries:,} entries; the limit is "
            f"{_FREE_NODES:,} nodes, and {_NODES_AN_ENTRY} more for each entry"
        )
