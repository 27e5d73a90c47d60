"""The engine in plain torch: the fast one on a CPU, and the reference on any device.

Torch cannot fuse operations, so on a CPU each pass runs over a stripe of rows at a time, and the
next operation finds the stripe still in cache.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine.base import Coefficient, Operator
from torchgsp.engine.frame import Frame
from torchgsp.engine.layout import ROW_MULTIPLE, Layout, sparse_csr
from torchgsp.engine.memory import allocate
from torchgsp.engine.structure import Structure

_STRIPE_BYTES_PER_THREAD = 4 << 20
# Below this, reordering gained under 1.2x and cost as much as 50 products.
_REORDER_FROM = 50_000
# Runs of equally long rows let the processor predict the inner loop: 2x for one column. They
# also defeat its prefetching, which costs more once wide blocks no longer fit in cache.
_SORT_WINDOW = 256
_SORT_FROM = 4096
_CACHED_ELEMENTS = 1_500_000
_BAG_WIDTH = 24


class _Stripe(NamedTuple):
    row_ptr: Tensor
    columns: Tensor
    values: Tensor
    matrix: Tensor


class _Views(NamedTuple):
    block: Tensor  # Held, so that its id is not reused.
    whole: Tensor
    stripes: tuple[Tensor, ...]
    folded: tuple[Tensor, ...]


_Term = tuple[Coefficient, _Views]


class TorchOperator(Operator):
    """See :class:`Operator`."""

    iterations_between_checks = 1
    launch_cost = 2.5e5

    @classmethod
    def frame_for(cls, structure: Structure, columns: int, diagonal: bool) -> Frame:
        num_nodes = structure.num_nodes
        _, scattered = structure.locality(_REORDER_FROM)
        streams = columns > 4 and num_nodes * columns > _CACHED_ELEMENTS and not scattered
        window = 0 if streams or num_nodes < _SORT_FROM else _SORT_WINDOW
        return Frame(structure.layout(_REORDER_FROM, window, diagonal), columns, columns)

    def _prepare(self, a: Coefficient, b: Coefficient, c: Coefficient) -> None:
        frame, layout = self.frame, self.frame.layout
        self._stripe_rows = layout.num_rows
        if self.values.is_cpu:
            size = _STRIPE_BYTES_PER_THREAD * torch.get_num_threads() // self.dtype.itemsize
            multiples = max(1, size // (frame.width * ROW_MULTIPLE))
            # A power of two, so that few sets of stripes are ever cached.
            self._stripe_rows = min(layout.num_rows, ROW_MULTIPLE << multiples.bit_length() - 1)
        self._stripes = []
        for row_ptr, entries in _stripe_indices(layout, self._stripe_rows):
            parts = row_ptr, layout.columns[entries], self.values[entries]
            self._stripes.append(_Stripe(*parts, sparse_csr(*parts, layout.num_rows)))

        # embedding_bag has wider vectors than the sparse product, and prefetches the rows that it
        # gathers: up to 4x faster when they are wide, and up to 2x slower when they are not.
        misses_cache = layout.scattered and layout.num_rows * frame.width > _CACHED_ELEMENTS
        self._prefetch = (
            self.values.is_cpu
            and self.dtype == torch.float32
            and frame.width >= (8 if misses_cache else _BAG_WIDTH)
        )
        self._a, self._b, self._c = (
            self.frame.spread(k.to(self.dtype)) if isinstance(k, Tensor) else k for k in (a, b, c)
        )
        self._views: dict[int, _Views] = {}
        self._products = frame.folded(self.values.new_empty(self._stripe_rows, frame.width))

    def _view(self, block: Tensor) -> _Views:
        views = self._views.get(id(block))
        if views is None:
            whole = block[:, 0] if self.frame.width == 1 else block
            stripes = whole.split_with_sizes([len(s.row_ptr) - 1 for s in self._stripes])
            folded = stripes if whole.ndim == 1 else tuple(map(self.frame.folded, stripes))
            views = self._views[id(block)] = _Views(block, whole, stripes, folded)
        return views

    def _step_stripe(self, k: int, x: _Views, out: _Views, terms: list[_Term]) -> None:
        stripe, target, a = self._stripes[k], out.folded[k], self._a
        (factor, first), *others = terms
        if self._prefetch or isinstance(a, Tensor):
            _add_scaled(torch.mul(first.folded[k], factor, out=target), self._product(k, x), a)
        elif first is out and not isinstance(factor, Tensor):
            _add_product(out.stripes[k], factor, stripe.matrix, x.whole, a)
        else:
            torch.mul(first.folded[k], factor, out=target)
            _add_product(out.stripes[k], 1.0, stripe.matrix, x.whole, a)
        for factor, term in others:
            _add_scaled(target, term.folded[k], factor)
        if self.free is not None:
            target.mul_(self._view(self.free).folded[k])

    def _product(self, k: int, x: _Views) -> Tensor:
        stripe = self._stripes[k]
        if self._prefetch:
            product, *_ = torch.embedding_bag(
                x.block, stripe.columns, stripe.row_ptr, False, 0, False, stripe.values, True
            )
        else:
            product = _add_product(torch.empty_like(x.stripes[k]), 0.0, stripe.matrix, x.whole, 1.0)
        return product.view_as(x.folded[k])

    def _accumulate(self, total: Tensor | None, x: Tensor, y: Tensor) -> Tensor:
        """Add one folded stripe to a dot product that :meth:`_finish` completes."""
        if x.ndim == 1:
            return x.dot(y) if total is None else total.add_(x.dot(y))
        if total is None:
            return torch.mul(x, y, out=self._products)
        (total if len(x) == len(total) else total[: len(x)]).addcmul_(x, y)
        return total

    def _finish(self, total: Tensor | None) -> Tensor:
        assert total is not None
        if total.ndim == 0:
            return total.unsqueeze_(0)
        return self.frame.column_sums(total)

    def step(
        self,
        x: Tensor,
        out: Tensor,
        z: Tensor | None = None,
        w: Tensor | None = None,
        gain: float = 1.0,
    ) -> None:
        source, target = self._view(x), self._view(out)
        # The term in `z` comes first, because `out` may be `z`.
        terms = [] if z is None else [(self._c, self._view(z))]
        if w is not None:
            terms.append((gain, self._view(w)))
        if not terms or isinstance(self._b, Tensor) or self._b != 0:
            terms.append((self._b, source))
        for k in range(len(self._stripes)):
            self._step_stripe(k, source, target, terms)

    def step_and_dot(self, x: Tensor, out: Tensor) -> Tensor:
        source, target, total = self._view(x), self._view(out), None
        for k in range(len(self._stripes)):
            self._step_stripe(k, source, target, [(self._b, source)])
            total = self._accumulate(total, source.folded[k], target.folded[k])
        return self._finish(total)

    def dot(self, x: Tensor, y: Tensor) -> Tensor:
        total = None
        for left, right in zip(self._view(x).folded, self._view(y).folded, strict=True):
            total = self._accumulate(total, left, right)
        return self._finish(total)

    def move_residual(self, r: Tensor, q: Tensor, rr: Tensor, pq: Tensor) -> Tensor:
        self._rr = torch.threshold(rr, self.frozen_below, 0.0)
        self._length, total = self.frame.spread(self._rr.div(pq).nan_to_num_(0.0, 0.0, 0.0)), None
        for residual, image in zip(self._view(r).folded, self._view(q).folded, strict=True):
            residual.addcmul_(image, self._length, value=-1)
            total = self._accumulate(total, residual, residual)
        return self._finish(total)

    def move_solution(
        self, x: Tensor, p: Tensor, z: Tensor, rr: Tensor, pq: Tensor, new_rr: Tensor
    ) -> None:
        kept = self.frame.spread(new_rr.div(self._rr).nan_to_num_(0.0, 0.0, 0.0))
        stripes = (self._view(block).folded for block in (x, p, z))
        for solution, direction, residual in zip(*stripes, strict=True):
            solution.addcmul_(direction, self._length)
            torch.addcmul(residual, direction, kept, out=direction)

    @staticmethod
    def add_entry_products(frame: Frame, u: Tensor, v: Tensor, total: Tensor) -> None:
        layout = frame.layout
        width = len(u) * frame.width
        if frame.width < 16 and width > 1:
            # One wide product costs far less than many narrow ones, and a CPU's is up to 8x
            # slower unless the width is a multiple of its vectors'.
            u, v = (_side_by_side(stack, -(-width // 8) * 8) for stack in (u, v))
        sums = sparse_csr(layout.row_ptr, layout.columns, total, layout.num_rows)
        for left, right in zip(u, v, strict=True):
            torch.sparse.sampled_addmm(sums, left, right.T, out=sums)
        total.copy_(sums.values())


def _side_by_side(stack: Tensor, width: int) -> Tensor:
    """Return a stack of blocks as a stack of one, padded with zeros."""
    depth, rows, own = stack.shape
    wide = allocate((1, rows, width), stack.dtype, stack.device)
    wide[0, :, depth * own :] = 0
    wide[0, :, : depth * own].unflatten(1, (depth, own)).copy_(stack.transpose(0, 1))
    return wide


def _add_product(target: Tensor, keep: float, matrix: Tensor, x: Tensor, factor: float) -> Tensor:
    # In place, these are also exempt from autocast.
    return (target.addmv_ if x.ndim == 1 else target.addmm_)(matrix, x, beta=keep, alpha=factor)


def _add_scaled(target: Tensor, term: Tensor, factor: Coefficient) -> None:
    if isinstance(factor, Tensor):
        target.addcmul_(term, factor)
    else:
        target.add_(term, alpha=factor)


def _stripe_indices(layout: Layout, stripe_rows: int) -> list[tuple[Tensor, slice]]:
    def split() -> list[tuple[Tensor, slice]]:
        starts = range(0, layout.num_rows, stripe_rows)
        pointers = [layout.row_ptr[start : start + stripe_rows + 1] for start in starts]
        return [(ptr - ptr[0], slice(int(ptr[0]), int(ptr[-1]))) for ptr in pointers]

    return layout.memo.get(("stripes", stripe_rows), split)
