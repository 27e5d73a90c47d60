"""Symmetric sparse matrices, the solvers on them, and their gradient rules."""

from torchgsp.linalg.eigenvalue import largest_eigenvalue
from torchgsp.linalg.implicit import Solution, solve, solve_sweep
from torchgsp.linalg.linear_solve import ConvergenceError, System
from torchgsp.linalg.matrix import SymmetricMatrix
from torchgsp.linalg.polynomial import analyse, synthesise
from torchgsp.linalg.stopping import Stopping
from torchgsp.linalg.subspace import lowest_modes

__all__ = [
    "ConvergenceError",
    "Solution",
    "Stopping",
    "SymmetricMatrix",
    "System",
    "analyse",
    "largest_eigenvalue",
    "lowest_modes",
    "solve",
    "solve_sweep",
    "synthesise",
]
