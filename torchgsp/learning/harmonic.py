"""Harmonic interpolation."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torchgsp.checks import ArrayLike
from torchgsp.engine import gather, scatter_sum, working_dtype
from torchgsp.graph import Adjacency, Graph, adjacency_of, as_labelled, is_empty, operation
from torchgsp.learning import contraction
from torchgsp.linalg import ConvergenceError, Stopping, System, solve

_LONGEST_WALK = 1e13
# Nodes are not merged across shards, and rounding costs 1e-16 for each step of the walk.
_LONGEST_WALK_UNMERGED = 1e10

_Extension = Callable[[Tensor], Tensor]


@operation
def interpolate(
    graph: Graph,
    values: ArrayLike,
    mask: ArrayLike,
    rtol: float | None = None,
    *,
    max_iter: int | None = None,
) -> Tensor:
    """Keep the known values, and make every other node the weighted mean of its neighbours.

    This minimises ``sum(w[i, j] * (f[i] - f[j])²)``. A component without a known value gets the
    mean of its graph's known values. The result is differentiable, to any order, in the values
    and the edge weights.

    Args:
        graph: The graph.
        values: ``(N, ...)``. What lies outside the mask is ignored, NaN included.
        mask: Which values are known: boolean, ``(N,)`` or the shape of ``values``.
        rtol: The largest error on any node, over the spread of the column's known values. The
            default is 1e-5 in float32 and 1e-10 in float64, or the rounding error of float64 if
            that is larger.
        max_iter: The most iterations of one solve.

    Raises:
        ConvergenceError: If the tolerance is missed.

    Example:
        >>> path = Graph.from_edges([[0, 1], [1, 2]], [1, 3])
        >>> interpolate(path, [0, 0, 1], [True, False, True])
        tensor([0.0000, 0.7500, 1.0000])
    """
    labelled = as_labelled(graph, values, mask)
    stopping = Stopping.for_user(working_dtype(labelled.values.dtype), rtol, max_iter)
    if is_empty(graph, labelled.values):
        return labelled.values
    extended = extension(adjacency_of(graph), labelled.mask, stopping)(labelled.centred)
    return labelled.keep_known(labelled.restore(extended))


def extension(adjacency: Adjacency, mask: Tensor, stopping: Stopping) -> _Extension:
    """Return the map from known values to harmonic ones, having done what depends only on the mask.

    Its result is zero under the mask, and wherever no known value reaches.
    """
    adjacency, stopping = adjacency.without_loops(), replace(stopping, max_norm=True)
    if not contraction.may_be_needed(adjacency):
        return _direct(adjacency, mask, stopping)
    groupings = [contraction.inseparable_groups(adjacency, column) for column in mask.T]
    if all(groups is None for groups in groupings):
        return _direct(adjacency, mask, stopping)
    maps = [
        _direct(adjacency, own, stopping)
        if groups is None
        else _merged(adjacency, groups, own, stopping)
        for own, groups in zip(mask.split(1, dim=1), groupings, strict=True)
    ]

    def extend(known: Tensor) -> Tensor:
        parts = known.chunk(len(maps), dim=1)
        return torch.cat([each(part) for each, part in zip(maps, parts, strict=True)], 1)

    return extend


def _direct(adjacency: Adjacency, mask: Tensor, stopping: Stopping) -> _Extension:
    free = ~mask & (adjacency.sum_over_component(mask.to(torch.int32)) > 0)
    matrix, scale = adjacency.normalized(), adjacency.scale[:, None]
    one = torch.ones((), dtype=torch.float64, device="cpu")
    system = System(matrix, 0.0, one, free, adjacency.scale)
    weight, structure = scale.detach()[:, 0], adjacency.structure

    # A small residual is not a small error: the error is at most the largest entry of D^-1 R
    # times the longest mean walk to a known value, which solves L h = D 1. Roughly will do.
    with torch.no_grad():
        rough = Stopping(0.5, math.inf, False, math.inf, weight, True, False, stopping.max_iter)
        walks = solve(system, (1 / scale).expand_as(free), rough).x * scale
        longest_walk = max(1.0, 2 * float(structure.peak(walks)))
    if longest_walk > (_LONGEST_WALK if structure.is_whole else _LONGEST_WALK_UNMERGED):
        raise ConvergenceError(
            f"a random walk needs about {longest_walk:.0e} steps to reach a known value, which "
            "float64 cannot resolve; add known values, or narrow the range of the weights"
        )
    # The condition number is at most twice the longest walk, which was doubled for safety.
    rtol = stopping.rtol / longest_walk
    strict = replace(stopping, rtol=rtol, condition=longest_walk, weight=weight)
    return lambda known: solve(system, matrix @ (known / scale), strict).x * scale


def _merged(adjacency: Adjacency, groups: Tensor, mask: Tensor, stopping: Stopping) -> _Extension:
    """Like :func:`_direct`, after merging the nodes that the mask leaves inseparable."""
    merged = contraction.contract(adjacency, groups)
    size = merged.structure.num_nodes
    # A known node is always a group of its own.
    extend = _direct(merged, scatter_sum(mask.to(torch.int32), groups, size) > 0, stopping)
    return lambda known: gather(extend(scatter_sum(known, groups, size)), groups)
