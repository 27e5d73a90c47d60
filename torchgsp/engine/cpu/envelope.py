"""Cholesky factors of a batch of small graphs, stored as an envelope (George and Liu).

In reverse breadth-first order a row's entries lie near the diagonal, and the factor fills in only
between a row's first entry and the diagonal. Everything is computed in float64.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from torchgsp.engine.cpu.kernels import Block, Pointer
from torchgsp.engine.cpu.lanes import HEIGHT
from torchgsp.engine.cpu.launch import compiled, launch, share

if TYPE_CHECKING:
    from torchgsp.engine.structure import Structure

# What counts as a batch: this many runs of nodes with edges, that no edge leaves, and none longer.
_FEWEST_GRAPHS = 4
_MOST_NODES = 4096
# Multiplications of a factorisation, for each slot. At this, it takes as long as a solve of one
# column by conjugate gradient with alpha = 9.
_MOST_WORK = 256
# The columns that are substituted at once. A node's values are one slice.
_COLUMNS = 16
_NODES_A_THREAD = 1024


class Envelope(NamedTuple):
    """Row ``i`` of a factor is node ``order[i]``, and ends with its diagonal at ``tops[i + 1]``.

    Component ``k`` has the rows from ``stops[k + 1]`` up to ``stops[k]``.
    """

    num_components: int
    stops: Tensor
    num_nodes: int
    order: Tensor
    rank: Tensor
    tops: Tensor
    num_edges: int
    ends: Tensor

    def factor(self, values: Tensor, scale: float, shift: float) -> Tensor:
        """Return ``L`` with ``1 / D`` on its diagonal, where ``L D Lᵀ = scale * A + shift * I``."""
        factor, scalars = (
            values.new_zeros(int(self.tops[-1]) + 1),
            values.new_tensor([scale, shift]),
        )
        launch(_factor, 1, torch.float64, self, values.contiguous(), scalars, factor)
        return factor

    def substitute(self, factor: Tensor, rhs: Tensor) -> Tensor:
        """Solve for ``(N, C)`` right-hand sides."""
        rhs = rhs.resolve_neg().contiguous()
        out, work = torch.empty_like(rhs), factor.new_empty(HEIGHT * len(rhs), _COLUMNS // HEIGHT)
        signals = rhs.size(1), rhs.view(-1), out.view(-1), work, work.view(-1)
        launch(_substitute, len(rhs) // _NODES_A_THREAD, torch.float64, self, factor, *signals)
        return out


def find_envelope(
    structure: "Structure", search: Callable[[Tensor, int], Tensor]
) -> Envelope | None:
    """Return the envelope, if the structure is a batch of small graphs that are cheap to factor.

    ``search`` orders the nodes breadth first, component by component.
    """
    size, edges, ends = structure.num_nodes, structure.num_edges, structure.ends.contiguous()
    counts = ends.new_zeros(2, dtype=torch.int64)
    launch(_count_graphs, 1, torch.float64, edges, ends.view(-1), counts)
    if int(counts[0]) < _FEWEST_GRAPHS:
        return None
    order, tops = search(ends, size).flip(0), counts.new_zeros(size + 1)
    rows = size, order, torch.empty_like(order), tops
    envelope = Envelope(0, torch.empty_like(tops), *rows, edges, ends.view(-1))
    launch(_measure, 1, torch.float64, envelope, counts)
    components, work = counts.tolist()
    is_cheap = work <= _MOST_WORK * structure.num_slots
    return envelope._replace(num_components=components) if is_cheap else None


@compiled
def _count_graphs(edges: int, ends: Pointer, counts: Pointer) -> None:
    start = reach = graphs = 0
    for edge in range(edges):
        if edge == 0 or ends[edge] > reach:
            start, graphs = ends[edge], graphs + 1
        reach = max(reach, ends[edges + edge])
        if reach >= start + _MOST_NODES:
            return
    counts[0] = graphs


@compiled
def _measure(envelope: Envelope, counts: Pointer) -> None:
    """Fill in the envelope, and count its components and the multiplications of a factorisation."""
    _, stops, size, order, rank, tops, edges, ends = envelope
    for row in range(size):
        rank[order[row]] = row
    for edge in range(edges):
        low, high = rank[ends[edge]], rank[ends[edges + edge]]
        tops[max(low, high) + 1] = max(tops[max(low, high) + 1], abs(high - low))
    components, work, reach, stops[0] = 0, 0, size, size
    for row in range(size - 1, -1, -1):
        work, reach = work + tops[row + 1] ** 2 // 2, min(reach, row - tops[row + 1])
        if reach == row:
            components += 1
            stops[components] = row
    counts[0], counts[1] = components, work
    for row in range(size):
        tops[row + 1] += tops[row] + 1


@compiled
def _factor(envelope: Envelope, values: Pointer, scalars: Pointer, factor: Pointer) -> None:
    _, _, size, order, rank, tops, edges, ends = envelope
    for edge in range(edges):
        low, high = rank[ends[edge]], rank[ends[edges + edge]]
        factor[tops[max(low, high) + 1] - abs(high - low)] = scalars[0] * values[edge]
    for row in range(size):
        top, length = tops[row + 1], tops[row + 1] - tops[row] - 1
        # First the row of L D, by distance from the diagonal, and then that of L.
        for far in range(length - 1, 0, -1):
            other, total = tops[row - far + 1], factor[top - far]
            for k in range(min(length - far, other - tops[row - far] - 1), 0, -1):
                total -= factor[top - far - k] * factor[other - k]
            factor[top - far] = total
        pivot = scalars[0] * values[edges + order[row]] + scalars[1]
        for far in range(1, length + 1):
            entry = factor[top - far] * factor[tops[row - far + 1]]
            pivot -= entry * factor[top - far]
            factor[top - far] = entry
        factor[top] = 1 / pivot


@compiled
def _substitute(
    envelope: Envelope, factor: Pointer, columns: int, rhs: Pointer, out: Pointer, work: Block,
    flat: Pointer,
) -> None:  # fmt: skip
    """``flat`` is ``work``, whose first rows each thread uses again for every component."""
    stops, order, tops = envelope.stops, envelope.order, envelope.tops
    first, last = share(envelope.num_components)
    for component in range(first, last):
        start, stop = stops[component + 1], stops[component]
        shift = start - stops[last]
        for column in range(0, columns, _COLUMNS):
            count = min(_COLUMNS, columns - column)
            for row in range(start, stop):
                at, source = (row - shift) * _COLUMNS, order[row] * columns + column
                for c in range(_COLUMNS):
                    flat[at + c] = rhs[source + c] if c < count else 0.0
            for row in range(start, stop):
                top, total = tops[row + 1], work[row - shift]
                for far in range(top - tops[row] - 1, 0, -1):
                    total -= factor[top - far] * work[row - shift - far]
                work[row - shift] = total
            for row in range(start, stop):
                work[row - shift] = factor[tops[row + 1]] * work[row - shift]
            for row in range(stop - 1, start - 1, -1):
                top, own = tops[row + 1], work[row - shift]
                for far in range(1, top - tops[row]):
                    work[row - shift - far] -= factor[top - far] * own
            for row in range(start, stop):
                at, target = (row - shift) * _COLUMNS, order[row] * columns + column
                for c in range(count):
                    out[target + c] = flat[at + c]
