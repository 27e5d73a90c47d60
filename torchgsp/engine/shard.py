"""One process's part of a structure: its nodes, and every edge that touches them."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine.indexing import gather, scatter_sum
from torchgsp.engine.layout import Layout
from torchgsp.engine.memo import Memo
from torchgsp.engine.process_team import ProcessTeam
from torchgsp.engine.row_sums import row_pointers
from torchgsp.engine.structure import Structure


class Halo(NamedTuple):
    """The own nodes that other processes need, and how many go to and come from each."""

    nodes: Tensor
    sent: list[int]
    received: list[int]


class ShardStructure(Structure):
    """Ends from ``num_nodes`` up are *ghosts*: other processes' nodes, in the order they arrive.

    An edge to a ghost is held by both of its processes, and in each stands for the one entry in
    its own node's row. So each gets a part of that edge's gradient.
    """

    team: ProcessTeam

    def __init__(self, ends: Tensor, num_nodes: int, team: ProcessTeam, halo: Halo) -> None:
        super().__init__(ends, num_nodes)
        self.team, self.halo, self.num_ghosts = team, halo, sum(halo.received)
        self.is_cut = self.ends[1] >= num_nodes
        self.inner = Structure(self.ends[:, ~self.is_cut], num_nodes)

        # Whatever steers a solver must be the same in every process.
        counts = self.neighbour_counts[:num_nodes]
        own = [-self.bytes_a_node, self.num_edges, num_nodes, float(team.peak(counts.double()))]
        most = team.max(torch.tensor(own, dtype=torch.float64)).tolist()
        minus_bytes, most_edges, self.most_nodes, self.longest_row = most
        self.bytes_a_node = -minus_bytes
        self.has_edges, self.most_entries = most_edges > 0, 2 * most_edges
        self.total_nodes = int(team.sum(torch.tensor(num_nodes)))

    def ghosts(self, values: Tensor) -> Tensor:
        """Return the ghosts' rows of ``(N, ...)`` values, differentiably."""
        nodes, sent, received = self.halo
        return self.team.exchange(gather(values, nodes), sent, received)

    def at_ends(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return super().at_ends(torch.cat([values, self.ghosts(values)]))

    def sum_at_ends(self, weights: Tensor) -> Tensor:
        size = self.num_nodes + self.num_ghosts
        low, high = (scatter_sum(weights, end, size) for end in self.ends)
        return (low + high)[: self.num_nodes]

    def counted_once(self, per_edge: Tensor) -> Tensor:
        return torch.where(self.is_cut, per_edge / 2, per_edge)

    def components(self, joins: Tensor | None = None) -> Tensor:
        """Components that cross between processes get negative labels, the same in all."""
        size = self.num_nodes
        labels = Structure(self.ends, size + self.num_ghosts).components(joins)
        names = labels + (self.team.rank << 32)
        links = torch.stack([names[size:], self.ghosts(names[:size])], 1)
        links = links.unique(dim=0) if len(links) else links
        linked, pairs = self.team.concatenate(links).unique(return_inverse=True)
        if len(linked) == 0:
            return labels[:size]
        merged = Structure.from_pairs(pairs.T, len(linked))[0].components()
        position = torch.searchsorted(linked, names).clamp_(max=len(linked) - 1)
        return torch.where(linked[position] == names, -1 - merged[position], labels)[:size]

    def sum_by_component(self, rows: Tensor, components: Tensor) -> Tensor:
        shared = int(self.team.peak(-components.double()).clamp(min=0))
        sums = scatter_sum(rows, components + shared, shared + self.num_nodes + self.num_ghosts)
        return gather(torch.cat([self.team.sum(sums[:shared]), sums[shared:]]), components + shared)


class ShardLayout(Layout):
    """The inner structure's layout, with the entries of the cut edges after its own.

    Attributes:
        boundary: The rows that have a cut edge.
        cut_ptr, cut_columns: For those rows, CSR indices into the ghosts.
        halo_rows: The rows to send.
    """

    def __init__(self, structure: ShardStructure, inner: Layout) -> None:
        vars(self).update(vars(inner))
        self.structure, self.inner, self.memo = structure, inner, Memo()
        self.num_slots = structure.num_edges + structure.num_nodes

        def rows_of(nodes: Tensor) -> Tensor:
            return nodes if inner.rank is None else gather(inner.rank, nodes)

        cut = structure.is_cut.nonzero()[:, 0]
        rows, by_row = rows_of(structure.ends[0, cut]).sort(stable=True)
        self.boundary, lengths = rows.long().unique_consecutive(return_counts=True)
        self.cut_ptr = row_pointers(lengths)
        self.cut_columns = structure.ends[1, cut[by_row]] - structure.num_nodes
        self.halo_rows = rows_of(structure.halo.nodes)
        is_inner = torch.cat([~structure.is_cut, structure.is_cut.new_ones(structure.num_nodes)])
        own = gather(is_inner.nonzero()[:, 0], inner.slots)
        self.slots = torch.cat([own, cut[by_row]]).to(inner.slots.dtype)

    @property
    def longest_row(self) -> int:
        return 1 + int(self.structure.longest_row)
