"""Graphs: their conventions, conversions and builders."""

from torchgsp.graph.adjacency import LAPLACIANS, Adjacency
from torchgsp.graph.graph import Graph, require_graph
from torchgsp.graph.labelled import Labelled, as_labelled
from torchgsp.graph.signal import as_columns, as_finite_signal, as_signal, working_dtype

__all__ = [
    "LAPLACIANS",
    "Adjacency",
    "Graph",
    "Labelled",
    "as_columns",
    "as_finite_signal",
    "as_labelled",
    "as_signal",
    "require_graph",
    "working_dtype",
]
