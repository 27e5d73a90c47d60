"""Filling the gaps in readings from a network of sensors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure, without_autocast, working_dtype
from torchgsp.graph import Graph, adjacency_of, as_signal, operation
from torchgsp.linalg import SymmetricMatrix
from torchgsp.monitor import leading
from torchgsp.recovery.problems import attach_gradient
from torchgsp.sensors.field import Field
from torchgsp.sensors.fitting import estimate
from torchgsp.sensors.gaps import Conditional
from torchgsp.sensors.graph_learning import learn_graph
from torchgsp.sensors.laplacian import Laplacian

_DEFAULT_TOL = {torch.float32: 3e-3, torch.float64: 1e-7}
# Of the noise's variance, what is left at least after denoising: its own estimate is not exact.
_LEAST_REMAINDER = 0.1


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

    laplacian = Laplacian(matrix)
    with torch.no_grad():
        estimates = estimate(laplacian, known.detach(), is_missing, tol)
    needs_gradients = torch.is_grad_enabled() and (
        known.requires_grad or matrix.values.requires_grad
    )
    filled = variance = known.new_zeros(())
    for share, conditional, mean, own_variance in estimates:
        with torch.set_grad_enabled(needs_gradients):
            own = conditional.gaps.put(
                _with_gradient(conditional, mean, known, tol) if needs_gradients else mean, known
            )
            if denoise:
                own, own_variance = _denoised(conditional.field, own, own_variance, is_missing)
        filled, variance = filled.addcmul(share, own), variance.addcmul(share, own_variance)
    filled = torch.addcmul(centre, filled[:, 0], spread.where(spread > 0, 1))
    std = variance[:, 0].sqrt_() * spread
    return filled if denoise else filled.where(is_missing[:, 0], table), std


def _with_gradient(conditional: Conditional, mean: Tensor, known: Tensor, tol: float) -> Tensor:
    """The mean is where ``Q x`` is zero in the gaps, so its gradient takes one more solve."""
    gaps = conditional.gaps
    pull = -gaps.take(conditional.field(gaps.put(mean, known)))
    (mean,) = attach_gradient((mean,), (pull,), lambda g: (conditional.solve(g[0], tol / 100),))
    return mean


def _denoised(
    field: Field, filled: Tensor, variance: Tensor, is_missing: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the signal under the readings, and its variance.

    White noise of variance ``s`` has the conditional mean ``s Q x``, for the filled array ``x``.
    """
    noise = field.noise_variance().to(filled.dtype)[:, None, None]
    removed = (noise * field(filled)).masked_fill(is_missing, 0)
    counts = (~is_missing).sum(2, keepdim=True).clamp(min=1)
    left = noise - removed.detach().square().sum(2, keepdim=True) / counts
    return filled - removed, (variance - noise).maximum(left.maximum(_LEAST_REMAINDER * noise))
