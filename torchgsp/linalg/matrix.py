"""A symmetric sparse matrix, and the two products that are each other's derivatives."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torchgsp import engine
from torchgsp.engine import MAX_WIDTH, Coefficient, Frame, Memo, Operator, Structure


class SymmetricMatrix:
    """Float64 ``values``, one for each slot of ``structure``, that may need gradients.

    ``memo`` keeps copies of the values in the kernels' order; only equal matrices may share one.
    """

    def __init__(self, structure: Structure, values: Tensor, memo: Memo | None = None) -> None:
        self.structure = structure
        self.values = values
        self.memo = memo or Memo()
        self.engine = engine.for_structure(structure)

    def with_equal_values(self, values: Tensor) -> "SymmetricMatrix":
        """Return the same matrix, held in the tensor that autograd handed over."""
        return SymmetricMatrix(self.structure, values, self.memo)

    def frames(
        self, columns: int, element_bytes: int = 24, diagonal: bool = False, widest: int = MAX_WIDTH
    ) -> Iterator[tuple[slice, Frame]]:
        """Split a signal's columns into blocks; they omit a zero diagonal unless asked for.

        ``element_bytes`` is the work space that the caller needs for each node and column.
        """
        own = self.structure.split(self.values)[1]
        diagonal = diagonal or self.memo.get("diagonal", lambda: bool(own.any()))
        widest = engine.block_width(self.structure, element_bytes, widest)
        return self.engine.frames(self.structure, columns, diagonal, widest)

    def affine(self, factors: Tensor, shift: float = 0.0) -> "SymmetricMatrix":
        """Return ``factor * A + shift * I``, with one factor for each graph."""
        return self.scaled(self.structure.by_node(factors), shift)

    def scaled(self, factors: Tensor, shift: float = 0.0) -> "SymmetricMatrix":
        """Like :meth:`affine`, with a factor for each node that is equal across every edge."""
        structure = self.structure
        between, own = structure.split(self.values)
        per_edge = factors if len(factors) == 1 else engine.gather(factors, structure.ends[0])
        return SymmetricMatrix(structure, torch.cat([between * per_edge, own * factors + shift]))

    def operator(
        self,
        frame: Frame,
        dtype: torch.dtype,
        a: Coefficient = 1.0,
        b: Coefficient = 0.0,
        c: Coefficient = 0.0,
        free: Tensor | None = None,
    ) -> Operator:
        """Return the engine's step with this matrix as ``A``."""
        entries = self.memo.get(
            (frame.layout, dtype), lambda: self.values.to(dtype).index_select(0, frame.layout.slots)
        )
        return self.engine(frame, entries, a, b, c, free)

    def principal(self, nodes: Tensor, edges: Tensor) -> "SymmetricMatrix":
        """Return the rows and columns ``nodes``, in that order, with only the given edges."""
        structure = self.structure
        position = torch.full((structure.num_nodes,), -1, dtype=torch.int32, device=nodes.device)
        position[nodes] = torch.arange(len(nodes), dtype=torch.int32, device=nodes.device)
        first, second = (position.index_select(0, end[edges]) for end in structure.ends)
        inside = (first.minimum(second) >= 0).nonzero()[:, 0]
        first, second, edges = first[inside], second[inside], edges[inside]
        low, by_low = first.minimum(second).sort(stable=True)
        ends = torch.stack([low, first.maximum(second)[by_low]])
        slots = torch.cat([edges[by_low], structure.num_edges + nodes])
        return SymmetricMatrix(Structure(ends, len(nodes)), engine.gather(self.values, slots))

    def window(self, start: int, stop: int) -> "SymmetricMatrix":
        """Return the rows and columns ``start:stop``, without reading any others."""
        structure = self.structure
        if stop - start == structure.num_nodes:
            return self
        low, high = structure.ends
        first, last = torch.searchsorted(low, low.new_tensor([start, stop])).tolist()
        edges = first + (high[first:last] < stop).nonzero()[:, 0]
        slots = torch.cat([edges, structure.num_edges + torch.arange(start, stop).to(edges)])
        inside = Structure(structure.ends[:, edges] - start, stop - start)
        return SymmetricMatrix(inside, engine.gather(self.values, slots))

    def __matmul__(self, x: Tensor) -> Tensor:
        """Multiply ``(N, C)`` signals, in their own precision."""
        product: Tensor = _Product.apply(self.values, x, self)
        return product


def slot_products(structure: Structure, u: Tensor, v: Tensor) -> Tensor:
    """Return the gradient of ``(u * (A @ v)).sum()`` in the slots of a symmetric ``A``."""
    products: Tensor = _SlotProducts.apply(u, v, structure)
    return products


def entries_to_slots(frame: Frame, entries: Tensor) -> Tensor:
    """Add up the two entries of each edge, in float64."""
    slots = entries.new_zeros(frame.layout.num_slots)
    # With two terms at most, even atomic additions give the same bits on every run.
    return slots.index_add_(0, frame.layout.slots, entries).double()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(values: Tensor, x: Tensor, matrix: SymmetricMatrix) -> Tensor:
        matrix = matrix.with_equal_values(values)
        result = engine.allocate(x.shape, x.dtype, x.device)
        for columns, frame in matrix.frames(x.shape[1]):
            product = frame.empty(x.dtype)
            matrix.operator(frame, x.dtype).step(frame.load(x[:, columns], x.dtype), product)
            frame.unload(product, result[:, columns])
        return result

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        values, x, ctx.matrix = inputs
        ctx.save_for_backward(values, x if values.requires_grad else None)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        values, x = ctx.saved_tensors
        matrix = ctx.matrix.with_equal_values(values)
        grad_values = slot_products(matrix.structure, grad, x) if ctx.needs_input_grad[0] else None
        return grad_values, matrix @ grad if ctx.needs_input_grad[1] else None, None


class _SlotProducts(torch.autograd.Function):
    @staticmethod
    def forward(u: Tensor, v: Tensor, structure: Structure) -> Tensor:
        kernels = engine.for_structure(structure)
        total = u.new_zeros(structure.num_edges + structure.num_nodes, dtype=torch.float64)
        widest = engine.block_width(structure, 4 * u.element_size())
        for columns, frame in kernels.frames(structure, u.shape[1], False, widest):
            left, right = (frame.load(x[:, columns], u.dtype)[None] for x in (u, v))
            entries = u.new_zeros(len(frame.layout.slots))
            kernels.add_entry_products(frame, left, right, entries)
            total += entries_to_slots(frame, entries)
        total[structure.num_edges :] = (u * v).sum(1)
        return total

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        u, v, ctx.structure = inputs
        ctx.save_for_backward(u, v)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        u, v = ctx.saved_tensors
        matrix = SymmetricMatrix(ctx.structure, grad)
        needs_u, needs_v, _ = ctx.needs_input_grad
        return matrix @ v if needs_u else None, matrix @ u if needs_v else None, None
