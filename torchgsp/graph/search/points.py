"""Sets of points, with exact distances for pairs and quick lower bounds for whole blocks.

A block comes from one float32 matrix product, as ``‖x‖² + ‖y‖² - 2 x·y``. Its rounding error grows
with ``‖x‖² + ‖y‖²``, so coordinates are taken from an origin nearby, and the largest possible error
is subtracted. Searches choose candidates by these bounds and rank them by exact distances.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchgsp.engine import exact_product, gather
from torchgsp.engine.distances import offsets, pair_squares

EPSILON = torch.finfo(torch.float32).eps
# What underflow can take from a float32 sum of squares.
UNDERFLOW = 1e-33


def block_elements(device: torch.device) -> int:
    """Return the size of a block: a CPU wants it in cache, and a GPU wants few launches."""
    return 1 << (18 if device.type == "cpu" else 25)


def sample_of(size: int, count: int, device: torch.device, seed: int = 0) -> Tensor:
    """Return up to ``count`` distinct indices below ``size``, the same on every run and device."""
    chosen = np.random.default_rng(seed).choice(size, min(size, count), replace=False)
    return torch.as_tensor(chosen, device=device)


class Points(ABC):
    """Rows whose squares fit in float32. With a ``batch``, other graphs are infinitely far."""

    device: torch.device

    def __init__(self, rows: Any, batch: Tensor | None = None) -> None:
        self.rows, self.batch = rows, batch
        self.size, self.width = map(int, rows.shape)

    def indices(self) -> Tensor:
        """Return the index of each point."""
        return torch.arange(self.size, device=self.device)

    def subset(self, chosen: Tensor) -> Self:
        """Return some of the points."""
        return type(self)(self._take(chosen), None if self.batch is None else self.batch[chosen])

    def bounds(
        self, members: Tensor, queries: Self, rows: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield runs of ``rows``, with lower bounds on their squared distances to ``members``."""
        runs = rows.split(max(512, block_elements(self.device) // max(len(members), self.width)))
        for run, block in zip(runs, self._bounds(members, queries, runs), strict=True):
            if self.batch is not None and queries.batch is not None:
                block.masked_fill_(queries.batch[run, None] != self.batch[members], math.inf)
            yield run, block

    @abstractmethod
    def squares(self, first: Tensor, others: Self, second: Tensor) -> Tensor:
        """Return the float64 squared distances from ``self[first]`` to ``others[second]``."""

    @abstractmethod
    def fingerprints(self) -> Tensor:
        """Return a number for each point, which equal points share and others seldom do."""

    @abstractmethod
    def _take(self, chosen: Tensor) -> Any: ...

    @abstractmethod
    def _bounds(
        self, members: Tensor, queries: Self, runs: tuple[Tensor, ...]
    ) -> Iterator[Tensor]: ...


class DensePoints(Points):
    """The rows of a tensor.

    Attributes:
        rounding: A bound on a block's error, relative to ``‖x‖² + ‖y‖²``.
    """

    def __init__(self, rows: Tensor, batch: Tensor | None = None) -> None:
        super().__init__(rows.detach().contiguous(), batch)
        self.device, self.rounding = rows.device, 2 * (self.width + 4) * EPSILON

    def origin(self, members: Tensor) -> Tensor:
        """Return a place among these points: the median of three, as one may be an outlier."""
        a, b, c = self._take(members[:: max(1, (len(members) - 1) // 2)].repeat(3)[:3])
        return torch.maximum(a.minimum(b), a.maximum(b).minimum(c))

    def offsets(self, members: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
        """Return float32 coordinates from ``origin``, and their squared lengths."""
        extended = offsets(self.rows, members, origin)
        return extended[:, :-2], extended[:, -2]

    def mean(self, members: Tensor) -> Tensor:
        """Return the mean of these points."""
        origin = self._take(members[:1])[0]
        return origin + self.offsets(members, origin)[0].mean(0)

    def squares(self, first: Tensor, others: Self, second: Tensor) -> Tensor:
        """Subtract the rows."""
        return pair_squares(self.rows, first, others.rows, second)

    def fingerprints(self) -> Tensor:
        """Measure the distance to an arbitrary place."""
        shares = np.random.default_rng(0).random((1, self.width))
        place = self.rows[:1] + torch.as_tensor(shares, dtype=self.rows.dtype, device=self.device)
        indices = self.indices()
        return pair_squares(self.rows, indices, place, torch.zeros_like(indices))

    def _take(self, chosen: Tensor) -> Tensor:
        return gather(self.rows, chosen)

    def _bounds(self, members: Tensor, queries: Self, runs: tuple[Tensor, ...]) -> Iterator[Tensor]:
        origin, kept = self.origin(members), 1 - self.rounding
        # Against a query's row [x, ‖x‖², 1] stands [-2 y, 1, ‖y‖²].
        columns = offsets(self.rows, members, origin)
        columns[:, -1] = kept * columns[:, -2] - UNDERFLOW
        columns[:, -2] = kept
        columns[:, :-2] *= -2
        return (exact_product(offsets(queries.rows, run, origin), columns.T) for run in runs)


class SparsePoints(Points):
    """The rows of a float64 CSR array of SciPy's, with sorted indices."""

    device = torch.device("cpu")

    def squares(self, first: Tensor, others: Self, second: Tensor) -> Tensor:
        """Subtract the rows, a few million entries at a time."""
        step = max(1, (1 << 22) * self.size // (1 + self.rows.nnz))
        pairs = zip(first.split(step), second.split(step), strict=True)
        parts = [row_squares(self._take(a) - others.rows[b.numpy()]) for a, b in pairs]
        return torch.from_numpy(np.concatenate(parts))

    def fingerprints(self) -> Tensor:
        """Project on an arbitrary direction."""
        return torch.from_numpy(self.rows @ np.random.default_rng(0).random(self.width))

    def _take(self, chosen: Tensor) -> Any:
        return self.rows[chosen.numpy()]

    def _bounds(self, members: Tensor, queries: Self, runs: tuple[Tensor, ...]) -> Iterator[Tensor]:
        # The product is in float64, so only the rounding of its result matters.
        own, kept = self._take(members), 1 - 2 * EPSILON
        columns, norms = (-2 * own).T.tocsr(), kept * row_squares(own) - UNDERFLOW
        for run in runs:
            rows = queries.rows[run.numpy()]
            block = (rows @ columns).toarray() + norms + kept * row_squares(rows)[:, None]
            yield torch.from_numpy(block).float()


def row_squares(matrix: scipy.sparse.csr_array) -> np.ndarray:
    """Return the squared length of each row."""
    return np.asarray(matrix.power(2).sum(1))
