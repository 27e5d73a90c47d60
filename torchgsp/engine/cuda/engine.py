"""The CUDA engine: tile shapes, the schedule for long rows, and the launches of ``kernels``."""

import struct
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from torchgsp.engine import kernels
from torchgsp.engine.base import Coefficient, Operator
from torchgsp.engine.frame import Frame
from torchgsp.engine.layout import Layout
from torchgsp.engine.structure import Structure
from torchgsp.engine.walks import COIN_BITS, AliasTable

# A program waits for its longest row, so rows above SHORT_ROW are cut into segments that run in
# parallel: a hub with 100,000 neighbours becomes 200 of them.
SHORT_ROW = 64
SEGMENT = 512
_REORDER_FROM = 200_000
# Elements in a program's tile: one 16-byte load for each thread of 4 warps when gathering, and
# several in flight when streaming.
_GATHER_TILE = 512
_STREAM_TILE = 2048
# One walk for each thread of 4 warps: a step is a chain of loads, and only more warps hide it.
_WALKS = 128


class _LongRows(NamedTuple):
    rows: Tensor
    segment_ptr: Tensor
    starts: Tensor
    lengths: Tensor


def _split_long_rows(layout: Layout) -> _LongRows:
    row_ptr = layout.row_ptr
    rows = (row_ptr.diff() > SHORT_ROW).nonzero()[:, 0]
    start, stop = row_ptr[rows], row_ptr[rows + 1]
    counts = (stop - start - 1).long() // SEGMENT + 1
    segment_ptr = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    owner = torch.repeat_interleave(counts)
    within = torch.arange(len(owner), device=owner.device) - segment_ptr[owner]
    starts = start[owner] + within * SEGMENT
    lengths = (stop[owner] - starts).clamp(max=SEGMENT)
    return _LongRows(rows, segment_ptr, starts.to(row_ptr.dtype), lengths.int())


def _launch(
    kernel: Any, programs: int, device: torch.device, *arguments: Any, **named: int
) -> None:
    if programs:
        # Triton launches on the current device, whichever one the tensors are on; and from 3.9 it
        # warns unless fused multiply-adds are asked for by name.
        with torch.cuda.device(device.index if device.type == "cuda" else -1):
            kernel[(programs,)](*arguments, **named, enable_fp_fusion=True)


