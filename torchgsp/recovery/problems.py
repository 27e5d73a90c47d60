"""What the solvers share: independent problems side by side, results, and the gradient rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Protocol

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import root
from torchgsp.engine.transforms import untraced
from torchgsp.linalg import ConvergenceError
from torchgsp.monitor import current_task

_SHORTEST_RUN = 8


@dataclass(frozen=True)
class Info:
    """How a solve ended.

    Attributes:
        iterations: Those of the slowest column.
        optimality: The relative residual of each column's optimality condition.

    Example:
        >>> from torchgsp.recovery import fista, prox_l1
        >>> bool(fista(torch.eye(2), [3.0, 0.5], prox_l1).info.optimality <= 1e-5)
        True
    """

    iterations: int
    optimality: Tensor


class Limits(NamedTuple):
    """Stop at ``tol``, or give up after ``max_iter`` with that ``remedy``; or take ``steps``."""

    tol: float
    max_iter: int
    steps: int | None
    remedy: str = "raise max_iter, or loosen tol"

    @classmethod
    def for_user(
        cls, default_tol: float, tol: float | None, max_iter: int, steps: int | None
    ) -> "Limits":
        """Check a public function's arguments."""
        return cls(
            default_tol if tol is None else checks.require_fraction(tol, "tol"),
            checks.require_count(max_iter, "max_iter", 1),
            None if steps is None else checks.require_count(steps, "steps", 1),
        )


class Batch(Protocol):
    """Rows that belong to one graph or to several, such as the nodes of a ``Structure``."""

    def sum_by_graph(self, rows: Tensor) -> Tensor:
        """Add up ``(rows, ...)`` values into ``(graphs, ...)``."""

    def by_node(self, per_graph: Tensor) -> Tensor:
        """Spread ``(graphs, ...)`` values so that they broadcast over ``(rows, ...)``."""


@dataclass(frozen=True)
class Problems:
    """One problem for each index of axis 1 and, given a ``batch``, for each of its graphs."""

    batch: Batch | None = None

    def sum(self, x: Tensor) -> Tensor:
        """Return ``(graphs, columns)``."""
        rows = x[:, None] if x.ndim == 1 else x
        total = rows.sum(0, keepdim=True) if self.batch is None else self.batch.sum_by_graph(rows)
        return total.flatten(2).sum(2) if total.ndim > 2 else total

    def dot(self, x: Tensor, y: Tensor) -> Tensor:
        """Return each problem's dot product."""
        return self.sum(x * y)

    def norm(self, x: Tensor) -> Tensor:
        """Return each problem's Euclidean norm, with a zero gradient at zero."""
        return root(self.dot(x, x))

    def spread(self, values: Tensor, like: Tensor) -> Tensor:
        """Shape ``(graphs, columns)`` values so that they broadcast against ``like``."""
        values = values if self.batch is None else self.batch.by_node(values)
        return (
            values[:, 0] if like.ndim == 1 else values.view(*values.shape, *[1] * (like.ndim - 2))
        )


def as_floats_beside(value: ArrayLike, name: str, *others: object) -> Tensor:
    """Check an argument. A list or an array joins the others on their accelerator, if any."""
    devices = [other.device for other in others if isinstance(other, Tensor) and not other.is_cpu]
    moves = devices and not isinstance(value, Tensor)
    return checks.as_floats(value, name, devices[0] if moves else None)


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide, giving zero where the denominator is."""
    is_zero = denominator == 0
    return torch.where(is_zero, 0.0, numerator / torch.where(is_zero, 1.0, denominator))


def is_due(iterations: int, limits: Limits, device: torch.device) -> bool:
    """Tell whether to look at the residual now.

    That makes the host wait for a GPU, so there it is done between runs of iterations. The runs
    grow, and add a quarter to the work at most.
    """
    run = max(_SHORTEST_RUN, (1 << iterations.bit_length()) // 8)
    return device.type == "cpu" or iterations % run == 0 or iterations >= limits.max_iter


def is_finished(optimality: Tensor, iterations: int, limits: Limits) -> bool:
    """Tell whether every problem has met the tolerance, and raise if they no longer can."""
    worst = float(optimality.max()) if optimality.numel() else 0.0
    current_task().converge(iterations, worst, limits.tol)
    if worst <= limits.tol or (iterations < limits.max_iter and worst < torch.inf):
        return worst <= limits.tol
    raise ConvergenceError(
        f"the optimality residual is {worst:.2e} after {iterations} iterations, "
        f"and needed {limits.tol:.2e}; {limits.remedy}"
    )


def attach_gradient(
    solution: tuple[Tensor, ...],
    residuals: tuple[Tensor, ...],
    solve: Callable[[tuple[Tensor, ...]], tuple[Tensor, ...]],
    is_symmetric: bool = False,
) -> tuple[Tensor, ...]:
    """Give a constant ``solution`` the gradient that the implicit function theorem assigns it.

    ``residuals`` is the optimality condition at the solution, as a function of the parameters, and
    ``solve`` turns the solution's cotangent into theirs. If that linear map ``is_symmetric``, it is
    its own derivative, and forward-mode differentiation works too.
    """
    result: tuple[Tensor, ...] = _Implicit.apply(solution, solve, is_symmetric, *residuals)
    return result


class _Implicit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, solution: Any, solve: Any, is_symmetric: bool, *residuals: Tensor) -> Any:
        ctx.solve, ctx.is_symmetric = solve, is_symmetric
        ctx.save_for_backward(*residuals)
        return tuple(part.clone() for part in solution)

    @staticmethod
    @untraced
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        solved = _Linear.apply(ctx.solve, *(g if ctx.is_symmetric else g.detach() for g in grads))
        fixed = (*ctx.saved_tensors, *(() if ctx.is_symmetric else grads))
        return None, None, None, *(u + _NoSecond.apply(u.new_zeros(()), *fixed) for u in solved)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, solve: Any, *grads: Tensor) -> Any:
        ctx.solve = solve
        # An overflow must travel on as NaN, for a loss scaler to see.
        spoilt = sum(0 * grad.sum() for grad in grads)
        return tuple(u + spoilt for u in solve(tuple(g.nan_to_num(0.0, 0.0, 0.0) for g in grads)))

    @staticmethod
    @untraced
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_Linear.apply(ctx.solve, *grads)


class _NoSecond(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, *sources: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> NoReturn:
        raise NotImplementedError("a converged solution has one derivative; for more, set steps")
