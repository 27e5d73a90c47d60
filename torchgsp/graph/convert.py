"""Reading other libraries' graphs, none of which is imported here, and writing CSR."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import scatter_sum, sparse_csr


class Edges(NamedTuple):
    """Unchecked parts of a graph; ``directed=None`` leaves that to the symmetry of the weights."""

    edge_index: ArrayLike
    edge_weight: ArrayLike | None
    num_nodes: int | None
    batch: ArrayLike | None = None
    directed: bool | None = None
    node_ids: Sequence[Hashable] | None = None
    positions: Tensor | None = None

    def to(self, device: torch.device) -> "Edges":
        """Move the parts that are tensors."""
        moved: list[Any] = [part.to(device) if isinstance(part, Tensor) else part for part in self]
        return Edges(*moved)


def _is_instance(value: object, module: str, name: str) -> bool:
    # A value can be of a library's class only if that library is loaded.
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def plain(edge_index: Tensor) -> Tensor:
    """Return the indices inside PyG's ``EdgeIndex``, or any other tensor as it is."""
    is_wrapped = _is_instance(edge_index, "torch_geometric", "EdgeIndex")
    indices: Tensor = cast(Any, edge_index).as_tensor() if is_wrapped else edge_index
    return indices


def read_edges(source: Any) -> Edges:
    """Return the edges of a graph object or an adjacency matrix."""
    if _is_instance(source, "networkx", "Graph"):
        return _from_networkx(source)
    if _is_instance(source, "torch_geometric.data", "Data"):
        return _from_pyg(source)
    if _is_instance(source, "pygsp.graphs", "Graph"):
        positions = torch.tensor(source.coords) if hasattr(source, "coords") else None
        return Edges(*_entries(source.W), positions=positions)
    return Edges(*_entries(source))


def _from_networkx(graph: Any) -> Edges:
    position = {node: k for k, node in enumerate(graph)}
    edges = list(graph.edges(data="weight", default=1))
    pairs = np.array([(position[i], position[j]) for i, j, _ in edges], np.int64).reshape(-1, 2)
    weights = [weight for _, _, weight in edges] or None
    return Edges(pairs.T, weights, len(position), None, graph.is_directed(), tuple(position))


def _from_pyg(data: Any) -> Edges:
    batch = data.batch if "batch" in data else None
    if "adj_t" in data and "edge_index" not in data:
        pairs, weights, size = _entries(data.adj_t)
        return Edges(pairs.flip(0), weights, size, batch)
    if "edge_index" not in data:
        raise ValueError("the PyG data has neither edge_index nor adj_t")
    weights = next((data[key] for key in ("edge_weight", "weight") if key in data), None)
    features = data.edge_attr
    # PyG's own normalisations read a vector of edge attributes as weights.
    if weights is None and features is not None and features.ndim == 1:
        weights = features if features.is_floating_point() else None
    return Edges(plain(data.edge_index), weights, data.num_nodes, batch, False)


def _entries(matrix: Any) -> tuple[Tensor, Tensor | None, int]:
    """Return the positions and values of a square matrix's entries, and its size."""
    if _is_instance(matrix, "torch_sparse", "SparseTensor"):
        size, (rows, columns, values) = _side(matrix.sparse_sizes()), matrix.coo()
        pairs = torch.stack([rows, columns])
    elif scipy.sparse.issparse(matrix):
        size, entries = _side(matrix.shape), matrix.tocoo(copy=True)
        pairs, values = torch.from_numpy(np.stack([entries.row, entries.col])), entries.data
    elif isinstance(matrix, Tensor) and matrix.layout == torch.sparse_csr:
        size, lengths = _side(matrix.shape), matrix.crow_indices().diff()
        pairs = torch.stack([torch.repeat_interleave(lengths), matrix.col_indices()])
        values = matrix.values()
    elif isinstance(matrix, Tensor) and matrix.layout != torch.strided:
        size, entries = _side(matrix.shape), matrix.to_sparse_coo().coalesce()
        pairs, values = entries.indices(), entries.values()
    else:
        dense = checks.as_floats(matrix, "adjacency")
        size, pairs = _side(dense.shape), dense.nonzero().T
        values = dense[pairs[0], pairs[1]]
    if values is not None:
        values = checks.as_floats(values, "adjacency")
        checks.require_shape(values, "adjacency's values", pairs.shape[1:], "one for each entry")
        checks.require_weights(values, "adjacency", pairs)
    return pairs, values, size


def _side(shape: Sequence[int]) -> int:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(
            f"adjacency must be a square matrix, not of shape {tuple(shape)}; "
            "for an edge list or points, use Graph.from_edges or Graph.from_points"
        )
    return int(shape[0])


def compress(pairs: Tensor, values: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    """Return the CSR matrix with ``values`` added up at ``(2, M)`` ``pairs``."""
    rows, columns = pairs.to(torch.int64)
    keys, entry = (rows * size + columns).unique(return_inverse=True)
    row_ptr = torch.searchsorted(keys, torch.arange(size + 1, device=keys.device) * size)
    summed = scatter_sum(values, entry, len(keys)).to(dtype)
    return sparse_csr(row_ptr, keys % max(size, 1), summed, size)
