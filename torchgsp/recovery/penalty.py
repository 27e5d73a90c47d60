"""The sparsity penalty ``R`` on ``(rows, C, J + 1)`` coefficients. The scaling ones are free."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchgsp.recovery.dictionary import Block
from torchgsp.recovery.groups import Groups
from torchgsp.recovery.prox import shrink, shrink_groups


@dataclass(frozen=True)
class Penalty:
    """The sum over groups of the ``p``-norm of ``factors * a_D``, or without ``p`` its 1-norm.

    Attributes:
        factors: ``()``, ``(J,)`` or ``(N, 1 or C, J)``.
        ids: ``(N, C, J)``, the group of each coefficient. By default, a node's scales are one.
    """

    factors: Tensor
    p: float | None = None
    ids: Tensor | None = None

    @cached_property
    def _groups(self) -> Groups:
        return Groups(self.ids)

    def prox(self, v: Tensor, step: Tensor | None = None) -> Tensor:
        """Return the prox of ``step * R``."""
        factors = self.factors if step is None else step * self.factors
        if self.p is None:
            wavelet = shrink(v[..., 1:], factors)
        else:
            wavelet = shrink_groups(v[..., 1:], factors, self.p, self._groups)
        # Each scale stays contiguous, as the engine wants it.
        return torch.cat([v[..., :1].movedim(2, 0), wavelet.movedim(2, 0)]).movedim(0, 2)

    def on(self, block: Block, num_columns: int) -> "Penalty":
        """Return the penalty of a block. Its padding is one more group."""
        factors, ids = self.factors, None if self.ids is None else block.load(self.ids, -1)
        if factors.ndim == 3:
            factors = block.load(factors.expand(-1, num_columns, -1), 1)
        return Penalty(factors, self.p, ids)
