"""Graph signal processing and semi-supervised learning for PyTorch."""

from torchgsp.graph import Graph
from torchgsp.learning import Prediction, classify, interpolate, ssl_filter
from torchgsp.linalg import ConvergenceError

__version__ = "0.1.0"

__all__ = ["ConvergenceError", "Graph", "Prediction", "classify", "interpolate", "ssl_filter"]
