"""Any function of the Laplacian, applied without its eigenvectors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import without_autocast, working_dtype
from torchgsp.graph import (
    LAPLACIANS,
    Adjacency,
    Graph,
    adjacency_of,
    as_columns,
    as_signal,
    operation,
    spectrum,
    structure_of,
)
from torchgsp.linalg import SymmetricMatrix, analyse
from torchgsp.spectral import approximation

Response = Callable[[Tensor], Tensor]
"""Maps ``(M,)`` eigenvalues to ``(M,)`` gains, or to ``(M, J)`` for a bank."""


@operation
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
    checks.require_choice(laplacian, "laplacian", LAPLACIANS)
    order, tol = approximation.require_order(order), checks.require_fraction(tol, "tol")
    adjacency, dtype = adjacency_of(graph, x=x), working_dtype(x.dtype)
    matrix, bounds = spectrum.on_unit_interval(adjacency, laplacian, lmax)
    tops = relative_tops(bounds) if relative else bounds
    bank_shape: tuple[int, ...] = ()

    def sampler(count: int) -> Tensor:
        nonlocal bank_shape
        eigenvalues = tops[:, None] * approximation.nodes(count, graph.device)
        gains = sample_response(
            response, structure_of(graph).argument(eigenvalues).flatten().to(dtype)
        )
        gains = structure_of(graph).parameter(gains, "the response")
        bank_shape = tuple(gains.shape[1:])
        return gains.reshape(*eigenvalues.shape, -1)

    coefficients = approximation.fit(sampler, order, tol, jackson)
    return _apply(adjacency, laplacian, matrix, coefficients, x).view(*x.shape, *bank_shape)


@operation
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
    given = checks.as_parameter(coefficients, "coefficients", graph.device)
    if given.ndim not in (1, 2) or given.numel() == 0:
        raise ValueError(
            f"coefficients must have shape (order + 1,) or (order + 1, J), not {tuple(given.shape)}"
        )
    checks.require_between(given, "coefficients")
    given = structure_of(graph).parameter(given, "coefficients")
    adjacency = adjacency_of(graph, x=x)
    matrix, _ = spectrum.on_unit_interval(adjacency, laplacian, lmax)
    filtered = _apply(adjacency, laplacian, matrix, given.reshape(1, len(given), -1), x)
    return filtered.view(*x.shape, *given.shape[1:])


def _apply(
    adjacency: Adjacency, laplacian: str, matrix: SymmetricMatrix, coefficients: Tensor, x: Tensor
) -> Tensor:
    columns = as_columns(x).to(working_dtype(x.dtype))
    if laplacian != "random_walk":
        return analyse(matrix, coefficients, columns).to(x.dtype)
    scale = adjacency.scale.to(columns.dtype)[:, None]
    return (analyse(matrix, coefficients, columns / scale) * scale[..., None]).to(x.dtype)


def relative_tops(bounds: Tensor) -> Tensor:
    """Return the largest ``λ / lmax``: one 1 for all graphs, unless one has no edges and so 0."""
    tops = (bounds > 0).double()
    return tops[:1] if len(tops) == 1 or tops.all() else tops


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
    variance = checks.as_number(noise_variance, "noise_variance", graph.device)
    checks.require_positive(variance, "noise_variance")

    def response(eigenvalues: Tensor) -> Tensor:
        signal = _evaluate(power, eigenvalues, "power")
        _require_all(signal >= 0, signal, eigenvalues, "power", "must not be negative or NaN")
        signal = signal.clamp(max=torch.finfo(signal.dtype).max / 4)
        return signal / (signal + variance)

    return spectral_filter(graph, y, response, **options)


def sample_response(response: Response | Sequence[Response], eigenvalues: Tensor) -> Tensor:
    """Return the checked float64 gains of a response or a bank."""
    if isinstance(response, Sequence | torch.nn.ModuleList) and not isinstance(response, str):
        members = [_evaluate(member, eigenvalues, "response") for member in response]
        if not members or any(member.ndim != 1 for member in members):
            raise ValueError("a list of responses must hold at least one, and no bank")
        gains = torch.stack(members, 1)
    else:
        gains = _evaluate(response, eigenvalues, "response")
    _require_all(gains.isfinite(), gains, eigenvalues, "response", "must be finite")
    return gains


@without_autocast  # In half precision a response is too rough for any tolerance.
def _evaluate(function: object, eigenvalues: Tensor, name: str) -> Tensor:
    if not callable(function):
        raise TypeError(f"{name} must be a function of the eigenvalues, not {function!r}")
    returned = function(eigenvalues.clone())
    gains = checks.as_tensor(returned, f"the {name}'s result", eigenvalues.device)
    size = len(eigenvalues)
    if gains.shape[:1] != (size,) or gains.ndim > 2 or gains.numel() == 0:
        raise ValueError(
            f"{name} returned shape {tuple(gains.shape)} for {size} eigenvalues, "
            f"but must return ({size},), or ({size}, filters) for a bank"
        )
    return gains.double()


def _require_all(holds: Tensor, gains: Tensor, eigenvalues: Tensor, name: str, rule: str) -> None:
    if not holds.all():
        first = tuple((~holds).nonzero()[0].tolist())
        raise ValueError(
            f"{name} returned {float(gains.detach()[first]):g} at the eigenvalue "
            f"{float(eigenvalues.detach()[first[0]]):g}, but {rule} from 0 to lmax"
        )
