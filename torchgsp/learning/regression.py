"""The default regression: harmonic interpolation, plus corrections weighted by cross-validation."""

from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Partition, Structure, gather, opaque, working_dtype
from torchgsp.graph import Adjacency, Graph, adjacency_of, as_labelled
from torchgsp.learning.geodesic import krige
from torchgsp.learning.harmonic import extension
from torchgsp.linalg import Stopping, System, solve

# The mean and the standard deviation of each correction's weight, before any label is seen.
_PRIORS = {"smooth": (0.15, 0.45), "geodesic": (0.5, 0.35)}
_SMOOTHING = 5.0
_RELAXATIONS = (1.0, 3.0)
_FEWEST_FOLDS, _MOST_FOLDS = 4, 20
# Each fold costs a fit of the whole graph, so a larger graph has fewer.
_NODES_TIMES_FOLDS = 20_000
_ENOUGH_HELD_OUT = 1000
# The solves for the smooth correction, and those that only weigh it, need few digits.
_CORRECTION_RTOL = {torch.float32: 1e-3, torch.float64: 1e-9}
_HELD_OUT_RTOL = {torch.float32: 1e-2, torch.float64: 1e-8}
# At those tolerances no smaller eigenvalue needs resolving, so the iterations can be in float32.
_ROUGH_CONDITION = 1e5
_BLOCK_ELEMENTS = 1 << 22


