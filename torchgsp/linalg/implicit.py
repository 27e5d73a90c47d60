"""The gradient rule for linear solves: one more solve, and no record of the iterations."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgsp.engine.transforms import untraced
from torchgsp.linalg.linear_solve import System, solve_columns
from torchgsp.linalg.matrix import slot_products
from torchgsp.linalg.multishift import solve_shifts
from torchgsp.linalg.stopping import Stopping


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
    method = partial(solve_columns, stopping=stopping, initial=initial, row_errors=row_errors)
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
            # A Laplacian's product with a smooth signal is a difference of near-equal numbers.
            exact = x.double()
            per_column = ((system.matrix @ exact - exact) * u).sum(0)
            grad_alpha = per_column.sum_to_size(alpha.shape).to(alpha.device)
        if ctx.needs_input_grad[2]:
            grad_values = slot_products(system.matrix.structure, u * alpha.to(u.dtype), x)
        return u, grad_alpha, grad_values, None, None, None
