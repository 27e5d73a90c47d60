"""When a solve is finished: tolerances, and the norms that they are measured in."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchgsp.engine import Frame, Operator, Structure, scatter_max, scatter_sum

# Beyond this condition number, iterations in float32 gain too little to be worth starting with.
_SINGLE_PRECISION_CONDITION = 1e5


@dataclass(frozen=True)
class Stopping:
    """Each column of each graph must reach ``norm(residual) <= rtol * norm(rhs)``.

    Attributes:
        rtol: The tolerance on the true residual, which is always computed in float64.
        condition: An upper bound on the condition number.
        single: Whether the caller's results are float32, so that iterations may start in it.
        aim: A smaller tolerance to iterate towards, without insisting on it.
        weight: A factor for each node's row in both norms.
        max_norm: Whether the norm is the largest magnitude, rather than Euclidean.
        forgive_rounding: Whether a residual that float64 cannot reduce further passes.
        max_iter: The most iterations, or ``None`` for far more than theory asks.
    """

    rtol: float
    condition: float
    single: bool
    aim: float = math.inf
    weight: Tensor | None = None
    max_norm: bool = False
    forgive_rounding: bool = True
    max_iter: int | None = None

    @property
    def first_dtype(self) -> torch.dtype:
        """The precision of the first run of iterations."""
        pays = self.single and self.condition <= _SINGLE_PRECISION_CONDITION
        return torch.float32 if pays else torch.float64

    def iteration_limit(self, num_nodes: int) -> int:
        """The most iterations for one block of columns."""
        if self.max_iter is not None:
            return self.max_iter
        return 1000 + 200 * math.ceil(min(math.sqrt(self.condition), num_nodes))

    def adjoint(self) -> "Stopping":
        """The rule for the backward solve, whose residual lives in the dual space."""
        return self if self.weight is None else replace(self, weight=self.weight.reciprocal())


class Meter:
    """Measures blocks as a :class:`Stopping` asks, giving ``(graphs, width)`` in float64."""

    def __init__(self, structure: Structure, frame: Frame, stopping: Stopping) -> None:
        self._frame = frame
        self._max_norm = stopping.max_norm
        self._num_graphs = structure.num_graphs
        per_node = Frame(frame.layout, 1, 1)
        batch, weight = structure.batch, stopping.weight
        self._graph = None if batch is None else per_node.load(batch[:, None], batch.dtype)[:, 0]
        self._weight = None if weight is None else per_node.load(weight[:, None], weight.dtype)
        self._is_plain = batch is None and weight is None and not stopping.max_norm

    def norm(self, block: Tensor, operator: Operator, squares: Tensor | None = None) -> Tensor:
        """Return the norms; ``squares`` is ``block . block``, where it is known."""
        frame = self._frame
        if self._is_plain:
            squares = operator.dot(block, block) if squares is None else squares
            return squares.double().sqrt()[None]
        weight = 1.0 if self._weight is None else self._weight.to(block.dtype)
        block = torch.mul(block, weight, out=frame.empty(block.dtype))
        if self._max_norm:
            return self.largest(block).double()
        if self._graph is not None:
            return scatter_sum(block.square_(), self._graph, self._num_graphs).double().sqrt()
        squares = frame.folded(block).square_().sum(0)
        return squares.view(frame.fold, frame.width).sum(0, keepdim=True).double().sqrt()

    def largest(self, block: Tensor) -> Tensor:
        """Return the largest magnitudes, unweighted."""
        if self._graph is None:
            return self._frame.largest(block)[None]
        return scatter_max(block.abs(), self._graph, self._num_graphs)

    def scale(self, block: Tensor, factors: Tensor) -> Tensor:
        """Multiply each column of each graph by its factor, in place."""
        if self._graph is None:
            self._frame.scale_columns(block, factors[0])
            return block
        return block.mul_(factors.index_select(0, self._graph))
