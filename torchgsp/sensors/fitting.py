"""Fitting a field to an array with gaps, by stochastic expectation maximisation.

A round draws the gaps from the field, and fits the field to the array that results. Every round
uses the same random numbers, so the rounds converge, and each solve starts close to its answer.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.monitor import current_task
from torchgsp.sensors import uncertainty, whittle
from torchgsp.sensors.cosine import to_frequencies
from torchgsp.sensors.field import Field, Noise, Space
from torchgsp.sensors.gaps import Conditional, Gaps
from torchgsp.sensors.laplacian import Laplacian

# A small array is drawn several times, up to about this many cells in all.
_DRAWN_CELLS = 1 << 17
_MOST_DRAWS = 32
_MOST_ROUNDS = 40
# The fit has settled when its spectrum is about this near its limit, in root mean square.
_SETTLED = 0.06
# In standard deviations, the accuracy of the draws.
_ROUGH = 0.05
# The patterns are fitted to the same readings that they then fill, so they overfit a little. The
# field without them keeps a part in the result, and all of it at a station that has no readings.
_PATTERNS_SHARE = 0.7
_READINGS_A_PATTERN = 2


class Estimate(NamedTuple):
    """A fitted field: its share of each station, its mean in the gaps, and variances."""

    share: Tensor
    conditional: Conditional
    mean: Tensor
    variance: Tensor


def estimate(laplacian: Laplacian, known: Tensor, is_missing: Tensor, tol: float) -> list[Estimate]:
    """Fit a field with the constant as its only pattern and then, if they pay, one with more."""
    rounds = _Rounds(laplacian, known, is_missing)
    gaps, whole = rounds.gaps, torch.ones_like(known[..., :1])
    space = whittle.make_space(laplacian, whole[:, 0])
    guess = Conditional(whittle.first_guess(space, known.shape[-1]), gaps)
    start = guess.fill(known, known.new_zeros(len(gaps.cells)), 0, 0.01)
    field, drawn = rounds.settle(space, gaps.put(start, known).expand(-1, rounds.draws, -1))
    plain = Estimate(whole, *rounds.conclude(field, drawn, start, tol))

    expected = to_frequencies(gaps.put(plain.mean, known))
    richer = whittle.add_patterns(field, expected, to_frequencies(drawn))
    del expected
    if richer is space:
        return [plain]
    field, drawn = rounds.settle(richer, drawn)
    readings = (~is_missing).sum(2, keepdim=True).to(known.dtype)
    share = _PATTERNS_SHARE * readings / (readings + _READINGS_A_PATTERN * richer.patterns.shape[1])
    return [
        plain._replace(share=1 - share),
        Estimate(share, *rounds.conclude(field, drawn, plain.mean, tol)),
    ]


class _Rounds:
    def __init__(self, laplacian: Laplacian, known: Tensor, is_missing: Tensor) -> None:
        self._known, self._is_missing, self._count = known, is_missing, 0
        self.draws = max(1, min(_MOST_DRAWS, _DRAWN_CELLS // known.numel()))
        copies = is_missing.expand(-1, self.draws, -1)
        self.gaps = Gaps(is_missing)
        self._drawn_gaps = self.gaps if self.draws == 1 else Gaps(copies)
        self._noise = Noise.draw(laplacian, known.expand_as(copies))

    def settle(self, space: Space, drawn: Tensor) -> tuple[Field, Tensor]:
        """Go on from some draws, and return the fitted field with draws from it."""
        # A round closes about the known share of the distance to the limit. Nesterov's momentum
        # raises that to its root.
        speed = math.sqrt(1 - len(self.gaps.cells) / self._known.numel())
        gaps, last = self._drawn_gaps, None
        for number in range(1, _MOST_ROUNDS + 1):
            self._count += 1
            current_task().reach(self._count / (self._count + 6))
            field = fitted = whittle.fit(space, to_frequencies(drawn))[0]
            is_last = number == _MOST_ROUNDS
            if last is not None:
                change = (fitted.spectrum() / last.spectrum()).log().square().mean().sqrt()
                is_last |= float(change) < _SETTLED * speed**2
                field = fitted if is_last else fitted.beyond(last, (1 - speed) / (1 + speed))
            conditional, noise, last = Conditional(field, gaps), field.colour(self._noise), fitted
            filled = conditional.fill(
                self._known, gaps.take(drawn), _ROUGH, 0 if is_last else 0.2, noise
            )
            drawn = gaps.put(filled, self._known)
            if is_last:
                break
        return field, drawn

    def conclude(
        self, field: Field, drawn: Tensor, start: Tensor, tol: float
    ) -> tuple[Conditional, Tensor, Tensor]:
        """Return the distribution in the gaps, its mean, and an array of variances."""
        gaps, is_missing = self.gaps, self._is_missing
        conditional = Conditional(field, gaps)
        mean = conditional.fill(self._known, start, tol)
        squares = gaps.take((drawn - gaps.put(mean, self._known)).square_().mean(1))
        variance = gaps.put(uncertainty.gap_variance(conditional, is_missing, squares, self.draws))
        return (
            conditional,
            mean,
            variance.mul_(uncertainty.station_factors(field, drawn, is_missing)),
        )
