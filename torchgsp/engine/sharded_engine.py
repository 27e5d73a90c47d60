"""The engine for a shard. The device's own engine does the inner edges, while ghosts travel."""

import torch
from torch import Tensor

from torchgsp import engine
from torchgsp.engine.base import Coefficient, Operator
from torchgsp.engine.frame import Frame
from torchgsp.engine.layout import sparse_csr
from torchgsp.engine.row_sums import RowSums
from torchgsp.engine.shard import ShardLayout, ShardStructure
from torchgsp.engine.structure import Structure

# A message's latency, as a multiple of a launch's.
_LATENCY = 4


def _parts(frame: Frame) -> tuple[ShardLayout, type[Operator], Frame]:
    layout = frame.layout
    assert isinstance(layout, ShardLayout)
    return layout, engine.select(frame.device), Frame(layout.inner, frame.columns, frame.width)


class ShardedOperator(Operator):
    """See :class:`Operator`. Dot products are those of the whole graph."""

    @classmethod
    def frame_for(cls, structure: Structure, columns: int, diagonal: bool) -> Frame:
        assert isinstance(structure, ShardStructure)
        inner = engine.select(structure.device).frame_for(structure.inner, columns, diagonal)
        layout = structure.memo.get(inner.layout, lambda: ShardLayout(structure, inner.layout))
        return Frame(layout, columns, inner.width)

    def _prepare(self, a: Coefficient, b: Coefficient, c: Coefficient) -> None:
        self._layout, kernels, frame = layout, _, _ = _parts(self.frame)
        self._team = layout.structure.team
        self._team.agree("a product with", frame.columns, "columns of", self.dtype)
        self.iterations_between_checks = kernels.iterations_between_checks
        self.launch_cost = _LATENCY * kernels.launch_cost

        own, cut = self.values.tensor_split([len(layout.columns)])
        self._inner = kernels(frame, own, a, b, c, self.free)
        self._cut = RowSums(layout.cut_ptr, layout.cut_columns, cut)
        self._ghosts = cut.new_empty(layout.structure.num_ghosts, frame.width)
        self._factors = a.to(self.dtype) if isinstance(a, Tensor) else a
        if self.free is not None:
            self._factors = self._factors * self.free[layout.boundary]

    def _extent(self) -> tuple[float, float, bool]:
        structure = self._layout.structure
        return structure.most_entries, structure.most_nodes, False

    def _send(self, x: Tensor) -> torch.distributed.Work:
        _, sent, received = self._layout.structure.halo
        rows = x.squeeze(1).index_select(0, self._layout.halo_rows)
        return self._team.start_exchange(rows, self._ghosts.squeeze(1), sent, received)

    def _add_ghosts(self, exchange: torch.distributed.Work, out: Tensor) -> Tensor:
        exchange.wait()
        if len(self._ghosts) == 0:
            return self._ghosts
        part = (self._cut @ self._ghosts).mul_(self._factors)
        out.squeeze(1).index_add_(0, self._layout.boundary, part.squeeze(1))
        return part

    def step(
        self,
        x: Tensor,
        out: Tensor,
        z: Tensor | None = None,
        w: Tensor | None = None,
        gain: float = 1.0,
    ) -> None:
        exchange = self._send(x)
        self._inner.step(x, out, z, w, gain)
        self._add_ghosts(exchange, out)

    def step_and_dot(self, x: Tensor, out: Tensor) -> Tensor:
        exchange = self._send(x)
        dots = self._inner.step_and_dot(x, out)
        dots += (self._add_ghosts(exchange, out) * x.index_select(0, self._layout.boundary)).sum(0)
        return self._team.add_up_(dots)

    def dot(self, x: Tensor, y: Tensor) -> Tensor:
        return self._team.add_up_(self._inner.dot(x, y))

    def move_residual(self, r: Tensor, q: Tensor, rr: Tensor, pq: Tensor) -> Tensor:
        return self._team.add_up_(self._inner.move_residual(r, q, rr, pq))

    def move_solution(
        self, x: Tensor, p: Tensor, z: Tensor, rr: Tensor, pq: Tensor, new_rr: Tensor
    ) -> None:
        self._inner.move_solution(x, p, z, rr, pq, new_rr)

    @staticmethod
    def add_entry_products(frame: Frame, u: Tensor, v: Tensor, total: Tensor) -> None:
        layout, kernels, inner = _parts(frame)
        own, cut = total.tensor_split([len(layout.columns)])
        kernels.add_entry_products(inner, u, v, own)
        _, sent, received = layout.structure.halo
        left, right = (
            stack.index_select(1, rows).transpose(0, 1).flatten(1)
            for stack, rows in ((u, layout.boundary), (v, layout.halo_rows))
        )
        right = layout.structure.team.exchange(right, sent, received)
        if len(cut):
            sums = sparse_csr(layout.cut_ptr, layout.cut_columns, cut, len(right))
            cut.copy_(torch.sparse.sampled_addmm(sums, left, right.T, out=sums).values())
