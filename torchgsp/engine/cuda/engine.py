"""The back end for CUDA: tile shapes, the schedule for long rows, and the kernels' launches."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import triton
from torch import Tensor

from torchgsp.engine import ordering
from torchgsp.engine.base import Operator
from torchgsp.engine.constants import constant_property
from torchgsp.engine.cuda import kernels
from torchgsp.engine.reference import ReferenceEngine
from torchgsp.engine.sparse import entry_rows
from torchgsp.engine.walks import COIN_BITS, AliasTable

if TYPE_CHECKING:
    from torchgsp.engine.structure import Structure

# A program waits for its longest row, so rows above SHORT_ROW are cut into segments that run in
# parallel: a hub with 100,000 neighbours becomes 200 of them.
SHORT_ROW = 64
SEGMENT = 512
# Elements in a program's tile: one 16-byte load for each thread of 4 warps when gathering, and
# several in flight when streaming.
GATHER_TILE = 512
STREAM_TILE = 2048
# In conjugate gradient, every program adds up the partial sums of the kernel before it, so there
# are only as many as fill an H100. Fixed numbers give the same bits on every device.
GATHER_PROGRAMS = 2048
STREAM_PROGRAMS = 512
# One walk for each thread of 4 warps: a step is a chain of loads, and only more warps hide it.
_WALKS = 128


def launch(kernel: Any, programs: int, device: torch.device, *arguments: Any, **named: int) -> None:
    """Run that many programs of a kernel."""
    if programs:
        # Triton launches on the current device, whichever one the tensors are on; and from 3.9 it
        # warns unless fused multiply-adds are asked for by name.
        with torch.cuda.device(device.index if device.type == "cuda" else -1):
            kernel[(programs,)](*arguments, **named, enable_fp_fusion=True)


class _Tiling:
    """A launch over ``count`` items, each of which is ``edges`` rows of ``block`` in size."""

    def __init__(self, block: Tensor, count: int, elements: int, edges: int | None = None) -> None:
        width, self._device = block.size(-1), block.device
        lanes = triton.next_power_of_2(width)
        rows = max(1, elements // (lanes * (edges or 1)))
        self.programs = -(-count // rows)
        self._shape = {"count": count, "WIDTH": width, "LANES": lanes, "ROWS": rows}
        if edges is not None:
            self._shape["EDGES"] = edges

    def __call__(self, kernel: Any, *arguments: Any, **more: int) -> None:
        launch(kernel, self.programs, self._device, *arguments, **self._shape, **more)


class _Segments(NamedTuple):
    """Row ``i`` has the segments from ``pointers[i]`` on; a short row has none."""

    pointers: Tensor
    starts: Tensor
    lengths: Tensor


def _cut_long_rows(row_pointers: Tensor) -> _Segments:
    lengths = row_pointers.diff()
    counts = ((lengths - 1) // SEGMENT + 1) * (lengths > SHORT_ROW)
    pointers = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).to(row_pointers.dtype)
    rows = torch.repeat_interleave(counts)
    skipped = (torch.arange(len(rows), device=rows.device) - pointers[rows]) * SEGMENT
    starts = (row_pointers[rows] + skipped).to(pointers.dtype)
    return _Segments(pointers, starts, (lengths[rows] - skipped).clamp_(max=SEGMENT).int())


class _Product:
    """Launches the kernels that apply one operator, after that for the long rows' segments."""

    def __init__(self, engine: "TritonEngine", operator: Operator) -> None:
        entries, damping, free = operator
        is_narrow, self._segments = damping.size(1) <= 2, engine.segments
        self.rows = _Tiling(damping, engine.num_rows, GATHER_TILE, 8 if is_narrow else 1)
        long_rows: tuple[Tensor | None, ...] = None, None
        if self._segments is not None:
            count = len(self._segments.starts)
            self._sums = entries.new_empty(count, damping.size(1))
            self._tiling = _Tiling(damping, count, 2 * GATHER_TILE, 64 if is_narrow else 16)
            long_rows = self._segments.pointers, self._sums
        self._matrix = engine.columns, entries
        diagonal = len(engine.columns)
        self._arguments = engine.pointers, *self._matrix, diagonal, damping, *long_rows, free

    def __call__(self, kernel: Any, x: Tensor, *arguments: Any) -> None:
        if self._segments is not None:
            self._tiling(kernels.sum_segments, *self._segments[1:], *self._matrix, x, self._sums)
        self.rows(kernel, *self._arguments, *arguments)


