"""Node orders that put neighbours close together in memory."""

import torch
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch import Tensor

from torchgsp.engine.layout import Layout, inverse_permutation
from torchgsp.engine.team import ALONE, Team

# Mean distance between neighbours' rows, over the node count. A random order gives 1/3.
_LOCAL_GAP = 1 / 24
_HUB_OVER_MEAN_DEGREE = 16
_CELL_SIZE = 64
_CELL_RADIUS = 24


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


def local_order(ends: Tensor, num_nodes: int, team: Team = ALONE) -> Tensor:
    """Return an order that may keep neighbours close. Each of ``team`` may hold some edges."""
    is_at_hand = ends.is_cpu and not team.is_distributed
    return cuthill_mckee(ends, num_nodes) if is_at_hand else cell_order(ends, num_nodes, team)


def cuthill_mckee(ends: Tensor, num_nodes: int) -> Tensor:
    """Return the reverse Cuthill-McKee order, which is computed on the host."""
    order = reverse_cuthill_mckee(Layout(ends, num_nodes).to_scipy(), symmetric_mode=True)
    return torch.from_numpy(order.copy()).to(ends.device)


def cell_order(ends: Tensor, num_nodes: int, team: Team = ALONE) -> Tensor:
    """Grow cells from random seeds on the device, and order only the cells on the host."""
    low, high = ends.to(torch.int64)
    nodes = torch.arange(num_nodes, device=ends.device)
    generator = torch.Generator(ends.device).manual_seed(0)
    is_seed = torch.randint(_CELL_SIZE, (num_nodes,), generator=generator, device=ends.device) == 0
    seed_of = torch.where(is_seed, nodes, -1)
    for _ in range(_CELL_RADIUS):
        offered = seed_of.scatter_reduce(0, low, seed_of[high], "amax")
        offered = team.max(offered.scatter_reduce_(0, high, seed_of[low], "amax"))
        joins = (seed_of < 0) & (offered >= 0)
        if not joins.any():
            break
        seed_of = torch.where(joins, offered, seed_of)

    seeds, cell = torch.where(seed_of < 0, nodes, seed_of).unique(return_inverse=True)
    first, second = cell[low], cell[high]
    pairs = (first.minimum(second) * len(seeds) + first.maximum(second))[first != second].unique()
    pairs = team.concatenate(pairs).unique()
    cell_ends = torch.stack([pairs // len(seeds), pairs % len(seeds)]).to(torch.int32)
    cell_rank = inverse_permutation(cuthill_mckee(cell_ends, len(seeds)))
    return cell_rank[cell].argsort(stable=True)


def sort_by_length(order: Tensor | None, neighbour_counts: Tensor, window: int) -> Tensor:
    """Sort each run of ``window`` rows of ``order`` by falling length."""
    rows = torch.arange(len(neighbour_counts), device=neighbour_counts.device)
    order = rows if order is None else order
    lengths = neighbour_counts[order]
    longest = int(lengths.max())
    return order[(rows // window * (longest + 1) + longest - lengths).argsort(stable=True)]
