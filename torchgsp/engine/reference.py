"""The back end in plain torch: the oracle for the others, and the one for any other device."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchgsp.engine.base import Engine, Operator
from torchgsp.engine.sparse import compressed_rows, row_products, row_sums

if TYPE_CHECKING:
    from torchgsp.engine.structure import Structure


class ReferenceEngine(Engine):
    """See :class:`Engine`. The matrix is in CSR form, with the diagonal after its last row."""

    def __init__(self, structure: "Structure", order: Tensor | None = None) -> None:
        super().__init__(structure, order)
        low, high = (self.rank.index_select(0, end) for end in structure.ends)
        self.pointers, position = compressed_rows(torch.cat([high, low]), self.num_rows)
        self.columns = torch.cat([low, high])[position].to(self.pointers.dtype)
        edges = position.remainder_(max(1, len(low))).to(self.pointers.dtype)
        self.slots = torch.cat([edges, self._diagonal_slots()])

    def recur(
        self,
        operator: Operator,
        terms: Sequence[Tensor],
        scalars: Tensor,
        gains: Tensor | None = None,
        inputs: Tensor | None = None,
        outputs: Tensor | None = None,
    ) -> None:
        between, diagonal = operator.entries.tensor_split([len(self.columns)])
        for k, (a, b, c) in enumerate(scalars.to(between.dtype)):
            x = terms[k + 1].to(between.dtype)
            new = row_sums(self.pointers, self.columns, between, x).addcmul_(diagonal[:, None], x)
            new = a * operator.damping * new + b * x + (c * terms[k]).where(c != 0, 0)
            gain = () if gains is None else gains[k, :, :, None]
            for factors, block in zip(gain, () if inputs is None else inputs, strict=False):
                new += self.scale(block, factors, torch.empty_like(new))
            terms[k + 2].copy_(new if operator.free is None else new.mul_(operator.free))
            for factors, block in zip(gain, () if outputs is None else outputs, strict=False):
                block += self.scale(new, factors, torch.empty_like(new))

    def add_entry_products(self, u: Sequence[Tensor], v: Sequence[Tensor], total: Tensor) -> None:
        between, diagonal = total.tensor_split([len(self.columns)])
        for left, right in zip(u, v, strict=True):
            between += row_products(self.pointers, self.columns, left, right)
            diagonal += (left * right).sum(1)
