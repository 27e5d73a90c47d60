"""The regressor."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

from torchgsp.estimators.base import GraphEstimator, Kernel
from torchgsp.estimators.inputs import on_host
from torchgsp.learning import regress


class LabelSpreadingRegressor(RegressorMixin, GraphEstimator):  # type: ignore[misc]
    """:func:`regress` on a graph of the points. In ``y``, NaN or None is an unknown value.

    The arguments are those of :class:`LabelSpreading`.

    Attributes:
        transduction_: ``y``, with its unknown values filled in.
        graph_, X_: The graph, and its points.

    Example:
        >>> model = LabelSpreadingRegressor(n_neighbors=1)
        >>> model.fit([[0], [1], [5], [6]], [2, np.nan, np.nan, 4]).transduction_.round(1)
        array([2., 2., 4., 4.])
    """

    def __init__(
        self,
        kernel: Kernel = "knn",
        *,
        gamma: float = 20,
        n_neighbors: int = 7,
        n_jobs: int | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        self.kernel, self.gamma, self.n_neighbors = kernel, gamma, n_neighbors
        self.n_jobs, self.device = n_jobs, device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Build the graph, and fill in its points' values."""
        y = _targets(y)
        self._fit_points(X)
        check_consistent_length(self.X_, y)
        self.transduction_ = regress(self.graph_, y, ~np.isnan(y)).numpy(force=True)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the weighted mean of the training points nearby, or without any, of all."""
        check_is_fitted(self)
        fitted = self.transduction_.reshape(len(self.transduction_), -1)
        mean = fitted.mean(0)
        sums = self._weighted_sums(X, np.column_stack([np.ones(len(fitted)), fitted - mean]))
        predicted: np.ndarray = mean + sums[:, 1:] / np.where(sums[:, :1] > 0, sums[:, :1], 1)
        return predicted.reshape(-1, *self.transduction_.shape[1:])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the known values, averaged over the outputs."""
        y, predicted = _targets(y), self.predict(X)
        check_consistent_length(predicted, y)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(on_host(sample_weight))
        outputs = zip(y.reshape(len(y), -1).T, predicted.reshape(len(y), -1).T, strict=True)
        scores = [
            r2_score(np.nan_to_num(truth), guess, sample_weight=weights * ~np.isnan(truth))
            for truth, guess in outputs
        ]
        return float(np.mean(scores))


def _targets(y: Any) -> np.ndarray:
    if y is None:
        raise ValueError("the regressor requires y to be passed, but the target y is None")
    y = np.ma.filled(y.astype(float), np.nan) if np.ma.isMaskedArray(y) else on_host(y)
    checked: np.ndarray = check_array(
        y, dtype=np.float64, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y"
    )
    return checked
