"""The gradient rules for a largest eigenvalue and its vector."""

from typing import Any

import torch
from torch import Tensor

from torchgsp.engine import untraced
from torchgsp.linalg.by_graph import largest_by_graph
from torchgsp.linalg.implicit import solve
from torchgsp.linalg.lanczos import Lanczos
from torchgsp.linalg.linear_solve import System
from torchgsp.linalg.matrix import SymmetricMatrix, slot_products
from torchgsp.linalg.stopping import Stopping

# Makes the system for the vector's derivative definite, and biases it by this over the gap.
_SHIFT = 1e-9


def largest_eigenvalue(matrix: SymmetricMatrix, bounds: Tensor, enough: float = 1.0) -> Tensor:
    """Return one value for each graph; see :class:`Lanczos`, whose run the matrix keeps."""
    found = None if matrix.values.requires_grad else largest_by_graph(matrix, bounds, enough)
    if found is not None:
        return found
    run = matrix.constants.get(_lanczos, (matrix, bounds), enough)
    values: Tensor = _Value.apply(matrix.values, matrix, run)
    return values


def _lanczos(problem: tuple[SymmetricMatrix, Tensor], enough: float) -> Lanczos:
    return Lanczos(*problem, enough)


class _Value(torch.autograd.Function):
    @staticmethod
    def forward(values: Tensor, matrix: SymmetricMatrix, run: Lanczos) -> Tensor:
        return run.values.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        values, ctx.matrix, ctx.run = inputs
        ctx.save_for_backward(values)

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        structure = ctx.matrix.structure
        vector = _Vector.apply(*ctx.saved_tensors, ctx.matrix, ctx.run)
        grad = structure.total(grad)
        return (
            slot_products(structure, vector * structure.by_node(grad[:, None]), vector),
            None,
            None,
        )


class _Vector(_Value):
    @staticmethod
    def forward(values: Tensor, matrix: SymmetricMatrix, run: Lanczos) -> Tensor:
        return run.vector.clone()

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        inputs = *ctx.saved_tensors, ctx.matrix, ctx.run
        structure, value, vector = (
            ctx.matrix.structure,
            _Value.apply(*inputs),
            _Vector.apply(*inputs),
        )

        def across(x: Tensor) -> Tensor:
            projected: Tensor = x - vector * structure.by_node(structure.sum_by_graph(vector * x))
            return projected

        inverse = 1 / torch.where(value > 0, value, 1.0)
        scaled = ctx.matrix.with_equal_values(inputs[0]).affine(inverse)
        system = System(scaled, _SHIFT, torch.ones((), dtype=torch.float64, device="cpu"))
        u = solve(system, across(grad), Stopping(1e-8, 1 / _SHIFT, single=False)).x
        u = across(u) * structure.by_node(inverse[:, None])
        return slot_products(structure, u, vector), None, None
