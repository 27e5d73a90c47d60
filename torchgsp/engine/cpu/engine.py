"""The layout of a graph for the CPU's kernels, and their launches."""

import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchgsp.engine import ordering
from torchgsp.engine.base import Engine, Operator
from torchgsp.engine.cpu import graph_kernels, kernels, lanczos_kernels
from torchgsp.engine.cpu.lanes import AHEAD, HEIGHT
from torchgsp.engine.cpu.launch import launch
from torchgsp.engine.cpu.small_graphs import find_small_graphs
from torchgsp.engine.indexing import index_dtype
from torchgsp.engine.memory import allocate
from torchgsp.engine.searches import UNREACHED
from torchgsp.engine.walks import AliasTable

if TYPE_CHECKING:
    from torchgsp.engine.structure import Structure

_CPU = torch.device("cpu")
# A slice is as long as its longest row. Sorting this many rows by length leaves 1% of padding.
_SORT_WINDOW = 64
_GROUPS_A_CHUNK = 1024
_MOST_CHUNKS = 1024
_LEAST_BAND = 64
_BANDS_A_THREAD = 8
# For the bands that one pass works on at once. Depths from 4 to 16 were the fastest.
_BYTES_IN_FLIGHT = 4 << 20
_ELEMENTS_A_THREAD = 8192


