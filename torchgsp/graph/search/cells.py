"""Groups of nearby points, so that one matrix product serves many queries."""

import math

import torch
from torch import Tensor

from torchgsp.engine import exact_product, scatter_sum
from torchgsp.engine.distances import Shortlists
from torchgsp.graph.search.points import UNDERFLOW, DensePoints, Points, sample_of
from torchgsp.monitor import Task

_TRAINING_POINTS_A_CELL = 24
_LLOYD_STEPS = 4
# Points are compared with this many others at a time, where they are not grouped by place.
_RUN = 1024


def runs_of(points: Points) -> list[Tensor]:
    """Return cells of consecutive points, which cost nothing to find."""
    return list(points.indices().split(_RUN))


def cells_of(points: DensePoints, least: int) -> list[Tensor]:
    """Return k-means cells of about ``least`` points, or of ``√N / 2`` if that is more."""
    size = max(least if points.device.type == "cpu" else 4 * least, math.isqrt(points.size) // 2)
    cells, pending = [], [points.indices()]
    while pending:
        members = pending.pop()
        if len(members) <= 3 * size:
            cells.append(members)
            continue
        owners = shortlists(points, members, _centres(points, members, size), 1).items[:, 0]
        parts = [members[places] for places in grouped(owners) if len(places)]
        pending += parts if len(parts) > 1 else members.split(size)
    return cells


def _centres(points: DensePoints, members: Tensor, size: int) -> DensePoints:
    count = len(members) // size
    sample = members[sample_of(len(members), _TRAINING_POINTS_A_CELL * count, points.device)]
    origin = points.origin(sample)
    training = DensePoints(points.offsets(sample, origin)[0])
    centres = training.rows[:count]
    for _ in range(_LLOYD_STEPS):
        owners = shortlists(training, training.indices(), DensePoints(centres), 1).items[:, 0]
        sizes = owners.bincount(minlength=len(centres))
        # A centre that attracts hardly any points would cost a product of its own.
        centres = (scatter_sum(training.rows, owners, len(centres)) / sizes[:, None])[sizes > 2]
    return DensePoints(origin + centres)


def grouped(owners: Tensor, count: int = 0) -> tuple[Tensor, ...]:
    """Return the places of each value in ``owners``, for ``count`` values at least."""
    return tuple(owners.argsort(stable=True).split(owners.bincount(minlength=count).tolist()))


def no_limits(count: int, device: torch.device) -> Tensor:
    """Return limits for shortlists that take anything."""
    return torch.full((count,), math.inf, dtype=torch.float32, device=device)


def shortlists(
    queries: Points, rows: Tensor, points: Points, length: int, cells: list[Tensor] | None = None
) -> Shortlists:
    """Compare some queries with all points, and keep the ``length`` lowest bounds of each."""
    lists, task = Shortlists(no_limits(len(rows), rows.device), length), Task("neighbour search")
    places, cells = torch.arange(len(rows), device=rows.device), cells or runs_of(points)
    for done, members in enumerate(cells):
        start = 0
        for run, block in points.bounds(members, queries, rows):
            lists.offer(places[start : start + len(run)], members, block)
            start += len(run)
            task.reach((done + start / len(rows)) / len(cells))
    return lists


def centres_of(points: DensePoints, cells: list[Tensor]) -> DensePoints:
    """Return the mean of each cell."""
    return DensePoints(torch.stack([points.mean(members) for members in cells]))


def may_meet(points: DensePoints, cells: list[Tensor], radii: Tensor) -> Tensor:
    """Tell for each pair of cells whether a point of one may have one of the other in its radius.

    Both cells are projected on the line through their centres, which shortens every distance.
    """
    centres, slack = centres_of(points, cells), points.rounding
    gaps, extents, reaches = radii.new_empty((3, len(cells), len(cells)), dtype=torch.float32)
    for cell, (members, centre) in enumerate(zip(cells, centres.rows, strict=True)):
        own, squares = points.offsets(members, centre)
        lines, lengths = centres.offsets(centres.indices(), centre)
        gaps[cell] = (lengths - UNDERFLOW).sqrt()
        along = exact_product(own, lines.T) / gaps[cell]
        along += 2 * slack * (squares[:, None] + UNDERFLOW).sqrt()
        extents[cell] = along.amax(0)
        reaches[cell] = (along + (1 + slack) * radii[members, None].float()).amax(0)
    # Cells with the same centre have no line. They get NaN, and are never apart.
    is_apart = (1 - 2 * slack) * gaps > reaches + extents.T
    return ~(is_apart & is_apart.T)
