"""Choosing the classifier's parameters from the labelled nodes alone."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchgsp.checks import ArrayLike
from torchgsp.engine import without_autocast
from torchgsp.graph import Adjacency, Graph, adjacency_of
from torchgsp.learning.priors import class_factors, normalise
from torchgsp.learning.reweighting import Reweighting
from torchgsp.learning.search import Optimum, Prior, Values, minimise
from torchgsp.learning.shares import label_shares
from torchgsp.learning.sources import Sources, as_sources
from torchgsp.learning.validation import Validation
from torchgsp.monitor import current_task, leading

_FILTER = {"alpha": Prior(60, 0.6, 0.05, 2000), "sigma": Prior(0.15, 0.45, -0.25, 1.25, False)}
_SHARPNESS = Prior(1.5, 1.5, 0.05, 16)
_STRENGTH = Prior(0.5, 1.0, 1e-3, 30)
_RELEVANCE = Prior(1, 0.7, 1e-3, 1e3)
_BALANCE = Prior(0.75, 0.2, -0.5, 1.5, False)
_TEMPERATURE = Prior(2, 0.7, 0.1, 1000)

# With this many labels a class or fewer, validation misleads, and Poisson learning is best.
_FEW_LABELS = 2
_FOR_FEW_LABELS = {"alpha": 200.0, "sigma": 0.0, "method": "poisson"}
# The share of labels that the loss takes for unpredictable, so that they do not steer it.
_SURPRISES = 0.2
_LEAST_SHARE = 1e-3
# The evidence, in nats, that another method needs before it replaces the filter.
_EVIDENCE = 3.0
_CHEAP_EVALUATIONS = 20
_SOLVES = 10
_SOLVES_WITH_FEATURES = 25


@without_autocast
@torch.inference_mode(False)
@leading("tuning")
def tune(graph: Graph, labels: ArrayLike, features: ArrayLike | None = None) -> dict[str, Any]:
    """Return arguments for :func:`classify`, chosen by gradient on a cross-validated loss.

    It learns ``alpha``, ``sigma``, ``balance`` and, if the weights differ or there are features,
    ``edge_weight``. It then takes Poisson learning, or the labels' frequencies as ``priors``, if
    that clearly predicts the held-out labels better. With two labels a class or fewer there is
    too little to validate on, and it returns Poisson learning with fixed parameters.

    Args:
        graph: The graph. A batch gets one set of parameters.
        labels: ``(N,)`` integers, with -1 for an unlabelled node.
        features: ``(N, ...)``. Edges between nodes that differ in the features that matter are
            weakened.

    Example:
        >>> import torchgsp as tg
        >>> graph, truth = tg.generators.path(60), torch.arange(60) // 30
        >>> labels = torch.where(torch.arange(60) % 5 == 2, truth, -1)
        >>> tg.classify(graph, labels, **tune(graph, labels)).labels.equal(truth)
        True
    """
    sources, reweighting = as_sources(graph, labels), Reweighting(graph, features)
    if len(sources.classes) < 2:
        return {}
    if len(sources.nodes) <= _FEW_LABELS * len(sources.classes):
        return dict(_FOR_FEW_LABELS)
    judge = _Judge(adjacency_of(graph).detached(), sources)

    priors, solves, done = dict(_FILTER), _SOLVES, itertools.count()
    if reweighting.is_weighted:
        priors["sharpness"] = _SHARPNESS
    if reweighting.features is not None:
        priors["strength"], solves = _STRENGTH, _SOLVES_WITH_FEATURES
        priors["relevance"] = _RELEVANCE._replace(shape=reweighting.features.shape[1:])

    def loss(values: Values) -> Tensor:
        current_task().reach(next(done) / solves)
        adjacency = reweighting.adjacency(values)
        scores = judge.validation.scores(adjacency, values["alpha"], values["sigma"])
        # The parameters that need no solve are optimised out, and so add nothing to the gradient.
        cost, cheap = judge.fit_filter(scores.detach())
        live = judge.filter_loss(scores, cheap)
        return live + (cost - live.detach())

    values = minimise(loss, priors, solves).values
    chosen = {name: float(values[name]) for name in _FILTER}
    options = judge.best_method(reweighting.adjacency(values), values["alpha"], values["sigma"])
    if not reweighting.is_fixed:
        options["edge_weight"] = reweighting.edge_weight(values)
    return chosen | options


class _Judge:
    """Scores the ways of turning held-out scores into probabilities."""

    def __init__(self, adjacency: Adjacency, sources: Sources) -> None:
        structure, self._sources = adjacency.structure, sources
        self.validation = Validation(structure, sources)
        held_out = self.validation.held_out
        self._truth = sources.columns[held_out, None]
        self._graphs = sources.graphs(structure)[held_out]
        # Counts without the held-out label would give its class away.
        self._counts = sources.counts(structure)[self._graphs].clamp(min=1)

    def _loss(self, logits: Tensor, values: Values) -> Tensor:
        right = (values["temperature"] * logits).softmax(1).gather(1, self._truth)
        return -((1 - _SURPRISES) * right + _SURPRISES / logits.shape[1]).log().sum()

    def filter_loss(self, scores: Tensor, values: Values) -> Tensor:
        shares = normalise(scores * self._counts ** -values["balance"])
        return self._loss((shares + _LEAST_SHARE).log(), values)

    def fit_filter(self, scores: Tensor) -> Optimum:
        return self._fit(lambda values: self.filter_loss(scores, values), balance=_BALANCE)

    def _fit(self, loss: Callable[[Values], Tensor], **priors: Prior) -> Optimum:
        return minimise(loss, priors | {"temperature": _TEMPERATURE}, _CHEAP_EVALUATIONS)

    def best_method(self, adjacency: Adjacency, alpha: Tensor, sigma: Tensor) -> dict[str, Any]:
        """Choose between the filter, the filter with class priors, and Poisson learning."""
        structure, sources = adjacency.structure, self._sources
        scores = self.validation.scores(adjacency, alpha, sigma)
        cost, cheap = self.fit_filter(scores)
        balanced: dict[str, Any] = {"balance": float(cheap["balance"])}
        candidates = [(cost - _EVIDENCE, balanced)]

        # Near its centre, a log share is this multiple of the centred one.
        centred = (normalise(scores) - self.validation.centres(adjacency, sigma)) * scores.shape[1]
        cost, _ = self._fit(lambda values: self._loss(centred, values))
        candidates.append((cost, {"method": "poisson"}))

        # Equal counts were chosen by whoever labelled the nodes, and say nothing of the classes.
        counts = sources.counts(structure)
        if (counts != counts[:, :1]).any():
            weighted = sources.balanced(structure, cheap["balance"])
            shares, reached = label_shares(
                adjacency, adjacency.normalized(), weighted, alpha, sigma, torch.float32
            )
            sizes = normalise(counts + 1)
            factors = class_factors(structure, shares.double(), reached, sizes)[self._graphs]
            cost, _ = self._fit(lambda values: self.filter_loss(scores * factors, cheap | values))
            candidates.append((cost, balanced | {"priors": sizes.squeeze(0)}))
        return min(candidates, key=lambda candidate: candidate[0])[1]
