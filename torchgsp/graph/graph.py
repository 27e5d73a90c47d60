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
from torchgsp.engine.leaves import Visit
from torchgsp.graph import convert, export, saving, spectrum
from torchgsp.graph.adjacency import LAPLACIANS, Adjacency
from torchgsp.graph.convert import Edges
from torchgsp.graph.edge_list import EdgeList, as_edge_index, as_edge_weight
from torchgsp.graph.from_points import FromPoints
from torchgsp.graph.operation import Guarded, operation
from torchgsp.graph.origin import Origin, Part, origin_of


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
    _origin: Origin | None = None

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
        num_graphs: int | None = None,
    ) -> Self:
        """Build a graph from ``(2, E)`` sources and targets.

        Repeats in one direction add up. Unless ``directed``, an edge's weight is the mean over the
        directions listed, so it may be listed once or both ways. ``batch`` gives each node's graph,
        and ``num_graphs`` their number, which is needed only if the last ones have no nodes.

        Example:
            >>> Graph.from_edges([[0, 1], [1, 2]], [1, 3]).degree
            tensor([1., 4., 3.])
        """
        shape = num_nodes, batch, bool(directed)
        return cls._from(Edges(edge_index, edge_weight, *shape, num_graphs=num_graphs))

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
        if len({graph.device for graph in graphs}) > 1:
            raise ValueError("graphs must be on one device; move them with .to()")
        indices, members, num_nodes, num_graphs = [], [], 0, 0
        for graph in graphs:
            indices.append(graph.edge_index + num_nodes)
            alone = graph.edge_index.new_zeros(graph.num_nodes)
            members.append((alone if graph.batch is None else graph.batch) + num_graphs)
            num_nodes += graph.num_nodes
            num_graphs += graph.num_graphs
        weights = torch.cat([graph.edge_weight for graph in graphs])
        origin = origin_of((part for graph in graphs for part in graph._sources()), weights.dtype)
        shape = num_nodes, torch.cat(members), graphs[0].directed
        edges = Edges(torch.cat(indices, 1), weights, *shape, num_graphs=num_graphs, origin=origin)
        return cls._from(edges)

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
        shape = edges.num_nodes, edges.batch, edges.directed
        self._edges = EdgeList(edge_index, *shape, weights, edges.num_graphs)
        is_tensor = isinstance(edges.edge_weight, Tensor)
        self._set_weights(edges.edge_weight if is_tensor else weights, edges.origin)
        self.node_ids: Sequence[Hashable] | None = edges.node_ids
        self.positions = edges.positions

    def _set_weights(self, given: ArrayLike | None, origin: Origin | None = None) -> None:
        self._weights = weights = as_edge_weight(given, self.edge_index)
        if origin is None and isinstance(given, Tensor) and given.ndim == 2:
            origin = origin_of([Part(given)], weights.dtype)
        self._origin = origin
        self._follow_weights(weights)

    def _sources(self) -> tuple[Part, ...]:
        """Return the tensors that a graph derived from this one must follow."""
        return (Part(self._weights),) if self._origin is None else self._origin.parts

    def _follow_weights(self, weights: Tensor, **finite: Tensor) -> _Seen:
        """Check the weights and drop what was derived from them, if their values are new."""
        seen, structure = self._seen, self._edges.structure
        # Values are compared because version counters miss `.data`, NumPy and fused optimisers.
        is_new = seen is None or differs(weights, seen.weights)
        if structure.any(checks.any_doubt([is_new], finite.values())):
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
        vars(graph).update(vars(self), _weights=weights, _origin=None)
        return graph

    def _rebuilt(self, visit: Visit) -> Self:
        return self._holding(visit(self.edge_weight))

    def _fixed(self) -> tuple[Any, ...]:
        return self.edge_index, self.batch, self.num_nodes, self.directed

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
        return self._weights if self._origin is None else self._origin.read(self.device)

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
        """Return the graph on another device, with another floating dtype, or both.

        It follows weights that are learned, and has its own copy of constant ones.
        """
        present = self.edge_weight
        weights = present.to(*args, **kwargs)
        if not weights.is_floating_point():
            raise TypeError(f"a graph's dtype must be a floating one, not {weights.dtype}")
        if weights is present:
            return self
        origin = origin_of(self._sources(), weights.dtype)
        if weights.device != self.device:
            edges = self._parts()._replace(edge_weight=weights, origin=origin)
            return self._from(edges.to(weights.device))
        graph = self.with_weights(weights)
        graph._origin = origin
        return graph

    def _parts(self) -> Edges:
        edges = self._edges
        shape = edges.num_nodes, edges.batch, edges.directed
        names = self.node_ids, self.positions
        return Edges(edges.edge_index, self.edge_weight, *shape, *names, self.num_graphs)

    def adjacency(self) -> Tensor:
        """Return W as torch sparse CSR, with the arrows of a directed graph, sources in rows."""
        return export.to_csr(*self._coalesced(*self._arrows()), self.num_nodes)

    def _arrows(self) -> tuple[Tensor, Tensor]:
        """Return the entries of :meth:`adjacency` in float64, in any order and with repeats."""
        if self.directed:
            return self.edge_index, self.edge_weight.double()
        adjacency = adjacency_of(self)
        return self._entries(adjacency.slots, adjacency.loops.nonzero()[:, 0])

    def _coalesced(self, pairs: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        pairs, values = export.coalesce(pairs, values, self.num_nodes)
        return pairs, values.to(self.dtype)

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
        return export.to_csr(*self._coalesced(pairs, values), self.num_nodes)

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

    @opaque
    def to_scipy(self) -> scipy.sparse.csr_array:
        """Return :meth:`adjacency` for SciPy."""
        pairs, values = (part.numpy(force=True) for part in self._arrows())
        matrix = scipy.sparse.csr_array((values, tuple(pairs)), (self.num_nodes,) * 2)
        return matrix if self.dtype == torch.float64 else matrix.astype("float32")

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

    @opaque
    def to_networkx(self) -> Any:
        """Return a NetworkX ``Graph`` or ``DiGraph``, which ``Graph(...)`` reads back.

        Nodes are named by ``node_ids``, and have the attributes ``pos`` and ``batch`` where this
        graph has them. Each edge has the ``weight`` that :meth:`adjacency` gives it.

        Example:
            >>> Graph.from_edges([[0, 1], [1, 2]], [1, 3]).to_networkx().edges(data="weight")
            EdgeDataView([(0, 1, 1.0), (1, 2, 3.0)])
        """
        return export.to_networkx(self._parts(), *self._coalesced(*self._arrows()))

    def to_pyg(self) -> Any:
        """Return PyG's ``Data``, or its ``Batch`` for a batch, which ``Graph(...)`` reads back.

        ``edge_index`` and ``edge_weight`` are the entries of :meth:`adjacency`, so an undirected
        edge is listed both ways, and gradients flow. It has ``pos``, ``node_ids`` and
        ``directed=True`` where they apply.

        Example:
            >>> Graph.from_edges([[0, 1], [1, 2]], [1, 3]).to_pyg().edge_weight
            tensor([1., 1., 3., 3.])
        """
        return export.to_pyg(self._parts(), *self._coalesced(*self._arrows()))

    def __getstate__(self) -> dict[str, Any]:
        return saving.to_state(self._parts()._replace(origin=self._origin))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._build(saving.from_state(state))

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


def last_adjacency(graph: Graph) -> Adjacency | None:
    """Return W as it was last found, unless gradients are needed. See :func:`is_unchanged`."""
    needs_gradients = torch.is_grad_enabled() and any(t.requires_grad for t, _ in graph._sources())
    return None if needs_gradients or graph._seen is None else graph._seen.adjacency


def is_unchanged(graph: Graph, changes: Iterable[Tensor | bool], **finite: Tensor) -> bool:
    """Tell by one read whether the weights are as last found, no flag is set, and all is finite."""
    assert graph._seen is not None
    flags = [differs(graph.edge_weight, graph._seen.weights), *changes]
    return not graph._edges.structure.any(checks.any_doubt(flags, finite.values()))


def adjacency_of(graph: Graph, **finite: Tensor) -> Adjacency:
    """Return W as it is now, for one call of an operator.

    The named signals must be finite. They are checked here, so that one read serves for both.
    """
    weights, edges = graph.edge_weight, graph._edges
    if weights.device != edges.edge_index.device:
        raise ValueError("edge_weight has moved to another device; build the graph there")
    seen = graph._follow_weights(weights, **finite)
    if weights.requires_grad and torch.is_grad_enabled():
        adjacency = Adjacency(edges.structure, edges.merge(weights), seen.adjacency)
        seen.adjacency = adjacency.detached()
        return adjacency
    if seen.adjacency is None:
        with torch.inference_mode(False):
            seen.adjacency = Adjacency(edges.structure, edges.merge(seen.weights))
    return seen.adjacency
