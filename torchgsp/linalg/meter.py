"""Reductions over the rows of a block, for each graph of a batch apart."""

import torch
from torch import Tensor

from torchgsp.engine import Frame, Operator, Structure, scatter_max, scatter_sum


class Meter:
    """Measures and scales blocks, with one number for each graph and column.

    Attributes:
        graph: The graph of each row of a block, or ``None`` for a single graph.
    """

    def __init__(
        self,
        structure: Structure,
        frame: Frame,
        weight: Tensor | None = None,
        max_norm: bool = False,
    ) -> None:
        self._frame = frame
        self._max_norm = max_norm
        self._num_graphs, self._team = structure.num_graphs, structure.team
        per_node, batch = Frame(frame.layout, 1, 1), structure.batch
        self.graph = None if batch is None else per_node.load(batch[:, None], batch.dtype)[:, 0]
        self._weight = None if weight is None else per_node.load(weight[:, None], weight.dtype)

    def dot(self, x: Tensor, y: Tensor, operator: Operator) -> Tensor:
        """Return the dot products, unweighted."""
        if self.graph is None:
            return operator.dot(x, y)[None]
        return scatter_sum(x * y, self.graph, self._num_graphs)

    def norm(self, block: Tensor, operator: Operator, squares: Tensor | None = None) -> Tensor:
        """Return the weighted norms in float64; ``squares`` is ``block . block``, if known."""
        frame = self._frame
        if self._weight is not None:
            block = torch.mul(block, self._weight.to(block.dtype), out=frame.empty(block.dtype))
        if self._max_norm:
            return self.largest(block).double()
        if self.graph is None and self._weight is not None:
            # Not by the operator, which keeps hold of every block that it has seen.
            squares = self._team.sum(frame.column_sums(frame.folded(block).square_()))
        if self.graph is not None or squares is None:
            return self.dot(block, block, operator).double().sqrt()
        return squares.double().sqrt()[None]

    def largest(self, block: Tensor) -> Tensor:
        """Return the largest magnitudes, unweighted."""
        if self.graph is None:
            return self._team.max(self._frame.largest(block))[None]
        return scatter_max(block.abs(), self.graph, self._num_graphs)

    def by_row(self, values: Tensor) -> Tensor:
        """Spread one value a graph so that it broadcasts over the rows of a block."""
        return values if self.graph is None else values.index_select(0, self.graph)

    def scale(self, block: Tensor, factors: Tensor) -> Tensor:
        """Multiply each column of each graph by its factor, in place."""
        if self.graph is None:
            self._frame.folded(block).mul_(self._frame.spread(factors[0]))
            return block
        return block.mul_(self.by_row(factors))
