"""Spectral filters, wavelets, the Fourier basis, and calculus on graphs."""

from torchgsp.spectral import responses
from torchgsp.spectral.calculus import dirichlet_energy, divergence, gradient
from torchgsp.spectral.filtering import chebyshev_filter, spectral_filter, wiener_denoise
from torchgsp.spectral.fourier import FourierBasis, fourier_basis
from torchgsp.spectral.wavelets import Wavelets

__all__ = [
    "FourierBasis",
    "Wavelets",
    "chebyshev_filter",
    "dirichlet_energy",
    "divergence",
    "fourier_basis",
    "gradient",
    "responses",
    "spectral_filter",
    "wiener_denoise",
]
