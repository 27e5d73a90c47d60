"""Finding the neighbours of points, on their device and in bounded memory."""

from torchgsp.graph.search.copies import Copies
from torchgsp.graph.search.dispatch import distinct_neighbours, nearest, nearest_to, within
from torchgsp.graph.search.points import DensePoints, Points, SparsePoints

__all__ = [
    "Copies",
    "DensePoints",
    "Points",
    "SparsePoints",
    "distinct_neighbours",
    "nearest",
    "nearest_to",
    "within",
]
