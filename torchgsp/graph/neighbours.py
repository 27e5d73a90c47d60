"""Neighbour graphs of points, with Gaussian weights."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.utils.checkpoint import checkpoint

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import MAX_NODES, Structure, gather, scatter_max, working_dtype
from torchgsp.engine.distances import pair_squares
from torchgsp.graph.convert import Edges
from torchgsp.graph.coordinates import as_rows, like, on_sphere, points_of, unit_for
from torchgsp.graph.search import Points, distinct_neighbours, nearest_to, within
from torchgsp.monitor import Task

_BLOCK_ELEMENTS = 1 << 23
# A remote point keeps its edges, however light, so that labels still reach it.
_LIGHTEST_WEIGHT = 1e-36
# Small graphs of a batch are searched together, in packs of up to this many points.
_PACK = 512


def neighbour_edges(
    given: Any,
    k: int | None,
    radius: float | None = None,
    bandwidth: ArrayLike | None = None,
    metric: str = "euclidean",
    exact: bool = True,
    batch: ArrayLike | None = None,
) -> Edges:
    """Return the edges of :meth:`Graph.from_points`, in both directions."""
    is_cosine = checks.require_choice(metric, "metric", ("euclidean", "cosine")) == "cosine"
    if k is not None and radius is not None:
        raise ValueError("give k or radius, not both")
    if radius is not None and not radius > 0:
        raise ValueError(f"radius must be positive, not {radius!r}")
    k = 10 if k is None else checks.require_count(k, "k", 1)
    rows, dtype, largest = as_rows(given, "points")
    unit, tolerance = unit_for(largest), 0.0
    if is_cosine:
        # Multiples of one row are copies, though rounding moves them apart on the sphere.
        rows, unit, tolerance = on_sphere(rows, "points"), 1.0, 4 * torch.finfo(dtype).eps
        radius = None if radius is None else (2 * radius) ** 0.5
    rows = rows if unit == 1 else rows / unit
    points = points_of(rows)
    if bandwidth is not None:
        bandwidth = checks.as_number(bandwidth, "bandwidth", points.device)
        checks.require_positive(bandwidth, "bandwidth")
        bandwidth = bandwidth / unit
    if batch is not None:
        batch = checks.as_integers(batch, "batch", points.device)
        checks.require_shape(batch, "batch", (points.size,), "one graph index for each point")
        checks.require_between(batch, "batch", 0, MAX_NODES, "graphs are numbered from 0")

    def pairs_among(points: Points) -> tuple[Tensor, Tensor]:
        """Return the pairs that are joined, and their squared distances."""
        if points.size < 2:
            pairs = points.indices().new_zeros((2, 0))
        elif radius is not None:
            pairs = within(points, float(radius) / unit)
        else:
            copies, best = distinct_neighbours(points, k, exact, tolerance)
            return copies.choices(*best, 0.0, k)
        return pairs, points.squares(pairs[0], points, pairs[1])

    if batch is None or points.size == 0:
        pairs, squares = pairs_among(points)
    else:
        parts = [(nodes, *pairs_among(pack)) for nodes, pack in _packs(points, batch)]
        pairs = torch.cat([nodes[own] for nodes, own, _ in parts], 1)
        squares = torch.cat([part[2] for part in parts])
    structure, slots = Structure.from_pairs(pairs, points.size)
    ends = structure.ends.to(torch.int64)

    if isinstance(rows, Tensor) and _has_derivatives(rows):
        squares = squared_lengths(rows.double(), ends)
    else:
        squares = scatter_max(squares, slots, structure.num_edges)
    if bandwidth is None:
        graphs = None if batch is None else batch[ends[0]]
        bandwidth = _default_bandwidth(squares, squares > tolerance**2, graphs)
    weights = torch.exp(squares / (-2 * bandwidth**2)).clamp(min=_LIGHTEST_WEIGHT).to(dtype)
    return Edges(torch.cat([ends, ends.flip(0)], 1), weights.repeat(2), points.size, batch, False)


def neighbours_of_new_points(new: Any, old: Any, k: int) -> tuple[Tensor, Tensor]:
    """Return each new point's ``k`` nearest old ones, and their shares of its Gaussian weights."""
    (queries, _, far), (rows, _, largest) = as_rows(new, "X"), as_rows(old, "X")
    queries, unit = like(queries, rows), unit_for(max(far, largest))
    if isinstance(rows, Tensor) and isinstance(queries, Tensor):
        dtype = torch.promote_types(rows.dtype, queries.dtype)
        queries, rows = queries.to(dtype), rows.to(dtype)
    found, squares = nearest_to(points_of(queries / unit), points_of(rows / unit), k)
    middle = squares[:, (found.shape[1] - 1) // 2] + squares[:, found.shape[1] // 2]
    return found, (-4 * squares / middle[:, None].clamp(min=1e-250)).softmax(1)


def _packs(points: Points, batch: Tensor) -> Iterator[tuple[Tensor, Points]]:
    """Yield the nodes and the points of each large graph, and of each pack of small ones."""
    graphs, order = batch.sort(stable=True)
    packs: list[list[int]] = []
    total = _PACK
    for size in graphs.unique_consecutive(return_counts=True)[1].tolist():
        if total + size > _PACK:
            packs.append([])
            total = 0
        packs[-1].append(size)
        total += size
    task = Task("neighbour search")
    for done, nodes in enumerate(order.split([sum(sizes) for sizes in packs])):
        task.reach(done / len(packs))
        pack = points.subset(nodes)
        pack.batch = batch[nodes] if len(packs[done]) > 1 else None
        yield nodes, pack


def _default_bandwidth(squares: Tensor, is_counted: Tensor, graphs: Tensor | None) -> Tensor:
    """Return half the median length of the counted edges; in a batch, that of each edge's graph."""
    # Narrower ones classify images a little better, but all but cut a graph in the plane apart.
    counted = squares[is_counted]
    if not len(counted):
        return squares.new_ones(())
    if graphs is None:
        return counted.median().sqrt() / 2
    order = counted.argsort(stable=True)
    owners, regroup = graphs[is_counted][order].sort(stable=True)
    starts, stops = (torch.searchsorted(owners, graphs, right=right) for right in (False, True))
    medians = gather(counted, order[regroup][(starts + stops - 1) // 2])
    return torch.where(stops > starts, medians.sqrt() / 2, 1.0)


def _has_derivatives(points: Tensor) -> bool:
    is_recorded = points.requires_grad and torch.is_grad_enabled()
    return is_recorded or unpack_dual(points).tangent is not None


def squared_lengths(points: Tensor, ends: Tensor) -> Tensor:
    """Return the squared distance across each edge."""
    if not _has_derivatives(points):
        rows, (first, second) = points.to(working_dtype(points.dtype)).contiguous(), ends.long()
        return pair_squares(rows, first, rows, second, rows.dtype).to(points.dtype)

    def of(points: Tensor, ends: Tensor) -> Tensor:
        return (gather(points, ends[0]) - gather(points, ends[1])).square().sum(1)

    # Recomputing a chunk in the backward pass avoids keeping edges x dimensions differences.
    chunks = ends.split(max(len(points), _BLOCK_ELEMENTS // points.shape[1]), dim=1)
    if points.requires_grad and len(chunks) > 1:
        return torch.cat([checkpoint(of, points, chunk, use_reentrant=False) for chunk in chunks])
    return torch.cat([of(points, chunk) for chunk in chunks])
