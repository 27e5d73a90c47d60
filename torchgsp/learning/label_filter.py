"""The label filter of Girault et al., Eq. (3)."""

import math

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.graph import Adjacency, Graph, as_columns, as_signal, require_graph, working_dtype
from torchgsp.linalg import Stopping, System, solve

MAX_ALPHA = 1e10
_DEFAULT_RTOL = {torch.float32: 1e-5, torch.float64: 1e-10}
# Gradients lose a factor alpha to cancellation, so above this the solution is kept in float64.
_SINGLE_PRECISION_ALPHA = 1e3


def require_alpha(alpha: Tensor) -> None:
    """Raise unless the filter can be computed for this alpha."""
    checks.require_between(alpha, "alpha", 0, MAX_ALPHA, f"it must lie in [0, {MAX_ALPHA:g}]")


def degree_power(adjacency: Adjacency, sigma: Tensor) -> tuple[Tensor, bool]:
    """Return ``D^(σ - ½)``, which makes Eq. (3) symmetric, and whether it suits float32."""
    exponent = (sigma - 0.5) * adjacency.mass.log()
    decades = float(exponent.detach().abs().max()) / math.log(10)
    if decades > 70:
        raise ValueError(
            f"sigma = {float(sigma.detach()):g} scales a node by 1e±{decades:.0f}, beyond the "
            "limit of 1e±70; bring sigma towards 0.5, or the weights towards 1"
        )
    return exponent.exp(), decades < 8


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
        sigma: 0.5 gives the normalised Laplacian, 1 the standard one, and 0 PageRank.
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
    adjacency = require_graph(graph)._adjacency()
    y = as_signal(graph, y, "y")
    checks.require_between(y, "y")
    alpha = _one_per_column(checks.as_parameter(alpha, "alpha", graph.device), y)
    sigma = checks.as_number(sigma, "sigma", graph.device)
    dtype = working_dtype(y.dtype)
    tolerance = _DEFAULT_RTOL[dtype] if rtol is None else checks.require_fraction(rtol, "rtol")
    if max_iter is not None:
        max_iter = checks.require_count(max_iter, "max_iter", 1)
    if initial is not None:
        initial = as_signal(graph, initial, "initial").detach()
        checks.require_shape(initial, "initial", y.shape, "that of y")
        checks.require_between(initial, "initial")
        initial = as_columns(initial)
    if y.numel() == 0:
        return y.clone()

    largest_alpha = float(alpha.detach().max())
    single = dtype == torch.float32
    power, suits_single = None, True
    if sigma.requires_grad or float(sigma) != 0.5:
        power, suits_single = degree_power(adjacency, sigma)
    if not suits_single or largest_alpha > _SINGLE_PRECISION_ALPHA:
        dtype = torch.float64
    stopping = Stopping(
        tolerance,
        condition=1 + 2 * largest_alpha,
        single=single,
        weight=None if power is None else 1 / power.detach(),
        forgive_rounding=rtol is None,
        max_iter=max_iter,
    )
    system = System(adjacency.normalized(), 1.0, alpha)
    rhs = as_columns(y).to(dtype)
    if power is None:
        filtered = solve(system, rhs, stopping, initial=initial).x
    else:
        power = power.to(dtype)[:, None]
        initial = None if initial is None else initial * power.detach()
        filtered = solve(system, rhs * power, stopping, initial=initial).x / power
    return filtered.to(y.dtype).view(y.shape)


def _one_per_column(alpha: Tensor, y: Tensor) -> Tensor:
    require_alpha(alpha)
    if alpha.numel() == 1:
        return alpha.reshape(())
    columns = y.shape[1:]
    sizes = zip(reversed(alpha.shape), reversed(columns), strict=False)
    if alpha.ndim > len(columns) or any(given not in (1, needed) for given, needed in sizes):
        raise ValueError(
            f"alpha must be one number or broadcast to the columns of y, {tuple(columns)}, "
            f"but has shape {tuple(alpha.shape)}"
        )
    return alpha.expand(columns).reshape(-1)
