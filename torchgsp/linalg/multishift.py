"""Multi-shift conjugate gradient: many values of alpha for the sparse products of the largest.

The systems are shifts of one another, so their residuals are multiples of the hardest one's, and
every solution is a combination of those. Updating each on every iteration would cost more than
the products saved; a block of residuals is kept instead, and combined by one matrix product.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchgsp.engine import Engine, allocate, exact_product
from torchgsp.linalg.linear_solve import BlockSolve, System, solve_bytes
from torchgsp.linalg.stopping import Stopping

_KEPT_RESIDUALS_PER_SHIFT = 3
_WIDEST = 16
_STANDING = np.array([0.0, 1.0, 0.0])[:, None, None]


def solve_shifts(system: System, rhs: Tensor, stopping: Stopping) -> Tensor:
    """Return ``(N, C * alphas)``: for each column, its solutions for all of ``system.alpha``."""
    alphas = system.alpha.detach().cpu()
    falling = alphas.argsort(descending=True).tolist()
    factors = 1 / (system.shift + alphas.numpy())
    dampings = alphas.numpy() * factors
    result = allocate((len(rhs), rhs.shape[1] * len(alphas)), rhs.dtype, rhs.device)
    solutions = result.view(*rhs.shape, len(alphas))
    space = solve_bytes(stopping) + (16 + 6 * len(alphas)) * stopping.first_dtype.itemsize
    engine, rhs = system.matrix.structure.engine, rhs.contiguous()
    for columns, width in engine.split(rhs.shape[1], space, _WIDEST):
        solvers = (
            BlockSolve(replace(system, alpha=alphas[k]), stopping, rhs, columns, width)
            for k in falling
        )
        solver, ratios = next(solvers), dampings / max(dampings.max(), 1e-300)
        shifts = _Shifts(engine, width, stopping.first_dtype, ratios, factors)
        solver.watched_run(shifts.watch)
        x = shifts.finish().to(rhs.dtype)
        for block in x:
            engine.scale(block, solver.sizes, block)
        engine.unload(x, solutions, columns)
        del x, shifts

        # Rounding harms a larger alpha more, so mend from the top until one needs no mending.
        for k in falling:
            before, own = solver.iterations, solutions[..., k].contiguous()
            mended, _ = solver.solve(own)
            if solver.iterations == before:
                break
            engine.unload(mended, own, columns)
            solutions[:, columns, k] = own[:, columns]
            solver = next(solvers, solver)
    return result


class _Shifts:
    """Follows CG on ``A``, and solves ``ratio * A + (1 - ratio) * I`` for each of ``ratios``.

    Each solution is multiplied by its member of ``factors``.
    """

    def __init__(
        self,
        engine: Engine,
        width: int,
        dtype: torch.dtype,
        ratios: np.ndarray,
        factors: np.ndarray,
    ) -> None:
        self._ratios, self._factors = ratios, factors
        self._kept = max(16, _KEPT_RESIDUALS_PER_SHIFT * len(ratios))
        self._residuals = allocate((width, self._kept, engine.num_rows), dtype, engine.device)
        self._x = allocate((width, len(ratios), engine.num_rows), dtype, engine.device).zero_()
        self._directions: Tensor | None = None
        self._scalars: list[Tensor] = []
        # Each shift's residual over A's, that quotient's last change, and CG's last beta / alpha.
        self._zeta, self._shrink = np.ones((2, width, len(ratios)))
        self._momentum = np.zeros((width, 1))

    def watch(self, r: Tensor, dots: Tensor) -> None:
        if len(self._scalars) == self._kept:
            self._combine(is_last=False)
        # With three axes, this avoids torch's single-threaded copy of a transposed matrix.
        self._residuals.narrow(1, len(self._scalars), 1).copy_(r.T[:, None])
        self._scalars.append(dots)

    def finish(self) -> Tensor:
        """Return a stack of blocks, one for each shift."""
        self._combine(is_last=True)
        return self._x.permute(1, 2, 0).contiguous()

    def _combine(self, is_last: bool) -> None:
        lengths, betas, zetas = self._recurrences()
        reach = np.zeros_like(lengths)  # How far x moves along each direction, through all later.
        for k in reversed(range(len(lengths))):
            reach[k] = lengths[k] + (betas[k] * reach[k + 1] if k + 1 < len(lengths) else 0)
        reach *= self._factors
        survival = betas[::-1].cumprod(0)[::-1]

        def on_device(weights: np.ndarray) -> Tensor:
            # Finished shifts' weights decay without end, and subnormal numbers are slow.
            kept = np.where(np.abs(weights) > 1e-25, weights, 0.0)
            return torch.from_numpy(kept).permute(1, 2, 0).to(self._x).contiguous()

        residuals = self._residuals[:, : len(lengths)]
        self._x += exact_product(on_device(reach * zetas), residuals)
        if self._directions is not None:
            self._x.addcmul_(self._directions, on_device(reach[:1]))
        if not is_last:
            older, self._directions = (
                self._directions,
                exact_product(on_device(survival * zetas), residuals),
            )
            if older is not None:
                self._directions.addcmul_(older, on_device(survival[:1]))
        self._scalars.clear()

    @np.errstate(all="ignore")
    def _recurrences(self) -> np.ndarray:
        """Return CG's two ratios and ``zeta`` for each kept iteration, column and shift."""
        ratios, steps = self._ratios, []
        for before, after in torch.stack(self._scalars).double().numpy(force=True)[..., None]:
            moves = (after[2] > 0) & (after[0] != before[0])
            length, beta = before[0] / after[2], after[0] / before[0]
            drag = 1 + length * self._momentum * (1 - self._shrink)
            own_length = length / (ratios * drag + length * (1 - ratios))
            shrink = own_length * ratios / length
            step = np.stack([own_length, beta * shrink**2, self._zeta])
            # A column that stands still keeps its direction, and may move again.
            steps.append(np.where(moves, np.nan_to_num(step, posinf=0, neginf=0), _STANDING))
            self._shrink = np.where(moves, shrink, self._shrink)
            self._momentum = np.where(moves, beta / length, self._momentum)
            self._zeta = np.where(moves, self._zeta * shrink, self._zeta)
        return np.stack(steps, 1)
