"""Semi-supervised classification and regression."""

from torchgsp.learning.classification import Prediction, classify
from torchgsp.learning.harmonic import interpolate
from torchgsp.learning.label_filter import ssl_filter, ssl_sweep
from torchgsp.learning.regression import regress
from torchgsp.learning.tuning import tune

__all__ = ["Prediction", "classify", "interpolate", "regress", "ssl_filter", "ssl_sweep", "tune"]
