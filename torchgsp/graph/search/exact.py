"""Searches that miss nothing."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine.distances import Shortlists
from torchgsp.graph.search.cells import may_meet, shortlists
from torchgsp.graph.search.points import EPSILON, UNDERFLOW, DensePoints, Points
from torchgsp.monitor import Task

LIST_ENTRIES = 1 << 22
"""The most entries of shortlists that are ranked at once."""


class Neighbours(NamedTuple):
    """Each row's neighbours, nearest first, and then by index. A missing one is -1, at infinity."""

    found: Tensor
    squares: Tensor


def ranked(queries: Points, rows: Tensor, points: Points, items: Tensor, count: int) -> Neighbours:
    """Return the ``count`` nearest of each query's ``items``, by exact distances."""
    parts, step = [], max(1, LIST_ENTRIES // items.shape[1])
    for own, listed in zip(rows.split(step), items.split(step), strict=True):
        listed = listed.sort(1).values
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
    best, length = ranked(queries, rows, points, lists.items, count), lists.items.shape[1]
    beyond = lists.values.amax(1)  # No point off the list is nearer than this.
    doubtful = ((best.squares[:, -1] >= beyond) & (beyond < math.inf)).nonzero()[:, 0]
    if len(doubtful) and length < points.size:
        again = compare_all(queries, rows[doubtful], points, count, cells, 8 * length)
        best.found[doubtful], best.squares[doubtful] = again
    return best


def compare_cells(points: Points, cells: list[Tensor], limits: Tensor, count: int) -> Neighbours:
    """Search among all points, given a squared distance within which each has ``count``."""
    lists = Shortlists(((1 + 4 * EPSILON) * limits + UNDERFLOW).float(), 2 * count)
    for rows, members, block, is_own_cell in _blocks(points, cells, limits):
        lists.offer(rows, members, block, both_ways=not is_own_cell)
    return _settled(points, points.indices(), points, lists, count, cells)


def pairs_within(points: Points, cells: list[Tensor], limit: float) -> Tensor:
    """Return each pair of points within a squared distance, once."""
    found = []
    limits = torch.full((points.size,), limit, dtype=torch.float64, device=points.device)
    for rows, members, block, is_own_cell in _blocks(points, cells, limits):
        i, j = (block < (1 + 4 * EPSILON) * limit + UNDERFLOW).nonzero().T
        pairs = torch.stack([rows[i], members[j]])
        pairs = pairs[:, pairs[0] < pairs[1]] if is_own_cell else pairs
        found.append(pairs[:, points.squares(pairs[0], points, pairs[1]) <= limit])
    return torch.cat(found, 1)


def _blocks(
    points: Points, cells: list[Tensor], limits: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor, bool]]:
    """Yield bounds within each cell, and once for each pair of cells that the limits can span."""
    if isinstance(points, DensePoints) and len(cells) > 1:
        meets = may_meet(points, cells, limits.sqrt())
    else:
        meets = torch.ones((len(cells), len(cells)), dtype=torch.bool, device=points.device)
    partners = [row.nonzero()[:, 0].tolist() for row in meets.triu(1).cpu()]
    task, done, total = Task("neighbour search"), 0, len(cells) + sum(map(len, partners))
    for members, later in zip(cells, partners, strict=True):
        for rows, block in points.bounds(members, points, members):
            yield rows, members, block, True
        if later:
            others = torch.cat([cells[cell] for cell in later])
            for rows, block in points.bounds(members, points, others):
                yield rows, members, block, False
        done += 1 + len(later)
        task.reach(done / total)
