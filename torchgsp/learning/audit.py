"""How likely each given label is to be wrong."""

import math

import torch
from torch import Tensor

from torchgsp.learning.decision import Decision
from torchgsp.learning.tuning import Tuned
from torchgsp.learning.validation import Scores, Validation, spread_sample
from torchgsp.monitor import leading

ERROR_RATE = 0.05
# Raised to this power, many weak votes outweigh one near label, which may itself be wrong.
_POWER = 0.3
# The votes at a well-connected node are more to be trusted.
_DEGREE_POWER = 0.3
_LEAST_PROBABILITY = 0.01
_FOLDS = (5, 32)
_FITTED = 1000


@leading("auditing")
def suspicions(tuned: Tuned, log_degrees: Tensor) -> Tensor:
    """Return each label's probability of being wrong, given the other labels.

    Beforehand a label is wrong with probability ``ERROR_RATE``, and then any class is as likely.
    """
    validation, solved = tuned.validation, tuned.solved
    sources, width = validation.sources, len(validation.counts)
    result = log_degrees.new_full((len(sources.nodes),), ERROR_RATE)
    if len(validation.held_out) == 0:
        return result
    scores = solved.scores(_POWER)
    decision = _fit(validation, scores, log_degrees)
    index = int(decision.costs.argmin())

    # Iterations go as the root of alpha, so at a small one the same work pays for more folds.
    (fewest, most), usual = _FOLDS, max(_FOLDS[0], validation.columns / width)
    folds = min(most, int(usual * math.sqrt(tuned.alphas[0] / tuned.alphas[index])))
    folds = fewest if len(sources.nodes) > 4 * most * width else folds
    finer = Validation(sources, len(log_degrees), folds, math.inf)
    if len(finer.held_out) > len(validation.held_out) or finer.columns > 1.9 * validation.columns:
        scores = finer.solve(tuned.adjacency, tuned.alphas[index : index + 1]).scores(_POWER)
        validation, decision, index = finer, _fit(finer, scores, log_degrees), 0

    sharpening = _sharpening(validation, log_degrees)
    found = decision.probabilities(index, scores.held_out[index], sharpening)
    right = found.gather(1, validation.truth[:, None])[:, 0]
    right = (1 - _LEAST_PROBABILITY) * right + _LEAST_PROBABILITY / width
    if_wrong = ERROR_RATE * (1 - right) / (width - 1)
    posterior = if_wrong / (if_wrong + (1 - ERROR_RATE) * right)
    result[validation.held_out] = posterior.where(scores.is_resolved[index], ERROR_RATE)
    return result


def _sharpening(validation: Validation, log_degrees: Tensor) -> Tensor:
    nodes = validation.sources.nodes[validation.held_out]
    return (_DEGREE_POWER * log_degrees[nodes, None]).exp()


def _fit(validation: Validation, scores: Scores, log_degrees: Tensor) -> Decision:
    rows = spread_sample(torch.ones_like(validation.truth, dtype=torch.bool), _FITTED)
    some = scores._replace(
        held_out=scores.held_out[:, rows], is_resolved=scores.is_resolved[:, rows]
    )
    truth, sharpening = validation.truth[rows], _sharpening(validation, log_degrees)[rows]
    return Decision(some.on_host(), truth.cpu(), validation.counts.cpu(), sharpening.cpu())
