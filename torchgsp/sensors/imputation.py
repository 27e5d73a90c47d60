"""Filling the gaps in readings from a network of sensors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure, without_autocast, working_dtype
from torchgsp.graph import Graph, adjacency_of, as_signal, operation
from torchgsp.linalg import SymmetricMatrix
from torchgsp.monitor import current_task, leading
from torchgsp.recovery.problems import attach_gradient
from torchgsp.sensors import uncertainty, whittle
from torchgsp.sensors.cosine import to_frequencies
from torchgsp.sensors.field import Field, Noise, Space
from torchgsp.sensors.gaps import Conditional, Gaps
from torchgsp.sensors.graph_learning import learn_graph
from torchgsp.sensors.laplacian import Laplacian

_DEFAULT_TOL = {torch.float32: 3e-3, torch.float64: 1e-7}
# A small array is drawn several times, up to about this many cells in all.
_DRAWN_CELLS = 1 << 17
_MOST_DRAWS = 64
_MOST_ROUNDS = 40
# The fit has settled when the spectra move by less than this, in root mean square.
_SETTLED = 0.03
# In standard deviations, the accuracy of the solves within the fit.
_ROUGH = 0.05


@dataclass(frozen=True)
class Imputation:
    """The result of :func:`impute`.

    Attributes:
        values: ``(N, T)``, without gaps.
        std: The standard deviation of each value's error. It has no gradient, and is zero for a
            reading that was kept.
        graph: The graph that was given, or the one that was learned.
    """

    __module__ = "torchgsp"

    values: Tensor
    std: Tensor
    graph: Graph


@operation
@without_autocast
def impute(
    graph: Graph | None,
    values: ArrayLike | None = None,
    *,
    denoise: bool = False,
    tol: float | None = None,
) -> Imputation:
    """Fill the gaps in a table of stations by time steps, from space and time together.

    The readings are taken to be a Gaussian field. At each frequency ``ω`` in time, its precision
    between the stations is ``a(ω) + b(ω) L + c(ω) L²``, apart from a few patterns that span the
    whole network and have spectra of their own. All of this is fitted to the readings by maximum
    likelihood, and each gap gets its conditional mean and standard deviation.

    The values are differentiable in the readings and the edge weights, with the fitted spectra and
    patterns held fixed.

    Args:
        graph: The stations. With ``None``, or as ``impute(values)``, :func:`learn_graph` finds it.
        values: ``(N, T)``, at equally spaced times, with NaN for the gaps.
        denoise: Whether to remove white noise from the readings too. Otherwise they are kept.
        tol: The solver's error, in standard deviations: 3e-3 in float32 and 1e-7 in float64.

    Example:
        >>> import torchgsp as tg
        >>> readings = torch.arange(4.0)[:, None] + torch.linspace(0, 6, 40).sin()
        >>> truth, readings[1, 20] = float(readings[1, 20]), torch.nan
        >>> filled = impute(tg.generators.path(4), readings)
        >>> abs(float(filled.values[1, 20]) - truth) < 0.01
        True
    """
    if values is None and not isinstance(graph, Graph | None):
        graph, values = None, graph
    if values is None:
        raise TypeError("impute needs values, of shape (stations, steps)")
    table = (
        checks.as_floats(values, "values") if graph is None else as_signal(graph, values, "values")
    )
    if table.ndim != 2:
        raise ValueError(f"values must have shape (stations, steps), not {tuple(table.shape)}")
    rule = "a reading must be finite, or NaN for a gap"
    checks.require_between(table.where(~table.isnan(), 0), "values", rule=rule)
    if table.isnan().all():
        raise ValueError("values holds no reading, so there is nothing to fill the gaps from")
    dtype = working_dtype(table.dtype)
    tol = _DEFAULT_TOL[dtype] if tol is None else checks.require_fraction(tol, "tol")
    if graph is None:
        # Stations that rise and fall together are neighbours, whatever their levels.
        anomalies = table.detach().to(dtype) - table.detach().to(dtype).nanmean(0)
        graph = learn_graph(anomalies - anomalies.nanmean(1, keepdim=True))

    laplacian = adjacency_of(graph).laplacian("combinatorial")
    if graph.batch is None:
        filled, std = _impute(laplacian, table.to(dtype), denoise, tol)
    else:
        filled, std = torch.zeros_like(table, dtype=dtype), torch.zeros_like(table, dtype=dtype)
        for number in graph.batch.unique().tolist():
            inside = graph.batch == number
            if table[inside].isnan().all():
                raise ValueError(f"values holds no reading in graph {number} of the batch")
            own = _restrict(laplacian, inside), table[inside].to(dtype)
            filled[inside], std[inside] = _impute(*own, denoise, tol)
    return Imputation(filled.to(table.dtype), std.to(table.dtype), graph)


def _restrict(matrix: SymmetricMatrix, inside: Tensor) -> SymmetricMatrix:
    """Return the block of one graph of a batch."""
    ends = matrix.structure.ends
    kept = inside[ends[0]]
    structure = Structure((inside.cumsum(0) - 1)[ends[:, kept]], int(inside.sum()))
    return SymmetricMatrix(structure, matrix.values[torch.cat([kept, inside])])


@leading("imputation")
def _impute(
    matrix: SymmetricMatrix, table: Tensor, denoise: bool, tol: float
) -> tuple[Tensor, Tensor]:
    is_missing = table.isnan()[:, None]
    if not (denoise or is_missing.any()):
        return table.clone(), torch.zeros_like(table)
    centre = table.nanmean()
    known = (table[:, None].masked_fill(is_missing, 0) - centre).masked_fill_(is_missing, 0)
    spread = (known.detach().norm(dtype=torch.float64) / (~is_missing).sum().sqrt()).to(known.dtype)
    known = known / spread.where(spread > 0, 1)

    laplacian = Laplacian(matrix, known.dtype)
    with torch.no_grad():
        conditional, mean, variance = _Fit(laplacian, known.detach(), is_missing).run(tol)
    field, gaps = conditional.field, conditional.gaps
    if torch.is_grad_enabled() and (known.requires_grad or matrix.values.requires_grad):
        pull = -gaps.take(field(gaps.put(mean, known)))
        (mean,) = attach_gradient(
            (mean,), (pull,), lambda grads: (conditional.solve(grads[0], tol / 100),)
        )
    filled = gaps.put(mean, known)
    if denoise:
        # Q x is zero in the gaps, and elsewhere the readings over their covariance.
        noise = field.noise_variance().to(known.dtype)[:, None, None]
        removed = (noise * field(filled)).masked_fill(is_missing, 0)
        filled = filled - removed
        variance = uncertainty.after_denoising(variance, noise, removed.detach(), is_missing)
    filled = torch.addcmul(centre, filled[:, 0], spread.where(spread > 0, 1))
    return filled if denoise else filled.where(is_missing[:, 0], table), variance[
        :, 0
    ].sqrt_() * spread


class _Fit:
    """Stochastic expectation maximisation: draw the gaps from the field, and fit it to the draws.

    Every round uses the same random numbers, so the rounds converge, and each solve starts close.
    """

    def __init__(self, laplacian: Laplacian, known: Tensor, is_missing: Tensor) -> None:
        self._laplacian, self._known, self._is_missing = laplacian, known, is_missing
        self._draws = max(1, min(_MOST_DRAWS, _DRAWN_CELLS // known.numel()))
        copies = is_missing.expand(-1, self._draws, -1)
        self._gaps = Gaps(is_missing)
        self._drawn_gaps = self._gaps if self._draws == 1 else Gaps(copies)
        generator = torch.Generator(known.device).manual_seed(0)
        self._noise = Noise.draw(laplacian, known.expand_as(copies), generator)
        self._rounds = 0

    def run(self, tol: float) -> tuple[Conditional, Tensor, Tensor]:
        """Return the fitted distribution, its mean in the gaps, and an array of variances."""
        known, gaps, is_missing = self._known, self._gaps, self._is_missing
        space = whittle.make_space(self._laplacian, torch.ones_like(known[:, 0, :1]))
        guess = Conditional(whittle.first_guess(space, known.shape[-1]), gaps)
        mean = guess.fill(known, known.new_zeros(len(gaps.cells)), 0, 1e-3)
        field, drawn = self._settle(space, gaps.put(mean, known).expand(self._drawn_gaps.shape))

        mean = Conditional(field, gaps).fill(known, mean, _ROUGH)
        expected, doubt = gaps.put(mean, known), known.new_zeros(())
        richer = whittle.add_patterns(field, to_frequencies(expected), to_frequencies(drawn))
        if richer is not space:
            errors = drawn - expected
            field, drawn = self._settle(richer, drawn)
            doubt = uncertainty.pattern_variance(field, expected, errors)
            del errors
        del self._noise, expected

        conditional = Conditional(field, gaps)
        mean = conditional.fill(known, mean, tol)
        squares = gaps.take((drawn - gaps.put(mean, known)).square_().mean(1))
        variance = gaps.put(uncertainty.gap_variance(conditional, is_missing, squares, self._draws))
        variance *= uncertainty.station_factors(field, drawn, is_missing)
        return conditional, mean, variance.addcmul_(is_missing, doubt)

    def _settle(self, space: Space, drawn: Tensor) -> tuple[Field, Tensor]:
        gaps, last = self._drawn_gaps, None
        for _ in range(_MOST_ROUNDS):
            self._rounds += 1
            current_task().reach(self._rounds / (self._rounds + 6))
            field = whittle.fit(space, to_frequencies(drawn))[0]
            spectrum = field.spectrum().log()
            is_settled = last is not None and (spectrum - last).square().mean() < _SETTLED**2
            rtol, noise, last = 0 if is_settled else 0.2, field.colour(self._noise), spectrum
            filled = Conditional(field, gaps).fill(
                self._known, gaps.take(drawn), _ROUGH, rtol, noise
            )
            drawn = gaps.put(filled, self._known)
            if is_settled:
                break
        return field, drawn
