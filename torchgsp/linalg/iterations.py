"""The two iterations that solve ``x - operator(x) = r`` on one block, starting from zero."""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchgsp.engine import Engine, Operator
from torchgsp.monitor import Task

# No target is lower, so that a column stops well before anything underflows.
_LEAST_TARGET = {torch.float32: 1e-30, torch.float64: 1e-280}
# Aiming a little low leaves room for the gap between the recursive residual and the true one.
_SQUARED_MARGIN = 0.8
_FIRST_RUN = 24

Precondition = Callable[[Tensor], Tensor]
Watcher = Callable[[Tensor, Tensor], None]
"""Sees the residual before an iteration, and two rows of ``dots`` that are filled after it."""


def chebyshev_steps(radius: float, reduction: float) -> int:
    """Return the steps that divide a residual by ``reduction``, for an operator of that norm."""
    return math.ceil(math.acosh(max(1.01, reduction)) / math.acosh(1 / radius))


def chebyshev(engine: Engine, operator: Operator, r: Tensor, radius: float, steps: int) -> Tensor:
    """Chebyshev iteration. It needs no dot products, so a back end can overlap its steps."""
    blocks = [engine.empty(1, r.shape[1], r.dtype)[0] for _ in range(2)]
    terms = [r, r, *(blocks[k % 2] for k in range(steps))]
    scalars, gains = _chebyshev_scalars(radius, steps, r.dtype, r.device)
    length, task = engine.longest_run(r.shape[1]), Task("Chebyshev iteration")
    task.converge(0, 1.0, 0.5)
    for start in range(0, steps, length):
        run = slice(start, start + length)
        engine.recur(operator, terms[start : run.stop + 2], scalars[run], gains[run], r[None])
        if task.is_watched:
            # These steps read no residual, so this is the bound on it.
            bounds = (
                1 / math.cosh(k * math.acosh(1 / radius)) for k in (min(run.stop, steps), steps)
            )
            task.converge(min(run.stop, steps), *bounds)
    return terms[-1]


@functools.lru_cache(64)
def _chebyshev_scalars(
    radius: float, steps: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Each step is ``weight * (operator(x) + r) + (1 - weight) * previous``."""
    angle = math.acosh(1 / radius)
    weights = 2 / (1 + radius * math.sinh(angle) * np.tanh(np.arange(steps) * angle))
    scalars = np.stack([weights, 0 * weights, 1 - weights], 1)
    weights[0], scalars[0], scalars[1:2, 2] = 1, 0, 0
    gains = torch.tensor(weights[:, None, None], dtype=dtype, device=device)
    return torch.tensor(scalars, device=device), gains


class ConjugateGradient:
    """Batched conjugate gradient, which can be paused and given a preconditioner.

    ``measure`` gives a residual's ``(1, width)`` norms over those that are wanted, and its sums of
    squares. ``first`` is that for ``r``.

    Attributes:
        x: The solution so far.
        count: The iterations so far.
        gap: The logarithm of the reduction that the slowest column still needs.
    """

    def __init__(
        self,
        engine: Engine,
        operator: Operator,
        r: Tensor,
        measure: Callable[[Tensor], tuple[Tensor, Tensor]],
        first: tuple[Tensor, Tensor],
    ) -> None:
        self._engine, self._operator, self._measure = engine, operator, measure
        dtype, width = operator.entries.dtype, r.shape[1]
        self._blocks = [engine.empty(1, width, dtype)[0] for _ in range(4)]
        self.x, self._r, self._p = (
            self._blocks[0].zero_(),
            self._blocks[1].copy_(r),
            self._blocks[2].zero_(),
        )
        self._dots = self.x.new_zeros(3, width)
        self._dots[:1] = first[1]
        self._aim(*first)
        self._precondition: Precondition | None = None
        self._task, self._first_squares = Task("conjugate gradient"), None
        self.count, self.gap, self._is_finished = 0, math.inf, False

    def _aim(self, excess: Tensor, squares: Tensor) -> None:
        # Only r . r is free on every iteration: guess where the norm that is wanted will be met.
        targets = (_SQUARED_MARGIN * squares / excess.square()).where(excess > 1, math.inf)
        self._targets = targets.to(self.x.dtype).clamp_(min=_LEAST_TARGET[self.x.dtype])

    def restart(self, precondition: Precondition) -> None:
        """Go on from the present solution with a preconditioner."""
        self._precondition, self._dots[1] = precondition, 0

    def run(self, limit: int, watch: Watcher | None = None) -> bool:
        """Iterate until ``count`` is ``limit`` at most, and tell whether every column finished."""
        engine, r, kind = self._engine, self._r, (self.x.shape[1], self.x.dtype)
        # The length of a run changes no result, since finished columns stand still.
        length = engine.recent_iterations.get(kind, _FIRST_RUN) * 9 // 8 + 2
        while not self._is_finished and self.count < limit:
            length = min(length, engine.longest_run(r.shape[1]), limit - self.count)
            length = 1 if watch or self._precondition else length
            dots = r.new_zeros(length + 1, *self._dots.shape)
            dots[0] = self._dots
            if watch is not None:
                watch(r, dots)
            z = r if self._precondition is None else self._precondition(r)
            engine.conjugate_gradient(self._operator, [*self._blocks, z], dots, self._targets)
            excess, squares = self._measure(r)
            read = torch.cat([dots[:, 0], self._targets, excess]).cpu().numpy()
            moves = (read[:-2] > read[-2]).any(1)
            taken = int(moves[:-1].sum())
            self._dots, length = dots[taken], 2 * length
            self._record(read[: taken + 1], read[-2])
            if not moves[taken]:
                self._is_finished = taken == 0 or not (read[-1] > 1).any()
                engine.recent_iterations[kind] = self.count
                if not self._is_finished:
                    self._aim(excess, squares)
        return self._is_finished

    @np.errstate(all="ignore")
    def _record(self, squares: np.ndarray, targets: np.ndarray) -> None:
        self.gap = math.log(np.fmax.reduce(squares[-1] / targets, initial=1.0)) / 2
        if self._task.is_watched:
            self._first_squares = squares[0] if self.count == 0 else self._first_squares
            residuals = np.fmax.reduce(squares / self._first_squares, 1, initial=0.0) ** 0.5
            for k in range(self.count > 0, len(squares)):
                goal = residuals[-1] * math.exp(-self.gap)
                self._task.converge(self.count + k, float(residuals[k]), goal)
        self.count += len(squares) - 1
