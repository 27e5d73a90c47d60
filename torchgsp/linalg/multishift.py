"""Multi-shift conjugate gradient: many values of alpha for the sparse products of the largest.

The systems are shifts of one another, so their residuals are multiples of the hardest one's, and
every solution is a combination of those. Updating each on every iteration would cost more than
the products saved; a block of residuals is kept instead, and combined by one matrix product.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchgsp.engine import FROZEN_BELOW, Frame, allocate
from torchgsp.linalg.refinement import BlockSolve, System, solve_bytes
from torchgsp.linalg.stopping import Stopping

_KEPT_RESIDUALS_PER_SHIFT = 3
_WIDEST = 16


def solve_shifts(system: System, rhs: Tensor, stopping: Stopping) -> Tensor:
    """Return ``(N, C * alphas)``: for each column, its solutions for all of ``system.alpha``."""
    alphas = system.alpha.detach().cpu()
    falling = alphas.argsort(descending=True).tolist()
    factors = 1 / (system.shift + alphas.numpy())
    dampings = alphas.numpy() * factors
    result = allocate((len(rhs), rhs.shape[1] * len(alphas)), rhs.dtype, rhs.device)
    solutions = result.view(*rhs.shape, len(alphas))
    space = solve_bytes(stopping) + (16 + 6 * len(alphas)) * stopping.first_dtype.itemsize
    for columns, frame in system.matrix.frames(rhs.shape[1], space, widest=_WIDEST):
        solvers = (
            BlockSolve(replace(system, alpha=alphas[k]), stopping, columns, frame, rhs)
            for k in falling
        )
        hardest, dtype = next(solvers), stopping.first_dtype
        shifts = _Shifts(frame, dtype, dampings / max(dampings.max(), 1e-300), factors)
        norm = hardest.meter.norm(hardest.rhs, hardest.operator(torch.float64, 1.0, 0.0, 0.0))
        hardest.iterate(hardest.rhs, norm, 0.7 * stopping.rtol * norm, dtype, shifts.watch)
        x = shifts.finish().to(rhs.dtype)
        x *= hardest.meter.by_row(hardest.sizes)[:, :, None].to(rhs.dtype)
        frame.unload(x, solutions[:, columns])
        del x, shifts

        # Rounding harms a larger alpha more, so mend from the top until one needs no mending.
        solver = hardest
        for k in falling:
            before = solver.iterations
            mended, _ = solver.solve(solutions[:, columns, k])
            if solver.iterations == before:
                break
            frame.unload(mended, solutions[:, columns, k])
            solver = next(solvers, solver)
    return result


class _Shifts:
    """Follows CG on ``A``, and solves ``ratio * A + (1 - ratio) * I`` for each of ``ratios``.

    Each solution is multiplied by its member of ``factors``.
    """

    def __init__(
        self, frame: Frame, dtype: torch.dtype, ratios: np.ndarray, factors: np.ndarray
    ) -> None:
        rows, width = frame.shape
        self._ratios, self._factors = ratios, factors
        self._kept = max(16, _KEPT_RESIDUALS_PER_SHIFT * len(ratios))
        self._residuals = allocate((width, self._kept, rows), dtype, frame.device)
        self._x = allocate((rows, width, len(ratios)), dtype, frame.device).transpose(0, 1)
        self._directions: Tensor | None = None
        self._scalars: list[Tensor] = []
        # Each shift's residual over A's, that quotient's last change, and CG's last beta / alpha.
        self._zeta, self._shrink = np.ones((2, width, len(ratios)))
        self._momentum = np.zeros((width, 1))

    def watch(self, r: Tensor, rr: Tensor, pq: Tensor) -> None:
        if len(self._scalars) == self._kept:
            self._combine(rr)
        # With three axes, this avoids torch's single-threaded copy of a transposed matrix.
        self._residuals.narrow(1, len(self._scalars), 1).copy_(r.T[:, None])
        self._scalars.append(torch.stack([rr, pq]))

    def finish(self) -> Tensor:
        """Return the solutions, ``(rows, width, shifts)``."""
        if not self._scalars:
            return self._x.transpose(0, 1).zero_()
        self._combine(None)
        return self._x.transpose(0, 1)

    def _combine(self, next_rr: Tensor | None) -> None:
        lengths, betas, zetas = self._recurrences(next_rr)
        reach = np.zeros_like(lengths)  # How far x moves along each direction, through all later.
        for k in reversed(range(len(lengths))):
            reach[k] = lengths[k] + (betas[k] * reach[k + 1] if k + 1 < len(lengths) else 0)
        reach *= self._factors
        survival = betas[::-1].cumprod(0)[::-1]

        def on_device(weights: np.ndarray) -> Tensor:
            # Finished shifts' weights decay without end, and subnormal numbers are slow.
            kept = np.where(np.abs(weights) > 1e-25, weights, 0.0)
            return torch.from_numpy(kept).transpose(0, 1).to(self._x)

        residuals = self._residuals[:, : len(lengths)].transpose(1, 2)
        self._x.baddbmm_(
            residuals, on_device(reach * zetas), beta=int(self._directions is not None)
        )
        if self._directions is not None:
            self._x.addcmul_(self._directions, on_device(reach[:1]))
        if next_rr is not None:
            if self._directions is None:
                self._directions = allocate(self._x.shape, self._x.dtype, self._x.device).zero_()
            else:
                self._directions.mul_(on_device(survival[:1]))
            self._directions.baddbmm_(residuals, on_device(survival * zetas))
        self._scalars.clear()

    @np.errstate(all="ignore")
    def _recurrences(self, next_rr: Tensor | None) -> np.ndarray:
        """Return CG's two ratios and ``zeta`` for each kept iteration, column and shift."""
        last = torch.zeros_like(self._scalars[0]) if next_rr is None else next_rr.expand(2, -1)
        scalars = torch.stack([*self._scalars, last]).double().numpy(force=True)
        rr, pq = scalars[:, 0, :, None], scalars[:, 1, :, None]
        moves = rr > FROZEN_BELOW[self._x.dtype]
        ratios, steps = self._ratios, []
        for k in range(len(self._scalars)):
            length, beta = rr[k] / pq[k], rr[k + 1] / rr[k]
            drag = 1 + length * self._momentum * (1 - self._shrink)
            own_length = length / (ratios * drag + length * (1 - ratios))
            self._shrink, self._momentum = own_length * ratios / length, beta / length
            step = np.stack([own_length, beta * self._shrink**2, self._zeta])
            steps.append(np.where(moves[k] & np.isfinite(step), step, 0.0))
            self._zeta = self._zeta * self._shrink
        return np.stack(steps, 1)
