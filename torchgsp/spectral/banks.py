"""Wavelet filter banks, as functions of ``u = λ / lmax``.

Each maps ``u`` of shape ``(..., 1)`` and ``J`` scales, in units of ``1 / lmax``, to
``(..., J + 1)``: the scaling function, then the wavelets from coarse to fine.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.checks import HOST

_RIGHT_ANGLE = math.pi / 2
# The SGWT toolbox's lower end of the wavelets' range, over lmax.
_LOWEST = 1 / 20


class Design(NamedTuple):
    """A bank. Without ``scales``, its filters are not dilations, and only their number counts."""

    gains: Callable[[Tensor, Tensor], Tensor]
    scales: Callable[[int], Tensor] | None = None
    is_pair: bool = False
    fewest: int = 1


def _logarithmic(count: int) -> Tensor:
    return torch.logspace(math.log10(2 / _LOWEST), 0, count, dtype=torch.float64, device=HOST)


def _dyadic(finest: float) -> Callable[[int], Tensor]:
    return lambda count: (
        finest * torch.logspace(count - 1, 0, count, 2, dtype=torch.float64, device=HOST)
    )


def _abspline(u: Tensor, scales: Tensor) -> Tensor:
    """Hammond, Vandergheynst and Gribonval: x², then a cubic, then 4/x²."""
    x = u * scales
    cubic = ((x - 6) * x + 11) * x - 5
    wavelets = torch.where(x < 1, x**2, torch.where(x < 2, cubic, 4 / x.clamp(min=2) ** 2))
    peak = 1 + 2 / (3 * math.sqrt(3))
    return torch.cat([peak * torch.exp(-((u / (0.6 * _LOWEST)) ** 4)), wavelets], -1)


def _mexican_hat(u: Tensor, scales: Tensor) -> Tensor:
    x = u * scales
    return torch.cat(
        [1.2 / math.e * torch.exp(-((u / (0.4 * _LOWEST)) ** 4)), x * torch.exp(-x)], -1
    )


def _octaves(
    crossover: Callable[[Tensor], tuple[Tensor, Tensor]], start: float
) -> Callable[[Tensor, Tensor], Tensor]:
    """Wavelets that rise from ``start`` to twice that, while the one before them falls."""

    def gains(u: Tensor, scales: Tensor) -> Tensor:
        x = u * scales / start
        falling, rising = crossover((x - 1).clamp(0, 1))
        return torch.cat([falling[..., :1], rising * crossover((x / 2 - 1).clamp(0, 1))[0]], -1)

    return gains


def _meyer_crossover(t: Tensor) -> tuple[Tensor, Tensor]:
    angle = _RIGHT_ANGLE * t**4 * (35 + t * (-84 + t * (70 - 20 * t)))
    return angle.cos(), angle.sin()


def _simple_crossover(t: Tensor) -> tuple[Tensor, Tensor]:
    rising = (_RIGHT_ANGLE * t).sin() ** 2
    # sqrt(1 - rising²), with a finite slope where it vanishes.
    return (_RIGHT_ANGLE * t).cos() * (1 + rising).sqrt(), rising


def _offsets(u: Tensor, scales: Tensor, intervals: int) -> Tensor:
    """The distance from ``u`` to each of ``J + 1`` centres, that many intervals to the range."""
    return u * intervals - torch.arange(scales.shape[-1] + 1, device=u.device)


def _itersine(u: Tensor, scales: Tensor) -> Tensor:
    offsets = _offsets(u, scales, scales.shape[-1]).clamp(-1, 1)
    return (_RIGHT_ANGLE * (_RIGHT_ANGLE * offsets).cos() ** 2).sin()


def _half_cosine(u: Tensor, scales: Tensor) -> Tensor:
    """Shuman, Wiesmeyr, Holighaus and Vandergheynst: Hann windows, three intervals wide."""
    offsets = (_offsets(u, scales, scales.shape[-1] - 1) + 0.5) / 1.5
    return (_RIGHT_ANGLE * offsets.clamp(-1, 1)).cos() ** 2


def _pair(turn: Callable[[Tensor], Tensor]) -> Design:
    """A tight pair is the cosine and sine of an angle that ``turn`` takes from 0 to a right one."""

    def gains(u: Tensor, scales: Tensor) -> Tensor:
        angle = _RIGHT_ANGLE * turn(u)
        return torch.cat([angle.cos(), angle.sin()], -1)

    return Design(gains, is_pair=True)


def _held(u: Tensor) -> Tensor:
    t = (3 * u - 1).clamp(0, 1)
    return t**2 * (3 - 2 * t)


DESIGNS = {
    "abspline": Design(_abspline, _logarithmic),
    "mexican_hat": Design(_mexican_hat, _logarithmic),
    "meyer": Design(_octaves(_meyer_crossover, 2 / 3), _dyadic(4 / 3)),
    "simple_tight": Design(_octaves(_simple_crossover, 1 / 4), _dyadic(1 / 2)),
    "itersine": Design(_itersine),
    "half_cosine": Design(_half_cosine, fewest=2),
    "held": _pair(_held),
    "papadakis": _pair(lambda u: (4 * u - 1.5).clamp(0, 1)),
    "regular": _pair(lambda u: (1 - (_RIGHT_ANGLE * (math.pi * u).cos()).sin()) / 2),
    "simoncelli": _pair(lambda u: (3 * u).clamp(1, 2).log2()),
}
