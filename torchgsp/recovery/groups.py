"""Groups of coefficients for the mixed norm."""

import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from torchgsp.engine import gather, scatter_max, scatter_sum
from torchgsp.graph import Adjacency


class Groups:
    """The last axis or, given ``ids`` of the tensor's shape, the entries that share an id."""

    def __init__(self, ids: Tensor | None = None) -> None:
        self._ids, self._count = None, 0
        if ids is not None:
            distinct, self._ids = ids.flatten().unique(return_inverse=True)
            self._count = len(distinct)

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
    lengths = adjacency.to_lengths(1 / adjacency.weight.detach())
    known = is_known.nonzero()[:, 0].numpy(force=True)
    *_, nearest = dijkstra(lengths, False, known, return_predecessors=True, min_only=True)
    cells = np.where(nearest >= 0, nearest, np.arange(len(nearest)))
    return torch.from_numpy(cells).to(is_known.device, torch.int64)
