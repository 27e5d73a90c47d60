"""The lowest eigenvectors by block Lanczos on the inverse of a factorised matrix, on the host.

Vectors are rows here. A block of ``b`` start vectors finds ``b`` copies of a repeated eigenvalue at
most, so a run that finds that many starts again with a wider block.
"""

import numpy as np
import scipy.sparse
from scipy.linalg.blas import dgemm

from torchgsp.linalg.cholesky import Factor, factorise
from torchgsp.monitor import current_task

# Eigenvalues that are this close, for their size, may be copies.
_SAME = 1e-5


class ShiftInvert:
    """For the positive semidefinite ``links + diagonal``, whose null space is known."""

    def __init__(
        self, links: scipy.sparse.csr_array, diagonal: np.ndarray, null: np.ndarray
    ) -> None:
        self._links, self._diagonal, self._null = links, diagonal, null
        # Below the lowest eigenvalue even of a path, but above rounding.
        typical = np.median(diagonal[diagonal > 0])
        self._shift = max(typical / len(diagonal) ** 2, 1e-14 * diagonal.max())
        self._generator = np.random.default_rng(0)

    def factorise(self, budget: int) -> Factor | None:
        """See :func:`factorise`."""
        return factorise(self._links, self._diagonal + self._shift, budget)

    def lowest(self, factor: Factor, count: int, rtol: float, floor: float) -> np.ndarray:
        """Return ``(N, count)`` beyond the null space, aiming at residuals ``rtol λ + floor``."""
        width = 2 + count // 16 * 2
        while (rows := self._run(factor, count, width, rtol, floor)) is None:
            width *= 2
        rank = np.empty_like(factor.order)
        rank[factor.order] = np.arange(len(rank))
        return rows.take(rank, 0)

    def _run(
        self, factor: Factor, count: int, width: int, rtol: float, floor: float
    ) -> np.ndarray | None:
        (known, size), check = self._null.shape, 2 * width
        most = min(size - known - width, 4 * count + 20 * width + 100) // width * width
        basis, projection = np.empty((known + most + width, size)), np.zeros((most + width,) * 2)
        basis[:known], own = self._null[:, factor.order], basis[known:]
        self._extend(basis[:known], self._generator.random((width, size)) - 0.5, own[:width])
        for stop in range(width, most + 1, width):
            last, new = slice(stop - width, stop), slice(stop, stop + width)
            image, recent = factor.solve(own[last]), own[max(0, stop - 2 * width) : stop]
            parts = _remove(image, recent)
            self._extend(basis[: known + stop], image, own[new])
            projection[last, last], projection[new, last] = parts[-width:], own[new] @ image.T
            if stop < min(check, most):
                continue
            check = stop + stop // 12

            gains, vectors = np.linalg.eigh(projection[:stop, :stop])
            gains, vectors = gains[: -count - 1 : -1], vectors[:, : -count - 1 : -1]
            if _may_lack_copies(gains, width):
                return None
            # One more product with the inverse is free, and removes the high frequencies.
            beyond = projection[new, last] @ vectors[last] / gains
            residual = (np.linalg.norm(beyond, axis=0) / np.abs(gains)).max()
            top = abs(1 / gains[-1] - self._shift)
            current_task().converge(stop, residual / (top + floor), rtol)
            if stop >= count and residual <= 0.5 * (rtol * top + floor):
                break
        rows: np.ndarray = own[: stop + width].T @ np.linalg.qr(np.vstack([vectors, beyond]))[0]
        return rows

    def _extend(self, basis: np.ndarray, block: np.ndarray, out: np.ndarray) -> None:
        """Make ``out`` an orthonormal basis of the part of ``block`` that is outside ``basis``."""
        is_apart = False
        while True:
            squares, rotation = np.linalg.eigh(block @ block.T)
            is_lost = squares <= 1e-14 * squares[-1]
            mixing = (rotation / np.where(is_lost, 1, squares) ** 0.5).T.copy()
            if is_apart and squares[0] > 0.25:
                np.matmul(mixing, block, out=out)
                return
            block, is_apart = mixing @ block, not is_lost.any()
            for row in np.flatnonzero(is_lost):  # The Krylov space has run out, or nearly so.
                if not block[row].any():
                    block[row] = self._generator.random(block.shape[1]) - 0.5
                block[row] /= np.linalg.norm(block[row])
            _remove(block, basis)


def _remove(block: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Subtract a block's parts along an orthonormal basis, in place, and return them."""
    parts: np.ndarray = basis @ block.T
    dgemm(-1, basis.T, parts, 1, block.T, overwrite_c=True)
    return parts


def _may_lack_copies(gains: np.ndarray, width: int) -> bool:
    """Tell whether ``width`` of the falling gains are equal, and above the last one."""
    first, last = gains[: max(0, len(gains) - width + 1)], gains[width - 1 :]
    return bool(((first - last <= _SAME * first) & (last > (1 + _SAME) * gains[-1])).any())
