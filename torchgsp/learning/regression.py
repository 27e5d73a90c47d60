"""The default regression: harmonic interpolation, plus corrections weighted by cross-validation."""

from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure, opaque, working_dtype
from torchgsp.graph import Adjacency, Graph, adjacency_of, as_labelled
from torchgsp.learning.geodesic import krige
from torchgsp.learning.harmonic import extension
from torchgsp.linalg import Stopping, System, solve

# The mean and the standard deviation of each correction's weight, before any label is seen.
_PRIORS = {"smooth": (0.15, 0.45), "geodesic": (0.5, 0.35)}
_SMOOTHING = 5.0
_RELAXATIONS = (1.0, 3.0)
_FOLDS = 20
_ENOUGH_HELD_OUT = 1000
_BLOCK_ELEMENTS = 1 << 22


@opaque
def regress(
    graph: Graph, values: ArrayLike, mask: ArrayLike, *, parts: Collection[str] = tuple(_PRIORS)
) -> Tensor:
    """Predict the unknown values, as accurately as we know how; the known ones are kept.

    This is :func:`interpolate` plus two corrections. Each column of each graph weights them
    by their cross-validated errors on its own labels, and stays near a fixed prior when the labels
    say little. The result is differentiable in the values and the edge weights.

    Args:
        graph: The graph.
        values: ``(N, ...)``. What lies outside the mask is ignored, NaN included.
        mask: Which values are known: boolean, ``(N,)`` or the shape of ``values``.
        parts: The corrections. ``"smooth"`` widens the spikes that harmonic interpolation has at
            the labels. ``"geodesic"`` is kriging on shortest paths, for weighted graphs with few
            labels.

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
    stopping = Stopping.for_user(working_dtype(labelled.values.dtype), None, None)
    known, mask = labelled.centred, labelled.mask.expand_as(labelled.centred)

    # Every correction holds predictions on the unknown nodes, and held-out ones on the known.
    width = max(1, _BLOCK_ELEMENTS // (len(known) * _FOLDS))
    blocks = [
        _cross_validate(adjacency, *block, stopping, "smooth" in parts)
        for block in zip(known.split(width, 1), mask.split(width, 1), strict=True)
    ]
    harmonic, smooth, held_out = (torch.cat(part, 1) for part in zip(*blocks, strict=True))
    corrections = {"smooth": smooth}
    if "geodesic" in parts:
        kriged, is_covered = krige(adjacency, known, labelled.mask)
        corrections["geodesic"] = torch.where(is_covered, kriged - harmonic, 0.0)
    if parts:
        stacked = torch.stack([corrections[part] for part in parts], 2)
        prior = known.new_tensor([_PRIORS[part] for part in parts]).T
        weights = _weigh(adjacency.structure, stacked, known - harmonic, held_out > 0, *prior)
        harmonic = harmonic + (stacked * adjacency.structure.by_node(weights)).sum(2)
    return labelled.keep_known(labelled.restore(harmonic))


def _folds(structure: Structure, known: Tensor, mask: Tensor) -> Tensor:
    """Deal each graph's labels into folds from 1 up, in the order of their values; 0 is none."""
    order = torch.where(mask, known.detach(), torch.inf).argsort(dim=0, stable=True)
    counts = structure.sum_by_graph(mask.long())
    rank = order.argsort(dim=0)
    if structure.batch is not None:
        order = order.gather(0, structure.batch[order].argsort(dim=0, stable=True))
        sizes = structure.batch.bincount()
        rank = order.argsort(dim=0) - (sizes.cumsum(0) - sizes)[structure.batch, None]
    # With many labels, a few folds say enough. Those in the middle take neither extreme value.
    wanted = structure.by_node(-(-_ENOUGH_HELD_OUT * _FOLDS // counts.clamp(min=1)))
    fold = (rank + _FOLDS // 2 * (wanted < _FOLDS)) % _FOLDS + 1
    return fold * (mask & (fold <= wanted) & structure.by_node(counts > 1))


def _cross_validate(
    adjacency: Adjacency, known: Tensor, mask: Tensor, stopping: Stopping, smooths: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the harmonic values, the smooth correction and the folds; labels are held out."""
    structure, fold = adjacency.structure, _folds(adjacency.structure, known, mask)
    fits = torch.arange(int(fold.max()) + 1, device=fold.device)
    seen = (mask[..., None] & ((fold[..., None] != fits) | (fits == 0))).flatten(1)
    given = known.repeat_interleave(len(fits), 1) * seen
    counts = structure.sum_by_graph(seen.double()).clamp(min=1)
    mean = structure.by_node(structure.sum_by_graph(given) / counts)
    extend = extension(adjacency, seen, stopping)

    def complete(values: Tensor) -> Tensor:
        return torch.where(seen, values, extend(torch.where(seen, values, 0.0)))

    harmonic = complete(given - mean)
    smooth = torch.zeros_like(harmonic)
    if smooths:
        # Interpolating with L + αL² is a blur of some harmonic fit. Two steps of Richardson's
        # iteration look for that fit, and harmonic interpolation supplies what they leave.
        scale, alpha = adjacency.scale[:, None], known.new_tensor(_SMOOTHING, device="cpu")
        rule = replace(stopping, condition=1 + 2 * _SMOOTHING, weight=scale.detach()[:, 0])
        remainder = harmonic
        for relaxation in _RELAXATIONS:
            blurred = (
                solve(System(adjacency.normalized(), 1.0, alpha), remainder / scale, rule).x * scale
            )
            explained = complete(blurred)
            smooth = smooth + relaxation * (blurred - explained)
            remainder = remainder - relaxation * explained

    def own_fit(values: Tensor) -> Tensor:
        return values.view(*known.shape, len(fits)).gather(2, fold[..., None])[..., 0]

    return own_fit(harmonic + mean), own_fit(smooth), fold


def _weigh(
    structure: Structure,
    corrections: Tensor,
    errors: Tensor,
    held_out: Tensor,
    mean: Tensor,
    deviation: Tensor,
) -> Tensor:
    """Regress the held-out errors on the corrections, under the prior: ``(graphs, C, parts)``."""
    total = structure.sum_by_graph
    x, errors = corrections * held_out[..., None], errors * held_out
    # In units of the errors and of the prior, one floor suits every scale.
    size = total(errors**2)
    unit = structure.by_node(torch.where(size > 0, size, 1.0).rsqrt())
    surprise, x = (errors - x @ mean) * unit, x * deviation * unit[..., None]
    gram, moments = total(x[..., None] * x[..., None, :]), total(x * surprise[..., None])
    count, leverage = total(held_out.double()), x.square().sum(2)
    identity, shift = torch.eye(len(mean)).to(x), torch.zeros_like(moments)
    for _ in range(2):
        squares = (surprise - (x * structure.by_node(shift)).sum(2)) ** 2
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
