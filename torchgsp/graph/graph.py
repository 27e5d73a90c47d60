"""The graph that users hold."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import scipy.sparse
import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure, differs, gather, opaque, working_dtype
from torchgsp.graph import convert, spectrum
from torchgsp.graph.adjacency import LAPLACIANS, Adjacency
from torchgsp.graph.convert import Edges
from torchgsp.graph.edge_list import EdgeList, as_edge_index, as_edge_weight
from torchgsp.graph.from_points import FromPoints
from torchgsp.graph.operation import Guarded, operation

_FORMAT = 1


@dataclass
class _Seen:
    """The values that a graph's weights had last, and once it is needed, their W."""

    weights: Tensor
    adjacency: Adjacency | None = None


class Graph(Guarded, FromPoints):
    """A weighted graph, or a batch of them.

    Args:
        adjacency: A square matrix (torch dense or sparse, NumPy, SciPy, ``torch_sparse``), or a
            graph of NetworkX, PyG or PyGSP. An asymmetric matrix is a directed graph, on which
            filters use ``(W + W.T) / 2``.

    Attributes:
        node_ids: The source's name for each node, where it has names.
        positions: ``(N, dimensions)`` coordinates to draw the nodes at, where the source has them.

    Example:
        >>> g = Graph([[0, 1, 0], [1, 0, 3], [0, 3, 0]])
        >>> g.degree
        tensor([1., 4., 3.])
    """

    __module__ = "torchgsp"  # Saved graphs must not depend on where this file is.
    _seen: _Seen | None = None

    def __init__(self, adjacency: Any) -> None:
        self._build(convert.read_edges(adjacency))

    @classmethod
    def from_edges(
        cls,
        edge_index: ArrayLike,
        edge_weight: ArrayLike | None = None,
        num_nodes: int | None = None,
        *,
        batch: ArrayLike | None = None,
        directed: bool = False,
    ) -> Self:
        """Build a graph from ``(2, E)`` sources and targets.

        Repeats in one direction add up. Unless ``directed``, an edge's weight is the mean over the
        directions listed, so it may be listed once or both ways. ``batch`` gives each node's graph.

        Example:
            >>> Graph.from_edges([[0, 1], [1, 2]], [1, 3]).degree
            tensor([1., 4., 3.])
        """
        return cls._from(Edges(edge_index, edge_weight, num_nodes, batch, bool(directed)))

    @classmethod
    def from_graphs(cls, graphs: Iterable["Graph"]) -> Self:
        """Put graphs side by side in one batch, in which each gets the result it would alone.

        Example:
            >>> edge = Graph.from_edges([[0], [1]])
            >>> Graph.from_graphs([edge, edge]).batch
            tensor([0, 0, 1, 1])
        """
        graphs = [require_graph(graph) for graph in graphs]
        if not graphs:
            raise ValueError("graphs is empty, but a batch needs at least one graph")
        if len({graph.directed for graph in graphs}) > 1:
            raise ValueError("graphs must be all directed or all undirected")
        indices, members, num_nodes, num_graphs = [], [], 0, 0
        for graph in graphs:
            indices.append(graph.edge_index + num_nodes)
            alone = graph.edge_index.new_zeros(graph.num_nodes)
            members.append((alone if graph.batch is None else graph.batch) + num_graphs)
            num_nodes += graph.num_nodes
            num_graphs += graph.num_graphs
        weights = torch.cat([graph.edge_weight for graph in graphs])
        batch, directed = torch.cat(members), graphs[0].directed
        return cls.from_edges(torch.cat(indices, 1), weights, batch=batch, directed=directed)

    @classmethod
    def _from(cls, edges: Edges) -> Self:
        graph = cls.__new__(cls)
        graph._build(edges)
        return graph

    @opaque
    @torch.inference_mode(False)
    def _build(self, edges: Edges) -> None:
        given = (value for value in edges[:2] if isinstance(value, Tensor))
        device = next((tensor.device for tensor in given), None)
        edge_index = as_edge_index(edges.edge_index, device)
        weights = as_edge_weight(edges.edge_weight, edge_index)
        self._edges = EdgeList(edge_index, edges.num_nodes, edges.batch, edges.directed, weights)
        self._set_weights(weights)
        self.node_ids: Sequence[Hashable] | None = edges.node_ids
        self.positions = edges.positions

    def _set_weights(self, weights: ArrayLike | None) -> None:
        self._weights = as_edge_weight(weights, self.edge_index)
        self._follow_weights()

    def _follow_weights(self, **finite: Tensor) -> _Seen:
        """Check the weights and drop what was derived from them, if their values are new."""
        weights, seen, structure = self._weights, self._seen, self._edges.structure
        # Values are compared because version counters miss `.data`, NumPy and fused optimisers.
        is_new = is_doubtful = seen is None or differs(weights, seen.weights)
        for signal in finite.values():
            is_doubtful = is_doubtful | checks.may_not_be_finite(signal)
        if structure.any(is_doubtful):
            for name, signal in finite.items():
                checks.require_between(signal, name)
            if not finite or structure.any(is_new):
                checks.require_weights(weights, "edge_weight")
                with torch.inference_mode(False):
                    self._seen = _Seen(weights.detach().clone())
        assert self._seen is not None
        return self._seen

    def _holding(self, weights: Tensor) -> Self:
        graph = type(self).__new__(type(self))
        vars(graph).update(vars(self), _weights=weights)
        return graph

    @property
    def num_nodes(self) -> int:
        """The number of nodes."""
        return self._edges.num_nodes

    @property
    def num_graphs(self) -> int:
        """The number of graphs in the batch, or 1."""
        return self._edges.structure.num_graphs

    @property
    def edge_index(self) -> Tensor:
        """The ``(2, E)`` edges as they were given; of a matrix, its entries."""
        return self._edges.edge_index

    @property
    def edge_weight(self) -> Tensor:
        """One weight for each column of ``edge_index``. The graph follows updates in place."""
        return self._weights

    @property
    def batch(self) -> Tensor | None:
        """The graph of each node, if this is a batch."""
        return self._edges.batch

    @property
    def directed(self) -> bool:
        """Whether edges are arrows."""
        return self._edges.directed

    @property
    def device(self) -> torch.device:
        """Where the graph is."""
        return self._edges.edge_index.device

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the weights."""
        return self._weights.dtype

    @property
    @operation
    def degree(self) -> Tensor:
        """The row sums of the symmetric weight matrix; a loop counts once."""
        return adjacency_of(self).degree.to(self.dtype, copy=True)

    @operation
    def with_weights(self, edge_weight: ArrayLike | None) -> Self:
        """Return the same edges with other weights, sharing all work done on the structure."""
        graph = self._holding(self._weights)
        graph._set_weights(edge_weight)
        return graph

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Return the graph on another device, with another floating dtype, or both."""
        weights = self._weights.to(*args, **kwargs)
        if not weights.is_floating_point():
            raise TypeError(f"a graph's dtype must be a floating one, not {weights.dtype}")
        if weights.device == self.device:
            return self if weights is self._weights else self.with_weights(weights)
        return self._from(self._parts()._replace(edge_weight=weights).to(weights.device))

    def _parts(self) -> Edges:
        edges = self._edges
        shape = edges.num_nodes, edges.batch, edges.directed
        return Edges(edges.edge_index, self._weights, *shape, self.node_ids, self.positions)

    def adjacency(self) -> Tensor:
        """Return W as torch sparse CSR, with the arrows of a directed graph, sources in rows."""
        if self.directed:
            pairs, values = self.edge_index, self._weights.double()
        else:
            adjacency = adjacency_of(self)
            pairs, values = self._entries(adjacency.slots, adjacency.loops.nonzero()[:, 0])
        return convert.compress(pairs, values, self.num_nodes, self.dtype)

    def laplacian(self, kind: str = "combinatorial") -> Tensor:
        """Return a Laplacian as torch sparse CSR. An isolated node has a zero row.

        Args:
            kind: ``"combinatorial"`` for ``L = D - W``, ``"normalized"`` for
                ``D^-1/2 L D^-1/2``, or ``"random_walk"`` for ``D^-1 L``.
        """
        checks.require_choice(kind, "kind", LAPLACIANS)
        adjacency = adjacency_of(self)
        matrix = adjacency.laplacian(kind if kind == "normalized" else "combinatorial")
        nodes = torch.arange(self.num_nodes, device=self.device)
        pairs, values = self._entries(matrix.values, nodes)
        if kind == "random_walk":
            values = values / gather(adjacency.mass, pairs[0])
        return convert.compress(pairs, values, self.num_nodes, self.dtype)

    @operation
    def lmax(self, kind: str = "combinatorial") -> Tensor:
        """Return an upper bound, at most 1% high, on a Laplacian's largest eigenvalue.

        A batch has one bound for each graph. It is cached until the weights change, and is
        differentiable in them.

        Example:
            >>> Graph.from_edges([[0, 0, 0], [1, 2, 3]]).lmax()
            tensor(4.0011)
        """
        bound = spectrum.upper_bound(
            adjacency_of(self), checks.require_choice(kind, "kind", LAPLACIANS)
        )
        bound = bound.to(working_dtype(self.dtype), copy=True)
        return bound[0] if self.batch is None else bound

    def _entries(self, slots: Tensor, diagonal: Tensor) -> tuple[Tensor, Tensor]:
        ends = self._edges.structure.ends
        between, own = self._edges.structure.split(slots)
        pairs = torch.cat([ends, ends.flip(0), diagonal.expand(2, -1)], 1)
        return pairs, torch.cat([between, between, gather(own, diagonal)])

    def to_scipy(self) -> scipy.sparse.csr_array:
        """Return :meth:`adjacency` for SciPy."""
        matrix = self.adjacency().detach()
        values = matrix.values().to(working_dtype(self.dtype))
        parts = (values, matrix.col_indices(), matrix.crow_indices())
        return scipy.sparse.csr_array(tuple(p.numpy(force=True) for p in parts), matrix.shape)

    def to_sparse_tensor(self) -> Any:
        """Return :meth:`adjacency` as a ``torch_sparse.SparseTensor``; needs that package."""
        from torch_sparse import SparseTensor

        matrix = self.adjacency()
        return SparseTensor(
            rowptr=matrix.crow_indices(),
            col=matrix.col_indices(),
            value=matrix.values(),
            sparse_sizes=tuple(matrix.shape),
            is_sorted=True,
        )

    def __getstate__(self) -> dict[str, Any]:
        weights = self._weights if self._weights.is_leaf else self._weights.detach()
        return {"format": _FORMAT, **self._parts()._replace(edge_weight=weights)._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _FORMAT:
            raise ValueError(
                f"this graph was saved in format {state['format']} by a newer torchgsp; upgrade"
            )
        self._build(Edges(*(state[field] for field in Edges._fields)))

    def __repr__(self) -> str:
        return (
            f"Graph(nodes={self.num_nodes}, edges={self._edges.structure.num_edges}, "
            f"graphs={self.num_graphs}, directed={self.directed}, {self.dtype}, {self.device})"
        )


# Lets torch.load open a saved graph under its default, weights_only=True.
torch.serialization.add_safe_globals([Graph])


def require_graph(graph: object) -> Graph:
    """Return ``graph`` if it is one."""
    if not isinstance(graph, Graph):
        raise TypeError(
            f"expected a torchgsp.Graph, not {type(graph).__name__}; wrap it with Graph(...), "
            "Graph.from_edges(...) or Graph.from_points(...)"
        )
    if graph._guard is not None:
        graph._guard.require_call()
    return graph


def edges_of(graph: Graph) -> EdgeList:
    """Return a graph's list of edges."""
    return graph._edges


def structure_of(graph: Graph) -> Structure:
    """Return a graph's distinct edges."""
    return graph._edges.structure


def parts_of(graph: Graph) -> Edges:
    """Return all that is needed to build a graph again."""
    return graph._parts()


def snapshot(graph: Graph) -> Graph:
    """Return a graph with the values that its weights had, and none of their history."""
    assert graph._seen is not None
    return graph._holding(graph._seen.weights)


def adjacency_of(graph: Graph, **finite: Tensor) -> Adjacency:
    """Return W as it is now, for one call of an operator.

    The named signals must be finite. They are checked here, so that one read serves for both.
    """
    weights, edges = graph._weights, graph._edges
    if weights.device != edges.edge_index.device:
        raise ValueError("edge_weight has moved to another device; build the graph there")
    seen = graph._follow_weights(**finite)
    if weights.requires_grad and torch.is_grad_enabled():
        adjacency = Adjacency(edges.structure, edges.merge(weights), seen.adjacency)
        seen.adjacency = adjacency.detached()
        return adjacency
    if seen.adjacency is None:
        with torch.inference_mode(False):
            seen.adjacency = Adjacency(edges.structure, edges.merge(seen.weights))
    return seen.adjacency
