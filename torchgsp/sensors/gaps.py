"""The missing cells of an array, and the linear solve for their values under a field."""

import math

import torch
from torch import Tensor

from torchgsp.engine import exact_product, gather
from torchgsp.linalg import ConvergenceError
from torchgsp.monitor import Task
from torchgsp.sensors.field import Field

# The preconditioner cuts longer gaps into pieces, since a cell costs it the length of its piece.
_LONGEST_PIECE = 512
_MOST_ITERATIONS = 20_000


class Gaps:
    """A gap is a run of missing steps at one station. A vector has a value for each missing cell.

    Attributes:
        cells: The flat index of each missing cell in the ``(N, copies, T)`` array.
        stations: The station of each.
        offsets, lengths: Its place in its gap, and the gap's length.
    """

    def __init__(self, is_missing: Tensor) -> None:
        self.shape, steps = is_missing.shape, is_missing.shape[-1]
        self.cells = is_missing.flatten().nonzero()[:, 0]
        self.stations = (self.cells // is_missing[0].numel()).int()
        follows = self.cells.diff(prepend=self.cells[:1]) == 1
        self.offsets, self.lengths = _runs(~follows | (self.cells % steps == 0))

        # Pieces of like length are padded to the rows of one matrix, with the vector's last place.
        starts = (self.offsets % _LONGEST_PIECE == 0).nonzero()[:, 0]
        lengths = (self.lengths - self.offsets)[starts].clamp(max=_LONGEST_PIECE)
        self._pieces, self._places, done = [], torch.empty_like(self.cells), 0
        classes = lengths.double().log2().ceil()
        for power in classes.unique().tolist():
            offsets = torch.arange(min(int(2**power), steps), device=starts.device)
            is_inside = offsets < lengths[classes == power, None]
            members = (starts[classes == power, None] + offsets).where(is_inside, 0)
            self._pieces.append((members.int(), is_inside))
            self._places[members[is_inside]] = done + is_inside.flatten().nonzero()[:, 0]
            done += members.numel()

    def take(self, array: Tensor) -> Tensor:
        """Return the vector of an array's missing cells."""
        return gather(array.flatten(), self.cells)

    def put(self, vector: Tensor, known: Tensor | None = None) -> Tensor:
        """Return an array that holds the vector, and elsewhere the ``known`` values or zeros."""
        array = vector.new_zeros(self.shape) if known is None else known.expand(self.shape).clone()
        return array.flatten().scatter_(0, self.cells, vector).view(self.shape)

    def precondition(self, vector: Tensor, factor: Tensor) -> Tensor:
        """Multiply each piece by ``FᵀF``, for the leading block ``F`` of a triangular matrix."""
        parts = []
        for members, is_inside in self._pieces:
            own = factor[: members.shape[1], : members.shape[1]]
            rows = gather(vector, members.flatten()).view(members.shape)
            parts.append(exact_product(exact_product(rows, own.T).mul_(is_inside), own).flatten())
        return gather(torch.cat(parts), self._places) if parts else vector

    def diagonal(self, factor: Tensor) -> Tensor:
        """Return the diagonal of the map that :meth:`precondition` applies."""
        parts = [
            exact_product(is_inside.to(factor), factor[:width, :width].square()).flatten()
            for _, is_inside in self._pieces
            for width in is_inside.shape[1:]
        ]
        return gather(torch.cat(parts), self._places) if parts else factor.new_empty(0)

    @property
    def widest(self) -> int:
        """The size of the factor that is needed."""
        return self._pieces[-1][0].shape[1] if self._pieces else 1


def _runs(is_first: Tensor) -> tuple[Tensor, Tensor]:
    """Return each item's place in its run, and the run's length."""
    places = torch.arange(len(is_first) + 1, device=is_first.device)
    bounds = torch.cat([places[:-1][is_first], places[-1:]])
    runs = is_first.cumsum(0) - 1
    return (places[:-1] - bounds[runs]).int(), bounds.diff().int()[runs]


class Conditional:
    """A field's distribution in the gaps, given the other cells. Its precision is a part of Q.

    The preconditioner solves each gap as if all else were known. That is a Toeplitz system, and
    those of all lengths are leading blocks of one matrix, so one Cholesky factor serves them all.
    """

    def __init__(self, field: Field, gaps: Gaps) -> None:
        self.field, self.gaps = field, gaps
        spectrum, dtype = field.spectrum(), field.of_graph.dtype
        kernel = torch.fft.irfft(torch.cat([spectrum, spectrum[-1:]]) + 1e-12 * spectrum.max())
        lags = torch.arange(gaps.widest, device=kernel.device)
        lower = torch.linalg.cholesky(kernel[(lags - lags[:, None]).abs()])
        identity = torch.eye(gaps.widest, dtype=lower.dtype, device=lower.device)
        self._factor = torch.linalg.solve_triangular(lower, identity, upper=False).to(dtype)
        self._softness = gather(field.stiffness().reciprocal().to(dtype), gaps.stations)

    def lone_variance(self) -> Tensor:
        """Return about the variance of each missing cell, if its gap were the only one."""
        return self.gaps.diagonal(self._factor) * self._softness

    def fill(
        self, known: Tensor, start: Tensor, tol: float, rtol: float = 0, noise: Tensor | None = None
    ) -> Tensor:
        """Return the mean in the gaps or, given ``noise`` of covariance Q, a draw.

        The error ends near ``tol`` standard deviations, or ``rtol`` times that of ``start``.
        """
        gaps = self.gaps
        residual = gaps.take(self.field(gaps.put(start, known))).neg_()
        if noise is not None:
            residual += gaps.take(noise)
        return self.solve(residual, rtol, tol * math.sqrt(len(residual))).add_(start)

    def solve(self, rhs: Tensor, rtol: float, atol: float = 0.0) -> Tensor:
        """Run preconditioned conjugate gradient, to a tolerance in the preconditioner's norm."""
        gaps, task = self.gaps, Task("conjugate gradient")
        x, direction, residual = torch.zeros_like(rhs), torch.zeros_like(rhs), rhs.clone()
        first = last = math.inf
        for iteration in range(_MOST_ITERATIONS):
            search = gaps.precondition(residual, self._factor) * self._softness
            energy = abs(float((residual * search).sum(dtype=torch.float64)))
            first = first if iteration else energy
            goal = max(rtol**2 * first, atol**2)
            if energy <= goal:
                return x
            if not math.isfinite(energy):
                break
            task.converge(iteration, math.sqrt(energy / first), math.sqrt(goal / first))
            direction, last = search.add_(direction, alpha=energy / last), energy
            image = gaps.take(self.field(gaps.put(direction)))
            length = energy / (direction * image).sum(dtype=torch.float64)
            x.addcmul_(direction, length)
            residual.addcmul_(image, length, value=-1)
        raise ConvergenceError(
            f"filling the gaps did not converge in {iteration + 1} iterations; "
            "give the values in float64, or loosen tol"
        )
