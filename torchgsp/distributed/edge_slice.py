"""A process's slice of the edge list, and the way of its weights to the processes that use them."""

import torch
from torch import Tensor

from torchgsp.distributed.partition import Ownership
from torchgsp.distributed.process_group import ProcessGroup
from torchgsp.distributed.shard_engine import Halo
from torchgsp.distributed.shard_structure import ShardStructure
from torchgsp.engine import gather
from torchgsp.graph.edge_list import EdgeList


class EdgeSlice(EdgeList):
    """Each listed edge goes to the owners of its ends, who merge it by the usual conventions."""

    @torch.inference_mode(False)
    def __init__(
        self, edge_index: Tensor, directed: bool, ownership: Ownership, group: ProcessGroup
    ) -> None:
        pairs = ownership.positions[edge_index]
        first, second = ownership.owners(pairs)
        crossing = (first != second).nonzero()[:, 0]
        destinations, order = torch.cat([first, second[crossing]]).sort(stable=True)
        route = torch.cat([torch.arange(len(first), device=group.device), crossing])[order]
        self._route = route.int() if len(first) < 2**31 else route
        self._sent = destinations.bincount(minlength=group.size).tolist()
        self._received = group.counts_from_each(self._sent)
        pairs = group.exchange(pairs.T[route], self._sent, self._received).T

        start, stop = ownership.starts[group.rank : group.rank + 2].tolist()
        is_ghost = (pairs < start) | (pairs >= stop)
        ghosts, numbers = pairs[is_ghost].unique(return_inverse=True)
        pairs = (pairs - start).masked_scatter_(is_ghost, stop - start + numbers)
        received = ownership.owners(ghosts).bincount(minlength=group.size).tolist()
        sent = group.counts_from_each(received)
        halo = Halo(group.exchange(ghosts, received, sent) - start, sent, received)

        super().__init__(pairs, stop - start + len(ghosts), None, directed, pairs.new_empty(0))
        self.edge_index, self.num_nodes = edge_index.clone(), stop - start
        self.structure = ShardStructure(self.structure.ends, self.num_nodes, group, halo)
        self.group = group

    def merge(self, weights: Tensor) -> Tensor:
        arrived = self.group.exchange(gather(weights, self._route), self._sent, self._received)
        return super().merge(arrived)[: self.structure.num_edges + self.num_nodes]
