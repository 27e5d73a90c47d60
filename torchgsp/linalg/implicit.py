"""The gradient rule for linear solves: one more solve, and no record of the iterations."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgsp.engine.transforms import untraced
from torchgsp.linalg.by_graph import solve_directly
from torchgsp.linalg.linear_solve import System, solve_columns
from torchgsp.linalg.matrix import slot_products
from torchgsp.linalg.multishift import solve_shifts
from torchgsp.linalg.stopping import Stopping

# The system itself gives (A - I) u without a product, but with the residual's error times alpha or
# its reciprocal.
_MODERATE_ALPHA = 20


class Solution(NamedTuple):
    """``x``, and the sum of the true residual's magnitudes in each row if that was asked for."""

    x: Tensor
    row_errors: Tensor


def solve(
    system: System,
    rhs: Tensor,
    stopping: Stopping,
    *,
    initial: Tensor | None = None,
    row_errors: bool = False,
) -> Solution:
    """Solve for ``(N, C)`` columns, differentiably to any order in them, alpha and the matrix."""
    method = partial(_by_best_method, stopping=stopping, initial=initial, row_errors=row_errors)
    if _needs_gradients(system, rhs):
        return Solution(
            *_Solve.apply(rhs, system.alpha, system.matrix.values, system, stopping, method)
        )
    with torch.no_grad():
        return Solution(*method(system, rhs))


def solve_sweep(system: System, rhs: Tensor, stopping: Stopping) -> Tensor:
    """Solve for every column with every one of ``system.alpha``, giving ``(N, C, alphas)``."""
    if not _needs_gradients(system, rhs):
        with torch.no_grad():
            return solve_shifts(system, rhs, stopping).view(*rhs.shape, len(system.alpha))

    def method(*_: object) -> tuple[Tensor, Tensor]:
        return solve_shifts(system, rhs, stopping), rhs.new_empty(0)

    # To the gradient rule this is one solve, with a column for each pair.
    repeated = rhs.repeat_interleave(len(system.alpha), dim=1)
    inputs = repeated, system.alpha.repeat(rhs.shape[1]), system.matrix.values
    x: Tensor = _Solve.apply(*inputs, system, stopping, method)[0]
    return x.view(*rhs.shape, len(system.alpha))


def _by_best_method(
    system: System, rhs: Tensor, stopping: Stopping, initial: Tensor | None, row_errors: bool
) -> tuple[Tensor, Tensor]:
    x = None if row_errors else solve_directly(system, rhs, stopping)
    if x is None:
        return solve_columns(system, rhs, stopping, initial, row_errors)
    return x, x.new_empty(0, dtype=torch.float64)


def _needs_gradients(system: System, rhs: Tensor) -> bool:
    inputs = rhs, system.alpha, system.matrix.values
    return torch.is_grad_enabled() and any(t.requires_grad for t in inputs)


def _holding(system: System, alpha: Tensor, values: Tensor) -> System:
    return replace(system, alpha=alpha, matrix=system.matrix.with_equal_values(values))


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        rhs: Tensor,
        alpha: Tensor,
        values: Tensor,
        system: System,
        stopping: Stopping,
        method: Callable[[System, Tensor], tuple[Tensor, Tensor]],
    ) -> tuple[Tensor, Tensor]:
        ctx.system, ctx.stopping = system, stopping
        x, row_errors = method(_holding(system, alpha, values), rhs)
        ctx.mark_non_differentiable(row_errors)
        # The solution is saved only if needed, so that users may otherwise change it in place.
        needs_x = alpha.requires_grad or values.requires_grad
        ctx.save_for_backward(alpha, values, x if needs_x else None)
        return x, row_errors

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        alpha, values, x = ctx.saved_tensors
        system = _holding(ctx.system, alpha, values)
        u = solve(system, grad, ctx.stopping.adjoint()).x
        grad_alpha = grad_values = None
        if ctx.needs_input_grad[1]:
            grad_alpha = _alpha_gradient(system, x, u, grad).to(alpha.device)
        if ctx.needs_input_grad[2]:
            grad_values = slot_products(system.matrix.structure, u * alpha.to(u.dtype), x)
        return u, grad_alpha, grad_values, None, None, None


def _alpha_gradient(system: System, x: Tensor, u: Tensor, grad: Tensor) -> Tensor:
    """Return ``x . (A - I) u``, where ``u`` solves the system for ``grad``."""
    alpha = system.alpha
    is_known = alpha.ndim == 0 and alpha.is_cpu and system.shift == 1
    if is_known and 1 / _MODERATE_ALPHA <= float(alpha.detach()) <= _MODERATE_ALPHA:
        return ((u - grad) * x).sum() / alpha
    # A Laplacian's product with a smooth signal is a difference of near-equal numbers.
    exact = x.double()
    return ((system.matrix @ exact - exact) * u).sum(0).sum_to_size(alpha.shape)
