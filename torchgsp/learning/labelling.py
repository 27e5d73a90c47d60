"""Labelling a graph in one call: tuned, calibrated and audited."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchgsp.checks import ArrayLike
from torchgsp.graph import Graph, adjacency_of
from torchgsp.learning.classification import Prediction, classify
from torchgsp.learning.priors import normalise
from torchgsp.learning.sources import as_sources
from torchgsp.learning.tuning import tune
from torchgsp.learning.validation import Validation


@dataclass(frozen=True)
class Labelling(Prediction):
    """The result of :func:`label_nodes`."""

    __module__ = "torchgsp"

    accuracy: float
    interval: tuple[float, float]
    validated: int
    suspicion: Tensor
    settings: dict[str, Any]

    def summary(self) -> str:
        """Return the estimate of the accuracy as a sentence."""
        low, high = self.interval
        return (
            f"estimated accuracy {self.accuracy:.0%} (90% interval {low:.0%} to {high:.0%}), "
            f"from {self.validated} held-out labels"
        )


@torch.no_grad()
def label_nodes(
    graph: Graph,
    labels: ArrayLike,
    *,
    priors: ArrayLike | None = None,
    features: ArrayLike | None = None,
) -> Labelling:
    """Label every node, and say how far the result and the given labels can be trusted."""
    sources = as_sources(graph, labels)
    settings = tune(graph, labels, features) | ({} if priors is None else {"priors": priors})
    found = classify(graph, labels, **settings)
    shares, suspicion = found.probabilities, found.probabilities.sum(1) * math.nan
    suspicion[sources.nodes], held = 0.0, 0
    if len(sources.classes) > 1:
        adjacency = adjacency_of(graph)
        check = Validation(adjacency.structure, sources)
        if held := len(check.held_out):
            scores = check.scores(adjacency, *torch.tensor([30.0, 0.0]).double())
            logs = (normalise(scores / sources.columns.bincount()) + 1e-3).log()
            powers = torch.logspace(-0.5, 1.5, 30, device=graph.device)
            truth = sources.columns[check.held_out]
            fits = (powers[:, None, None] * logs).log_softmax(2)[:, range(held), truth]
            best = fits.sum(1).argmax()
            wrong = 0.1 / len(sources.classes)
            suspicion[sources.nodes[check.held_out]] = (wrong / (wrong + fits[best].exp())).to(
                shares
            )
            shares = (powers[best] * (shares + 1e-3).log()).softmax(1)
    shares[sources.nodes] = (sources.columns[:, None] == torch.arange(shares.shape[1])).to(shares)
    predicted = found.labels.index_put((sources.nodes,), sources.classes[sources.columns])
    confidence = shares.amax(1) * (predicted >= 0) if shares.numel() else 0 * predicted
    accuracy = float(confidence[suspicion.isnan()].double().mean().nan_to_num(1.0))
    margin = 0.82 / math.sqrt(held + 1)
    interval = max(0.0, accuracy - margin), min(1.0, accuracy + margin)
    return Labelling(
        predicted, shares, found.classes, accuracy, interval, held, suspicion, settings
    )
