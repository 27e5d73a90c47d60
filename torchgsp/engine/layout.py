"""A structure's sparsity pattern in CSR form, under one node order."""

import warnings

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchgsp.engine.memo import Memo

# Blocks have a multiple of this many rows, so that narrow ones can be viewed as wide ones.
ROW_MULTIPLE = 64


def sparse_csr(row_ptr: Tensor, columns: Tensor, values: Tensor, num_columns: int) -> Tensor:
    """Wrap CSR arrays that are known to be valid."""
    shape = (len(row_ptr) - 1, num_columns)
    return torch.sparse_csr_tensor(row_ptr, columns, values, shape, check_invariants=False)


# PyTorch announces once a process that CSR is in beta: have it do so here, unheard.
with warnings.catch_warnings(action="ignore"), torch.device("cpu"):
    sparse_csr(torch.tensor([0, 1]), torch.tensor([0]), torch.ones(1), 1)


def inverse_permutation(order: Tensor) -> Tensor:
    """Return the position of each item in ``order``."""
    rank = torch.empty_like(order)
    rank[order] = torch.arange(len(order), dtype=order.dtype, device=order.device)
    return rank


class Layout:
    """Both directions of every edge and, if ``diagonal``, the whole diagonal, as CSR rows.

    Attributes:
        order: The node in each row, or ``None`` if the nodes keep their order.
        rank: The row of each node, or ``None`` likewise.
        row_ptr, columns: CSR indices, with empty rows added up to ``num_rows``.
        row_multiple: A divisor of ``num_rows``, larger on large graphs.
        slots: For each entry, its edge, or ``num_edges + node`` on the diagonal.
        scattered: Whether neighbours are typically far apart in memory.
    """

    def __init__(
        self,
        ends: Tensor,
        num_nodes: int,
        order: Tensor | None = None,
        scattered: bool = False,
        diagonal: bool = False,
    ) -> None:
        num_edges = ends.shape[1]
        self.num_nodes = num_nodes
        self.num_slots = num_edges + num_nodes
        self.row_multiple = ROW_MULTIPLE * (16 if num_nodes > 256 * ROW_MULTIPLE else 1)
        self.num_rows = -(-max(num_nodes, 1) // self.row_multiple) * self.row_multiple
        self.scattered = scattered
        self.memo = Memo()
        fits = 2 * num_edges + self.num_rows < 2**31
        index_dtype = torch.int32 if fits else torch.int64

        self.order = None if order is None else order.to(torch.int32)
        self.rank = None if self.order is None else inverse_permutation(self.order)
        nodes = torch.arange(num_nodes if diagonal else 0, dtype=torch.int32, device=ends.device)
        slots = torch.arange(num_edges + len(nodes), dtype=index_dtype, device=ends.device)
        low, high, own = (
            part if self.rank is None else self.rank.index_select(0, part)
            for part in (*ends, nodes)
        )
        rows, position = torch.cat([high, own, low]).sort(stable=True)
        self.columns = torch.cat([low, own, high]).index_select(0, position).to(index_dtype)
        self.slots = torch.cat([slots, slots[:num_edges]]).index_select(0, position)
        boundaries = torch.arange(self.num_rows + 1, dtype=rows.dtype, device=rows.device)
        self.row_ptr = torch.searchsorted(rows, boundaries, out_int32=fits)

    @property
    def longest_row(self) -> int:
        """The largest number of entries in a row."""
        return self.memo.get("longest row", lambda: int(self.row_ptr.diff().max()))

    def to_scipy(self) -> scipy.sparse.csr_array:
        """Return the pattern on the host, for SciPy's graph routines."""
        row_ptr = self.row_ptr[: self.num_nodes + 1].numpy(force=True)
        columns = self.columns.numpy(force=True)
        shape = (self.num_nodes, self.num_nodes)
        return scipy.sparse.csr_array((np.ones(len(columns)), columns, row_ptr), shape)
