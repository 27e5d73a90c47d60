"""Chebyshev recurrences on one block, with no gradient code.

A bank of polynomials ``p_j = sum_k c[k, j] T_k`` acts through the form
``sum_j g_j . p_j(A) x``. Its gradient in ``g`` is the analysis of ``x``, and that in ``x`` the
synthesis of ``g``. The two sweeps here give those, and the gradients in ``c`` and ``A``.

Given a direction ``E``, they run on ``A + εE`` with ``ε² = 0``. Each term is then a pair of
blocks, and every result is its derivative along ``E``.
"""

import functools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from torchgsp.engine import exact_product, step_scalars
from torchgsp.engine.base import ROW_MULTIPLE
from torchgsp.linalg.matrix import SymmetricMatrix
from torchgsp.monitor import Task

# The gradients in the coefficients and the matrix take this many terms in each pass over memory.
KEPT_TERMS = 8

_Term = Sequence[Tensor]


@functools.lru_cache(64)
def recurrence_scalars(order: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the steps that give ``T_0`` to ``T_order``, and Clenshaw's from the top down."""
    rise, fall = torch.tensor([2.0, 0, -1], dtype=torch.float64, device="cpu").repeat(
        2, order + 1, 1
    )
    rise[1:2, 0], fall[-1, 0] = 1, 1
    rise[1:2, 2], fall[1:2, 2] = 0, 0
    rise[0], fall[0], rise[0, 1] = 0, 0, 1
    return rise.to(device), fall.to(device)


class Recurrence:
    """The sweeps for ``(order + 1, J, graphs or 1)`` gains, and a spectrum in [-1, 1]."""

    def __init__(
        self, matrix: SymmetricMatrix, direction: SymmetricMatrix | None, gains: Tensor, width: int
    ) -> None:
        self._engine, self._gains, self._width = matrix.structure.engine, gains, width
        self._operator = matrix.operator(width, gains.dtype)
        self._along = None if direction is None else direction.operator(width, gains.dtype)
        self._rising, self._falling = recurrence_scalars(len(gains) - 1, gains.device)
        self._task = Task("Chebyshev recurrence")
        self._last_terms: list[_Term] = []

    def _ring(self, size: int) -> tuple[Tensor, list[_Term]]:
        """Return room for that many terms: their last parts as one stack, and each by itself."""
        parts = 1 if self._along is None else 2
        stacks = [self._engine.empty(size, self._width, self._gains.dtype) for _ in range(parts)]
        return stacks[-1], list(zip(*stacks, strict=True))

    def _recur(
        self,
        terms: Sequence[_Term],
        scalars: Tensor,
        gains: Tensor | None = None,
        inputs: Tensor | None = None,
        outputs: Tensor | None = None,
    ) -> None:
        recur, operator = self._engine.recur, self._operator
        if self._along is None:
            recur(operator, [term[0] for term in terms], scalars, gains, inputs, outputs)
            return
        for k, step in enumerate(scalars.split(1)):
            plain, dual = zip(*terms[k : k + 3], strict=True)
            gain = None if gains is None else gains[k : k + 1]
            recur(operator, plain, step, gain, inputs)
            recur(operator, dual, step)
            addition = step * step_scalars(1, 0, 0, 1, step.device) + step_scalars(
                0, 0, 1, 1, step.device
            )
            recur(self._along, (dual[2], plain[1], dual[2]), addition, gain, None, outputs)

    def _runs(self, keeps: bool) -> Iterator[slice]:
        steps, length = (
            len(self._gains),
            KEPT_TERMS if keeps else self._engine.longest_run(self._width),
        )
        for start in range(0, steps, length):
            self._task.reach(start / steps)
            yield slice(start, min(start + length, steps))

    def rise(
        self, x: Tensor, columns: slice, outputs: Tensor | None, keeps: bool
    ) -> Iterator[tuple[slice, Tensor]]:
        """Add the analysis to ``outputs``. If it ``keeps``, yield runs of ``T_k(A) x``."""
        stack, ring = self._ring(KEPT_TERMS if keeps else 2)
        self._engine.load(x, columns, ring[-1][0])
        for dual in ring[-1][1:]:
            dual.zero_()
        terms = [ring[k % len(ring)] for k in range(-2, len(self._gains))]
        for run in self._runs(keeps):
            own = terms[run.start : run.stop + 2]
            self._recur(own, self._rising[run], self._gains[run], None, outputs)
            if keeps:
                yield run, stack[: run.stop - run.start]
        self._last_terms = terms[-2:]

    def moments(self, terms: Tensor, inputs: Tensor) -> Tensor:
        """Return the dot product of each term with each input, ``(graphs or 1, terms, J)``."""
        num_graphs = self._gains.shape[2]
        length = self._width * (ROW_MULTIPLE if num_graphs == 1 else 1)
        left, right = (
            stack.view(len(stack), -1, length).transpose(0, 1) for stack in (terms, inputs)
        )
        parts = exact_product(left, right.mT)
        if num_graphs == 1:
            return parts.sum(0, keepdim=True)
        return self._engine.sum_by_graph(parts)

    def fall(self, inputs: Tensor, entries: Tensor | None) -> Tensor:
        """Return the synthesis, by Clenshaw's ``b_k = input_k + 2 A b_(k+1) - b_(k+2)``.

        After :meth:`rise`, this can also add half of the gradient in ``A`` to ``entries``. That is
        the sum of the products of ``b_(k+1)`` and ``T_k x``, the last of them halved. The ``T_k x``
        come from running their recurrence backwards, so that none had to be stored.
        """
        keeps, gains, order = entries is not None, self._gains.flip(0), len(self._gains) - 1
        ring = self._ring(KEPT_TERMS if keeps else 2)[1]
        for part in ring[-1]:
            part.zero_()
        terms = [ring[k % len(ring)] for k in range(-2, order + 1)]
        if keeps:
            # After b_order and T_(order - 1), step k gives the next of each.
            ring = [self._last_terms[0], *self._ring(KEPT_TERMS - 2)[1], self._last_terms[1]]
            lower = [ring[k % len(ring)] for k in range(-1, order)]
        for run in self._runs(keeps):
            self._recur(terms[run.start : run.stop + 2], self._falling[run], gains[run], inputs)
            if entries is None or run.start == order:
                continue
            first, stop = max(run.start, 1), min(run.stop, order)
            if first < stop:
                self._recur(
                    lower[first - 1 : stop + 1], step_scalars(2, 0, -1, stop - first, gains.device)
                )
            for part in lower[order] if stop == order else ():
                part.mul_(0.5)
            left, right = terms[run.start + 2 : stop + 2], lower[run.start + 1 : stop + 1]
            # The part in ε of a product of two pairs is the sum of the cross terms.
            self._engine.add_entry_products(
                [part for term in left for part in term],
                [part for term in right for part in reversed(term)],
                entries,
            )
        return terms[-1][-1]
