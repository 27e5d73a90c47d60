"""The field that best explains a complete array, by Whittle's likelihood."""

import math

import torch
from torch import Tensor

from torchgsp.engine import exact_product, scatter_sum
from torchgsp.sensors.field import Field, Normal, Space, split
from torchgsp.sensors.laplacian import Laplacian

# For readings of unit variance. It keeps the precision finite where they have no noise.
_LEAST_POWER = 1e-9
# Of b + c. It bounds the condition number in space, and so the iterations of a solve.
_LEAST_SHIFT = 1e-6
# A band's fit rests on this many coefficients, which leaves predictions about 1% from the best.
_BAND_VALUES = 128
_LANCZOS_STEPS = 24
_UPDATES = 60
_PATTERN_COUNTS = (2, 6, 14)
_STEPS_A_PATTERN = 24
# About the log-likelihood that a pattern gains from having its own spectrum, even in pure noise.
_PATTERN_PENALTY = 5
# Of log-likelihood for each value tried. Filled gaps leak a little between the two halves.
_LEAST_GAIN = 0.01


class Bands:
    """Overlapping triangular bands of frequencies. The first is frequency 0 alone, the mean.

    A band's width is ``growth`` times its frequency, and ``least`` at the least.
    """

    def __init__(self, like: Tensor, least: int, growth: float) -> None:
        steps, peaks = like.shape[-1], [0, 1]
        while (following := peaks[-1] + max(least, int(growth * peaks[-1]))) < steps - least // 2:
            peaks.append(following)
        # The last band is flat beyond its peak.
        self._count = min(len(peaks), steps)
        at, k = torch.tensor(peaks, device=like.device), torch.arange(steps, device=like.device)
        self._below = torch.searchsorted(at, k, right=True) - 1
        self._above = (self._below + 1).clamp(max=self._count - 1)
        widths = (at[self._above] - at[self._below]).clamp(min=1)
        self._share = ((k - at[self._below]).double() / widths).clamp(max=1)[:, None]

    def mean(self, values: Tensor) -> Tensor:
        """Average ``(T, ...)`` values into ``(bands, ...)``."""
        values = torch.cat([values, torch.ones_like(values[:, :1])], 1).double()
        sums = scatter_sum(values * (1 - self._share), self._below, self._count)
        sums += scatter_sum(values * self._share, self._above, self._count)
        return sums[:, :-1] / sums[:, -1:]

    def spread(self, values: Tensor) -> Tensor:
        """Interpolate positive ``(bands, ...)`` values geometrically."""
        # In steps of 3%, the fit is constant near the data, so a gradient that holds it is exact.
        logarithms = (32 * values.log()).round() / 32
        return logarithms[self._below].lerp(logarithms[self._above], self._share).exp()


