"""Proximal operators and solvers, and regression by sparse wavelet coefficients."""

from torchgsp.recovery.problems import Info
from torchgsp.recovery.prox import project_ball, prox_l1, prox_mixed_norm
from torchgsp.recovery.splitting import LinearOperator, Result, constrained, fista, ista
from torchgsp.recovery.wavelet import Recovery, wavelet_lasso, wavelet_mixed_norm

__all__ = [
    "Info",
    "LinearOperator",
    "Recovery",
    "Result",
    "constrained",
    "fista",
    "ista",
    "project_ball",
    "prox_l1",
    "prox_mixed_norm",
    "wavelet_lasso",
    "wavelet_mixed_norm",
]
