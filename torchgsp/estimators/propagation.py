"""Label propagation."""

from typing import Any

import numpy as np
import torch

from torchgsp.estimators import matrices
from torchgsp.estimators.base import Kernel
from torchgsp.estimators.classifier import GraphClassifier
from torchgsp.estimators.matrices import Scores
from torchgsp.graph import structure_of
from torchgsp.learning import interpolate


class LabelPropagation(GraphClassifier):
    """Scikit-learn's ``LabelPropagation``, converged: the given labels are held.

    Every other point's distribution is the weighted mean of its neighbours', ``F = D⁻¹ W F``, as in
    :func:`interpolate`. The arguments and attributes are those of :class:`LabelSpreading`.

    Example:
        >>> model = LabelPropagation("knn", n_neighbors=1).fit([[0], [1], [2], [3]], [7, -1, -1, 9])
        >>> model.label_distributions_[:, 1].round(2)
        array([0.  , 0.33, 0.67, 1.  ])
    """

    def __init__(
        self,
        kernel: Kernel = "rbf",
        *,
        gamma: float = 20,
        n_neighbors: int = 7,
        max_iter: int = 1000,
        tol: float = 1e-3,
        n_jobs: int | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        self.kernel, self.gamma, self.n_neighbors = kernel, gamma, n_neighbors
        self.max_iter, self.tol, self.n_jobs, self.device = max_iter, tol, n_jobs, device

    def _prepare(self) -> bool:
        return True

    def _on_matrix(self, weights: Any, sources: np.ndarray, is_directed: bool) -> Scores | None:
        is_labelled: np.ndarray = sources.sum(1) > 0
        is_reached = matrices.reached_from(weights, is_labelled)
        # Points that no label reaches are left out of their neighbours' means.
        weights = matrices.scaled(weights, 1.0 * ~is_labelled, 1.0 * is_reached)
        matrix = matrices.scaled(weights, 1 / matrices.degrees(weights, 1), np.ones(len(sources)))
        scores = matrices.by_elimination(matrix, sources)
        # Rounding can lose the light edges that hold a cluster, and then its rows miss a sum of 1.
        if (abs(scores.values.sum(1) - is_reached) < 1e-7).all():
            held = np.where((is_labelled | ~is_reached)[:, None], sources, scores.values)
            return Scores(held, scores.iterations)
        if is_directed:
            raise ValueError(
                "the kernel's matrix is not symmetric, and its weights differ too much to solve "
                "it; use a wider kernel, or fit its matrix with kernel='precomputed'"
            )
        return None

    def _on_graph(self, labels: np.ndarray) -> np.ndarray:
        graph, given = self.graph_, torch.as_tensor(labels, device=self._device)
        sources = given[:, None] == torch.arange(len(self.classes_), device=self._device)
        scores = interpolate(graph, sources.to(graph.dtype), given >= 0).double()
        structure = structure_of(graph)
        components = structure.components(torch.ones_like(structure.ends[0], dtype=torch.bool))
        is_reached = torch.isin(components, components[given >= 0])
        return (scores * is_reached[:, None]).numpy(force=True)
