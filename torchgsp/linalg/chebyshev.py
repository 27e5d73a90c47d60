"""Chebyshev recurrences on one block, with no gradient code.

A bank of polynomials ``p_j = sum_k c[k, j] T_k`` acts through the form
``sum_j g_j . p_j(A) x``. Its gradient in ``g`` is the analysis of ``x``, and that in ``x`` the
synthesis of ``g``. The two sweeps here give those, and the gradients in ``c`` and ``A``.

Given a direction ``E``, they run on ``A + εE`` with ``ε² = 0``. Each term is then a pair of
blocks, and every result is its derivative along ``E``.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchgsp.engine import Frame, allocate, scatter_sum
from torchgsp.linalg.matrix import SymmetricMatrix
from torchgsp.linalg.meter import Meter
from torchgsp.monitor import Task

# Adding every term to every output would move more bytes than the sparse product does, so terms
# are kept, and combined by a matrix product. Sixteen were 10% faster than eight on a CPU.
KEPT_TERMS = 16

_Term = tuple[Tensor, ...]


class Bank:
    """Coefficients ``(graphs or 1, order + 1, J)``, and their products with kept terms."""

    def __init__(self, coefficients: Tensor, matrix: SymmetricMatrix, frame: Frame) -> None:
        self.coefficients = coefficients
        self._graph = Meter(matrix.structure, frame).graph if len(coefficients) > 1 else None
        self._frame = frame
        # Outputs are (pieces, J, piece): with the short axis last, BLAS is 3x slower.
        rows = frame.layout.row_multiple if self._graph is None else 1
        self._pieces = frame.layout.num_rows // rows
        self._outputs: Tensor | None = None

    def add_outputs(self, degrees: slice, terms: Tensor) -> None:
        """Add the terms of those degrees to the outputs."""
        c, keep = self.coefficients[:, degrees].mT, self._outputs is not None
        pieces = terms.view(len(terms), self._pieces, -1).transpose(0, 1)
        if self._outputs is None:
            self._outputs = allocate((self._pieces, c.shape[1], pieces.shape[2]), c.dtype, c.device)
        weights = (
            c.contiguous().expand(self._pieces, -1, -1) if self._graph is None else c[self._graph]
        )
        self._outputs.baddbmm_(weights, pieces, beta=int(keep))

    def take_outputs(self) -> Tensor:
        """Return the outputs as a block in which each column has become ``J``."""
        assert self._outputs is not None
        outputs, self._outputs = self._outputs.mT, None
        if not outputs.is_contiguous():
            outputs = allocate(outputs.shape, outputs.dtype, outputs.device).copy_(outputs)
        return outputs.view(self._frame.layout.num_rows, -1)

    def inject(self, degrees: slice, inputs: Tensor, terms: Tensor) -> None:
        """Overwrite ``terms`` with those degrees' sums of the ``(rows, width, J)`` inputs."""
        c = self.coefficients[:, degrees]
        if self._graph is None:
            torch.mm(c[0], inputs.flatten(0, 1).T, out=terms.flatten(1))
        else:
            mixed = torch.bmm(c[self._graph], inputs.mT, out=terms.new_empty(0))
            terms.copy_(mixed.transpose(0, 1))

    def moments(self, terms: Tensor, inputs: Tensor) -> Tensor:
        """Return the dot product of each term with each input, shaped like the coefficients."""
        out = terms.new_empty(0)  # With `out`, a product is exempt from autocast.
        pieces = terms.view(len(terms), self._pieces, -1).transpose(0, 1)
        parts = torch.bmm(pieces, inputs.view(self._pieces, pieces.shape[2], -1), out=out)
        if self._graph is None:
            return parts.sum(0, keepdim=True)
        return scatter_sum(parts, self._graph, len(self.coefficients))


