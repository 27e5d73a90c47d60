"""The wavelet synthesis ``W*`` as a linear operator, from ``(rows, C, J + 1)`` to ``(rows, C)``."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchgsp.engine import Engine, gather
from torchgsp.linalg import SymmetricMatrix, analyse, synthesise
from torchgsp.linalg.chebyshev import recurrence_scalars
from torchgsp.recovery.problems import Problems
from torchgsp.recovery.splitting import LinearOperator


def on_nodes(matrix: SymmetricMatrix, bank: Tensor) -> LinearOperator:
    """Return the operator with its gradients."""
    return LinearOperator(
        lambda a: synthesise(matrix, bank, a),
        lambda x: analyse(matrix, bank, x),
        problems=Problems(matrix.structure),
    )


@dataclass(frozen=True)
class Block:
    """Some columns in the engine's own layout, where an iteration needs no permutations."""

    engine: Engine
    columns: slice
    width: int

    def load(self, values: Tensor, padding: int = 0) -> Tensor:
        """Lay out ``(N, C, ...)`` values; a further axis is the slowest in memory."""
        rows = gather(self.load_columns(values, padding), self.engine.order)
        block = rows.new_full((*rows.shape[2:], self.engine.num_rows, self.width), padding)
        block = block.movedim(0, 2) if block.ndim == 3 else block
        block[: len(rows)] = rows
        return block

    def load_columns(self, values: Tensor, padding: int = 0) -> Tensor:
        """Choose and pad the columns of ``(any, C, ...)`` values."""
        part = values[:, self.columns]
        shape = len(part), self.width - part.shape[1], *part.shape[2:]
        return torch.cat([part, part.new_full(shape, padding)], 1)

    def sum_by_graph(self, rows: Tensor) -> Tensor:
        """See :class:`Batch`."""
        return self.engine.sum_by_graph(rows)

    def by_node(self, per_graph: Tensor) -> Tensor:
        """See :class:`Batch`."""
        return per_graph if len(per_graph) == 1 else gather(per_graph, self.engine.graphs)

    def operator(self, matrix: SymmetricMatrix, bank: Tensor, dtype: torch.dtype) -> LinearOperator:
        """Return it without gradients. Each product overwrites the result of the one before."""
        engine, product = self.engine, matrix.operator(self.width, dtype)
        gains = bank.permute(1, 2, 0).to(dtype).contiguous()
        (steps, filters), falling_gains = gains.shape[:2], gains.flip(0)
        rising, falling = recurrence_scalars(steps - 1, engine.device)
        zero, *pair = engine.empty(3, self.width, dtype).zero_()
        terms: list[Tensor] = [pair[k % 2] for k in range(steps)]
        outputs = engine.empty(filters, self.width, dtype)

        def forward(a: Tensor) -> Tensor:
            inputs = a.movedim(2, 0).contiguous()
            engine.recur(product, [zero, zero, *terms], falling, falling_gains, inputs)
            return terms[-1]

        def adjoint(x: Tensor) -> Tensor:
            engine.recur(product, [x, x.contiguous(), *terms], rising, gains, None, outputs.zero_())
            return outputs.movedim(0, 2)

        return LinearOperator(forward, adjoint, problems=Problems(self))
