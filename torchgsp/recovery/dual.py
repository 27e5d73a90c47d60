"""Solving ``A outer(Aᵀν) + inner(ν) = b``, the optimality condition of a smooth convex dual.

The method is nonlinear conjugate gradient. Its line search needs no product with ``A``, and uses
only slopes, so it is not stopped by rounding in the objective. On the linear equation of the
backward pass it is plain conjugate gradient.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine import without_autocast
from torchgsp.monitor import leading
from torchgsp.recovery.problems import Info, attach_gradient, is_finished, ratio
from torchgsp.recovery.splitting import LinearOperator

_Map = Callable[[Tensor], Tensor]
_LINE_SEARCH_LIMIT = 30
_FLAT_ENOUGH = 0.2


class Equation(NamedTuple):
    """``outer`` and ``inner`` are gradients of convex functions; ``ν`` is zero outside ``mask``.

    ``preconditioner`` is a positive factor for each entry of the residual.
    """

    operator: LinearOperator
    outer: _Map
    inner: _Map
    b: Tensor
    mask: Tensor
    preconditioner: Tensor | float = 1.0


def solve_dual(
    constant: Equation, live: Equation | None, tol: float, max_iter: int
) -> tuple[Tensor, Info]:
    """Return ``outer(Aᵀν)`` at the solution. ``live`` is the equation with its gradients."""
    with torch.no_grad():
        nu, lifted, primal, info = _descend(constant, tol, max_iter)
    if live is None:
        return primal, info

    def solve(grads: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        outer, inner = _linearise(constant.outer, lifted), _linearise(constant.inner, nu)
        linear = constant._replace(outer=outer, inner=inner, b=grads[0] * constant.mask)
        return (-_descend(linear, tol, max_iter)[0],)

    operator, outer, inner, b, *_ = live

    def lift(point: Tensor) -> Tensor:
        # Equal in value to what the iterations accumulated, so that gradients change no result.
        fresh = operator.adjoint(point)
        return lifted + (fresh - fresh.detach())

    residual = operator.forward(outer(lift(nu))) + inner(nu) - b
    return outer(lift(attach_gradient((nu,), (residual,), solve)[0])), info


def _linearise(function: _Map, point: Tensor) -> _Map:
    """Return the product with the Jacobian, which is symmetric."""
    with torch.enable_grad():
        point = point.detach().requires_grad_()
        value = function(point)
    return lambda v: torch.autograd.grad(value, point, v, retain_graph=True)[0]


@without_autocast
@leading("dual conjugate gradient")
def _descend(equation: Equation, tol: float, max_iter: int) -> tuple[Tensor, Tensor, Tensor, Info]:
    operator, outer, inner, b, _, preconditioner = equation
    problems = operator.problems
    size, nu = problems.norm(b), torch.zeros_like(b)
    lifted = operator.adjoint(nu)
    primal, own = torch.zeros_like(lifted), torch.zeros_like(b)
    residual, direction = b, b * preconditioner
    squares, length, iterations = problems.dot(b, direction), torch.ones_like(size) * 1e-2, 0
    while True:
        optimality = ratio(problems.norm(residual), size)
        if is_finished(optimality, tol, iterations, max_iter, "raise max_iter, or loosen tol"):
            return nu, lifted, primal, Info(iterations, optimality)
        direction = direction * problems.spread(optimality > tol, direction)
        lifted_direction = operator.adjoint(direction)
        fall = problems.dot(residual, direction)

        search = _LineSearch(fall, length)
        for _ in range(_LINE_SEARCH_LIMIT):
            new_nu = nu.addcmul(direction, problems.spread(search.length, nu))
            new_lifted = lifted.addcmul(lifted_direction, problems.spread(search.length, lifted))
            new_primal, new_own = outer(new_lifted), inner(new_nu)
            rise = problems.dot(new_primal - primal, lifted_direction)
            if search.accepts(rise + problems.dot(new_own - own, direction)):
                break
        nu, lifted, primal, own, length = new_nu, new_lifted, new_primal, new_own, search.length

        previous, residual = residual, b - operator.forward(primal) - own
        downhill = residual * preconditioner
        kept = ratio(problems.dot(downhill, residual - previous), squares).clamp(min=0)
        squares = problems.dot(residual, downhill)
        # An inexact search can leave the old direction pointing uphill.
        kept = kept * (squares + kept * problems.dot(residual, direction) > 0.1 * squares)
        direction = downhill.addcmul(direction, problems.spread(kept, direction))
        iterations += 1


class _LineSearch:
    """Finds where a slope, which starts at ``-fall`` and never drops, reaches zero."""

    def __init__(self, fall: Tensor, length: Tensor) -> None:
        self.length = length
        self._fall = fall
        self._low = self._low_rise = self._high_rise = torch.zeros_like(fall)
        self._high = torch.full_like(fall, torch.inf)
        self._trials = 0

    def accepts(self, rise: Tensor) -> bool:
        """Take the slope's rise at ``length``; if some problem needs more, move ``length``."""
        fall, length = self._fall, self.length
        # The first guess is never kept: one secant step is exact on a quadratic.
        is_done = ((rise - fall).abs() <= _FLAT_ENOUGH * fall * (self._trials > 0)) | (fall <= 0)
        self._trials += 1
        if is_done.all():
            return True
        is_short = rise < fall
        self._low, self._low_rise = (
            length.where(is_short, self._low),
            rise.where(is_short, self._low_rise),
        )
        self._high, self._high_rise = (
            self._high.where(is_short, length),
            self._high_rise.where(is_short, rise),
        )
        share = (fall - self._low_rise) / (self._high_rise - self._low_rise)
        share = share if self._trials < 3 else share.clamp(0.2, 0.8)
        beyond = length * (fall / rise.maximum(1e-3 * fall))
        between = self._low + share * (self._high - self._low)
        self.length = torch.where(is_done, length, torch.where(self._high.isinf(), beyond, between))
        return False
