"""Groups of nearby points, so that one matrix product serves many queries."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from torchgsp.engine import scatter_sum
from torchgsp.engine.distances import Shortlists
from torchgsp.graph.search.points import DensePoints, Points, sample_of
from torchgsp.monitor import Task

_TRAINING_POINTS_A_CELL = 24
_LLOYD_STEPS = 3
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
        parts = [members[places] for places in _grouped(owners) if len(places)]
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


def _grouped(owners: Tensor, count: int = 0) -> tuple[Tensor, ...]:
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


def visitors(cells: list[Tensor], rows: Tensor, chosen: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the rows that chose a cell, and its members, for each cell that any chose."""
    for members, places in zip(cells, _grouped(chosen, len(cells)), strict=True):
        if len(places):
            yield rows[places], members


class Bisectors:
    """Lower bounds on the distance from a point to a cell.

    A point of cell A and one of cell B are at least as far apart as the sum of their clearances:
    their signed distances from the plane halfway between the two centres.
    """

    def __init__(self, points: DensePoints, cells: list[Tensor]) -> None:
        self._points, self._cells, self._centres = points, cells, centres_of(points, cells)
        self._least = torch.stack([self._clearances(cell).amin(1) for cell in range(len(cells))])

    def _clearances(self, cell: int) -> Tensor:
        points, centres, members = self._points, self._centres, self._cells[cell]
        every = centres.indices()
        gaps = centres.squares(every, centres, torch.full_like(every, cell)).sqrt()
        own = points.squares(members, centres, torch.full_like(members, cell))
        others = torch.cat([block for _, block in points.bounds(members, centres, every)])
        return (others - own).div_(2 * gaps[:, None])

    def may_reach(self, cell: int, radii: Tensor) -> Tensor:
        """Tell for each cell, and each member of this one, whether it may be within the radius."""
        bounds = self._clearances(cell).add_(self._least[:, cell, None])
        # Equal centres give NaN, which rules nothing out.
        return ~(bounds > radii[self._cells[cell]])
