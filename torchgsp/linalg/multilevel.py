"""A multilevel preconditioner, for systems whose smooth modes take CG thousands of iterations.

Each node joins its strongest neighbour, and the groups do the same, until every component is one.
The preconditioner adds a Jacobi step on every level. That needs no product with any coarse matrix,
and each column keeps its own alpha and its own mask.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine import Frame, Operator, Partition, Structure, gather, scatter_max, scatter_sum
from torchgsp.engine.layout import inverse_permutation
from torchgsp.engine.ordering import sort_by_length
from torchgsp.linalg.matrix import SymmetricMatrix

# Breaks ties, and the long chains that smoothly varying weights would make.
_NOISE = 0.1
# Of a group's volume, the energy that rounding can hide.
_LEAST_ENERGY = 1e-14


class _Level(NamedTuple):
    partition: Partition
    cut: Tensor  # The weight of the edges that leave each group.


class Preconditioner:
    """For ``system``, a float64 step that applies ``I - damping * matrix`` on the free rows.

    ``1 / scale`` is the matrix's smoothest mode, ``D^½ 1``.
    """

    def __init__(
        self, matrix: SymmetricMatrix, scale: Tensor, system: Operator, dtype: torch.dtype
    ) -> None:
        frame = system.frame
        weights = matrix.memo.get("unscaled weights", lambda: _weights(matrix, scale))
        self._levels = matrix.memo.get(
            (frame.layout, "levels"), lambda: _levels(matrix.structure, weights, scale, frame)
        )
        smooth = frame.load(1 / scale[:, None], torch.float64)
        smooth = smooth if system.free is None else smooth.mul_(system.free)
        system.step(smooth, image := frame.empty(torch.float64))
        leak = image.mul_(smooth).clamp_(min=0).addcmul_(smooth, smooth, value=_LEAST_ENERGY)
        self._inverse_energies = []
        for partition, cut in self._levels:
            leak = partition.sums(leak)
            energy = leak + cut[:, None]
            self._inverse_energies.append(torch.where(leak > 0, 1 / energy, 0.0).to(dtype))
        self._smooth, self._z = frame.convert(smooth, dtype), frame.empty(dtype)

    def __call__(self, r: Tensor) -> Tensor:
        """Return the preconditioned residual, in a block that the next call overwrites."""
        sums = [torch.mul(r, self._smooth, out=self._z)]
        for level in self._levels:
            sums.append(level.partition.sums(sums[-1]))
        total = None
        for k in reversed(range(len(self._levels))):
            own = sums[k + 1].mul_(self._inverse_energies[k])
            own = own if total is None else own.add_(total)
            total = self._levels[k].partition.spread(own, None if k else self._z)
        if total is None:
            return self._z.copy_(r)
        return torch.addcmul(r, total, self._smooth, out=self._z)


def _weights(matrix: SymmetricMatrix, scale: Tensor) -> Tensor:
    low, high = matrix.structure.at_ends(scale)
    return matrix.structure.split(matrix.values)[0] / low / high


def _levels(structure: Structure, weights: Tensor, scale: Tensor, frame: Frame) -> list[_Level]:
    """No group reaches into another process, so edges to there leave a group on every level."""
    layout, is_inner = frame.layout, structure.ends[1] < structure.num_nodes
    outer = scatter_sum(weights * ~is_inner, structure.ends[0], structure.num_nodes)
    volumes, outer = Frame(layout, 2, 2).load(torch.stack([scale**-2, outer], 1), torch.float64).T
    joins = is_inner & (weights > 0)
    ends, weights = structure.ends[:, joins], weights[joins]
    ends = ends if layout.rank is None else layout.rank[ends]
    generator, levels = torch.Generator(frame.device).manual_seed(0), []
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
        levels.append(_Level(Partition(groups, size), merged.sum_at_ends(weights) + outer))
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
