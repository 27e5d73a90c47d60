"""Regression by sparse wavelet coefficients: problems (2) and (4) of Shuman et al.

As printed they are degenerate. The scaling coefficients are free and can fit any labels alone, so
the optimum has no wavelets and arbitrary values elsewhere. By default, with ``b`` the centred
labels, ``s`` their standard deviation and ``A`` the labelled rows of ``W*``, the penalty is

    Ω(a) = R(a_D) + (μ/2) |a_S|² + (δ/2) |a_D|²,   μ = 0.03 / s,   δ = 0.3 / s

for the wavelet coefficients ``a_D`` and the scaling ones ``a_S``. That is strongly convex, so its
dual is smooth, and has only one unknown for each label.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import root, without_autocast, working_dtype
from torchgsp.graph import (
    Labelled,
    adjacency_of,
    as_columns,
    as_labelled,
    is_empty,
    operation,
    structure_of,
)
from torchgsp.linalg import synthesise
from torchgsp.recovery import dictionary, prox, splitting
from torchgsp.recovery.dual import Equation, solve_dual
from torchgsp.recovery.groups import Groups, label_cells, neighbourhoods
from torchgsp.recovery.problems import Info, Problems, ratio
from torchgsp.spectral import Wavelets
from torchgsp.spectral.wavelets import polynomials_of

_SCALING_RIDGE = 0.03
_WAVELET_RIDGE = 0.3
_DEFAULT_TOL = {torch.float32: 1e-4, torch.float64: 1e-8}
_PRINTED_TOL = 1e-3


@dataclass(frozen=True)
class Recovery:
    """A recovered signal.

    Attributes:
        signal: The shape of the values: their mean (unless ``printed``) plus ``W* coefficients``.
        coefficients: ``(N, ..., J + 1)``.
        info: The iterations, and the optimality of each column (in a batch, of each graph).
    """

    __module__ = "torchgsp"

    signal: Tensor
    coefficients: Tensor
    info: Info


class _Options(NamedTuple):
    printed: bool
    tol: float | None
    max_iter: int
    steps: int | None


@operation
def wavelet_lasso(
    wavelets: Wavelets,
    values: ArrayLike,
    mask: ArrayLike,
    lam: ArrayLike = 0.1,
    tau: ArrayLike | None = None,
    *,
    printed: bool = False,
    tol: float | None = None,
    max_iter: int = 100_000,
    steps: int | None = None,
) -> Recovery:
    """Minimise ``|A a - b|² / 2 + lam * Ω(a)``, with ``R = sum(tau * |a_D|)``.

    The result is differentiable in the values, ``lam``, ``tau``, the scales and the edge weights.

    Args:
        wavelets: The transform.
        values: ``(N, ...)``. What lies outside the mask is ignored.
        mask: Which values are known: boolean, ``(N,)`` or the shape of ``values``.
        lam: Positive: a number, or one for each column.
        tau: Weights of the wavelet coefficients: ``(J,)``, ``(N, J)`` or ``(N, ..., J)``.
        printed: Solve the paper's degenerate problem instead: no ridge terms and no centring. Only
            stopping early gives it a useful answer, so its ``tol`` is 1e-3.
        tol: For the residual of the optimality condition, over ``|b|``: 1e-4 in float32 and 1e-8
            in float64.
        max_iter: The most iterations.
        steps: Unroll exactly this many steps of FISTA instead, as a layer would.

    Example:
        >>> import torchgsp as tg
        >>> wavelets, ends = tg.Wavelets(tg.generators.path(40)), torch.arange(40) % 39 == 0
        >>> wavelet_lasso(wavelets, torch.arange(40.0), ends).signal[[0, 39]].round()
        tensor([ 0., 39.])
    """
    labelled = _check(wavelets, values, mask)
    lam = checks.as_per_column(lam, "lam", labelled.values)
    checks.require_positive(lam, "lam")
    lam = structure_of(wavelets.graph).parameter(lam, "lam")
    tau = _weights(tau, wavelets, labelled)
    options = _Options(printed, tol, max_iter, steps)
    return _recover(wavelets, labelled, prox.shrink, tau, lam, False, options)


@operation
def wavelet_mixed_norm(
    wavelets: Wavelets,
    values: ArrayLike,
    mask: ArrayLike,
    p: float = math.inf,
    eps: ArrayLike = 1e-4,
    tau: ArrayLike | None = None,
    *,
    groups: str | ArrayLike = "nodes",
    printed: bool = False,
    tol: float | None = None,
    max_iter: int = 100_000,
    steps: int | None = None,
) -> Recovery:
    """Minimise ``Ω(a)`` subject to ``|A a - b|² ≤ eps``, with ``R`` the mixed norm of ``a_D``.

    The other arguments and the gradients are those of :func:`wavelet_lasso`.

    Args:
        p: The norm within a group, from 2 to infinity; see :func:`prox_mixed_norm`.
        eps: A number, or one for each column.
        groups: ``"nodes"`` for all scales of a node; ``"neighbours"`` for one scale of a node and
            its neighbours; ``"labels"`` for all scales of the nodes nearest to one label; or
            integer ids, ``(N,)`` or ``(N, J)``.
    """
    labelled = _check(wavelets, values, mask)
    prox.require_exponent(p)
    eps = checks.as_per_column(eps, "eps", labelled.values)
    checks.require_not_negative(eps, "eps")
    eps = structure_of(wavelets.graph).parameter(eps, "eps")
    tau = _weights(tau, wavelets, labelled)
    checks.require_positive(tau, "tau")
    shrink = partial(prox.shrink_groups, p=p, groups=_groups(groups, wavelets, labelled))
    options = _Options(printed, tol, max_iter, steps)
    return _recover(wavelets, labelled, shrink, prox.norm_factors(tau, p), eps, True, options)


def _check(wavelets: Wavelets, values: ArrayLike, mask: ArrayLike) -> Labelled:
    if not isinstance(wavelets, Wavelets):
        raise TypeError(f"expected torchgsp.Wavelets(graph), not {type(wavelets).__name__}")
    return as_labelled(wavelets.graph, values, mask)


def _weights(tau: ArrayLike | None, wavelets: Wavelets, labelled: Labelled) -> Tensor:
    """Return weights that broadcast against ``(N, C, J)``."""
    values, scales = labelled.values, wavelets.n_scales
    tau = checks.as_parameter(1.0 if tau is None else tau, "tau", values.device).to(values.device)
    checks.require_not_negative(tau, "tau")
    if tau.shape in ((), (scales,)):
        return structure_of(wavelets.graph).parameter(tau, "tau")
    if tau.shape != (len(values), scales):
        meaning = f"or ({len(values)}, {scales}), or ({scales},)"
        checks.require_shape(tau, "tau", (*values.shape, scales), meaning)
    return tau.reshape(len(values), tau.shape[1:-1].numel(), scales)


def _groups(groups: str | ArrayLike, wavelets: Wavelets, labelled: Labelled) -> Groups:
    (size, columns), scales = labelled.centred.shape, wavelets.n_scales
    adjacency, device = adjacency_of(wavelets.graph), wavelets.graph.device
    if not adjacency.structure.is_whole and not (isinstance(groups, str) and groups == "nodes"):
        raise NotImplementedError("on a sharded graph, the only groups are 'nodes'")
    if not isinstance(groups, str):
        ids = checks.as_integers(groups, "groups", device)
        if ids.shape != (size,):
            checks.require_shape(ids, "groups", (size, scales), f"or ({size},)")
        ids = ids.unique(return_inverse=True)[1].view(size, 1, -1)
    elif checks.require_choice(groups, "groups", ("nodes", "neighbours", "labels")) == "nodes":
        return Groups()
    elif groups == "neighbours":
        centres = adjacency.constant(neighbourhoods)
        ids = centres[:, None, None] * scales + torch.arange(scales, device=device)
    else:
        cells = [label_cells(adjacency, known) for known in labelled.mask.T]
        ids = torch.stack(cells, 1)[..., None]
    # No group may reach into another problem.
    structure = adjacency.structure
    if structure.batch is not None:
        ids = ids * structure.num_graphs + structure.batch[:, None, None]
    return Groups(
        (ids * columns + torch.arange(columns, device=device)[:, None]).expand(-1, -1, scales)
    )


@dataclass(frozen=True)
class _Penalty:
    """Ω for ``s = 1``. ``shrink(v, factors)`` is the prox of ``R``; ``ridge`` is 1 or 0."""

    shrink: Callable[[Tensor, Tensor], Tensor]
    factors: Tensor
    ridge: float

    def prox(self, v: Tensor, step: Tensor) -> Tensor:
        scaling = v[..., :1] / (1 + step * _SCALING_RIDGE * self.ridge)
        wavelet = self.shrink(v[..., 1:], step * self.factors) / (
            1 + step * _WAVELET_RIDGE * self.ridge
        )
        return torch.cat([scaling, wavelet], -1)

    def minimiser(self, z: Tensor) -> Tensor:
        """Return the ``a`` that minimises ``Ω(a) - z . a``."""
        wavelet = self.shrink(z[..., 1:], self.factors).mul(1 / _WAVELET_RIDGE)
        return torch.cat([z[..., :1] * (1 / _SCALING_RIDGE), wavelet], -1)


def _recover(
    wavelets: Wavelets,
    labelled: Labelled,
    shrink: Callable[[Tensor, Tensor], Tensor],
    factors: Tensor,
    level: Tensor,
    is_constrained: bool,
    options: _Options,
) -> Recovery:
    """``level`` is ``eps`` if the problem is constrained, and ``lam`` otherwise."""
    graph, values = wavelets.graph, labelled.values
    dtype, shape = working_dtype(values.dtype), (*values.shape, wavelets.n_scales + 1)
    per_problem = (*(() if graph.batch is None else (graph.num_graphs,)), *values.shape[1:])
    if is_empty(graph, values):
        return Recovery(values, values.new_zeros(shape), Info(0, values.new_zeros(per_problem)))
    if options.printed:
        labelled = labelled._replace(mean=0 * labelled.mean, centred=as_columns(values).double())
    tol = _PRINTED_TOL if options.printed else _DEFAULT_TOL[dtype]
    tol = tol if options.tol is None else checks.require_fraction(options.tol, "tol")

    # Everything is solved for labels of unit size, and scaled back.
    problems = Problems(structure_of(graph))
    size = problems.norm(labelled.centred) / labelled.counts.clamp(min=1).sqrt()
    unit = torch.where(size > 0, size, 1.0)
    b = (labelled.centred / problems.spread(unit, labelled.centred)).to(dtype)
    # Beyond this the coefficients are zero anyway, and float32 would overflow.
    level = (level / unit / (unit if is_constrained else 1)).clamp(max=1e15).to(dtype)
    penalty = _Penalty(shrink, factors.to(dtype), 0.0 if options.printed else 1.0)

    matrix, bank = polynomials_of(wavelets)
    operator, mask = dictionary.masked(matrix, bank, labelled.mask), labelled.mask
    if options.printed or options.steps is not None:
        norm = wavelets.frame_bounds()[1].sqrt().view(-1, 1).to(dtype)
        operator, options = replace(operator, norm=norm), options._replace(tol=tol)
        a, info = _solve_primal(operator, b, penalty, level, is_constrained, options)
    else:
        fast = dictionary.constant(matrix, bank, mask, b)
        fixed = replace(penalty, factors=penalty.factors.detach())
        constant = _equation(fast, b.detach(), fixed, level.detach(), mask, is_constrained)
        constant = constant._replace(preconditioner=_preconditioner(fast, b))
        live, inputs = None, (b, level, factors, matrix.values, bank)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
            live = _equation(operator, b, penalty, level, mask, is_constrained)
        max_iter = checks.require_count(options.max_iter, "max_iter", 1)
        a, info = solve_dual(constant, live, tol, max_iter)
    a = (a * problems.spread(size, a).to(dtype)).contiguous()
    info = Info(info.iterations, info.optimality.view(per_problem))
    return Recovery(
        labelled.restore(synthesise(matrix, bank, a)), a.to(values.dtype).view(shape), info
    )


@torch.no_grad()
@without_autocast
def _preconditioner(operator: splitting.LinearOperator, b: Tensor) -> Tensor:
    """Return the inverse row sums of the dual's Hessian, whose wavelet part is taken as 2.

    Labels on weakly attached nodes are far stiffer than those on hubs.
    """
    lifted = operator.adjoint(torch.ones_like(b))
    lifted[..., 1:] = 0
    return 2 / (2 + operator.forward(lifted).abs() / _SCALING_RIDGE)


def _solve_primal(
    operator: splitting.LinearOperator,
    b: Tensor,
    penalty: _Penalty,
    level: Tensor,
    is_constrained: bool,
    options: _Options,
) -> splitting.Result:
    _, tol, max_iter, steps = options
    if is_constrained:
        return splitting.constrained(
            operator, b, penalty.prox, level, tol=tol, max_iter=max_iter, steps=steps
        )
    lam = operator.problems.spread(level, b)[..., None]
    return splitting.fista(
        operator,
        b,
        lambda v, step: penalty.prox(v, lam * step),
        tol=tol,
        max_iter=max_iter,
        steps=steps,
    )


def _equation(
    operator: splitting.LinearOperator,
    b: Tensor,
    penalty: _Penalty,
    level: Tensor,
    mask: Tensor,
    is_constrained: bool,
) -> Equation:
    problems = operator.problems
    if not is_constrained:
        weight = problems.spread(level, b)
        return Equation(operator, penalty.minimiser, lambda nu: weight * nu, b, mask)

    # Where zero is feasible it is the answer, which a zero right-hand side gives.
    mask = mask & problems.spread(problems.dot(b, b) > level, b)
    radius = root(level)

    def inner(nu: Tensor) -> Tensor:
        return nu * problems.spread(ratio(radius, problems.norm(nu)), nu)

    return Equation(operator, penalty.minimiser, inner, b * mask, mask)
