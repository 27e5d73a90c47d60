"""How well connected each node is, on a scale that suits any graph."""

from torch import Tensor

from torchgsp.graph import Adjacency

_LARGEST = 2.0


def log_degrees(adjacency: Adjacency) -> Tensor:
    """Return the float32 logarithm of each degree over the median, within ±2."""
    return adjacency.constant(_log_degrees)


def _log_degrees(adjacency: Adjacency) -> Tensor:
    logs = adjacency.mass.log()
    return (
        (logs - logs.median())
        .where(adjacency.degree > 0, -_LARGEST)
        .clamp_(-_LARGEST, _LARGEST)
        .float()
    )
