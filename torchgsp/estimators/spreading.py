"""Label spreading."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
import torch

from torchgsp.estimators import matrices
from torchgsp.estimators.base import Kernel
from torchgsp.estimators.classifier import GraphClassifier
from torchgsp.estimators.inputs import on_host
from torchgsp.estimators.matrices import Scores
from torchgsp.learning import Prediction, classify, label_nodes, tune

# Past this many terms, a graph or dense factors are faster. Sparse factors may fill in.
_TERMS = 100
_TERMS_BEFORE_SPARSE_FACTORS = 10_000


class LabelSpreading(GraphClassifier):
    """Scikit-learn's ``LabelSpreading``, converged and right on every point.

    It solves ``F = alpha D^-sigma W D^(sigma-1) F + Y``. In ``y``, -1 or a missing value marks an
    unlabelled point. A point that no label reaches is predicted as -1.

    Args:
        kernel: ``"rbf"`` joins all pairs by ``exp(-gamma d²)``; ``"knn"`` is
            :meth:`Graph.from_points`, and ``"features"`` is :meth:`Graph.from_features`. With
            ``"precomputed"``, ``X`` is the adjacency, and a new point is its weights to the
            training points. A function is called as ``kernel(training points, other points)``.
        gamma: For ``"rbf"``.
        n_neighbors: For ``"knn"``.
        alpha: Scikit-learn's, between 0 and 1, which is ``α / (1 + α)`` for :func:`classify`'s α;
            or ``"auto"`` to learn the parameters with :func:`tune`.
        max_iter: Ignored: the solver always converges.
        tol: Every probability is within 1e-3; ask for less, and it is within 1e-7.
        n_jobs: Ignored: the threads are torch's.
        sigma: As in :func:`classify`.
        priors: The relative sizes of the classes, in the order of ``classes_`` or as a mapping.
        calibrated: Use :func:`label_nodes`, which chooses ``alpha`` and ``sigma`` itself, keeps
            the given labels, and returns probabilities that match how often it is right.
        device: Where the graph is built and solved: by default that of a tensor ``X``, or the CPU.

    Attributes:
        classes_, label_distributions_, transduction_, X_, n_iter_: As in scikit-learn.
        parameters_: The arguments for :func:`classify` on ``graph_``.
        accuracy_, accuracy_interval_, suspicion_: If calibrated, those of :func:`label_nodes`.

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
        priors: Any = None,
        calibrated: bool = False,
        device: str | torch.device | None = None,
    ) -> None:
        self.kernel, self.gamma, self.n_neighbors = kernel, gamma, n_neighbors
        self.alpha, self.sigma, self.priors, self.calibrated = alpha, sigma, priors, calibrated
        self.max_iter, self.tol, self.n_jobs, self.device = max_iter, tol, n_jobs, device

    def _prepare(self) -> bool:
        alpha = self.alpha
        if alpha != "auto" and not (isinstance(alpha, numbers.Real) and 0 < float(alpha) < 1):
            raise ValueError(f"alpha must lie between 0 and 1, or be 'auto', not {alpha!r}")
        for audit in "accuracy_", "accuracy_interval_", "suspicion_":
            self.__dict__.pop(audit, None)
        if isinstance(alpha, str) or self.calibrated:
            return False
        self.parameters_: dict[str, Any] = {"alpha": alpha / (1 - alpha), "sigma": self.sigma}
        return self.priors is None and -1 <= self.sigma <= 2

    def _on_matrix(self, weights: Any, sources: np.ndarray, is_directed: bool) -> Scores | None:
        alpha, degrees = float(self.alpha), matrices.degrees(weights, 0)
        left, right = alpha * degrees**-self.sigma, degrees ** (self.sigma - 1)
        matrix = matrices.scaled(weights, left, right)
        tol, is_sparse = 1e-4 if self.tol >= 1e-3 else 1e-8, scipy.sparse.issparse(matrix)
        terms = _TERMS_BEFORE_SPARSE_FACTORS if is_directed and is_sparse else _TERMS
        scores = matrices.by_series(matrix, sources, alpha, tol, terms)
        if scores is None and (is_directed or not is_sparse):
            scores = matrices.by_elimination(matrix, sources)
            if is_directed:
                scores.values[~matrices.reached_from(matrix, sources.sum(1) > 0)] = 0
        if scores is None or is_directed or matrices.is_complete(matrix, scores.values):
            return scores
        return None

    def _on_graph(self, labels: np.ndarray) -> np.ndarray:
        graph, priors = self.graph_, self._priors()
        prediction: Prediction
        if self.calibrated:
            prediction = audited = label_nodes(graph, labels, priors=priors)
            self.parameters_, self.suspicion_ = audited.settings, on_host(audited.suspicion)
            self.accuracy_, self.accuracy_interval_ = audited.accuracy, audited.interval
        else:
            if self.alpha == "auto":
                self.parameters_ = tune(graph, labels)
            if priors is not None:
                self.parameters_["priors"] = priors
            prediction = classify(graph, labels, **self.parameters_)
        scores = prediction.probabilities.double() * (prediction.labels >= 0)[:, None]
        return scores.numpy(force=True)

    def _priors(self) -> Any:
        if not isinstance(self.priors, Mapping) and not hasattr(self.priors, "to_dict"):
            return on_host(self.priors)
        if missing := [name for name in self.classes_.tolist() if name not in self.priors]:
            raise ValueError(f"priors has no size for the class {missing[0]!r}")
        return [self.priors[name] for name in self.classes_.tolist()]
