"""The symmetric weight matrix that operators work on, and what follows from it."""

from collections.abc import Callable, Hashable
from typing import TypeVar

import scipy.sparse
import torch
from torch import Tensor

from torchgsp.engine import Constants, Structure
from torchgsp.linalg import SymmetricMatrix

T = TypeVar("T")

SYMMETRIC_LAPLACIANS = ("combinatorial", "normalized")
LAPLACIANS = (*SYMMETRIC_LAPLACIANS, "random_walk")


class Adjacency:
    """Float64 ``slots`` of W on ``structure``: the edges' weights, then the loops'.

    One without gradients lasts as long as the weights keep their values. One with gradients serves
    a single call, and leaves whatever is constant to its ``detached`` twin.
    """

    def __init__(
        self, structure: Structure, slots: Tensor, detached: "Adjacency | None" = None
    ) -> None:
        self.structure, self.slots = structure, slots
        self.weight, self.loops = structure.split(slots)
        self.results = Constants(with_gradients=slots.requires_grad)
        self._detached = (
            (detached or Adjacency(structure, slots.detach())) if slots.requires_grad else None
        )

    def detached(self) -> "Adjacency":
        """Return the same weights as constants."""
        return self._detached or self

    def derived(self, function: Callable[..., T], *key: Hashable) -> T:
        """Return ``function(self, *key)``, which is computed once."""
        return self.results.get(function, self, *key)

    def constant(self, function: Callable[..., T], *key: Hashable) -> T:
        """Like :meth:`derived`, without gradients, and once for these values of the weights."""
        return self.detached().derived(function, *key)

    def topological(self, function: Callable[["Adjacency"], T]) -> T:
        """Like :meth:`constant`, for what depends only on which edges have weight."""
        if self.constant(_has_idle_edges):
            return self.constant(function)
        return self.structure.constants.get(function, self.detached())

    def degree_without_loops(self) -> Tensor:
        """Return the diagonal of ``D - W``."""
        return self.derived(_degree_without_loops)

    @property
    def degree(self) -> Tensor:
        """The row sums of W."""
        return self.derived(_degrees)[0]

    @property
    def mass(self) -> Tensor:
        """The degree, with 1 for an isolated node, so that every power of it is finite."""
        return self.derived(_degrees)[1]

    @property
    def scale(self) -> Tensor:
        """``mass ** -0.5``."""
        return self.derived(_degrees)[2]

    def laplacian(self, kind: str) -> SymmetricMatrix:
        """Return ``L = D - W`` or, for both other kinds, ``D^-1/2 L D^-1/2``."""
        return self._matrix(_laplacian if kind == "combinatorial" else _normalized_laplacian)

    def normalized(self) -> SymmetricMatrix:
        """Return ``D^-1/2 W D^-1/2``, with 1 for an isolated node: I less the Laplacian."""
        return self._matrix(_normalized)

    def _matrix(self, values: Callable[["Adjacency"], Tensor]) -> SymmetricMatrix:
        return SymmetricMatrix(
            self.structure, self.derived(values), self.constant(_room_for, values)
        )

    def without_loops(self) -> "Adjacency":
        """Return the same edges alone."""
        return self.derived(_without_loops) if self.constant(_has_loops) else self

    def to_lengths(self, lengths: Tensor) -> scipy.sparse.csr_array:
        """Return one length for each edge of positive weight, one way, for SciPy's searches."""
        joins, size = self.weight > 0, self.structure.num_nodes
        low, high = self.structure.ends[:, joins].numpy(force=True)
        return scipy.sparse.csr_array((lengths[joins].numpy(force=True), (low, high)), (size, size))

    def components(self) -> Tensor:
        """Label each node with its component; an edge of weight zero joins nothing."""
        return self.topological(_components)

    def sum_over_component(self, rows: Tensor) -> Tensor:
        """Give every node the sum of ``(N, ...)`` values over its component."""
        return self.topological(_component_sums)(rows)


def _room_for(adjacency: Adjacency, matrix: object) -> Constants:
    return Constants()


def _has_idle_edges(adjacency: Adjacency) -> bool:
    return adjacency.structure.any(adjacency.weight == 0)


def _has_loops(adjacency: Adjacency) -> bool:
    return adjacency.structure.any(adjacency.loops)


def _without_loops(adjacency: Adjacency) -> Adjacency:
    slots = torch.cat([adjacency.weight, torch.zeros_like(adjacency.loops)])
    twin = adjacency.detached().without_loops() if slots.requires_grad else None
    return Adjacency(adjacency.structure, slots, twin)


def _degree_without_loops(adjacency: Adjacency) -> Tensor:
    return adjacency.structure.sum_at_ends(adjacency.weight)


def _degrees(adjacency: Adjacency) -> tuple[Tensor, Tensor, Tensor]:
    degree = adjacency.degree_without_loops() + adjacency.loops
    mass = torch.where(degree > 0, degree, 1.0)
    return degree, mass, mass.rsqrt()


def _laplacian(adjacency: Adjacency) -> Tensor:
    return torch.cat([-adjacency.weight, adjacency.degree_without_loops()])


def _normalized(adjacency: Adjacency) -> Tensor:
    low, high = adjacency.structure.at_ends(adjacency.scale)
    own = (adjacency.degree == 0) + adjacency.loops / adjacency.mass
    return torch.cat([adjacency.weight * low * high, own])


def _normalized_laplacian(adjacency: Adjacency) -> Tensor:
    between, own = adjacency.structure.split(adjacency.normalized().values)
    return torch.cat([-between, 1 - own])


def _components(adjacency: Adjacency) -> Tensor:
    return adjacency.structure.components(adjacency.weight > 0)


def _component_sums(adjacency: Adjacency) -> Callable[[Tensor], Tensor]:
    return adjacency.structure.component_sums(adjacency.components())
