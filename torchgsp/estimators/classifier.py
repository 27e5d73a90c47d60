"""The classifier."""

import numbers
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from torchgsp import checks
from torchgsp.estimators.base import GraphEstimator, Kernel
from torchgsp.learning import classify, tune
from torchgsp.monitor import progress


class LabelSpreading(ClassifierMixin, GraphEstimator):  # type: ignore[misc]
    """Scikit-learn's ``LabelSpreading``, converged and right on every point.

    In ``y``, -1 marks an unlabelled point. A point that no label reaches is predicted as -1.

    Args:
        kernel: ``"rbf"`` joins all pairs by ``exp(-gamma d²)``; ``"knn"`` is
            :meth:`Graph.from_points`; with ``"precomputed"``, ``X`` is the adjacency, and a new
            point is its weights to the training points; a function of two arrays returns those.
        gamma: For ``"rbf"``.
        n_neighbors: For ``"knn"``.
        alpha: Scikit-learn's, between 0 and 1, which is ``α / (1 + α)`` for :func:`classify`'s α;
            or ``"auto"`` to learn the parameters with :func:`tune`.
        max_iter: Ignored: the solver always converges.
        tol: Every probability is within 1e-3; ask for less, and it is within 1e-7.
        n_jobs: For the neighbour search among sparse or new points.
        sigma: As in :func:`classify`.
        device: Where the graph is built and solved.

    Attributes:
        classes_, label_distributions_, transduction_, X_, n_iter_: As in scikit-learn.
        graph_: The graph.
        parameters_: The arguments that :func:`classify` was given.

    Example:
        >>> model = LabelSpreading("knn", n_neighbors=1).fit([[0], [1], [5], [6]], [7, -1, -1, 9])
        >>> model.transduction_, model.predict([[5.5]])
        (array([7, 7, 9, 9]), array([9]))
    """

    def __init__(
        self,
        kernel: Kernel = "rbf",
        *,
        gamma: float = 20,
        n_neighbors: int = 7,
        alpha: float | str = 0.2,
        max_iter: int = 30,
        tol: float = 1e-3,
        n_jobs: int | None = None,
        sigma: float = 0.5,
        device: str | torch.device | None = None,
    ) -> None:
        self.kernel, self.gamma, self.n_neighbors = kernel, gamma, n_neighbors
        self.alpha, self.sigma = alpha, sigma
        self.max_iter, self.tol, self.n_jobs, self.device = max_iter, tol, n_jobs, device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # The checks' precomputed matrix is a linear kernel, which joins everything alike.
        tags.classifier_tags.poor_score = self.kernel == "precomputed"
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Build the graph, and classify its points."""
        alpha = self.alpha
        if alpha != "auto" and not (isinstance(alpha, numbers.Real) and 0 < float(alpha) < 1):
            raise ValueError(f"alpha must lie between 0 and 1, or be 'auto', not {alpha!r}")
        is_labelled, known = _labelled(y)
        check_classification_targets(known)
        self._fit_graph(X)
        weights = self.graph_.edge_weight
        is_single = self.tol >= 1e-3 and checks.fits(weights, torch.float32)
        self.graph_ = self.graph_.to(torch.float32 if is_single else torch.float64)
        check_consistent_length(self.X_, is_labelled)
        labels = np.full(len(is_labelled), -1)
        self.classes_, labels[is_labelled] = np.unique(known, return_inverse=True)

        if isinstance(alpha, str):
            self.parameters_ = tune(self.graph_, labels)
        else:
            self.parameters_ = {"alpha": alpha / (1 - alpha), "sigma": self.sigma}
        with progress(bar=False) as runs:
            prediction = classify(self.graph_, labels, **self.parameters_)
        self.n_iter_ = max(1, sum(run.iterations[-1] for run in runs))
        self.label_distributions_ = prediction.probabilities.double().numpy(force=True)
        self._columns = prediction.labels.numpy(force=True)
        self.transduction_ = self._names(self._columns)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the weighted mean of the distributions of the training points nearby."""
        return self._predict(X)[1]

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable classes."""
        columns, _ = self._predict(X)
        return self._names(columns)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the labelled points."""
        (is_labelled, known), (columns, _) = _labelled(y), self._predict(X)
        check_consistent_length(columns, is_labelled)
        is_right = ((columns >= 0)[is_labelled]) & (self.classes_[columns[is_labelled]] == known)
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_labelled]
        return float(accuracy_score(np.ones_like(is_right), is_right, sample_weight=weights))

    def _predict(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        sums = self._weighted_sums(X, self.label_distributions_ * (self._columns >= 0)[:, None])
        is_reached = sums.any(1)
        sums[~is_reached] = 1
        return np.where(is_reached, sums.argmax(1), -1), sums / sums.sum(1, keepdims=True)

    def _names(self, columns: np.ndarray) -> np.ndarray:
        names: np.ndarray = self.classes_[columns]
        if (columns < 0).any():
            names = names if names.dtype.kind in "if" else names.astype(object)
            names[columns < 0] = -1
        return names


def _labelled(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return which points have a label, and those labels."""
    y = column_or_1d(y, warn=True)
    if y.dtype.kind in "fO":
        assert_all_finite(y, input_name="y")
    # In an array of strings, NumPy has turned -1 into one.
    is_labelled = np.not_equal(y, "-1" if y.dtype.kind == "U" else -1)
    if not is_labelled.any():
        raise ValueError(f"y has no label among its {len(y)} sample(s); -1 marks an unlabelled one")
    known = y[is_labelled]
    is_numeric = known.dtype == object and not isinstance(known[0], str)
    return is_labelled, np.array(known.tolist()) if is_numeric and not is_labelled.all() else known
