"""One factor for each class, which brings the predicted classes to given sizes."""

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure

# Sinkhorn's iteration balances soft assignments, so each stage sharpens them further towards the
# argmax. Counts are fixed, which bounds the factors where components make the sizes unreachable.
_SHARPNESS = (0.0, 1.5, 4.0)
_ITERATIONS = 25
_TINY = 1e-100


def as_priors(priors: ArrayLike, classes: Tensor, structure: Structure) -> Tensor:
    """Check the sizes of the classes, for all graphs or for each."""
    sizes = checks.as_parameter(priors, "priors", classes.device)
    if sizes.shape != (structure.num_graphs, len(classes)):
        meaning = "one size for each class that has a label, in rising order"
        checks.require_shape(sizes, "priors", classes.shape, meaning)
    checks.require_positive(sizes, "priors")
    return structure.parameter(sizes, "priors")


def class_factors(
    structure: Structure, probabilities: Tensor, reached: Tensor, priors: Tensor
) -> Tensor:
    """Return ``(graphs, K)`` factors of the float64 probabilities. Only reached nodes count."""
    total, by_node = structure.sum_by_graph, structure.by_node
    probabilities = probabilities * reached[:, None]
    count = total(reached.double())[:, None]
    is_present = total(probabilities) > 0
    sizes = count * normalise(priors * is_present)
    factors = torch.ones_like(sizes)
    if probabilities.shape[1] < 2:
        return factors

    for sharpness in _SHARPNESS:
        current = probabilities * by_node(factors)
        top = current.topk(2).values.clamp(min=_TINY)
        ratios = top[:, 1:] / top[:, :1]
        margin = total((1 - ratios) / (1 + ratios)) / count.clamp(min=1)
        exponent = (sharpness / margin.clamp(min=1e-9)).clamp(min=1)
        soft = ((current / top[:, :1]).clamp(min=_TINY).log() * by_node(exponent)).exp()
        soft = torch.where(current > 0, soft, 0.0)
        gains = torch.ones_like(sizes)
        for _ in range(_ITERATIONS):
            sums = torch.einsum("nk,nk->n", soft, by_node(gains))
            inverses = sums.where(sums > 0, 1.0).reciprocal()
            found = gains * _weighted_sums(structure, soft, inverses)
            gains = gains * ((sizes + _TINY) / (found + _TINY)).clamp(0.1, 10)
        factors = normalise(factors * gains ** (1 / exponent))
    return factors


def _weighted_sums(structure: Structure, rows: Tensor, weights: Tensor) -> Tensor:
    if structure.batch is None:
        return structure.total(weights[None] @ rows)
    return structure.sum_by_graph(rows * weights[:, None])


def normalise(rows: Tensor) -> Tensor:
    """Make rows sum to 1, unless they are zero."""
    sums = rows.sum(-1, keepdim=True)
    return rows / torch.where(sums > 0, sums, 1.0)
