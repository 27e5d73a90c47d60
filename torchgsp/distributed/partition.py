"""Which process owns each node."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine import Team, ordering
from torchgsp.engine.layout import inverse_permutation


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


def divide(pairs: Tensor, num_nodes: int, parts: int, holders: Team) -> Ownership:
    """Cut an order of the nodes into runs with equally many edges.

    The order is the given one or one with better locality, whichever cuts fewer. ``holders`` are
    the processes that have the ``(2, M)`` pairs between them.
    """
    counts = holders.sum(pairs.flatten().bincount(minlength=num_nodes))

    def along(order: Tensor) -> tuple[int, Ownership]:
        # A node counts as one more edge, so that those without any are spread out too.
        work = counts[order] + 1
        middles = work.cumsum(0) - work // 2
        shares = torch.arange(parts + 1, device=order.device) * work.sum() // parts
        starts = torch.searchsorted(middles, shares, right=True)
        ownership = Ownership(inverse_permutation(order), starts)
        first, second = ownership.owners(ownership.positions)[pairs]
        return int(holders.sum((first != second).sum())), ownership

    orders = [torch.arange(num_nodes, device=pairs.device)]
    if parts > 1 and counts.any() and (ends := ordering.without_hubs(pairs, counts)) is not None:
        orders.append(ordering.local_order(ends, num_nodes, holders).long())
    return min(map(along, orders), key=lambda candidate: candidate[0])[1]
