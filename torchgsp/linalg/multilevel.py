"""A multilevel preconditioner, for systems whose smooth modes take CG thousands of iterations.

Each node joins its strongest neighbour, and the groups do the same, until every component is one.
The preconditioner adds a Jacobi step on every level. That needs no product with any coarse matrix,
and each column keeps its own alpha and its own mask.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine import Operator, Structure, gather, scatter_max, scatter_sum, step_scalars
from torchgsp.engine.indexing import inverse_permutation
from torchgsp.engine.ordering import sort_by_length
from torchgsp.engine.sparse import compressed_rows, row_sums
from torchgsp.linalg.matrix import SymmetricMatrix

# Breaks ties, and the long chains that smoothly varying weights would make.
_NOISE = 0.1
# Of a group's volume, the energy that rounding can hide.
_LEAST_ENERGY = 1e-14


class _Level(NamedTuple):
    groups: Tensor  # The group of each row of the level below.
    pointers: Tensor
    members: Tensor
    cut: Tensor  # The weight of the edges that leave each group.

    def sums(self, rows: Tensor) -> Tensor:
        return row_sums(self.pointers, self.members, rows.new_ones(len(rows)), rows)


class Preconditioner:
    """For ``I - operator``, given in float64. ``1 / scale`` is the matrix's smoothest mode."""

    def __init__(
        self, matrix: SymmetricMatrix, scale: Tensor, operator: Operator, dtype: torch.dtype
    ) -> None:
        engine = matrix.structure.engine
        self._levels = matrix.constants.get(_levels, (matrix, scale))
        smooth, leak = engine.empty(2, operator.damping.shape[1], torch.float64)
        smooth.copy_(engine.by_row(1 / scale))
        smooth = smooth if operator.free is None else smooth.mul_(operator.free)
        engine.recur(operator, (leak, smooth, leak), step_scalars(-1, 1, 0, 1, scale.device))
        leak.mul_(smooth).clamp_(min=0).addcmul_(smooth, smooth, value=_LEAST_ENERGY)
        self._inverse_energies = []
        for level in self._levels:
            leak = level.sums(leak)
            energy = leak + level.cut[:, None]
            self._inverse_energies.append(torch.where(leak > 0, 1 / energy, 0.0).to(dtype))
        self._smooth, self._z = smooth.to(dtype), engine.empty(1, smooth.shape[1], dtype)[0]

    def __call__(self, r: Tensor) -> Tensor:
        """Return the preconditioned residual, in a block that the next call overwrites."""
        sums = [torch.mul(r, self._smooth, out=self._z)]
        for level in self._levels:
            sums.append(level.sums(sums[-1]))
        total = r.new_zeros(())
        for level, inverse in zip(self._levels[::-1], self._inverse_energies[::-1], strict=True):
            # A CPU gathers the elements of a vector much faster than rows of one element.
            own = torch.addcmul(total, sums.pop(), inverse).squeeze(1)
            total = own.index_select(0, level.groups).view(-1, r.shape[1])
        return torch.addcmul(r, total, self._smooth, out=self._z)


def _levels(system: tuple[SymmetricMatrix, Tensor]) -> list[_Level]:
    """No group reaches beyond a shard, so edges that do leave a group on every level."""
    (matrix, scale), structure = system, system[0].structure
    engine, is_inner = structure.engine, structure.ends[1] < structure.num_nodes
    weights = structure.split(matrix.values)[0] / torch.mul(*structure.at_ends(scale))
    outer = scatter_sum(weights * ~is_inner, structure.ends[0], structure.num_nodes)
    volumes, outer = (engine.by_row(values)[:, 0] for values in (scale**-2, outer))
    joins = is_inner & (weights > 0)
    ends, weights = engine.rank[structure.ends[:, joins]], weights[joins]
    generator, levels = torch.Generator(scale.device).manual_seed(0), []
    while len(weights):
        groups, size = _join_strongest(ends.long(), weights, volumes, generator)
        if size == len(volumes):
            break
        merged, slots = Structure.from_pairs(groups[ends], size)
        weights = merged.split(scatter_sum(weights, slots, merged.num_edges + size))[0]
        ends, (volumes, outer) = (
            merged.ends,
            (scatter_sum(x, groups, size) for x in (volumes, outer)),
        )
        pointers, members = compressed_rows(groups, size)
        levels.append(
            _Level(groups.int(), pointers, members.int(), merged.sum_at_ends(weights) + outer)
        )
    return levels


def _join_strongest(
    ends: Tensor, weights: Tensor, volumes: Tensor, generator: torch.Generator
) -> tuple[Tensor, int]:
    """Return each node's group, and their number."""
    (low, high), size = ends, len(volumes)
    strengths = weights / gather(volumes, low) + weights / gather(volumes, high)
    strengths *= torch.empty_like(strengths).uniform_(1, 1 + _NOISE, generator=generator)
    best = scatter_max(strengths, low, size).maximum(scatter_max(strengths, high, size))
    # Each node points along its best edge. Where two point at each other, the lower is a root.
    parents = torch.arange(size, device=low.device)
    points_down = strengths == gather(best, high)
    points_up = (strengths == gather(best, low)) & ~points_down
    for chosen, source, target in (points_up, low, high), (points_down, high, low):
        parents.scatter_reduce_(0, source[chosen], target[chosen], "amin", include_self=False)
    # The count is bounded, because exact ties could close a cycle.
    for _ in range(size.bit_length()):
        parents, previous = gather(parents, parents), parents
        if parents.equal(previous):
            break
    _, groups, sizes = parents.unique(return_inverse=True, return_counts=True)
    # Runs of equally large groups let a processor predict the loops that add them up.
    return gather(inverse_permutation(sort_by_length(None, sizes, 256)), groups), len(sizes)
