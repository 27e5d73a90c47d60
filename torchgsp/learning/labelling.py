"""Labelling a graph in one call: tuned, calibrated and audited."""

import math
from dataclasses import dataclass
from typing import Any

import scipy
import torch
from torch import Tensor

from torchgsp.checks import ArrayLike
from torchgsp.engine import opaque, without_autocast
from torchgsp.graph import Graph, adjacency_of, structure_of
from torchgsp.learning.audit import ERROR_RATE, suspicions
from torchgsp.learning.calibration import Calibration, node_traits
from torchgsp.learning.classification import Prediction, classify
from torchgsp.learning.decision import log_shares, typical_gap
from torchgsp.learning.degrees import log_degrees
from torchgsp.learning.priors import as_priors, class_factors
from torchgsp.learning.sources import Sources, as_sources
from torchgsp.learning.tuning import Tuned, search
from torchgsp.learning.validation import spread_sample

_FEW_HELD_OUT = 20
_SAMPLED_NODES = 2048
# Labels are seldom a fair sample of the nodes, so however many there are, they count as no more.
_MOST_EVIDENCE = 600


@dataclass(frozen=True)
class Labelling(Prediction):
    """The result of :func:`label_nodes`.

    Attributes:
        labels: ``(N,)``, the given labels, and a class for every other node; -1 if no path leads
            to a label.
        probabilities: ``(N, K)``, calibrated. A given label has 1, and a row of -1 is uniform.
        classes: ``(K,)``, the class of each column: the distinct labels, in rising order.
        accuracy: The expected share of the unlabelled nodes that are right. A -1 is wrong.
        interval: The 90% interval of that share.
        validated: The number of held-out labels that the estimate rests on.
        suspicion: ``(N,)``, the probability that a given label is wrong; NaN where there is none.
        settings: Arguments with which :func:`classify` gives the unlabelled nodes these classes.

    Example:
        >>> path = Graph.from_edges([[0, 1, 2], [1, 2, 3]])
        >>> label_nodes(path, [0, -1, -1, 1]).interval
        (0.05, 0.95)
    """

    __module__ = "torchgsp"

    accuracy: float
    interval: tuple[float, float]
    validated: int
    suspicion: Tensor
    settings: dict[str, Any]

    def summary(self) -> str:
        """Return the estimate of the accuracy in one line, which says if it is only a guess."""
        low, high = self.interval
        estimate = f"estimated accuracy {self.accuracy:.0%} (90% interval {low:.0%} to {high:.0%})"
        if self.validated >= _FEW_HELD_OUT:
            return f"{estimate}, from {self.validated} held-out labels"
        return f"{estimate}: too few labels to validate on ({self.validated} could be held out)"


