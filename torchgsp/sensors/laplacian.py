"""A Laplacian that multiplies arrays with thousands of columns."""

import torch
from torch import Tensor

from torchgsp.engine.sparse import compressed_rows, row_sums
from torchgsp.linalg import SymmetricMatrix


class Laplacian:
    """A matrix, scaled to a mean degree of 1.

    The engine's blocks of a few columns pay off over a run of products. Here each product stands
    alone, and is quicker on whole rows.

    Attributes:
        weights, degree: Those of the edges and of the nodes.
    """

    def __init__(self, matrix: SymmetricMatrix) -> None:
        self.structure = structure = matrix.structure
        mean = structure.split(matrix.values)[1].mean()
        self._matrix = SymmetricMatrix(structure, matrix.values / mean.where(mean > 0, 1))
        between, self.degree = structure.split(self._matrix.values)
        self.weights = -between
        nodes = torch.arange(structure.num_nodes, dtype=torch.int32, device=structure.device)
        rows, columns = torch.cat([structure.ends, structure.ends.flip(0), nodes.expand(2, -1)], 1)
        pointers, order = compressed_rows(rows, structure.num_nodes)
        entries = torch.cat([between, between, self.degree])[order]
        self._pattern = pointers, columns[order].to(pointers.dtype)
        self._entries = entries.detach()

    def __call__(self, x: Tensor) -> Tensor:
        """Multiply ``(N, ...)`` values."""
        if torch.is_grad_enabled():
            return (self._matrix @ x.flatten(1)).view(x.shape)
        return row_sums(*self._pattern, self._entries.to(x.dtype), x.flatten(1)).view(x.shape)
