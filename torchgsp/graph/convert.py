"""Reading other libraries' graphs. None of those libraries is imported here."""

import itertools
import sys
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.graph.origin import Origin, Part, origin_of, sparse_entries


class Edges(NamedTuple):
    """Unchecked parts of a graph.

    Attributes:
        directed: ``None`` leaves that to the symmetry of the weights.
        num_graphs: Needed only if the last graphs of a batch have no nodes.
        origin: The learned tensors that ``edge_weight`` was read from, and must follow.
    """

    edge_index: ArrayLike
    edge_weight: ArrayLike | None
    num_nodes: int | None
    batch: ArrayLike | None = None
    directed: bool | None = None
    node_ids: Sequence[Hashable] | None = None
    positions: Tensor | None = None
    num_graphs: int | None = None
    origin: Origin | None = None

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
    if _is_instance(source, "torch_geometric.data", "HeteroData"):
        raise TypeError(
            "a HeteroData has several kinds of nodes and edges, and a Graph has one; merge them "
            "with data.to_homogeneous(), or pass one kind's edge_index to Graph.from_edges"
        )
    if _is_instance(source, "torch_geometric.data.data", "BaseData"):
        raise TypeError(
            f"PyG's {type(source).__name__} is no static graph; pass its edge_index to "
            "Graph.from_edges"
        )
    if _is_instance(source, "pygsp.graphs", "Graph"):
        positions = torch.tensor(source.coords) if hasattr(source, "coords") else None
        *pairs, weights = source.get_edge_list()
        shape = source.N, None, bool(source.is_directed())
        return Edges(np.stack(pairs), np.array(weights), *shape, positions=positions)
    return _from_matrix(source)


def _from_networkx(graph: Any) -> Edges:
    number = {node: k for k, node in enumerate(graph)}
    edges = list(graph.edges(data="weight", default=1))
    pairs = np.array([[number[edge[end]] for edge in edges] for end in (0, 1)], np.int64)
    weights = [weight for _, _, weight in edges] or None
    # Only with this mark is a node's "batch" the number of its graph, as to_networkx writes it.
    num_graphs = graph.graph.get("num_graphs")
    batch = None if num_graphs is None else [k for _, k in graph.nodes(data="batch", default=0)]
    shape = len(number), batch, graph.is_directed()
    return Edges(pairs, weights, *shape, tuple(number), _positions(graph), num_graphs)


def _positions(graph: Any) -> Tensor | None:
    """Return the attribute ``pos``, if it holds coordinates for every node."""
    try:
        positions = np.array([position for _, position in graph.nodes(data="pos")], np.float64)
    except (TypeError, ValueError):
        return None
    return torch.as_tensor(positions) if positions.ndim == 2 else None


def _from_pyg(data: Any) -> Edges:
    if "edge_index" in data:
        weights = _pyg_weights(data)
        # PyG keeps no direction of its own; to_pyg writes this mark.
        directed = "directed" in data and bool(torch.as_tensor(data.directed).any())
        edges = Edges(plain(data.edge_index), weights, data.num_nodes, None, directed)
    elif "adj_t" in data:
        edges = _from_matrix(data.adj_t)
        edges = edges._replace(edge_index=cast(Tensor, edges.edge_index).flip(0))
    else:
        raise ValueError("the PyG data has neither edge_index nor adj_t")
    if "batch" in data:
        edges = edges._replace(batch=data.batch, num_graphs=getattr(data, "num_graphs", None))
    names = data.node_ids if "node_ids" in data else None
    if not isinstance(names, list):
        return edges._replace(positions=data.pos)
    is_nested = all(isinstance(each, list) for each in names)  # A Batch has a list for each graph.
    ids = tuple(itertools.chain.from_iterable(names) if is_nested else names)
    return edges._replace(positions=data.pos, node_ids=ids if len(ids) == edges.num_nodes else None)


def _pyg_weights(data: Any) -> Tensor | None:
    for key in "edge_weight", "weight":
        if key in data:
            return cast(Tensor, data[key])
    # One attribute for each edge is its weight. Several are features.
    attributes: Tensor | None = data.edge_attr
    return attributes if attributes is not None and attributes.shape[1:] in ((), (1,)) else None


def _from_matrix(matrix: Any) -> Edges:
    if _is_instance(matrix, "torch_sparse", "SparseTensor"):
        size, (rows, columns, values) = _side(matrix.sparse_sizes()), matrix.coo()
        pairs = torch.stack([rows, columns])
    elif scipy.sparse.issparse(matrix):
        size, entries = _side(matrix.shape), matrix.tocoo(copy=True)
        pairs, values = torch.as_tensor(np.stack([entries.row, entries.col])), entries.data
    elif isinstance(matrix, Tensor) and matrix.layout != torch.strided:
        size, (pairs, values) = _side(matrix.shape), sparse_entries(matrix)
    else:
        dense = checks.as_floats(matrix, "adjacency")
        with torch.inference_mode(False):  # The indices may later be saved for a backward pass.
            size, pairs = _side(dense.shape), dense.nonzero().T
        values = dense[pairs[0], pairs[1]]
    if values is None:
        return Edges(pairs, None, size)
    values = checks.as_floats(values, "adjacency", pairs.device)
    checks.require_shape(values, "adjacency's values", pairs.shape[1:], "one for each entry")
    checks.require_weights(values, "adjacency", pairs)
    parts = [Part(matrix, pairs)] if isinstance(matrix, Tensor) else []
    return Edges(pairs, values, size, origin=origin_of(parts, values.dtype))


def _side(shape: Sequence[int]) -> int:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(
            f"adjacency must be a square matrix, not of shape {tuple(shape)}; "
            "for an edge list or points, use Graph.from_edges or Graph.from_points"
        )
    return int(shape[0])
