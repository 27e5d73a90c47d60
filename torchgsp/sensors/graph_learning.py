"""Learning a graph from smooth signals, by Kalofolias' log-degree model."""

import math

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure, exact_product, gather, without_autocast, working_dtype
from torchgsp.graph import Graph, operation, structure_of
from torchgsp.monitor import current_task, leading
from torchgsp.sensors.log_degree import count_edges, log_degree_weights

_CANDIDATES_AN_EDGE = 3
# Two series that overlap in fewer readings can be close by accident.
_LEAST_OVERLAP = 5
_BLOCK_ELEMENTS = 1 << 22
_SEARCH_STEPS = 12


@operation
@without_autocast
@leading("graph learning")
def learn_graph(signals: ArrayLike, k: int = 10, *, theta: float | None = None) -> Graph:
    """Return a sparse graph on which the signals are smooth.

    With ``z`` the mean squared difference of two rows, the weights solve Kalofolias' problem

        min  Σ over edges (2 θ z w + w²) - Σ over nodes log(degree),    w ≥ 0,

    among the pairs in which one row is among the ``3 k`` nearest to the other. The logarithm gives
    each node an edge, unless it has no readings. Beyond 10,000, ``θ z`` is made to grow only as its
    logarithm, so that a wild outlier keeps an edge of measurable weight. The weights are
    differentiable in the signals.

    Args:
        signals: ``(N, T)``, one row for each node. NaN is a gap, and rows are compared where both
            have readings.
        k: About how many edges a node has on average.
        theta: ``θ``. A larger one leaves fewer edges. By default it follows from ``k``.

    Example:
        >>> signals = [[0.0, 1.0], [0.1, 1.0], [5.0, 3.0], [5.1, 3.0]]
        >>> learn_graph(signals, k=1).edge_index
        tensor([[0, 2, 1, 3],
                [1, 3, 0, 2]])
    """
    signals = checks.as_floats(signals, "signals")
    if signals.ndim != 2 or signals.shape[1] == 0:
        raise ValueError(f"signals must have shape (nodes, signals), not {tuple(signals.shape)}")
    is_known, k = ~signals.isnan(), checks.require_count(k, "k", 1)
    rows = signals.to(working_dtype(signals.dtype)).where(is_known, 0)
    checks.require_between(rows, "signals", rule="it must be finite, or NaN for a gap")
    if theta is not None:
        checks.require_positive(checks.as_number(theta, "theta", rows.device), "theta")
    if len(rows) and not is_known.any():
        raise ValueError("signals holds no reading, so there is nothing to learn from")

    unit = float(rows.detach().abs().max()) if len(rows) else 1.0
    unit = math.ldexp(1.0, math.frexp(unit)[1] - 1)
    rows = rows / unit
    with torch.no_grad():
        structure = _candidates(rows.detach(), is_known, _CANDIDATES_AN_EDGE * k)
    weights = distances = _distances(rows, is_known, structure.ends)
    if structure.has_edges:
        costs = (
            _costs_for_degree(structure, distances, k)
            if theta is None
            else distances * (theta * unit**2)
        )
        weights = log_degree_weights(structure, costs)
    ends = structure.ends[:, weights > 0]
    weights = weights[weights > 0].to(rows.dtype)
    return Graph.from_edges(torch.cat([ends, ends.flip(0)], 1), weights.repeat(2), len(rows))


def _candidates(rows: Tensor, is_known: Tensor, count: int) -> Structure:
    """Join each row to its nearest."""
    if is_known.all():
        return structure_of(Graph.from_points(rows, count))
    size, known, readings = len(rows), is_known.to(rows.dtype), is_known.sum(1)
    centred = (rows - rows.sum(0) / known.sum(0).clamp(min=1)) * known
    others, needed = (
        torch.cat([known, centred.square(), centred], 1),
        readings.clamp(1, _LEAST_OVERLAP),
    )
    pairs: list[Tensor] = []
    for nodes in torch.arange(size, device=rows.device).split(max(16, _BLOCK_ELEMENTS // size)):
        current_task().reach(len(pairs) * len(nodes) / size)
        own = torch.cat([centred[nodes].square(), known[nodes], -2 * centred[nodes]], 1)
        overlaps = exact_product(known[nodes], known.T)
        squares = exact_product(own, others.T).div_(overlaps)
        squares.masked_fill_(overlaps < needed[nodes, None].minimum(needed), math.inf)
        squares.scatter_(1, nodes[:, None], math.inf)
        least, found = squares.topk(min(count, size), largest=False)
        pairs.append(torch.stack([nodes[:, None].expand_as(found), found])[:, least < math.inf])
    return Structure.from_pairs(torch.cat(pairs, 1), size)[0]


def _distances(rows: Tensor, is_known: Tensor, ends: Tensor) -> Tensor:
    """Return the mean squared difference across each edge, where both ends are known."""

    def across(rows: Tensor, ends: Tensor) -> Tensor:
        both = gather(is_known, ends[0]) & gather(is_known, ends[1])
        differences = (gather(rows, ends[0]) - gather(rows, ends[1])) * both
        return differences.square().sum(1).double() / both.sum(1, dtype=torch.int32)

    # Recomputing a part in the backward pass avoids keeping edges x signals differences.
    parts = ends.split(max(1, _BLOCK_ELEMENTS // 8 // rows.shape[1]), dim=1)
    if rows.requires_grad and len(parts) > 1:
        return torch.cat([checkpoint(across, rows, part, use_reentrant=False) for part in parts])
    return torch.cat([across(rows, part) for part in parts])


def _costs_for_degree(structure: Structure, distances: Tensor, k: int) -> Tensor:
    """Return ``θ z``, for a ``θ`` that leaves a mean of about ``k`` edges at a node."""
    positive = distances[distances > 0]
    distances = distances / (positive.median() if len(positive) else 1)
    wanted = min(k * int(structure.neighbour_counts.count_nonzero()) / 2, len(distances))
    low, high, level = -math.inf, math.inf, 0.0
    for _ in range(_SEARCH_STEPS):
        theta = math.exp(level)
        edges = count_edges(structure, theta * distances.detach())
        if abs(excess := math.log(edges / wanted)) < 0.04:
            break
        low, high = (level, high) if excess > 0 else (low, level)
        # The number of edges falls about as the root of θ.
        level += 2 * excess
        level = level if low < level < high else (low + high) / 2
    return theta * distances