class CpuEngine(Engine):
    """See :class:`Engine`."""

    # A row of float32 fills one vector register. With AVX2, 16 took up to twice as long as 8.
    widest = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8

    def __init__(self, structure: "Structure") -> None:
        counts = structure.neighbour_counts
        order, self.is_geometric = ordering.choose(structure, _breadth_first_order)
        is_scattered = not self.is_geometric and structure.num_nodes >= ordering.REORDER_FROM
        window = structure.num_nodes if is_scattered else _SORT_WINDOW
        super().__init__(structure, ordering.sort_by_length(order, counts, window))

        self._slices = self.num_rows // HEIGHT
        lengths = self.by_row(counts).view(-1, HEIGHT).amax(1)
        self._pointers = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        size = HEIGHT * int(self._pointers[-1])
        # Padding points at its own slice, which is in cache anyway.
        rows = torch.arange(self.num_rows, dtype=torch.int32, device=_CPU).view(-1, HEIGHT)
        lengths[-1] += AHEAD  # Prefetching reads that far past the last group.
        self._columns = torch.from_numpy(rows.numpy().repeat(lengths.numpy(), 0)).view(-1)
        self.slots = allocate((size + self.num_rows,), index_dtype(self.num_slots), _CPU)
        self.slots[:size], self.slots[size:] = self.num_slots, self._diagonal_slots()
        cursors = (HEIGHT * self._pointers[:-1, None] + rows[0]).view(-1)
        _fill_rows(structure.ends, self.rank, cursors, HEIGHT, self._columns, self.slots)

        work = self._pointers.numpy() + kernels.ROW_COST * np.arange(self._slices + 1)
        count = min(_MOST_CHUNKS, 1 << int(work[-1] // _GROUPS_A_CHUNK).bit_length())
        self._chunks = torch.from_numpy(work.searchsorted(np.arange(count + 1) * work[-1] // count))
        self._num_chunks = count
        self._bands = self._find_bands() if self.is_geometric else self._chunks[:0]
        self._nothing = {
            k: torch.empty(0, dtype=k, device=_CPU) for k in (torch.float32, torch.float64)
        }
        self._no_mask = {
            k: torch.empty(0, k, dtype=torch.bool, device=_CPU) for k in (1, 2, 4, 8, 16)
        }

    def _find_bands(self) -> Tensor:
        """Cut the slices into bands that touch only the bands beside them."""
        starts = HEIGHT * self._pointers.numpy()
        furthest = np.maximum.reduceat(self._columns.numpy(), starts)[:-1] // HEIGHT
        reach, bands = np.maximum.accumulate(furthest), [0, _LEAST_BAND]
        while bands[-1] < self._slices:
            bands.append(max(reach[bands[-1] - 1] + 1, bands[-1] + _LEAST_BAND))
        return torch.from_numpy(np.minimum(bands, self._slices))

    def _matrix(self, operator: Operator) -> kernels.Matrix:
        entries, damping, free = operator
        mask = self._no_mask[damping.size(1)] if free is None else free
        pattern = self._slices, self._pointers, self._columns, self._num_chunks, self._chunks
        return kernels.Matrix(*pattern, entries, damping, free is not None, mask)

    def width(self, columns: int) -> int:
        return 1 << (columns - 1).bit_length()

    def load(self, signal: Tensor, columns: slice, out: Tensor) -> Tensor:
        self._permute(kernels.load, signal.resolve_neg().contiguous(), columns, out)
        return out

    def unload(self, blocks: Tensor, signal: Tensor, columns: slice) -> None:
        self._permute(kernels.unload, signal, columns, blocks)

    def _permute(self, kernel: Any, signal: Tensor, columns: slice, blocks: Tensor) -> None:
        depth, count = signal.size(2) if signal.ndim == 3 else 1, columns.stop - columns.start
        part = kernels.Signal(
            signal.view(-1), self.num_nodes, signal.size(1), depth, columns.start, count, self.order
        )
        threads = blocks.numel() // _ELEMENTS_A_THREAD
        launch(
            kernel, threads, torch.float64, part, blocks.view(-1), self.num_rows, blocks.size(-1)
        )

    def scale(self, block: Tensor, factors: Tensor, out: Tensor) -> Tensor:
        if len(factors) < self.num_graphs:
            factors = factors.repeat(self.num_graphs, 1)
        arguments = self._slices, block, factors.contiguous(), self.graphs, out
        launch(kernels.scale, block.numel() // _ELEMENTS_A_THREAD, torch.float64, *arguments)
        return out

    def norms(self, block: Tensor, weights: Tensor | None, is_max: bool) -> tuple[Tensor, Tensor]:
        if self.num_graphs > 1:
            return super().norms(block, weights, is_max)
        chunks, width = self._num_chunks, block.size(1)
        sums = block.new_empty(2 + 2 * HEIGHT * chunks, width, dtype=torch.float64)
        scaling = self._nothing[torch.float64] if weights is None else weights.view(-1)
        launch(
            kernels.norms, block.numel() // _ELEMENTS_A_THREAD, torch.float64,
            self._slices, chunks, block, weights is not None, scaling, is_max, sums[2:], sums,
        )  # fmt: skip
        return sums[:1] if is_max else sums[:1].sqrt_(), sums[1:2]

    def recur(
        self,
        operator: Operator,
        terms: Sequence[Tensor],
        scalars: Tensor,
        gains: Tensor | None = None,
        inputs: Tensor | None = None,
        outputs: Tensor | None = None,
    ) -> None:
        like, dtype = terms[0], operator.entries.dtype
        count, graphs = (0, 1) if gains is None else gains.shape[1:]
        run = kernels.Run(
            len(scalars), like, _addresses(terms), scalars.view(-1),
            self._nothing[dtype] if gains is None else gains.view(-1), graphs, self.graphs,
            *((0, like) if inputs is None else (count, inputs)),
            *((0, like) if outputs is None else (count, outputs)),
        )  # fmt: skip
        schedule = self._chunks, 1
        if len(self._bands) > _BANDS_A_THREAD * torch.get_num_threads() and len(scalars) > 1:
            size = (2 + count) * like.nbytes + operator.entries.nbytes + self._columns.nbytes
            schedule = self._bands, min(max(_BYTES_IN_FLIGHT * len(self._bands) // size, 4), 16)
        launch(kernels.recur, self._num_chunks // 2, dtype, self._matrix(operator), run, *schedule)

    def add_entry_products(self, u: Sequence[Tensor], v: Sequence[Tensor], total: Tensor) -> None:
        arguments = self._matrix(Operator(total, u[0])), u[0], len(u), _addresses(u), _addresses(v)
        launch(kernels.add_entry_products, self._num_chunks // 2, total.dtype, *arguments)

    def conjugate_gradient(
        self, operator: Operator, blocks: Sequence[Tensor], dots: Tensor, targets: Tensor
    ) -> None:
        partials = dots.new_empty(3 * HEIGHT * self._num_chunks, dots.size(2))
        arguments = self._matrix(operator), *blocks, len(dots) - 1, dots, targets, partials
        launch(kernels.conjugate_gradient, self._num_chunks // 2, dots.dtype, *arguments)

    def lanczos(
        self, entries: Tensor, blocks: Tensor, factors: Tensor, scalars: Tensor, weights: Tensor
    ) -> None:
        threads = max(1, min(self._num_chunks // 2, torch.get_num_threads()))
        sums = entries.new_zeros(threads * (self.num_graphs + lanczos_kernels.GAP))
        matrix = self._matrix(Operator(entries, blocks[0]))
        launch(
            lanczos_kernels.lanczos, threads, torch.float64,
            matrix, *blocks, self.num_graphs,
            self.graphs, factors, len(weights), scalars.view(-1), weights.view(-1), sums,
        )  # fmt: skip

    @staticmethod
    def top_eigenpairs(diagonal: Tensor, below: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = diagonal.new_empty(len(diagonal)), diagonal.new_empty(diagonal.shape)
        arrays = (each.contiguous().view(-1) for each in (diagonal, below, values, vectors))
        launch(lanczos_kernels.top_eigenpairs, len(values), torch.float64, *diagonal.shape, *arrays)
        return values, vectors

    @staticmethod
    def merge_pairs(pairs: Tensor, size: int) -> tuple[Tensor, Tensor]:
        pairs, count = pairs.long().contiguous().view(-1), pairs.size(1)
        cursors, seen = pairs.new_zeros(2, size + 1)
        by_low, slots = (allocate((count,), torch.int64, _CPU) for _ in range(2))
        ends = allocate((2, count), torch.int32, _CPU)
        arguments = count, pairs, size, cursors, seen, by_low, ends.view(-1), slots
        launch(graph_kernels.merge_pairs, 1, torch.float64, *arguments)
        return ends[:, : int(seen[size])].clone(memory_format=torch.contiguous_format), slots

    small_graphs = staticmethod(find_small_graphs)

    @staticmethod
    def hops(ends: Tensor, is_start: Tensor) -> Tensor:
        starts = is_start.nonzero().view(-1).int()
        levels = _search(*_pattern(ends, len(is_start)), starts, max(1, len(starts)))[1]
        return levels.masked_fill_(levels < 0, UNREACHED)

    @staticmethod
    def walk(table: AliasTable, nodes: Tensor, bits: Tensor) -> Tensor:
        visited = torch.empty_like(bits, dtype=torch.int32)
        arguments = table, len(nodes), nodes.contiguous(), len(bits), bits.view(-1)
        launch(graph_kernels.walk, len(nodes) // 64, torch.float64, *arguments, visited.view(-1))
        return visited


def _addresses(blocks: Sequence[Tensor]) -> Tensor:
    return torch.frombuffer(array.array("q", map(Tensor.data_ptr, blocks)), dtype=torch.int64)


def _fill_rows(
    ends: Tensor, rank: Tensor, cursors: Tensor, stride: int, columns: Tensor, slots: Tensor
) -> None:
    # Every thread reads all the edges, so more than a few would gain nothing.
    threads, edges = min(8, ends.numel() // _ELEMENTS_A_THREAD), ends.contiguous().view(-1)
    arguments = ends.size(1), edges, rank, len(cursors), cursors, stride, columns, slots
    launch(graph_kernels.fill_rows, threads, torch.float64, *arguments)


def _pattern(ends: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the CSR pointers and columns."""
    pointers = torch.nn.functional.pad(ends.flatten().bincount(minlength=size).cumsum(0), (1, 0))
    columns = allocate((ends.numel(),), torch.int32, _CPU)
    nodes = torch.arange(size, dtype=torch.int32, device=_CPU)
    # The columns are written after the slots, which are not needed.
    _fill_rows(ends, nodes, pointers[:-1].clone(), 1, columns, columns)
    return pointers, columns


def _search(
    pointers: Tensor, columns: Tensor, starts: Tensor, at_once: int
) -> tuple[Tensor, Tensor]:
    queue, levels = columns.new_full((2, len(pointers) - 1), -1)
    arguments = pointers, columns, len(starts), starts, at_once, queue, levels
    launch(graph_kernels.search, 1, torch.float64, *arguments)
    return queue, levels


def _breadth_first_order(ends: Tensor, size: int) -> Tensor:
    """Search each component twice, since levels are narrower from the last node that was found."""
    pattern, order = _pattern(ends, size), torch.arange(size, dtype=torch.int32, device=_CPU)
    for _ in range(2):
        order = _search(*pattern, order.flip(0), 1)[0]
    return order