class TritonEngine(ReferenceEngine):
    """See :class:`Engine`. A step is one launch, and an iteration of conjugate gradient three."""

    work_a_run = 1e11

    def __init__(self, structure: "Structure") -> None:
        order, self.is_geometric = ordering.choose(structure, ordering.cell_order)
        # Launches are what a small part costs, and Chebyshev iteration needs the fewest.
        self.is_geometric |= bool(structure.is_local)
        if not self.is_geometric and structure.num_nodes >= ordering.REORDER_FROM:
            # Without geometry, the best order is by falling degree: hubs then share cache lines.
            order = structure.neighbour_counts.argsort(descending=True, stable=True)
        super().__init__(structure, order)
        has_long_rows = structure.most_neighbours > SHORT_ROW
        self.segments = _cut_long_rows(self.pointers) if has_long_rows else None

    def width(self, columns: int) -> int:
        # Rows of a multiple of 16 bytes are read with vector loads.
        return columns if columns <= 2 else -(-columns // 4) * 4

    def load(self, signal: Tensor, columns: slice, out: Tensor) -> Tensor:
        self._permute(signal.resolve_neg().contiguous(), columns, out, loads=True)
        return out

    def unload(self, blocks: Tensor, signal: Tensor, columns: slice) -> None:
        self._permute(signal, columns, blocks, loads=False)

    def _permute(self, signal: Tensor, columns: slice, blocks: Tensor, loads: bool) -> None:
        depth = signal.size(2) if signal.ndim == 3 else 1
        part = signal, signal.size(1), columns.start, columns.stop - columns.start, depth
        tiling = _Tiling(blocks, self.num_rows, GATHER_TILE)
        tiling(kernels.permute, *part, self.order, self.num_nodes, blocks, LOADS=loads)

    def recur(
        self,
        operator: Operator,
        terms: Sequence[Tensor],
        scalars: Tensor,
        gains: Tensor | None = None,
        inputs: Tensor | None = None,
        outputs: Tensor | None = None,
    ) -> None:
        product, steps = _Product(self, operator), len(scalars)
        depth, num_graphs = (0, 1) if gains is None else gains.shape[1:]
        for k in range(steps):
            # Three terms are in registers at once, so outputs are touched on every third step only.
            touched = depth if outputs is None or (steps - 1 - k) % 3 == 0 else 0
            sums = gains, touched, num_graphs, self.graphs, inputs, outputs
            product(kernels.step, terms[k + 1], *terms[k : k + 3], scalars, k, *sums)

    def conjugate_gradient(
        self, operator: Operator, blocks: Sequence[Tensor], dots: Tensor, targets: Tensor
    ) -> None:
        x, r, p, q, z = blocks
        if z is not r:
            super().conjugate_gradient(operator, blocks, dots, targets)
            return
        product, stream = _Product(self, operator), _Tiling(x, self.num_rows, STREAM_TILE)
        product.rows.programs = min(product.rows.programs, GATHER_PROGRAMS)
        stream.programs = min(stream.programs, STREAM_PROGRAMS)
        pq, rr = (x.new_empty(each.programs, x.size(1)) for each in (product.rows, stream))
        parts = dots[0, :1]
        for k in range(len(dots) - 1):
            state = dots, k, targets
            stream(kernels.update_direction, r, p, parts, len(parts), *state)
            product(kernels.multiply_direction, p, p, q, pq, *state)
            stream(kernels.update_solution, x, r, p, q, pq, len(pq), rr, *state)
            parts = rr
        # On no rows this only records the last r . r, rounded as it would be in a longer run.
        record = _Tiling(x, 0, STREAM_TILE)
        record.programs = 1
        record(kernels.update_direction, r, p, parts, len(parts), dots, len(dots) - 1, targets)

    @constant_property
    def _rows(self) -> Tensor:
        return entry_rows(self.pointers, len(self.columns))

    def add_entry_products(self, u: Sequence[Tensor], v: Sequence[Tensor], total: Tensor) -> None:
        pattern = self._rows, self.columns, len(self.columns)
        tiling = _Tiling(u[0], len(total), 2 * GATHER_TILE)
        for left, right in zip(u, v, strict=True):
            tiling(kernels.add_entry_products, *pattern, left, right, total)

    @staticmethod
    def walk(table: AliasTable, nodes: Tensor, bits: Tensor) -> Tensor:
        (steps, count), visited = bits.shape, torch.empty_like(bits, dtype=torch.int32)
        launch(
            kernels.walk, triton.cdiv(count, _WALKS), bits.device, *table, nodes, bits, visited,
            count=count, steps=steps, COIN_BITS=COIN_BITS, ROWS=_WALKS,
        )  # fmt: skip
        return visited
