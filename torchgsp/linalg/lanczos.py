"""The largest eigenvalue of each graph's part of a matrix, with no gradient code."""

import torch
from torch import Tensor

from torchgsp.engine import constant_property, engine_type
from torchgsp.linalg.matrix import SymmetricMatrix

# By Kuczyński and Woźniakowski's bound, the chance that the last of these leaves an error above 1%
# is below 1e-20, whatever the spectrum.
_CHECKS = (10, 20, 30, 45, 60, 80, 110, 150, 210, 300)
_RESIDUAL = 1e-7
_HOST = torch.device("cpu")


class Lanczos:
    """Runs on a positive semidefinite matrix, given an upper bound on each graph's eigenvalues.

    A graph is finished when it has converged, or has reached the share ``enough`` of its bound.

    Attributes:
        values: The largest Ritz value of each graph, which is never above its eigenvalue.
    """

    def __init__(self, matrix: SymmetricMatrix, bounds: Tensor, enough: float) -> None:
        # The matrix keeps this object, so holding the matrix would delay freeing them both.
        self._structure, self._entries = matrix.structure, matrix.entries(torch.float64)
        self._factors = torch.where(bounds > 0, 1 / bounds, 0.0)
        values = torch.zeros(len(bounds), dtype=torch.float64, device=_HOST)
        # Each graph's Ritz vector, in the basis of the Lanczos vectors.
        combinations = values.new_zeros(0, len(bounds))
        (blocks, scalars), done = self._start(), 0
        open_graphs = torch.arange(len(bounds), device=_HOST)
        for stop in _CHECKS:
            scalars = self._run(blocks, scalars, scalars.new_zeros(stop - done, len(bounds)))
            diagonal, below = scalars[1:].cpu()[..., open_graphs].permute(1, 2, 0)
            top, vectors = engine_type(_HOST).top_eigenpairs(diagonal, below)
            vectors = torch.nn.functional.normalize(vectors, eps=1e-300)
            combinations = torch.nn.functional.pad(combinations, (0, 0, 0, stop - done))
            values[open_graphs], combinations[:, open_graphs], done = top, vectors.T, stop
            residuals = (below[:, -1] * vectors[:, -1]).abs()
            open_graphs = open_graphs[(residuals > _RESIDUAL * top) & (top < enough)]
            if len(open_graphs) == 0:
                break
        self._combinations, self.values = combinations, values.to(bounds.device) * bounds

    def _start(self) -> tuple[Tensor, Tensor]:
        engine, device = self._structure.engine, self._structure.device
        generator = torch.Generator(device).manual_seed(self._structure.seed)
        blocks, size = engine.empty(4, 1, torch.float64).zero_(), engine.num_nodes
        blocks[0, :size] = torch.randn(
            size, 1, generator=generator, dtype=torch.float32, device=device
        )
        return blocks, engine.norms(blocks[0], None, False)[0].T.repeat(1, 2, 1)

    def _run(self, blocks: Tensor, scalars: Tensor, weights: Tensor) -> Tensor:
        engine = self._structure.engine
        for part in weights.split(engine.longest_run(1)):
            scalars = torch.nn.functional.pad(scalars, (0, 0, 0, 0, 0, len(part)))
            engine.lanczos(self._entries, blocks, self._factors, scalars[-1 - len(part) :], part)
        return scalars

    @constant_property
    def vector(self) -> Tensor:
        """``(N, 1)``, each graph's unit Ritz vector. The recurrence runs again to build it."""
        structure, (blocks, scalars) = self._structure, self._start()
        self._run(blocks, scalars, self._combinations.to(structure.device))
        vector = blocks[3].index_select(0, structure.engine.rank)
        return vector / structure.by_node(structure.sum_by_graph(vector**2).sqrt())
