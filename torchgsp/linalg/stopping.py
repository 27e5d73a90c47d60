"""When a solve is finished: the tolerance, its norm, and the limit on iterations."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchgsp import checks

_DEFAULT_RTOL = {torch.float32: 1e-5, torch.float64: 1e-10}
# Beyond this condition number, iterations in float32 gain too little to be worth starting with.
_SINGLE_PRECISION_CONDITION = 1e5


@dataclass(frozen=True)
class Stopping:
    """Each column of each graph must reach ``norm(residual) <= rtol * norm(rhs)``.

    Attributes:
        rtol: The tolerance on the true residual, which is always computed in float64.
        condition: The condition number, or a little more. It decides the speed alone.
        single: Whether the caller's results are float32, so that iterations may start in it.
        aim: A smaller tolerance to iterate towards, without insisting on it.
        weight: A factor for each node's row in both norms.
        max_norm: Whether the norm is the largest magnitude, rather than Euclidean.
        forgive_rounding: Whether a residual that float64 cannot reduce further passes.
        max_iter: The most iterations, or ``None`` for far more than theory asks.
    """

    rtol: float
    condition: float
    single: bool
    aim: float = math.inf
    weight: Tensor | None = None
    max_norm: bool = False
    forgive_rounding: bool = True
    max_iter: int | None = None

    @classmethod
    def for_user(cls, dtype: torch.dtype, rtol: float | None, max_iter: int | None) -> "Stopping":
        """Check a public function's arguments. Only a default tolerance forgives rounding."""
        return cls(
            _DEFAULT_RTOL[dtype] if rtol is None else checks.require_fraction(rtol, "rtol"),
            condition=math.inf,
            single=dtype == torch.float32,
            forgive_rounding=rtol is None,
            max_iter=None if max_iter is None else checks.require_count(max_iter, "max_iter", 1),
        )

    @property
    def first_dtype(self) -> torch.dtype:
        """The precision of the first run of iterations."""
        pays = self.single and self.condition <= _SINGLE_PRECISION_CONDITION
        return torch.float32 if pays else torch.float64

    def iteration_limit(self, num_nodes: int) -> int:
        """The most iterations for one block of columns."""
        if self.max_iter is not None:
            return self.max_iter
        return 1000 + 200 * math.ceil(min(math.sqrt(self.condition), num_nodes))

    def adjoint(self) -> "Stopping":
        """The rule for the backward solve, whose residual lives in the dual space."""
        return self if self.weight is None else replace(self, weight=self.weight.reciprocal())
