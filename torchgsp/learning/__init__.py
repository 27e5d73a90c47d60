"""Semi-supervised classification and regression."""

from torchgsp.learning.classification import Prediction, classify
from torchgsp.learning.correction import correct_and_smooth
from torchgsp.learning.harmonic import interpolate
from torchgsp.learning.label_filter import ssl_filter, ssl_sweep
from torchgsp.learning.labelling import Labelling, label_nodes
from torchgsp.learning.regression import regress
from torchgsp.learning.suggestion import suggest_labels
from torchgsp.learning.tuning import tune

__all__ = [
    "Labelling",
    "Prediction",
    "classify",
    "correct_and_smooth",
    "interpolate",
    "label_nodes",
    "regress",
    "ssl_filter",
    "ssl_sweep",
    "suggest_labels",
    "tune",
]
