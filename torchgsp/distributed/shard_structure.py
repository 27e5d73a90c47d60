"""One process's part of a structure: its nodes, and every edge that touches them."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchgsp.distributed.process_group import ProcessGroup
from torchgsp.distributed.shard_engine import Halo, ShardEngine
from torchgsp.engine import (
    Engine,
    Partition,
    Structure,
    constant_property,
    gather,
    scatter_sum,
    searches,
)


class ShardStructure(Structure):
    """Ends from ``num_nodes`` up are *ghosts*: other processes' nodes, in the order they arrive.

    An edge to a ghost is held by both of its processes, and in each stands for the one entry in
    its own node's row. So each gets a part of that edge's gradient.
    """

    is_whole = False

    def __init__(self, ends: Tensor, num_nodes: int, group: ProcessGroup, halo: Halo) -> None:
        super().__init__(ends, num_nodes)
        self.group, self.halo, self.num_ghosts, self.seed = (
            group,
            halo,
            sum(halo.received),
            group.rank,
        )
        # Whatever steers a solver must be the same in every process.
        own = [-self.bytes_a_node, self.num_edges, self.work_a_column]
        minus_bytes, edges, work = group.max(torch.tensor(own, dtype=torch.float64)).tolist()
        self.bytes_a_node, self.has_edges, self.work_a_column = -minus_bytes, edges > 0, work
        self.total_nodes = int(group.sum(torch.tensor(num_nodes)))
        self.most_neighbours = int(
            self.peak(self.neighbour_counts[:num_nodes].double()).clamp(min=0)
        )

    @constant_property
    def engine(self) -> Engine:
        return ShardEngine(self, self.group, self.halo)

    def total(self, sums: Tensor) -> Tensor:
        return self.group.sum(sums)

    def peak(self, values: Tensor) -> Tensor:
        return self.group.max(super().peak(values))

    def any(self, flags: Tensor | bool) -> bool:
        return self.group.any(flags)

    def union(self, values: Tensor) -> Tensor:
        found: Tensor = self.group.concatenate(values).unique()
        return found

    def parameter(self, value: Tensor, name: str) -> Tensor:
        return self.group.parameter(value, name)

    def argument(self, value: Tensor) -> Tensor:
        return self.group.argument(value)

    def ghosts(self, values: Tensor) -> Tensor:
        """Return the ghosts' rows of ``(N, ...)`` values, differentiably."""
        nodes, sent, received = self.halo
        return self.group.exchange(gather(values, nodes), sent, received)

    def at_ends(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return super().at_ends(torch.cat([values, self.ghosts(values)]))

    def sum_at_ends(self, weights: Tensor) -> Tensor:
        size = self.num_nodes + self.num_ghosts
        low, high = (scatter_sum(weights, end, size) for end in self.ends)
        return (low + high)[: self.num_nodes]

    def components(self, joins: Tensor) -> Tensor:
        """Components that cross between processes get negative labels, the same in all."""
        size = self.num_nodes
        labels = searches.components(self.ends[:, joins], size + self.num_ghosts)
        names = labels + (self.group.rank << 32)
        links = torch.stack([names[size:], self.ghosts(names[:size])], 1)
        links = links.unique(dim=0) if len(links) else links
        linked, pairs = self.group.concatenate(links).unique(return_inverse=True)
        if len(linked) == 0:
            return labels[:size]
        merged = searches.components(pairs.T, len(linked))
        position = torch.searchsorted(linked, names).clamp_(max=len(linked) - 1)
        return torch.where(linked[position] == names, -1 - merged[position], labels)[:size]

    def component_sums(self, components: Tensor) -> Callable[[Tensor], Tensor]:
        shared, group = int(self.peak(-components.double()).clamp(min=0)), self.group
        members = Partition(components + shared, shared + self.num_nodes + self.num_ghosts)

        def add_up(rows: Tensor) -> Tensor:
            sums = members.sums(rows)
            return members.spread(torch.cat([group.sum(sums[:shared]), sums[shared:]]))

        return add_up
