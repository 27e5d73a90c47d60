"""From the arguments of a layer's ``forward`` to a graph, without building it on every step."""

import threading
import weakref
from collections import deque
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.engine import opaque
from torchgsp.graph import Graph
from torchgsp.graph.convert import Edges, plain, read_edges
from torchgsp.graph.graph import snapshot

# A model usually alternates between graphs for training, validation and testing at most.
_KEPT = 3
_NODE_DIM = "node_dim names the axis of the nodes, and is -2 for PyG's batch-first signals"

_read_untraced = opaque(read_edges)


class Parts(NamedTuple):
    """A graph as tensors. Without ``num_nodes``, nothing says which axis of a signal has them."""

    edge_index: Tensor
    edge_weight: Tensor | None
    batch: Tensor | None
    num_nodes: int | None
    directed: bool


def read_parts(source: Any, edge_weight: Any, batch: Any, device: torch.device) -> Parts:
    """Read an ``edge_index``, a ``Graph``, or anything that ``Graph`` takes.

    What has no device of its own, such as a SciPy matrix, goes to ``device``.
    """
    if isinstance(source, Graph):
        shape = source.num_nodes, source.batch, source.directed
        edges = Edges(source.edge_index, source.edge_weight, *shape)
    elif _is_edge_index(source):
        edges = Edges(plain(source), None, None, None, False)
    elif getattr(source, "edge_index", None) is not None:
        edges = read_edges(source)
        if torch.compiler.is_dynamo_compiling():  # It cannot follow PyG's count of the nodes.
            edges = edges._replace(num_nodes=None)
    else:
        edges = _read_untraced(source)
        edges = edges if hasattr(source, "to") else edges.to(device)
    weights = edges.edge_weight if edge_weight is None else edge_weight
    members = edges.batch if batch is None else batch
    return Parts(
        checks.as_integers(edges.edge_index, "edge_index", device),
        None if weights is None else checks.as_floats(weights, "edge_weight", device),
        None if members is None else checks.as_integers(members, "batch", device),
        edges.num_nodes,
        # As arrows, a matrix's entries give (W + Wᵀ) / 2 whether it is symmetric or not.
        edges.directed is not False,
    )


def _is_edge_index(source: Any) -> bool:
    is_dense = isinstance(source, Tensor) and source.layout == torch.strided
    return is_dense and not source.is_floating_point() and source.shape[:1] == (2,)


def require_rows(x: Tensor, num_nodes: int) -> None:
    """Raise unless a signal, with its ``node_dim`` in front, has a row for each node."""
    if len(x) != num_nodes:
        raise ValueError(
            f"x must have shape ({num_nodes}, ...), one row for each node, not {tuple(x.shape)}; "
            + _NODE_DIM
        )


def require_node_axis(x: Tensor, edge_index: Tensor) -> None:
    """Raise if the edges suit a middle axis of the signal better than its first."""
    if x.ndim < 3 or edge_index.numel() == 0:
        return
    joined = int(edge_index.max()) + 1
    if any(joined <= size and not joined <= len(x) <= size for size in x.shape[1:-1]):
        raise ValueError(
            f"edge_index joins {joined} nodes, which does not suit the first axis of x, "
            f"{tuple(x.shape)}; {_NODE_DIM}; give the layer node_dim=0 if the first axis is right"
        )


class _Entry:
    """A graph that holds no gradients, with the weights that it was last used with."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.has_unit_weights = graph, False

    def has_edges(self, parts: Parts) -> bool:
        graph = self.graph
        return (
            (graph.num_nodes, graph.directed) == (parts.num_nodes, parts.directed)
            and _is_equal(graph.edge_index, parts.edge_index)
            and _is_equal(graph.batch, parts.batch)
        )


def _is_equal(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.device == second.device and first.equal(second)


class RecentGraphs:
    """Keeps the structures that one layer used last, for as long as ``key`` lives.

    The key is a tensor so that a compiled or exported model can hand it to an operator. Layers find
    each other's structures, and copies start empty.
    """

    def __init__(self) -> None:
        with torch.inference_mode(False):
            self.key = torch.zeros(1, dtype=torch.uint8, device="cpu")

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return RecentGraphs, ()


_by_key = weakref.WeakKeyDictionary[torch.UntypedStorage, deque[_Entry]]()
_everyones = weakref.WeakSet[_Entry]()
_lock = threading.Lock()


def find_graph(parts: Parts, key: Tensor) -> Graph:
    """Return the graph of those parts. Edges are compared by value, as weights are."""
    edge_index, weights, batch, num_nodes, directed = parts
    with _lock:
        entry = next((each for each in _everyones if each.has_edges(parts)), None)
        if entry is None:
            graph = Graph.from_edges(edge_index, weights, num_nodes, batch=batch, directed=directed)
            _everyones.add(entry := _Entry(graph))
        elif weights is None and entry.has_unit_weights:
            graph = entry.graph
        else:
            graph = entry.graph.with_weights(weights)
        entry.graph, entry.has_unit_weights = snapshot(graph), weights is None
        own = _by_key.setdefault(key.untyped_storage(), deque(maxlen=_KEPT))
        if entry in own:
            own.remove(entry)
        own.append(entry)
    return graph
