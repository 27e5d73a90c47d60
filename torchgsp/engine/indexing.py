"""Differentiable row gathers and reductions that give the same bits on every run.

PyTorch's ``index_add`` is repeatable on a CPU only, and its accumulating ``index_put`` on CUDA
only. Each is also the backward of one kind of gather.
"""

import torch
from torch import Tensor

_RUN = 2048


def gather(source: Tensor, index: Tensor) -> Tensor:
    """Return ``source[index]``."""
    return source.index_select(0, index) if source.is_cpu else source[index]


def scatter_sum(source: Tensor, index: Tensor, size: int) -> Tensor:
    """Add row ``k`` of ``source`` into row ``index[k]`` of ``size`` zero rows."""
    total = source.new_zeros((size, *source.shape[1:]))
    if source.is_cpu:
        return total.index_add_(0, index, source)
    return total.index_put_((index,), source, accumulate=True)


def scatter_max(source: Tensor, index: Tensor, size: int) -> Tensor:
    """Like :func:`scatter_sum`, with the maximum of non-negative rows."""
    spread = index.to(torch.int64).view(-1, *[1] * (source.ndim - 1)).expand_as(source)
    return source.new_zeros((size, *source.shape[1:])).scatter_reduce_(0, spread, source, "amax")


def inverse_permutation(order: Tensor) -> Tensor:
    """Return the position of each item in ``order``."""
    positions = torch.arange(len(order), dtype=order.dtype, device=order.device)
    return torch.empty_like(order).scatter_(0, order.long(), positions)


def index_dtype(limit: int) -> torch.dtype:
    """Return the narrowest type for indices up to ``limit``."""
    return torch.int32 if limit < 2**31 else torch.int64


class Partition:
    """Row ``k`` is in group ``groups[k]``, of ``size`` groups, which may be large.

    CUDA adds all rows of one index in one warp. So there, rows are first added up in short runs.
    """

    def __init__(self, groups: Tensor, size: int) -> None:
        self._stages = [(groups, size)]
        if not groups.is_cpu and len(groups) > _RUN:
            ordered, order = groups.long().sort(stable=True)
            runs = ordered + torch.arange(len(groups), device=groups.device) // _RUN
            count = size + len(groups) // _RUN
            # The runs that hold nothing are dealt out evenly.
            owners = (torch.arange(count, device=groups.device) % size).scatter_(0, runs, ordered)
            self._stages = [
                (torch.empty_like(runs).scatter_(0, order, runs), count),
                (owners, size),
            ]

    def sums(self, rows: Tensor) -> Tensor:
        """Add up ``(rows, ...)`` into ``(groups, ...)``."""
        for index, size in self._stages:
            rows = scatter_sum(rows, index, size)
        return rows

    def spread(self, per_group: Tensor) -> Tensor:
        """Give each row its group's values."""
        for index, _ in reversed(self._stages):
            per_group = gather(per_group, index)
        return per_group
