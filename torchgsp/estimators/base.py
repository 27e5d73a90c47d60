"""The graph of the training points, and the weights that tie new points to them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.special
import torch
from sklearn.base import BaseEstimator
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_non_negative, validate_data

from torchgsp import checks
from torchgsp.graph import Graph

Kernel = str | Callable[[Any, Any], Any]

_MOST_FULLY_JOINED = 10_000
_LIGHTEST = 1e-200
_BLOCK_ELEMENTS = 1 << 24


class GraphEstimator(BaseEstimator):  # type: ignore[misc]
    """What the classifier and the regressor share."""

    kernel: Kernel
    gamma: float
    n_neighbors: int
    n_jobs: int | None
    device: str | torch.device | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.kernel == "precomputed"
        return tags

    def _points(self, X: Any, reset: bool) -> Any:
        return validate_data(
            self, X, reset=reset, accept_sparse="csr", dtype=("float64", "float32")
        )

    def _fit_graph(self, X: Any) -> None:
        """Set ``X_``, and ``graph_``, which has no loops."""
        self.X_ = X = self._points(X, reset=True)
        if not callable(self.kernel):
            checks.require_choice(self.kernel, "kernel", ("rbf", "knn", "precomputed"))
        if self.kernel == "knn":
            self.graph_ = self._neighbour_graph(X)
        else:
            weights = self._rbf(X) if self.kernel == "rbf" else self._similarities(X)
            graph = Graph(scipy.sparse.coo_array(weights))
            is_loop = graph.edge_index[0] == graph.edge_index[1]
            self.graph_ = graph.with_weights(graph.edge_weight * ~is_loop).to(self.device)

    def _neighbour_graph(self, X: Any) -> Graph:
        count = checks.require_count(self.n_neighbors, "n_neighbors", 1)
        if scipy.sparse.issparse(X):
            return Graph.from_points(X, count).to(self.device)
        return Graph.from_points(checks.as_tensor(X, "X").to(self.device), count)

    def _search(self, count: int) -> NearestNeighbors:
        return NearestNeighbors(n_neighbors=count, n_jobs=self.n_jobs).fit(self.X_)

    def _rbf(self, X: Any) -> Any:
        checks.require_positive(checks.as_tensor(self.gamma, "gamma"), "gamma")
        if X.shape[0] > _MOST_FULLY_JOINED:
            raise ValueError(
                f"kernel='rbf' joins every pair of points, and takes {_MOST_FULLY_JOINED:,} at "
                f"most, not {X.shape[0]:,}; use kernel='knn'"
            )
        # One triangle of an asymmetric matrix is half of each weight, and only ratios matter.
        weights = np.triu(rbf_kernel(X.astype(np.float64), gamma=self.gamma), 1)
        weights[weights < _LIGHTEST] = 0
        return weights

    def _similarities(self, X: Any) -> Any:
        weights = self.kernel(X, self.X_) if callable(self.kernel) else X
        check_non_negative(weights, type(self).__name__)
        return weights

    def _weighted_sums(self, X: Any, values: np.ndarray) -> np.ndarray:
        """Add up the training points' ``(N, C)`` values for each new point, up to a factor."""
        X, size = self._points(X, reset=False), self.X_.shape[0]
        if self.kernel == "knn":
            distances, found = self._search(min(self.n_neighbors, size)).kneighbors(X)
            squares = distances.astype(np.float64) ** 2
            width = np.median(squares, axis=1, keepdims=True) / 2
            weights = scipy.special.softmax(-squares / np.maximum(width, 1e-300), axis=1)
            rows = np.arange(0, found.size + 1, found.shape[1])
            ties = scipy.sparse.csr_array(
                (weights.ravel(), found.ravel(), rows), (len(found), size)
            )
            return np.asarray(ties @ values)
        if self.kernel != "rbf":
            return np.asarray(self._similarities(X) @ values)
        # A softmax, so that a point far from all others still follows the nearest.
        blocks = (
            euclidean_distances(X[rows].astype(np.float64), self.X_, squared=True)
            for rows in gen_batches(X.shape[0], max(1, _BLOCK_ELEMENTS // size))
        )
        return np.concatenate([scipy.special.softmax(-self.gamma * b, 1) @ values for b in blocks])