def make_space(laplacian: Laplacian, patterns: Tensor) -> Space:
    """Find the Gauss quadrature of M's spectrum, by Lanczos' method on random signals."""
    size, exact = len(patterns), torch.linalg.qr(patterns.double())[0]
    probes = Normal(exact)(size, min(256, 4 + 8192 // size)).sign_()
    vector = split(exact, probes)[1]
    vector, last = vector / vector.norm().clamp(min=1e-6), torch.zeros_like(vector)
    diagonal, beside = [], [exact.new_zeros(())]
    for _ in range(_LANCZOS_STEPS):
        image = laplacian(vector)
        diagonal.append((image * vector).sum())
        image = split(exact, image - diagonal[-1] * vector - beside[-1] * last)[1]
        beside.append(image.norm())
        last, vector = vector, image * (1 / beside[-1]).where(beside[-1] > 1e-8, 0)
    matrix = torch.stack(diagonal).diag() + torch.stack(beside[1:-1]).diag(-1)
    points, vectors = torch.linalg.eigh(matrix)
    moments = points.clamp(min=0)[:, None] ** torch.arange(3, device=exact.device)
    return Space(laplacian, exact.to(patterns.dtype), moments, vectors[0].square())


def first_guess(space: Space, steps: int) -> Field:
    """Return a field that is moderately smooth in both space and time."""
    k = torch.arange(steps, dtype=space.patterns.dtype, device=space.patterns.device)
    in_time = (2 * torch.sin((k + 0.5) * (math.pi / (2 * steps)))).square()
    of_graph = torch.stack([0.1 * in_time, in_time + 0.3 * (k > 0) + 1e-3, 0 * k])
    return Field(space, of_graph[None, :1], of_graph)


def fit(space: Space, coefficients: Tensor) -> tuple[Field, Tensor]:
    """Fit ``(N, copies, T)`` cosine coefficients. Return each frequency's log-likelihood too."""
    scores, rest = space.split(coefficients)
    powers = scores.square().mean(1).T.double()
    bands = Bands(coefficients, 8, 0.25)
    smoothed = bands.mean(powers) + _LEAST_POWER
    # One coefficient says little about a pattern's mean, which must not be held near zero.
    smoothed[0] = smoothed[:2].sum(0)
    of_patterns = bands.spread(1 / smoothed)
    likelihood = (of_patterns.log() - of_patterns * powers).sum(1) / 2

    image, dimension = space.split(space.laplacian(rest))[1], max(1, space.dimension)
    pairs = (rest, rest), (rest, image), (image, image)
    powers = torch.stack([(u * v).sum(0).mean(0) for u, v in pairs], 1).double() / dimension
    bands = Bands(coefficients, math.ceil(_BAND_VALUES / dimension), 0.05)
    of_graph = bands.spread(_maximise(space, bands.mean(powers).clamp(min=0)))
    logarithms = (of_graph @ space.moments.T).log() @ space.weights
    likelihood += space.dimension * (logarithms - (of_graph * powers).sum(1)) / 2
    dtype = coefficients.dtype
    return Field(
        space, of_patterns.T[:, None].to(dtype), of_graph.T.contiguous().to(dtype)
    ), likelihood


def _maximise(space: Space, powers: Tensor) -> Tensor:
    """Return each band's a, b and c, given its means of ``x . x``, ``x . M x`` and ``x . M² x``.

    They maximise ``mean(log(a + b λ + c λ²)) - (a, b, c) . powers``, which is concave.
    Richardson and Lucy's multiplicative update keeps them positive.
    """
    moments, weighted = space.moments, space.weights[:, None] * space.moments
    powers = powers + _LEAST_POWER * weighted.sum(0).clamp(min=1e-3)
    found = 1 / powers
    for _ in range(_UPDATES):
        found = found * ((found @ moments.T).reciprocal() @ weighted) / powers
    found[:, 0] = found[:, 0].maximum(_LEAST_SHIFT * found[:, 1:].sum(1))
    return found.maximum(1e-3 * _LEAST_SHIFT * found.amax(1, keepdim=True))


def add_patterns(field: Field, expected: Tensor, drawn: Tensor) -> Space:
    """Add as many principal components of the ``expected`` coefficients as help.

    To judge that, they are found from the odd frequencies and tried on the even ones of ``drawn``.
    """
    space, (size, _, steps) = field.space, expected.shape
    most = min(size // 3 + 2, size - 3, steps // _STEPS_A_PATTERN)
    counts = sorted({min(count, most) for count in _PATTERN_COUNTS if most > 0})
    if not counts:
        return space
    # Partly whitened, so that the patterns serve the fast changes as well as the slow ones.
    rows = space.split(expected)[1][:, 0].mul_(field.spectrum().pow(0.25).to(expected.dtype))

    def with_patterns(components: Tensor) -> Space:
        return make_space(space.laplacian, torch.cat([space.patterns, components], 1))

    trial = _principal_components(rows[:, 1::2].contiguous(), counts[-1])
    chosen, best = 0, float(fit(space, drawn)[1][2::2].sum()) + _LEAST_GAIN * size * steps / 2
    for count in counts:
        merit = float(fit(with_patterns(trial[:, :count]), drawn)[1][2::2].sum())
        if (merit := merit - _PATTERN_PENALTY * count) <= best:
            break
        chosen, best = count, merit
    return with_patterns(_principal_components(rows[:, 1:], chosen)) if chosen else space


def _principal_components(rows: Tensor, count: int) -> Tensor:
    """Return the leading left singular vectors, by subspace iteration."""
    basis = Normal(rows)(len(rows), 2 * count + 8)
    for _ in range(4):
        basis = torch.linalg.qr(exact_product(rows, exact_product(rows.T, basis)))[0]
    small = exact_product(basis.T, rows).double()
    rotation = torch.linalg.eigh(small @ small.T)[1].flip(1)[:, :count]
    return exact_product(basis, rotation.to(basis.dtype))
