"""The constructors of ``Graph`` that start from points."""

from abc import abstractmethod
from typing import Self

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.graph.convert import Edges
from torchgsp.graph.neighbours import neighbour_edges


class FromPoints:
    """A base of ``Graph``."""

    @classmethod
    @abstractmethod
    def _from(cls, edges: Edges) -> Self: ...

    @classmethod
    def from_points(
        cls,
        points: ArrayLike,
        k: int | None = None,
        *,
        radius: float | None = None,
        bandwidth: ArrayLike | None = None,
    ) -> Self:
        """Join ``(N, dimensions)`` points to their ``k`` nearest (10), or all within ``radius``.

        An edge exists if either end chooses the other, and weighs ``exp(-d² / (2 bandwidth²))``.
        The bandwidth defaults to half the median of the edge lengths above zero. The weights are
        differentiable in the points and the bandwidth.

        Example:
            >>> from torchgsp import Graph
            >>> Graph.from_points([[0.0], [1.0], [3.0]], k=1).edge_index
            tensor([[0, 1, 1, 2],
                    [1, 2, 0, 1]])
        """
        return cls._from(Edges(*neighbour_edges(points, k, radius, bandwidth), None, False))

    @classmethod
    def from_features(cls, features: ArrayLike) -> Self:
        """Build a graph for classification from ``(N, features)`` rows."""
        return cls.from_points(checks.as_floats(features, "features").detach(), 15)
