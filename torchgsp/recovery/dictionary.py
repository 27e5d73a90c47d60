"""The labelled rows of the wavelet synthesis, from ``(N, C, J + 1)`` to ``(N, C)``."""

import torch
from torch import Tensor

from torchgsp.linalg import SymmetricMatrix, analyse, synthesise
from torchgsp.recovery.problems import Problems
from torchgsp.recovery.splitting import LinearOperator

_LARGEST_DENSE_BYTES = 1 << 29
# A sparse product's fixed cost, and its cost for each entry, in dense multiplications.
_LAUNCH_COST = 100_000
_ENTRY_COST = 4
_TYPICAL_PRODUCTS = 100


def masked(matrix: SymmetricMatrix, bank: Tensor, mask: Tensor) -> LinearOperator:
    """Return the operator as Chebyshev recurrences, with their gradients."""
    return LinearOperator(
        lambda a: synthesise(matrix, bank, a) * mask,
        lambda nu: analyse(matrix, bank, nu * mask),
        problems=Problems(matrix.structure),
    )


@torch.no_grad()
def constant(matrix: SymmetricMatrix, bank: Tensor, mask: Tensor, like: Tensor) -> LinearOperator:
    """Return it without gradients and, if few nodes have labels, as one thin dense matrix."""
    matrix, bank = matrix.with_equal_values(matrix.values.detach()), bank.detach()
    if not matrix.structure.is_whole:
        return masked(matrix, bank, mask)
    (size, columns), (terms, filters) = like.shape, bank.shape[1:]
    nodes = mask.any(1).nonzero()[:, 0]
    entries, sparse_entries = len(nodes) * size * filters, 2 * len(matrix.values)
    one_column = terms * _ENTRY_COST * sparse_entries
    # A product with one column waits on memory, and eight more cost about as much again.
    sparse_cost = terms * _LAUNCH_COST + one_column * (1 + columns / 8)
    dense_cost = entries * (1 + columns / 8) + one_column * len(nodes) / 8 / _TYPICAL_PRODUCTS
    if entries * like.element_size() > _LARGEST_DENSE_BYTES or dense_cost > sparse_cost:
        return masked(matrix, bank, mask)

    impulses = (torch.arange(size, device=nodes.device)[:, None] == nodes).to(like.dtype)
    atoms, rows = analyse(matrix, bank, impulses).transpose(0, 1).flatten(1), mask[nodes]

    def forward(a: Tensor) -> Tensor:
        labelled = (a.transpose(0, 1).flatten(1) @ atoms.T).T * rows
        return like.new_zeros(like.shape).index_copy_(0, nodes, labelled)

    def adjoint(nu: Tensor) -> Tensor:
        return ((nu[nodes] * rows).T @ atoms).view(columns, size, filters).transpose(0, 1)

    return LinearOperator(forward, adjoint, problems=Problems(matrix.structure))
