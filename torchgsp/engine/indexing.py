"""Differentiable row gathers and reductions that give the same bits on every run.

PyTorch's ``index_add`` is repeatable on a CPU only, and its accumulating ``index_put`` on CUDA
only. Each is also the backward of one kind of gather.
"""

import torch
from torch import Tensor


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