class _Tiling:
    """A launch over ``count`` items, each ``edges`` rows of a block in size."""

    def __init__(self, frame: Frame, count: int, elements: int, edges: int | None = None) -> None:
        lanes = 1 << (frame.width - 1).bit_length()
        rows = max(1, elements // (lanes * (edges or 1)))
        self.programs = -(-count // rows)
        self._device = frame.device
        self._shape = {"count": count, "WIDTH": frame.width, "LANES": lanes, "ROWS": rows}
        if edges is not None:
            self._shape["EDGES"] = edges

    def launch(self, kernel: Any, *arguments: Tensor | None, **more: int) -> None:
        _launch(kernel, self.programs, self._device, *arguments, **self._shape, **more)


class TritonOperator(Operator):
    """See :class:`Operator`."""

    iterations_between_checks = 32
    launch_cost = 1.5e7

    @classmethod
    def frame_for(cls, structure: Structure, columns: int, diagonal: bool) -> Frame:
        _, scattered = structure.locality(_REORDER_FROM)
        # Without geometry, the best order is by falling degree: hubs then share cache lines.
        layout = structure.layout(_REORDER_FROM, structure.num_nodes if scattered else 0, diagonal)
        # Rows of a multiple of 16 bytes are read with vector loads.
        return Frame(layout, columns, columns if columns <= 2 else triton.cdiv(columns, 4) * 4)

    def _prepare(self, a: Coefficient, b: Coefficient, c: Coefficient) -> None:
        frame, layout, new_empty = self.frame, self.frame.layout, self.values.new_empty
        # Numbers travel in tensors or as bits, because Triton rounds a Python float to float32.
        self._coefficients = new_empty(3, frame.width)
        for row, coefficient in enumerate((a, b, c)):
            self._coefficients[row] = coefficient
        self._frozen_below = self.values.new_full((1,), self.frozen_below)

        self._long = long = layout.memo.get("long rows", lambda: _split_long_rows(layout))
        narrow = frame.width <= 2
        self._short_rows = _Tiling(frame, layout.num_rows, _GATHER_TILE, 8 if narrow else 1)
        self._segments = _Tiling(frame, len(long.starts), 2 * _GATHER_TILE, 64 if narrow else 16)
        self._long_rows = _Tiling(frame, len(long.rows), 2 * _GATHER_TILE, 8)
        self._stream = _Tiling(frame, layout.num_rows, _STREAM_TILE)
        self._segment_sums = new_empty(len(long.starts), frame.width)
        step_programs = self._short_rows.programs + self._long_rows.programs
        self._step_dots = new_empty(step_programs, frame.width)
        self._update_dots = new_empty(self._stream.programs, frame.width)

    def _step(
        self, x: Tensor, z: Tensor | None, w: Tensor | None, gain: float, out: Tensor, dot: bool
    ) -> None:
        layout, long, sums = self.frame.layout, self._long, self._segment_sums
        product = layout.columns, self.values, x
        rest = x, z, w, self.free, self._coefficients, out, self._step_dots if dot else None
        numbers = {"gain_bits": struct.unpack("q", struct.pack("d", gain))[0], "SHORT": SHORT_ROW}
        self._segments.launch(kernels.sum_segments, long.starts, long.lengths, *product, sums)
        self._short_rows.launch(
            kernels.step, None, layout.row_ptr, *product, *rest, first_dot=0, **numbers
        )
        self._long_rows.launch(
            kernels.step, long.rows, long.segment_ptr, None, None, sums, *rest,
            first_dot=self._short_rows.programs, **numbers,
        )  # fmt: skip

    def step(
        self,
        x: Tensor,
        out: Tensor,
        z: Tensor | None = None,
        w: Tensor | None = None,
        gain: float = 1.0,
    ) -> None:
        self._step(x, z, w, gain, out, dot=False)

    def step_and_dot(self, x: Tensor, out: Tensor) -> Tensor:
        self._step(x, None, None, 1.0, out, dot=True)
        return self._step_dots.sum(0)

    def dot(self, x: Tensor, y: Tensor) -> Tensor:
        return (x * y).sum(0)

    def move_residual(self, r: Tensor, q: Tensor, rr: Tensor, pq: Tensor) -> Tensor:
        dots = self._update_dots
        self._stream.launch(kernels.update_residual, r, q, rr, pq, self._frozen_below, dots)
        return dots.sum(0)

    def move_solution(
        self, x: Tensor, p: Tensor, z: Tensor, rr: Tensor, pq: Tensor, new_rr: Tensor
    ) -> None:
        self._stream.launch(kernels.update_direction, x, p, z, rr, pq, new_rr, self._frozen_below)

    @staticmethod
    def add_entry_products(frame: Frame, u: Tensor, v: Tensor, total: Tensor) -> None:
        layout = frame.layout
        rows = layout.memo.get("rows", lambda: torch.repeat_interleave(layout.row_ptr.diff()))
        _Tiling(frame, len(total), 2 * _GATHER_TILE).launch(
            kernels.add_entry_products, rows, layout.columns, u, v, total,
            depth=len(u), num_rows=layout.num_rows,
        )  # fmt: skip

    @staticmethod
    def walk(table: AliasTable, nodes: Tensor, bits: Tensor) -> Tensor:
        (steps, count), visited = bits.shape, torch.empty_like(bits, dtype=torch.int32)
        _launch(
            kernels.walk, triton.cdiv(count, _WALKS), bits.device, *table, nodes, bits, visited,
            count=count, steps=steps, COIN_BITS=COIN_BITS, ROWS=_WALKS,
        )  # fmt: skip
        return visited
