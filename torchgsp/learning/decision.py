"""Fitting the classes' weights to held-out scores. All tensors here are small, and on the host.

The model is ``p(class | node) = softmax(temperature * log(score) / gap + bias)``. The gap, between
a typical node's two best classes, takes out the scale: on a noisy graph the shares differ by a few
percent, and between clusters by many orders of magnitude.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.learning.priors import normalise
from torchgsp.learning.validation import Scores

# Below this multiple of an even share, shares are not told apart.
_LEAST_SHARE = 1e-3
_LEAST_GAP = 1e-4
# The share of labels that the loss takes for unpredictable, so that they do not steer it.
_SURPRISES = 0.1
_TYPICAL_TEMPERATURE = 1.5
_BIAS_DEVIATION = 0.5
_NEWTON_STEPS = 6
_BACKGROUND = 0.3
_LARGEST_LOG_WEIGHT = 7.0


def log_shares(scores: Tensor) -> Tensor:
    """Return the logarithms of the rows' shares, less the largest in each row."""
    logs = (normalise(scores) + _LEAST_SHARE / scores.shape[-1]).log()
    return logs - logs.amax(-1, keepdim=True)


def typical_gap(logs: Tensor, counts: Tensor) -> Tensor:
    """Return the median lead of the best class, over the rows that count; 1 if there are none."""
    leads = torch.where(counts, -logs.topk(2).values[..., 1], torch.nan)
    padded = torch.nn.functional.pad(leads, (0, 1), value=torch.nan)
    return padded.nanmedian(-1).values.nan_to_num(1.0).clamp(min=_LEAST_GAP)


def _levelling_factors(scores: Scores) -> Tensor:
    """Return ``(alphas, 1, K)`` factors that give every class the same background of scores.

    Equal strengths would not: what a label in a small component or a tight cluster sends out stays
    there, and leaves its class weaker everywhere else.
    """
    counts = scores.is_typical_resolved[..., None]
    logs = (normalise(scores.typical) + _BACKGROUND / scores.typical.shape[2]).log()
    means = (logs * counts).sum(1, keepdim=True) / counts.sum(1, keepdim=True).clamp(min=1)
    # The floor under the shares flattens the logarithm by this factor.
    return (-(1 + _BACKGROUND) * means).exp()


class Weighting(NamedTuple):
    """A factor for each class, and the held-out scores under factors fitted without each label."""

    weights: Tensor
    held_out: Tensor


class Decision:
    """The best temperature for each alpha of some scores, and the bias that goes with it.

    ``sharpening`` is a further factor on the logits of each held-out label.

    Attributes:
        costs: For each alpha, the negative log-likelihood with the temperature's prior.
    """

    def __init__(
        self, scores: Scores, truth: Tensor, counts: Tensor, sharpening: Tensor | float = 1.0
    ) -> None:
        self.scores, self._truth = scores, truth
        self._factors = _levelling_factors(scores)
        self._log_frequencies = normalise(counts + 1.0).float().log()
        # Classes with no held-out label would only ever be wrong, and so stay out of the fit.
        self._offsets = self._log_frequencies.masked_fill(counts < 2, -50)
        gaps = typical_gap(log_shares(scores.typical * self._factors), scores.is_typical_resolved)
        self._logs = log_shares(scores.held_out * self._factors)
        self._logs *= scores.is_resolved[..., None] * sharpening

        deviations = torch.linspace(-2, 2.5, 13, dtype=gaps.dtype, device=gaps.device)
        slopes = _TYPICAL_TEMPERATURE * deviations.exp() / gaps[:, None]
        pairs = zip(slopes, self._logs, strict=True)
        costs = torch.stack([self._cost(each[:, None, None] * logs) for each, logs in pairs])
        self.costs, best = (costs + deviations**2 / 2).min(1)
        self._slopes = slopes.gather(1, best[:, None])[:, 0]

    def _cost(self, logits: Tensor) -> Tensor:
        exponentials = (logits + self._offsets).clamp_(min=-60).exp_()
        right = exponentials.gather(2, self._truth.expand(logits.shape[:2])[..., None])[..., 0]
        right /= exponentials.sum(2)
        return -((1 - _SURPRISES) * right + _SURPRISES / logits.shape[2]).log().sum(1)

    def _fit_bias(self, index: int) -> tuple[Tensor, Tensor]:
        """Return the bias, and each held-out label's own part in it."""
        logits, width = self._slopes[index] * self._logs[index], self._logs.shape[2]
        one_hot = self._truth[:, None] == torch.arange(width, device=logits.device)
        bias, stiffness = logits.new_zeros(width), _BIAS_DEVIATION**-2
        for _ in range(_NEWTON_STEPS):
            p = (logits + self._offsets + bias).softmax(1)
            right = (1 - _SURPRISES) * (p * one_hot).sum(1, keepdim=True)
            weights = self.scores.is_resolved[index, :, None] * right / (right + _SURPRISES / width)
            pulls, curvature = weights * (one_hot.float() - p), (weights * p * (1 - p)).sum(0)
            # The Hessian is at most twice its diagonal.
            bias = bias + (pulls.sum(0) - stiffness * bias) / (2 * curvature + stiffness)
        return self._log_frequencies + bias, pulls / (curvature + stiffness)

    def weigh(self, index: int) -> Weighting:
        """Return the classes' weights for one of the alphas."""
        (bias, own), slope = self._fit_bias(index), self._slopes[index]
        logs = ((bias - bias.max()) / slope).clamp(min=-_LARGEST_LOG_WEIGHT)
        weights = self._factors[index, 0] * logs.exp()
        return Weighting(weights, self.scores.held_out[index] * weights * (-own / slope).exp())

    def probabilities(self, index: int, scores: Tensor, sharpening: Tensor) -> Tensor:
        """Apply the model for one of the alphas to other ``(rows, K)`` scores, on their device."""
        parts = self._factors[index], self._slopes[index], self._fit_bias(index)[0]
        factors, slope, bias = (part.to(scores.device) for part in parts)
        return (slope * sharpening * log_shares(scores * factors) + bias).softmax(1)
