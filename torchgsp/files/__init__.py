"""Graphs, labels and values in users' files. All but matrices need the extra ``files``."""

from torchgsp.files.features import load_features
from torchgsp.files.graphs import load_edges, read_graph
from torchgsp.files.nodes import load_labels, load_values, read_labels, read_values
from torchgsp.files.source import Source

__all__ = [
    "Source",
    "load_edges",
    "load_features",
    "load_labels",
    "load_values",
    "read_graph",
    "read_labels",
    "read_values",
]