@opaque
@without_autocast
@torch.inference_mode(False)
@torch.no_grad()
def label_nodes(
    graph: Graph,
    labels: ArrayLike,
    *,
    priors: ArrayLike | None = None,
    features: ArrayLike | None = None,
) -> Labelling:
    """Label every node, and say how far the result and the given labels can be trusted.

    The classes are those of ``classify(graph, labels, **tune(graph, labels, features))``, with the
    given labels kept. Each label is also predicted from the others. That calibrates the
    probabilities, so that ``P(right | largest probability = p) ≈ p``, and shows which labels
    disagree with the rest. The result has no gradients.

    Args:
        graph: The graph. A batch gets one set of parameters, and one estimate.
        labels: ``(N,)`` integers, with -1 for an unlabelled node.
        priors: The relative sizes of the classes, if they are known, as for :func:`classify`.
        features: ``(N, ...)``, as for :func:`tune`.

    Example:
        >>> import torchgsp as tg
        >>> graph, truth = tg.generators.path(200), torch.arange(200) // 100
        >>> labels = torch.where(torch.arange(200) % 5 == 2, truth, -1)
        >>> labels[52] = 1  # A mistake.
        >>> result = label_nodes(graph, labels)
        >>> result.accuracy > 0.8, int(result.suspicion.nan_to_num().argmax())
        (True, 52)
    """
    sources, structure = as_sources(graph, labels), structure_of(graph)
    nodes, classes = sources.nodes, sources.classes
    sizes = None if priors is None else as_priors(priors, classes, structure)
    tuned = search(graph, sources, features)
    settings = {} if tuned is None else dict(tuned.settings)
    found = classify(graph, labels, **settings)
    probabilities, reached = found.probabilities, found.labels >= 0
    suspicion = probabilities.new_full((graph.num_nodes,), math.nan)
    is_free = torch.ones_like(reached).index_fill_(0, nodes, False)
    if tuned is None:
        suspicion[nodes], predicted, confidence = ERROR_RATE, found.labels, 1.0
    else:
        degrees = log_degrees(adjacency_of(graph))
        suspicion[nodes] = suspicions(tuned, degrees).to(suspicion)
        if sizes is not None:
            factors = class_factors(structure, probabilities.double(), reached, sizes)
            factors = structure.by_node(factors).to(probabilities).expand_as(probabilities)
            tuned = tuned._replace(scores=tuned.scores * factors[tuned.nodes].float().cpu())
            probabilities, settings["priors"] = probabilities * factors, sizes
        predicted = torch.where(reached, classes[probabilities.argmax(1)], -1)
        probabilities, confidence = _calibrate(
            probabilities, reached & is_free, degrees, sources, tuned
        )
        probabilities[~reached] = 1 / len(classes)

    probabilities[nodes] = 0
    probabilities[nodes, sources.columns] = 1
    predicted[nodes] = classes[sources.columns]
    num_free, num_open = int(is_free.sum()), int((reached & is_free).sum())
    validated = 0 if tuned is None else len(tuned.nodes)
    share = num_open / num_free if num_free else 1.0
    low, high = _interval(confidence, validated, num_open or math.inf)
    return Labelling(
        predicted,
        probabilities,
        classes,
        share * confidence,
        (share * low, share * high),
        validated,
        suspicion,
        settings,
    )


def _calibrate(
    shares: Tensor, is_open: Tensor, degrees: Tensor, sources: Sources, tuned: Tuned
) -> tuple[Tensor, float]:
    """Return the probabilities, and the mean confidence of the nodes that were predicted."""
    nodes = spread_sample(is_open, _SAMPLED_NODES)
    log_scale, alpha = tuned.adjacency.scale.log(), tuned.settings["alpha"]
    totals = tuned.validation.total_scores(tuned.adjacency, alpha).log() + log_scale
    held_totals = tuned.totals.log() + log_scale[tuned.nodes]
    # Where nearly every node has a label, held-out ones stand in for the others.
    stand_ins = slice(max(0, _FEW_HELD_OUT - len(nodes)))
    sample = torch.cat([shares[nodes].float().cpu(), tuned.scores[stand_ins]])
    gap = float(typical_gap(log_shares(sample), sample.new_ones(len(sample), dtype=torch.bool)))
    median = torch.cat([totals[nodes], held_totals[stand_ins]]).median().nan_to_num()

    held_traits = node_traits(degrees[tuned.nodes], (held_totals - median).float()).cpu()
    calibration = Calibration.prior(gap, len(sources.nodes), len(sources.classes))
    calibration = calibration.fitted(tuned.scores, held_traits, tuned.truth)
    traits = node_traits(degrees, (totals - median).float())
    probabilities = calibration.probabilities(shares, traits)
    confidences = probabilities.amax(1)[is_open]
    if len(confidences) == 0:
        confidences = calibration.probabilities(tuned.scores, held_traits).amax(1)
    return probabilities, float(confidences.double().mean().nan_to_num(1.0))


def _interval(accuracy: float, validated: int, predicted: float) -> tuple[float, float]:
    """Return the central 90% of a beta distribution, widened if need be to hold the estimate."""
    evidence = 1 / (1 / validated + 1 / predicted + 1 / _MOST_EVIDENCE) if validated else 0.0
    shape = 1 + evidence * accuracy, 1 + evidence * (1 - accuracy)
    low, high = scipy.special.betaincinv(*shape, [0.05, 0.95]).round(4).tolist()
    return min(low, accuracy), max(high, accuracy)
