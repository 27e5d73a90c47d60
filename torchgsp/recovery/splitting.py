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
from torchgsp.monitor import leading
from torchgsp.recovery.problems import Info, Problems, attach_gradient, is_finished, ratio

Prox = Callable[[Tensor, Tensor], Tensor]
"""``prox(v, step)`` is the prox of ``step * R``; ``step`` broadcasts against ``v``."""

_State = tuple[Tensor, ...]
_DEFAULT_TOL = {torch.float32: 1e-5, torch.float64: 1e-9}
_POWER_ITERATIONS = 25


@dataclass(frozen=True)
class LinearOperator:
    """A linear map that keeps axis 1 apart, its adjoint and, if known, a bound on its norm."""

    forward: Callable[[Tensor], Tensor]
    adjoint: Callable[[Tensor], Tensor]
    norm: float | Tensor | None = None
    problems: Problems = field(default=Problems(), repr=False)


class Result(NamedTuple):
    """A solver's answer."""

    x: Tensor
    info: Info


class _Limits(NamedTuple):
    tol: float
    max_iter: int
    steps: int | None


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

    def advance(state: _State) -> _State:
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
    """:func:`fista` without momentum."""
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
    def advance(state: _State) -> _State:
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
) -> tuple[LinearOperator, Tensor, _Limits]:
    b = checks.as_floats(b, "b")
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
    limits = _Limits(
        _DEFAULT_TOL[b.dtype] if tol is None else checks.require_fraction(tol, "tol"),
        checks.require_count(max_iter, "max_iter", 1),
        None if steps is None else checks.require_count(steps, "steps", 1),
    )
    return operator, b, limits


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
        # The estimate is a few percent low at worst, and both methods stand a third.
        estimate = 1.05 * problems.norm(x)
        return torch.where(estimate > 0, estimate, 1.0)


def _solve(
    advance: Callable[[_State], _State],
    start: _State,
    size: Tensor,
    problems: Problems,
    limits: _Limits,
    momentum: bool,
) -> Result:
    def find(advance: Callable[[_State], _State], size: Tensor) -> tuple[_State, Info]:
        return _iterate(advance, start, size, problems, limits, momentum)

    with torch.set_grad_enabled(torch.is_grad_enabled() and limits.steps is not None):
        state, info = find(advance, size)
    if limits.steps is not None or not torch.is_grad_enabled():
        return Result(state[0], info)
    image = advance(state)
    if not any(part.requires_grad for part in image):
        return Result(state[0], info)
    point = tuple(part.detach().requires_grad_() for part in state)
    linearised = advance(point)

    # The cotangent of the map is the fixed point of u = g + Jᵀu, which the same iteration finds.
    def solve(grads: _State) -> _State:
        def adjoint_advance(u: _State) -> _State:
            pulled = torch.autograd.grad(
                linearised, point, u, retain_graph=True, materialize_grads=True
            )
            return tuple(map(torch.add, grads, pulled))

        return find(adjoint_advance, _dot(problems, grads, grads).sqrt())[0]

    return Result(attach_gradient(state, image, solve)[0], info)


def _dot(problems: Problems, first: _State, second: _State) -> Tensor:
    return torch.stack(list(map(problems.dot, first, second))).sum(0)


@leading("proximal splitting")
def _iterate(
    advance: Callable[[_State], _State],
    state: _State,
    size: Tensor,
    problems: Problems,
    limits: _Limits,
    momentum: bool,
) -> tuple[_State, Info]:
    ahead, age, optimality = state, torch.zeros_like(size), torch.full_like(size, torch.inf)
    # Where the data is zero a prox may still pull x away, and the measure is then absolute.
    size = torch.where(size > 0, size, 1.0)
    iterations, converges = 0, limits.steps is None
    while True:
        image, iterations = advance(ahead), iterations + 1
        change = tuple(map(torch.sub, image, ahead))
        moves = (
            ~(optimality <= limits.tol) if converges else torch.ones_like(size, dtype=torch.bool)
        )
        with torch.no_grad():
            optimality = torch.where(
                moves, _dot(problems, change, change).sqrt() / size, optimality
            )
        image = tuple(
            torch.where(problems.spread(moves, new), new, old)
            for new, old in zip(image, state, strict=True)
        )
        remedy = "raise max_iter, loosen tol, or check the operator's adjoint and norm"
        if iterations == limits.steps or (
            converges and is_finished(optimality, limits.tol, iterations, limits.max_iter, remedy)
        ):
            return image, Info(iterations, optimality.squeeze(0))
        ahead = image
        if momentum:
            travel = tuple(map(torch.sub, image, state))
            age = torch.where(_dot(problems, change, travel) < 0, 0.0, age) if converges else age
            inertia, age = age / (age + 3), age + 1
            ahead = tuple(
                new.addcmul(way, problems.spread(inertia, way))
                for new, way in zip(image, travel, strict=True)
            )
        state = image
