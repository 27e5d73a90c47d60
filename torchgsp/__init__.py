"""Graph signal processing and semi-supervised learning for PyTorch."""

from torchgsp import generators, recovery
from torchgsp.graph import Graph
from torchgsp.learning import Prediction, classify, interpolate, regress, ssl_filter, ssl_sweep
from torchgsp.linalg import ConvergenceError
from torchgsp.recovery import Recovery, wavelet_lasso, wavelet_mixed_norm
from torchgsp.series import (
    SmoothedMapping,
    graph_to_series,
    most_distant_nodes,
    node_amplitudes,
    permutation_cost,
    permutation_mapping,
    random_walks,
    roughness,
    series_to_graph,
    smooth_mapping,
)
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
    "Recovery",
    "SmoothedMapping",
    "Wavelets",
    "classify",
    "dirichlet_energy",
    "divergence",
    "fourier_basis",
    "generators",
    "gradient",
    "graph_to_series",
    "interpolate",
    "most_distant_nodes",
    "node_amplitudes",
    "permutation_cost",
    "permutation_mapping",
    "random_walks",
    "recovery",
    "regress",
    "responses",
    "roughness",
    "series_to_graph",
    "smooth_mapping",
    "spectral_filter",
    "ssl_filter",
    "ssl_sweep",
    "wavelet_lasso",
    "wavelet_mixed_norm",
    "wiener_denoise",
]
