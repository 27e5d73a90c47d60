"""What every back end offers: runs of iterations on one block of columns.

A *block* is ``(num_rows, width)``: some columns of a signal, with the rows in the engine's own
order, padded with zeros. No method here records gradients, and no run waits for the device.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from torchgsp.engine import searches
from torchgsp.engine.indexing import Partition, index_dtype, inverse_permutation, scatter_max
from torchgsp.engine.memory import allocate
from torchgsp.engine.walks import walk_together

if TYPE_CHECKING:
    from torchgsp.engine.cpu.small_graphs import SmallGraphs
    from torchgsp.engine.structure import Structure

# Blocks have a multiple of this many rows, so that narrow ones can be viewed as wide ones.
ROW_MULTIPLE = 64
# A Lanczos vector shorter than this means that its graph has run out of directions.
BREAKDOWN = 1e-10
# Of a device's memory, for the blocks that are worked on.
_WORKING_SHARE = 0.25


class Operator(NamedTuple):
    """The map ``x -> free * (A @ x) * damping`` on blocks.

    Attributes:
        entries: Those of ``A``, from :meth:`Engine.entries`. They set the precision.
        damping: ``(1, width)``, in that precision.
        free: A boolean block, or ``None`` for all true. It masks the whole result of a step.
    """

    entries: Tensor
    damping: Tensor
    free: Tensor | None = None


class Engine(ABC):
    """A back end, with one structure's pattern in the form that its kernels want.

    Attributes:
        order, rank: The node in each row, and the row of each node.
        graphs: The graph of each row.
        slots: The slot of each entry; that after the last stands for a zero.
        work_a_run: The entries times columns of a tenth of a second, after which Ctrl-C is seen.
        is_geometric: Whether the graph is large, and neighbours are close together in ``order``.
        recent_iterations: How long the last solves took, as a first guess at the next.
    """

    slots: Tensor
    widest = 64
    work_a_run = 1e9
    is_geometric = False

    def __init__(self, structure: "Structure", order: Tensor | None = None) -> None:
        self.device, self.num_nodes = structure.device, structure.num_nodes
        self.num_graphs, self.num_slots = structure.num_graphs, structure.num_slots
        self.num_rows = math.ceil(max(self.num_nodes, 1) / ROW_MULTIPLE) * ROW_MULTIPLE
        self._bytes_a_node = structure.bytes_a_node
        self._work_a_column = structure.work_a_column
        nodes = torch.arange(self.num_nodes, dtype=torch.int32, device=self.device)
        self.order = nodes if order is None else order.int()
        self.rank = nodes if order is None else inverse_permutation(self.order)
        self.graphs = nodes.new_zeros(self.num_rows)
        self._by_graph: Partition | None = None
        if structure.batch is not None:
            self.graphs[: self.num_nodes] = structure.batch.index_select(0, self.order)
            self._by_graph = Partition(self.graphs, self.num_graphs)
        self.recent_iterations: dict[object, int] = {}

    def _diagonal_slots(self) -> Tensor:
        first = self.num_slots - self.num_nodes
        slots = self.order.to(index_dtype(self.num_slots)) + first
        return torch.nn.functional.pad(
            slots, (0, self.num_rows - self.num_nodes), value=self.num_slots
        )

    def width(self, columns: int) -> int:
        """Return the width of a block that holds that many columns."""
        return columns

    def split(
        self, columns: int, element_bytes: int, widest: int = 64
    ) -> Iterator[tuple[slice, int]]:
        """Yield each block's columns and width, given the work space for each node and column."""
        fits = min(widest, self.widest, _WORKING_SHARE * self._bytes_a_node / element_bytes)
        most = 1 << int(max(fits, 1)).bit_length() - 1
        for start in range(0, columns, most):
            count = min(most, columns - start)
            yield slice(start, start + count), self.width(count)

    def longest_run(self, width: int) -> int:
        """Return the most steps to ask for at once."""
        return max(1, int(self.work_a_run / (self._work_a_column * max(width, 8))))

    def empty(self, count: int, width: int, dtype: torch.dtype) -> Tensor:
        """Return a stack of uninitialised blocks."""
        return allocate((count, self.num_rows, width), dtype, self.device)

    def load(self, signal: Tensor, columns: slice, out: Tensor) -> Tensor:
        """Fill a block from ``(N, C)``, or a stack of ``J`` blocks from ``(N, C, J)``."""
        self._part(out.zero_(), columns).copy_(signal[:, columns].index_select(0, self.order))
        return out

    def unload(self, blocks: Tensor, signal: Tensor, columns: slice) -> None:
        """The reverse of :meth:`load`, into a contiguous signal."""
        signal[:, columns] = self._part(blocks, columns).index_select(0, self.rank)

    def _part(self, blocks: Tensor, columns: slice) -> Tensor:
        part = blocks[..., : self.num_nodes, : columns.stop - columns.start]
        return part.movedim(0, 2) if part.ndim == 3 else part

    def by_row(self, per_node: Tensor) -> Tensor:
        """Return one value a node as a block of width 1."""
        return self.load(per_node[:, None], slice(0, 1), self.empty(1, 1, per_node.dtype)[0])

    def entries(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        """Return a matrix's slots in the kernels' order."""
        padded = values.new_zeros(self.num_slots + 1, dtype=dtype)
        padded[:-1] = values
        return padded.index_select(0, self.slots)

    def sum_entries(self, entries: Tensor) -> Tensor:
        """The adjoint of :meth:`entries`, in float64."""
        # With two terms at most, even atomic additions give the same bits on every run.
        slots = entries.new_zeros(self.num_slots + 1).index_add_(0, self.slots, entries)
        return slots[:-1].double()

    def scale(self, block: Tensor, factors: Tensor, out: Tensor) -> Tensor:
        """Multiply by ``(graphs or 1, width)`` factors."""
        if len(factors) > 1:
            return torch.mul(block, factors.index_select(0, self.graphs), out=out)
        return torch.mul(block, factors, out=out)

    def sum_by_graph(self, block: Tensor) -> Tensor:
        """Return ``(graphs, width)``."""
        return block.sum(0, keepdim=True) if self._by_graph is None else self._by_graph.sums(block)

    def norms(self, block: Tensor, weights: Tensor | None, is_max: bool) -> tuple[Tensor, Tensor]:
        """Return ``(graphs, width)`` weighted norms, and ``(1, width)`` plain sums of squares."""
        sizes = block.double() if weights is None else block * weights
        if not is_max:
            sizes = self.sum_by_graph(sizes.square()).sqrt_()
        elif self._by_graph is None:
            sizes = sizes.abs().amax(0, keepdim=True)
        else:
            sizes = scatter_max(sizes.abs(), self.graphs, self.num_graphs)
        return sizes, self.dot(block, block)

    def dot(self, x: Tensor, y: Tensor) -> Tensor:
        """Return ``(1, width)``, over all graphs."""
        return (x * y).sum(0, keepdim=True)

    @abstractmethod
    def recur(
        self,
        operator: Operator,
        terms: Sequence[Tensor],
        scalars: Tensor,
        gains: Tensor | None = None,
        inputs: Tensor | None = None,
        outputs: Tensor | None = None,
    ) -> None:
        """Run a three-term recurrence: one step for each ``a, b, c`` of the float64 ``scalars``.

            terms[k + 2] = a * operator(terms[k + 1]) + b * terms[k + 1] + c * terms[k]
                           + sum(gains[k, j] * inputs[j])
            outputs[j] += gains[k, j] * terms[k + 2]

        A term may overwrite any but the one before it, and is not read where ``c`` is zero. The
        terms may have a lower precision than the operator.
        ``gains`` is ``(steps, J, graphs or 1)``, for a stack of inputs or one of outputs.
        """

    @abstractmethod
    def add_entry_products(self, u: Sequence[Tensor], v: Sequence[Tensor], total: Tensor) -> None:
        """Add ``sum(u[k][i] . v[k][j])`` to each entry ``(i, j)`` of ``total``."""

    def conjugate_gradient(
        self, operator: Operator, blocks: Sequence[Tensor], dots: Tensor, targets: Tensor
    ) -> None:
        """Run on ``I - operator``, with the ``blocks`` x, r, p, q and z.

        ``z`` is ``r`` itself or, for a run of one iteration, the preconditioned residual. ``dots``
        is ``(iterations + 1, 3, width)``: the new ``r . r``, and the ``r . z`` and ``p . q`` that
        were used. Its first row is the last of the run before, or only ``r . r``, and the others
        are zero. A column stands still while its ``r . r`` is within its ``(1, width)`` target,
        and the run may end once all do.
        """
        x, r, p, q, z = blocks
        subtract = step_scalars(-1, 1, 0, 1, self.device)
        for before, after in pairwise(dots):
            moves = before[:1] > targets
            if moves.is_cpu and not moves.any():
                return
            rz = before[:1] if z is r else self.dot(r, z)
            torch.where(moves, z.addcmul(p, _ratio(rz, before[1])), p, out=p)
            self.recur(operator, (q, p, q), subtract)
            pq = self.dot(p, q)
            length = _ratio(rz, pq).where(moves, 0)
            x.addcmul_(p, length)
            r.addcmul_(q, length, value=-1)
            torch.cat([self.dot(r, r), rz.where(moves, before[1]), pq], out=after)

    def lanczos(
        self, entries: Tensor, blocks: Tensor, factors: Tensor, scalars: Tensor, weights: Tensor
    ) -> None:
        """Run on each graph's matrix times its factor, in float64 on blocks of width 1.

        ``blocks`` holds the next vector before scaling, work space, the last vector, and the sum of
        the vectors times their ``(steps, graphs)`` weights. ``scalars`` is ``(steps + 1, 2,
        graphs)``: the diagonal and the norm that follows it, of which the first row is given.
        """
        following, image, last, total = blocks
        operator, scalars = Operator(entries, entries.new_ones(1, 1)), scalars[..., None]
        for before, after, weight in zip(scalars, scalars[1:], weights[..., None], strict=False):
            self.scale(last, before[1], last)
            self.scale(following, (1 / before[1]).where(before[1] > BREAKDOWN, 0), following)
            self.recur(operator, (image, following, image), step_scalars(1, 0, 0, 1, self.device))
            self.scale(image, factors[:, None], image).sub_(last)
            after[0] = self.sum_by_graph(last.copy_(following) * image)
            torch.sub(image, self.scale(last, after[0], following), out=following)
            after[1] = self.sum_by_graph(following.square()).sqrt()
            total += self.scale(last, weight, image)

    @staticmethod
    def top_eigenpairs(diagonal: Tensor, below: Tensor) -> tuple[Tensor, Tensor]:
        """Of ``(graphs, steps)`` tridiagonal matrices on the host, with spectra in [0, 1]."""
        values, vectors = torch.linalg.eigh(diagonal.diag_embed() + below[:, :-1].diag_embed(-1))
        # Rounding makes copies of a converged value, whose vectors may cancel. The projection of
        # the start vector on all of them cannot.
        is_top = values >= values[:, -1:] - 1e-12
        return values[:, -1].clamp(min=0), (vectors * (vectors[:, 0] * is_top)[:, None]).sum(2)

    @staticmethod
    def merge_pairs(pairs: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Return the distinct ends of ``(2, M)`` node pairs, and the slot of each pair."""
        source, target = pairs.long()
        is_loop = source == target
        keys = source.minimum(target).mul_(size).add_(source.maximum(target))
        keys, slots = keys.masked_fill_(is_loop, size**2).unique(return_inverse=True)
        if is_loop.any():
            keys = keys[:-1]
            slots = torch.where(is_loop, len(keys) + source, slots)
        low = keys // max(size, 1)
        return torch.stack([low.int(), keys.sub_(low, alpha=size).int()]), slots

    @staticmethod
    def small_graphs(structure: "Structure") -> "SmallGraphs | None":
        """Return the layout of a batch of small graphs, if this back end has kernels for one."""
        return None

    hops = staticmethod(searches.hops)
    walk = staticmethod(walk_together)


def _ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    return (numerator / denominator).where(denominator > 0, 0)


@functools.lru_cache(256)
def step_scalars(a: float, b: float, c: float, steps: int, device: torch.device) -> Tensor:
    """Return the scalars of that many equal steps."""
    return torch.tensor([a, b, c], dtype=torch.float64, device=device).repeat(steps, 1)
