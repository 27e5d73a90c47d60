"""``min Σ (2 cost w + w²) - Σ log(degree)`` over ``w ≥ 0``, by a primal-dual interior-point method.

With a multiplier ``y ≥ 0`` for each edge and ``v`` for each node, the optimum has

    2 cost + 2 w = v[i] + v[j] + y,    v degree = 1,    w y = 0.

Newton's method on these needs one sparse solve on the nodes for each step, and takes about as many
steps whatever the range of the costs.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine import Structure
from torchgsp.linalg import ConvergenceError, Stopping, SymmetricMatrix, System, solve

# The condition number of a step grows as the square of the largest cost.
_LARGE_COST = 1e4
_MOST_STEPS = 200


class _Point(NamedTuple):
    w: Tensor
    y: Tensor
    v: Tensor


def count_edges(structure: Structure, costs: Tensor) -> int:
    """Return about how many edges have weight in the solution."""
    return int(_is_edge(structure, _optimum(structure, _tamed(costs), 1e-5)).sum())


def log_degree_weights(structure: Structure, costs: Tensor) -> Tensor:
    """Return the solution, differentiably in the float64 costs."""
    costs = _tamed(costs)
    point = _optimum(structure, costs.detach(), 1e-14)
    weights = point.w
    if costs.requires_grad:
        # A Newton step from the solution has the solution's gradient.
        step = _newton_step(structure, costs, point, 0.0, 1e-10).w
        weights = weights + (step - step.detach())
    return weights * _is_edge(structure, point)


def _tamed(costs: Tensor) -> Tensor:
    return costs.clamp(max=_LARGE_COST) + _LARGE_COST * (costs / _LARGE_COST).clamp(min=1).log()


def _is_edge(structure: Structure, point: _Point) -> Tensor:
    """Tell which of ``w`` and ``y`` is not on its way to zero, in the units of the edge's ends."""
    return point.w * torch.add(*structure.at_ends(point.v)).square() > point.y


def _optimum(structure: Structure, costs: Tensor, tol: float) -> _Point:
    """Iterate until the mean of ``w y`` is below ``tol``."""
    w = 1 / (1 + 2 * costs) / torch.maximum(*structure.at_ends(structure.neighbour_counts))
    degree = structure.sum_at_ends(w)
    point, length, infeasible = _Point(w, 1 + 2 * costs, 1 / degree.where(degree > 0, 1)), 0.5, 1.0
    for _ in range(_MOST_STEPS):
        gap = float((point.w * point.y).mean())
        if max(gap, infeasible) < tol:
            return point
        # After a short step, the next one aims nearer the central path.
        step = _newton_step(structure, costs, point, gap * max(0.03, (1 - length) ** 2), 1e-4)
        reach = torch.stack(
            [(-change / part).max() for part, change in zip(point, step, strict=True)]
        )
        length = 0.99 / max(0.99, float(reach.max()))
        point = _Point(
            *(part.add(change, alpha=length) for part, change in zip(point, step, strict=True))
        )
        infeasible *= 1 - length
    raise ConvergenceError("the weights did not converge; scale the signals, or lower theta")


def _newton_step(
    structure: Structure, costs: Tensor, point: _Point, gap: float, rtol: float
) -> _Point:
    """Return the step towards ``w y = gap``."""
    w, y, v = point
    degree, softness = structure.sum_at_ends(w), 1 / (2 + y / w)
    pull = softness * (torch.add(*structure.at_ends(v)) - 2 * (costs + w) + gap / w)
    rhs = (1 / v - degree - structure.sum_at_ends(pull)) * (degree > 0)
    scale = (structure.sum_at_ends(softness) + degree / v + (degree == 0)).rsqrt()
    between = -softness * torch.mul(*structure.at_ends(scale))
    matrix = SymmetricMatrix(structure, torch.cat([between, torch.zeros_like(v)]))
    system = System(matrix, 0.0, torch.ones((), dtype=torch.float64, device="cpu"))
    dv = scale * solve(system, (scale * rhs)[:, None], Stopping(rtol, math.inf, False)).x[:, 0]
    dw = pull + softness * torch.add(*structure.at_ends(dv))
    return _Point(dw, (gap - y * dw) / w - y, dv)