@opaque
def regress(
    graph: Graph, values: ArrayLike, mask: ArrayLike, *, parts: Collection[str] = tuple(_PRIORS)
) -> Tensor:
    """Predict the unknown values, as accurately as we know how; the known ones are kept.

    With ``h`` the result of :func:`interpolate`, this is

        h + w₁ (smooth - h) + w₂ (geodesic - h).

    Each column of each graph chooses its ``w`` by cross-validation on its own labels, and stays
    near a fixed prior when the labels say little. The result is differentiable in the values and
    the edge weights.

    Args:
        graph: The graph.
        values: ``(N, ...)``. What lies outside the mask is ignored, NaN included.
        mask: Which values are known: boolean, ``(N,)`` or the shape of ``values``.
        parts: The corrections. ``"smooth"`` approximates interpolation with ``L + 5 L D⁻¹ L``,
            which widens the spikes that ``h`` has at the labels. ``"geodesic"`` is kriging on
            shortest paths, for weighted graphs with few labels.

    Example:
        >>> path = Graph.from_edges([[0, 1], [1, 2]])
        >>> regress(path, [0, 0, 1], [True, False, True])
        tensor([0.0000, 0.5000, 1.0000])
    """
    labelled = as_labelled(graph, values, mask)
    parts = [parts] if isinstance(parts, str) else parts
    parts = [checks.require_choice(part, "each of parts", _PRIORS) for part in parts]
    if labelled.values.numel() == 0:
        return labelled.values
    adjacency = adjacency_of(graph).without_loops()
    dtype = working_dtype(labelled.values.dtype)
    stopping = Stopping.for_user(dtype, None, None)
    structure, known, smooths = adjacency.structure, labelled.centred, "smooth" in parts
    harmonic = known + extension(adjacency, labelled.mask, stopping)(known)
    if not parts:
        return labelled.keep_known(labelled.restore(harmonic))
    smooth = torch.zeros_like(harmonic)
    if smooths:
        loose = replace(stopping, rtol=_CORRECTION_RTOL[dtype])
        smooth = _Dirichlet(adjacency, labelled.mask, loose).widening(harmonic)

    # From here on, a label that is held out has the predictions that were made without it.
    mask = labelled.mask.expand_as(known)
    fold = _folds(structure, known, mask)
    if fits := int(fold.max()):
        loose = replace(stopping, rtol=_HELD_OUT_RTOL[dtype])
        width = max(1, _BLOCK_ELEMENTS // (len(known) * fits))
        columns = [slice(start, start + width) for start in range(0, known.shape[1], width)]
        blocks = [
            _held_out(adjacency, harmonic[:, own], mask[:, own], fold[:, own], fits, loose, smooths)
            for own in columns
        ]
        harmonic, smooth = (
            torch.where(fold > 0, torch.cat(left_out, 1), full)
            for full, *left_out in zip((harmonic, smooth), *blocks, strict=True)
        )
    corrections = {"smooth": smooth}
    if "geodesic" in parts:
        kriged, is_covered = krige(adjacency, known, labelled.mask)
        corrections["geodesic"] = torch.where(is_covered, kriged - harmonic, 0.0)
    stacked = torch.stack([corrections[part] for part in parts], 2)
    rows = fold.any(1).nonzero()[:, 0]
    weights = _weigh(
        Partition(_graphs_of(structure, rows), structure.num_graphs),
        *(gather(each, rows) for each in (stacked, known - harmonic, fold > 0)),
        *known.new_tensor([_PRIORS[part] for part in parts]).T,
    )
    corrected = harmonic + (stacked * structure.by_node(weights)).sum(2)
    return labelled.keep_known(labelled.restore(corrected))


class _Dirichlet:
    """Changes to a signal that keep it fixed under a mask.

    The work is done on ``D^1/2`` times the signal, with the normalised Laplacian ``𝓛``.
    """

    def __init__(self, adjacency: Adjacency, mask: Tensor, stopping: Stopping) -> None:
        self._matrix, self._scale = adjacency.normalized(), adjacency.scale[:, None]
        condition = _ROUGH_CONDITION if stopping.single else stopping.condition
        self._mask, self._stopping = mask, replace(stopping, condition=condition)
        self.is_reached = adjacency.sum_over_component(mask.to(torch.int32)) > 0
        one = torch.ones((), dtype=torch.float64, device="cpu")
        self._system = System(self._matrix, 0.0, one, self.is_reached & ~mask, adjacency.scale)

    def _laplacian(self, x: Tensor) -> Tensor:
        return x - self._matrix @ x

    def harmonic(self, signal: Tensor, sources: Tensor) -> Tensor:
        """Make a signal harmonic at the ``sources``, the only free nodes where it is not yet."""
        flux = self._laplacian(signal / self._scale) * sources
        return signal - solve(self._system, flux, self._stopping).x * self._scale

    def widening(self, harmonic: Tensor) -> Tensor:
        """Return roughly what interpolation with ``𝓛 + α𝓛²`` adds to a harmonic signal.

        That interpolant is some harmonic signal, blurred by ``(I + α𝓛)⁻¹``. Two steps of
        Richardson's iteration look for it, and harmonic interpolation supplies what they leave.
        """
        blur = System(self._matrix, 1.0, _SMOOTHING * self._system.alpha)
        rule = replace(self._stopping, condition=1 + 2 * _SMOOTHING)
        remainder, total = harmonic / self._scale, torch.zeros_like(harmonic)
        for relaxation in _RELAXATIONS:
            # The blur lowers the remainder by α times this. What that adds between the labels,
            # beyond a harmonic signal, has this as its Laplacian.
            spread = solve(blur, self._laplacian(remainder) * self._mask, rule).x
            change = solve(self._system, spread, self._stopping).x
            total = total + relaxation * change
            remainder = remainder - relaxation * (remainder - _SMOOTHING * spread - change)
        return total * self._scale


def _graphs_of(structure: Structure, nodes: Tensor) -> Tensor:
    return torch.zeros_like(nodes) if structure.batch is None else structure.batch[nodes]


def _folds(structure: Structure, known: Tensor, mask: Tensor) -> Tensor:
    """Deal each graph's labels into folds in the order of their values.

    The folds that are held out are numbered from 1, and all other entries are 0.
    """
    counts = structure.sum_by_graph(mask.long())
    sizes = structure.sum_by_graph(counts.new_ones(len(mask), 1)).clamp(min=1)
    folds = (_NODES_TIMES_FOLDS // sizes).clamp(_FEWEST_FOLDS, _MOST_FOLDS)
    fits = folds.minimum(-(-_ENOUGH_HELD_OUT * folds // counts.clamp(min=1))) * (counts > 1)

    nodes, columns = mask.nonzero().T
    graphs = _graphs_of(structure, nodes)
    problems, order = graphs * mask.shape[1] + columns, known[nodes, columns].argsort(stable=True)
    order = order[problems[order].argsort(stable=True)]
    rank = order.argsort() - (counts.flatten().cumsum(0) - counts.flatten())[problems]
    folds, fits = folds[graphs, 0], fits[graphs, columns]
    # When only some folds are held out, start with one that has neither extreme value.
    fold = (rank + folds // 2 * (fits < folds)) % folds + 1
    return counts.new_zeros(mask.shape).index_put_((nodes, columns), fold * (fold <= fits))


def _held_out(
    adjacency: Adjacency,
    harmonic: Tensor,
    mask: Tensor,
    fold: Tensor,
    fits: int,
    stopping: Stopping,
    smooths: bool,
) -> tuple[Tensor, Tensor]:
    """Return each label's harmonic value and smooth correction, in the fit without its fold."""
    structure, numbers = adjacency.structure, torch.arange(1, fits + 1, device=fold.device)
    hidden = fold[..., None] == numbers
    seen, full = (mask[..., None] & ~hidden).flatten(1), harmonic.repeat_interleave(fits, 1)
    problem = _Dirichlet(adjacency, seen, stopping)
    fit = problem.harmonic(full, hidden.flatten(1))
    smooth = problem.widening(fit) if smooths else torch.zeros_like(fit)
    counts = structure.sum_by_graph(seen.double()).clamp(min=1)
    mean = structure.by_node(structure.sum_by_graph(full * seen) / counts)
    own = (fold[..., None] - 1).clamp(min=0)

    def own_fit(values: Tensor) -> Tensor:
        return values.view(hidden.shape).gather(2, own)[..., 0]

    return own_fit(fit.where(problem.is_reached, mean)), own_fit(smooth)


def _weigh(
    graphs: Partition,
    corrections: Tensor,
    errors: Tensor,
    held_out: Tensor,
    mean: Tensor,
    deviation: Tensor,
) -> Tensor:
    """Regress the held-out errors on the corrections, under the prior: ``(graphs, C, parts)``."""
    total = graphs.sums
    x, errors = corrections * held_out[..., None], errors * held_out
    # In units of the errors and of the prior, one floor suits every scale.
    size = total(errors**2)
    unit = graphs.spread(torch.where(size > 0, size, 1.0).rsqrt())
    surprise, x = (errors - x @ mean) * unit, x * deviation * unit[..., None]
    gram, moments = total(x[..., None] * x[..., None, :]), total(x * surprise[..., None])
    count, leverage = total(held_out.double()), x.square().sum(2)
    identity, shift = (
        torch.eye(len(mean), dtype=x.dtype, device=x.device),
        torch.zeros_like(moments),
    )
    for _ in range(2):
        squares = (surprise - (x * graphs.spread(shift)).sum(2)) ** 2
        # Errors are often large just where the corrections are, and then say less.
        where_it_counts = total(squares * leverage) / total(leverage).clamp(min=1e-30)
        noise = where_it_counts.maximum(total(squares) / count.clamp(min=1))
        noise = (
            (noise + 1e-6 / count.clamp(min=1)) * count.clamp(min=1) / (count - 2).clamp(min=1e-3)
        )
        shift = torch.linalg.solve(gram + noise[..., None, None] * identity, moments[..., None])[
            ..., 0
        ]
    return mean + shift * deviation
