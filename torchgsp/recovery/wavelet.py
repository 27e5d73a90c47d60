"""Regression by sparse wavelet coefficients: problems (2) and (4) of Shuman et al.

As printed they are degenerate. The scaling coefficients are free and can fit any labels alone, so
the optimum has no wavelets and arbitrary values elsewhere. By default the penalty is therefore

    Ω(a) = R(a_D) + |a - c|² / (2 s)

where ``a_D`` are the wavelet coefficients, ``c`` the coefficients of a smooth interpolant of the
labels, and ``s`` the size of that interpolant's detail at the labels.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import without_autocast, working_dtype
from torchgsp.graph import (
    Labelled,
    adjacency_of,
    as_columns,
    as_labelled,
    is_empty,
    operation,
    structure_of,
)
from torchgsp.recovery import dictionary, prox, splitting
from torchgsp.recovery.dual import Dual, solve_dual
from torchgsp.recovery.groups import label_cells, neighbourhoods
from torchgsp.recovery.penalty import Penalty
from torchgsp.recovery.prior import interpolant
from torchgsp.recovery.problems import Info, Limits, Problems
from torchgsp.spectral import Wavelets
from torchgsp.spectral.wavelets import polynomials_of

# The paper's values, here in units of s and of s².
_DEFAULT_LAM, _DEFAULT_EPS = 0.1, 1e-4
# Beyond this a level changes nothing, and float32 would overflow.
_HIGHEST_LEVEL = 1e12
_DEFAULT_TOL = {torch.float32: 1e-4, torch.float64: 1e-8}
_PRINTED_TOL = 1e-3


@dataclass(frozen=True)
class Recovery:
    """A recovered signal.

    Attributes:
        signal: The mean of the known values (unless ``printed``) plus ``W* coefficients``.
        coefficients: ``(N, ..., J + 1)``.
        info: The iterations, and the optimality of each column (in a batch, of each graph).

    Example:
        >>> import torchgsp as tg
        >>> wavelets = tg.Wavelets(tg.generators.path(3))
        >>> result = wavelet_lasso(wavelets, [1, 0, 3], [True, False, True])
        >>> result.signal.shape, result.coefficients.shape
        (torch.Size([3]), torch.Size([3, 5]))
    """

    __module__ = "torchgsp"

    signal: Tensor
    coefficients: Tensor
    info: Info


@operation
def wavelet_lasso(
    wavelets: Wavelets,
    values: ArrayLike,
    mask: ArrayLike,
    lam: ArrayLike | None = None,
    tau: ArrayLike | None = None,
    *,
    printed: bool = False,
    tol: float | None = None,
    max_iter: int = 100_000,
    steps: int | None = None,
) -> Recovery:
    """Fill in and denoise a signal whose wavelet coefficients ``a_D`` are sparse.

    With ``b`` the centred labels and ``A`` the labelled rows of ``W*``, this minimises

        |A a - b|² / 2 + lam * Ω(a),    Ω(a) = sum(tau * |a_D|) + |a - c|² / (2 s).

    ``c`` holds the coefficients of a smooth interpolant, which spans any gap between the labels.
    ``s`` is the root mean square, at the labels, of what the scaling function misses of it. The
    result is differentiable in the values, ``lam``, ``tau``, the scales and the edge weights.

    Args:
        wavelets: The transform.
        values: ``(N, ...)``. What lies outside the mask is ignored.
        mask: Which values are known: boolean, ``(N,)`` or the shape of ``values``.
        lam: Positive, in the units of the values: a number, or one for each column. The default is
            ``s / 10``. To remove noise, use about its standard deviation.
        tau: Weights of the wavelet coefficients: ``(J,)``, ``(N, J)`` or ``(N, ..., J)``.
        printed: Solve the paper's degenerate problem instead, without ``|a - c|²`` and without
            centring; ``s`` is then 1. Only stopping early gives it a useful
            answer, so its ``tol`` is 1e-3.
        tol: For the residual of the optimality condition, over ``|b|``: 1e-4 in float32 and 1e-8
            in float64.
        max_iter: The most iterations.
        steps: Unroll exactly this many iterations instead, as a layer would.

    Example:
        >>> import torchgsp as tg
        >>> wavelets, ends = tg.Wavelets(tg.generators.path(901)), torch.arange(901) % 900 == 0
        >>> wavelet_lasso(wavelets, torch.linspace(1, 4, 901), ends).signal[::300].round(decimals=1)
        tensor([1., 2., 3., 4.])
    """
    labelled = _check(wavelets, values, mask)
    if lam is not None:
        lam = checks.as_per_column(lam, "lam", labelled.values)
        checks.require_positive(lam, "lam")
        lam = structure_of(wavelets.graph).parameter(lam, "lam")
    penalty = Penalty(_weights(tau, wavelets, labelled))
    limits = _limits(labelled, printed, tol, max_iter, steps)
    return _recover(wavelets, labelled, penalty, lam, printed, limits)


@operation
def wavelet_mixed_norm(
    wavelets: Wavelets,
    values: ArrayLike,
    mask: ArrayLike,
    p: float = math.inf,
    eps: ArrayLike | None = None,
    tau: ArrayLike | None = None,
    *,
    groups: str | ArrayLike = "nodes",
    printed: bool = False,
    tol: float | None = None,
    max_iter: int = 100_000,
    steps: int | None = None,
) -> Recovery:
    """Fill in a signal whose wavelet coefficients ``a_D`` are zero in most groups.

    Subject to ``|A a - b|² ≤ eps``, this minimises

        Ω(a) = sum over groups of sum(tau * |a_D|^p)^(1/p) + |a - c|² / (2 s).

    The symbols, the other arguments and the gradients are those of :func:`wavelet_lasso`.

    Args:
        p: The norm within a group, from 2 to infinity; see :func:`prox_mixed_norm`.
        eps: A number, or one for each column. The default is ``s² / 10,000``. To remove noise, use
            about its variance times the number of labels.
        groups: ``"nodes"`` for all scales of a node; ``"neighbours"`` for one scale of a node and
            its neighbours; ``"labels"`` for all scales of the nodes nearest to one label; or
            integer ids, ``(N,)`` or ``(N, J)``.

    Example:
        >>> import torchgsp as tg
        >>> wavelets, nodes = tg.Wavelets(tg.generators.path(100)), torch.arange(100)
        >>> step = 1.0 + (nodes >= 50)
        >>> wavelet_mixed_norm(wavelets, step, nodes % 7 == 0).signal[[20, 80]].round(decimals=1)
        tensor([1., 2.])
    """
    labelled = _check(wavelets, values, mask)
    prox.require_exponent(p)
    if eps is not None:
        eps = checks.as_per_column(eps, "eps", labelled.values)
        checks.require_not_negative(eps, "eps")
        eps = structure_of(wavelets.graph).parameter(eps, "eps")
    tau = _weights(tau, wavelets, labelled)
    checks.require_positive(tau, "tau")
    penalty = Penalty(prox.norm_factors(tau, p), p, _group_ids(groups, wavelets, labelled))
    limits = _limits(labelled, printed, tol, max_iter, steps)
    return _recover(wavelets, labelled, penalty, eps, printed, limits)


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


def _group_ids(groups: str | ArrayLike, wavelets: Wavelets, labelled: Labelled) -> Tensor | None:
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
        return None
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
    return (ids * columns + torch.arange(columns, device=device)[:, None]).expand(-1, -1, scales)


def _limits(
    labelled: Labelled, printed: bool, tol: float | None, max_iter: int, steps: int | None
) -> Limits:
    default = _PRINTED_TOL if printed else _DEFAULT_TOL[working_dtype(labelled.values.dtype)]
    return Limits.for_user(default, tol, max_iter, steps)


@without_autocast
def _recover(
    wavelets: Wavelets,
    labelled: Labelled,
    penalty: Penalty,
    level: Tensor | None,
    printed: bool,
    limits: Limits,
) -> Recovery:
    """``level`` is ``lam`` for the lasso's penalty, and ``eps`` for a mixed norm."""
    graph, values = wavelets.graph, labelled.values
    dtype, shape = working_dtype(values.dtype), (*values.shape, wavelets.n_scales + 1)
    per_problem = (*(() if graph.batch is None else (graph.num_graphs,)), *values.shape[1:])
    if is_empty(graph, values):
        return Recovery(values, values.new_zeros(shape), Info(0, values.new_zeros(per_problem)))
    if printed:
        labelled = labelled._replace(mean=0 * labelled.mean, centred=as_columns(values).double())
    matrix, bank = polynomials_of(wavelets)
    operator, mask = dictionary.on_nodes(matrix, bank), labelled.mask.expand_as(labelled.centred)
    problems, is_constrained = operator.problems, penalty.p is not None
    penalty = replace(penalty, factors=penalty.factors.to(dtype))
    lower, upper = (bound.view(-1, 1).to(dtype) for bound in wavelets.frame_bounds())

    # Labels of any magnitude are brought to unit size, so that float32 can hold their squares.
    unit = _root_mean_square(problems, labelled.centred, labelled.counts)
    b = (labelled.centred / problems.spread(unit, mask)).to(dtype)
    default = _DEFAULT_EPS if is_constrained else _DEFAULT_LAM
    if printed:
        level = _relative(default if level is None else level, unit, is_constrained).to(dtype)
        operator = replace(operator, norm=upper.sqrt())
        a, info = _solve_printed(operator, b, mask, penalty, level, limits)
    else:
        prior = interpolant(adjacency_of(graph), matrix, bank, b, labelled.mask, limits.tol)
        # The dual is solved for what the smooth part leaves, in units of s.
        s = _root_mean_square(problems, prior.detail * mask, labelled.counts).to(dtype)
        detail = prior.detail / problems.spread(s, b)
        # 2 W / (lower + upper) is the multiple of W that comes closest to inverting W*.
        centre = operator.adjoint(detail * problems.spread((2 / (lower + upper)).expand_as(s), b))
        if level is None:
            level = torch.full_like(s, default)
        else:
            level = _relative(level, unit * s, is_constrained).to(dtype)
        dual = Dual(
            operator, penalty, centre, detail * mask, mask,
            level, upper.expand_as(s), problems.norm(b) / s, is_constrained,
        )  # fmt: skip
        a, info = solve_dual(dual, matrix, bank, limits)
        a = a * problems.spread(s, a)
        a = torch.cat([a[..., :1] + prior.scaling[..., None], a[..., 1:]], 2)
    a = (a * problems.spread(unit, a).to(dtype)).contiguous()
    info = Info(info.iterations, info.optimality.view(per_problem))
    return Recovery(labelled.restore(operator.forward(a)), a.to(values.dtype).view(shape), info)


def _root_mean_square(problems: Problems, known: Tensor, counts: Tensor) -> Tensor:
    """Return each problem's, or 1 where its values are all zero."""
    size = problems.norm(known.double()) / counts.clamp(min=1).sqrt()
    return torch.where(size > 0, size, 1.0)


def _relative(level: Tensor | float, unit: Tensor, is_constrained: bool) -> Tensor:
    """Return each problem's ``eps`` or ``lam``, for values in that unit."""
    relative: Tensor = level / unit / (unit if is_constrained else 1)
    return relative.clamp(max=_HIGHEST_LEVEL)


def _solve_printed(
    synthesis: splitting.LinearOperator,
    b: Tensor,
    mask: Tensor,
    penalty: Penalty,
    level: Tensor,
    limits: Limits,
) -> splitting.Result:
    operator = replace(
        synthesis,
        forward=lambda a: synthesis.forward(a) * mask,
        adjoint=lambda x: synthesis.adjoint(x * mask),
    )
    tol, max_iter, steps, _ = limits
    if penalty.p is not None:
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
