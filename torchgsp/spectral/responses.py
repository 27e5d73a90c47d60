"""Ready-made responses for :func:`spectral_filter`.

A parameter is a number or a tensor that may need a gradient; a vector makes a bank. With
``relative=True`` in the filter, they equal PyGSP's filters of the same names.
"""

import math

import torch
from torch import Tensor

from torchgsp.checks import ArrayLike
from torchgsp.spectral.sampling import Formula, Response

__all__ = ["exponential_window", "heat", "rectangular", "ssl", "wave"]


def heat(time: ArrayLike) -> Response:
    """Diffusion: ``exp(-time * λ)``.

    Example:
        >>> heat([0.0, 1.0])(torch.tensor([2.0])).float()
        tensor([[1.0000, 0.1353]])
    """
    return Formula(lambda lam, time: torch.exp(-time * lam), time=time)


def wave(time: ArrayLike, speed: ArrayLike = 1.0) -> Response:
    """Wave propagation: ``cos(time * arccos(1 - speed² λ / 2))``, for ``speed² λ ≤ 4``.

    Example:
        >>> wave(2)(torch.tensor([0.0, 2.0])).float()
        tensor([ 1., -1.])
    """

    def formula(lam: Tensor, time: Tensor, speed: Tensor) -> Tensor:
        sine = speed * lam.clamp(min=1e-300).sqrt() / 2
        if (sine.abs() > 1).any():
            raise ValueError("the wave is unstable: speed must be at most 2 / sqrt(lmax)")
        return torch.cos(2 * time * sine.asin())

    return Formula(formula, time=time, speed=speed)


def ssl(alpha: ArrayLike) -> Response:
    """The Wiener filter of Girault et al., Eq. (7): ``1 / (1 + α ω²)``, where ``ω² = λ``.

    On the normalised Laplacian it is :func:`ssl_filter` with ``sigma=0.5``.

    Example:
        >>> ssl(3.0)(torch.tensor([0.0, 1.0])).float()
        tensor([1.0000, 0.2500])
    """
    return Formula(lambda lam, alpha: 1 / (1 + alpha * lam), alpha=alpha)


def rectangular(low: ArrayLike = -math.inf, high: ArrayLike = math.inf) -> Response:
    """1 from ``low`` to ``high``, and 0 elsewhere. It needs an ``order``, best with ``jackson``.

    Example:
        >>> rectangular(high=1.0)(torch.tensor([0.5, 1.5])).float()
        tensor([1., 0.])
    """
    return Formula(
        lambda lam, low, high: ((low <= lam) & (lam <= high)).to(lam), low=low, high=high
    )


def exponential_window(
    low: ArrayLike = -math.inf,
    high: ArrayLike = math.inf,
    slope: ArrayLike = 1.0,
    width: ArrayLike = 1.0,
) -> Response:
    """A smooth band, whose edges pass ½ at ``low`` and ``high`` and take ``width`` to rise.

    An edge is ``e(t) / (e(t) + e(1 - t))``, with ``e(t) = exp(-slope / t)`` and ``t`` from 0 to 1.

    Example:
        >>> exponential_window(high=1.0)(torch.tensor([0.0, 1.0, 2.0])).float()
        tensor([1.0000, 0.5000, 0.0000])
    """

    def formula(lam: Tensor, low: Tensor, high: Tensor, slope: Tensor, width: Tensor) -> Tensor:
        def edge(distance: Tensor) -> Tensor:
            t = (0.5 + distance.minimum(width).maximum(-width) / width).clamp(1e-9, 1 - 1e-9)
            return torch.sigmoid(slope * (1 / (1 - t) - 1 / t))

        return edge(lam - low) * edge(high - lam)

    return Formula(formula, low=low, high=high, slope=slope, width=width)
