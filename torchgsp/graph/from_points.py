"""The constructors of ``Graph`` that start from points."""

from abc import abstractmethod
from typing import Self

from scipy.sparse import sparray, spmatrix
from torch import Tensor

from torchgsp.checks import ArrayLike
from torchgsp.engine import opaque
from torchgsp.graph.convert import Edges
from torchgsp.graph.features import FeatureSpace
from torchgsp.graph.neighbours import neighbour_edges


class FromPoints:
    """A base of ``Graph``."""

    @classmethod
    @abstractmethod
    def _from(cls, edges: Edges) -> Self: ...

    @classmethod
    @opaque
    def from_points(
        cls,
        points: ArrayLike | sparray | spmatrix,
        k: int | None = None,
        *,
        radius: float | None = None,
        bandwidth: ArrayLike | None = None,
        metric: str = "euclidean",
        exact: bool = True,
        batch: ArrayLike | None = None,
    ) -> Self:
        """Join ``(N, dimensions)`` points to their ``k`` nearest (10), or all within ``radius``.

        An edge exists if either end chooses the other, and weighs ``exp(-d² / (2 bandwidth²))``.
        The weights are differentiable in the points and the bandwidth. Copies of a point do not
        use up its neighbours: it is also joined to the ``k`` nearest distinct points.

        Args:
            points: Dense or sparse rows. The search runs on their device.
            k: The number of neighbours that each point chooses.
            radius: Instead of ``k``; under the cosine, the largest ``1 - cos`` of an edge.
            bandwidth: By default, half the median of the graph's edge lengths above zero.
            metric: ``"euclidean"``, or ``"cosine"``, for which ``d² = 2 (1 - cos)``.
            exact: If false, finding 97% of the ``k`` nearest is enough, as measured on a sample.
            batch: The graph of each point. Each graph is built as it would be alone.

        Example:
            >>> from torchgsp import Graph
            >>> Graph.from_points([[0.0], [1.0], [3.0]], k=1).edge_index
            tensor([[0, 1, 1, 2],
                    [1, 2, 0, 1]])
        """
        return cls._from(neighbour_edges(points, k, radius, bandwidth, metric, exact, batch))

    @classmethod
    @opaque
    def from_features(cls, features: ArrayLike | sparray | spmatrix) -> Self:
        """Build a graph for classification from ``(N, features)`` rows, dense or sparse.

        The features' units do not matter, and constant or repeated ones are dropped. The rows are
        reduced to principal components, in a metric learned from their neighbours. Each chooses
        20 neighbours, of weight ``exp(-8 d² / (rᵢ rⱼ))``, where ``r`` is the distance to the last
        of them. An edge that only one end chose counts for 15%. The search is approximate above
        10,000 rows, and the weights have no gradient.

        Example:
            >>> import torchgsp as tg
            >>> mice_and_deer = [[0.02, 80], [0.03, 95], [0.02, 70], [60, 1300], [75, 1500]]
            >>> tg.classify(tg.Graph.from_features(mice_and_deer), [0, -1, -1, -1, 1]).labels
            tensor([0, 0, 0, 1, 1])
        """
        edges = FeatureSpace(features).edges()
        return cls._from(edges.to(features.device) if isinstance(features, Tensor) else edges)
