"""Proximal splitting for any linear operator and any prox.

Axis 1 of the data and of the unknown holds independent problems, each with its own step, restarts
and stopping; a vector is one problem. Gradients reach the data and whatever the operator and the
prox close over.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import root, without_autocast, working_dtype
from torchgsp.recovery.iteration import Advance, State, dot, iterate
from torchgsp.recovery.problems import (
    Info,
    Limits,
    Problems,
    as_floats_beside,
    attach_gradient,
    ratio,
)

Prox = Callable[[Tensor, Tensor], Tensor]
"""``prox(v, step)`` is the prox of ``step * R``; ``step`` broadcasts against ``v``."""

_DEFAULT_TOL = {torch.float32: 1e-5, torch.float64: 1e-9}
_POWER_ITERATIONS = 25


@dataclass(frozen=True)
class LinearOperator:
    """A linear map ``A``, its adjoint ``Aᵀ`` and, if known, a bound on its norm.

    Both maps must act on each index of axis 1 by itself.

    Example:
        >>> double = LinearOperator(lambda x: 2 * x, lambda y: 2 * y, norm=2.0)
        >>> fista(double, torch.tensor([4.0, -2.0]), lambda v, step: v.clamp(min=0)).x
        tensor([2., 0.])
    """

    forward: Callable[[Tensor], Tensor]
    adjoint: Callable[[Tensor], Tensor]
    norm: float | Tensor | None = None
    problems: Problems = field(default=Problems(), repr=False)


class Result(NamedTuple):
    """A solver's answer ``x``, and the :class:`Info` on how it ended.

    Example:
        >>> x, info = fista(torch.eye(2), [3.0, 1.0], lambda v, step: v, steps=5)
        >>> x.shape, info.iterations
        (torch.Size([2]), 5)
    """

    x: Tensor
    info: Info


@without_autocast
def fista(
    operator: LinearOperator | ArrayLike,
    b: ArrayLike,
    prox: Prox,
    *,
    tol: float | None = None,
    max_iter: int = 100_000,
    steps: int | None = None,
    momentum: bool = True,
) -> Result:
    """Minimise ``|A x - b|² / 2 + R(x)``, with momentum that restarts when it points uphill.

    Args:
        operator: ``A``, as a matrix or a :class:`LinearOperator`. The step is one over its squared
            norm, which power iteration finds unless it is given.
        b: The data.
        prox: ``prox(v, step)`` for ``R``.
        tol: For each column's proximal gradient over ``|Aᵀ b|``: 1e-5 in float32, 1e-9 in float64.
        max_iter: The most iterations.
        steps: Take exactly this many steps instead, without restarts, and record them for autograd.
            Otherwise the gradient comes from the fixed point, in memory that does not grow.
        momentum: Whether to accelerate.

    Example:
        >>> from torchgsp.recovery import prox_l1
        >>> fista(torch.eye(2), torch.tensor([3.0, 0.5]), prox_l1).x.round(decimals=3)
        tensor([2., 0.])
    """
    operator, b, limits = _prepare(operator, b, tol, max_iter, steps)
    problems, back = operator.problems, operator.adjoint(b)
    steps_of = 1 / _squared_norms(operator, back)
    step = problems.spread(steps_of, back)

    def advance(state: State) -> State:
        (x,) = state
        return (prox(x - step * operator.adjoint(operator.forward(x) - b), step),)

    size = (steps_of * problems.norm(back)).detach()
    return _solve(advance, (torch.zeros_like(back),), size, problems, limits, momentum)


def ista(
    operator: LinearOperator | ArrayLike,
    b: ArrayLike,
    prox: Prox,
    *,
    tol: float | None = None,
    max_iter: int = 100_000,
    steps: int | None = None,
) -> Result:
    """Repeat ``x ← prox(x - step Aᵀ(A x - b), step)``: :func:`fista` without momentum.

    Example:
        >>> from torchgsp.recovery import prox_l1
        >>> ista(torch.eye(2), torch.tensor([3.0, 0.5]), prox_l1).x.round(decimals=3)
        tensor([2., 0.])
    """
    return fista(operator, b, prox, tol=tol, max_iter=max_iter, steps=steps, momentum=False)


@without_autocast
def constrained(
    operator: LinearOperator | ArrayLike,
    b: ArrayLike,
    prox: Prox,
    eps: ArrayLike,
    *,
    tol: float | None = None,
    max_iter: int = 100_000,
    steps: int | None = None,
) -> Result:
    """Minimise ``R(x)`` subject to ``|A x - b|² ≤ eps``, by Chambolle and Pock's method.

    ``eps`` is a number or one for each column, and ``tol`` is for the change in the primal and
    dual variables, over ``|b| / |A|``. The rest is as in :func:`fista`.

    Example:
        >>> from torchgsp.recovery import prox_l1
        >>> constrained([[2, 1]], [5], prox_l1, eps=1.0).x.round(decimals=2)
        tensor([2., 0.])
    """
    operator, b, limits = _prepare(operator, b, tol, max_iter, steps)
    problems, start = operator.problems, torch.zeros_like(operator.adjoint(b.detach()))
    norms, sizes = _squared_norms(operator, start).sqrt(), problems.norm(b)
    eps = checks.as_floats(eps, "eps").to(b)
    checks.require_not_negative(eps, "eps")
    checks.require_broadcast(eps, "eps", sizes.shape, "the columns")
    # For a norm, subgradients are of size 1; this step moves x by a tenth of its own size.
    typical = 0.1 * ratio(sizes, problems.sum((b != 0).to(b)).sqrt() * norms)
    step = problems.spread(torch.where(typical > 0, typical, 1.0), start)
    to_primal, to_dual = (problems.spread(1 / norms, like) for like in (start, b))

    # The dual variable is scaled to the units of x, so that one norm serves for both.
    def advance(state: State) -> State:
        x, dual = state
        moved = prox(x - to_primal * operator.adjoint(dual), step)
        dual = dual + to_dual * (operator.forward(2 * moved - x) - b)
        length = problems.norm(dual)
        return moved, dual * problems.spread(
            ratio(length - root(eps) / norms, length).clamp(min=0), b
        )

    state = start, torch.zeros_like(b)
    return _solve(advance, state, (sizes / norms).detach(), problems, limits, momentum=False)


def _prepare(
    operator: LinearOperator | ArrayLike,
    b: ArrayLike,
    tol: float | None,
    max_iter: int,
    steps: int | None,
) -> tuple[LinearOperator, Tensor, Limits]:
    b = as_floats_beside(b, "b", operator)
    checks.require_between(b, "b")
    b = b.to(working_dtype(b.dtype))
    if not isinstance(operator, LinearOperator):
        matrix = (
            operator if isinstance(operator, Tensor) else checks.as_tensor(operator, "operator")
        )
        if matrix.ndim != 2 or b.ndim not in (1, 2) or len(matrix) != len(b):
            raise ValueError(
                f"a matrix must be (m, n) and b (m,) or (m, columns), not {tuple(matrix.shape)} "
                f"and {tuple(b.shape)}"
            )
        dense = matrix.to(b)
        operator = LinearOperator(dense.matmul, dense.t().matmul)
    remedy = "raise max_iter, loosen tol, or check the operator's adjoint and norm"
    limits = Limits.for_user(_DEFAULT_TOL[b.dtype], tol, max_iter, steps)
    return operator, b, limits._replace(remedy=remedy)


def _squared_norms(operator: LinearOperator, like: Tensor) -> Tensor:
    """Return a positive bound for each problem."""
    problems = operator.problems
    if operator.norm is not None:
        squares = torch.as_tensor(operator.norm, dtype=like.dtype, device=like.device) ** 2
        checks.require_positive(squares, "the operator's norm")
        return squares.expand_as(problems.sum(like))
    with torch.no_grad():
        x = torch.empty_like(like).normal_(generator=torch.Generator(like.device).manual_seed(0))
        for _ in range(_POWER_ITERATIONS):
            x = operator.adjoint(operator.forward(ratio(x, problems.spread(problems.norm(x), x))))
        # The estimate is at worst a few percent low. Both methods converge with a step that is
        # up to a third too long.
        estimate = 1.05 * problems.norm(x)
        return torch.where(estimate > 0, estimate, 1.0)


def _solve(
    advance: Advance,
    start: State,
    size: Tensor,
    problems: Problems,
    limits: Limits,
    momentum: bool,
) -> Result:
    def find(advance: Advance, size: Tensor) -> tuple[State, Info]:
        return iterate(advance, start, size, problems, limits, momentum)

    state, info = find(advance, size)
    info = Info(info.iterations, info.optimality.squeeze(0))
    if limits.steps is not None or not torch.is_grad_enabled():
        return Result(state[0], info)
    image = advance(state)
    if not any(part.requires_grad for part in image):
        return Result(state[0], info)
    point = tuple(part.detach().requires_grad_() for part in state)
    linearised = advance(point)

    # The cotangent of the map is the fixed point of u = g + Jᵀu, which the same iteration finds.
    def solve(grads: State) -> State:
        def adjoint_advance(u: State) -> State:
            pulled = torch.autograd.grad(
                linearised, point, u, retain_graph=True, materialize_grads=True
            )
            return tuple(map(torch.add, grads, pulled))

        return find(adjoint_advance, dot(problems, grads, grads).sqrt())[0]

    return Result(attach_gradient(state, image, solve)[0], info)
