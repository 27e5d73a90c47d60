"""Signals on a graph: ``(N, ...)`` for users, ``(N, C)`` inside."""

import math

from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import working_dtype
from torchgsp.graph.graph import Graph, require_graph, structure_of


def as_signal(graph: Graph, signal: ArrayLike, name: str) -> Tensor:
    """Return a floating tensor with one row for each node; integers take the graph's precision."""
    tensor = checks.as_floats(signal, name, require_graph(graph).device, working_dtype(graph.dtype))
    if tensor.ndim == 0 or len(tensor) != graph.num_nodes:
        raise ValueError(
            f"{name} must have shape ({graph.num_nodes}, ...), one row for each node, "
            f"not {tuple(tensor.shape)}"
        )
    return tensor


def is_empty(graph: Graph, signal: Tensor) -> bool:
    """Tell whether a signal has no values, in any process."""
    return structure_of(graph).total_nodes == 0 or 0 in signal.shape[1:]


def as_finite_signal(graph: Graph, signal: ArrayLike, name: str) -> Tensor:
    """Like :func:`as_signal`, refusing NaN and infinity, which would spread to other nodes."""
    tensor = as_signal(graph, signal, name)
    checks.require_between(tensor, name)
    return tensor


def as_columns(signal: Tensor) -> Tensor:
    """Flatten all axes but the first."""
    return signal.reshape(len(signal), math.prod(signal.shape[1:]))
