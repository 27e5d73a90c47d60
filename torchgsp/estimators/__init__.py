"""Estimators for scikit-learn, which they need."""

from torchgsp.estimators.propagation import LabelPropagation
from torchgsp.estimators.regressor import LabelSpreadingRegressor
from torchgsp.estimators.spreading import LabelSpreading

__all__ = ["LabelPropagation", "LabelSpreading", "LabelSpreadingRegressor"]
