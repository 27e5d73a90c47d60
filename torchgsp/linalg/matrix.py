"""A symmetric sparse matrix, and the two products that are each other's derivatives."""

from typing import Any

import torch
from torch import Tensor

from torchgsp.engine import Constants, Operator, Structure, allocate, gather, step_scalars
from torchgsp.engine.transforms import untraced


class SymmetricMatrix:
    """Float64 ``values``, one for each slot of ``structure``, that may need gradients.

    ``constants`` keeps what follows from the values; only equal matrices may share them.
    """

    def __init__(
        self, structure: Structure, values: Tensor, constants: Constants | None = None
    ) -> None:
        self.structure, self.values, self.constants = structure, values, constants or Constants()

    def with_equal_values(self, values: Tensor) -> "SymmetricMatrix":
        """Return the same matrix, held in the tensor that autograd handed over."""
        return SymmetricMatrix(self.structure, values, self.constants)

    def affine(self, factors: Tensor, shift: float = 0.0) -> "SymmetricMatrix":
        """Return ``factor * A + shift * I``, with one factor for each graph."""
        return self.scaled(self.structure.by_node(factors), shift)

    def scaled(self, factors: Tensor, shift: float = 0.0) -> "SymmetricMatrix":
        """Like :meth:`affine`, with a factor for each node that is equal across every edge."""
        structure = self.structure
        between, own = structure.split(self.values)
        per_edge = factors if len(factors) == 1 else gather(factors, structure.ends[0])
        return SymmetricMatrix(structure, torch.cat([between * per_edge, own * factors + shift]))

    def entries(self, dtype: torch.dtype) -> Tensor:
        """Return the values in the order of the engine's kernels."""
        return self.constants.get(_entries, self, dtype)

    def operator(self, width: int, dtype: torch.dtype) -> Operator:
        """Return the plain product with this matrix."""
        entries = self.entries(dtype)
        return Operator(entries, entries.new_ones(1, width))

    def __matmul__(self, x: Tensor) -> Tensor:
        """Multiply ``(N, C)`` signals, in their own precision."""
        product: Tensor = _Product.apply(self.values, x, self)
        return product


def _entries(matrix: SymmetricMatrix, dtype: torch.dtype) -> Tensor:
    return matrix.structure.engine.entries(matrix.values, dtype)


def slot_products(structure: Structure, u: Tensor, v: Tensor) -> Tensor:
    """Return the gradient of ``(u * (A @ v)).sum()`` in the slots of a symmetric ``A``."""
    products: Tensor = _SlotProducts.apply(u, v, structure)
    return products


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, x: Tensor, matrix: SymmetricMatrix) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(values, x if values.requires_grad else None)
        matrix, engine = matrix.with_equal_values(values), matrix.structure.engine
        result, scalars = allocate(x.shape, x.dtype, x.device), step_scalars(1, 0, 0, 1, x.device)
        for columns, width in engine.split(x.shape[1], 2 * x.element_size()):
            block, product = engine.empty(2, width, x.dtype)
            terms = product, engine.load(x, columns, block), product
            engine.recur(matrix.operator(width, x.dtype), terms, scalars)
            engine.unload(product, result, columns)
        return result

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        values, x = ctx.saved_tensors
        matrix = ctx.matrix.with_equal_values(values)
        grad_values = slot_products(matrix.structure, grad, x) if ctx.needs_input_grad[0] else None
        return grad_values, matrix @ grad if ctx.needs_input_grad[1] else None, None


class _SlotProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, v: Tensor, structure: Structure) -> Tensor:
        ctx.structure, engine = structure, structure.engine
        ctx.save_for_backward(u, v)
        entries = u.new_zeros(len(engine.slots))
        for columns, width in engine.split(u.shape[1], 2 * u.element_size()):
            left, right = engine.empty(2, width, u.dtype)
            blocks = [engine.load(u, columns, left)], [engine.load(v, columns, right)]
            engine.add_entry_products(*blocks, entries)
        return engine.sum_entries(entries)

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        u, v = ctx.saved_tensors
        matrix = SymmetricMatrix(ctx.structure, grad)
        needs_u, needs_v, _ = ctx.needs_input_grad
        return matrix @ v if needs_u else None, matrix @ u if needs_v else None, None
