"""A batch of small graphs, laid out for kernels that finish one graph while it is in cache."""

from typing import TYPE_CHECKING, NamedTuple

import torch

from torchgsp.engine.cpu.kernels import Pointer
from torchgsp.engine.cpu.launch import compiled, launch

if TYPE_CHECKING:
    from torchgsp.engine.structure import Structure

# What counts as a batch: this many runs of nodes that have edges and that no edge leaves, and none
# that is longer than this.
_FEWEST_GRAPHS = 4
_MOST_NODES = 4096
# Shorter runs in one graph, such as isolated nodes, are joined.
_FEWEST_NODES = 32


class SmallGraphs(NamedTuple):
    """The pattern in CSR form, in the nodes' own order, with the diagonal first in each row.

    Attributes:
        starts: The first node of each *piece*: a run of nodes of one graph that no edge leaves.
        graphs: The graph of each piece.
        largest: The most nodes in a piece.
        slots: The slot of each entry.
    """

    num_pieces: int
    starts: Pointer
    graphs: Pointer
    largest: int
    pointers: Pointer
    columns: Pointer
    slots: Pointer


def find_small_graphs(structure: "Structure") -> SmallGraphs | None:
    """Return the layout, if the structure is such a batch, whether or not it has ``batch``."""
    size, edges, ends = structure.num_nodes, structure.num_edges, structure.ends.contiguous()
    (starts, graphs), counts = ends.new_empty(2, size + 1), ends.new_zeros(3, dtype=torch.int64)
    batch = counts if structure.batch is None else structure.batch.long().contiguous()
    given = size, edges, ends.view(-1), structure.batch is not None, batch
    launch(_cut, 1, torch.float64, *given, starts, graphs, counts)
    with_edges, pieces, largest = counts.tolist()
    if with_edges < _FEWEST_GRAPHS or 2 * edges + size >= 2**31:
        return None
    pattern = counts.new_zeros(size + 2), *ends.new_empty(2, 2 * edges + size)
    layout = SmallGraphs(pieces, starts, graphs[:pieces], largest, *pattern)
    launch(_fill, 1, torch.float64, size, edges, ends.view(-1), layout)
    return layout


@compiled
def _cut(
    size: int, edges: int, ends: Pointer, has_batch: bool, batch: Pointer, starts: Pointer,
    graphs: Pointer, counts: Pointer,
) -> None:  # fmt: skip
    """Count the runs with edges, the pieces and the most nodes in one, or leave zeros."""
    edge = reach = run = with_edges = pieces = largest = starts[0] = 0
    for node in range(size):
        while edge < edges and ends[edge] == node:
            reach = max(reach, ends[edges + edge])
            edge += 1
        is_last = node + 1 == size or (has_batch and batch[node + 1] != batch[node])
        if reach >= run + _MOST_NODES or (is_last and reach > node):
            return
        if reach <= node:
            with_edges, run = with_edges + (node > run), node + 1
            if is_last or run - starts[pieces] >= _FEWEST_NODES:
                largest = max(largest, run - starts[pieces])
                graphs[pieces], starts[pieces + 1] = batch[node] if has_batch else 0, run
                pieces += 1
    counts[0], counts[1], counts[2] = with_edges, pieces, largest


@compiled
def _fill(size: int, edges: int, ends: Pointer, layout: SmallGraphs) -> None:
    """While a row is filled, the pointer after it is its cursor."""
    pointers, columns, slots = layout.pointers, layout.columns, layout.slots
    for k in range(2 * edges):
        pointers[ends[k] + 2] += 1
    for node in range(size):
        first = pointers[node + 1]
        columns[first], slots[first] = node, edges + node
        pointers[node + 1] = first + 1
        pointers[node + 2] += first + 1
    for edge in range(edges):
        low, high = ends[edge], ends[edges + edge]
        for row, column in (low, high), (high, low):
            columns[pointers[row + 1]], slots[pointers[row + 1]] = column, edge
            pointers[row + 1] += 1
