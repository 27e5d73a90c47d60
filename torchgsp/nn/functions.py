"""What each layer computes, from arguments that an operator can have, and that operator."""

from typing import Any

from torch import Tensor

from torchgsp.graph import Graph
from torchgsp.learning import ssl_filter
from torchgsp.nn.operators import define
from torchgsp.recovery import wavelet_lasso, wavelet_mixed_norm
from torchgsp.spectral import Wavelets, chebyshev_filter

_WAVELETS = "Tensor? scales, int n_scales, str kernel, str laplacian, int? order, Tensor? lmax"


def chebyshev(
    graph: Graph, x: Tensor, coefficients: Tensor, laplacian: str, lmax: Tensor | None
) -> Tensor:
    """Apply a ``ChebyshevFilter``."""
    return chebyshev_filter(graph, x, coefficients, laplacian, lmax=lmax)


def _wavelets(graph: Graph, scales: Tensor | None, *design: Any) -> Wavelets:
    return Wavelets(graph, *design, scales=scales, relative=True)


def wavelet_transform(graph: Graph, x: Tensor, *design: Any) -> Tensor:
    """Apply a ``WaveletTransform``."""
    return _wavelets(graph, *design).analysis(x)


def sparse_recovery(
    graph: Graph,
    x: Tensor,
    lam: Tensor,
    tau: Tensor,
    p: float | None,
    eps: Tensor,
    tol: float | None,
    steps: int | None,
    *design: Any,
) -> Tensor:
    """Apply a ``SparseRecovery``."""
    problem = _wavelets(graph, *design), x, ~x.isnan()
    if p is None:
        return wavelet_lasso(*problem, lam, tau, tol=tol, steps=steps).signal
    return wavelet_mixed_norm(*problem, p, eps, tau, tol=tol, steps=steps).signal


SSL_FILTER = define(
    "ssl_filter", "Tensor alpha, Tensor sigma, float? rtol", ssl_filter, lambda *_: ()
)
CHEBYSHEV_FILTER = define(
    "chebyshev_filter",
    "Tensor coefficients, str laplacian, Tensor? lmax",
    chebyshev,
    lambda coefficients, *_: coefficients.shape[1:],
)
WAVELET_TRANSFORM = define(
    "wavelet_transform", _WAVELETS, wavelet_transform, lambda _, n_scales, *__: (n_scales + 1,)
)
SPARSE_RECOVERY = define(
    "sparse_recovery",
    f"Tensor lam, Tensor tau, float? p, Tensor eps, float? tol, int? steps, {_WAVELETS}",
    sparse_recovery,
    lambda *_: (),
)
