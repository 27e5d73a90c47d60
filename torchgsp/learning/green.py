"""A few rows of the filter's response to many sources, for several values of alpha at once.

Conjugate gradient runs for the largest alpha, and only the wanted rows of its residuals are kept.
The other systems are shifts of that one, so their solutions are combinations of the same residuals.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from torchgsp.engine import Engine, Operator, exact_product
from torchgsp.linalg import SymmetricMatrix
from torchgsp.monitor import current_task

# The residual's root mean square, over the mean score.
_TOLERANCE = 1e-3
_ROUGHEST_ALPHA = 100.0
_ITERATIONS_A_CHECK = 4
_RESIDUALS_A_PRODUCT = 16
_BYTES_AN_ELEMENT = 16


class Response(NamedTuple):
    """``values`` is ``(alphas, rows, columns)``, and ``errors`` their size for each alpha."""

    values: Tensor
    errors: Tensor


def respond(
    matrix: SymmetricMatrix, sources: Tensor, strengths: Tensor, rows: Tensor, alphas: list[float]
) -> Response:
    """Solve ``x - α / (1 + α) * matrix @ x = b`` roughly, in float32, for falling ``alphas``.

    ``b`` has the ``strengths`` at the ``(2, M)`` nodes and columns of ``sources``. Each column
    should send out a total of about 1, which makes its mean score ``α / N``.
    """
    engine, (nodes, columns) = matrix.structure.engine, sources
    places, rows = engine.rank[nodes].long(), engine.rank[rows].long()
    dampings = np.array(alphas) / (1 + np.array(alphas))
    target = (_TOLERANCE * min(alphas[0], _ROUGHEST_ALPHA)) ** 2 / engine.num_nodes
    limit = 10 * _ITERATIONS_A_CHECK * math.ceil(math.sqrt(1 + alphas[0]))
    values, errors, num_columns = [], [], int(columns.max()) + 1
    for part, width in engine.split(num_columns, _BYTES_AN_ELEMENT):
        current_task().reach(part.start / num_columns)
        blocks = [engine.empty(1, width, torch.float32)[0].zero_() for _ in range(4)]
        own = ((columns >= part.start) & (columns < part.stop)).nonzero()[:, 0]
        blocks[1].index_put_((places[own], columns[own] - part.start), strengths[own])
        operator = matrix.operator(width, torch.float32)
        operator.damping.fill_(dampings[0])
        watched = rows if len(alphas) > 1 else rows[:0]
        residuals, dots = _iterate(engine, operator, blocks, watched, target, limit)
        weights, left = _weights(dots, dampings / dampings[0])
        found = blocks[0].index_select(0, rows).T[:, None]
        if len(alphas) > 1:
            found = torch.cat([found, _combine(residuals, weights[:, 1:])], 1)
        values.append(found[: part.stop - part.start])
        errors.append(torch.from_numpy(left).to(found)[: part.stop - part.start])
    return Response(
        torch.cat(values).permute(1, 2, 0).contiguous(),
        torch.cat(errors).amax(0) / math.sqrt(engine.num_nodes),
    )


def _iterate(
    engine: Engine,
    operator: Operator,
    blocks: list[Tensor],
    rows: Tensor,
    target: float,
    limit: int,
) -> tuple[list[Tensor], np.ndarray]:
    """Return those rows of each residual, and the engine's ``dots``."""
    x, r, p, q = blocks
    dots = r.new_zeros(limit + 1, 3, r.shape[1])
    dots[0, 0] = engine.norms(r, None, False)[1][0]
    targets, kept = torch.full_like(dots[0, :1], target), []
    for k in range(limit):
        kept.append(r.index_select(0, rows))
        engine.conjugate_gradient(operator, (x, r, p, q, r), dots[k : k + 2], targets)
        if len(kept) % _ITERATIONS_A_CHECK == 0 and not (dots[k + 1, 0] > target).any():
            break
    return kept, dots[: len(kept) + 1].double().numpy(force=True)


def _combine(residuals: list[Tensor], weights: np.ndarray) -> Tensor:
    """Return ``(width, shifts, rows)``."""
    factors = torch.from_numpy(weights).to(residuals[0])
    total = factors.new_zeros(*factors.shape[:2], len(residuals[0]))
    for start in range(0, len(residuals), _RESIDUALS_A_PRODUCT):
        some = slice(start, start + _RESIDUALS_A_PRODUCT)
        total += exact_product(factors[..., some], torch.stack([r.T for r in residuals[some]], 1))
    return total


def _weights(dots: np.ndarray, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each shift's ``(width, shifts, iterations)`` weights, and its residuals' norms.

    On the residuals, the operator ``A`` is a tridiagonal matrix of CG's scalars. Each shift solves
    ``ratio * A + (1 - ratio) * I`` there, with the matrices of all columns laid end to end.
    """
    before, after, curvatures = dots[:-1, 0].T, dots[1:, 0].T, dots[1:, 2].T
    moves = np.logical_and.accumulate((curvatures > 0) & (after != before), axis=1)
    below = np.divide(curvatures, before, out=np.zeros_like(before), where=moves)
    growth = np.divide(after, before, out=np.zeros_like(before), where=moves)
    goes_on = np.pad(moves[:, 1:], ((0, 0), (0, 1)))
    above = np.roll(below * growth * goes_on, 1)
    bands = np.stack([-above, np.where(moves, below + above, 1), -below * goes_on]).reshape(3, -1)
    first = (moves & (np.arange(moves.shape[1]) == 0)).ravel().astype(float)
    identity = np.array([[0.0], [1.0], [0.0]])
    weights = np.stack(
        [
            scipy.linalg.solve_banded((1, 1), ratio * bands + (1 - ratio) * identity, first)
            for ratio in ratios
        ]
    ).reshape(len(ratios), *moves.shape)
    left = ratios[:, None] * np.abs(weights * below * np.sqrt(after) * ~goes_on).sum(2)
    # Subnormal numbers are slow.
    return np.where(np.abs(weights) > 1e-25, weights, 0).transpose(1, 0, 2), left.T
