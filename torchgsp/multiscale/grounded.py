"""Solving a Laplacian system in which some nodes also have an edge to the value zero."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from torchgsp.engine import Structure
from torchgsp.linalg import Stopping, SymmetricMatrix, System, solve


class Grounded:
    """The positive definite ``L + diag(ground)``, for the Laplacian of some weighted edges."""

    def __init__(self, structure: Structure, weights: Tensor, ground: Tensor | float) -> None:
        scale = (structure.sum_at_ends(weights) + ground).rsqrt()
        between = weights * torch.mul(*structure.at_ends(scale))
        matrix = SymmetricMatrix(structure, torch.cat([between, torch.zeros_like(scale)]))
        one = torch.ones((), dtype=torch.float64, device="cpu")
        self._system, self._scale = System(matrix, 0.0, one, None, scale), scale[:, None]
        # A row's share of ground bounds the smallest eigenvalue from below.
        least = float((ground * scale.square()).detach().min()) if len(scale) else 1.0
        self._condition = 2 / least if least > 0 else math.inf

    def solve(self, rhs: Tensor, stopping: Stopping) -> Tensor:
        """Solve for float64 columns. The residual is divided by the diagonal, on every node."""
        weight = self._scale.detach()[:, 0]
        stopping = replace(stopping, condition=self._condition, weight=weight, max_norm=True)
        return solve(self._system, rhs * self._scale, stopping).x * self._scale


def inner_edges(structure: Structure, inside: Tensor) -> tuple[Structure, Tensor]:
    """Return the structure among some nodes, renumbered in order, and which edges it has."""
    is_inner = torch.logical_and(*structure.at_ends(inside))
    return Structure(
        (inside.cumsum(0) - 1)[structure.ends[:, is_inner]], int(inside.sum())
    ), is_inner
