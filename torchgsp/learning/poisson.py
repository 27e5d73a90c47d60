"""Poisson learning, after Calder, Cook, Thorpe and Slepčev.

It solves ``L U = Y - mean(Y)``, with sources at the labels only. The filter's ``V`` solves
``(D / α + L) V = Y`` up to a factor, so centring its shares gives the same classes as α grows. Each
component is centred on its own labels: centring on all of them leaves a disconnected graph's
system without a solution.

At a large α, ``V`` is a constant on each component plus a small variation. The constant is known,
so only the variation is solved for, which takes fewer digits.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine import gather
from torchgsp.graph import Adjacency
from torchgsp.learning.label_filter import degree_power
from torchgsp.learning.priors import normalise
from torchgsp.learning.shares import label_shares
from torchgsp.learning.sources import Sources
from torchgsp.linalg import Stopping, System, solve

# The logit of a typical node's class.
_TYPICAL_LOGIT = 3.0
# Below these, V is far from constant. Above, α magnifies the rounding of the centred sources.
_ALPHAS = (1e3, 1e6)
# Where V falls below this share of its constant, the two parts cancel, and digits are lost.
_LEAST_LEVEL = 0.05
# No row's error is above the largest of D^-1 R, and the variation is about 1 / α of the sources.
_RTOL = {torch.float32: 1e-9, torch.float64: 1e-13}
# Without the constant, the condition number is the graph's own, and seldom above this.
_CONDITION = 1e5


class _Labels(NamedTuple):
    """Each label's entry of ``D^σ Y``, and by node the sum of those in each class of its component.

    On a connected graph, one row of ``totals`` serves every node.
    """

    sources: Sources
    strengths: Tensor
    totals: Tensor

    @classmethod
    def of(cls, adjacency: Adjacency, sources: Sources, sigma: Tensor) -> "_Labels":
        structure, nodes = adjacency.structure, sources.nodes
        strengths = degree_power(adjacency, sigma, nodes)[0] * sources.weights
        strengths = strengths / gather(adjacency.scale, nodes)
        strengths = strengths / structure.peak(strengths)
        if adjacency.topological(_is_connected):
            totals = structure.total(sources.totals(strengths, torch.zeros_like(nodes), 1))
        else:
            spread = strengths.new_zeros((structure.num_nodes, len(sources.classes)))
            spread.index_put_((nodes, sources.columns), strengths)
            totals = adjacency.sum_over_component(spread)
        return cls(sources, strengths, totals)


def _is_connected(adjacency: Adjacency) -> bool:
    ones = torch.ones_like(adjacency.mass)
    structure = adjacency.structure
    return not structure.any(adjacency.sum_over_component(ones) < structure.total_nodes)


def poisson_probabilities(
    adjacency: Adjacency, sources: Sources, alpha: Tensor, sigma: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Return the softmax of the centred shares, and which nodes a label reaches.

    The softmax is over the classes that a node's component has.
    """
    labels = _Labels.of(adjacency, sources, sigma)
    is_present = labels.totals > 0
    reached = is_present.any(1, keepdim=True)
    volumes = adjacency.sum_over_component(adjacency.mass)
    centred = None
    if _ALPHAS[0] <= alpha <= _ALPHAS[1]:
        centred = _from_variation(adjacency, labels, volumes, alpha, dtype)
    if centred is None:
        matrix = adjacency.normalized()
        shares = label_shares(adjacency, matrix, sources, alpha, sigma, torch.float64)[0]
        centred = torch.where(reached, shares - normalise(labels.totals), 0.0)

    peaks = adjacency.sum_over_component(centred.amax(1) * adjacency.mass)
    # A tie on every node leaves only rounding errors, which must not be magnified.
    spread = (peaks / volumes).clamp(min=1e-11)
    logits = centred * (_TYPICAL_LOGIT / spread).to(centred.dtype)[:, None]
    logits += torch.where(is_present | ~reached, 0.0, -math.inf)
    weights = (logits - logits.detach().amax(1, keepdim=True)).exp()
    return weights / weights.sum(1, keepdim=True), reached[:, 0].expand(len(logits))


def _from_variation(
    adjacency: Adjacency, labels: _Labels, volumes: Tensor, alpha: Tensor, dtype: torch.dtype
) -> Tensor | None:
    """Return the centred shares, or ``None`` if some node is too far from the labels for this.

    The first class's column follows from the others', so its place goes to the sum of ``V``.
    """
    (nodes, columns, classes, _), scale = labels.sources, adjacency.scale
    unit, constant = scale / adjacency.structure.peak(scale), labels.totals.sum(1) / volumes
    single = dtype == torch.float32
    stopping = Stopping(_RTOL[dtype], _CONDITION, single, weight=scale.detach(), max_norm=True)
    sent = labels.strengths * gather(unit, nodes)
    is_own = columns[:, None] == torch.arange(len(classes), device=nodes.device)
    rows = is_own.double() - normalise(gather(labels.totals.expand(len(scale), -1), nodes))
    rows[:, 0] = 1
    rhs = scale.new_zeros((len(scale), len(classes)))
    rhs[:, 0] = -constant * adjacency.mass * unit
    rhs[nodes] = gather(rhs, nodes) + rows * sent[:, None]

    x = solve(System(adjacency.normalized(), 1.0, alpha, scale=scale), rhs, stopping).x
    factors = scale / (unit / scale * constant.where(constant > 0, 1.0))
    levels = 1 + x[:, 0] * factors
    if adjacency.structure.any(levels < _LEAST_LEVEL):
        return None
    centred = x * (factors / levels)[:, None]
    centred[:, 0] = -centred[:, 1:].sum(1)
    return centred
