"""Chebyshev series on [0, 1]. Arrays are ``(graphs or 1, nodes or degrees, J)``."""

import functools
import math

import torch
from torch import Tensor

from torchgsp import checks

MAX_CHOSEN_ORDER = 8192
MAX_ORDER = 1_000_000
# Four nodes a degree keep aliasing well below the truncation error.
OVERSAMPLING = 4
GRIDS = (2048, 8192, OVERSAMPLING * MAX_CHOSEN_ORDER)
# Up to this many nodes, one dense product is quicker than the steps of a Fourier transform.
_DENSE_NODES = 256


def _steps(count: int, device: torch.device) -> Tensor:
    return torch.arange(count, dtype=torch.float64, device=device)


def _angles(count: int, device: torch.device) -> Tensor:
    return (_steps(count, device) + 0.5) * (math.pi / count)


def nodes(count: int, device: torch.device) -> Tensor:
    """Return the Chebyshev nodes on [0, 1], falling."""
    return (_angles(count, device) / 2).cos() ** 2


@functools.lru_cache(16)
@torch.inference_mode(False)
def _dense_transforms(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the matrices that take rows of samples to coefficients, and back."""
    cosines = _steps(count, device).outer(_angles(count, device)).cos()
    return torch.cat([cosines[:1], 2 * cosines[1:]]).T / count, cosines


def _half_step(degrees: int, count: int, device: torch.device) -> Tensor:
    angles = _steps(degrees, device) * (0.5 * math.pi / count)
    return torch.complex(angles.cos(), angles.sin())[:, None]


def interpolate(samples: Tensor) -> Tensor:
    """Return the coefficients of the polynomial through ``samples``: a cosine transform."""
    count, device = samples.shape[1], samples.device
    if count <= _DENSE_NODES:
        return (samples.double().mT.contiguous() @ _dense_transforms(count, device)[0]).mT
    spectrum = torch.fft.rfft(torch.cat([samples, samples.flip(1)], 1).double(), dim=1)[:, :count]
    doubled: Tensor = (spectrum * _half_step(count, count, device).conj()).real / count
    return torch.cat([doubled[:, :1] / 2, doubled[:, 1:]], 1)


def sample(coefficients: Tensor, count: int) -> Tensor:
    """Return polynomials' values at ``nodes(count)``; ``count`` must exceed their degree."""
    degrees, device = coefficients.shape[1], coefficients.device
    if count <= _DENSE_NODES:
        return (coefficients.mT.contiguous() @ _dense_transforms(count, device)[1][:degrees]).mT
    spectrum = coefficients * _half_step(degrees, count, device)
    values: Tensor = count * torch.fft.irfft(spectrum, 2 * count, dim=1)[:, :count]
    return values + coefficients[:, :1] / 2


def evaluate(coefficients: Tensor, points: Tensor) -> Tensor:
    """Return polynomials' values at any ``(M,)`` points."""
    angles = 2 * torch.atan2((1 - points).sqrt(), points.sqrt())
    return angles.outer(_steps(coefficients.shape[1], points.device)).cos() @ coefficients


def require_order(order: int | None) -> int | None:
    """Check a user's degree."""
    if order is not None and checks.require_count(order, "order", 0) > MAX_ORDER:
        raise ValueError(f"order may be {MAX_ORDER:,} at most, not {order:,}")
    return None if order is None else int(order)


def truncate(samples: Tensor, tol: float) -> Tensor | None:
    """Cut each graph's series where its error is within ``tol`` of the bank's largest value.

    Return ``None`` if that takes more samples.
    """
    coefficients, most = interpolate(samples), samples.shape[1] // OVERSAMPLING
    exact, series = samples.detach(), coefficients.detach()
    allowed, sizes = tol * exact.abs().amax((1, 2)), series.abs()
    degrees = torch.arange(most + 1, device=samples.device)

    def fits(rows: Tensor, orders: Tensor) -> Tensor:
        kept = series[rows, : most + 1] * (degrees <= orders[:, None])[..., None]
        return (sample(kept, exact.shape[1]) - exact[rows]).abs().amax((1, 2)) <= allowed[rows]

    # The error is at most the sum of the terms that are left out, and over 2/3 of the largest.
    tails = sizes.flip(1).cumsum(1).amax(2)
    high = ((tails > allowed[:, None]).sum(1) - 1).clamp(min=0)
    low = ((sizes[:, : most + 1].amax(2) > 1.5 * allowed[:, None]) * degrees).amax(1)
    rows, high = (high > most).nonzero()[:, 0], high.clamp(max=most)
    if len(rows) and not fits(rows, high[rows]).all():
        return None
    while len(rows := (low < high).nonzero()[:, 0]):
        middle = (low[rows] + high[rows]) // 2
        is_enough = fits(rows, middle)
        low[rows] = torch.where(is_enough, low[rows], middle + 1)
        high[rows] = torch.where(is_enough, middle, high[rows])
    length = int(high.max()) + 1
    return coefficients[:, :length] * (degrees[:length] <= high[:, None])[..., None]


def damp(coefficients: Tensor) -> Tensor:
    """Apply Jackson's factors, which remove the ringing around jumps."""
    count = coefficients.shape[1] + 1
    k, angle = _steps(count - 1, coefficients.device)[:, None], math.pi / count
    factors = ((count - k) * (k * angle).cos() + (k * angle).sin() / math.tan(angle)) / count
    return coefficients * factors


def steepness(coefficients: Tensor) -> float:
    """Return the largest slope of a bank on [-1, 1], over its largest value."""
    count = 1 << (2 * coefficients.shape[1] - 1).bit_length()
    values = sample(coefficients.detach(), count)
    slopes = values.diff(dim=1) / (2 * nodes(count, values.device).diff()[:, None])
    return float((slopes.abs().amax((1, 2)) / values.abs().amax((1, 2))).nan_to_num().max())
