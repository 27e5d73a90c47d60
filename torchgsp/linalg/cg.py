"""Batched conjugate gradient on one block, finished by Chebyshev iteration where that pays.

Where the spectrum fills its interval, as on meshes and neighbour graphs, CG converges no faster
than Chebyshev iteration, whose steps need no dot products and move half the bytes. Where it has
gaps, as on social graphs, CG is many times faster. So CG starts, and its pace decides.
Where it crawls, as with few known values on a mesh, it goes on with a preconditioner.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchgsp.engine import Operator
from torchgsp.linalg.meter import Meter
from torchgsp.monitor import Task

# Aiming a little low leaves room for the gap between the recursive residual and the true one.
_SQUARED_MARGIN = 0.8
# CG is judged after this many iterations, and this share of the steps that Chebyshev would need.
_TRIAL_ITERATIONS = 4
_TRIAL_SHARE = 0.08
# Above this radius (alpha = 1000), CG often speeds up late, and handing over is a bad bet.
_LARGEST_RADIUS = 0.9991
# Preconditioned CG takes about this many iterations to gain a factor e, and its set-up as long as
# this many plain ones. Plain CG starts fast on any system, so it is judged only after a while.
_PRECONDITIONED_PACE = 13
_SET_UP_ITERATIONS = 200
_FIRST_JUDGEMENT = 32

Precondition = Callable[[Tensor], Tensor]
Watcher = Callable[[Tensor, Tensor, Tensor], None]
"""Sees ``r``, ``r . r`` and ``p . q`` before each update. A watched run is CG to the end."""


class Iteration:
    """Solves ``(I - T) x = rhs`` from zero, for a symmetric ``T`` with norm at most ``radius``.

    ``operator(t, b, c)`` must return the step ``t * (T @ x) + b * x + c * z``, and
    ``preconditioner()`` builds one, if that turns out to pay.
    """

    def __init__(
        self,
        operator: Callable[[float, float, float], Operator],
        radius: float,
        meter: Meter,
        preconditioner: Callable[[], Precondition] | None = None,
    ) -> None:
        self._make_operator = operator
        self._system = operator(-1.0, 1.0, 0.0)
        self._radius = radius
        self._meter = meter
        self._task = Task("conjugate gradient")
        self._make_preconditioner = preconditioner
        self.precondition: Precondition | None = None
        self.count = 0

    def run(self, rhs: Tensor, goal: Tensor, limit: int, watch: Watcher | None = None) -> Tensor:
        """Iterate, ``limit`` times at most, until the residual's norms should be below ``goal``."""
        system, frame, dtype = self._system, self._system.frame, self._system.dtype
        x, r, q = frame.empty(dtype).zero_(), frame.copy(rhs, dtype), frame.empty(dtype)
        p = frame.empty(dtype)
        rr = self._first_rr = self._restart(r, p)
        while self.count < limit:
            # Only r . r is free on every iteration: guess where the norm asked for will be met.
            excess = self._excess(r, rr, goal)
            targets = torch.where(excess > 1, _SQUARED_MARGIN * rr / excess**2, math.inf)
            pace = _Pace(targets.clamp_(min=system.frozen_below).tolist(), system)
            while stride := min(pace.next_stride(rr.tolist()), limit - self.count):
                self._report(rr, pace.gap)
                if watch is None and self.precondition is None:
                    if self._should_hand_over(pace, limit):
                        steps = self._chebyshev_steps(float(self._excess(r, rr, goal).max()))
                        return self._chebyshev(x, r, p, q, min(steps, limit - self.count))
                    if self._make_preconditioner is not None and pace.crawls():
                        self.precondition = self._make_preconditioner()
                        rr = self._restart(r, p)
                        break
                for _ in range(stride):
                    rr = self._advance(x, r, p, q, rr, watch)
                pace.iterations += stride
                self.count += stride
            if pace.iterations == 0:
                break
        self._report(rr, 0.0)
        return x

    def _restart(self, r: Tensor, p: Tensor) -> Tensor:
        p.copy_(r if self.precondition is None else self.precondition(r))
        return self._system.dot(r, p)

    def _advance(
        self, x: Tensor, r: Tensor, p: Tensor, q: Tensor, rr: Tensor, watch: Watcher | None
    ) -> Tensor:
        """Take one iteration. With a preconditioner, ``rr`` stands for ``r . z``."""
        system = self._system
        pq = system.step_and_dot(p, q)
        if watch is not None:
            watch(r, rr, pq)
        z, new_rr = r, system.move_residual(r, q, rr, pq)
        if self.precondition is not None:
            z = self.precondition(r)
            new_rr = system.dot(r, z)
        system.move_solution(x, p, z, rr, pq, new_rr)
        return new_rr

    def _report(self, rr: Tensor, gap: float) -> None:
        if self._task.is_watched:
            self._residual = float((rr / self._first_rr).nan_to_num_(0.0).max().sqrt())
            self._task.converge(self.count, self._residual, self._residual * math.exp(-gap))

    def _excess(self, r: Tensor, rr: Tensor, goal: Tensor) -> Tensor:
        squares = rr if self.precondition is None else None
        return (self._meter.norm(r, self._system, squares) / goal).nan_to_num_(0.0).amax(0)

    def _chebyshev_steps(self, reduction: float) -> int:
        return math.ceil(math.acosh(max(1.0, reduction)) / math.acosh(1 / self._radius))

    def _should_hand_over(self, pace: "_Pace", limit: int) -> bool:
        if pace.iterations < _TRIAL_ITERATIONS or not 0 < self._radius < _LARGEST_RADIUS:
            return False
        steps = self._chebyshev_steps(math.exp(pace.gap))
        return (
            _TRIAL_SHARE * steps <= pace.iterations
            and steps <= limit - self.count
            and (steps + 3) * pace.rate < self._system.cg_cost * pace.gap
            # The recurrence grows by the reduction, and must not overflow.
            and pace.gap < 40
        )

    def _chebyshev(self, x: Tensor, r: Tensor, older: Tensor, newer: Tensor, steps: int) -> Tensor:
        """Add the correction for the residual ``r`` to ``x``, using two blocks as work space.

        The recurrence is on ``T_k(1 / radius)`` times the k-th iterate, so its step is constant.
        """
        angle = math.acosh(1 / self._radius)
        recurrence = self._make_operator(2 / self._radius, 0.0, -1.0)
        older.zero_()
        torch.mul(r, 1 / self._radius, out=newer)
        for k in range(1, steps):
            recurrence.step(newer, older, older, r, 2 * math.cosh(k * angle) / self._radius)
            older, newer = newer, older
            if self._task.is_watched:
                # These steps read no residual, so this is the bound on it.
                now, last = (self._residual / math.cosh(n * angle) for n in (k + 1, steps))
                self._task.converge(self.count + k + 1, now, last)
        self.count += steps
        return x.add_(newer, alpha=1 / math.cosh(max(steps, 1) * angle))


