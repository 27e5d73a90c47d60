"""Leading principal components, which stand in for points of many dimensions."""

from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from torchgsp.engine import exact_product
from torchgsp.graph.search.points import UNDERFLOW, DensePoints, block_elements, sample_of

_COMPONENTS = 126
_TRAINING_POINTS = 2048
_LIGHT_TAIL = 0.02
_FLAT_TAIL = 1.5


class Sketch(DensePoints):
    """Leading principal components, whose blocks rank candidates as the whole rows would.

    The parts that two neighbours have beyond these components are neither equal nor orthogonal.
    Adding half of a candidate's squared rest ranks better than adding none or all of it.
    """

    def __init__(self, leading: Tensor, squares: Tensor, whole: DensePoints) -> None:
        super().__init__(leading)
        self._handicaps = (squares - leading.square().sum(1)) / 2
        self._lengths, self._whole = squares.sqrt(), whole

    def bounds(
        self, members: Tensor, queries: Self, rows: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield estimates in place of bounds."""
        handicaps = self._handicaps[members]
        for run, block in super().bounds(members, queries, rows):
            yield run, block.add_(handicaps)

    def shadow(self, limits: Tensor) -> "Shadow":
        """Return the first components, in which no distance is longer, but for rounding."""
        first = self.rows[:, : self._whole.width // 8]
        rounding = self._whole.rounding * first.shape[1] ** 0.5
        radii = (1 + rounding) * limits.sqrt() + rounding * self._lengths
        return Shadow(DensePoints(first), (radii.square() + UNDERFLOW).float())


class Shadow:
    """A projection that rules out pairs cheaply. It is given up if it rules out few."""

    def __init__(self, points: DensePoints, limits: Tensor) -> None:
        self._points, self._limits = points, limits
        self._tested = self._kept = 0

    def near(self, members: Tensor, rows: Tensor) -> Tensor:
        """Return the rows that may be within a member's limit, or have one within their own."""
        if self._tested > 2 * self._points.size and self._kept > 0.8 * self._tested:
            return rows
        is_near, own = [], self._limits[members]
        for run, block in self._points.bounds(members, self._points, rows):
            is_near.append((block.amin(1) <= self._limits[run]) | (block.sub_(own).amin(1) <= 0))
        kept = rows[torch.cat(is_near)]
        self._tested, self._kept = self._tested + len(rows), self._kept + len(kept)
        return kept


def sketch_of(points: DensePoints) -> DensePoints:
    """Return the leading principal components, if that saves much."""
    if points.width <= 2 * _COMPONENTS:
        return points
    sample = sample_of(points.size, _TRAINING_POINTS, points.device)
    mean = points.mean(sample)
    centred = points.offsets(sample, mean)[0]
    centred = centred / centred.abs().max().clamp(min=1e-30)
    basis = centred[:_COMPONENTS].T
    for _ in range(2):
        basis, factor = torch.linalg.qr(exact_product(centred.T, exact_product(centred, basis)))
    # The diagonal estimates the variances. A tail that is both flat and light is noise.
    variances = factor.diagonal().abs()
    is_heavy = variances.flip(0).cumsum(0) > _LIGHT_TAIL * variances.sum()
    is_raised = variances > _FLAT_TAIL * variances[-1]
    basis = basis[:, : max(1, int(is_heavy.sum()), int(is_raised.sum()))].contiguous()
    parts = []
    for rows in points.indices().split(max(256, block_elements(points.device) // points.width)):
        own, squares = points.offsets(rows, mean)
        parts.append((exact_product(own, basis), squares.clone()))
    leading, squares = map(torch.cat, zip(*parts, strict=True))
    return Sketch(leading, squares, points)
