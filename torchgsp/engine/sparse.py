"""CSR matrices in plain torch. Products repeat bit for bit, and have no gradients."""

import warnings

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchgsp.engine.indexing import index_dtype


def sparse_csr(pointers: Tensor, columns: Tensor, values: Tensor, num_columns: int) -> Tensor:
    """Wrap CSR arrays that are known to be valid."""
    shape, device = (len(pointers) - 1, num_columns), values.device
    return torch.sparse_csr_tensor(
        pointers, columns, values, shape, device=device, check_invariants=False
    )


# PyTorch announces once a process that CSR is in beta: have it do so here, unheard.
with warnings.catch_warnings(action="ignore"), torch.device("cpu"):
    sparse_csr(torch.tensor([0, 1]), torch.tensor([0]), torch.ones(1), 1)


def compressed_rows(rows: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the row pointers of entries in those rows, and the order that sorts the entries."""
    rows, order = rows.sort(stable=True)
    boundaries = torch.arange(size + 1, dtype=rows.dtype, device=rows.device)
    return torch.searchsorted(rows, boundaries).to(index_dtype(len(rows) + size)), order


def row_sums(pointers: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
    """Return the matrix times ``x``."""
    if not x.is_cpu:  # cuSPARSE does not promise to repeat.
        return embedding_bag(
            columns, x, pointers, mode="sum", per_sample_weights=values, include_last_offset=True
        )
    # In place, a product is exempt from autocast.
    sums = x.new_empty(len(pointers) - 1, x.shape[1])
    return sums.addmm_(sparse_csr(pointers, columns, values, len(x)), x, beta=0)


def entry_rows(pointers: Tensor, count: int) -> Tensor:
    """Return the row of each of the ``count`` entries."""
    entries = torch.arange(count, dtype=pointers.dtype, device=pointers.device)
    return torch.searchsorted(pointers[1:], entries, right=True, out_int32=True)


def row_products(pointers: Tensor, columns: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """Return ``u[i] . v[j]`` for each entry ``(i, j)``, in no more memory than ``u`` takes."""
    rows, size = entry_rows(pointers, len(columns)), max(len(u), 1024)
    parts = zip(rows.split(size), columns.split(size), strict=True)
    return torch.cat([(u.index_select(0, i) * v.index_select(0, j)).sum(1) for i, j in parts])
