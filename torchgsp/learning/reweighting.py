"""The edge weights that :func:`tune` chooses among."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import gather, scatter_sum, working_dtype
from torchgsp.graph import Adjacency, Graph, adjacency_of, as_columns, as_finite_signal, edges_of
from torchgsp.graph.neighbours import squared_lengths
from torchgsp.learning.sources import Sources
from torchgsp.learning.validation import spread_sample

# No edge is weakened to below this share of the heaviest, so that none is lost to underflow.
_LIGHTEST = 1e-20
# Weights whose logarithms deviate more than this are worth flattening, to the second figure.
_UNEVEN, _FLAT = 1.5, 0.4
_SHARPER = 5.0
_STRENGTHS = (2.0, 6.0)
_SAMPLED_ELEMENTS = 4_000_000


class Shape(NamedTuple):
    """The weights ``w^sharpness * exp(-strength * d²)``."""

    sharpness: float = 1.0
    strength: float = 0.0


class Reweighting:
    """Gives a graph's weights another :class:`Shape`.

    On Gaussian weights, the power changes the bandwidth. ``d²`` is a mean of the squared
    differences between the ends' standardised features, weighted by their relevance, and is 1 on
    the average edge.
    """

    def __init__(self, graph: Graph, features: ArrayLike | None, sources: Sources) -> None:
        self._graph = graph
        self._adjacency = adjacency_of(graph).detached()
        weights = self._adjacency.weight
        top = weights.max() if len(weights) else weights.new_ones(())
        self._logs = torch.where(weights > 0, weights / top, 1.0).log()
        self._deviation = float(self._logs.std(correction=0)) if len(weights) else 0.0
        self._squares = None
        if features is not None:
            given = as_columns(as_finite_signal(graph, features, "features")).detach()
            checks.require_count(given.shape[1], "the number of features", 1)
            if len(weights) and len(sources.classes) > 1:
                self._squares = _relevant_squares(given, self._adjacency.structure.ends, sources)

    @property
    def is_fixed(self) -> bool:
        """Whether there is nothing to choose."""
        return not self.ladders()

    def ladders(self) -> list[list[dict[str, float]]]:
        """Return lists of changes to a shape. Each is worth trying if the one before it helped."""
        ladders = []
        if self._deviation > _UNEVEN:
            ladders.append([{"sharpness": _FLAT / self._deviation}])
        if 1e-6 < self._deviation < 2 * _UNEVEN:
            ladders.append([{"sharpness": _SHARPER}])
        if self._squares is not None:
            ladders.append([{"strength": strength} for strength in _STRENGTHS])
        return ladders

    def _factors(self, shape: Shape) -> Tensor:
        """Return each slot's new weight over its old one; loops follow the typical edge."""
        logs = self._logs * (shape.sharpness - 1)
        if self._squares is not None:
            logs = logs - shape.strength * self._squares
        logs = logs - (logs + self._logs).max()
        factors = logs.maximum((math.log(_LIGHTEST) - self._logs).clamp(max=0)).exp()
        return torch.cat([factors, logs.mean().exp().expand(len(self._adjacency.loops))])

    def adjacency(self, shape: Shape) -> Adjacency:
        """Return W in that shape."""
        old = self._adjacency
        if shape == Shape():
            return old
        return Adjacency(old.structure, old.slots * self._factors(shape))

    def edge_weight(self, shape: Shape) -> Tensor:
        """Return the same, as weights of the graph's own list of edges."""
        weights = self._graph.edge_weight.detach()
        factors = edges_of(self._graph).by_listed_edge(self._factors(shape))
        return (weights * factors).to(working_dtype(weights.dtype))


def _relevant_squares(features: Tensor, ends: Tensor, sources: Sources) -> Tensor | None:
    """Return ``d²`` for each edge, or ``None`` if no feature is relevant.

    A feature's relevance is the larger of two shares of its variance: that which neighbours have
    in common, and that which the labels explain. What chance gives the luckiest feature is taken
    off both, so that the weights do not learn the labels that they are then validated on.
    """
    features = features.to(working_dtype(features.dtype))
    deviation, mean = torch.std_mean(features, 0, correction=0)
    standard = ((features - mean) / deviation.where(deviation > 0, 1.0)).float()
    surprise = math.log(20 * features.shape[1])

    is_edge = ends.new_ones(ends.shape[1], dtype=torch.bool)
    low, high = ends[:, spread_sample(is_edge, max(1000, _SAMPLED_ELEMENTS // features.shape[1]))]
    common = (gather(standard, low) * gather(standard, high)).mean(0)
    common = common - math.sqrt(2 * surprise / len(low))

    known, width = gather(standard, sources.nodes), len(sources.classes)
    known = known - known.mean(0)
    sums = scatter_sum(known, sources.columns, width)
    between = (sums.square() / sources.columns.bincount()[:, None]).sum(0)
    # Laurent and Massart's bound on the tail of a chi-squared variable.
    chance = width - 1 + 2 * math.sqrt((width - 1) * surprise) + 2 * surprise
    explained = between / known.square().sum(0).clamp(min=1e-30) - chance / len(known)

    relevance = common.maximum(explained).clamp(0, 0.9)
    is_relevant = relevance > 0
    if not is_relevant.any():
        return None
    scales = (relevance / (1 - relevance)).sqrt()
    squares = squared_lengths(standard[:, is_relevant] * scales[is_relevant], ends).double()
    return squares / squares.mean().clamp(min=1e-30)
