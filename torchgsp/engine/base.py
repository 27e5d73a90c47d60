"""The interface that every engine implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from torchgsp.engine.frame import Frame
from torchgsp.engine.structure import Structure
from torchgsp.engine.walks import AliasTable, walk_together

Coefficient = float | Tensor
"""A number, or a float64 tensor with one value for each column of a block."""

MAX_WIDTH = 64
# Of a device's memory, for the blocks that are worked on.
_WORKING_SHARE = 0.25

# A column whose squared residual is below this stops moving, well before anything underflows.
FROZEN_BELOW = {torch.float32: 1e-30, torch.float64: 1e-280}


def block_width(structure: Structure, element_bytes: int, widest: int = MAX_WIDTH) -> int:
    """Return the most columns to treat at once, if each node of each takes that many bytes."""
    fits = _WORKING_SHARE * structure.bytes_a_node
    return int(max(1, min(widest, fits / element_bytes)))


class Operator(ABC):
    """The map ``free * (a * (A @ x) + b * x + c * z + gain * w)`` on the blocks of one frame.

    ``values`` holds the entries of ``A`` in the order of ``frame.layout`` and sets the precision.
    ``free`` is a block of zeros and ones, or ``None`` for all ones. No method waits for the device
    or records gradients, and no output may alias ``x``.
    """

    iterations_between_checks: int
    """The most iterations that a solver should run without reading a result on the host."""

    launch_cost: float
    """The fixed cost of a step, as the number of elements that could be streamed meanwhile."""

    def __init__(
        self,
        frame: Frame,
        values: Tensor,
        a: Coefficient = 1.0,
        b: Coefficient = 0.0,
        c: Coefficient = 0.0,
        free: Tensor | None = None,
    ) -> None:
        self.frame = frame
        self.values = values
        self.dtype = values.dtype
        self.frozen_below = FROZEN_BELOW[values.dtype]
        self.free = free
        self._prepare(a, b, c)

    def _extent(self) -> tuple[float, float, bool]:
        """The entries and the rows that a step covers, and whether they are scattered."""
        layout = self.frame.layout
        return len(layout.columns), layout.num_rows, layout.scattered

    def _cost(self, passes: float, launches: float) -> float:
        """Roughly the time of a step, with that many more passes over a block and launches."""
        (entries, rows, is_scattered), width = self._extent(), self.frame.width
        gathered = entries * max(8, width) * (3 if is_scattered else 1)
        return gathered + (2 + passes) * rows * width + (1 + launches) * self.launch_cost

    @property
    def cg_cost(self) -> float:
        """The time of an iteration of CG, over that of a step without dot products."""
        return self._cost(10, 3) / self._cost(0, 0)

    @property
    def preconditioned_cost(self) -> float:
        """The time of an iteration with a multilevel preconditioner, over that of one without."""
        return self._cost(30 + 40 / self.frame.width, 20) / self._cost(10, 3)

    @classmethod
    def frames(
        cls, structure: Structure, columns: int, diagonal: bool, widest: int
    ) -> Iterator[tuple[slice, Frame]]:
        """Split the columns of a signal into blocks, which bounds the working memory."""
        for start in range(0, columns, widest):
            count = min(widest, columns - start)
            yield slice(start, start + count), cls.frame_for(structure, count, diagonal)

    @classmethod
    @abstractmethod
    def frame_for(cls, structure: Structure, columns: int, diagonal: bool) -> Frame:
        """Choose the node order and the padding for a block of ``columns`` signals."""

    @abstractmethod
    def _prepare(self, a: Coefficient, b: Coefficient, c: Coefficient) -> None:
        """Do once what every step would otherwise repeat."""

    @abstractmethod
    def step(
        self,
        x: Tensor,
        out: Tensor,
        z: Tensor | None = None,
        w: Tensor | None = None,
        gain: float = 1.0,
    ) -> None:
        """Write the map's value to ``out``, which may be ``z``."""

    @abstractmethod
    def step_and_dot(self, x: Tensor, out: Tensor) -> Tensor:
        """Take a step without ``z`` and ``w``, and return ``x . out`` for each column."""

    @abstractmethod
    def dot(self, x: Tensor, y: Tensor) -> Tensor:
        """Return ``x . y`` for each column."""

    @abstractmethod
    def move_residual(self, r: Tensor, q: Tensor, rr: Tensor, pq: Tensor) -> Tensor:
        """Do conjugate gradient's ``r -= (rr / pq) * q``, and return the new ``r . r``.

        Here and below, the ratios are zero in a column whose ``rr`` is below ``frozen_below``.
        """

    @abstractmethod
    def move_solution(
        self, x: Tensor, p: Tensor, z: Tensor, rr: Tensor, pq: Tensor, new_rr: Tensor
    ) -> None:
        """Then do its ``x += (rr / pq) * p`` and ``p = z + (new_rr / rr) * p``."""

    @staticmethod
    @abstractmethod
    def add_entry_products(frame: Frame, u: Tensor, v: Tensor, total: Tensor) -> None:
        """Add ``sum(u[..., i, :] * v[..., j, :])`` to ``total`` for each entry ``(i, j)``.

        ``u`` and ``v`` are stacks of blocks, ``(K, rows, width)``.
        """

    @staticmethod
    def walk(table: AliasTable, nodes: Tensor, bits: Tensor) -> Tensor:
        """Return the int32 nodes that ``(steps, walks)`` random ``bits`` lead to from ``nodes``."""
        return walk_together(table, nodes, bits)
