"""A Gaussian field on stations and time steps, given by its precision ``Q``.

The cosine transform in time makes the frequencies independent. At frequency ``k``,

    Q[k] = U diag(d[k]) Uᵀ + P (a[k] + b[k] M + c[k] M²) P,    P = I - U Uᵀ,    M = P L P.

The columns of ``U`` are a few patterns that span the whole network, and the graph explains the
rest. Arrays are ``(stations, copies, steps)``, where the copies are independent draws.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine import exact_product, scatter_sum
from torchgsp.sensors.cosine import to_frequencies, to_series
from torchgsp.sensors.laplacian import Laplacian

# The noise on the edges is drawn in parts of about this many values.
_EDGE_VALUES = 1 << 22


@dataclass(frozen=True)
class Space:
    """The Laplacian, the orthonormal ``(N, patterns)`` U, and M's spectrum as a quadrature rule.

    ``moments`` is ``(points, 3)``: 1, λ and λ² at the points. Their ``weights`` add up to 1.
    """

    laplacian: Laplacian
    patterns: Tensor
    moments: Tensor
    weights: Tensor

    @property
    def dimension(self) -> int:
        """That of the space that the patterns leave."""
        return len(self.patterns) - self.patterns.shape[1]

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``Uᵀ x`` and ``P x``."""
        return split(self.patterns, x)

    def combine(self, scores: Tensor, rest: Tensor) -> Tensor:
        """Return ``U scores + P rest``."""
        own = scores.flatten(1) - exact_product(self.patterns.T, rest.flatten(1))
        return exact_product(self.patterns, own).view(rest.shape).add_(rest)


def split(patterns: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the scores of ``(N, ...)`` values on orthonormal patterns, and what they leave."""
    scores = exact_product(patterns.T, x.flatten(1))
    rest = exact_product(patterns, -scores).view(x.shape).add_(x)
    return scores.view(-1, *x.shape[1:]), rest


class Normal:
    """Standard normal numbers that are the same in every run, on every device."""

    def __init__(self, like: Tensor) -> None:
        self._generator, self._to = torch.Generator().manual_seed(0), (like.device, like.dtype)

    def __call__(self, *shape: int) -> Tensor:
        """Return the next ones."""
        drawn = torch.randn(shape, generator=self._generator, dtype=torch.float32, device="cpu")
        return drawn.to(*self._to)


class Noise(NamedTuple):
    """Independent arrays, of which two are white and ``rough`` has the covariance ``L``."""

    white: Tensor
    rough: Tensor
    other: Tensor

    @classmethod
    def draw(cls, laplacian: Laplacian, like: Tensor) -> "Noise":
        """Draw arrays of the shape of ``like``."""
        structure, size, normal = laplacian.structure, len(like), Normal(like)
        # Devices list a node's edges in different orders.
        order = (structure.ends[0].long() * size + structure.ends[1]).argsort()
        roots = laplacian.weights[order].sqrt().to(like.dtype)[:, None]
        rough, (low, high) = like.new_empty(size, like[0].numel()), structure.ends[:, order]
        for part in rough.split(max(16, _EDGE_VALUES // max(1, len(roots))), 1):
            flow = normal(len(roots), part.shape[1]).mul_(roots)
            part.copy_(scatter_sum(flow, low, size).sub_(scatter_sum(flow, high, size)))
        return cls(normal(*like.shape), rough.view(like.shape), normal(*like.shape))


@dataclass(frozen=True)
class Field:
    """``of_patterns`` is ``d``, ``(patterns, 1, T)``, and ``of_graph`` is ``(3, T)``: a, b, c."""

    space: Space
    of_patterns: Tensor
    of_graph: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        """Return ``Q x``."""
        space, (a, b, c) = self.space, self.of_graph
        scores, rest = space.split(to_frequencies(x))
        inner = space.split(space.laplacian(rest).mul_(c))[1].addcmul_(rest, b)
        outer = space.laplacian(inner).addcmul_(rest, a)
        del rest, inner
        return to_series(space.combine(scores * self.of_patterns, outer))

    def colour(self, noise: Noise) -> Tensor:
        """Return noise whose covariance is ``Q``."""
        space, (a, b, c) = self.space, self.of_graph.sqrt()
        rest = space.laplacian(space.split(noise.other)[1]).mul_(c)
        rest.addcmul_(noise.rough, b).addcmul_(noise.white, a)
        scores = space.split(noise.white)[0]
        return to_series(space.combine(scores * self.of_patterns.sqrt(), rest))

    def beyond(self, earlier: "Field", momentum: float) -> "Field":
        """Go on by that share of the way from an earlier field, geometrically."""
        pairs = (self.of_patterns, earlier.of_patterns), (self.of_graph, earlier.of_graph)
        return Field(
            self.space, *(new * (new / old).clamp(0.25, 4) ** momentum for new, old in pairs)
        )

    def spectrum(self) -> Tensor:
        """Return the mean of Q's diagonal at each frequency, in float64."""
        space = self.space
        rest = space.dimension * (space.weights @ space.moments @ self.of_graph.double())
        return (rest + self.of_patterns.sum((0, 1))) / len(space.patterns)

    def stiffness(self) -> Tensor:
        """Return roughly each station's diagonal of Q, over the mean of all stations."""
        degree, squares = self._row_sums()
        a, b, c = self.of_graph.double().mean(1)
        own: Tensor = a + b * degree + c * (degree.square() + squares)
        return own / own.mean()

    def noise_variance(self) -> Tensor:
        """Return for each station the least power that the field has, which noise would have."""
        if not self.space.dimension:
            return _slices(self.spectrum()[None]).amax(1).reciprocal()
        # This is about the highest eigenvalue of L whose eigenvector reaches the station.
        degree, squares = self._row_sums()
        highest = degree + squares / degree.where(degree > 0, 1)
        # A station with light edges varies by itself, but its instrument is no noisier for that.
        highest = highest.maximum(highest.kthvalue(math.ceil(0.9 * len(highest))).values)
        powers: Tensor = torch.linalg.vander(highest, N=3)
        return (powers @ _slices(self.of_graph.double())).amax(1).reciprocal()

    def _row_sums(self) -> tuple[Tensor, Tensor]:
        """Return the sums of each station's weights, and of their squares."""
        laplacian = self.space.laplacian
        return laplacian.degree, laplacian.structure.sum_at_ends(laplacian.weights.square())


def _slices(spectra: Tensor) -> Tensor:
    """Average over eighths of the frequencies, so that no peak is an accident of the fit."""
    return torch.stack([part.mean(1) for part in spectra.chunk(8, 1)], 1)
