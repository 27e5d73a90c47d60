"""The orthonormal cosine transform (DCT-II) along the last axis, by Makhoul's FFT of that length.

It takes a series to be mirrored at its ends, where the Fourier transform would join them.
"""

import math

import torch
from torch import Tensor


def _twiddles(series: Tensor) -> Tensor:
    steps = series.shape[-1]
    k = torch.arange(steps // 2 + 1, dtype=series.dtype, device=series.device)
    return torch.polar(((1 + (k > 0).to(k)) / steps).sqrt(), k * (-math.pi / (2 * steps)))


def to_frequencies(series: Tensor) -> Tensor:
    """Transform ``(..., T)`` series. Frequency ``k`` makes ``k / 2`` cycles in the ``T`` steps."""
    middle = (series.shape[-1] + 1) // 2
    folded = torch.cat([series[..., ::2], series[..., 1::2].flip(-1)], -1)
    half = torch.fft.rfft(folded).mul_(_twiddles(series))
    return torch.cat([half.real, half.imag[..., 1:middle].flip(-1).neg_()], -1)


def to_series(coefficients: Tensor) -> Tensor:
    """The inverse of :func:`to_frequencies`."""
    steps = coefficients.shape[-1]
    middle = (steps + 1) // 2
    upper = torch.nn.functional.pad(coefficients[..., middle:].flip(-1).neg_(), (1, 0))
    half = torch.complex(coefficients[..., : steps // 2 + 1], upper)
    folded = torch.fft.irfft(half * _twiddles(coefficients).reciprocal(), steps)
    series = torch.empty_like(folded)
    series[..., ::2], series[..., 1::2] = folded[..., :middle], folded[..., middle:].flip(-1)
    return series
