"""The gradient rule for linear solves: one more solve, and no record of the iterations."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgsp.linalg.matrix import slot_products
from torchgsp.linalg.refinement import System, solve_columns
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
    inputs = rhs, system.alpha, system.matrix.values
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return Solution(*_Solve.apply(*inputs, system, stopping, initial, row_errors))
    with torch.no_grad():
        return Solution(*solve_columns(system, rhs, stopping, initial, row_errors))


def _holding(system: System, alpha: Tensor, values: Tensor) -> System:
    return replace(system, alpha=alpha, matrix=system.matrix.with_equal_values(values))


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        rhs: Tensor,
        alpha: Tensor,
        values: Tensor,
        system: System,
        stopping: Stopping,
        initial: Tensor | None,
        row_errors: bool,
    ) -> tuple[Tensor, Tensor]:
        system = _holding(system, alpha, values)
        return solve_columns(system, rhs, stopping, initial, row_errors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        _, alpha, values, ctx.system, ctx.stopping, _, _ = inputs
        ctx.mark_non_differentiable(output[1])
        # The solution is saved only if needed, so that users may otherwise change it in place.
        needs_x = alpha.requires_grad or values.requires_grad
        ctx.save_for_backward(alpha, values, output[0] if needs_x else None)

    @staticmethod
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
        return u, grad_alpha, grad_values, None, None, None, None
