"""Amplitudes for the nodes, by Girault et al., Eq. (4)."""

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import opaque
from torchgsp.graph import Adjacency, Graph, adjacency_of, edges_of, require_graph
from torchgsp.learning.label_filter import MAX_ALPHA, require_alpha, result_dtype
from torchgsp.learning.shares import label_shares
from torchgsp.learning.sources import Sources
from torchgsp.linalg import SymmetricMatrix
from torchgsp.series.anchors import most_distant


def _in_hops(adjacency: Adjacency) -> tuple[Tensor, Tensor]:
    return adjacency.topological(most_distant)


def _pairs(graph: Graph, adjacency: Adjacency, lengths: ArrayLike | None) -> Tensor:
    if lengths is None:
        return _in_hops(adjacency)[0]
    lengths = checks.as_tensor(lengths, "lengths", graph.device).detach().double()
    checks.require_shape(lengths, "lengths", graph.edge_weight.shape, "one for each edge")
    checks.require_positive(lengths, "lengths")
    return most_distant(adjacency, edges_of(graph).shortest(lengths))[0]


@opaque
def most_distant_nodes(graph: Graph, lengths: ArrayLike | None = None) -> Tensor:
    """Return ``(K, 2)``: two most distant nodes in each component of two nodes or more.

    Distances ignore directions, and are in hops or by ``lengths``, one for each column of
    ``edge_index``. The pair is exact in components of up to 2,000 nodes. In larger ones it is the
    best of 12 sweeps: at least half the diameter apart, and usually all of it.

    Example:
        >>> most_distant_nodes(Graph.from_edges([[2, 0, 1], [0, 1, 3]]))
        tensor([[2, 3]])
    """
    pairs = _pairs(graph, adjacency_of(require_graph(graph)), lengths)
    return pairs[pairs[:, 0] != pairs[:, 1]]


@opaque
def node_amplitudes(
    graph: Graph,
    alpha: ArrayLike | None = None,
    sigma: ArrayLike = 0.5,
    anchors: ArrayLike | None = None,
    *,
    lengths: ArrayLike | None = None,
) -> Tensor:
    """Return ``X = (F₁ - F₂) / (F₁ + F₂)``, where ``F`` is the filter of two anchors' labels.

    It is computed in float64, is right on every node however far from the anchors, and is
    differentiable in ``alpha``, ``sigma`` and the edge weights. An isolated node gets 0.

    Args:
        graph: The graph. Results are float64 if it, or a tensor ``alpha`` or ``sigma``, is.
        alpha: By default each component's ``(diameter in hops)² / 4``, which makes a cycle a sine.
        sigma: As in :func:`ssl_filter`.
        anchors: The positive and the negative node: ``(2,)``, or ``(K, 2)`` for several
            components. A component without a pair takes its :func:`most_distant_nodes`.
        lengths: Edge lengths for finding those.

    Example:
        >>> node_amplitudes(Graph.from_edges([[0, 1], [1, 2]]))
        tensor([ 0.7500,  0.0000, -0.7500])
    """
    adjacency, dtype = adjacency_of(require_graph(graph)), result_dtype(graph, alpha, sigma)
    sigma = checks.as_number(sigma, "sigma", graph.device)
    if graph.num_nodes == 0:
        return graph.edge_weight.new_zeros(0, dtype=dtype)
    pairs = _anchors(graph, adjacency, anchors, lengths)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    if alpha is None:
        matrix, alpha = _default_system(adjacency)
    else:
        matrix, alpha = adjacency.normalized(), checks.as_number(alpha, "alpha", graph.device)
        require_alpha(alpha)
    if len(pairs) == 0:
        return graph.edge_weight.new_zeros(graph.num_nodes, dtype=dtype)
    sides, nodes = torch.arange(2, device=graph.device), pairs.flatten()
    sources = Sources(nodes, sides.repeat(len(pairs)), sides, torch.ones_like(nodes).double())
    shares, _ = label_shares(adjacency, matrix, sources, alpha, sigma, torch.float64)
    return (shares[:, 0] - shares[:, 1]).to(dtype)


def _anchors(
    graph: Graph, adjacency: Adjacency, given: ArrayLike | None, lengths: ArrayLike | None
) -> Tensor:
    """Return a pair for each component."""
    if given is None:
        return _pairs(graph, adjacency, lengths)
    given = checks.as_integers(given, "anchors", graph.device)
    if given.ndim not in (1, 2) or given.shape[-1] != 2:
        raise ValueError(f"anchors must have shape (2,) or (K, 2), not {tuple(given.shape)}")
    checks.require_nodes(given, "anchors", graph.num_nodes)
    given, components = given.view(-1, 2), adjacency.components()
    owner, other = components[given].T
    for is_bad, fault in [
        (given[:, 0] == given[:, 1], "are the same node"),
        (owner != other, "have no path between them"),
        (owner.bincount()[owner] > 1, "share their component with another pair"),
    ]:
        if is_bad.any():
            raise ValueError(f"the anchors {given[is_bad][0].tolist()} {fault}")
    if len(given) == int(components.max()) + 1:
        return given
    return _pairs(graph, adjacency, lengths).index_put((owner,), given)


def _default_system(adjacency: Adjacency) -> tuple[SymmetricMatrix, Tensor]:
    """Give each component its own alpha, by weakening its part of the matrix for the largest."""
    diameters, matrix = _in_hops(adjacency)[1], adjacency.normalized()
    alphas = diameters**2 / 4
    if alphas.max() > MAX_ALPHA:
        raise ValueError(
            f"a diameter of {int(diameters.max()):,} hops asks for an alpha above the limit of "
            f"{MAX_ALPHA:g}; give a smaller alpha"
        )
    dampings = alphas / (1 + alphas)
    if (dampings < dampings.max()).any():
        matrix = matrix.scaled((dampings / dampings.max())[adjacency.components()])
    return matrix, alphas.max().cpu()
