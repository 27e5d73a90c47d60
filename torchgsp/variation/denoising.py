"""Total variation denoising and inpainting."""

from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure, gather, scatter_sum
from torchgsp.graph import Graph, adjacency_of, as_finite_signal, as_labelled, as_signal, operation
from torchgsp.variation.plateaus import CLEAR_STEP, find_plateaus

# Unknown nodes are drawn to the mean by this share of what their edges can pull, to break ties.
_TIE_BREAK = 1e-9
_BLOCK_ELEMENTS = 1 << 20


@operation
def tv_denoise(graph: Graph, y: ArrayLike, lam: ArrayLike, mask: ArrayLike | None = None) -> Tensor:
    """Return the signal near ``y`` that has little total variation, and so consists of plateaus.

    For each column, this is the exact minimiser of

        ½ Σ over known nodes (x[i] - y[i])² + lam Σ over edges w[i, j] |x[i] - x[j]|,

    with each edge counted once. Where that leaves unknown nodes a choice, they take the value
    nearest to the mean of their graph's known values. The result is differentiable, to any order,
    in ``y``, ``lam`` and the edge weights.

    Args:
        graph: The graph.
        y: ``(N, ...)``. What lies outside the mask is ignored, NaN included.
        lam: At least 0: one number, or one for each column.
        mask: Which values are known, by default all: boolean, ``(N,)`` or the shape of ``y``.

    Example:
        >>> path = Graph.from_edges([[0, 1, 2], [1, 2, 3]])
        >>> tv_denoise(path, torch.tensor([0.0, 0.2, 1.1, 0.9]), lam=0.4)
        tensor([0.3000, 0.3000, 0.8000, 0.8000])
    """
    y = as_finite_signal(graph, y, "y") if mask is None else as_signal(graph, y, "y")
    lam = checks.as_per_column(lam, "lam", y)
    checks.require_not_negative(lam, "lam")
    mask = torch.ones(len(y), dtype=torch.bool, device=y.device) if mask is None else mask
    labelled, adjacency = as_labelled(graph, y, mask), adjacency_of(graph)
    if y.numel() == 0:
        return labelled.values
    centred, structure = labelled.centred, adjacency.structure
    lam, is_known = lam.to(y.device).expand(centred.shape[1]), labelled.mask.expand_as(centred)

    with torch.no_grad():
        pull = adjacency.degree_without_loops()[:, None] * lam / centred.abs().amax(0)
        mass = torch.where(is_known | ~(pull > 1e-290), 1.0, _TIE_BREAK * pull.clamp(max=1))
        found = find_plateaus(structure, adjacency.weight, lam, centred, mass)
    width = max(1, _BLOCK_ELEMENTS // structure.num_slots)
    blocks = (part.split(width, -1) for part in (lam, centred, is_known, *found))
    levels = partial(_levels, structure)
    if width < len(lam) and torch.is_grad_enabled():
        # Recomputing a block in the backward pass avoids keeping edges x columns signs.
        levels = partial(checkpoint, levels, use_reentrant=False)
    parts = [levels(adjacency.weight, *block) for block in zip(*blocks, strict=True)]
    return labelled.restore(torch.cat(parts, 1))


def _levels(
    structure: Structure,
    weights: Tensor,
    lam: Tensor,
    y: Tensor,
    is_known: Tensor,
    x: Tensor,
    plateaus: Tensor,
) -> Tensor:
    """Return ``x`` as a formula: a plateau's mean ``y``, moved by the edges around it."""
    size, width = y.shape
    numbers = plateaus.long() * width + torch.arange(width, device=y.device)
    edges, columns = torch.ne(*structure.at_ends(plateaus)).nonzero().T
    ends = structure.ends[:, edges].long() * width + columns
    (low, high), costs = numbers.take(ends), gather(weights, edges) * gather(lam, columns)
    steps = x.take(ends[1]) - x.take(ends[0])
    is_clear = steps.abs() >= CLEAR_STEP * gather(y.detach().abs().amax(0), columns)
    pulls = costs * torch.where(is_clear | (costs == 0), steps, high - low).sign()
    numbers, total = numbers.flatten(), size * width
    sums = scatter_sum(y.flatten(), numbers, total)
    sums = sums + scatter_sum(pulls, low, total) - scatter_sum(pulls, high, total)
    counts = scatter_sum(is_known.flatten().double(), numbers, total)
    levels = gather(sums / counts.clamp(min=1), numbers).view(size, width)
    return levels.where(gather(counts, numbers).view(size, width) > 0, x)
