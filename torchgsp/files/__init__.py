"""Graphs, labels and values in users' files. Tables need pandas."""

from torchgsp.files.graphs import read_edges, read_graph
from torchgsp.files.nodes import read_labels, read_values

__all__ = ["read_edges", "read_graph", "read_labels", "read_values"]
