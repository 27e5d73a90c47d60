"""Differences along the edges, normalised so that ``divergence(gradient(x)) = L x``."""

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import gather, opaque, root, scatter_sum, working_dtype
from torchgsp.graph import (
    SYMMETRIC_LAPLACIANS,
    Graph,
    adjacency_of,
    as_columns,
    as_signal,
    edges_of,
    operation,
    require_graph,
)


def _factors(graph: Graph, laplacian: str, dtype: torch.dtype) -> tuple[Tensor, Tensor | float]:
    """Return the factors of the gradient for each listed edge, and for each node."""
    checks.require_choice(laplacian, "laplacian", SYMMETRIC_LAPLACIANS)
    adjacency, shares = adjacency_of(graph), edges_of(graph).shares(graph.edge_weight)
    scale = adjacency.scale.to(dtype)[:, None] if laplacian == "normalized" else 1.0
    return root(shares).to(dtype)[:, None], scale


@opaque
def gradient(graph: Graph, x: ArrayLike, laplacian: str = "combinatorial") -> Tensor:
    """Return ``√w (x[target] - x[source])`` for each column of ``edge_index``: ``(E, ...)``.

    An edge that is listed both ways has half its weight in each. For the ``"normalized"``
    Laplacian, ``x`` is first divided by the root of the degree.

    Example:
        >>> gradient(Graph.from_edges([[0, 1], [1, 2]], [1, 4]), [0, 1, 3])
        tensor([1., 4.])
    """
    x = as_signal(graph, x, "x")
    roots, scale = _factors(graph, laplacian, working_dtype(x.dtype))
    scaled, (source, target) = as_columns(x).to(roots.dtype) * scale, graph.edge_index
    differences = roots * (gather(scaled, target) - gather(scaled, source))
    return differences.to(x.dtype).view(len(source), *x.shape[1:])


@opaque
def divergence(graph: Graph, flow: ArrayLike, laplacian: str = "combinatorial") -> Tensor:
    """Return the adjoint of :func:`gradient`, as PyGSP does: from ``(E, ...)`` to ``(N, ...)``.

    Example:
        >>> divergence(Graph.from_edges([[0, 1], [1, 2]], [1, 4]), [1, 4])
        tensor([-1., -7.,  8.])
    """
    (source, target), size = require_graph(graph).edge_index, graph.num_nodes
    flow = checks.as_floats(flow, "flow", graph.device, working_dtype(graph.dtype))
    checks.require_shape(flow, "flow", (len(source), *flow.shape[1:]), "one row for each edge")
    roots, scale = _factors(graph, laplacian, working_dtype(flow.dtype))
    weighted = roots * as_columns(flow)
    net = scatter_sum(weighted, target, size) - scatter_sum(weighted, source, size)
    return (net * scale).to(flow.dtype).view(size, *flow.shape[1:])


@operation
def dirichlet_energy(graph: Graph, x: ArrayLike, laplacian: str = "combinatorial") -> Tensor:
    """Return ``x . L x`` for each column; in a batch, with a first axis of graphs.

    Example:
        >>> dirichlet_energy(Graph.from_edges([[0, 1], [1, 2]], [1, 4]), [0, 1, 3])
        tensor(17.)
    """
    x = as_signal(graph, x, "x")
    checks.require_choice(laplacian, "laplacian", SYMMETRIC_LAPLACIANS)
    adjacency, columns = adjacency_of(graph), as_columns(x).double()
    structure = adjacency.structure
    if laplacian == "normalized":
        columns = columns * adjacency.scale[:, None]
    # L ignores a constant, and without it the sum does not cancel.
    counts = structure.sum_by_graph(columns.new_ones(len(x), 1)).clamp(min=1)
    columns = columns - structure.by_node(structure.sum_by_graph(columns.detach()) / counts)
    energy = structure.sum_by_graph(columns * (adjacency.laplacian("combinatorial") @ columns))
    graphs = () if graph.batch is None else (graph.num_graphs,)
    return energy.to(x.dtype).view((*graphs, *x.shape[1:]))
