"""Harmonic interpolation."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure, gather, scatter_sum
from torchgsp.graph import Adjacency, Graph, as_columns, as_signal, require_graph, working_dtype
from torchgsp.learning import contraction
from torchgsp.linalg import ConvergenceError, Stopping, System, solve

_LONGEST_WALK = 1e13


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
    adjacency = require_graph(graph)._adjacency().without_loops()
    values = as_signal(graph, values, "values")
    mask = _as_mask(mask, values)
    known = torch.where(mask, values, 0.0)
    checks.require_between(known, "values", rule="values under the mask must be finite")
    stopping = replace(
        Stopping.for_user(working_dtype(values.dtype), rtol, max_iter), max_norm=True
    )
    if values.numel() == 0:
        return values.clone()

    flat_mask, flat = as_columns(mask), as_columns(known).double()
    mean = _known_mean(adjacency.structure, flat, flat_mask)
    centred = torch.where(flat_mask, flat - mean, 0.0)
    if contraction.may_be_needed(adjacency):
        extended = _extend_contracted(adjacency, centred, flat_mask, stopping)
    else:
        extended = _extend(adjacency, centred, flat_mask, stopping)
    return torch.where(mask, known, (mean + extended).to(values.dtype).view(values.shape))


def _as_mask(mask: ArrayLike, values: Tensor) -> Tensor:
    """Return a mask that broadcasts against ``values``."""
    tensor = checks.as_tensor(mask, "mask", values.device)
    if tensor.dtype != torch.bool:
        raise TypeError(f"mask must be boolean, not {tensor.dtype}")
    if tensor.shape == values.shape[:1]:
        return tensor.view(len(tensor), *[1] * (values.ndim - 1))
    checks.require_shape(tensor, "mask", values.shape, f"that of values, or ({len(values)},)")
    return tensor


def _known_mean(structure: Structure, known: Tensor, mask: Tensor) -> Tensor:
    """Return the mean known value in each column of each node's graph."""
    batch = structure.batch
    counts = structure.by_node(structure.sum_by_graph(mask.double()))
    if (empty := (counts == 0).nonzero()).numel():
        node, column = empty[0].tolist()
        where = f" in column {column}" if mask.shape[1] > 1 else ""
        where += "" if batch is None else f" in graph {int(batch[node])} of the batch"
        raise ValueError(f"mask selects no value{where}, so there is nothing to interpolate")
    return structure.by_node(structure.sum_by_graph(known)) / counts


def _extend(adjacency: Adjacency, known: Tensor, mask: Tensor, stopping: Stopping) -> Tensor:
    """Return the harmonic values outside the mask, and zero wherever no known value reaches."""
    components = adjacency.components()
    counts = scatter_sum(mask.to(torch.int32), components, int(components.max()) + 1)
    free = ~mask & (counts > 0)[components]
    matrix, scale = adjacency.normalized(), adjacency.scale[:, None]
    system = System(matrix, 0.0, torch.ones((), dtype=torch.float64), free)
    weight = scale.detach()[:, 0]

    # A small residual is not a small error: the error is at most the largest entry of D^-1 R
    # times the longest mean walk to a known value, which solves L h = D 1. Roughly will do.
    with torch.no_grad():
        rough = Stopping(0.5, math.inf, False, math.inf, weight, True, False, stopping.max_iter)
        walks = solve(system, (1 / scale).expand_as(free), rough).x * scale
        longest_walk = max(1.0, 2 * float(walks.max()))
    if longest_walk > _LONGEST_WALK:
        raise ConvergenceError(
            f"a random walk needs about {longest_walk:.0e} steps to reach a known value, which "
            "float64 cannot resolve; add known values, or narrow the range of the weights"
        )
    strict = replace(
        stopping, rtol=stopping.rtol / longest_walk, condition=2 * longest_walk, weight=weight
    )
    return solve(system, matrix @ (known / scale), strict).x * scale


def _extend_contracted(
    adjacency: Adjacency, known: Tensor, mask: Tensor, stopping: Stopping
) -> Tensor:
    """Like :func:`_extend`, after merging the nodes that each mask leaves inseparable."""
    parts = known.split(1, dim=1) if mask.shape[1] > 1 else (known,)
    groupings = [contraction.inseparable_groups(adjacency, column) for column in mask.T]
    if all(groups is None for groups in groupings):
        return _extend(adjacency, known, mask, stopping)
    results = []
    for part, part_mask, groups in zip(parts, mask.split(1, dim=1), groupings, strict=True):
        if groups is None:
            results.append(_extend(adjacency, part, part_mask, stopping))
            continue
        merged = contraction.contract(adjacency, groups)
        size = merged.structure.num_nodes
        # A known node is always a group of its own.
        merged_mask = scatter_sum(part_mask.to(torch.int32), groups, size) > 0
        extended = _extend(merged, scatter_sum(part, groups, size), merged_mask, stopping)
        results.append(gather(extended, groups))
    return torch.cat(results, 1)
