"""Each class's share of a node's filtered scores, right on every node.

Scores fall exponentially with the distance from the labels, so a solve that is accurate in norm
leaves distant rows as noise. With ``V = D^(σ-1) F``, which has the same shares as ``F``, the system
is ``(D + αL) V = D^σ Y``, and no row of ``V`` is further from the truth than the largest row of
``D^-1 R`` for the residual ``R``. So solve, settle the rows whose sums are far above that bound,
hold them as boundary values, rescale, and solve for the others. The solver's unknown is ``D^½ V``.

Every round is an exact statement about ``V``, so autograd can simply follow the rounds.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine import allocate, gather
from torchgsp.graph import Adjacency
from torchgsp.learning.frontier import Frontier, Window
from torchgsp.learning.label_filter import degree_power
from torchgsp.learning.sources import Sources
from torchgsp.linalg import ConvergenceError, Stopping, SymmetricMatrix, System, solve
from torchgsp.monitor import leading


class _Precision(NamedTuple):
    dtype: torch.dtype
    aim: float  # For the relative residual.
    rtol: float  # The residual that is still worth a look.
    accuracy: float  # For a settled row's shares.


_FIRST_SINGLE = _Precision(torch.float32, 2e-7, 1e-3, 7e-4)
_LATER_SINGLE = _Precision(torch.float64, 1e-12, 1e-12, 1e-5)
_DOUBLE = _Precision(torch.float64, 1e-14, 1e-14, 1e-8)
_SINGLE_PRECISION_ALPHA = 300
_LEAST_ACCURACY = 7e-4
# Four times the work space for each node and class, apart from the solver's.
_ELEMENT_BYTES = 192
_MOST_CLASSES = 64


class _Rows(NamedTuple):
    """Shares and ``log(row sum of V)`` where ``settled``, and zeros elsewhere."""

    shares: Tensor
    log_sums: Tensor
    settled: Tensor

    def joined(self, other: "_Rows") -> "_Rows":
        """Return these rows and the others, which were not settled here."""
        return _Rows(*map(torch.add, self, other))


def label_shares(
    adjacency: Adjacency,
    matrix: SymmetricMatrix,
    labels: Sources,
    alpha: Tensor,
    sigma: Tensor,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    """Return the ``(N, K)`` shares, uniform where no label reaches, and which nodes one reaches.

    ``matrix`` is the normalised adjacency, or that with some components weakened.
    """
    num_classes = len(labels.classes)
    widest = int(min(max(2, adjacency.structure.bytes_a_node / _ELEMENT_BYTES), _MOST_CLASSES))
    if num_classes <= widest:
        return _shares(adjacency, matrix, labels, alpha, sigma, dtype)

    # A class's share does not depend on how the other labels are divided, so they become one class.
    shares = allocate((adjacency.structure.num_nodes, num_classes), dtype, labels.nodes.device)
    with leading("classes") as task:
        for start in range(0, num_classes, widest - 1):
            task.reach(start / num_classes)
            count, own = min(widest - 1, num_classes - start), labels.columns - start
            columns = torch.where((own >= 0) & (own < count), own, count)
            block = labels._replace(columns=columns, classes=labels.classes[: count + 1])
            found, reached = _shares(adjacency, matrix, block, alpha, sigma, dtype)
            found = torch.where(reached[:, None], found[:, :count], 1 / num_classes)
            shares[:, start : start + count] = found
    sums = shares.sum(1, keepdim=True)
    return shares / sums if shares.requires_grad else shares.div_(sums), reached


def _shares(
    adjacency: Adjacency,
    matrix: SymmetricMatrix,
    labels: Sources,
    alpha: Tensor,
    sigma: Tensor,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    labelled, columns = labels.nodes, labels.columns
    scale, num_classes = adjacency.scale, len(labels.classes)
    later = _DOUBLE if dtype == torch.float64 else _LATER_SINGLE
    fits_single = dtype == torch.float32 and float(alpha.detach()) <= _SINGLE_PRECISION_ALPHA
    first = _FIRST_SINGLE if fits_single else later

    # Shares do not depend on the overall size, so choose one that float32 can hold.
    strengths = degree_power(adjacency, sigma, labelled)[0] * labels.weights
    strengths = strengths / adjacency.structure.peak(strengths)
    rhs = scale.new_zeros((len(scale), num_classes), dtype=first.dtype)
    rhs.index_put_((labelled, columns), strengths.to(first.dtype))
    rows = _solve_round(System(matrix, 1.0, alpha, scale=scale), rhs, scale, first)
    shares = rows.shares.to(dtype)
    if not adjacency.structure.any(~rows.settled):
        return shares, rows.settled

    sources = scale.new_zeros(len(scale)).index_put_((labelled,), strengths)
    classes = torch.zeros_like(sources, dtype=torch.int64).index_put_((labelled,), columns)
    frontier = Frontier(adjacency, matrix, rows.settled, sources > 0, spreads=bool(alpha > 0))
    nodes, rows = frontier.nodes, rows._replace(settled=rows.settled | ~frontier.reached)
    scale, sources, classes = (gather(part, nodes) for part in (scale, sources, classes))
    rounds = _LaterRounds(frontier, alpha, scale, sources, classes, later)
    found = rounds.settle(_Rows(*(gather(part, nodes) for part in rows)))
    shares = shares.index_put((nodes,), found.to(dtype))
    return torch.where(frontier.reached[:, None], shares, 1 / num_classes), frontier.reached


def _solve_round(
    system: System,
    rhs: Tensor,
    scale: Tensor,
    precision: _Precision,
    boundary: Tensor | None = None,
) -> _Rows:
    """Solve once and settle what can be. The ``boundary`` has neighbours that were left out."""
    alpha, structure = float(system.alpha.detach()), system.matrix.structure
    single = precision.dtype == torch.float32
    stopping = Stopping(
        precision.rtol, 1 + 2 * alpha, single, precision.aim, scale.detach(), max_norm=True
    )
    x, row_errors = solve(system, rhs, stopping, row_errors=True)
    # Lifting negative noise to zero must not cut the gradient of a score that is truly small.
    x = x - x.detach().clamp(max=0) if x.requires_grad else x.clamp_(min=0)
    totals = x.sum(1)

    with torch.no_grad():
        sums = totals * scale
        # A residual in proportion to a row's own sum moves other rows only in proportion to theirs.
        errors = (row_errors * scale - precision.accuracy / 20 * sums).clamp_(min=0)
        if boundary is not None:
            errors += alpha * sums * boundary
        bound, top = (structure.by_node(structure.max_by_graph(each)) for each in (errors, sums))
        # A huge alpha leaves float64 fewer digits; give up some accuracy to keep advancing.
        least = (bound / precision.accuracy).minimum(top / 100).maximum(bound / _LEAST_ACCURACY)
        smallest_total = math.sqrt(torch.finfo(x.dtype).tiny)
        settled = (sums >= least) & (totals > smallest_total)

    inverse = torch.where(settled, 1 / torch.where(settled, totals, 1.0), 0.0)
    log_sums = torch.where(settled, totals * scale, 1.0).log()
    return _Rows(x * inverse[:, None], log_sums, settled)


class _LaterRounds(NamedTuple):
    """The rounds after the first, with the vectors in the order of the frontier."""

    frontier: Frontier
    alpha: Tensor
    scale: Tensor
    sources: Tensor
    classes: Tensor
    precision: _Precision

    def settle(self, first: _Rows) -> Tensor:
        """Return all shares. Each round covers a window, so a long graph takes linear time."""
        alpha, size = float(self.alpha.detach()), len(self.scale)
        # Scores fall by at least acosh(1 + 1/α) in each hop.
        hops = 2 + int(math.log((1 + alpha) / self.precision.aim) / _decay(alpha))
        starts = self.frontier.window(first.settled[:0], 0, 0).stop
        rows = _Rows(
            first.shares[:starts].double(), first.log_sums[:starts], first.settled[:starts]
        )
        finished, start, num_open = [], 0, -1
        while (window := self.frontier.window(rows.settled, start, hops)).num_open:
            stop = start + len(rows.settled)
            if window.num_open == num_open:
                if stop == size:
                    raise ConvergenceError(
                        f"float64 cannot resolve the scores of {num_open} nodes at "
                        f"alpha = {alpha:g}; lower alpha"
                    )
                hops, num_open = 2 * hops, -1
                continue
            finished.append(rows.shares[: window.start - start])
            rows = _Rows(*(_slide(part, window.start - start, window.stop - stop) for part in rows))
            rows, start, num_open = (
                rows.joined(self._round(window, rows)),
                window.start,
                window.num_open,
            )
        return torch.cat([*finished, rows.shares])

    def _round(self, window: Window, rows: _Rows) -> _Rows:
        own = slice(window.start, window.stop)
        scale, sources, classes = self.scale[own], self.sources[own], self.classes[own]
        matrix, free = self.frontier.matrix(window), ~rows.settled
        log_held = rows.log_sums - scale.log()
        is_source = free & (sources > 0)
        log_sources = torch.where(is_source, sources, 1.0).log()

        with torch.no_grad():
            # The largest term of the right-hand side sets this round's unit.
            structure = matrix.structure
            (low, high), (at_low, at_high) = structure.at_ends(free), structure.at_ends(log_held)
            pull = structure.split(matrix.values)[0].log() + self.alpha.log()
            pull += torch.where(low, at_high, at_low)
            terms = pull.where(low != high, -math.inf), log_sources.where(is_source, -math.inf)
            unit = structure.peak(torch.cat(terms))

        # Rows far behind the boundary may be too large for this unit, and touch no free node.
        held = (log_held - unit).clamp(max=600).exp()[:, None] * rows.shares
        strengths = torch.where(is_source, log_sources - unit, -math.inf).exp()
        rhs = (self.alpha * (matrix @ held)).scatter_add(1, classes[:, None], strengths[:, None])
        rhs = torch.where(free[:, None], rhs, 0.0)
        system = System(matrix, 1.0, self.alpha, free[:, None], scale)
        boundary = torch.arange(window.start, window.stop, device=rhs.device) >= window.boundary
        new = _solve_round(system, rhs, scale, self.precision, boundary)
        return new._replace(log_sums=new.log_sums + unit * new.settled)


def _decay(alpha: float) -> float:
    return math.acosh(1 + 1 / alpha) if alpha > 0 else math.inf


def _slide(rows: Tensor, dropped: int, added: int) -> Tensor:
    return torch.cat([rows[dropped:], rows.new_zeros((added, *rows.shape[1:]))])
