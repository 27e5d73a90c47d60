"""The largest eigenvalue of each graph's part of a matrix, with no gradient code."""

from collections.abc import Iterator
from functools import cached_property, partial

import torch
from torch import Tensor

from torchgsp.linalg.matrix import SymmetricMatrix
from torchgsp.linalg.meter import Meter

# By Kuczyński and Woźniakowski's bound, the chance that the last of these leaves an error above 1%
# is below 1e-20, whatever the spectrum.
_CHECKS = (10, 20, 30, 45, 60, 80, 110, 150, 210, 300)
_RESIDUAL = 1e-7
_BREAKDOWN = 1e-10


class Lanczos:
    """Runs on a positive semidefinite matrix, given an upper bound on each graph's eigenvalues.

    A graph is finished when it has converged, or has reached the share ``enough`` of its bound.

    Attributes:
        values: The largest Ritz value of each graph, which is never above its eigenvalue.
    """

    def __init__(self, matrix: SymmetricMatrix, bounds: Tensor, enough: float) -> None:
        self._structure = matrix.structure
        self._inverse_bounds = torch.where(bounds > 0, 1 / bounds, 0.0)[:, None]
        _, self._frame = next(matrix.frames(1))
        # The matrix keeps this object, so holding the matrix would delay freeing them both.
        entries = matrix.operator(self._frame, torch.float64).values
        self._operator = partial(matrix.engine, self._frame, entries)
        self._meter = Meter(matrix.structure, self._frame)

        values = torch.zeros(len(bounds), dtype=torch.float64, device="cpu")
        # Each graph's Ritz vector, in the basis of the Lanczos vectors.
        self._combinations = values.new_zeros(_CHECKS[-1], len(bounds))
        open_graphs, scalars = torch.arange(len(bounds), device="cpu"), []
        for _, diagonal, below in self._recurrence():
            scalars.append(torch.cat([diagonal, below], 1))
            if len(scalars) not in _CHECKS:
                continue
            top, vectors, residuals = _top_ritz_pairs(torch.stack(scalars, 1).cpu()[open_graphs])
            values[open_graphs] = top
            self._combinations[: len(scalars), open_graphs] = vectors.T
            open_graphs = open_graphs[(residuals > _RESIDUAL * top) & (top < enough)]
            if len(open_graphs) == 0 or len(scalars) == _CHECKS[-1]:
                break
        self._combinations = self._combinations[: len(scalars), :, None].to(
            bounds.device, copy=True
        )
        self.values = values.to(bounds.device) * bounds

    def _recurrence(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield each Lanczos vector with its two entries of the tridiagonal matrix."""
        frame, meter = self._frame, self._meter
        operator = self._operator()
        generator = torch.Generator(frame.device).manual_seed(self._structure.team.rank)
        current = frame.empty(torch.float64).normal_(generator=generator)
        current[frame.layout.num_nodes :] = 0
        previous, image = frame.empty(torch.float64).zero_(), frame.empty(torch.float64)
        inverse_bounds = meter.by_row(self._inverse_bounds)
        below = meter.dot(current, current, operator).sqrt_()
        while True:
            # A small graph runs out of directions, and then stays at zero.
            current.mul_(meter.by_row(torch.where(below > _BREAKDOWN, 1 / below, 0.0)))
            operator.step(current, image)
            image.mul_(inverse_bounds).addcmul_(previous, meter.by_row(below), value=-1)
            diagonal = meter.dot(current, image, operator)
            image.addcmul_(current, meter.by_row(diagonal), value=-1)
            below = meter.dot(image, image, operator).sqrt_()
            yield current, diagonal, below
            previous, current, image = current, image, previous

    @cached_property
    def vector(self) -> Tensor:
        """``(N, 1)``, each graph's unit Ritz vector. The recurrence runs again to build it."""
        structure, frame = self._structure, self._frame
        total = frame.empty(torch.float64).zero_()
        for weights, (current, _, _) in zip(self._combinations, self._recurrence(), strict=False):
            total.addcmul_(current, self._meter.by_row(weights))
        vector = total.new_empty(structure.num_nodes, 1)
        frame.unload(total, vector)
        return vector / structure.by_node(structure.sum_by_graph(vector**2).sqrt())


def _top_ritz_pairs(scalars: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From ``(graphs, steps, 2)`` entries, return the top values, vectors and residuals."""
    diagonal, below = scalars.unbind(2)
    values, vectors = torch.linalg.eigh(diagonal.diag_embed() + below[:, :-1].diag_embed(-1))
    top = values[:, -1:]
    # Rounding makes copies of a converged value, whose vectors may cancel. The projection of the
    # start vector on all of them cannot.
    vector = (vectors * (vectors[:, 0] * (values >= top - 1e-12))[:, None]).sum(2)
    vector = torch.nn.functional.normalize(vector, eps=1e-300)
    return top[:, 0].clamp(min=0), vector, (below[:, -1] * vector[:, -1]).abs()
