"""The filter's scores at labelled nodes whose labels it has not seen."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine import exact_product, scatter_sum
from torchgsp.graph import Adjacency
from torchgsp.learning.green import Response, respond
from torchgsp.learning.sources import Sources

SIGMA = 0.25

_PROBES = 512
_FEWEST_PROBES = 128
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# A row is resolved if its scores are this far above the solver's error.
_RESOLVED = 3.0
_LEAST_SCORE = 1e-20
# A label with a degree further from the median would overflow float32.
_LOG_DEGREES = 25.0


class Scores(NamedTuple):
    """Each class's mean score for a label of unit strength, for several alphas.

    Attributes:
        held_out: ``(alphas, held-out labels, K)``, each without its own fold.
        typical: ``(alphas, nodes, K)``, at nodes spread over the graph.
        is_resolved, is_typical_resolved: Which of those rows any label measurably reaches.
    """

    held_out: Tensor
    is_resolved: Tensor
    typical: Tensor
    is_typical_resolved: Tensor

    def on_host(self) -> "Scores":
        """Return the same on the CPU, where many small operations are cheaper."""
        return Scores(*(part.cpu() for part in self))


class Validation:
    """The filter is linear, so one solve with a column for each fold and class serves every fold.

    If there are as many ``folds`` as labels a class, the labels are left out one at a time. If
    fewer folds already hold ``enough`` labels, the others share one column a class.

    Attributes:
        held_out: The labels that are predicted, as positions in ``sources``.
        truth: The column of each one's class.
        counts: The labels in each class.
        columns: The number of columns to solve for.
    """

    def __init__(self, sources: Sources, num_nodes: int, folds: int, enough: float) -> None:
        self.sources, count, width = sources, len(sources.nodes), len(sources.classes)
        self.counts = sources.columns.bincount(minlength=width)
        folds = count if count <= folds * width else max(folds, int(count / enough))
        self.fold = sources.columns.argsort(stable=True).argsort() % folds
        num_held = folds if count <= enough else math.ceil(enough * folds / count)
        keys = self.fold.clamp(max=num_held) * width + sources.columns
        keys, self._column = keys.unique(return_inverse=True)
        self._class, self._fold, self.columns = keys % width, keys // width, len(keys)

        # The only label of a class cannot be predicted from the others.
        is_held = (self.fold < num_held) & (self.counts[sources.columns] > 1)
        self.held_out = is_held.nonzero()[:, 0]
        self.truth = sources.columns[self.held_out]
        is_free = sources.nodes.new_ones(num_nodes, dtype=torch.bool)
        self._probes = spread_sample(is_free.index_fill_(0, sources.nodes, False), _PROBES)

    def solve(self, adjacency: Adjacency, alphas: list[float]) -> "Solved":
        """Filter every column with each of the falling ``alphas``."""
        rows = torch.cat([self.sources.nodes[self.held_out], self._probes])
        (values, errors), masses = self._respond(adjacency, self._column, rows, alphas)
        is_visible = self.fold[self.held_out, None] != self._fold
        is_visible = torch.cat([is_visible, is_visible.new_ones(len(self._probes), len(masses))])
        members = self._class[:, None] == torch.arange(len(self.counts), device=rows.device)
        return Solved(
            values,
            errors[:, None, None],
            is_visible * masses.float(),
            members.float(),
            len(self.held_out),
        )

    def total_scores(self, adjacency: Adjacency, alpha: float) -> Tensor:
        """Return every node's score from all labels together, which tells how near they are."""
        rows = torch.arange(len(adjacency.mass), device=self._column.device)
        values, errors = self._respond(adjacency, 0 * self._column, rows, [alpha])[0]
        return values[0, :, 0] + errors

    def _respond(
        self, adjacency: Adjacency, columns: Tensor, rows: Tensor, alphas: list[float]
    ) -> tuple[Response, Tensor]:
        """Return the scores of columns scaled to unit strength, and their true strengths."""
        logs = adjacency.mass[self.sources.nodes].log()
        logs = (logs - logs.median()).clamp(-_LOG_DEGREES, _LOG_DEGREES)
        masses = scatter_sum((SIGMA * logs).exp(), columns, self.columns)
        strengths = (((SIGMA - 0.5) * logs).exp() / masses[columns]).float()
        places = torch.stack([self.sources.nodes, columns])
        values, errors = respond(adjacency.normalized(), places, strengths, rows, alphas)
        return Response(values.clamp_(min=0), errors.clamp(min=_LEAST_SCORE)), masses


class Solved(NamedTuple):
    """The columns' scores for unit strength, at the held-out labels and then at the probes."""

    columns: Tensor
    errors: Tensor
    visible_masses: Tensor
    members: Tensor
    num_held_out: int

    @property
    def class_masses(self) -> Tensor:
        """The strength of each class's labels, up to one factor."""
        return (self.visible_masses.amax(0)[:, None] * self.members).sum(0)

    def total_scores(self, index: int) -> Tensor:
        """Like :meth:`Validation.total_scores`, for the held-out labels at one of the alphas."""
        columns, masses = (
            part[: self.num_held_out] for part in (self.columns[index], self.visible_masses)
        )
        return (columns * masses).sum(1) / self.class_masses.sum() + self.errors[index, 0]

    def scores(self, power: float = 1.0) -> Scores:
        """Average the visible columns of each class, after raising them to ``power``."""
        masses = exact_product(self.visible_masses, self.members).clamp(min=_LEAST_SCORE)
        terms = (self.columns + self.errors) ** power * self.visible_masses
        means = exact_product(terms, self.members) / masses
        is_resolved = means.amax(2) > (_RESOLVED * self.errors[:, 0]) ** power
        held = self.num_held_out
        # Where nearly every node has a label, held-out ones stand in for the others.
        first = min(held, max(0, means.shape[1] - _FEWEST_PROBES))
        return Scores(
            means[:, :held], is_resolved[:, :held], means[:, first:], is_resolved[:, first:]
        )


def spread_sample(mask: Tensor, count: int) -> Tensor:
    """Return up to ``count`` of the marked positions, evenly but with no period to resonate."""
    marked = mask.nonzero()[:, 0]
    if len(marked) <= count:
        return marked
    steps = torch.arange(count, dtype=torch.float64, device=mask.device) * _GOLDEN_RATIO
    return marked[(steps.frac() * len(marked)).long()]
