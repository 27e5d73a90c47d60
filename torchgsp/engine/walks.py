"""Random steps along weighted arrows in constant time, by Walker's alias method.

A step takes 62 random bits. The upper 32 choose one of the node's slots uniformly, and the lower
30, against the slot's threshold, one of its two targets. Every engine turns the same bits into the
same walk.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine.indexing import scatter_max, scatter_sum

COIN_BITS = 30
RANDOM_LIMIT = 1 << (32 + COIN_BITS)
_UNIT = 1 << COIN_BITS


class AliasTable(NamedTuple):
    """Node ``i`` has ``counts[i]`` slots from ``starts[i]``; a slot has two ``targets``."""

    starts: Tensor
    counts: Tensor
    thresholds: Tensor
    targets: Tensor


def alias_table(rows: Tensor, columns: Tensor, weights: Tensor, size: int) -> AliasTable:
    """Build the table from positive weights, sorted by row, with at least one in every row.

    Masses are integers, so that in each row the light slots lack exactly what the heavy ones have
    to spare. One running sum over all rows then pairs them, with no loop.
    """
    counts, slots = rows.bincount(minlength=size), torch.arange(len(rows), device=rows.device)
    weights = weights / scatter_max(weights, rows, size)[rows]
    masses = (weights * (_UNIT * counts / scatter_sum(weights, rows, size))[rows]).long()
    heaviest = scatter_max(slots * (weights == 1), rows, size)
    masses[heaviest] += _UNIT * counts - scatter_sum(masses, rows, size)

    light, heavy = slots[masses < _UNIT], slots[masses > _UNIT]
    lacks = _UNIT - masses[light]
    lacked, spared = lacks.cumsum(0), (masses[heavy] - _UNIT).cumsum(0)
    aliases = slots.clone()
    aliases[light] = heavy[torch.searchsorted(spared, lacked - lacks, right=True)]
    # A heavy slot may give more than it has to spare; the next heavy one makes that up.
    masses[heavy] = _UNIT - (lacked[torch.searchsorted(lacked, spared)] - spared)
    aliases[heavy] = heavy.roll(-1)
    targets = torch.stack([columns, columns[aliases]], 1).flatten()
    return AliasTable(counts.cumsum(0) - counts, counts.int(), masses.int(), targets.int())


def walk_together(table: AliasTable, nodes: Tensor, bits: Tensor) -> Tensor:
    """Return the ``(steps, walks)`` nodes that follow ``nodes``, all walks one step at a time."""
    visited = torch.empty_like(bits, dtype=torch.int32)
    for step, out in zip(bits, visited, strict=True):
        slots = (
            (step >> COIN_BITS).mul_(table.counts.index_select(0, nodes)).bitwise_right_shift_(32)
        )
        slots += table.starts.index_select(0, nodes)
        is_alias = (step & _UNIT - 1) >= table.thresholds.index_select(0, slots)
        nodes = torch.index_select(table.targets, 0, slots.add_(slots).add_(is_alias), out=out)
    return visited
