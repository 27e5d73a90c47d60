"""Any function of the Laplacian, applied without its eigenvectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import HOST, ArrayLike
from torchgsp.engine import Structure, working_dtype
from torchgsp.graph import LAPLACIANS, Graph, as_signal, operation_on, structure_of
from torchgsp.spectral import approximation, fitting, sampling
from torchgsp.spectral.plans import Polynomials, Request, find_plan
from torchgsp.spectral.sampling import Formula, Response, sample_response

__all__ = ["Response", "chebyshev_filter", "sample_response", "spectral_filter", "wiener_denoise"]

_EXACT_REMEDY = (
    "apply it exactly, with b = fourier_basis(graph) and "
    "b.inverse(response(b.eigenvalues) * b.transform(x))"
)
# In float32, the rest of the tolerance is left for rounding.
_TRUNCATION_SHARE = {torch.float32: 0.75, torch.float64: 1.0}


@operation_on("x", response="response")
def spectral_filter(
    graph: Graph,
    x: ArrayLike,
    response: Response | Sequence[Response],
    laplacian: str = "combinatorial",
    order: int | None = None,
    *,
    tol: float = 1e-5,
    jackson: bool = False,
    lmax: ArrayLike | None = None,
    relative: bool = False,
) -> Tensor:
    """Return ``response(L) @ x``, by ``order`` sparse products for a whole bank.

    The result has first and second derivatives in ``x``, in whatever the response closes over, and
    in the edge weights.

    Args:
        graph: The graph.
        x: The signal, ``(N, ...)``.
        response: A function written in torch, from a vector of eigenvalues to their gains. A bank
            is a list of them, or one that returns ``(M, J)``; it adds a last axis to the result.
        laplacian: ``"combinatorial"``, ``"normalized"`` or ``"random_walk"``.
        order: The degree of the Chebyshev polynomial, or ``None`` to choose it from ``tol``.
        tol: The largest error of the response, over its peak, if ``order`` is ``None``.
        jackson: Whether to damp the ringing around jumps. It needs an ``order``.
        lmax: An upper bound on the spectrum, instead of :meth:`Graph.lmax`.
        relative: Whether the response takes ``λ / lmax``, as PyGSP's do, instead of ``λ``.

    Example:
        >>> edge = Graph.from_edges([[0], [1]])
        >>> spectral_filter(edge, [1, 0], lambda lam: torch.exp(-lam))
        tensor([0.5677, 0.4323])
    """
    x = as_signal(graph, x, "x")
    return _filter(graph, x, "x", response, None, laplacian, order, tol, jackson, lmax, relative)


def _filter(
    graph: Graph,
    x: Tensor,
    name: str,
    response: Response | Sequence[Response],
    variance: Tensor | None,
    /,
    laplacian: str = "combinatorial",
    order: int | None = None,
    tol: float = 1e-5,
    jackson: bool = False,
    lmax: ArrayLike | None = None,
    relative: bool = False,
) -> Tensor:
    checks.require_choice(laplacian, "laplacian", LAPLACIANS)
    order, tol = approximation.require_order(order), checks.require_fraction(tol, "tol")
    if order is None and jackson:
        raise ValueError("jackson needs an order: damping trades accuracy for a monotone response")
    members, dtype = sampling.members_of(response), working_dtype(x.dtype)
    formulas = [member for member in members if isinstance(member, Formula)]
    is_known = len(formulas) == len(members)
    gains = _Gains(structure_of(graph), response, torch.float64 if is_known else dtype, variance)

    def design(bounds: Tensor) -> Polynomials:
        landmarks = torch.cat(
            [torch.empty(0, device=HOST), *(formula.landmarks() for formula in formulas)]
        )
        bank = fitting.Bank(gains.checked, gains.unchecked, landmarks, _EXACT_REMEDY)
        series, points = fitting.fit(bank, bounds, relative, order, tol * _TRUNCATION_SHARE[dtype])
        series = approximation.damp(series) if jackson else series
        # A response that is zero at these points may have been judged from many more.
        seen = None if is_known or not series.any() else gains.arguments(points)
        return Polynomials(
            series.to(graph.device), tol if order is None else None, gains.shape, seen
        )

    kinds = sampling.is_list(response), variance is None, *map(sampling.kind_of, members)
    parameters = [value for formula in formulas for value in formula.parameters().values()]
    parameters += [] if variance is None else [variance]
    key = kinds, order, tol, bool(jackson), bool(relative), dtype
    request = Request(laplacian, lmax, design, key, parameters, None if is_known else gains.raw)
    return find_plan(graph, request, **{name: x}).analyse(x)


@dataclass
class _Gains:
    """Samples a response on the graph's device for the host, or a Wiener filter from its power."""

    structure: Structure
    response: Response | Sequence[Response]
    dtype: torch.dtype
    variance: Tensor | None
    shape: tuple[int, ...] = ()

    def arguments(self, points: Tensor) -> Tensor:
        return self.structure.argument(points.to(self.structure.device)).flatten().to(self.dtype)

    def raw(self, eigenvalues: Tensor) -> Tensor:
        name = "response" if self.variance is None else "power"
        return sampling.respond(self.response, eigenvalues, name)

    def _from_raw(self, values: Tensor) -> Tensor:
        if self.variance is None:
            return values
        power = values.clamp(max=torch.finfo(torch.float64).max / 4)
        return power / (power + self.variance)

    def unchecked(self, tops: Tensor, points: Tensor) -> Tensor:
        values = self.raw(self.arguments(tops.outer(points))).double()
        return self._from_raw(values).to(HOST).reshape(len(tops), len(points), -1)

    def checked(self, tops: Tensor, points: Tensor) -> Tensor:
        eigenvalues = self.arguments(tops.outer(points))
        values = self.raw(eigenvalues).double()
        if self.variance is None:
            holds, name, rule = values.isfinite(), "response", "must be finite"
        else:
            holds, name, rule = values >= 0, "power", "must not be negative or NaN"
        sampling.require_all(holds, values, eigenvalues, name, rule)
        self.shape = tuple(values.shape[1:])
        gains = self.structure.parameter(self._from_raw(values), "the response")
        return gains.to(HOST).reshape(len(tops), len(points), -1)


