"""What the solvers share: independent problems side by side, results, and the gradient rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from torchgsp.engine import Structure, root
from torchgsp.linalg import ConvergenceError
from torchgsp.monitor import current_task

# Reading a result waits for a GPU, so it is done this seldom. Finished problems stand still.
_DEVICE_CHECK_INTERVAL = 8


@dataclass(frozen=True)
class Info:
    """How a solve ended.

    Attributes:
        iterations: Those of the slowest column.
        optimality: The relative residual of each column's optimality condition.
    """

    iterations: int
    optimality: Tensor


@dataclass(frozen=True)
class Problems:
    """One problem for each index of axis 1 and, given a ``structure``, for each of its graphs."""

    structure: Structure | None = None

    def sum(self, x: Tensor) -> Tensor:
        """Return ``(graphs, columns)``."""
        rows = x[:, None] if x.ndim == 1 else x
        total = (
            rows.sum(0, keepdim=True)
            if self.structure is None
            else self.structure.sum_by_graph(rows)
        )
        return total.flatten(2).sum(2) if total.ndim > 2 else total

    def dot(self, x: Tensor, y: Tensor) -> Tensor:
        """Return each problem's dot product."""
        return self.sum(x * y)

    def norm(self, x: Tensor) -> Tensor:
        """Return each problem's Euclidean norm, with a zero gradient at zero."""
        return root(self.dot(x, x))

    def spread(self, values: Tensor, like: Tensor) -> Tensor:
        """Shape ``(graphs, columns)`` values so that they broadcast against ``like``."""
        values = values if self.structure is None else self.structure.by_node(values)
        return (
            values[:, 0] if like.ndim == 1 else values.view(*values.shape, *[1] * (like.ndim - 2))
        )


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide, giving zero where the denominator is."""
    is_zero = denominator == 0
    return torch.where(is_zero, 0.0, numerator / torch.where(is_zero, 1.0, denominator))


def is_finished(
    optimality: Tensor, tol: float, iterations: int, max_iter: int, remedy: str
) -> bool:
    """Tell whether every problem has met ``tol``, and raise if they no longer can."""
    if not (
        optimality.is_cpu or iterations % _DEVICE_CHECK_INTERVAL == 0 or iterations >= max_iter
    ):
        return False
    worst = float(optimality.max()) if optimality.numel() else 0.0
    current_task().converge(iterations, worst, tol)
    if worst <= tol or (iterations < max_iter and worst < torch.inf):
        return worst <= tol
    raise ConvergenceError(
        f"the optimality residual is {worst:.2e} after {iterations} iterations, "
        f"and needed {tol:.2e}; {remedy}"
    )


def attach_gradient(
    solution: tuple[Tensor, ...],
    residuals: tuple[Tensor, ...],
    solve: Callable[[tuple[Tensor, ...]], tuple[Tensor, ...]],
) -> tuple[Tensor, ...]:
    """Give a constant ``solution`` the gradient that the implicit function theorem assigns it.

    ``residuals`` is the optimality condition at the solution, as a function of the parameters, and
    ``solve`` turns the solution's cotangent into theirs.
    """
    result: tuple[Tensor, ...] = _Implicit.apply(solution, solve, *residuals)
    return result


class _Implicit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, solution: tuple[Tensor, ...], solve: Any, *residuals: Tensor) -> Any:
        ctx.solve = solve
        ctx.save_for_backward(*residuals)
        return tuple(part.clone() for part in solution)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        with torch.no_grad():
            # An overflow must travel on as NaN, for a loss scaler to see.
            spoilt = sum(0 * grad.sum() for grad in grads)
            solved = ctx.solve(tuple(grad.nan_to_num(0.0, 0.0, 0.0) for grad in grads))
        return (
            None,
            None,
            *(_NoSecond.apply(u + spoilt, *ctx.saved_tensors, *grads) for u in solved),
        )


class _NoSecond(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, *sources: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> NoReturn:
        raise NotImplementedError("a converged solution has one derivative; for more, set steps")
