"""The nodes that a first solve left open, in the order in which labels reach them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchgsp.engine import gather
from torchgsp.engine.searches import UNREACHED, positions
from torchgsp.graph import Adjacency
from torchgsp.linalg import SymmetricMatrix


class Window(NamedTuple):
    """The frontier's nodes and edges in one round.

    Attributes:
        boundary: The first node that may have a neighbour beyond ``stop``.
        num_open: The open nodes of the whole frontier.
    """

    start: int
    boundary: int
    stop: int
    first_edge: int
    last_edge: int
    num_open: int


class Frontier:
    """A breadth-first search of the open nodes, from their settled neighbours and their labels.

    Attributes:
        nodes: The starts of the search, then every open node that it reached.
        reached: Which of the graph's nodes are settled or were reached.
    """

    def __init__(
        self,
        adjacency: Adjacency,
        matrix: SymmetricMatrix,
        settled: Tensor,
        labelled: Tensor,
        spreads: bool,
    ) -> None:
        structure = adjacency.structure
        if not structure.is_whole:
            # A shard cannot be searched or cut, so all of it is one level.
            self.reached = adjacency.sum_over_component(labelled.int()) > 0 if spreads else labelled
            self.nodes = torch.arange(len(settled), device=settled.device)
            self._levels, self._matrix = torch.zeros_like(self.nodes), matrix
            return
        is_open = ~torch.logical_and(*structure.at_ends(settled)) & (adjacency.weight > 0)
        edges = (is_open & spreads).nonzero()[:, 0]
        ends, engine = structure.ends.index_select(1, edges), structure.engine
        is_start = torch.zeros_like(settled).index_fill_(0, ends.flatten().long(), True)
        levels = engine.hops(ends, is_start.where(settled, labelled))
        is_found = levels != UNREACHED
        # An edge without both ends here lies where no label reaches.
        self.reached, is_inside = settled | is_found, gather(is_found, ends[0])
        num_found, num_inside = torch.stack([is_found.sum(), is_inside.sum()]).tolist()
        # Within a level, the engine's order keeps neighbours together.
        nodes = engine.order[positions(gather(is_found, engine.order), num_found)].long()
        self._levels, by_level = gather(levels, nodes).sort(stable=True)
        self.nodes, inside = nodes[by_level], positions(is_inside, num_inside)

        position = torch.empty_like(levels)
        position[self.nodes] = torch.arange(num_found, dtype=levels.dtype, device=levels.device)
        low, high = gather(position, ends[:, inside].flatten()).view(2, -1).aminmax(dim=0)
        low, by_low = low.sort(stable=True)
        slots = torch.cat([edges[inside[by_low]], structure.num_edges + self.nodes])
        part = structure.part(torch.stack([low, high[by_low]]), len(nodes))
        self._matrix = SymmetricMatrix(part, gather(matrix.values, slots))

    def window(self, settled: Tensor, offset: int, hops: int) -> Window:
        """Bound the next round, given which of the nodes from ``offset`` on are settled.

        It holds the open nodes within ``hops`` of a start or a settled node, and their neighbours
        that are settled.
        """
        structure, levels = self._matrix.structure, self._levels[offset : offset + len(settled)]
        highest = pad(levels, (0, 1)).max()
        lowest_open = pad(levels.where(~settled, highest), (0, 1), value=UNREACHED).min()
        first = lowest_open.minimum(highest) - 1
        last = pad(levels * settled, (0, 1)).max().long() + hops
        last = last.clamp_(max=UNREACHED - 1).maximum(highest)
        nodes = torch.searchsorted(self._levels, torch.stack([first, last, last + 1]).to(levels))
        edges = torch.searchsorted(structure.ends[0], nodes[::2].int())
        num_open = structure.total(len(self.nodes) - offset - settled.sum(0, keepdim=True))
        window = Window(*torch.cat([nodes, edges, num_open]).tolist())
        return window._replace(boundary=window.stop) if window.stop == len(self.nodes) else window

    def matrix(self, window: Window) -> SymmetricMatrix:
        """Return a window's rows and columns, without reading any others."""
        start, _, stop, first_edge, last_edge, _ = window
        structure = self._matrix.structure
        if stop - start == structure.num_nodes:
            return self._matrix
        between, own = structure.split(self._matrix.values)
        low, high = structure.ends[:, first_edge:last_edge] - start
        # An edge that leaves becomes a loop of weight zero; dropping it would wait for the device.
        stays = high < stop - start
        part = structure.part(torch.stack([low, high.where(stays, low)]), stop - start)
        return SymmetricMatrix(
            part, torch.cat([between[first_edge:last_edge] * stays, own[start:stop]])
        )
