"""Graphs: their conventions, conversions and builders."""

from torchgsp.graph.adjacency import LAPLACIANS, SYMMETRIC_LAPLACIANS, Adjacency
from torchgsp.graph.edge_list import require_room, require_size
from torchgsp.graph.graph import (
    Graph,
    adjacency_of,
    edges_of,
    is_unchanged,
    last_adjacency,
    parts_of,
    require_graph,
    structure_of,
)
from torchgsp.graph.labelled import Labelled, as_labelled
from torchgsp.graph.operation import operation, operation_on
from torchgsp.graph.signal import as_columns, as_finite_signal, as_signal, is_empty

__all__ = [
    "LAPLACIANS",
    "SYMMETRIC_LAPLACIANS",
    "Adjacency",
    "Graph",
    "Labelled",
    "adjacency_of",
    "as_columns",
    "as_finite_signal",
    "as_labelled",
    "as_signal",
    "edges_of",
    "is_empty",
    "is_unchanged",
    "last_adjacency",
    "operation",
    "operation_on",
    "parts_of",
    "require_graph",
    "require_room",
    "require_size",
    "structure_of",
]
