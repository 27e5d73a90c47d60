"""Node orders that put neighbours close together in memory."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch import Tensor

from torchgsp.engine.indexing import inverse_permutation

if TYPE_CHECKING:
    from torchgsp.engine.structure import Structure

# Below this, blocks stay in cache in any order.
REORDER_FROM = 12_000
# Mean distance between neighbours' rows, over the node count. A random order gives 1/3.
_LOCAL_GAP = 1 / 16
_HUB_OVER_MEAN_DEGREE = 16
_CELL_SIZE = 64
_CELL_RADIUS = 24

_Merge = Callable[[Tensor], Tensor]


def choose(
    structure: "Structure", search: Callable[[Tensor, int], Tensor]
) -> tuple[Tensor | None, bool]:
    """Return a better order if one pays, and whether neighbours then are close together."""
    ends, size = structure.ends, structure.num_nodes
    if size < REORDER_FROM or structure.num_edges == 0:
        return None, False
    if structure.is_local is not None:
        return None, structure.is_local
    if (ends[1] - ends[0]).max() <= _LOCAL_GAP * size:
        return None, True
    if (short := without_hubs(ends, structure.neighbour_counts)) is not None:
        order = search(short, size)
        if is_local(short, size, order):
            return order, True
    return None, is_local(ends, size)


def is_local(ends: Tensor, num_nodes: int, order: Tensor | None = None) -> bool:
    """Tell from a sample of the edges whether ``order`` keeps neighbours close."""
    sample = ends[:, :: ends.shape[1] // 4096 + 1]
    low, high = sample if order is None else inverse_permutation(order)[sample]
    return float((high - low).abs().sum()) <= _LOCAL_GAP * num_nodes * len(low)


def without_hubs(ends: Tensor, neighbour_counts: Tensor) -> Tensor | None:
    """Return the edges that an order could keep short, or ``None`` if hubs have too many.

    A search that passes through a hub jumps to everywhere at once.
    """
    num_nodes, num_edges = len(neighbour_counts), int(neighbour_counts.sum()) // 2
    is_hub = neighbour_counts > _HUB_OVER_MEAN_DEGREE * (1 + 2 * num_edges / num_nodes)
    hub_edges = int(neighbour_counts[is_hub].sum())
    if hub_edges > num_edges / 5:
        return None
    return ends[:, ~(is_hub[ends[0]] | is_hub[ends[1]])] if hub_edges else ends


def cuthill_mckee(ends: Tensor, num_nodes: int) -> Tensor:
    """Return the reverse Cuthill-McKee order, which is computed on the host."""
    pairs, shape = ends.numpy(force=True), (num_nodes, num_nodes)
    order = reverse_cuthill_mckee(scipy.sparse.csr_array((np.ones(pairs.shape[1]), pairs), shape))
    return torch.from_numpy(order.copy()).to(ends.device)


def cell_order(
    ends: Tensor, num_nodes: int, largest: _Merge = torch.clone, joined: _Merge = torch.clone
) -> Tensor:
    """Grow cells from scattered seeds on the device, and order only the cells on the host.

    If others hold more of the edges, ``largest`` and ``joined`` merge a tensor with theirs.
    """
    low, high = ends.to(torch.int64)
    nodes = torch.arange(num_nodes, device=ends.device)
    # Multiplicative hashing needs no generator, and so gives the same seeds on every device.
    seed_of = torch.where(nodes * 2654435761 % 2**32 < 2**32 // _CELL_SIZE, nodes, -1)
    for _ in range(_CELL_RADIUS):
        offered = seed_of.scatter_reduce(0, low, seed_of[high], "amax")
        offered = largest(offered.scatter_reduce_(0, high, seed_of[low], "amax"))
        joins = (seed_of < 0) & (offered >= 0)
        if not joins.any():
            break
        seed_of = torch.where(joins, offered, seed_of)

    seeds, cell = torch.where(seed_of < 0, nodes, seed_of).unique(return_inverse=True)
    first, second = cell[low], cell[high]
    pairs = (first.minimum(second) * len(seeds) + first.maximum(second))[first != second].unique()
    pairs = joined(pairs)
    linked, cell_ends = torch.stack([pairs // len(seeds), pairs % len(seeds)]).unique(
        return_inverse=True
    )
    cell_rank = torch.arange(len(seeds), device=ends.device) + len(linked)
    if len(linked):
        cell_rank[linked] = inverse_permutation(cuthill_mckee(cell_ends.int(), len(linked))).long()
    return cell_rank[cell].argsort(stable=True)


def sort_by_length(order: Tensor | None, neighbour_counts: Tensor, window: int) -> Tensor:
    """Sort each run of ``window`` rows of ``order`` by falling length."""
    rows = torch.arange(len(neighbour_counts), device=neighbour_counts.device)
    order = rows if order is None else order
    return order[(rows // window * len(rows) - neighbour_counts[order]).argsort(stable=True)]
