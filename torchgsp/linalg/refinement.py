"""Solving to a tolerance on the true residual, with no gradient code.

Iterations start in float32 where that is the caller's precision. The true residual is then
computed in float64, since rounding the matrix alone can move the solution by the condition number
times 1e-7, unseen by a float32 residual. If it is too large, further runs solve for a correction.
"""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from torchgsp.engine import Coefficient, Frame, Operator, allocate
from torchgsp.linalg.cg import Iteration, Watcher
from torchgsp.linalg.matrix import SymmetricMatrix
from torchgsp.linalg.meter import Meter
from torchgsp.linalg.multilevel import Preconditioner
from torchgsp.linalg.stopping import Stopping

_RUNS = 6
_SINGLE_PRECISION_RUNS = 2
# The true residual stops following the recursive one near this reduction.
_SINGLE_PRECISION_REDUCTION = 1e-7


class ConvergenceError(RuntimeError):
    """A solver missed its tolerance."""

    __module__ = "torchgsp"


@dataclass(frozen=True)
class System:
    """The positive definite ``shift * I + alpha * (I - matrix)``, on the nodes that are ``free``.

    Attributes:
        matrix: ``D^-1/2 W D^-1/2``, or a principal part of it, so its norm is at most 1. The
            scaling by the degrees is the Jacobi preconditioner of the unnormalised system.
        alpha: Float64, one number or one for each column.
        free: Boolean ``(N, 1)`` or ``(N, C)``. Elsewhere the solution is zero.
        scale: ``D^-1/2``, without which there is no multilevel preconditioner.
    """

    matrix: SymmetricMatrix
    shift: float
    alpha: Tensor
    free: Tensor | None = None
    scale: Tensor | None = None


def solve_bytes(stopping: Stopping) -> int:
    """Return about the work space of a solve, for each node and column."""
    return 24 + 7 * stopping.first_dtype.itemsize


def solve_columns(
    system: System, rhs: Tensor, stopping: Stopping, initial: Tensor | None, row_errors: bool
) -> tuple[Tensor, Tensor]:
    """Solve for ``(N, C)`` right-hand sides. A column that is not finite comes back as NaN.

    Returns:
        The solution and, if ``row_errors``, the sum of the residual's magnitudes in each row.
    """
    solution = allocate(rhs.shape, rhs.dtype, rhs.device)
    errors = rhs.new_zeros((len(rhs) if row_errors else 0, 1), dtype=torch.float64)
    for columns, frame in system.matrix.frames(rhs.shape[1], solve_bytes(stopping)):
        block = BlockSolve(system, stopping, columns, frame, rhs)
        x, residual = block.solve(None if initial is None else initial[:, columns])
        if row_errors:
            sums = block.meter.scale(residual, block.sizes).abs_() @ residual.new_ones(frame.width)
            unloaded = torch.empty_like(errors)
            Frame(frame.layout, 1, 1).unload(sums[:, None], unloaded)
            errors += unloaded
        frame.unload(x, solution[:, columns])
    return solution, errors[:, 0]


