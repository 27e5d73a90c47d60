"""Graphs: their conventions, conversions and builders."""

from torchgsp.graph.adjacency import Adjacency
from torchgsp.graph.graph import Graph, require_graph
from torchgsp.graph.signal import as_columns, as_signal, working_dtype

__all__ = ["Adjacency", "Graph", "as_columns", "as_signal", "require_graph", "working_dtype"]
