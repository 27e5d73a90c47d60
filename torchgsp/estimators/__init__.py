"""Estimators for scikit-learn, which they need."""

from torchgsp.estimators.classifier import LabelSpreading
from torchgsp.estimators.regressor import LabelSpreadingRegressor

__all__ = ["LabelSpreading", "LabelSpreadingRegressor"]
