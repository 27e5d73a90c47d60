"""Turning shares into probabilities of being right, without changing any node's class.

With ``g`` for a class's distance below the node's best class, in log shares over the typical gap,

    p = (1 - doubt) * softmax(-temperature * degree^b * g^power) + doubt / K.

The four parameters are fitted to which held-out labels were predicted rightly. Their priors
describe a dozen public graphs, and decide the result where there are few labels.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.learning.decision import log_shares

_SWEEPS = 2
# The priors' deviations: of the log temperature, the log power, the doubt's logit, and b.
_DEVIATIONS = (0.3, 0.4, 1.2, 0.12)
# Student's t lets the labels overrule a prior quickly, on a graph that is unlike the others.
_DEGREES_OF_FREEDOM = 3.0


class Calibration(NamedTuple):
    """The typical ``gap``, and the ``(4,)`` parameters, on the host."""

    gap: float
    parameters: Tensor

    @classmethod
    def prior(cls, gap: float, num_labels: int, num_classes: int) -> "Calibration":
        """Return the best guess before any label is held out."""
        temperature = (
            0.85
            + 0.1 * math.log(gap)
            + 0.15 * math.log(min(num_labels / num_classes, 100) / 10)
            + 0.3 * math.log(min(num_classes, 30) / 5)
        )
        centres = [temperature, math.log(0.55), math.log(0.03), 0.22]
        return cls(gap, torch.tensor(centres, dtype=torch.float32, device="cpu"))

    def fitted(self, scores: Tensor, log_degrees: Tensor, truth: Tensor) -> "Calibration":
        """Set each parameter in turn to its posterior mean, given held-out scores."""
        gaps, is_right = self._gaps(scores), scores.argmax(1) == truth
        centres, found = self.parameters, self.parameters.clone()
        # Close together near the centre, where most of the prior is.
        steps = torch.linspace(-2.8, 2.8, 21, dtype=found.dtype, device=found.device)
        deviations = steps.sinh()
        tails = (deviations.square() / _DEGREES_OF_FREEDOM).log1p()
        log_prior = steps.cosh().log() - (_DEGREES_OF_FREEDOM + 1) / 2 * tails
        for k in [0, 2, 1, 3] * _SWEEPS + [0]:
            trials = found.repeat(len(steps), 1)
            trials[:, k] = centres[k] + _DEVIATIONS[k] * deviations
            weights, doubt = _weights(gaps, log_degrees, trials.T[..., None, None])
            best = (1 - doubt[..., 0]) / weights.sum(2) + doubt[..., 0] / gaps.shape[1]
            likelihoods = torch.where(is_right, best, 1 - best).clamp(min=1e-6).log().sum(1)
            found[k] = ((likelihoods + log_prior).softmax(0) * trials[:, k]).sum()
        return self._replace(parameters=found)

    def probabilities(self, scores: Tensor, log_degrees: Tensor) -> Tensor:
        """Return the calibrated ``(rows, K)`` probabilities."""
        weights, doubt = _weights(self._gaps(scores), log_degrees, self.parameters.to(scores))
        weights *= (1 - doubt) / weights.sum(1, keepdim=True)
        return weights.add_(doubt / scores.shape[1])

    def _gaps(self, scores: Tensor) -> Tensor:
        """Return ``log g``, which is all but minus infinity for the best class."""
        return log_shares(scores).div_(-self.gap).clamp_(min=1e-35).log_()


def _weights(log_gaps: Tensor, log_degrees: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
    """Return the softmax before its division, which is 1 for the best class, and the doubt."""
    log_temperature, log_power, doubt, degree_power = parameters
    logs = log_gaps * log_power.exp().clamp(0.15, 2)
    logs += log_temperature + degree_power * log_degrees[:, None]
    return logs.clamp_(-30, 4).exp_().neg_().exp_(), doubt.sigmoid()
