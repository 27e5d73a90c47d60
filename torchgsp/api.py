"""The names that ``torchgsp`` exports."""

from torchgsp import generators, nn, recovery
from torchgsp.files import read_graph, read_labels, read_values
from torchgsp.graph import Graph
from torchgsp.learning import (
    Labelling,
    Prediction,
    classify,
    correct_and_smooth,
    interpolate,
    label_nodes,
    regress,
    ssl_filter,
    ssl_sweep,
    suggest_labels,
    tune,
)
from torchgsp.linalg import ConvergenceError
from torchgsp.monitor import History, progress
from torchgsp.multiscale import Pyramid, PyramidCoefficients, kron_reduce
from torchgsp.recovery import Recovery, wavelet_lasso, wavelet_mixed_norm
from torchgsp.sensors import Imputation, impute, learn_graph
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
    chebyshev_filter,
    dirichlet_energy,
    divergence,
    fourier_basis,
    gradient,
    responses,
    spectral_filter,
    wiener_denoise,
)
from torchgsp.variation import tv_denoise

__all__ = [
    "ConvergenceError",
    "FourierBasis",
    "Graph",
    "History",
    "Imputation",
    "Labelling",
    "Prediction",
    "Pyramid",
    "PyramidCoefficients",
    "Recovery",
    "SmoothedMapping",
    "Wavelets",
    "chebyshev_filter",
    "classify",
    "correct_and_smooth",
    "dirichlet_energy",
    "divergence",
    "fourier_basis",
    "generators",
    "gradient",
    "graph_to_series",
    "impute",
    "interpolate",
    "kron_reduce",
    "label_nodes",
    "learn_graph",
    "most_distant_nodes",
    "nn",
    "node_amplitudes",
    "permutation_cost",
    "permutation_mapping",
    "progress",
    "random_walks",
    "read_graph",
    "read_labels",
    "read_values",
    "recovery",
    "regress",
    "responses",
    "roughness",
    "series_to_graph",
    "smooth_mapping",
    "spectral_filter",
    "ssl_filter",
    "ssl_sweep",
    "suggest_labels",
    "tune",
    "tv_denoise",
    "wavelet_lasso",
    "wavelet_mixed_norm",
    "wiener_denoise",
]
