"""The label filter's solve on a batch of small graphs, by a sparse Cholesky factorisation.

There a factor has few more entries than the matrix, so a solve costs about two iterations. It is
also as accurate as float64 allows, since the matrix is an M-matrix, and so needs no residual.
"""

from typing import Any

from torch import Tensor

from torchgsp.engine import Structure, selection
from torchgsp.linalg.linear_solve import System
from torchgsp.linalg.stopping import Stopping

# Each layer of a model needs its factor again in the backward pass.
_KEPT_FACTORS = 4
# The relative residual is at most about this, times the condition number.
_ROUNDING = 1e-14


def solve_directly(system: System, rhs: Tensor, stopping: Stopping) -> Tensor | None:
    """Return the solution, or ``None`` where iterations are the better method."""
    matrix = system.matrix
    if system.free is not None or system.shift != 1 or system.alpha.ndim or stopping.max_iter:
        return None
    envelope = matrix.structure.constants.get(_envelope, matrix.structure)
    if envelope is None:
        return None
    alpha = float(system.alpha)
    if not stopping.forgive_rounding and stopping.rtol < _ROUNDING * (1 + 2 * alpha):
        return None
    factors = matrix.constants.get(_room_for_factors, None)
    factor = factors.get(alpha)
    if factor is None:
        for old in list(factors)[: 1 - _KEPT_FACTORS]:
            factors.pop(old, None)
        factor = factors[alpha] = envelope.factor(matrix.values.detach(), -alpha, 1 + alpha)
    solution: Tensor = envelope.substitute(factor, rhs)
    return solution


def _envelope(structure: Structure) -> Any:
    engine = selection.engine_type(structure.device)
    return engine.envelope(structure) if structure.is_whole else None


def _room_for_factors(_: None) -> dict[float, Tensor]:
    return {}
