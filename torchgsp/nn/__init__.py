"""Layers for PyTorch models."""

from torchgsp.nn.layers import ChebyshevFilter, SparseRecovery, SSLFilter, WaveletTransform

__all__ = ["ChebyshevFilter", "SSLFilter", "SparseRecovery", "WaveletTransform"]
