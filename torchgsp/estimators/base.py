"""The graph of the training points, and the weights that tie new points to them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import torch
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator
from sklearn.utils import gen_batches
from sklearn.utils.extmath import row_norms, safe_sparse_dot
from sklearn.utils.validation import check_array, check_non_negative, validate_data
from torch import Tensor

from torchgsp import checks
from torchgsp.estimators.inputs import on_host
from torchgsp.graph import Graph
from torchgsp.graph.convert import Edges
from torchgsp.graph.features import FeatureSpace
from torchgsp.graph.neighbours import neighbour_edges, neighbours_of_new_points

Kernel = str | Callable[[Any, Any], Any]

_MOST_FULLY_JOINED = 10_000
# exp(-460) is 1e-200. Lighter weights are dropped, as their products would underflow.
_LARGEST_EXPONENT = 460
_LARGEST_NORM = 1e7
_BLOCK_ELEMENTS = 1 << 24


class GraphEstimator(BaseEstimator):  # type: ignore[misc]
    """What the classifiers and the regressor share."""

    kernel: Kernel
    gamma: float
    n_neighbors: int
    device: str | torch.device | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.kernel == "precomputed"
        return tags

    @property
    def graph_(self) -> Graph:
        """The graph of the training points, without loops. It is built on first use."""
        if self._graph is None:
            edges = self._edges
            if edges is None:
                matrix = scipy.sparse.coo_array(self._weights())
                matrix = scipy.sparse.triu(matrix + matrix.T)
                pairs, weights = np.stack([matrix.row, matrix.col]), matrix.data / 2
                edges = Edges(torch.from_numpy(pairs), torch.from_numpy(weights), matrix.shape[0])
            graph = Graph.from_edges(*edges.to(self._device)[:3])
            self._graph: Graph | None = graph.to(self._dtype_for(graph))
        return self._graph

    def _dtype_for(self, graph: Graph) -> torch.dtype:
        return graph.dtype

    def _points(self, X: Any, reset: bool) -> Any:
        dtypes = "float64", "float32"
        return validate_data(self, on_host(X), reset=reset, accept_sparse="csr", dtype=dtypes)

    def _on_device(self, X: Any) -> Any:
        return X if scipy.sparse.issparse(X) else checks.as_tensor(X, "X", self._device)

    def _fit_points(self, X: Any) -> None:
        """Set ``X_``, and find the neighbours if the kernel has any."""
        home = X.device if isinstance(X, Tensor) else "cpu"
        self._device = torch.empty(0, device=home if self.device is None else self.device).device
        self.X_ = X = self._points(X, reset=True)
        self._graph = None
        self._edges: Edges | None = None
        if not callable(self.kernel):
            checks.require_choice(self.kernel, "kernel", ("rbf", "knn", "features", "precomputed"))
        if self.kernel == "knn":
            count = checks.require_count(self.n_neighbors, "n_neighbors", 1)
            self._edges = neighbour_edges(self._on_device(X), count)
        elif self.kernel == "features":
            self._space = FeatureSpace(self._on_device(X))
            self._edges = self._space.edges()

    def _weights(self) -> Any:
        """Return a new float64 matrix of the training points' weights, dense or CSR, no loops."""
        X, size = self.X_, self.X_.shape[0]
        if self._edges is not None:
            pairs, values = map(on_host, self._edges[:2])
            return scipy.sparse.csr_array((values.astype(np.float64), pairs), (size, size))
        weights = self._rbf(X) if self.kernel == "rbf" else self._similarities(X)
        if weights.shape != (size, size):
            raise ValueError(f"the adjacency must be a square matrix, not of shape {weights.shape}")
        if self.kernel == "precomputed":
            weights = (weights + weights.T) / 2
        if scipy.sparse.issparse(weights):
            weights = weights - scipy.sparse.diags_array(weights.diagonal())
            return scipy.sparse.csr_array(weights)
        np.fill_diagonal(weights, 0)
        return weights

    def _rbf(self, X: Any) -> Any:
        if not 0 < self.gamma < np.inf:
            raise ValueError(f"gamma is {self.gamma}, but it must be positive and finite")
        if X.shape[0] > _MOST_FULLY_JOINED:
            raise ValueError(
                f"kernel='rbf' joins every pair of points, and takes {_MOST_FULLY_JOINED:,} at "
                f"most, not {X.shape[0]:,}; use kernel='knn' or 'features'"
            )
        return self._gaussian(self._squares(X))

    def _gaussian(self, squares: np.ndarray) -> Any:
        squares *= -self.gamma
        is_kept = squares > -_LARGEST_EXPONENT
        np.exp(squares, out=squares, where=is_kept)
        return np.maximum(squares, 0, out=squares)

    def _squares(self, X: Any) -> Any:
        """Return the squared distances to the training points."""
        X, points = (rows.astype(np.float64, copy=False) for rows in (X, self.X_))
        norms = row_norms(X, squared=True), row_norms(points, squared=True)
        # A product loses the digits that an exponent needs if the points are far from the origin.
        is_far = self.gamma * max(part.max() for part in norms) > _LARGEST_NORM
        if is_far and not scipy.sparse.issparse(X) and not scipy.sparse.issparse(points):
            return cdist(X, points, "sqeuclidean")
        squares = safe_sparse_dot(-2 * X, points.T, dense_output=True)
        squares += norms[0][:, None]
        squares += norms[1]
        return squares

    def _similarities(self, X: Any) -> Any:
        """Return a float64 copy of the weights. A function's have a row for each training point."""
        weights = on_host(self.kernel(self.X_, X)) if callable(self.kernel) else X
        weights = check_array(weights, accept_sparse="csr", dtype=np.float64, copy=True)
        check_non_negative(weights, type(self).__name__)
        return scipy.sparse.csr_array(weights) if scipy.sparse.issparse(weights) else weights

    def _weighted_sums(self, X: Any, values: np.ndarray) -> np.ndarray:
        """Add up the training points' ``(N, C)`` values for each new point, up to a factor."""
        X, size = self._points(X, reset=False), self.X_.shape[0]
        if self._edges is not None:
            if self.kernel == "knn":
                points = self._on_device(X), self._on_device(self.X_)
                ties = neighbours_of_new_points(*points, self.n_neighbors)
            else:
                ties = self._space.ties(self._on_device(X))
            found, weights = map(on_host, ties)
            parts = weights.ravel(), found.ravel(), np.arange(0, found.size + 1, found.shape[1])
            return np.asarray(scipy.sparse.csr_array(parts, (len(found), size)) @ values)
        if self.kernel != "rbf":
            weights = self._similarities(X)
            return np.asarray((weights.T if callable(self.kernel) else weights) @ values)
        # Relative to the nearest, so that a point far from all others still follows that one.
        sums = []
        for rows in gen_batches(X.shape[0], max(1, _BLOCK_ELEMENTS // size)):
            squares = self._squares(X[rows])
            squares -= squares.min(1, keepdims=True)
            sums.append(self._gaussian(squares) @ values)
        return np.concatenate(sums)
