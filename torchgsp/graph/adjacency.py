"""The symmetric weight matrix that operators work on, and what follows from it."""

from collections.abc import Callable
from typing import Any, TypeVar

import scipy.sparse
import torch
from torch import Tensor

from torchgsp.engine import Memo, Structure
from torchgsp.linalg import SymmetricMatrix

T = TypeVar("T")

SYMMETRIC_LAPLACIANS = ("combinatorial", "normalized")
LAPLACIANS = (*SYMMETRIC_LAPLACIANS, "random_walk")


class Adjacency:
    """Float64 ``slots`` of W on ``structure``: the edges' weights, then the loops'.

    ``memo`` is for constants, and lasts as long as the weights keep their values. Whatever carries
    gradients lasts only as long as this object, which serves one call.
    """

    def __init__(self, structure: Structure, slots: Tensor, memo: Memo | None = None) -> None:
        self.structure = structure
        self.slots = slots
        self.weight, self.loops = structure.split(slots)
        self.memo = memo or Memo()
        self._with_gradients: dict[str, Any] = {}

    def _derived(self, name: str, compute: Callable[[], T]) -> T:
        if not self.slots.requires_grad:
            return self.memo.get(name, compute)
        if name not in self._with_gradients:
            self._with_gradients[name] = compute()
        result: T = self._with_gradients[name]
        return result

    def degree_without_loops(self) -> Tensor:
        """Return the diagonal of ``D - W``."""
        return self._derived(
            "degree without loops", lambda: self.structure.sum_at_ends(self.weight)
        )

    @property
    def degree(self) -> Tensor:
        """The row sums of W."""
        return self._derived("degree", lambda: self.degree_without_loops() + self.loops)

    @property
    def mass(self) -> Tensor:
        """The degree, with 1 for an isolated node, so that every power of it is finite."""
        return self._derived("mass", lambda: torch.where(self.degree > 0, self.degree, 1.0))

    @property
    def scale(self) -> Tensor:
        """``mass ** -0.5``."""
        return self._derived("scale", lambda: self.mass.rsqrt())

    def laplacian(self, kind: str) -> SymmetricMatrix:
        """Return ``L = D - W`` or, for both other kinds, ``D^-1/2 L D^-1/2``."""
        if kind == "combinatorial":
            return self._matrix(
                kind, lambda: torch.cat([-self.weight, self.degree_without_loops()])
            )

        def compute() -> Tensor:
            between, own = self.structure.split(self.normalized().values)
            return torch.cat([-between, 1 - own])

        return self._matrix("normalized Laplacian", compute)

    def normalized(self) -> SymmetricMatrix:
        """Return ``D^-1/2 W D^-1/2``, with 1 for an isolated node: I less the Laplacian."""

        def compute() -> Tensor:
            low, high = self.structure.at_ends(self.scale)
            between = self.weight * low * high
            return torch.cat([between, (self.degree == 0) + self.loops / self.mass])

        return self._matrix("normalized", compute)

    def _matrix(self, name: str, compute: Callable[[], Tensor]) -> SymmetricMatrix:
        memo = self.memo.get((name, "entries"), Memo)
        return SymmetricMatrix(self.structure, self._derived(name, compute), memo)

    def detached(self) -> "Adjacency":
        """Return the same weights as constants."""
        return Adjacency(self.structure, self.slots.detach(), self.memo)

    def without_loops(self) -> "Adjacency":
        """Return the same edges alone."""
        if not self.memo.get("has loops", lambda: self.structure.team.any(self.loops)):
            return self
        slots = torch.cat([self.weight, torch.zeros_like(self.loops)])
        return Adjacency(self.structure, slots, self.memo.get("without loops", Memo))

    def to_lengths(self, lengths: Tensor) -> scipy.sparse.csr_array:
        """Return one length for each edge of positive weight, one way, for SciPy's searches."""
        joins, size = self.weight > 0, self.structure.num_nodes
        low, high = self.structure.ends[:, joins].numpy(force=True)
        return scipy.sparse.csr_array((lengths[joins].numpy(force=True), (low, high)), (size, size))

    @property
    def topology(self) -> Memo:
        """A memo for what depends only on which edges have weight; new weights usually share it."""
        is_whole = self.memo.get(
            "all edges have weight", lambda: self.structure.team.all(self.weight)
        )
        return self.structure.memo if is_whole else self.memo

    def components(self) -> Tensor:
        """Label each node with its component; an edge of weight zero joins nothing."""
        return self.topology.get("components", lambda: self.structure.components(self.weight > 0))

    def sum_over_component(self, rows: Tensor) -> Tensor:
        """Give every node the sum of ``(N, ...)`` values over its component."""
        return self.structure.sum_by_component(rows, self.components())
