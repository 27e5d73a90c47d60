"""Graphs and labels in users' files."""

import os

import scipy.io

from torchgsp.graph import Graph

__all__ = ["read_graph"]


def read_graph(path: str | os.PathLike[str]) -> Graph:
    """Read a Matrix Market file."""
    return Graph(scipy.io.mmread(path))
