"""The label filter of Girault et al., Eq. (3)."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import gather, working_dtype
from torchgsp.graph import (
    Adjacency,
    Graph,
    adjacency_of,
    as_columns,
    as_finite_signal,
    as_signal,
    is_empty,
)
from torchgsp.graph.operation import operation_on
from torchgsp.linalg import Stopping, System, solve, solve_sweep

MAX_ALPHA = 1e10
# Gradients lose a factor alpha to cancellation, so above this the solution is kept in float64.
_SINGLE_PRECISION_ALPHA = 1e3


def require_alpha(alpha: Tensor, name: str = "alpha") -> None:
    """Raise unless the filter can be computed for this alpha."""
    checks.require_between(alpha, name, 0, MAX_ALPHA, f"it must lie in [0, {MAX_ALPHA:g}]")


def result_dtype(graph: Graph, *parameters: object) -> torch.dtype:
    """Without a signal to follow, results are float64 if the graph or a tensor parameter is."""
    is_double = any(isinstance(p, Tensor) and p.dtype == torch.float64 for p in parameters)
    return torch.float64 if is_double else working_dtype(graph.dtype)


def degree_power(
    adjacency: Adjacency, sigma: Tensor, nodes: Tensor | None = None
) -> tuple[Tensor, bool]:
    """Return ``D^(σ - ½)``, which makes Eq. (3) symmetric, and whether it suits float32."""
    decades = abs(float(sigma.detach()) - 0.5) * adjacency.constant(_decades)
    if decades > 70:
        raise ValueError(
            f"sigma = {float(sigma.detach()):g} scales a node by 1e±{decades:.0f}, beyond the "
            "limit of 1e±70; bring sigma towards 0.5, or the weights towards 1"
        )
    mass = adjacency.mass if nodes is None else gather(adjacency.mass, nodes)
    return ((sigma - 0.5) * mass.log()).exp(), decades < 8


def _decades(adjacency: Adjacency) -> float:
    return float(adjacency.structure.peak(adjacency.mass.log10().abs()))


@operation_on("y", "initial")
def ssl_filter(
    graph: Graph,
    y: ArrayLike,
    alpha: ArrayLike,
    sigma: ArrayLike = 0.5,
    rtol: float | None = None,
    *,
    initial: ArrayLike | None = None,
    max_iter: int | None = None,
) -> Tensor:
    """Smooth a signal: ``F = [(1 + α) I - α D^-σ W D^(σ-1)]^-1 Y``.

    The result is differentiable, to any order, in ``y``, ``alpha``, ``sigma`` and the edge
    weights. Its accuracy is in norm: to compare the tiny scores far from any label, use
    :func:`classify`.

    Args:
        graph: The graph.
        y: The signal, ``(N, ...)``.
        alpha: The strength of the smoothing, from 0 to 1e10: a number, or one for each column.
        sigma: 0.5 gives the normalised Laplacian, 1 the standard one, and 0 PageRank. Only 1 keeps
            a constant signal constant, so use it for measurements; 0 keeps each column's sum.
        rtol: The relative residual that each column of each graph must reach. The default is 1e-5
            in float32 and 1e-10 in float64, or the rounding error of float64 if that is larger.
        initial: A guess at the result, such as that for a nearby ``alpha``.
        max_iter: The most iterations. The default follows from ``alpha``.

    Raises:
        ConvergenceError: If the tolerance is missed.

    Example:
        >>> path = Graph.from_edges([[0, 1], [1, 2]])
        >>> ssl_filter(path, [1, 0, 0], alpha=1.0)
        tensor([0.5833, 0.2357, 0.0833])
    """
    y = as_signal(graph, y, "y")
    alpha = checks.as_per_column(alpha, "alpha", y)
    require_alpha(alpha)
    form = _symmetric_form(graph, y, alpha, sigma, rtol, max_iter)
    if initial is not None:
        initial = as_finite_signal(graph, initial, "initial").detach()
        checks.require_shape(initial, "initial", y.shape, "that of y")
        initial = as_columns(initial)
        initial = initial if form.power is None else initial * form.power.detach()
    if is_empty(graph, y):
        return y.clone()
    filtered = solve(form.system, form.rhs, form.stopping, initial=initial).x
    filtered = filtered if form.power is None else filtered / form.power
    return filtered.to(y.dtype).view(y.shape)


@operation_on("y")
def ssl_sweep(
    graph: Graph,
    y: ArrayLike,
    alphas: ArrayLike,
    sigma: ArrayLike = 0.5,
    rtol: float | None = None,
    *,
    max_iter: int | None = None,
) -> Tensor:
    """Return :func:`ssl_filter` for each of ``alphas``, along a new last axis.

    Multi-shift conjugate gradient needs only the sparse products of the largest alpha. A backward
    pass costs as much as it would for separate calls.

    Example:
        >>> path = Graph.from_edges([[0, 1], [1, 2]])
        >>> ssl_sweep(path, [1, 0, 0], [0.0, 1.0])[0]
        tensor([1.0000, 0.5833])
    """
    y = as_signal(graph, y, "y")
    alphas = checks.as_parameter(alphas, "alphas", graph.device)
    if alphas.ndim != 1 or len(alphas) == 0:
        raise ValueError(f"alphas must be a vector of values, not of shape {tuple(alphas.shape)}")
    require_alpha(alphas, "alphas")
    form = _symmetric_form(graph, y, alphas, sigma, rtol, max_iter)
    if is_empty(graph, y):
        return y[..., None].expand(*y.shape, len(alphas)).clone()
    filtered = solve_sweep(form.system, form.rhs, form.stopping)
    filtered = filtered if form.power is None else filtered / form.power[..., None]
    return filtered.to(y.dtype).view(*y.shape, len(alphas))


class _SymmetricForm(NamedTuple):
    """Eq. (3) as ``(I + α𝓛) Z = power * Y`` and ``F = Z / power``."""

    system: System
    rhs: Tensor
    stopping: Stopping
    power: Tensor | None


def _symmetric_form(
    graph: Graph,
    y: Tensor,
    alpha: Tensor,
    sigma: ArrayLike,
    rtol: float | None,
    max_iter: int | None,
) -> _SymmetricForm:
    adjacency, dtype = adjacency_of(graph, y=y), working_dtype(y.dtype)
    alpha = adjacency.structure.parameter(alpha, "alpha")
    sigma = adjacency.structure.parameter(checks.as_number(sigma, "sigma", graph.device), "sigma")
    power, suits_single = None, True
    if not is_empty(graph, y) and (sigma.requires_grad or float(sigma) != 0.5):
        power, suits_single = degree_power(adjacency, sigma)
    largest_alpha = float(alpha.detach().max()) if alpha.numel() else 0.0
    stopping = replace(
        Stopping.for_user(dtype, rtol, max_iter),
        condition=1 + 2 * largest_alpha,
        weight=None if power is None else 1 / power.detach(),
    )
    if not suits_single or largest_alpha > _SINGLE_PRECISION_ALPHA:
        dtype = torch.float64
    rhs = as_columns(y).to(dtype)
    if power is not None:
        power = power.to(dtype)[:, None]
        rhs = rhs * power
    system = System(adjacency.normalized(), 1.0, alpha, scale=adjacency.scale)
    return _SymmetricForm(system, rhs, stopping, power)
