"""Repeated points, which would use up each other's neighbours and cut a graph apart."""

import torch
from torch import Tensor

from torchgsp.engine.searches import components
from torchgsp.graph.search.points import Points


class Copies:
    """Point ``i`` is a copy of distinct point ``group[i]``; those go by their first copies.

    Attributes:
        first: The first copy of each distinct point.
    """

    def __init__(self, group: Tensor) -> None:
        self.group, self._counts = group, group.bincount()
        self._members = group.argsort(stable=True)
        self._starts = self._counts.cumsum(0) - self._counts
        self.first = self._members[self._starts]

    @classmethod
    def among(cls, points: Points) -> "Copies":
        """Find the equal points. A few may be missed, if fingerprints collide."""
        marks, order = points.fingerprints().sort(stable=True)
        places = (marks[1:] == marks[:-1]).nonzero()[:, 0]
        if not len(places):
            return cls(points.indices())
        pairs = torch.stack([order[places], order[places + 1]])
        is_equal = points.squares(pairs[0], points, pairs[1]) == 0
        if points.batch is not None:
            is_equal &= points.batch[pairs[0]] == points.batch[pairs[1]]
        is_first = torch.ones_like(order, dtype=torch.bool)
        is_first[places + 1] = ~is_equal
        numbers = order[is_first].argsort().argsort()
        return cls(torch.empty_like(order).scatter_(0, order, numbers[is_first.cumsum(0) - 1]))

    def merged(self, pairs: Tensor) -> "Copies":
        """Take these pairs of distinct points for copies too."""
        return Copies(components(pairs, len(self.first))[self.group])

    def distinct(self, points: Points) -> Points:
        """Return the first copy of each point."""
        return points if len(self.first) == points.size else points.subset(self.first)

    def choices(
        self, found: Tensor, values: Tensor, of_copies: float, k: int
    ) -> tuple[Tensor, Tensor]:
        """Turn the distinct points' neighbours, with -1 for none, into those of all points.

        A point takes its ``k`` nearest, starting with its own copies. Besides, the n-th copy of a
        point takes the n-th copy of each of its distinct neighbours, for n up to ``k``.

        Returns:
            The ``(2, M)`` pairs, and for each its entry of ``values``, or else ``of_copies``.
        """
        if len(self.first) == len(self.group):
            choosers, columns = (found >= 0).nonzero().T
            return torch.stack([choosers, found[choosers, columns]]), values[choosers, columns]
        number = self._members.argsort() - self._starts[self.group]
        targets = torch.cat([self.group[:, None], found[self.group]], 1)
        counts = torch.where(targets >= 0, self._counts[targets], 0)
        available = counts.clone()
        available[:, 0] -= 1
        taken = (k + available - available.cumsum(1)).maximum(
            (number[:, None] < counts.clamp(max=k + 1)).long()
        )
        taken = taken.minimum(available).flatten()

        entry = torch.repeat_interleave(taken)
        step = torch.arange(len(entry), device=entry.device) - (taken.cumsum(0) - taken)[entry]
        choosers, columns = entry // targets.shape[1], entry % targets.shape[1] - 1
        own, target = number[choosers], targets.flatten()[entry]
        # All copies of a point take the same few of them, so that any two are two steps apart.
        copy = torch.where(columns < 0, step + (step >= own), (own + step) % self._counts[target])
        values = torch.cat([values, values.new_full((len(values), 1), of_copies)], 1)
        pairs = torch.stack([choosers, self._members[self._starts[target] + copy]])
        return pairs, values[self.group[choosers], columns]
