"""Sums over fixed groups of rows, for loops in which ``indexing`` would be the whole cost."""

import torch
from torch import Tensor

from torchgsp.engine.layout import sparse_csr


class Partition:
    """Row ``k`` is in group ``groups[k]``. Results repeat bit for bit, and have no gradients."""

    def __init__(self, groups: Tensor, size: int) -> None:
        self._groups = groups.int()
        self._members = self._groups.argsort(stable=True).int()
        self._offsets = torch.nn.functional.pad(
            groups.bincount(minlength=size).cumsum(0), (1, 0)
        ).int()
        self._matrices: dict[torch.dtype, Tensor] = {}

    def sums(self, rows: Tensor) -> Tensor:
        """Add up ``(rows, C)`` into ``(groups, C)``."""
        if not rows.is_cpu:
            # cuSPARSE does not promise to repeat.
            return torch.nn.functional.embedding_bag(
                self._members, rows, self._offsets, mode="sum", include_last_offset=True
            )
        if rows.dtype not in self._matrices:
            ones = rows.new_ones(len(rows))
            self._matrices[rows.dtype] = sparse_csr(self._offsets, self._members, ones, len(rows))
        matrix = self._matrices[rows.dtype]
        sums = rows.new_empty(len(matrix), rows.shape[1])
        if rows.shape[1] == 1:
            sums[:, 0].addmv_(matrix, rows[:, 0], beta=0)
            return sums
        return sums.addmm_(matrix, rows, beta=0)

    def spread(self, per_group: Tensor, out: Tensor | None = None) -> Tensor:
        """Give each row its group's values."""
        out = per_group.new_empty(len(self._groups), per_group.shape[1]) if out is None else out
        torch.index_select(per_group.squeeze(1), 0, self._groups, out=out.squeeze(1))
        return out