@operation_on("x")
def chebyshev_filter(
    graph: Graph,
    x: ArrayLike,
    coefficients: ArrayLike,
    laplacian: str = "combinatorial",
    *,
    lmax: ArrayLike | None = None,
) -> Tensor:
    """Return ``sum(coefficients[k] * T_k(2 L / lmax - I) @ x)``.

    ``coefficients`` is ``(order + 1,)``, or ``(order + 1, J)`` for a bank. The rest is as in
    :func:`spectral_filter`.

    Example:
        >>> chebyshev_filter(Graph.from_edges([[0], [1]]), [1, 0], [0.5, -0.5], lmax=2)
        tensor([0.5000, 0.5000])
    """
    x = as_signal(graph, x, "x")
    checks.require_choice(laplacian, "laplacian", LAPLACIANS)
    given = checks.as_given(coefficients, "coefficients")
    if given.ndim not in (1, 2) or given.numel() == 0:
        raise ValueError(
            f"coefficients must have shape (order + 1,) or (order + 1, J), not {tuple(given.shape)}"
        )
    finite = {"x": x, "coefficients": given} if given.device == x.device else {"x": x}

    def design(bounds: Tensor) -> Polynomials:
        if "coefficients" not in finite:
            checks.require_between(given, "coefficients")
        series = structure_of(graph).parameter(
            given.to(graph.device, torch.float64, copy=True), "coefficients"
        )
        return Polynomials(series.reshape(1, len(given), -1), None, given.shape[1:])

    return find_plan(graph, Request(laplacian, lmax, design, None, [given]), **finite).analyse(x)


@operation_on("y", response="power")
def wiener_denoise(
    graph: Graph, y: ArrayLike, power: Response, noise_variance: ArrayLike, **options: Any
) -> Tensor:
    """Remove white noise with the least mean squared error: the gain is ``S / (S + variance)``.

    Args:
        graph: The graph.
        y: The noisy signal, ``(N, ...)``.
        power: The clean signal's power spectrum ``S(λ)``.
        noise_variance: The variance of the noise on each node.
        options: Those of :func:`spectral_filter`.

    Example:
        >>> edge = Graph.from_edges([[0], [1]])
        >>> wiener_denoise(edge, [1, 0], lambda lam: 1 / lam, noise_variance=1.0)
        tensor([0.6667, 0.3333])
    """
    y = as_signal(graph, y, "y")
    variance = checks.as_number(noise_variance, "noise_variance", graph.device)
    checks.require_positive(variance, "noise_variance")
    return _filter(graph, y, "y", power, variance, **options)
