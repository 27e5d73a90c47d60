"""The lowest eigenvectors of a Laplacian by LOBPCG, on its device; no gradient code.

As a block method, it finds every copy of a repeated eigenvalue. The search space is kept
orthonormal, as Hetmaniuk and Lehoucq advise. The preconditioner is a polynomial of the Laplacian
scaled by its diagonal, in float32, so that hubs and weak nodes cost no more than others.
"""

import math

import torch
from numpy.polynomial import chebyshev
from torch import Tensor

from torchgsp.linalg.matrix import SymmetricMatrix
from torchgsp.linalg.polynomial import analyse
from torchgsp.monitor import current_task

_LARGEST_DEGREE = 300
# In multiplications of a sparse factorisation: one entry and column of a sparse product, and an
# iteration's dense work for one node and pair of columns.
_SPARSE_COST, _DENSE_COST = 0.2, 3.0


class _Preconditioner:
    """Near the inverse of ``matrix``, for modes down to ``value``, whose diagonal is ``mass``."""

    def __init__(self, matrix: SymmetricMatrix, value: float, mass: float) -> None:
        structure, self.value, shift = matrix.structure, value, value / 16
        between, own = structure.split(matrix.values)
        scale = (own + shift).rsqrt()
        scaled = between * torch.mul(*structure.at_ends(scale))
        self._scale = scale[:, None]
        self._matrix = SymmetricMatrix(structure, torch.cat([scaled, torch.zeros_like(own)]))
        # The interpolant of 1 / (x + lowest) is Chebyshev iteration's, and so positive.
        lowest = max(0.25 * value / (mass + shift), 2 / _LARGEST_DEGREE**2)
        self.degree = math.ceil(2 / math.sqrt(2 * lowest))
        points = chebyshev.chebpts1(self.degree + 1)
        series = chebyshev.chebfit(points, 1 / (points + 1 + lowest), self.degree)
        self._series = torch.from_numpy(series).to(structure.device).view(1, -1, 1)

    def __call__(self, residuals: Tensor) -> Tensor:
        scaled = (residuals * self._scale).float()
        return analyse(self._matrix, self._series, scaled)[..., 0] * self._scale


class Lobpcg:
    """The search for ``count`` modes beyond the ``(N, K)`` null space, perhaps from ``start``.

    Attributes:
        cost: The work so far, in multiplications of a sparse factorisation.
        values, vectors: The present modes.
    """

    def __init__(
        self, matrix: SymmetricMatrix, null: Tensor, count: int, start: Tensor | None = None
    ) -> None:
        self._matrix, self._null, self._count = matrix, null, count
        self._width = math.ceil((count + max(4, count // 4)) / 8) * 8
        self.cost, self.iterations = 0.0, 0
        self._preconditioner: _Preconditioner | None = None
        generator = torch.Generator(null.device).manual_seed(0)
        block = null.new_empty(len(null), self._width).uniform_(-1, 1, generator=generator)
        if start is not None:
            block[:, :count] = start
        # The modes and then the last steps, and the matrix projected on them.
        self._basis, self._projection = null[:, :0], null.new_zeros(0, 0)
        self._extend(block)

    @property
    def values(self) -> Tensor:
        return self._projection.diagonal()[: self._count]

    @property
    def vectors(self) -> Tensor:
        return self._basis[:, : self._count]

    def advance(self, rtol: float, floor: float) -> bool:
        """Take one step, unless each residual is within ``rtol`` of the top of the search space."""
        matrix, count, width = self._matrix, self._count, self._width
        modes, values = self._basis[:, :width].contiguous(), self._projection.diagonal()[:width]
        residuals = (matrix @ modes).addcmul_(modes, values, value=-1)
        norms = torch.einsum("nk,nl->kl", residuals, residuals).diagonal().sqrt()
        allowed, largest = rtol * float(values[-1]) + floor, float(norms[:count].max())
        current_task().converge(self.iterations, rtol * largest / allowed, rtol)
        if largest <= allowed:
            return True
        value = max(float(values[count - 1]), floor)
        if self._preconditioner is None or value < self._preconditioner.value / 2:
            masses = matrix.structure.split(matrix.values)[1] @ modes[:, :count].square()
            self._preconditioner = _Preconditioner(matrix, value, float(masses.max()))
        self._extend(self._preconditioner(residuals.div_(norms.clamp(min=1e-6 * allowed))))
        sparse = _SPARSE_COST * matrix.structure.work_a_column * (self._preconditioner.degree + 5)
        self.cost += width * (sparse + _DENSE_COST * len(modes) * width)
        self.iterations += 1
        return False

    def _extend(self, block: Tensor) -> None:
        """Add a block to the search space, and keep the lowest modes and the steps to them."""
        basis, width, known = self._basis, self._width, self._basis.shape[1]
        block = self._orthonormal(block)
        image = self._matrix @ block
        across = basis.T @ image
        whole = torch.cat(
            [torch.cat([self._projection, across], 1), torch.cat([across.T, block.T @ image], 1)]
        )
        rotation = torch.linalg.eigh(whole).eigenvectors
        lowest, others = rotation[:, :width], rotation[:, width:]
        if known:  # What the old modes have beyond the new ones spans the steps.
            lowest = torch.cat([lowest, others @ torch.linalg.qr(others[:width].T).Q], 1)
        self._basis = (block @ lowest[known:]).addmm_(basis, lowest[:known])
        self._projection = lowest.T @ whole @ lowest

    def _orthonormal(self, block: Tensor) -> Tensor:
        """Return a basis of what the block adds to the search space and the null space."""
        for _ in range(4):
            parts = [other.T @ block for other in (self._null, self._basis)]
            block.addmm_(self._null, parts[0], alpha=-1).addmm_(self._basis, parts[1], alpha=-1)
            gram = block.T @ block
            lengths = gram.diagonal() + sum(part.square().sum(0) for part in parts)
            scale = lengths.clamp(min=1e-300).rsqrt()
            squares, rotation = torch.linalg.eigh(gram * scale * scale[:, None])
            keep = squares > 1e-14 * squares[-1].clamp(min=1e-10)
            block = block @ (scale[:, None] * rotation[:, keep] * squares[keep].rsqrt())
            # Rounding grows by what the block lost.
            if not keep.any() or squares[keep][0] > 1e-2:
                break
        return block
