"""The lowest eigenvectors, by subspace iteration with a Chebyshev filter; no gradient code.

A block method, unlike Lanczos, finds every copy of a repeated eigenvalue, such as zero on a graph
with several components.
"""

import math

import torch
from torch import Tensor

from torchgsp.linalg.linear_solve import ConvergenceError
from torchgsp.linalg.matrix import SymmetricMatrix
from torchgsp.linalg.polynomial import analyse

_ROUNDS = 300
_LARGEST_DEGREE = 4000
# One filter may favour the lowest mode this much, and float64 still keeps the others.
_LARGEST_GAIN = 1e7


@torch.no_grad()
def lowest_eigenvectors(matrix: SymmetricMatrix, bound: float, count: int, rtol: float) -> Tensor:
    """Return ``(N, count)`` in float64, for a spectrum in ``[0, bound]``, with ``bound > 0``.

    Each residual is at most ``rtol`` times the largest eigenvalue in the search space.
    """
    structure = matrix.structure
    generator = torch.Generator(structure.device).manual_seed(0)
    width = min(structure.num_nodes, count + max(8, count // 2))
    basis: Tensor = matrix.values.new_empty(structure.num_nodes, width).normal_(generator=generator)
    cut = bound
    for _ in range(_ROUNDS):
        basis = torch.linalg.qr(basis).Q.contiguous()
        image = matrix @ basis
        values, rotation = torch.linalg.eigh(basis.T @ image)
        basis, highest = basis @ rotation, float(values[-1])
        residuals = image @ rotation[:, :count] - basis[:, :count] * values[:count]
        residual = float(residuals.square().sum(0).max().sqrt())
        allowed = rtol * highest + 1e-13 * bound
        if residual <= allowed:
            return basis[:, :count]

        # Damp [cut, bound]. The cut must stay clear of the modes wanted even if they tie with all
        # the others in the search space, so it falls only gradually.
        cut = min(max(highest, 1.02 * float(values[count - 1]), cut / 10), 0.99 * bound)
        half = (bound - cut) / 2
        growth = math.acosh(1 + cut / half)
        degree = max(1, min(_LARGEST_DEGREE, int(math.log(_LARGEST_GAIN) / growth)))
        highest_term = basis.new_zeros(1, degree + 1, 1)
        highest_term[0, -1] = 1
        mapped = matrix.affine(basis.new_full((1,), 1 / half), -1 - cut / half)
        basis = analyse(mapped, highest_term, basis)[..., 0]
    raise ConvergenceError(
        f"the lowest modes reached a residual of {residual:.2e} after {_ROUNDS} rounds, and "
        f"needed {allowed:.2e}; loosen rtol, or choose a k that does not split close eigenvalues"
    )
