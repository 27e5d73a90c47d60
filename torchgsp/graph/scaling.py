"""Putting features on one scale, whatever their units."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchgsp.engine import exact_product
from torchgsp.graph.coordinates import Rows, like
from torchgsp.graph.search.points import sample_of

COORDINATES = 3
"""Up to this many features are taken for coordinates in space."""
# Coordinates whose scales are within this factor keep their proportions.
_SAME_UNIT = 10
# An outlier lies beyond the central 99% of a feature's values by this many times their span.
_OUTLIER_SPANS = 3
_TAIL = 0.005
_SAMPLE = 2048
_BLOCK_ELEMENTS = 1 << 20


class Scaling:
    """Centres each feature, and divides it by ``√(range · standard deviation)``.

    The deviation alone would let a pixel or a word that is seldom set outweigh the common ones, and
    the range alone would mute it. Constant features and repeats of others are dropped. In dense
    rows, outliers are pulled in first. The scaled matrix is never formed, only its products.

    Attributes:
        columns: The features that are kept.
    """

    def __init__(self, rows: Rows) -> None:
        self._is_dense, self._width = isinstance(rows, Tensor), rows.shape[1]
        if isinstance(rows, Tensor):
            low, high = _without_outliers(rows)
        else:
            low, high = (torch.from_numpy(end.toarray()) for end in (rows.min(0), rows.max(0)))
        self.columns = (high > low).ravel().nonzero()[:, 0]
        self._low, self._high = low.ravel()[self.columns], high.ravel()[self.columns]
        spans = self._high - self._low

        # One pass gives the means, the variances, and sums by which repeats are recognised.
        size, random = rows.shape[0], np.random.default_rng(0)
        probes = torch.as_tensor(random.standard_normal((size, 4)), device=spans.device)
        probes -= probes.mean(0)
        probes[:, 0] = 1 / size
        sums, squares, start = probes.new_zeros((len(spans), 4)), probes.new_zeros(()), 0
        for block in self._shares(rows, torch.float64):
            own = probes[start : start + block.shape[0]]
            sums, start = sums + _product(block.T, own), start + len(own)
            squares = squares + _product((block * block).T, own[:, :1])
        deviations = (squares[:, 0] - sums[:, 0] ** 2).clamp(min=1e-3 / size).sqrt()
        kept = _without_repeats((sums[:, 1:] / (deviations[:, None] * size**0.5)).abs())
        self.columns, self._low, self._high = self.columns[kept], self._low[kept], self._high[kept]
        self._mean, self._factors = sums[kept, 0], deviations[kept].rsqrt()

        scales = spans[kept] / self._factors
        if 0 < len(scales) <= COORDINATES and scales.max() <= _SAME_UNIT * scales.min():
            self._factors = self._factors * scales / scales.max()

    def _shares(self, rows: Rows, dtype: torch.dtype) -> Iterator[Rows]:
        """Yield blocks of the kept features over their ranges. Sparse ones keep their zeros."""
        low, high = self._low, self._high
        if not self._is_dense:
            given = scipy.sparse.csr_array(
                rows.numpy(force=True) if isinstance(rows, Tensor) else rows
            )
            yield given[:, self.columns.numpy()] @ scipy.sparse.diags_array(
                1 / (high - low).numpy()
            )
            return
        step = max(256, _BLOCK_ELEMENTS // self._width)
        for start in range(0, rows.shape[0], step):
            block = like(rows[start : start + step], low).to(low.dtype)
            block = block if len(low) == self._width else block[:, self.columns]
            yield block.clamp(low, high).sub_(low).div_(high - low).to(dtype)

    def times(self, rows: Rows, axes: Tensor) -> Tensor:
        """Return the scaled rows times a ``(columns, M)`` matrix, in its dtype."""
        axes = axes * self._factors[:, None].to(axes.dtype)
        products = [_product(block, axes) for block in self._shares(rows, axes.dtype)]
        return torch.cat(products).sub_(exact_product(self._mean[None].to(axes.dtype), axes))

    def transposed_times(self, rows: Rows, values: Tensor) -> Tensor:
        """Return the transpose of the scaled rows times ``(N, M)`` values."""
        total, start = -torch.outer(self._mean.to(values.dtype), values.sum(0)), 0
        for block in self._shares(rows, values.dtype):
            total += _product(block.T, values[start : start + block.shape[0]])
            start += block.shape[0]
        return total * self._factors[:, None].to(values.dtype)


def _product(left: Rows, right: Tensor) -> Tensor:
    if isinstance(left, Tensor):
        return exact_product(left, right)
    return torch.from_numpy(left @ right.numpy()).to(right.dtype)


def _without_outliers(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return each feature's lowest and highest value, but for outliers."""
    sample = rows[sample_of(len(rows), _SAMPLE, rows.device)].T.contiguous()
    tail = min(2 + int(_TAIL * sample.shape[1]), sample.shape[1])
    low, high = (sample.topk(tail, largest=largest).values[:, -1] for largest in (False, True))
    margin = torch.where(high > low, _OUTLIER_SPANS * (high - low), torch.inf)
    return rows.amin(0).maximum(low - margin), rows.amax(0).minimum(high + margin)


def _without_repeats(marks: Tensor) -> Tensor:
    """Return the first of each set of rows that are equal but for rounding."""
    order = marks[:, 0].argsort(stable=True)
    is_new = torch.ones_like(order, dtype=torch.bool)
    is_new[1:] = (marks[order].diff(dim=0).abs() > 1e-4).any(1)
    sets = is_new.cumsum(0) - 1
    firsts = order[is_new].scatter_reduce(0, sets, order, "amin")
    return firsts.sort().values
