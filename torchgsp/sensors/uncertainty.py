"""The variance of each filled cell, from a few draws of the error.

A few draws say little about one cell. So each cell's variance is that of its gap alone, which is
known, times a ratio that is mostly estimated from all the cells in a like situation.
"""

import torch
from torch import Tensor

from torchgsp.engine import Partition, gather
from torchgsp.sensors.field import Field
from torchgsp.sensors.gaps import Conditional

# A pooled estimate counts as this many draws of the cell itself, or readings of the station.
_POOLED_DRAWS = 16
_POOLED_READINGS = 32


def gap_variance(
    conditional: Conditional, is_missing: Tensor, squares: Tensor, draws: int
) -> Tensor:
    """Return a vector, given each missing cell's mean squared error in that many draws."""
    lone = conditional.lone_variance()
    kinds, situation = _situations(conditional, is_missing).unique(return_inverse=True)
    groups = Partition(situation, len(kinds))
    sums = groups.sums(torch.stack([squares, lone], 1).double())
    pooled = lone * groups.spread(sums[:, 0] / sums[:, 1]).to(lone.dtype)
    return pooled.lerp(squares, draws / (draws + _POOLED_DRAWS))


def _situations(conditional: Conditional, is_missing: Tensor) -> Tensor:
    """Number each cell by how far it is from a reading, and by how much is missing around it."""
    gaps, space = conditional.gaps, conditional.field.space
    missing, steps = is_missing.to(space.patterns.dtype), is_missing.shape[-1]
    degree = space.laplacian.degree.to(missing.dtype)
    known_around = gaps.take(space.laplacian(missing)) / gather(degree, gaps.stations)
    step = gaps.cells % steps
    known_now = gather(1 - missing.mean((0, 1)), step)

    before, after = gaps.offsets + 1, gaps.lengths - gaps.offsets
    before, after = (
        before.where(before <= step, 2 * steps),
        after.where(step + after < steps, 2 * steps),
    )
    features = [
        (3 * known_around.nan_to_num(0) - 1e-3).ceil(),
        (known_now * 2 - 1e-6).ceil(),
        before.minimum(after).log2(),
        before.maximum(after).log2() / 2,
    ]
    return torch.stack([f.clamp(0, 31).int() << 5 * k for k, f in enumerate(features)]).sum(0)


def station_factors(field: Field, drawn: Tensor, is_missing: Tensor) -> Tensor:
    """Return how much harder each station is to predict than the field expects, ``(N, 1, 1)``."""
    squares = field(drawn).square_().mean(1, keepdim=True).masked_fill_(is_missing, 0)
    counts = (~is_missing).sum((1, 2))
    # The variance of Q x is Q's diagonal.
    sums = squares.sum((1, 2)) / (field.stiffness() * field.spectrum().mean())
    return ((sums + _POOLED_READINGS) / (counts + _POOLED_READINGS)).to(drawn.dtype)[:, None, None]
