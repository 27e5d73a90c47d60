"""Which process owns each node."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.distributed.process_group import ProcessGroup
from torchgsp.engine import ordering
from torchgsp.engine.indexing import inverse_permutation


class Ownership(NamedTuple):
    """Process ``k`` owns the nodes with ``starts[k] <= positions < starts[k + 1]``."""

    positions: Tensor
    starts: Tensor

    def owners(self, positions: Tensor) -> Tensor:
        """Return the process that owns each of those positions."""
        return torch.bucketize(positions, self.starts[1:-1], right=True)

    def nodes_of(self, rank: int) -> Tensor:
        """Return a process's nodes, in the order of their positions."""
        first, last = self.starts[rank : rank + 2].tolist()
        return inverse_permutation(self.positions)[first:last].clone()


def divide(pairs: Tensor, num_nodes: int, parts: int, holders: ProcessGroup | None) -> Ownership:
    """Cut an order of the nodes into runs with equally many edges.

    The order is the given one or one with better locality, whichever cuts fewer. ``holders`` are
    the processes that have the ``(2, M)`` pairs between them, unless each has them all.
    """
    total = torch.clone if holders is None else holders.sum
    counts = total(pairs.flatten().bincount(minlength=num_nodes))

    def along(order: Tensor) -> tuple[int, Ownership]:
        # A node counts as one more edge, so that those without any are spread out too.
        work = counts[order] + 1
        middles = work.cumsum(0) - work // 2
        shares = torch.arange(parts + 1, device=order.device) * work.sum() // parts
        starts = torch.searchsorted(middles, shares, right=True)
        ownership = Ownership(inverse_permutation(order), starts)
        first, second = ownership.owners(ownership.positions)[pairs]
        return int(total((first != second).sum())), ownership

    orders = [torch.arange(num_nodes, device=pairs.device)]
    if parts > 1 and counts.any() and (ends := ordering.without_hubs(pairs, counts)) is not None:
        if holders is None and ends.is_cpu:
            orders.append(ordering.cuthill_mckee(ends, num_nodes).long())
        else:
            merges = () if holders is None else (holders.max, holders.concatenate)
            orders.append(ordering.cell_order(ends, num_nodes, *merges))
    return min(map(along, orders), key=lambda candidate: candidate[0])[1]
