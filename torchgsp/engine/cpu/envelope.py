"""Cholesky factors of a batch of small graphs, stored as an envelope (George and Liu).

In reverse breadth-first order a row's entries lie near the diagonal, and the factor fills in only
between a row's first entry and the diagonal. Everything is computed in float64.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine.cpu.graph_kernels import search
from torchgsp.engine.cpu.kernels import Block, Pointer
from torchgsp.engine.cpu.lanes import HEIGHT, filled
from torchgsp.engine.cpu.launch import compiled, launch, share
from torchgsp.engine.cpu.small_graphs import SmallGraphs

# Multiplications of a factorisation, for each entry of the matrix. At this, it takes about as long
# as conjugate gradient does for one column at alpha = 9.
_MOST_WORK = 128
# The columns that are substituted at once. A node's values are one slice.
_COLUMNS = 16
_NODES_A_THREAD = 1024


class Envelope(NamedTuple):
    """Row ``i`` of a factor is node ``order[i]``, and ends with its diagonal at ``tops[i + 1]``.

    Component ``k`` has the rows from ``stops[k + 1]`` up to ``stops[k]``.
    """

    num_components: int
    stops: Pointer
    num_nodes: int
    order: Pointer
    rank: Pointer
    tops: Pointer
    layout: SmallGraphs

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


def find_envelope(layout: SmallGraphs) -> Envelope | None:
    """Return the envelope, if the graphs are cheap to factor."""
    size = len(layout.pointers) - 2
    order, rank = layout.columns.new_empty(2, size)
    (stops, tops), counts = layout.pointers.new_zeros(2, size + 1), layout.pointers.new_empty(2)
    envelope = Envelope(0, stops, size, order, rank, tops, layout)
    launch(_measure, 1, torch.float64, envelope, torch.empty_like(order), counts)
    components, work = counts.tolist()
    is_cheap = work <= _MOST_WORK * len(layout.columns)
    return envelope._replace(num_components=components) if is_cheap else None


@compiled
def _measure(envelope: Envelope, queue: Pointer, counts: Pointer) -> None:
    """Fill in the envelope, and count its components and the multiplications of a factorisation."""
    _, stops, size, order, rank, tops, layout = envelope
    for node in range(size):
        order[node] = node
    for _ in range(2):  # Levels are narrower from the last node that was found.
        for node in range(size):
            rank[node] = -1
        search(layout.pointers, layout.columns, size, order, 1, queue, rank)
        for row in range(size):
            order[row] = queue[size - 1 - row]
    for row in range(size):
        rank[order[row]] = row
    for node in range(size):
        for entry in range(layout.pointers[node], layout.pointers[node + 1]):
            far = rank[node] - rank[layout.columns[entry]]
            tops[rank[node] + 1] = max(tops[rank[node] + 1], far)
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
    _, _, size, order, rank, tops, layout = envelope
    for row in range(size):
        top, length = tops[row + 1], tops[row + 1] - tops[row] - 1
        for entry in range(layout.pointers[order[row]], layout.pointers[order[row] + 1]):
            column = rank[layout.columns[entry]]
            if column <= row:
                factor[top - row + column] = scalars[0] * values[layout.slots[entry]]
        # First the row of L D, by distance from the diagonal, and then that of L.
        for far in range(length - 1, 0, -1):
            other, total = tops[row - far + 1], factor[top - far]
            for k in range(min(length - far, other - tops[row - far] - 1), 0, -1):
                total -= factor[top - far - k] * factor[other - k]
            factor[top - far] = total
        pivot = factor[top] + scalars[1]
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
                work[row - shift] = filled(work, 0.0)
                for c in range(count):
                    flat[at + c] = rhs[source + c]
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
