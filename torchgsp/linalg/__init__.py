"""Symmetric sparse matrices, the solvers on them, and their gradient rules."""

from torchgsp.linalg.implicit import Solution, solve
from torchgsp.linalg.matrix import SymmetricMatrix
from torchgsp.linalg.refinement import ConvergenceError, System
from torchgsp.linalg.stopping import Stopping

__all__ = ["ConvergenceError", "Solution", "Stopping", "SymmetricMatrix", "System", "solve"]
