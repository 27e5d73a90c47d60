"""Turning shares into probabilities of being right, without changing any node's class.

With ``g`` for a class's distance below the node's best class, in log shares over the typical gap,

    p = (1 - doubt) * softmax(-exp(coefficients . traits) * g^power) + doubt / K.

A node's traits are 1, its log degree, and how far its log total score is below and above the
median. Shares alone would mislead: a cluster without a label is certain of the nearest class.

The parameters are fitted to which held-out labels were predicted rightly. Their priors describe 16
public and synthetic graphs, and decide the result where there are few labels.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine import exact_product
from torchgsp.learning.decision import log_shares

# The priors' deviations: of the doubt's logit, the log power, and the traits' coefficients.
_DEVIATIONS = (1.2, 0.4, 0.3, 0.12, 0.07, 0.15)
# The last parameter to be fitted is the first coefficient, which sets the mean confidence.
_ORDER = [2, 0, 1, 3, 4, 5] * 2 + [2]
# Student's t lets the labels overrule a prior quickly, on a graph that is unlike the others.
_DEGREES_OF_FREEDOM = 3.0


class Calibration(NamedTuple):
    """The typical ``gap``, and the parameters, on the host."""

    gap: float
    parameters: Tensor

    @classmethod
    def prior(cls, gap: float, num_labels: int, num_classes: int) -> "Calibration":
        """Return the best guess before any label is held out."""
        log_gap = math.log(gap)
        log_temperature = (
            0.84
            + 0.2 * log_gap
            + 0.16 * math.log(min(num_labels / num_classes, 100) / 10)
            + 0.38 * math.log(min(num_classes, 30) / 5)
        )
        # On a noisy graph, which has a small gap, one label next door counts for too much.
        near = 0.3 * max(log_gap, -3.5) - 0.4
        centres = [-3.8, -0.63, log_temperature, 0.18, 0.3, near]
        return cls(gap, torch.tensor(centres, dtype=torch.float32, device="cpu"))

    def fitted(self, scores: Tensor, traits: Tensor, truth: Tensor) -> "Calibration":
        """Set each parameter in turn to its posterior mean, given held-out scores."""
        gaps, is_right = self._gaps(scores), scores.argmax(1) == truth
        centres, found = self.parameters, self.parameters.clone()
        # Close together near the centre, where most of the prior is.
        steps = torch.linspace(-2.8, 2.8, 21, dtype=found.dtype, device=found.device)
        deviations = steps.sinh()
        tails = (deviations.square() / _DEGREES_OF_FREEDOM).log1p()
        log_prior = steps.cosh().log() - (_DEGREES_OF_FREEDOM + 1) / 2 * tails
        for k in _ORDER:
            trials = found.repeat(len(steps), 1)
            trials[:, k] = centres[k] + _DEVIATIONS[k] * deviations
            weights, doubt = _weights(gaps, traits, trials)
            best = (1 - doubt) / weights.sum(2) + doubt / gaps.shape[1]
            likelihoods = torch.where(is_right, best, 1 - best).clamp(min=1e-6).log().sum(1)
            found[k] = ((likelihoods + log_prior).softmax(0) * trials[:, k]).sum()
        return self._replace(parameters=found)

    def probabilities(self, scores: Tensor, traits: Tensor) -> Tensor:
        """Return the calibrated ``(rows, K)`` probabilities."""
        (weights,), (doubt,) = _weights(
            self._gaps(scores), traits, self.parameters[None].to(scores)
        )
        weights *= (1 - doubt) / weights.sum(1, keepdim=True)
        result: Tensor = weights.add_(doubt / scores.shape[1])
        return result

    def _gaps(self, scores: Tensor) -> Tensor:
        """Return ``log g``, which is all but minus infinity for the best class."""
        return log_shares(scores).div_(-self.gap).clamp_(min=1e-35).log_()


def node_traits(log_degrees: Tensor, log_totals: Tensor) -> Tensor:
    """Return ``(4, nodes)``, from logarithms less their medians."""
    ones = torch.ones_like(log_degrees)
    return torch.stack([ones, log_degrees, log_totals.clamp(-10, 0), log_totals.clamp(0, 3)])


def _weights(log_gaps: Tensor, traits: Tensor, trials: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of parameters, return the softmax before its division, and the doubt."""
    logs = log_gaps * trials[:, 1, None, None].exp().clamp(0.2, 2)
    logs += exact_product(trials[:, 2:], traits.to(trials)).clamp_(-4, 6)[..., None]
    return logs.clamp_(-30, 4).exp_().neg_().exp_(), trials[:, :1].sigmoid()
