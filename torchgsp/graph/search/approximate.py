"""A search in which each point visits only the cells nearest to it.

In many dimensions, the cells and the shortlists come from the leading principal components. How
many cells to visit and how long a list to keep is read from the true neighbours of a sample.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from torchgsp.engine.distances import Shortlists, descents, has_kernels, pair_squares
from torchgsp.graph.search.cells import cells_of, centres_of, no_limits, shortlists, visitors
from torchgsp.graph.search.exact import LIST_ENTRIES, Neighbours, compare_all, ranked
from torchgsp.graph.search.points import DensePoints, sample_of
from torchgsp.graph.search.sketch import sketch_of
from torchgsp.monitor import Task

RECALL = 0.97
_SAMPLE = 400
# The sample's recall must exceed the goal by this many standard errors.
_STANDARD_ERRORS = 2
_CELL_SIZE = 128
_CELL_COMPONENTS = 62
# The components rank well enough if they list this share of the neighbours, among a few times more.
_LISTED_SHARE = 0.988
_LONGEST_LIST = 8
# The sample's neighbours are sought on lists this many times longer again.
_SAMPLE_LIST = 3
# In few dimensions, a fraction of the visits and then the neighbours' neighbours cost less.
_DESCENT_DIMENSIONS = 32
_DESCENT_LENGTH = 24
_VISITS_A_DESCENT = 4
_DESCENT_ROUNDS = 4


class _Rough(DensePoints):
    """Points whose distances are summed in their own precision, three times as fast in float32."""

    def squares(self, first: Tensor, others: Self, second: Tensor) -> Tensor:
        return pair_squares(self.rows, first, others.rows, second, self.rows.dtype).double()


class CellIndex:
    """The cells of some points, of about ``size`` points each."""

    def __init__(self, points: DensePoints, size: int = _CELL_SIZE) -> None:
        self.points, self.sketch, self._rough = points, sketch_of(points), _Rough(points.rows)
        is_whole = self.sketch is points
        self._coarse = points if is_whole else DensePoints(self.sketch.rows[:, :_CELL_COMPONENTS])
        self.cells = cells_of(self._coarse, size)
        self._centres = centres_of(self._coarse, self.cells)
        # In the order of the cells, points that are handled together lie together in memory.
        self._order = torch.cat(self.cells)
        self._places = self._order.argsort()

    def visit(self, visits: int, guide: DensePoints, length: int, count: int) -> Neighbours:
        """Look in each point's nearest cells, keep ``length`` by the ``guide``, and rank those."""
        size, device, task = self.points.size, self.points.device, Task("neighbour search")
        lists, done = Shortlists(no_limits(size, device), length), 0
        visits = min(visits, len(self.cells))
        for rows in self._order.split(max(1, 2 * LIST_ENTRIES // visits)):
            chosen = shortlists(self._coarse, rows, self._centres, visits).items.flatten()
            for own, members in visitors(self.cells, rows.repeat_interleave(visits), chosen):
                for run, block in guide.bounds(members, guide, own):
                    lists.offer(self._places[run], members, block)
                done += len(own)
                task.reach(done / (size * visits))
        best = ranked(self._rough, self._order, self._rough, lists.items, count)
        return best.at(self._places)

    def _survey(self, sample: Tensor, count: int) -> tuple[Neighbours, DensePoints, int, Tensor]:
        """Return a sample's neighbours, a guide, a length for its lists, and who is on those."""
        points, sketch, longest = self.points, self.sketch, _LONGEST_LIST * count
        if sketch is not points:
            # If nearly all of the nearest on a long list lie at its head, none lie beyond its end.
            lists = shortlists(sketch, sample, sketch, _SAMPLE_LIST * longest)
            truth = ranked(self._rough, sample, self._rough, lists.items, count)
            ranks = _ranks(lists, truth.found[:, 1:])
            needed = 1 + int(ranks.flatten().sort().values[int(_LISTED_SHARE * ranks.numel())])
            if needed <= longest:
                return truth, sketch, max(needed, count + 1), ranks < needed
        truth = compare_all(points, sample, points, count)
        return truth, points, count + 1, truth.found[:, 1:] >= 0

    def search(self, count: int) -> Neighbours | None:
        """Return each point and its neighbours, or nothing if an exact search costs no more."""
        points, most = self.points, max(1, len(self.cells) // 2)
        sample = sample_of(points.size, _SAMPLE, points.device, seed=1)
        truth, guide, length, is_listed = self._survey(sample, count)
        wanted = truth.found[:, 1:]

        sizes = torch.tensor([len(members) for members in self.cells], device=points.device)
        owners = torch.repeat_interleave(sizes)[self._places]
        ranks = _ranks(shortlists(self._coarse, sample, self._centres, most), owners[wanted])
        visits = 1
        while visits <= most and not _is_enough((ranks < visits) & is_listed):
            visits += 1 + visits // 16

        def is_enough(own: Neighbours) -> bool:
            return _is_enough(own.squares[:, 1:] <= (1 + 1e-6) * truth.squares[:, -1:])

        is_narrow = points.width <= _DESCENT_DIMENSIONS and count <= _DESCENT_LENGTH
        if is_narrow and has_kernels(points.rows) and 3 * _VISITS_A_DESCENT < visits <= most:
            for found in self._descents(visits // _VISITS_A_DESCENT, count + 3):
                if is_enough(ranked(points, sample, points, found[sample], count)):
                    return ranked(self._rough, points.indices(), self._rough, found, count)

        while visits <= most:
            best = self.visit(visits, guide, length, count)
            if is_enough(best.at(sample)):
                return self._filled(best)
            visits, guide, length = 2 * visits, points, count + 1
        return None

    def _descents(self, visits: int, length: int) -> Iterator[Tensor]:
        """Start from a few visits, and yield the lists after each round among the neighbours."""
        points, order, places = self.points, self._order, self._places
        found, squares = self._filled(self.visit(visits, points, length, length)).at(order)
        rounds = descents(points.offsets(order, points.origin(order))[0], places[found], squares)
        for items in itertools.islice(rounds, _DESCENT_ROUNDS):
            yield order[items[places]]

    def _filled(self, best: Neighbours) -> Neighbours:
        """Search everywhere for the points whose cells held too few."""
        short, count = (best.found[:, -1] < 0).nonzero()[:, 0], best.found.shape[1]
        if len(short):
            rest = compare_all(self.points, short, self.points, count, self.cells)
            best.found[short], best.squares[short] = rest
        return best


def _ranks(lists: Shortlists, wanted: Tensor) -> Tensor:
    """Return the rank of each wanted item in its row's list, or the list's length."""
    items, order = lists.items.gather(1, lists.values.argsort(dim=1, stable=True)).sort(1)
    places = torch.searchsorted(items, wanted.contiguous()).clamp(max=items.shape[1] - 1)
    return torch.where(items.gather(1, places) == wanted, order.gather(1, places), items.shape[1])


def _is_enough(is_found: Tensor) -> bool:
    deviation, recall = torch.std_mean(is_found.double().mean(1))
    return bool(recall - _STANDARD_ERRORS * deviation / math.sqrt(len(is_found)) >= RECALL)
