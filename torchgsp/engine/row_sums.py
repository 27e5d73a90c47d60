"""Rectangular sparse products, for loops in which ``indexing`` would be the whole cost."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from torchgsp.engine.layout import sparse_csr


class RowSums:
    """A CSR matrix, of ones unless it has ``values``. Products repeat, and have no gradients."""

    def __init__(self, row_ptr: Tensor, columns: Tensor, values: Tensor | None = None) -> None:
        self._row_ptr, self._columns, self._values = row_ptr, columns, values
        self._matrices: dict[torch.dtype, Tensor] = {}

    def __matmul__(self, x: Tensor) -> Tensor:
        row_ptr, columns, values = self._row_ptr, self._columns, self._values
        if not x.is_cpu:
            # cuSPARSE does not promise to repeat.
            return embedding_bag(
                columns, x, row_ptr, mode="sum", per_sample_weights=values, include_last_offset=True
            )
        if x.dtype not in self._matrices:
            values = x.new_ones(len(columns)) if values is None else values
            self._matrices[x.dtype] = sparse_csr(row_ptr, columns, values, len(x))
        sums = x.new_empty(len(row_ptr) - 1, x.shape[1])
        if x.shape[1] > 1:
            return sums.addmm_(self._matrices[x.dtype], x, beta=0)
        sums[:, 0].addmv_(self._matrices[x.dtype], x[:, 0], beta=0)
        return sums


def row_pointers(lengths: Tensor) -> Tensor:
    """Return the int32 ``row_ptr`` of rows of those lengths."""
    return pad(lengths.cumsum(0), (1, 0)).int()


class Partition:
    """Row ``k`` is in group ``groups[k]``."""

    def __init__(self, groups: Tensor, size: int) -> None:
        self._groups = groups.int()
        members = self._groups.argsort(stable=True).int()
        self._matrix = RowSums(row_pointers(groups.bincount(minlength=size)), members)

    def sums(self, rows: Tensor) -> Tensor:
        """Add up ``(rows, C)`` into ``(groups, C)``."""
        return self._matrix @ rows

    def spread(self, per_group: Tensor, out: Tensor | None = None) -> Tensor:
        """Give each row its group's values."""
        out = per_group.new_empty(len(self._groups), per_group.shape[1]) if out is None else out
        torch.index_select(per_group.squeeze(1), 0, self._groups, out=out.squeeze(1))
        return out
