"""Solving ``F = T F + Y`` on the host, for a non-negative matrix ``T``.

This serves what a :class:`Graph` serves badly or not at all: a kernel that joins all pairs, a few
hundred points, and a kernel function whose matrix is not symmetric.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

# Scores below this may have lost terms to underflow.
_SMALLEST = 1e-280


class Scores(NamedTuple):
    """``F``, and the number of iterations that it took."""

    values: np.ndarray
    iterations: int


def scaled(weights: Any, left: np.ndarray, right: np.ndarray) -> Any:
    """Scale the rows and the columns of a dense or CSR matrix, in place."""
    if scipy.sparse.issparse(weights):
        weights.data *= left.repeat(np.diff(weights.indptr))
        weights.data *= right[weights.indices]
    else:
        weights *= left[:, None]
        weights *= right
    return weights


def degrees(weights: Any, axis: int) -> np.ndarray:
    """Return the sums along an axis, with 1 in place of 0."""
    sums = weights.sum(axis)
    return np.where(sums > 0, sums, 1)


def by_series(
    matrix: Any, sources: np.ndarray, rate: float, tol: float, most_terms: int
) -> Scores | None:
    """Add up ``Tᵏ Y``, which falls at that rate, until no row gains more than a share ``tol``.

    No term is negative, so a row with tiny scores is as accurate as any other.
    """
    negligible = tol * (1 - rate) / 4
    if rate**most_terms > negligible:
        return None
    total, term, ones = sources.copy(), sources, np.ones(sources.shape[1])
    for count in range(1, most_terms):
        term = matrix @ term
        total += term
        if count % 4 == 0 and (term @ ones <= negligible * (total @ ones)).all():
            return Scores(total, count)
    return None


def by_elimination(matrix: Any, sources: np.ndarray) -> Scores:
    """Factorise ``I - T``. Where that is singular, the scores are not finite."""
    size = len(sources)
    with warnings.catch_warnings(action="ignore", category=scipy.linalg.LinAlgWarning):
        if not scipy.sparse.issparse(matrix):
            factors = scipy.linalg.lu_factor(np.eye(size) - matrix, True, check_finite=False)
            return Scores(scipy.linalg.lu_solve(factors, sources, check_finite=False), 1)
    try:
        system = scipy.sparse.csc_array(scipy.sparse.eye_array(size) - matrix)
        # This matrix needs no pivoting, so an order made for symmetric ones keeps it sparse.
        factors = scipy.sparse.linalg.splu(system, "MMD_AT_PLUS_A", 0, relax=1, panel_size=4)
        return Scores(factors.solve(sources), 1)
    except RuntimeError:
        return Scores(np.full_like(sources, np.nan), 1)


def reached_from(matrix: Any, is_source: np.ndarray) -> np.ndarray:
    """Tell which rows have a path to a source."""
    is_reached = is_source
    while not np.array_equal(is_reached, grown := is_reached | (matrix @ is_reached > 0)):
        is_reached = grown
    return is_reached


def is_complete(matrix: Any, scores: np.ndarray) -> bool:
    """Tell whether every row that a label reaches has scores that floating point can hold."""
    totals = scores.sum(1)
    is_sound = np.isfinite(totals) & (totals > _SMALLEST)
    return bool(is_sound.all() or not (totals + matrix @ is_sound)[~is_sound].any())


def is_symmetric(weights: Any) -> bool:
    """Tell whether a matrix equals its transpose, but for rounding."""
    return bool(abs(weights - weights.T).max() <= 1e-6 * weights.max())
