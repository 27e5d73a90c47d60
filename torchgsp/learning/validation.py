"""The filter's scores at labelled nodes whose labels it has not seen."""

import math

import torch
from torch import Tensor

from torchgsp.engine import Structure, gather, scatter_sum
from torchgsp.graph import Adjacency
from torchgsp.learning.label_filter import degree_power
from torchgsp.learning.poisson import source_strengths
from torchgsp.learning.priors import normalise
from torchgsp.learning.sources import Sources
from torchgsp.linalg import Stopping, System, solve

_MOST_COLUMNS = 128
_MOST_ELEMENTS = 30_000_000
_FOLDS = 10
_FEWEST_FOLDS = 5
_ENOUGH_HELD_OUT = 1000
_RTOL = 1e-5


class Validation:
    """The filter is linear, so one solve with a column for each fold and class serves every fold.

    With few labels each is a fold of its own. With many, only some folds are held out, and the
    labels of the others share one column a class.

    Attributes:
        held_out: The labels that are predicted, as positions in ``sources``.
    """

    def __init__(self, structure: Structure, sources: Sources) -> None:
        self._sources, width = sources, len(sources.classes)
        fold, num_held = _folds(sources, structure.num_nodes)
        keys = fold.clamp(max=num_held) * width + sources.columns
        # A single held-out fold is never seen, and needs no columns.
        self._seen = ((fold >= num_held) | (num_held > 1)).nonzero()[:, 0]
        keys, self._column = keys[self._seen].unique(return_inverse=True)
        self._class = keys % width

        # A label whose class is missing from the other folds cannot be predicted.
        in_folds = sources.totals(torch.ones_like(fold), fold, int(fold.max()) + 1)
        elsewhere = (in_folds.sum(0) - in_folds)[fold, sources.columns]
        self.held_out = ((fold < num_held) & (elsewhere > 0)).nonzero()[:, 0]
        self._is_visible = fold[self.held_out, None] != keys // width

    def _columns(self, values: Tensor, num_nodes: int) -> Tensor:
        where = self._sources.nodes[self._seen], self._column
        return values.new_zeros(num_nodes, len(self._class)).index_put_(
            where, gather(values, self._seen)
        )

    def _by_class(self, block: Tensor) -> Tensor:
        visible = gather(block, self._sources.nodes[self.held_out]).double() * self._is_visible
        return scatter_sum(visible.T, self._class, len(self._sources.classes)).T

    def scores(self, adjacency: Adjacency, alpha: Tensor, sigma: Tensor) -> Tensor:
        """Return ``(held out, classes)``. Scores below the solver's error are equal."""
        strengths = degree_power(adjacency, sigma, self._sources.nodes)[0]
        strengths = (strengths / strengths.log().mean().exp()).clamp(1e-15, 1e15)
        rhs = self._columns(strengths.float(), adjacency.structure.num_nodes)
        stopping = Stopping(_RTOL, 1 + 2 * float(alpha.detach()), single=True)
        x = solve(System(adjacency.normalized(), 1.0, alpha), rhs, stopping).x
        return self._by_class(x).clamp(min=0) + _RTOL / (1 + alpha)

    def centres(self, adjacency: Adjacency, sigma: Tensor) -> Tensor:
        """Return what Poisson learning subtracts from the shares of those scores."""
        strengths = source_strengths(adjacency, self._sources, sigma)
        columns = self._columns(strengths, adjacency.structure.num_nodes)
        return normalise(self._by_class(adjacency.sum_over_component(columns)))


def _folds(sources: Sources, num_nodes: int) -> tuple[Tensor, int]:
    """Deal the labels into folds, class by class. Return them, and how many are held out."""
    count = len(sources.nodes)
    columns = min(_MOST_COLUMNS, _MOST_ELEMENTS // num_nodes)
    enough = min(columns // len(sources.classes), max(_FOLDS, count // _ENOUGH_HELD_OUT))
    folds = count if count <= columns else max(_FEWEST_FOLDS, enough)
    fold = sources.columns.argsort(stable=True).argsort() % folds
    return fold, min(folds, math.ceil(_ENOUGH_HELD_OUT * folds / count))
