"""The linear solve: to a tolerance on the true residual, with no gradient code.

Iterations start in float32 where that is the caller's precision. The true residual is then
computed in float64, since rounding the matrix alone can move the solution by the condition number
times 1e-7, unseen by a float32 residual. If it is too large, further runs solve for a correction.

A run is conjugate gradient, with two exceptions that ``python -m benchmarks.methods`` measures.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchgsp.engine import Operator, allocate, step_scalars
from torchgsp.linalg.iterations import ConjugateGradient, Watcher, chebyshev, chebyshev_steps
from torchgsp.linalg.matrix import SymmetricMatrix
from torchgsp.linalg.multilevel import Preconditioner
from torchgsp.linalg.stopping import Stopping

_RUNS = 6
_SINGLE_PRECISION_RUNS = 2
# The true residual stops following the recursive one near this reduction.
_SINGLE_PRECISION_REDUCTION = 1e-7
# Up to this condition number, Chebyshev iteration is faster on a large geometric graph. There the
# spectrum fills its interval, so conjugate gradient takes almost as many steps, and dearer ones.
CHEBYSHEV_CONDITION = 5000.0
# Building the multilevel preconditioner costs about this many plain iterations, and so does each
# reduction of the residual by a factor of 400 with it.
MULTILEVEL_ITERATIONS = 300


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
    return 24 + 6 * stopping.first_dtype.itemsize


def solve_columns(
    system: System, rhs: Tensor, stopping: Stopping, initial: Tensor | None, row_errors: bool
) -> tuple[Tensor, Tensor]:
    """Solve for ``(N, C)`` right-hand sides. A column that is not finite comes back as NaN.

    Returns:
        The solution and, if ``row_errors``, the sum of the residual's magnitudes in each row.
    """
    engine, rhs = system.matrix.structure.engine, rhs.contiguous()
    solution = allocate(rhs.shape, rhs.dtype, rhs.device)
    errors = rhs.new_zeros(len(rhs) if row_errors else 0, dtype=torch.float64)
    for columns, width in engine.split(rhs.shape[1], solve_bytes(stopping)):
        block = BlockSolve(system, stopping, rhs, columns, width)
        x, residual = block.solve(initial)
        engine.unload(x, solution, columns)
        if row_errors:
            sums = engine.scale(residual, block.sizes, residual).abs_().sum(1)
            errors += sums.index_select(0, engine.rank)
    return solution, errors


class BlockSolve:
    """One block of columns, as ``x - operator(x) = rhs`` with each graph's ``rhs`` of size 1.

    Attributes:
        sizes: What the right-hand side was divided by, ``(graphs, width)``.
        iterations: The sparse products so far.
    """

    def __init__(
        self, system: System, stopping: Stopping, rhs: Tensor, columns: slice, width: int
    ) -> None:
        self._system, self._stopping, self._columns = system, stopping, columns
        self._engine = engine = system.matrix.structure.engine
        self.iterations, self._stagnates = 0, False
        self._limit = stopping.iteration_limit(system.matrix.structure.total_nodes)
        self._weights = None if stopping.weight is None else engine.by_row(stopping.weight)

        alpha: Tensor | float = (
            float(system.alpha) if system.alpha.ndim == 0 else system.alpha[columns]
        )
        if isinstance(alpha, Tensor):
            alpha = torch.nn.functional.pad(alpha, (0, width - len(alpha)))
        self._divisor = system.shift + alpha
        self._damping = rhs.new_zeros(1, width, dtype=torch.float64).add_(alpha / self._divisor)

        self._rhs, self._free = engine.load(rhs, columns, self._block(rhs.dtype)), None
        if system.free is not None:
            self._free = engine.load(system.free.expand_as(rhs), columns, self._block(torch.bool))
            self._rhs.mul_(self._free)
        self.sizes = engine.norms(self._rhs, None, True)[0].clamp_(min=1e-300)
        engine.scale(self._rhs, self.sizes.reciprocal(), self._rhs)
        self._rhs_norms = self._norms(self._rhs)

    def _block(self, dtype: torch.dtype) -> Tensor:
        return self._engine.empty(1, self._damping.shape[1], dtype)[0]

    def _in(self, dtype: torch.dtype, block: Tensor) -> Tensor:
        return block if block.dtype == dtype else self._block(dtype).copy_(block)

    def _operator(self, dtype: torch.dtype) -> Operator:
        return Operator(self._system.matrix.entries(dtype), self._damping.to(dtype), self._free)

    def _norms(self, block: Tensor) -> tuple[Tensor, Tensor]:
        return self._engine.norms(block, self._weights, self._stopping.max_norm)

    def solve(self, initial: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the solution, and the true residual of the scaled system."""
        engine, stopping = self._engine, self._stopping
        x, residual, norms, reached = None, self._rhs, self._rhs_norms, 1.0
        if initial is not None:
            x = engine.load(initial, self._columns, self._block(torch.float64))
            x = engine.scale(x, (self._divisor / self.sizes).where(norms[0] != 0, 0), x)
            x = x if self._free is None else x.mul_(self._free)
        for run in range(_RUNS + 1):
            if x is not None:
                residual = self._residual(x)
                norms = self._norms(residual)
                reached = self._relative(norms[0])
                if reached <= stopping.rtol or self._is_only_rounding(norms[0], x):
                    return engine.scale(x, self.sizes / self._divisor, x), residual
                if reached == math.inf:  # A run in float32 has broken down.
                    x, residual, norms, reached = None, self._rhs, self._rhs_norms, 1.0
            if run == _RUNS or self.iterations >= self._limit:
                break
            dtype = stopping.first_dtype if run < _SINGLE_PRECISION_RUNS else torch.float64
            aim = min(stopping.aim, stopping.rtol)
            if run < _SINGLE_PRECISION_RUNS and (
                steps := self._chebyshev_steps(reached / aim, dtype)
            ):
                change = chebyshev(
                    engine, self._operator(dtype), self._in(dtype, residual), self._radius, steps
                )
                self.iterations += steps
            else:
                change = self._conjugate_gradient(residual, norms, aim, dtype)
            del residual  # Its memory serves for the sum.
            x = change if x is None else self._in(torch.float64, x).add_(change)
            del change
        raise self._failure(reached)

    def _residual(self, x: Tensor) -> Tensor:
        out, scalars = self._block(x.dtype), step_scalars(1, -1, 0, 1, x.device)
        one = self._damping.new_ones(1, 1, 1)
        self._engine.recur(
            self._operator(torch.float64), (out, x, out), scalars, one, self._rhs[None]
        )
        return out

    def _relative(self, norms: Tensor) -> float:
        """Return the worst relative residual."""
        # Overflowed gradients must travel on as NaN, for a loss scaler to see.
        ratios = (norms / self._rhs_norms[0]).nan_to_num_(math.inf, math.inf)
        return float(ratios.where(self._rhs_norms[0] > 0, 0).max())

    def _is_only_rounding(self, norms: Tensor, x: Tensor) -> bool:
        """Tell whether evaluating the residual in float64 can by itself cause what is left."""
        if not self._stopping.forgive_rounding or x.dtype != torch.float64:
            return False
        terms = 4 + self._system.matrix.structure.most_neighbours / 8
        rounding = terms * torch.finfo(torch.float64).eps * self._norms(x)[0]
        return self._relative(norms - rounding) <= self._stopping.rtol

    @property
    def _radius(self) -> float:
        """A bound on the operator's norm."""
        return max(1e-3, (self._stopping.condition - 1) / (self._stopping.condition + 1))

    def _chebyshev_steps(self, reduction: float, dtype: torch.dtype) -> int:
        """Return how many would do, or 0 if conjugate gradient is the better method."""
        if not self._engine.is_geometric or self._stopping.condition > CHEBYSHEV_CONDITION:
            return 0
        # With no shift, the spectrum is sparse at its low end, which conjugate gradient exploits.
        # It then takes half the steps, and only in wide blocks are they twice as dear.
        if self._system.shift == 0 and self._damping.shape[1] < 8:
            return 0
        most = 1 / _SINGLE_PRECISION_REDUCTION if dtype == torch.float32 else 1e16
        steps = chebyshev_steps(self._radius, min(1.1 * reduction, most))
        return steps if steps <= self._limit - self.iterations else 0

    def watched_run(self, watch: Watcher) -> None:
        """Make one run of plain conjugate gradient, for its iterations' sake."""
        aim, dtype = 0.7 * self._stopping.rtol, self._stopping.first_dtype
        self._conjugate_gradient(self._rhs, self._rhs_norms, aim, dtype, watch)

    def _conjugate_gradient(
        self,
        residual: Tensor,
        norms: tuple[Tensor, Tensor],
        aim: float,
        dtype: torch.dtype,
        watch: Watcher | None = None,
    ) -> Tensor:
        """Bring a residual with those norms towards the relative size ``aim``."""
        goal, limit = aim * self._rhs_norms[0], self._limit - self.iterations
        if dtype == torch.float32:
            goal = goal.maximum(_SINGLE_PRECISION_REDUCTION * norms[0])
            # Long rows can make the float32 system indefinite; do not wait for it for long.
            limit = min(limit, 100 + 20 * math.ceil(math.sqrt(self._stopping.condition)))

        def excess(norms: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            return (norms[0] / goal).nan_to_num_(0.0, 0.0).amax(0, keepdim=True), norms[1]

        operator, scale = self._operator(dtype), None if watch else self._system.scale
        cg = ConjugateGradient(
            self._engine, operator, residual, lambda r: excess(self._norms(r)), excess(norms)
        )
        if scale is not None and (self._stagnates or self._find_stagnation(cg, limit)):
            cg.restart(
                Preconditioner(
                    self._system.matrix, scale.detach(), self._operator(torch.float64), dtype
                )
            )
        cg.run(limit, watch)
        self.iterations += cg.count
        return cg.x

    def _find_stagnation(self, cg: ConjugateGradient, limit: int) -> bool:
        """Iterate, and judge the rate of convergence each time the iterations have doubled."""
        stop, gap = MULTILEVEL_ITERATIONS // 10 + 1, math.inf
        while not (self._stagnates or cg.run(min(stop, limit)) or cg.count == limit):
            rate = (gap - cg.gap) / (stop / 2)
            cost = MULTILEVEL_ITERATIONS * (1 + cg.gap / math.log(400))
            stop, gap, self._stagnates = 2 * stop, cg.gap, cg.gap > rate * cost
        return self._stagnates

    def _failure(self, residual: float) -> ConvergenceError:
        if self.iterations >= self._limit:
            remedy = "raise max_iter, or loosen rtol"
        else:
            remedy = "float64 cannot reach that on this system: loosen rtol, or leave it unset"
        return ConvergenceError(
            f"conjugate gradient reached a relative residual of {residual:.2e} after "
            f"{self.iterations} iterations, and needed {self._stopping.rtol:.2e}; {remedy}"
        )
