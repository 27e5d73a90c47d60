"""Chebyshev coefficients of responses. Arrays are ``(graphs or 1, nodes or degrees, J)``."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.linalg import ConvergenceError

Sampler = Callable[[int], Tensor]
"""Returns a bank's values at ``nodes(count)``."""

MAX_CHOSEN_ORDER = 8192
MAX_ORDER = 1_000_000
# Four nodes a degree keep aliasing well below the truncation error.
_OVERSAMPLING = 4
_GRIDS = (2048, 8192, _OVERSAMPLING * MAX_CHOSEN_ORDER)


def _steps(count: int, device: torch.device) -> Tensor:
    return torch.arange(count, dtype=torch.float64, device=device)


def nodes(count: int, device: torch.device) -> Tensor:
    """Return the Chebyshev nodes on [0, 1], falling."""
    return ((_steps(count, device) + 0.5) * (math.pi / (2 * count))).cos() ** 2


def _half_step(degrees: int, count: int, device: torch.device) -> Tensor:
    return (_steps(degrees, device) * (0.5j * math.pi / count)).exp()[:, None]


def interpolate(samples: Tensor) -> Tensor:
    """Return the coefficients of the polynomial through ``samples``: a cosine transform."""
    count = samples.shape[1]
    spectrum = torch.fft.rfft(torch.cat([samples, samples.flip(1)], 1).double(), dim=1)[:, :count]
    doubled = (spectrum / _half_step(count, count, samples.device)).real / count
    return torch.cat([doubled[:, :1] / 2, doubled[:, 1:]], 1)


def sample(coefficients: Tensor, count: int) -> Tensor:
    """Return polynomials' values at ``nodes(count)``; ``count`` must exceed their degree."""
    spectrum = coefficients * _half_step(coefficients.shape[1], count, coefficients.device)
    values: Tensor = count * torch.fft.irfft(spectrum, 2 * count, dim=1)[:, :count]
    return values + coefficients[:, :1] / 2


def require_order(order: int | None) -> int | None:
    """Check a user's degree."""
    if order is not None and checks.require_count(order, "order", 0) > MAX_ORDER:
        raise ValueError(f"order may be {MAX_ORDER:,} at most, not {order:,}")
    return None if order is None else int(order)


def fit(sampler: Sampler, order: int | None, tol: float, jackson: bool = False) -> Tensor:
    """Interpolate at ``order + 1`` nodes, as PyGSP does, or else meet ``tol`` by truncation."""
    if order is None and jackson:
        raise ValueError("jackson needs an order: damping trades accuracy for a monotone response")
    if order is None:
        return truncate(sampler, tol, "give an order, with jackson=True if the response jumps")
    coefficients = interpolate(sampler(order + 1))
    return coefficients * _jackson_factors(order, coefficients.device) if jackson else coefficients


def truncate(sampler: Sampler, tol: float, remedy: str, least_count: int = 0) -> Tensor:
    """Cut each graph's series where its error is within ``tol`` of the bank's largest value."""
    for count in [size for size in _GRIDS if size >= least_count] or [least_count]:
        samples = sampler(count)
        coefficients = interpolate(samples)
        degrees = _steps(count, samples.device)[:, None]
        exact, series = samples.detach().double(), coefficients.detach()
        peak = exact.abs().amax((1, 2), keepdim=True)

        high = torch.full_like(peak, count // _OVERSAMPLING)
        error = _largest_error(exact, series * (degrees <= high))
        if (error > tol * peak).any():
            continue
        low = torch.zeros_like(high)
        for _ in range((count // _OVERSAMPLING).bit_length()):
            middle = ((low + high) / 2).floor()
            fits = _largest_error(exact, series * (degrees <= middle)) <= tol * peak
            low, high = torch.where(fits, low, middle + 1), torch.where(fits, middle, high)
        return (coefficients * (degrees <= high))[:, : int(high.max()) + 1]
    raise ConvergenceError(
        f"a polynomial of degree {count // _OVERSAMPLING} still misses the response by "
        f"{float((error / peak).nan_to_num().max()):.1e} of its peak, and needed {tol:.1e}; "
        f"loosen the tolerance, or {remedy}"
    )


def _largest_error(samples: Tensor, coefficients: Tensor) -> Tensor:
    return (sample(coefficients, samples.shape[1]) - samples).abs().amax((1, 2), keepdim=True)


def _jackson_factors(order: int, device: torch.device) -> Tensor:
    k, angle = _steps(order + 1, device)[:, None], math.pi / (order + 2)
    return ((order + 2 - k) * (k * angle).cos() + (k * angle).sin() / math.tan(angle)) / (order + 2)