class BlockSolve:
    """One block of columns, with the system and each graph's right-hand side scaled to size 1."""

    def __init__(
        self, system: System, stopping: Stopping, columns: slice, frame: Frame, rhs: Tensor
    ) -> None:
        self.matrix, self.stopping, self.frame = system.matrix, stopping, frame
        self.meter = Meter(system.matrix.structure, frame, stopping.weight, stopping.max_norm)
        self.iterations = 0
        self._scale, self._has_crawled = system.scale, False
        self.limit = stopping.iteration_limit(system.matrix.structure.total_nodes)
        self.result_dtype = rhs.dtype

        per_column = system.alpha.ndim > 0
        alpha = frame.pad_columns(system.alpha[columns]) if per_column else float(system.alpha)
        self.divisor: Coefficient = system.shift + alpha
        self.damping = alpha / self.divisor
        self.radius = (
            float(self.damping.max()) if isinstance(self.damping, Tensor) else self.damping
        )

        self.rhs = frame.load(rhs[:, columns], torch.float64)
        self.free = None
        if system.free is not None:
            shared = system.free.shape[1] == 1
            self.free = frame.load(system.free if shared else system.free[:, columns], torch.bool)
            self.rhs.mul_(self.free)
        self.sizes = self.meter.largest(self.rhs)
        self.inverse_sizes = torch.where(self.sizes > 1e-300, 1 / self.sizes, 0.0)
        self.meter.scale(self.rhs, self.inverse_sizes)

    def operator(self, dtype: torch.dtype, t: float, b: float, c: float) -> Operator:
        """Return the step ``t * (T @ x) + b * x + c * z``, where the system is ``I - T``."""
        free = None if self.free is None else self.frame.copy(self.free, dtype)
        return self.matrix.operator(self.frame, dtype, t * self.damping, b, c, free)

    def solve(self, initial: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the solution, and the true residual of the scaled system."""
        frame, meter, stopping = self.frame, self.meter, self.stopping
        x, residual = None, self.rhs
        if initial is not None:
            x = meter.scale(frame.load(initial, torch.float64), self.inverse_sizes * self.divisor)
            x = x if self.free is None else x.mul_(self.free)
        subtract = self.operator(torch.float64, 1.0, -1.0, 1.0)
        achieved = rhs_norm = meter.norm(self.rhs, subtract)
        allowed, aim = stopping.rtol * rhs_norm, min(stopping.aim, stopping.rtol) * rhs_norm

        for run in range(_RUNS + 1):
            if x is not None:
                residual = frame.empty(torch.float64) if residual is self.rhs else residual
                subtract.step(x, residual, self.rhs)
                achieved = meter.norm(residual, subtract)
                if self._passes(achieved, allowed) or (
                    stopping.forgive_rounding
                    and self._passes(achieved, allowed + self._rounding(x, subtract))
                ):
                    meter.scale(x, self.sizes / self.divisor)
                    return frame.convert(x, self.result_dtype), residual
            if run == _RUNS or self.iterations >= self.limit:
                break
            dtype = stopping.first_dtype if run < _SINGLE_PRECISION_RUNS else torch.float64
            change = self.iterate(residual, achieved, aim, dtype)
            x = frame.convert(change, torch.float64) if x is None else x.add_(change)
            del change
        raise self._failure(float((achieved / rhs_norm).nan_to_num().max()))

    def _passes(self, achieved: Tensor, allowed: Tensor) -> bool:
        # Overflowed gradients must travel on as NaN, for a loss scaler to see.
        return bool(((achieved <= allowed) | ~self.sizes.isfinite().all(0)).all())

    def _rounding(self, x: Tensor, operator: Operator) -> Tensor:
        """The residual that evaluating it in float64 can cause by itself."""
        terms = 4 + self.frame.layout.longest_row / 8
        return terms * torch.finfo(torch.float64).eps * self.meter.norm(x, operator)

    def iterate(
        self,
        rhs: Tensor,
        norm: Tensor,
        goal: Tensor,
        dtype: torch.dtype,
        watch: Watcher | None = None,
    ) -> Tensor:
        """Make one run, which brings the residual ``rhs`` from ``norm`` towards ``goal``."""
        budget = self.limit - self.iterations
        if dtype == torch.float32:
            goal = goal.maximum(_SINGLE_PRECISION_REDUCTION * norm)
            # Long rows can make the float32 system indefinite; do not wait for it for long.
            budget = min(budget, 100 + 20 * math.ceil(math.sqrt(self.stopping.condition)))
        # Chebyshev iteration cannot watch its residual, so once a run has missed, only CG goes on.
        radius = self.radius if self.iterations == 0 else 1.0
        build = None if self._scale is None else partial(self._preconditioner, self._scale, dtype)
        iteration = Iteration(partial(self.operator, dtype), radius, self.meter, build)
        if self._has_crawled and build is not None:
            iteration.precondition = build()
        x = iteration.run(rhs, goal, budget, watch)
        self._has_crawled = iteration.precondition is not None
        self.iterations += iteration.count
        return x.nan_to_num_(0.0, 0.0, 0.0) if dtype == torch.float32 else x

    def _preconditioner(self, scale: Tensor, dtype: torch.dtype) -> Preconditioner:
        system = self.operator(torch.float64, -1.0, 1.0, 0.0)
        return Preconditioner(self.matrix, scale.detach(), system, dtype)

    def _failure(self, residual: float) -> ConvergenceError:
        if self.iterations >= self.limit:
            remedy = "raise max_iter, or loosen rtol"
        else:
            remedy = "float64 cannot reach that on this system: loosen rtol, or leave it unset"
        return ConvergenceError(
            f"conjugate gradient reached a relative residual of {residual:.2e} after "
            f"{self.iterations} iterations, and needed {self.stopping.rtol:.2e}; {remedy}"
        )
