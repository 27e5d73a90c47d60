"""The exact Schur complement of a Laplacian, as edges.

Each connected region of removed nodes becomes a clique on the kept nodes around it. Regions do not
interact, so one column of a solve serves one boundary node of every region at once.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchgsp.engine import Structure, scatter_sum
from torchgsp.graph import require_room
from torchgsp.linalg import Stopping, SymmetricMatrix
from torchgsp.monitor import current_task
from torchgsp.multiscale.grounded import Grounded, inner_edges

_STOPPING = Stopping(1e-13, math.inf, single=False)
_BLOCK_ELEMENTS = 1 << 22


def exact_fill(structure: Structure, weights: Tensor, is_kept: Tensor) -> tuple[Tensor, Tensor]:
    """Return the pairs of kept nodes that the removed ones join, and the weight that each gains."""
    size, (low_kept, high_kept) = structure.num_nodes, structure.at_ends(is_kept)
    regions = structure.components(~low_kept & ~high_kept & (weights > 0))
    crosses = (low_kept != high_kept) & (weights > 0)
    ends, crossing = structure.ends[:, crosses].long(), weights[crosses]
    removed, kept = ends.where(high_kept[crosses], ends.flip(0))

    # A port is a region and a node on its boundary. Those of a region are numbered from 0.
    ports, port_of = (regions[removed] * size + kept).unique(return_inverse=True)
    sizes = (ports // size).bincount(minlength=size)
    first, terminals = (sizes.cumsum(0) - sizes)[ports // size], ports % size
    ranks = torch.arange(len(ports), device=ports.device) - first
    try:
        require_room(size, 2 * int(ranks.sum()), ports.device)
    except MemoryError as error:
        raise MemoryError(f"the exact reduction is too dense: {error}; set sparsify=True") from None

    pairs, gains = [ends[:, :0]], [weights[:0]]
    needed, start, most = sizes[regions] - 1, 0, int(ranks.max()) if len(ranks) else 0
    while start < most:
        # Regions that have run out of ports leave the system.
        inside, stop = needed > start, min(most, 4 * start + 4)
        part, is_inner = inner_edges(structure, inside)
        used = inside[removed]
        rows, own, weight = (inside.cumsum(0) - 1)[removed[used]], port_of[used], crossing[used]
        system = Grounded(part, weights[is_inner], scatter_sum(weight, rows, part.num_nodes))
        active, places = own.unique(return_inverse=True)
        count, total = part.num_nodes, part.num_nodes + len(active)
        links, slots = Structure.from_pairs(torch.stack([rows, count + places]), total)
        across = SymmetricMatrix(links, scatter_sum(weight, slots, links.num_slots))
        width = max(16, _BLOCK_ELEMENTS // total // 16 * 16)
        for columns in torch.arange(start, stop, device=ports.device).split(width):
            current_task().reach(start / most)
            # Hold one port of each region at 1, and find the current into each of the others.
            held = pad((ranks[active, None] == columns).double(), (0, 0, count, 0))
            potentials = system.solve((across @ held)[:count], _STOPPING)
            currents = (across @ pad(potentials, (0, 0, 0, len(active))))[count:]
            port, column = ((ranks[active, None] > columns) & (currents > 0)).nonzero().T
            pairs.append(
                terminals[torch.stack([active[port], first[active[port]] + columns[column]])]
            )
            gains.append(currents[port, column])
            start += len(columns)
    return torch.cat(pairs, 1), torch.cat(gains)
