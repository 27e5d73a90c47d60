"""Groups of coefficients for the mixed norm."""

import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from torchgsp.engine import gather, scatter_max, scatter_sum
from torchgsp.graph import Adjacency

_SWEEPS_A_RUN = 16


class Groups:
    """The last axis or, given ``ids`` of the tensor's shape, the entries that share an id."""

    def __init__(self, ids: Tensor | None = None) -> None:
        self._ids, self._count = None, 0
        if ids is not None:
            distinct, self._ids = ids.flatten().unique(return_inverse=True)
            self._count = len(distinct)

    def largest(self, x: Tensor) -> int:
        """Return a bound on the size of a group."""
        return x.shape[-1] if self._ids is None and x.ndim else x.numel()

    def sum(self, x: Tensor) -> Tensor:
        """Return the sum of each group."""
        if self._ids is None:
            return x.sum(-1, keepdim=True)
        return scatter_sum(x.flatten(), self._ids, self._count)

    def max(self, x: Tensor) -> Tensor:
        """Return the largest of each group's non-negative values."""
        if self._ids is None:
            return x.amax(-1, keepdim=True)
        return scatter_max(x.flatten(), self._ids, self._count)

    def spread(self, values: Tensor, like: Tensor) -> Tensor:
        """Shape one value a group so that it broadcasts against ``like``."""
        return values if self._ids is None else gather(values, self._ids).view(like.shape)


def neighbourhoods(adjacency: Adjacency) -> Tensor:
    """Split the nodes into stars, each a centre with some of its neighbours; return the centres."""
    structure = adjacency.structure
    size, nodes = structure.num_nodes, torch.arange(structure.num_nodes, device=structure.device)
    ends = structure.ends[:, adjacency.weight > 0].long()
    source, target = torch.cat([ends, ends.flip(0)], 1)
    # Scrambled, so that a path takes few rounds; counted within each graph of a batch.
    graph = torch.zeros_like(nodes) if structure.batch is None else structure.batch
    first = size - scatter_max(size - nodes, graph, structure.num_graphs)
    priority = 1 + (nodes - first[graph]) * 2654435761 % 2**32
    centre = torch.full_like(nodes, -1)
    while (is_open := centre < 0).any():
        rival = scatter_max((priority * is_open)[source], target, size)
        leads = is_open & (priority > rival)
        offer = scatter_max(((nodes + 1) * leads)[source], target, size) - 1
        centre = torch.where(leads, nodes, torch.where(is_open, offer, centre))
    return centre


def label_cells(adjacency: Adjacency, is_known: Tensor) -> Tensor:
    """Return each node's nearest known node by resistance along a path, or itself without one."""
    ends, size = adjacency.structure.ends.long(), len(is_known)
    source, target = torch.cat([ends, ends.flip(0)], 1)
    lengths = 1 / adjacency.weight.detach()
    if is_known.is_cpu:
        known = is_known.nonzero()[:, 0].numpy()
        found = dijkstra(adjacency.to_lengths(lengths), False, known, min_only=True)
        distances = torch.from_numpy(found)
    else:
        distances = _bellman_ford(source, target, lengths.repeat(2), is_known)

    # Each node points at a neighbour on a shortest path, and then follows the pointers to the end.
    nearer, further = gather(distances, source), gather(distances, target)
    is_on_path = (nearer + lengths.repeat(2) == further) & (nearer < further) & further.isfinite()
    parents = scatter_max((source + 1) * is_on_path, target, size) - 1
    cells = torch.where(parents < 0, torch.arange(size, device=ends.device), parents)
    for _ in range(size.bit_length()):
        cells = gather(cells, cells)
    return cells


def _bellman_ford(source: Tensor, target: Tensor, lengths: Tensor, is_start: Tensor) -> Tensor:
    distances = lengths.new_zeros(len(is_start)).masked_fill_(~is_start, torch.inf)
    while True:
        for _ in range(_SWEEPS_A_RUN):
            before = distances
            distances = before.scatter_reduce(0, target, gather(before, source) + lengths, "amin")
        if distances.equal(before):
            return distances
