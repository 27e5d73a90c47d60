"""Searches that miss nothing."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine.distances import Shortlists
from torchgsp.graph.search.cells import Bisectors, shortlists, visitors
from torchgsp.graph.search.points import EPSILON, UNDERFLOW, DensePoints, Points
from torchgsp.graph.search.sketch import Sketch
from torchgsp.monitor import Task

LIST_ENTRIES = 1 << 22
"""The most entries of shortlists that are ranked at once."""


class Neighbours(NamedTuple):
    """Each row's neighbours, nearest first. A missing one is -1, at infinity."""

    found: Tensor
    squares: Tensor

    def at(self, rows: Tensor) -> "Neighbours":
        """Return some of the rows."""
        return Neighbours(self.found[rows], self.squares[rows])


def ranked(queries: Points, rows: Tensor, points: Points, items: Tensor, count: int) -> Neighbours:
    """Return the ``count`` nearest of each query's ``items``, by exact distances."""
    parts, step = [], max(1, LIST_ENTRIES // items.shape[1])
    for own, listed in zip(rows.split(step), items.split(step), strict=True):
        first = own[:, None].expand_as(listed).flatten()
        squares = queries.squares(first, points, listed.clamp(min=0).flatten()).view_as(listed)
        squares, order = squares.masked_fill_(listed < 0, math.inf).sort(dim=1, stable=True)
        parts.append((listed.gather(1, order[:, :count]), squares[:, :count]))
    return Neighbours(*map(torch.cat, zip(*parts, strict=True)))


def compare_all(
    queries: Points,
    rows: Tensor,
    points: Points,
    count: int,
    cells: list[Tensor] | None = None,
    length: int | None = None,
) -> Neighbours:
    """Compare some queries with all points, through shortlists of that ``length``."""
    parts, length = [], min(length or count + 4, points.size)
    for own in rows.split(max(1, LIST_ENTRIES // length)):
        lists = shortlists(queries, own, points, length, cells)
        parts.append(_settled(queries, own, points, lists, count, cells))
    return Neighbours(*map(torch.cat, zip(*parts, strict=True)))


def _settled(
    queries: Points,
    rows: Tensor,
    points: Points,
    lists: Shortlists,
    count: int,
    cells: list[Tensor] | None,
) -> Neighbours:
    """Rank the shortlists, and search again where rounding or a tie may have left a point out."""
    items, length = lists.items.sort(1).values, lists.items.shape[1]  # Ties go to the lowest index.
    best = ranked(queries, rows, points, items, count)
    beyond = lists.values.amax(1)  # No point off the list is nearer than this.
    doubtful = ((best.squares[:, -1] >= beyond) & (beyond < math.inf)).nonzero()[:, 0]
    if len(doubtful) and length < points.size:
        again = compare_all(queries, rows[doubtful], points, count, cells, 8 * length)
        best.found[doubtful], best.squares[doubtful] = again
    return best


def compare_cells(
    points: Points, sketch: Points, cells: list[Tensor], limits: Tensor, count: int
) -> Neighbours:
    """Search among all points, given a squared distance within which each has ``count``."""
    lists = Shortlists(((1 + 4 * EPSILON) * limits + UNDERFLOW).float(), 2 * count)
    for rows, members, block, both_ways in _blocks(points, sketch, cells, limits):
        lists.offer(rows, members, block, both_ways)
    return _settled(points, points.indices(), points, lists, count, cells)


def pairs_within(points: Points, sketch: Points, cells: list[Tensor], limit: float) -> Tensor:
    """Return each pair of points within a squared distance, once."""
    found = []
    limits = torch.full((points.size,), limit, dtype=torch.float64, device=points.device)
    for rows, members, block, both_ways in _blocks(points, sketch, cells, limits):
        i, j = (block < (1 + 4 * EPSILON) * limit + UNDERFLOW).nonzero().T
        pairs = torch.stack([rows[i], members[j]])
        pairs = pairs if both_ways else pairs[:, pairs[0] < pairs[1]]
        found.append(pairs[:, points.squares(pairs[0], points, pairs[1]) <= limit])
    return torch.cat(found, 1)


def _blocks(
    points: Points, sketch: Points, cells: list[Tensor], limits: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor, bool]]:
    """Yield bounds for each point and those within its limit, and whether they serve both ways."""
    shadow = sketch.shadow(limits) if isinstance(sketch, Sketch) else None
    for rows, members, both_ways in _meetings(points, cells, limits.sqrt()):
        near = rows if shadow is None or rows is members else shadow.near(members, rows)
        if len(near):
            for run, block in points.bounds(members, points, near):
                yield run, members, block, both_ways


def _meetings(
    points: Points, cells: list[Tensor], radii: Tensor
) -> Iterator[tuple[Tensor, Tensor, bool]]:
    """Yield rows to compare with a cell's members, and whether that serves the members too.

    If most of a cell needs a later one, the two share one product. Otherwise, the points that need
    a cell visit it alone, together with others that have been waiting for it.
    """
    count, task = len(cells), Task("neighbour search")
    bisectors = Bisectors(points, cells) if isinstance(points, DensePoints) and count > 1 else None
    is_shared = torch.eye(count, dtype=torch.bool, device=points.device)
    waiting, total = [], 0
    for cell, members in enumerate(cells):
        task.reach(1 - (1 - cell / count) ** 2)
        yield members, members, False
        needs = (
            is_shared.new_ones((count, 1))
            if bisectors is None
            else bisectors.may_reach(cell, radii)
        )
        later = cell + 1 + (2 * needs[cell + 1 :].sum(1) > needs.shape[1]).nonzero()[:, 0]
        if len(later):
            is_shared[later, cell] = is_shared[cell, later] = True
            yield torch.cat([cells[other] for other in later.tolist()]), members, True
        chosen, places = (needs & ~is_shared[cell, :, None]).nonzero().T
        waiting.append((members[places], chosen))
        total += len(chosen)
        if total > LIST_ENTRIES or cell == count - 1:
            rows, chosen = map(torch.cat, zip(*waiting, strict=True))
            yield from ((own, visited, False) for own, visited in visitors(cells, rows, chosen))
            waiting, total = [], 0
