"""The nodes that a first solve left open, in the order in which labels reach them."""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import breadth_first_order
from torch import Tensor

from torchgsp.graph import Adjacency


class Frontier:
    """A breadth-first search of the open nodes, from their settled neighbours and their labels.

    Attributes:
        nodes: The starts of the search, then every open node that it reached.
        num_starts: How many starts there are.
        edges: The edges with an open end.
    """

    def __init__(
        self, adjacency: Adjacency, settled: Tensor, labelled: Tensor, spreads: bool
    ) -> None:
        ends = adjacency.structure.ends
        is_behind = settled.index_select(0, ends[0]) & settled.index_select(0, ends[1])
        self.edges = (~is_behind).nonzero()[:, 0]
        pairs = ends.index_select(1, self.edges).numpy(force=True)
        conducts = (adjacency.weight[self.edges] > 0).numpy(force=True) & spreads
        is_settled = settled.numpy(force=True)
        is_start = labelled.numpy(force=True) & ~is_settled
        is_start[pairs[is_settled[pairs]]] = True
        starts = np.flatnonzero(is_start).astype(pairs.dtype)
        self.num_starts = len(starts)

        root = len(settled)
        first, second = pairs[:, conducts]
        rows = np.concatenate([first, second, np.full_like(starts, root)])
        columns = np.concatenate([second, first, starts])
        links = scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), (root + 1, root + 1))
        order, predecessors = breadth_first_order(links, root)
        position = np.empty(root + 1, np.int64)
        position[order] = np.arange(-1, len(order) - 1)
        # A node's parent is its earliest neighbour, and parents never fall along the order.
        self._parents = position[predecessors[order[1:]]]
        self.nodes = torch.from_numpy(order[1:]).to(settled.device, torch.int64)

    def window(self, settled: Tensor, offset: int, hops: int) -> tuple[int, int, int]:
        """Bound the next round, given which of the nodes from ``offset`` on are settled.

        Returns:
            The start and the stop of a range that holds the open nodes within ``hops`` of a start
            or a settled node, and their settled neighbours; and the first node that may have a
            neighbour beyond it.
        """
        parents, flags = self._parents, settled.numpy(force=True)
        first_open = offset + int(np.append(flags, False).argmin())
        stop = max(self.num_starts, offset + int(np.flatnonzero(flags).max(initial=-1)) + 1)
        for _ in range(hops):
            stop = int(parents.searchsorted(stop))
            if stop == len(parents):
                break
        rim = int(parents[stop]) if stop < len(parents) else stop
        return max(0, int(parents[first_open])), stop, rim
