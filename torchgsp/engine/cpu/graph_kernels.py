"""The kernels that follow a graph's edges one at a time."""

from typing import Any

from torchgsp.engine.cpu.kernels import Pointer
from torchgsp.engine.cpu.launch import compiled, share
from torchgsp.engine.walks import COIN_BITS


@compiled
def merge_pairs(
    count: int, pairs: Pointer, size: int, cursors: Pointer, seen: Pointer, by_low: Pointer,
    ends: Pointer, slots: Pointer,
) -> None:  # fmt: skip
    """Sort the pairs by their lower ends, by counting, and number the distinct ones.

    ``cursors`` and ``seen`` start as zeros, and ``seen[size]`` receives the number of edges.
    """
    for k in range(count):
        cursors[min(pairs[k], pairs[count + k]) + 1] += 1
    for node in range(size):
        cursors[node + 1] += cursors[node]
    for k in range(count):
        low, high = min(pairs[k], pairs[count + k]), max(pairs[k], pairs[count + k])
        by_low[cursors[low]], ends[count + cursors[low]] = k, high
        cursors[low] += 1
    edges = 0
    for low in range(size):
        first = edges
        for at in range(cursors[low - 1] if low else 0, cursors[low]):
            high = ends[count + at]
            if high != low and seen[high] <= first:
                ends[edges], ends[count + edges] = low, high
                seen[high] = edges = edges + 1
            slots[by_low[at]] = seen[high] - 1
    seen[size] = edges
    for k in range(count):
        if pairs[k] == pairs[count + k]:
            slots[k] = edges + pairs[k]


@compiled
def fill_rows(
    num_edges: int, ends: Pointer, rank: Pointer, rows: int, cursors: Pointer, stride: int,
    columns: Pointer, slots: Pointer,
) -> None:  # fmt: skip
    """Put each edge in both of its rows, whose entries lie ``stride`` apart from their cursors."""
    first, last = share(rows)
    for edge in range(num_edges):
        low, high = rank[ends[edge]], rank[ends[num_edges + edge]]
        for row, column in (low, high), (high, low):
            if first <= row < last:
                slots[cursors[row]], columns[cursors[row]] = edge, column
                cursors[row] += stride


@compiled
def search(
    pointers: Pointer, columns: Pointer, count: int, starts: Pointer, at_once: int,
    queue: Pointer, levels: Pointer,
) -> None:  # fmt: skip
    """Search a CSR pattern breadth first, from ``at_once`` of the starts at a time.

    ``levels`` must hold -1 at first. ``queue`` receives the nodes in the order found.
    """
    head = tail = 0
    for first in range(0, count, at_once):
        for k in range(first, first + at_once):
            if levels[starts[k]] < 0:
                levels[starts[k]], queue[tail] = 0, starts[k]
                tail += 1
        while head < tail:
            node = queue[head]
            head += 1
            for entry in range(pointers[node], pointers[node + 1]):
                if levels[columns[entry]] < 0:
                    levels[columns[entry]], queue[tail] = levels[node] + 1, columns[entry]
                    tail += 1


@compiled
def walk(table: Any, count: int, nodes: Pointer, steps: int, bits: Pointer, out: Pointer) -> None:
    """Take ``steps`` steps of ``count`` walks, side by side, so that their cache misses overlap."""
    first, last = share(count)
    for step in range(steps):
        for k in range(first, last):
            node, drawn = out[(step - 1) * count + k] if step else nodes[k], bits[step * count + k]
            slot = table.starts[node] + ((drawn >> COIN_BITS) * table.counts[node] >> 32)
            is_alias = drawn & ((1 << COIN_BITS) - 1) >= table.thresholds[slot]
            out[step * count + k] = table.targets[2 * slot + is_alias]
