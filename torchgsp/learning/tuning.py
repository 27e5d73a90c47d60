"""Choosing the classifier's parameters from the labelled nodes alone."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgsp.checks import ArrayLike
from torchgsp.engine import opaque, without_autocast
from torchgsp.graph import Adjacency, Graph
from torchgsp.learning.decision import Decision
from torchgsp.learning.reweighting import Reweighting, Shape
from torchgsp.learning.sources import Sources, as_sources
from torchgsp.learning.validation import SIGMA, Solved, Validation
from torchgsp.monitor import leading

# The best alpha with one label a class. It falls with the square root of their number.
_ALPHA_FOR_ONE_LABEL = 200.0
_LOG_ALPHA_DEVIATION = 1.2
_LARGEST_ALPHAS = (60.0, 2000.0)
_NUM_ALPHAS = 6
# The evidence, in nats, that other edge weights need before they replace those in hand.
_EVIDENCE = 1.3
# Fewer, where the solve is repeated for other weights.
_FOLDS, _FOLDS_WITH_WEIGHTS = 8, 6
# With few labels, each one that a fold hides is missed.
_FEW_LABELS, _FEWEST_COLUMNS = 128, 32
_ENOUGH_HELD_OUT = 1000


@opaque
@without_autocast
@torch.inference_mode(False)
@torch.no_grad()
def tune(graph: Graph, labels: ArrayLike, features: ArrayLike | None = None) -> dict[str, Any]:
    """Return the arguments for :func:`classify` that best predict held-out labels.

    It minimises ``-Σ log p(label)`` over the held-out labels, under weak priors, in ``alpha``,
    ``class_weight`` and, if the weights differ or there are features, ``edge_weight``.
    :func:`label_nodes` calls it, and adds calibrated probabilities.

    Args:
        graph: The graph. A batch gets one set of parameters.
        labels: ``(N,)`` integers, with -1 for an unlabelled node.
        features: ``(N, ...)``. Edges between nodes that differ in the features that matter are
            weakened, if that helps.

    Example:
        >>> import torchgsp as tg
        >>> graph, truth = tg.generators.path(60), torch.arange(60) // 30
        >>> labels = torch.where(torch.arange(60) % 5 == 2, truth, -1)
        >>> tg.classify(graph, labels, **tune(graph, labels)).labels.equal(truth)
        True
    """
    tuned = search(graph, as_sources(graph, labels), features)
    return {} if tuned is None else tuned.settings


class Tuned(NamedTuple):
    """Arguments for :func:`classify`, and what validation found under them.

    Attributes:
        nodes, truth, scores: The held-out labels that others reach: their nodes, the columns of
            their classes, and the ``(labels, K)`` scores that they get without their own vote.
        totals: Their scores from all other labels together.
        adjacency, validation, solved, alphas: What the search ended with, for further use.
    """

    settings: dict[str, Any]
    nodes: Tensor
    truth: Tensor
    scores: Tensor
    totals: Tensor
    adjacency: Adjacency
    validation: Validation
    solved: Solved
    alphas: list[float]


class _Trial(NamedTuple):
    cost: float
    alpha_index: int
    shape: Shape
    adjacency: Adjacency
    solved: Solved
    decision: Decision


@leading("tuning")
def search(graph: Graph, sources: Sources, features: ArrayLike | None) -> Tuned | None:
    """Try each shape of the weights at every alpha. Return ``None`` with fewer than two classes."""
    reweighting, width = Reweighting(graph, features, sources), len(sources.classes)
    if width < 2:
        return None
    folds = _FOLDS if reweighting.is_fixed else _FOLDS_WITH_WEIGHTS
    if len(sources.nodes) <= _FEW_LABELS:
        folds = max(folds, _FEWEST_COLUMNS // width)
    validation = Validation(sources, graph.num_nodes, folds, _ENOUGH_HELD_OUT)
    truth, counts = validation.truth.cpu(), validation.counts.cpu()
    alphas, penalties = _alphas(graph.num_nodes, len(sources.nodes), width)

    def attempt(shape: Shape) -> _Trial:
        adjacency = reweighting.adjacency(shape)
        solved = validation.solve(adjacency, alphas)
        scores = solved.scores().on_host()
        decision = Decision(scores, truth, counts)
        cost, index = (decision.costs + penalties).min(0)
        return _Trial(float(cost), int(index), shape, adjacency, solved, decision)

    best, ladders = attempt(Shape()), reweighting.ladders() if len(truth) else []
    for ladder in ladders:
        for change in ladder:
            trial = attempt(best.shape._replace(**change))
            if trial.cost > best.cost - _EVIDENCE:
                break
            best = trial

    weights, scores = best.decision.weigh(best.alpha_index)
    weights = weights.to(graph.device) / best.solved.class_masses
    settings = {
        "alpha": alphas[best.alpha_index],
        "sigma": SIGMA,
        "class_weight": weights / weights.max(),
    }
    if not reweighting.is_fixed:
        settings["edge_weight"] = reweighting.edge_weight(best.shape)
    is_resolved = best.decision.scores.is_resolved[best.alpha_index]
    rows = is_resolved.nonzero()[:, 0].to(graph.device)
    nodes, totals = (
        sources.nodes[validation.held_out[rows]],
        best.solved.total_scores(best.alpha_index),
    )
    held_out = nodes, truth[is_resolved], scores[is_resolved], totals[rows]
    return Tuned(settings, *held_out, best.adjacency, validation, best.solved, alphas)


def _alphas(num_nodes: int, num_labels: int, num_classes: int) -> tuple[list[float], Tensor]:
    """Return the candidates, falling, and their costs under the prior."""
    likely = _ALPHA_FOR_ONE_LABEL / math.sqrt(num_labels / num_classes)
    # On a surface, scores reach from one label to the next if alpha is near the nodes a label.
    wanted = max(min(2 * likely, _ALPHA_FOR_ONE_LABEL), num_nodes / num_labels / 4)
    largest = min(max(wanted, _LARGEST_ALPHAS[0]), _LARGEST_ALPHAS[1])
    alphas = [float(f"{largest / 3**k:.2g}") for k in range(_NUM_ALPHAS)]
    deviations = (torch.tensor(alphas, device="cpu") / likely).log() / _LOG_ALPHA_DEVIATION
    return alphas, deviations.square() / 2
