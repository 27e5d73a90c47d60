"""The lowest eigenvectors of a Laplacian; no gradient code.

Graphs that are hard for one method are easy for the other. Paths, trees, meshes and roads have tiny
eigenvalues but sparse factors, and go to shift-invert Lanczos. The others have dense factors but
wider gaps, and go to LOBPCG. Neither cost is known beforehand, so the two take turns, on a budget
that grows.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchgsp.linalg.linear_solve import ConvergenceError
from torchgsp.linalg.lobpcg import Lobpcg
from torchgsp.linalg.matrix import SymmetricMatrix
from torchgsp.linalg.shift_invert import ShiftInvert
from torchgsp.monitor import leading

_ITERATIONS = 5000
# Of the largest diagonal entry, the residual that rounding may leave.
_ROUNDING = 2e-13


class Modes(NamedTuple):
    """``(K,)`` eigenvalues and ``(N, K)`` orthonormal eigenvectors, in float64."""

    values: Tensor
    vectors: Tensor


@torch.no_grad()
@leading("Fourier basis")
def lowest_modes(matrix: SymmetricMatrix, null: Tensor, count: int, rtol: float) -> Modes:
    """Return ``count`` modes beyond the ``(N, K)`` null space.

    Each residual is at most ``rtol`` times the largest eigenvalue in the search space.
    """
    structure, device = matrix.structure, null.device
    between, own = (part.numpy(force=True) for part in structure.split(matrix.values))
    (low, high), joins = structure.ends.numpy(force=True), between != 0
    upper = scipy.sparse.csr_array((between[joins], (low[joins], high[joins])), (len(own),) * 2)
    links, floor = upper + upper.T, _ROUNDING * own.max()
    direct = ShiftInvert(links, own, null.numpy(force=True).T)

    def finishes(search: Lobpcg, budget: float) -> bool:
        while search.cost < budget:
            if search.advance(rtol, floor):
                return True
            if search.iterations == _ITERATIONS:
                raise ConvergenceError(
                    f"the lowest modes missed rtol={rtol:g} after {_ITERATIONS} iterations; loosen "
                    "rtol, or choose a k that does not split close eigenvalues"
                )
        return False

    # The first budget covers planar graphs, whose factors cost about N^1.5.
    budget, search = (links.nnz + len(own)) * max(1000, 4 * math.isqrt(len(own)), 20 * count), None
    while (factor := direct.factorise(budget)) is None:
        search, budget = search or Lobpcg(matrix, null, count), 4 * budget
        if finishes(search, budget):
            return Modes(search.values, search.vectors)
    vectors = direct.lowest(factor, count, rtol, floor)
    image = (links + scipy.sparse.diags_array(own)) @ vectors
    values = np.einsum("nk,nk->k", vectors, image)
    image -= vectors * values
    modes = Modes(*(torch.from_numpy(part).to(device) for part in (values, vectors)))
    if np.einsum("nk,nk->k", image, image).max() ** 0.5 <= rtol * values.max() + floor:
        return modes
    finishes(search := Lobpcg(matrix, null, count, modes.vectors), math.inf)
    return Modes(search.values, search.vectors)
