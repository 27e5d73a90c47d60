"""Ready-made responses for :func:`spectral_filter`.

A parameter is a number or a tensor that may need a gradient; a vector makes a bank. With
``relative=True`` in the filter, they equal PyGSP's filters of the same names.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.spectral.filtering import Response

__all__ = ["exponential_window", "heat", "rectangular", "ssl", "wave"]


def _response(formula: Callable[..., Tensor], **parameters: ArrayLike) -> Response:
    def response(eigenvalues: Tensor) -> Tensor:
        # Converted on each call, so that the response follows an optimiser's updates.
        device = eigenvalues.device
        values = [checks.as_parameter(value, name, device) for name, value in parameters.items()]
        is_bank = any(value.ndim for value in values)
        return formula((eigenvalues[:, None] if is_bank else eigenvalues).double(), *values)

    return response


def heat(time: ArrayLike) -> Response:
    """Diffusion: ``exp(-time * λ)``.

    Example:
        >>> heat([0.0, 1.0])(torch.tensor([2.0])).float()
        tensor([[1.0000, 0.1353]])
    """
    return _response(lambda lam, time: torch.exp(-time * lam), time=time)


def wave(time: ArrayLike, speed: ArrayLike = 1.0) -> Response:
    """Wave propagation: ``cos(time * arccos(1 - speed² λ / 2))``, for ``speed² λ ≤ 4``."""

    def formula(lam: Tensor, time: Tensor, speed: Tensor) -> Tensor:
        sine = speed * lam.clamp(min=1e-300).sqrt() / 2
        if (sine.abs() > 1).any():
            raise ValueError("the wave is unstable: speed must be at most 2 / sqrt(lmax)")
        return torch.cos(2 * time * sine.asin())

    return _response(formula, time=time, speed=speed)


def ssl(alpha: ArrayLike) -> Response:
    """The Wiener filter of Girault et al., Eq. (7): ``1 / (1 + α ω²)``, where ``ω² = λ``.

    On the normalised Laplacian it is :func:`ssl_filter` with ``sigma=0.5``.
    """
    return _response(lambda lam, alpha: 1 / (1 + alpha * lam), alpha=alpha)


def rectangular(low: ArrayLike = -math.inf, high: ArrayLike = math.inf) -> Response:
    """1 from ``low`` to ``high``, and 0 elsewhere. It needs an ``order``, best with ``jackson``."""
    return _response(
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
    """

    def formula(lam: Tensor, low: Tensor, high: Tensor, slope: Tensor, width: Tensor) -> Tensor:
        def edge(distance: Tensor) -> Tensor:
            t = (0.5 + distance.clamp(-width, width) / width).clamp(1e-9, 1 - 1e-9)
            return torch.sigmoid(slope * (1 / (1 - t) - 1 / t))

        return edge(lam - low) * edge(high - lam)

    return _response(formula, low=low, high=high, slope=slope, width=width)
