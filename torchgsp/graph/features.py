"""A graph for classification: neighbours in a space that is learned from the features."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgsp.engine import Structure, exact_product, gather, scatter_max
from torchgsp.graph.convert import Edges
from torchgsp.graph.coordinates import Rows, as_rows, detached, points_of, unit_for
from torchgsp.graph.scaling import COORDINATES, Scaling
from torchgsp.graph.search import Copies, DensePoints, distinct_neighbours, nearest_to
from torchgsp.graph.search.points import sample_of

# These were chosen on the sets that benchmarks/features.py names.
_COMPONENTS = 94
_EFFECTIVE_COMPONENTS = 30
_METRIC_NEIGHBOURS = 5
_METRIC_RIDGE = 0.1
_LIFT = 0.5
_NEIGHBOURS = 20
_SHARPNESS = 8
_ONE_SIDED = 0.15

_SUBSPACE_STEPS = 3
_TRAINING_ROWS = 8192
_METRIC_QUERIES = 2048
_MOST_EXACT = 10_000
# An outlier's edges stay heavy enough for labels to reach it.
_LARGEST_EXPONENT = 30


class FeatureSpace:
    """The rows that it was made from, as points, and a map that puts new rows among them."""

    def __init__(self, features: Any) -> None:
        rows, self._dtype, largest = as_rows(detached(features), "features")
        unit = unit_for(largest)
        given = points_of(rows if unit == 1 else rows / unit)
        self.device, self._size = given.device, given.size
        if not given.size:
            return
        repeated = Copies.among(given)
        rows = repeated.distinct(points_of(rows)).rows
        self._scaling, self._lift = Scaling(rows), None
        if len(self._scaling.columns) <= COORDINATES:
            shape = len(self._scaling.columns), COORDINATES
            self._axes = torch.eye(*shape, dtype=torch.float64, device=self.device)
            embedded = self._scaling.times(rows, self._axes)
        else:
            axes = _principal_axes(self._scaling, rows)
            scores = self._scaling.times(rows, axes)
            metric = _local_metric(_lifted(scores, _lift_for(scores)), scores)
            self._axes, scores = exact_product(axes, metric), exact_product(scores, metric)
            self._lift = _lift_for(scores)
            embedded = _lifted(scores, self._lift)

        # Points are copies if they are far closer than they would be even along one line.
        points, tolerance = DensePoints(embedded), min(1e-4, 0.1 / len(embedded))
        close, self._best = distinct_neighbours(
            points, _NEIGHBOURS, points.size <= _MOST_EXACT, tolerance
        )
        self._points, self._copies = close.distinct(points), Copies(close.group[repeated.group])
        self._radii = _radii(self._best.squares)

    def edges(self) -> Edges:
        """Return the edges of :meth:`Graph.from_features`, in both directions."""
        if self._size < 2:
            none = torch.zeros((2, 0), dtype=torch.int64, device=self.device)
            return Edges(none, none[0].to(self._dtype), self._size, None, False)
        weights = (-self._exponents(*self._best, self._radii).clamp(max=_LARGEST_EXPONENT)).exp()
        pairs, weights = self._copies.choices(self._best.found, weights, 1.0, _NEIGHBOURS)
        structure, slots = Structure.from_pairs(pairs, self._size)
        merged = scatter_max(weights, slots, structure.num_edges)
        merged = torch.where(slots.bincount() > 1, merged, _ONE_SIDED * merged).to(self._dtype)
        ends = structure.ends.to(torch.int64)
        return Edges(torch.cat([ends, ends.flip(0)], 1), merged.repeat(2), self._size, None, False)

    def ties(self, features: Any) -> tuple[Tensor, Tensor]:
        """Return the ``(M, k)`` nodes that new rows would choose, and each one's share."""
        rows = as_rows(detached(features), "features")[0]
        scores = self._scaling.times(rows, self._axes)
        queries = DensePoints(scores if self._lift is None else _lifted(scores, self._lift))
        found, squares = nearest_to(queries, self._points, _NEIGHBOURS)
        exponents = self._exponents(found, squares, _radii(squares))
        return self._copies.first[found], (-exponents).softmax(1)

    def _exponents(self, found: Tensor, squares: Tensor, radii: Tensor) -> Tensor:
        return _SHARPNESS * squares / (radii[:, None] * self._radii[found])


def _radii(squares: Tensor) -> Tensor:
    last = squares[:, -1] if squares.shape[1] else squares.new_ones(len(squares))
    return last.sqrt().clamp(min=1e-30)


def _principal_axes(scaling: Scaling, rows: Rows) -> Tensor:
    """Return the leading axes. If the variance is spread thinly, the first are stretched."""
    device, width = scaling.columns.device, len(scaling.columns)
    if isinstance(rows, Tensor) and len(rows) > _TRAINING_ROWS:
        rows = gather(rows, sample_of(len(rows), _TRAINING_ROWS, device))
    if width <= 2 * _COMPONENTS:
        axes = torch.eye(width, dtype=torch.float32, device=device)
    else:
        start = np.random.default_rng(0).standard_normal((width, _COMPONENTS + 16), np.float32)
        axes = torch.as_tensor(start, device=device)
        for _ in range(_SUBSPACE_STEPS):
            axes = torch.linalg.qr(scaling.transposed_times(rows, scaling.times(rows, axes))).Q
    variances, rotation = _spectrum(scaling.times(rows, axes))
    variances, rotation = variances[-_COMPONENTS:] / variances[-1], rotation[:, -_COMPONENTS:]

    # Thinly spread variance is mostly noise. The least power that concentrates it enough is taken.
    powers = torch.linspace(1, 5, 41, dtype=torch.float64, device=device)
    raised = variances ** powers[:, None]
    is_thin = raised.sum(1) ** 2 / raised.square().sum(1) > _EFFECTIVE_COMPONENTS
    power = powers[is_thin[:-1].sum()]
    return exact_product(axes, (rotation * variances ** ((power - 1) / 2)).float())


def _local_metric(embedded: Tensor, scores: Tensor) -> Tensor:
    """Return a map that shrinks the directions in which neighbours differ most."""
    points, sample = DensePoints(embedded), sample_of(len(scores), _METRIC_QUERIES, scores.device)
    found = nearest_to(points.subset(sample), points, _METRIC_NEIGHBOURS + 1).found[:, 1:]
    variances, rotation = _spectrum((scores[found] - scores[sample, None]).flatten(0, 1))
    typical = (variances.square().sum() / variances.sum()).nan_to_num(1.0)
    return (rotation * (variances / typical + _METRIC_RIDGE).rsqrt()).float()


def _spectrum(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rising eigenvalues and the eigenvectors of ``rowsᵀ rows``, in float64."""
    values, vectors = torch.linalg.eigh(exact_product(rows.T, rows).double())
    return values.clamp(min=0), vectors


def _lift_for(scores: Tensor) -> Tensor:
    lengths: Tensor = scores.norm(dim=1)
    return _LIFT * lengths.median().clamp(min=1e-6)


def _lifted(scores: Tensor, lift: Tensor) -> Tensor:
    """Put rows on a sphere. One more coordinate keeps those near the centre close together."""
    lifted = torch.cat([scores, lift.expand(len(scores), 1)], 1)
    return lifted.div_(lifted.norm(dim=1, keepdim=True))