class Recurrence:
    """The sweeps up to degree ``order``, for a matrix with its spectrum in [-1, 1]."""

    def __init__(
        self,
        matrix: SymmetricMatrix,
        direction: SymmetricMatrix | None,
        frame: Frame,
        dtype: torch.dtype,
        order: int,
    ) -> None:
        self._frame, self._dtype, self._order = frame, dtype, order
        self._task = Task("Chebyshev recurrence")
        self._kept = min(KEPT_TERMS, order + 3)
        self._twice = matrix.operator(frame, dtype, 2.0, 0.0, 1.0)
        self._along = None if direction is None else direction.operator(frame, dtype, 2.0, 0.0, 1.0)
        self._rising_stack, self._rising_terms = self._stack(0)

    def _stack(self, count: int) -> tuple[Tensor, list[_Term]]:
        stack = self._frame.empty(self._dtype, 1 if self._along is None else 2, count)
        return stack, list(zip(*(part.unbind() for part in stack), strict=True))

    def _step(self, out: _Term, near: _Term, far: _Term | None, add: bool = False) -> None:
        """Write, or add, ``2 A near - far`` to ``out``."""
        for part, target in enumerate(out):
            before = None if far is None else far[part]
            self._twice.step(near[part], target, target if add else None, before, -1.0)
        if self._along is not None:
            self._along.step(near[0], out[1], out[1])

    def _blocks(self) -> list[slice]:
        starts = range(0, self._order + 1, self._kept)
        return [slice(start, min(start + self._kept, self._order + 1)) for start in starts]

    def rise(self, x: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yield a range of degrees with its terms ``T_k(A) x``, valid until the next."""
        stack, terms = self._rising_stack, self._rising_terms = self._stack(self._kept)
        stack[0, 0], stack[1:, 0] = x, 0
        for degrees in self._blocks():
            for k in range(max(degrees.start, 1), degrees.stop):
                at = k - degrees.start
                self._step(terms[at], terms[at - 1], terms[at - 2] if k > 1 else None)
                if k == 1:
                    stack[:, 1] /= 2
                self._task.reach(k / self._order)
            yield degrees, stack[-1, : degrees.stop - degrees.start]

    def fall(self, bank: Bank, inputs: Tensor, entries: Tensor | None) -> Tensor:
        """Return the synthesis, by Clenshaw's ``b_k = input_k + 2 A b_(k+1) - b_(k+2)``.

        After :meth:`rise`, this can also add half of the gradient in ``A`` to ``entries``. That is
        the sum of the products of ``b_(k+1)`` and ``T_k x``, the first of them halved. The
        ``T_k x`` come from running their recurrence backwards, so that none had to be stored.
        """
        stack, terms = self._stack(self._kept + 2)
        stack[:, :2] = 0
        for degrees in reversed(self._blocks()):
            count = degrees.stop - degrees.start
            stack[:, count + 1] = stack[:, 1]
            stack[:, count] = stack[:, 0]
            bank.inject(degrees, inputs, stack[0, :count])
            stack[1:, :count] = 0
            for at in reversed(range(count)):
                if degrees.start + at == 0:
                    stack[:, 1] /= 2  # T_1 is A x, not 2 A x.
                if degrees.start + at < self._order:
                    self._step(terms[at], terms[at + 1], terms[at + 2], add=True)
            if entries is not None:
                self._add_products(degrees, stack[:, 1 : count + 1], entries)
            self._task.reach(1 - degrees.start / (self._order + 1))
        return stack[-1, 0]

    def _add_products(self, degrees: slice, clenshaw: Tensor, entries: Tensor) -> None:
        terms, count = self._rising_terms, degrees.stop - degrees.start
        # The ring holds the highest degrees that were reached; each step recovers a lower one.
        held_from = min(degrees.stop, self._order + 1 - self._kept)
        for k in reversed(range(degrees.start, held_from)):
            at = k - degrees.start
            self._step(terms[at], terms[(at + 1) % self._kept], terms[(at + 2) % self._kept])
        # The part in ε of a product of two pairs is the sum of the cross terms.
        for part, left in enumerate(clenshaw):
            right = self._rising_stack[-1 - part, :count]
            self._twice.add_entry_products(self._frame, left, right, entries)
