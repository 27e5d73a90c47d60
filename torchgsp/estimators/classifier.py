"""What the two classifiers share."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from torchgsp import checks
from torchgsp.estimators.base import GraphEstimator
from torchgsp.estimators.inputs import labelled, on_host
from torchgsp.estimators.matrices import Scores, is_symmetric
from torchgsp.graph import Graph
from torchgsp.monitor import progress

# Up to this many points, a solve on the host is over before a graph is set up.
_FEW_POINTS = 3000


class GraphClassifier(ClassifierMixin, GraphEstimator):  # type: ignore[misc]
    """A classifier that solves on the kernel's matrix where that suits, and else on the graph."""

    tol: float

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # The checks' precomputed matrix is a linear kernel, which joins everything alike.
        tags.classifier_tags.poor_score = self.kernel == "precomputed"
        return tags

    @abstractmethod
    def _prepare(self) -> bool:
        """Check the parameters, and tell whether a solve on the matrix can honour them."""

    @abstractmethod
    def _on_matrix(self, weights: Any, sources: np.ndarray, is_directed: bool) -> Scores | None:
        """Return the scores, or nothing if the graph would give better ones or give them sooner.

        The weights may be overwritten. A graph is no substitute for directed ones.
        """

    @abstractmethod
    def _on_graph(self, labels: np.ndarray) -> np.ndarray:
        """Return the scores, with zeros where no label reaches."""

    def _dtype_for(self, graph: Graph) -> torch.dtype:
        is_single = self.tol >= 1e-3 and checks.fits(graph.edge_weight, torch.float32)
        return torch.float32 if is_single else torch.float64

    def fit(self, X: Any, y: Any) -> Self:
        """Build the graph, and classify its points."""
        suits_a_matrix = self._prepare()
        is_labelled, known = labelled(y)
        if known.dtype.kind not in "biuSU":
            check_classification_targets(known)
        labels = np.full(len(is_labelled), -1)
        classes, labels[is_labelled] = np.unique(known, return_inverse=True)
        if len(classes) == 1 and str(classes[0]).strip() in ("1", "+1", "1.0") and labels.min() < 0:
            raise ValueError(
                "the only class in y is 1, as -1 means unlabelled; if the classes are -1 and +1, "
                "rename them, for example to 0 and 1"
            )
        self._fit_points(X)
        if self.X_.shape[0] != len(labels):
            check_consistent_length(self.X_, labels)
        self.classes_ = classes

        scores = self._try_matrix(labels) if suits_a_matrix else None
        if scores is None:
            with progress(bar=False) as runs:
                values = self._on_graph(labels)
            scores = Scores(values, max(1, sum(run.iterations[-1] for run in runs)))
        self._columns, self.label_distributions_ = _decide(scores.values)
        self.transduction_, self.n_iter_ = self._names(self._columns), scores.iterations
        return self

    def _try_matrix(self, labels: np.ndarray) -> Scores | None:
        is_cpu, is_few = self._device.type == "cpu", len(labels) <= _FEW_POINTS
        if not callable(self.kernel) and not (is_cpu and (is_few or self._edges is None)):
            return None
        weights = self._weights()
        is_directed = callable(self.kernel) and not is_symmetric(weights)
        if is_directed or (is_cpu and (is_few or not scipy.sparse.issparse(weights))):
            sources = (labels[:, None] == np.arange(len(self.classes_))).astype(np.float64)
            with np.errstate(all="ignore"):
                return self._on_matrix(weights, sources, is_directed)
        return None

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the weighted mean of the distributions of the training points nearby."""
        return self._predict(X)[1]

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable classes."""
        columns, _ = self._predict(X)
        return self._names(columns)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the labelled points."""
        (is_labelled, known), (columns, _) = labelled(y), self._predict(X)
        check_consistent_length(columns, is_labelled)
        is_right = ((columns >= 0)[is_labelled]) & (self.classes_[columns[is_labelled]] == known)
        weights = None if sample_weight is None else np.asarray(on_host(sample_weight))[is_labelled]
        return float(accuracy_score(np.ones_like(is_right), is_right, sample_weight=weights))

    def _predict(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        reached = self.label_distributions_ * (self._columns >= 0)[:, None]
        return _decide(self._weighted_sums(X, reached))

    def _names(self, columns: np.ndarray) -> np.ndarray:
        names: np.ndarray = self.classes_[columns]
        if (columns < 0).any():
            names = names if names.dtype.kind in "if" else names.astype(object)
            names[columns < 0] = -1
        return names


def _decide(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best column and its shares; without scores, -1 and equal shares."""
    scores = np.maximum(scores, 0)
    is_reached = scores.any(1)
    scores[~is_reached] = 1
    return np.where(is_reached, scores.argmax(1), -1), scores / scores.sum(1, keepdims=True)
