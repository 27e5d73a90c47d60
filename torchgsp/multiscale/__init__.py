"""Coarser versions of a graph, and signals at several resolutions."""

from torchgsp.multiscale.kron import kron_reduce
from torchgsp.multiscale.pyramid import Pyramid, PyramidCoefficients

__all__ = ["Pyramid", "PyramidCoefficients", "kron_reduce"]
