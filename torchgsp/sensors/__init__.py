"""Readings from networks of sensors: filling their gaps, and learning the network."""

from torchgsp.sensors.graph_learning import learn_graph
from torchgsp.sensors.imputation import Imputation, impute

__all__ = ["Imputation", "impute", "learn_graph"]
