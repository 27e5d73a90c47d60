"""From a bank of responses to polynomials that are within a tolerance of them, on the host."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.checks import HOST
from torchgsp.linalg import ConvergenceError
from torchgsp.spectral import approximation
from torchgsp.spectral.approximation import GRIDS, MAX_CHOSEN_ORDER, OVERSAMPLING, nodes

Sampler = Callable[[Tensor, Tensor], Tensor]
"""Maps the ``(graphs,)`` tops of spectra and ``(M,)`` fractions of them to ``(graphs, M, J)``."""

# Keeps the arrays of a large batch in cache.
_SAMPLES_AT_ONCE = 1 << 18
_FINEST_SEARCH = 1 << 20
# Between the nodes, an error is up to this much larger than on them.
_BETWEEN_NODES = 1.1
_HIGHER_ORDERS = (*(2**power - 1 for power in range(14, 20)), approximation.MAX_ORDER - 1)
with torch.inference_mode(False):
    _HALVINGS = 0.5 ** torch.arange(34, dtype=torch.float64, device=HOST)
    # Every graph has the eigenvalue 0, and its symmetric parts give it whole numbers and halves.
    _COMMON_EIGENVALUES = torch.cat([torch.arange(49, device=HOST) / 2, _HALVINGS[2:21]])
    _NUDGES = 1 + torch.tensor([[-(2**-52)], [0], [2**-52]], dtype=torch.float64, device=HOST)


class Bank(NamedTuple):
    """Responses to be fitted.

    Attributes:
        gains: Their values, which are finite.
        probe: The same without any check, since a formula may be 0 / 0 at a single point.
        landmarks: Where else they may have a feature that is narrow enough to hide between nodes.
        remedy: What to do if no polynomial will serve.
    """

    gains: Sampler
    probe: Sampler
    landmarks: Tensor
    remedy: str


def fit(
    bank: Bank, bounds: Tensor, relative: bool, order: int | None, tol: float
) -> tuple[Tensor, Tensor]:
    """Interpolate at ``order + 1`` nodes, as PyGSP does, or else meet ``tol`` by truncation.

    Each graph's spectrum runs up to its bound or, if ``relative``, to 1; without edges, to 0.

    Returns:
        The coefficients, and the points in the spectra from which they were found.
    """
    if not relative:
        return _fit(bank, bounds.to(HOST), order, tol)
    tops, rows = (bounds > 0).to(HOST, torch.float64).unique(return_inverse=True)
    coefficients, points = _fit(bank, tops, order, tol)
    return coefficients if len(tops) == 1 else coefficients[rows], points


def _fit(bank: Bank, tops: Tensor, order: int | None, tol: float) -> tuple[Tensor, Tensor]:
    if order is not None:
        points = nodes(order + 1, HOST)
        return approximation.interpolate(bank.gains(tops, points)), tops.detach().outer(points)
    # The widest spectrum holds the others, so only there can a feature be missed.
    top = tops if len(tops) == 1 else tops.detach().amax(0, keepdim=True)
    coefficients, points = _fit_one(bank, top, tol)
    if len(tops) > 1:
        coefficients = _fit_each(bank, tops, tol, coefficients.shape[1])
    return coefficients, top.detach().outer(points)


def _fit_one(bank: Bank, top: Tensor, tol: float) -> tuple[Tensor, Tensor]:
    for count in GRIDS:
        points = nodes(count, HOST)
        samples = bank.gains(top, points)
        peak, probes = float(samples.detach().abs().max()), _probes(bank, top.detach())
        if peak == 0 and not samples.requires_grad:
            probes = _with_largest(bank, top, probes)
        coefficients = approximation.truncate(samples, tol)
        if coefficients is not None and probes.agree(coefficients, _BETWEEN_NODES * tol * peak):
            return coefficients, torch.cat([points, probes.points])
    raise _failure(bank, top.detach(), samples.detach(), probes, tol)


def _fit_each(bank: Bank, tops: Tensor, tol: float, terms: int) -> Tensor:
    """Give each graph its own series, from few nodes: it needs about ``terms`` at most."""
    least = max(OVERSAMPLING * (terms + 1), min(GRIDS[0], _SAMPLES_AT_ONCE // len(tops)))
    count, parts = -(-least // 64) * 64, []
    for part in tops.split(max(1, _SAMPLES_AT_ONCE // count)):
        for size in count, 2 * count, *(size for size in GRIDS if size > 2 * count):
            series = approximation.truncate(bank.gains(part, nodes(size, HOST)), tol)
            if series is not None:
                parts.append(series)
                break
        else:
            parts += [_fit_one(bank, top, tol)[0] for top in part.split(1)]
    length = max(part.shape[1] for part in parts)
    padded = [torch.nn.functional.pad(part, (0, 0, 0, length - part.shape[1])) for part in parts]
    return torch.cat(padded)


class _Probes(NamedTuple):
    """A bank's ``(1, M, J)`` gains at points that are not nodes. NaN stands for unknown."""

    points: Tensor
    gains: Tensor

    def agree(self, coefficients: Tensor, allowed: float) -> bool:
        size = max(1, _SAMPLES_AT_ONCE // coefficients.shape[1])
        return not any(
            ((approximation.evaluate(coefficients.detach(), points) - gains).abs() > allowed).any()
            for points, gains in zip(
                self.points.split(size), self.gains.split(size, 1), strict=True
            )
        )


@torch.no_grad()
def _probes(bank: Bank, top: Tensor) -> _Probes:
    landmarks = (bank.landmarks / top * _NUDGES).flatten()
    points = torch.cat([_COMMON_EIGENVALUES / top, landmarks, _HALVINGS])
    points = points[(points >= 0) & (points <= 1)]
    return _Probes(points, bank.probe(top, points))


@torch.no_grad()
def _with_largest(bank: Bank, top: Tensor, probes: _Probes) -> _Probes:
    """Look much harder before believing that a response is zero everywhere."""
    if top == 0:
        return probes
    points = nodes(_FINEST_SEARCH, HOST)
    gains = torch.cat([bank.probe(top, part) for part in points.split(GRIDS[-1])], 1)
    best = gains.nan_to_num().abs().amax(2).argmax(1)
    return _Probes(
        torch.cat([probes.points, points[best]]), torch.cat([probes.gains, gains[:, best]], 1)
    )


@torch.no_grad()
def _failure(
    bank: Bank, top: Tensor, samples: Tensor, probes: _Probes, tol: float
) -> ConvergenceError:
    """Say by how much the highest degree misses, and name only remedies that would work."""
    series = approximation.interpolate(samples)[:, : MAX_CHOSEN_ORDER + 1]
    errors = (approximation.sample(series, samples.shape[1]) - samples).abs()
    beside = (approximation.evaluate(series, probes.points) - probes.gains).abs().nan_to_num()
    peak = max(float(samples.abs().max()), float(probes.gains.nan_to_num().abs().max()))
    miss, remedies = max(float(errors.max()), float(beside.max())) / peak, [bank.remedy]
    if miss < 0.05:
        remedies.insert(0, f"loosen the tolerance to tol={2 * miss:.1e}")
    # At a jump, the error is large but local, and not at an end, where a steep response has it.
    if errors[:, 64:-64].max() > 0.2 * peak and errors.norm() < 0.1 * samples.norm():
        remedies.insert(0, "give an order, with jackson=True, which blurs the jump")
    elif order := _sufficient_order(bank, top, probes, tol * peak):
        remedies.insert(0, f"give order={order}, which costs that many sparse products")
    return ConvergenceError(
        f"a polynomial of degree {MAX_CHOSEN_ORDER} still misses the response by {miss:.1e} of its "
        f"peak, and needed {tol:.1e}; {', or '.join(remedies)}"
    )


def _sufficient_order(bank: Bank, top: Tensor, probes: _Probes, allowed: float) -> int | None:
    def gains(count: int) -> Tensor:
        return torch.cat([bank.gains(top, part) for part in nodes(count, HOST).split(GRIDS[-1])], 1)

    for order in _HIGHER_ORDERS:
        series, count = approximation.interpolate(gains(order + 1)), 2 * (order + 1)
        if (
            probes.agree(series, allowed)
            and (approximation.sample(series, count) - gains(count)).abs().max() <= allowed
        ):
            return order
    return None
