"""Graph signal processing and semi-supervised learning for PyTorch."""

from torchgsp import generators
from torchgsp.graph import Graph
from torchgsp.learning import Prediction, classify, interpolate, ssl_filter, ssl_sweep
from torchgsp.linalg import ConvergenceError
from torchgsp.spectral import (
    FourierBasis,
    Wavelets,
    dirichlet_energy,
    divergence,
    fourier_basis,
    gradient,
    responses,
    spectral_filter,
    wiener_denoise,
)

__version__ = "0.1.0"

__all__ = [
    "ConvergenceError",
    "FourierBasis",
    "Graph",
    "Prediction",
    "Wavelets",
    "classify",
    "dirichlet_energy",
    "divergence",
    "fourier_basis",
    "generators",
    "gradient",
    "interpolate",
    "responses",
    "spectral_filter",
    "ssl_filter",
    "ssl_sweep",
    "wiener_denoise",
]
