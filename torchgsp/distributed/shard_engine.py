"""The engine for a shard. The device's own engine does the inner edges, while the halo travels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.distributed.process_group import ProcessGroup
from torchgsp.engine import Engine, Operator, Structure, gather
from torchgsp.engine.sparse import compressed_rows, row_products, row_sums


class Halo(NamedTuple):
    """The own nodes that other processes need, and how many go to and come from each."""

    nodes: Tensor
    sent: list[int]
    received: list[int]


class ShardEngine(Engine):
    """See :class:`Engine`. The entries of the cut edges follow those of the inner engine."""

    def __init__(self, structure: Structure, group: ProcessGroup, halo: Halo) -> None:
        size, is_cut = structure.num_nodes, structure.ends[1] >= structure.num_nodes
        self._inner = inner = Structure(structure.ends[:, ~is_cut], size).engine
        super().__init__(structure, inner.order)
        self._group, self._halo = group, halo._replace(nodes=gather(self.rank, halo.nodes))
        self.widest = -int(group.max(torch.tensor(-float(inner.widest))))
        self.is_geometric = not group.any(not inner.is_geometric)
        self.work_a_run = inner.work_a_run

        cut = is_cut.nonzero()[:, 0]
        self._boundary, rows = (
            gather(self.rank, structure.ends[0, cut]).long().unique(return_inverse=True)
        )
        self._pointers, by_row = compressed_rows(rows, len(self._boundary))
        self._ghosts = (structure.ends[1, cut[by_row]] - size).to(self._pointers.dtype)
        inner_slots = torch.cat([~is_cut, is_cut.new_ones(size + 1)]).nonzero()[:, 0]
        self.slots = torch.cat([gather(inner_slots, inner.slots), cut[by_row]]).to(
            inner.slots.dtype
        )

    def width(self, columns: int) -> int:
        return self._inner.width(columns)

    def load(self, signal: Tensor, columns: slice, out: Tensor) -> Tensor:
        self._group.agree("a signal of", signal.dtype, signal.shape[1:])
        return self._inner.load(signal, columns, out)

    def unload(self, blocks: Tensor, signal: Tensor, columns: slice) -> None:
        self._inner.unload(blocks, signal, columns)

    def sum_by_graph(self, block: Tensor) -> Tensor:
        return self._group.add_up_(super().sum_by_graph(block))

    def dot(self, x: Tensor, y: Tensor) -> Tensor:
        return self._group.add_up_(self._inner.dot(x, y))

    def norms(self, block: Tensor, weights: Tensor | None, is_max: bool) -> tuple[Tensor, Tensor]:
        sizes, squares = self._inner.norms(block, weights, is_max)
        sizes = self._group.max(sizes) if is_max else self._group.add_up_(sizes.square()).sqrt_()
        return sizes, self._group.add_up_(squares)

    def _send(self, x: Tensor) -> tuple[Tensor, torch.distributed.Work]:
        rows, sent, received = self._halo
        ghosts = x.new_empty(sum(received), x.shape[1])
        return ghosts, self._group.start_exchange(x.index_select(0, rows), ghosts, sent, received)

    def recur(
        self,
        operator: Operator,
        terms: Sequence[Tensor],
        scalars: Tensor,
        gains: Tensor | None = None,
        inputs: Tensor | None = None,
        outputs: Tensor | None = None,
    ) -> None:
        own, cut = operator.entries.tensor_split([len(self._inner.slots)])
        inner, factors, rows = operator._replace(entries=own), operator.damping, self._boundary
        factors = factors if operator.free is None else factors * operator.free[rows]
        for k, step in enumerate(scalars.split(1)):
            ghosts, exchange = self._send(terms[k + 1])
            gain = None if gains is None else gains[k : k + 1]
            self._inner.recur(inner, terms[k : k + 3], step, gain, inputs, outputs)
            exchange.wait()
            if len(cut) == 0:
                continue
            part = row_sums(self._pointers, self._ghosts, cut, ghosts.to(cut.dtype))
            part *= factors * step[0, 0]
            terms[k + 2].index_add_(0, rows, part.to(terms[k + 2].dtype))
            if gain is not None and outputs is not None:
                outputs.index_add_(1, rows, gain[0, :, :, None] * part)

    def add_entry_products(self, u: Sequence[Tensor], v: Sequence[Tensor], total: Tensor) -> None:
        own, cut = total.tensor_split([len(self._inner.slots)])
        self._inner.add_entry_products(u, v, own)
        for left, right in zip(u, v, strict=True):
            ghosts, exchange = self._send(right)
            exchange.wait()
            cut += row_products(self._pointers, self._ghosts, left[self._boundary], ghosts)