class _Pace:
    """Follows the worst column, and says how long to iterate before the host looks again.

    Attributes:
        gap: The logarithm of the reduction that is still needed.
        rate: How much of it an iteration has closed, on average.
    """

    def __init__(self, targets: list[float], operator: Operator) -> None:
        self._targets = targets
        self._longest = operator.iterations_between_checks
        self._first_gap = self.gap = self.rate = 0.0
        self.iterations = 0
        self._operator = operator
        self._judged_at, self._judged_gap = _FIRST_JUDGEMENT // 4, math.inf

    def crawls(self) -> bool:
        """Tell, each time the iterations have doubled, whether preconditioning would be faster."""
        if self.iterations < 2 * self._judged_at:
            return False
        rate = (self._judged_gap - self.gap) / (self.iterations - self._judged_at)
        self._judged_at, self._judged_gap = self.iterations, self.gap
        cost = _PRECONDITIONED_PACE * self._operator.preconditioned_cost * self.gap
        return rate * (cost + _SET_UP_ITERATIONS) < self.gap

    def next_stride(self, squares: list[float]) -> int:
        """Return 0 once every column is at its target, or else most of the way there."""
        ratios = [rr / t for rr, t in zip(squares, self._targets, strict=True) if t < rr < math.inf]
        if not ratios:
            return 0
        self.gap = math.log(min(max(ratios), 1e300)) / 2
        if self.iterations == 0:
            self._first_gap = self.gap
            return min(self._longest, _TRIAL_ITERATIONS)
        self.rate = max(self._first_gap - self.gap, 1e-9) / self.iterations
        return int(min(self._longest, 0.7 * self.gap / self.rate + 2, self.iterations))
