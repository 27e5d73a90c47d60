"""A sparse random approximation of a Schur complement.

This is approximate Gaussian elimination (Kyng and Sachdeva; Gao, Kyng and Spielman). Removing a
node joins all its neighbours in a clique. Instead, each neighbour is joined to a few of those with
heavier edges, drawn by weight, which keeps them connected and gives the clique on average. An edge
has a number of tickets, and each ticket makes one draw, so the edges never outnumber the tickets
that there were at first.
"""

import torch
from torch import Tensor

from torchgsp.engine import Structure, gather, scatter_sum
from torchgsp.monitor import current_task


def sampled_fill(
    structure: Structure, weights: Tensor, is_kept: Tensor, samples: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Return pairs of kept nodes, and the weight that each gains from the removed nodes."""
    is_open = ~torch.logical_and(*structure.at_ends(is_kept)) & (weights > 0)
    ends, weights = structure.ends[:, is_open], weights[is_open]
    tickets, size = torch.full_like(ends[0], samples), structure.num_nodes
    pairs, gains, at_first = [ends[:, :0]], [weights[:0]], len(weights)
    while len(weights):
        current_task().reach(1 - len(weights) / at_first)
        low_goes, high_goes = _at(_independent(ends, is_kept, generator), ends)
        goes, stays = (
            (low_goes | high_goes).nonzero()[:, 0],
            (~(low_goes | high_goes)).nonzero()[:, 0],
        )
        stars = ends[:, goes].where(low_goes[goes], ends[:, goes].flip(0))
        new, added, dealt = _draw(stars, gather(weights, goes), tickets[goes], generator)
        is_done = _at(is_kept, new).all(0)
        done, rest = is_done.nonzero()[:, 0], (~is_done & (added > 0)).nonzero()[:, 0]
        pairs.append(new[:, done])
        gains.append(gather(added, done))

        merged, slots = Structure.from_pairs(torch.cat([ends[:, stays], new[:, rest]], 1), size)
        weights = torch.cat([gather(weights, stays), gather(added, rest)])
        ends, weights = merged.ends, scatter_sum(weights, slots, merged.num_edges)
        tickets = torch.cat([tickets[stays], dealt[rest]])
        tickets = scatter_sum(tickets, slots, merged.num_edges).clamp_(max=samples)
    return torch.cat(pairs, 1), torch.cat(gains)


def _uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    drawn = torch.rand(len(like), generator=generator, dtype=torch.float32, device=generator.device)
    return drawn.to(like.device)


def _at(values: Tensor, ends: Tensor) -> Tensor:
    return gather(values, ends.flatten()).view(ends.shape)


def _independent(ends: Tensor, is_kept: Tensor, generator: torch.Generator) -> Tensor:
    """Mark nodes to remove, no two adjacent. Those with few edges go first, as they add fewest."""
    counts = ends.flatten().bincount(minlength=len(is_kept))
    draws = 1 + _uniform(counts, generator)
    low, high = _at((counts * draws).masked_fill_(is_kept, torch.inf), ends)
    return (~is_kept).index_fill_(0, ends[1].where(low <= high, ends[0]).long(), False)


def _draw(
    stars: Tensor, weights: Tensor, tickets: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Replace ``(centre, neighbour)`` edges by pairs of neighbours, weights and tickets."""
    # A positive float's bits sort as it does.
    keys = stars[0].long() << 32 | weights.detach().float().view(torch.int32)
    keys, order = keys.sort(stable=True)
    _, star, sizes = (keys >> 32).unique_consecutive(return_inverse=True, return_counts=True)
    weights, neighbours, last = gather(weights, order), stars[1][order], (sizes.cumsum(0) - 1)[star]
    running = (weights / gather(scatter_sum(weights, star, len(sizes)), star)).cumsum(0)
    heavier = gather(running, last) - running

    # One draw serves all the tickets of an edge, at even spacing. The heaviest edge draws nothing.
    places = torch.arange(len(order), device=order.device)
    tickets = tickets[order] * (places < last)
    source = places.repeat_interleave(tickets)
    turns = torch.arange(len(source), device=order.device) - gather(
        tickets.cumsum(0) - tickets, source
    )
    offsets = _uniform(running, generator)
    spacing = heavier / tickets.clamp(min=1)
    marks = gather(running + offsets * spacing, source) + turns * gather(spacing, source)
    target = torch.searchsorted(running.detach(), marks.detach())
    target = target.clamp_(source + 1, gather(last, source))

    keys, dealt = (source << 32 | target).unique_consecutive(return_counts=True)
    source, target = keys >> 32, keys & 0xFFFFFFFF
    pairs = _at(neighbours, torch.stack([source, target]))
    return pairs, gather(weights * spacing, source) * dealt, dealt.int()
