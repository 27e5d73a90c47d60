"""The wavelet regressions, solved through their dual.

With ``Ω(a) = R(a) + |a - centre|² / 2``, the solution is ``a(ν) = prox_R(centre + Aᵀν)``, where
``ν`` has one unknown for each label and solves

    b - A a(ν) = λ ν              for the lasso,
    b - A a(ν) = √ε ν / |ν|       under the constraint.

The left side is the gradient of a smooth concave function, so proximal gradient steps find ``ν``.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchgsp.engine import root
from torchgsp.linalg import SymmetricMatrix
from torchgsp.recovery import dictionary
from torchgsp.recovery.iteration import State, conjugate_gradient, iterate
from torchgsp.recovery.penalty import Penalty
from torchgsp.recovery.problems import Info, Limits, attach_gradient, ratio
from torchgsp.recovery.splitting import LinearOperator

# In units of 1 / |A|². Steps with full momentum are stable up to 4/3.
_STEP = 1.25
# An iteration holds about this many copies of the coefficients.
_COPIES = 8


@dataclass(frozen=True)
class Dual:
    """``A`` is the rows of ``operator`` under ``mask``, which has the shape of ``b``.

    Attributes:
        level: Each problem's ``ε`` if it ``is_constrained``, and otherwise its ``λ``.
        bound: Each problem's bound on ``|A|²``.
        size: What each problem's residual is measured against.
    """

    operator: LinearOperator
    penalty: Penalty
    centre: Tensor
    b: Tensor
    mask: Tensor
    level: Tensor
    bound: Tensor
    size: Tensor
    is_constrained: bool

    def lift(self, nu: Tensor) -> Tensor:
        """Return the point whose prox is ``a(ν)``."""
        return self.operator.adjoint(nu) + self.centre

    def misfit(self, nu: Tensor) -> Tensor:
        """Return the right side of the equation."""
        problems = self.operator.problems
        factor = ratio(root(self.level), problems.norm(nu)) if self.is_constrained else self.level
        return nu * problems.spread(factor, nu)


def solve_dual(
    dual: Dual, matrix: SymmetricMatrix, bank: Tensor, limits: Limits
) -> tuple[Tensor, Info]:
    """Return the coefficients. ``dual.operator`` is the synthesis with that matrix and bank."""
    inputs = dual.penalty.factors, dual.centre, dual.b, dual.level, matrix.values, bank
    needs_gradients = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    if limits.steps is not None and needs_gradients:
        nu, info = _ascend(dual, limits)
    else:
        nu, info = _ascend_by_blocks(dual, matrix, bank, limits)
        nu = _with_gradient(dual, nu, limits) if needs_gradients else nu
    return dual.penalty.prox(dual.lift(nu)), info


def _ascend(dual: Dual, limits: Limits) -> tuple[Tensor, Info]:
    problems, b, step = dual.operator.problems, dual.b, _STEP / dual.bound
    decay = torch.ones_like(step) if dual.is_constrained else 1 / (1 + step * dual.level)
    kept, pull = problems.spread(decay, b), problems.spread(step * decay, b) * dual.mask
    pulled, radius = pull * b, step * root(dual.level)

    def advance(state: State) -> State:
        (nu,) = state
        fit = dual.operator.forward(dual.penalty.prox(dual.lift(nu)))
        nu = pulled.addcmul(pull, fit, value=-1).addcmul(kept, nu)
        if dual.is_constrained:
            length = problems.norm(nu)
            nu = nu * problems.spread(ratio(length - radius, length).clamp(min=0), nu)
        return (nu,)

    size = step * decay * dual.size
    (nu,), info = iterate(advance, (torch.zeros_like(b),), size, problems, limits, momentum=True)
    return nu, info


@torch.no_grad()
def _ascend_by_blocks(
    dual: Dual, matrix: SymmetricMatrix, bank: Tensor, limits: Limits
) -> tuple[Tensor, Info]:
    engine, (_, count, filters) = matrix.structure.engine, dual.centre.shape
    nu, optimality, iterations = dual.b.new_empty(dual.b.shape), [], 0
    for columns, width in engine.split(count, _COPIES * filters * nu.element_size()):
        block = dictionary.Block(engine, columns, width)
        own = replace(
            dual,
            operator=block.operator(matrix, bank, nu.dtype),
            penalty=dual.penalty.on(block, count),
            centre=block.load(dual.centre),
            b=block.load(dual.b),
            mask=block.load(dual.mask),
            level=block.load_columns(dual.level, 1),
            bound=block.load_columns(dual.bound, 1),
            size=block.load_columns(dual.size, 1),
        )
        solution, info = _ascend(own, limits)
        engine.unload(solution, nu, columns)
        optimality.append(info.optimality[:, : columns.stop - columns.start])
        iterations = max(iterations, info.iterations)
    return nu, Info(iterations, torch.cat(optimality, 1))


def _with_gradient(dual: Dual, nu: Tensor, limits: Limits) -> Tensor:
    operator, problems, mask = dual.operator, dual.operator.problems, dual.mask
    if dual.is_constrained:  # Where the constraint is slack, ν stays at zero.
        mask = mask & problems.spread(problems.dot(nu, nu) > 0, nu)
    lifted = dual.lift(nu)
    residual = (operator.forward(dual.penalty.prox(lifted)) - dual.b) * mask + dual.misfit(nu)
    penalty = replace(dual.penalty, factors=dual.penalty.factors.detach())
    constant = replace(dual, level=dual.level.detach())

    def solve(grads: State) -> State:
        outer, inner = _linearise(penalty.prox, lifted), _linearise(constant.misfit, nu)

        def hessian(v: Tensor) -> Tensor:
            return operator.forward(outer(operator.adjoint(v))) * mask + inner(v)

        return (-conjugate_gradient(hessian, grads[0] * mask, problems, limits),)

    return attach_gradient((nu,), (residual,), solve, is_symmetric=True)[0]


def _linearise(function: Callable[[Tensor], Tensor], point: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the product with the Jacobian, which is symmetric."""
    with torch.enable_grad():
        point = point.detach().requires_grad_()
        value = function(point)
    return lambda v: torch.autograd.grad(value, point, v, retain_graph=True)[0]
