"""Breadth-first distances and connected components, on the device that holds the edges."""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

UNREACHED = 2**31 - 2


def positions(flags: Tensor, count: int) -> Tensor:
    """Return where the ``count`` flags are set, without waiting for the device."""
    return flags.nonzero_static(size=count)[:, 0]


def hops(ends: Tensor, is_start: Tensor) -> Tensor:
    """Return each node's int32 hops from the starts along ``(2, E)`` edges, or ``UNREACHED``."""
    low, high = ends.long()
    found, sweeps = torch.where(is_start, 0, UNREACHED).int(), 16
    while True:
        for _ in range(sweeps):
            before, further = found, found + 1
            found = found.scatter_reduce(0, low, further.index_select(0, high), "amin")
            found.scatter_reduce_(0, high, further.index_select(0, low), "amin")
        if found.equal(before):
            return found
        sweeps *= 2


def components(ends: Tensor, size: int) -> Tensor:
    """Number the components in the order of their first nodes, and label each node."""
    if ends.is_cpu:
        links = scipy.sparse.coo_array((np.ones(ends.shape[1]), ends.numpy()), (size, size))
        return torch.from_numpy(connected_components(links, directed=False)[1]).long()
    roots, (low, high) = torch.arange(size, device=ends.device), ends.long()
    while len(low):
        # Each root hooks on to the lowest one beside it, and then every node finds its new root.
        roots.scatter_reduce_(0, low.maximum(high), low.minimum(high), "amin")
        for _ in range(size.bit_length()):
            roots = roots[roots]
        low, high = torch.stack([roots[low], roots[high]])[:, roots[low] != roots[high]]
    labels: Tensor = roots.unique(return_inverse=True)[1]
    return labels
