"""From the arguments of a layer's ``forward`` to a graph, without building it on every step."""

import threading
import weakref
from collections import deque
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.graph import Graph, parts_of
from torchgsp.graph.convert import plain, read_edges
from torchgsp.graph.graph import snapshot

# A model usually alternates between graphs for training, validation and testing at most.
_KEPT = 3


class Parts(NamedTuple):
    """A graph as tensors."""

    edge_index: Tensor
    edge_weight: Tensor | None
    batch: Tensor | None
    num_nodes: int
    directed: bool


def read_parts(x: Tensor, source: Any, edge_weight: Tensor | None, batch: Tensor | None) -> Parts:
    """Read an ``edge_index``, a ``Graph``, or anything that ``Graph`` takes."""
    if isinstance(source, Graph):
        edges = parts_of(source)
    elif _is_edge_index(source):
        return Parts(plain(source), edge_weight, batch, len(x), False)
    else:
        edges = read_edges(source)
    weights = edges.edge_weight if edge_weight is None else edge_weight
    members = edges.batch if batch is None else batch
    return Parts(
        checks.as_integers(edges.edge_index, "edge_index"),
        None if weights is None else checks.as_floats(weights, "edge_weight"),
        None if members is None else checks.as_integers(members, "batch"),
        len(x) if edges.num_nodes is None else edges.num_nodes,
        # As arrows, a matrix's entries give (W + Wᵀ) / 2 whether it is symmetric or not.
        edges.directed is not False,
    )


def _is_edge_index(source: Any) -> bool:
    is_dense = isinstance(source, Tensor) and source.layout == torch.strided
    return is_dense and not source.is_floating_point() and source.shape[:1] == (2,)


class _Entry:
    """A graph that holds no gradients, with the weights that it was last used with."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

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
    """The structures that one layer used last. Layers find each other's, and copies start empty."""

    _everyones: ClassVar[weakref.WeakSet[_Entry]] = weakref.WeakSet()
    _lock = threading.Lock()

    def __init__(self) -> None:
        self._own: deque[_Entry] = deque(maxlen=_KEPT)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return RecentGraphs, ()

    def get(self, parts: Parts) -> Graph:
        """Return the graph of those parts. Edges are compared by value, as weights are."""
        edge_index, weights, batch, num_nodes, directed = parts
        with self._lock:
            entry = next((each for each in self._everyones if each.has_edges(parts)), None)
            if entry is None:
                graph = Graph.from_edges(
                    edge_index, weights, num_nodes, batch=batch, directed=directed
                )
                self._everyones.add(entry := _Entry(graph))
            else:
                graph = entry.graph.with_weights(weights)
            entry.graph = snapshot(graph)
            if entry in self._own:
                self._own.remove(entry)
            self._own.append(entry)
        return graph
