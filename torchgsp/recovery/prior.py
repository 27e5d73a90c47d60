"""What the wavelet regressions expect before they fit: a smooth interpolant of the labels.

An atom reaches a few hops, and labels may lie any distance apart. So the coefficients are pulled
towards those of a signal that spans the gaps, which takes two harmonic interpolations.
"""

from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from torchgsp.graph import Adjacency
from torchgsp.learning.harmonic import extension
from torchgsp.linalg import Stopping, SymmetricMatrix, analyse

# A polynomial of very low order can miss the scaling function's pass band altogether.
_LEAST_GAIN = 1e-6


class Prior(NamedTuple):
    """The interpolant is ``smooth + detail``, and ``smooth`` is the synthesis of ``scaling``."""

    scaling: Tensor
    smooth: Tensor
    detail: Tensor


def interpolant(
    adjacency: Adjacency, matrix: SymmetricMatrix, bank: Tensor, b: Tensor, mask: Tensor, tol: float
) -> Prior:
    """Interpolate ``(N, C)`` centred labels, which are zero outside the mask."""
    stopping = Stopping.for_user(b.dtype, None, None)
    extend = extension(adjacency, mask, replace(stopping, rtol=min(stopping.rtol, tol)))

    def harmonic(values: Tensor) -> Tensor:
        known = values * mask
        return known + extend(known.double()).to(b.dtype)

    # The eigenvalue 0 lies at -1, where the Chebyshev polynomials alternate between 1 and -1.
    gain = bank[:, ::2, :1].sum(1, keepdim=True) - bank[:, 1::2, :1].sum(1, keepdim=True)
    passes = gain.abs() > _LEAST_GAIN
    inverse_gain = passes / gain.where(passes, 1.0)

    def low_pass(values: Tensor) -> Tensor:
        return analyse(matrix, bank[..., :1] * inverse_gain, values)[..., 0]

    # Harmonic interpolation has a spike at each label. Widen those, and restore the labels.
    blurred = low_pass(harmonic(b))
    signal = blurred + harmonic(b - blurred)
    smooth, factor = low_pass(signal), inverse_gain[:, 0].to(b.dtype)
    factor = factor if len(factor) == 1 else matrix.structure.by_node(factor)
    return Prior(signal * factor, smooth, signal - smooth)
