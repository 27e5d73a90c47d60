"""Poisson learning, after Calder, Cook, Thorpe and Slepčev.

It solves ``L U = Y - mean(Y)``, with sources at the labels only. The filter's ``V`` solves
``(D / α + L) V = Y`` up to a factor, so centring its shares gives the same classes as α grows, and
inherits their accuracy on every row. Each component is centred on its own labels: centring on all
of them leaves a disconnected graph's system without a solution.
"""

import torch
from torch import Tensor

from torchgsp.engine import gather
from torchgsp.graph import Adjacency
from torchgsp.learning.sources import Sources

# The logit of a typical node's class.
_TYPICAL_LOGIT = 3.0


def source_strengths(adjacency: Adjacency, sources: Sources, sigma: Tensor) -> Tensor:
    """Return each label's entry of ``D^σ Y``."""
    return gather(adjacency.mass, sources.nodes) ** sigma * sources.weights


def poisson_probabilities(
    adjacency: Adjacency, sources: Sources, sigma: Tensor, shares: Tensor, reached: Tensor
) -> Tensor:
    """Return the softmax of the centred shares, over the classes that a node's component has."""
    strengths = shares.new_zeros(shares.shape).index_put(
        (sources.nodes, sources.columns), source_strengths(adjacency, sources, sigma)
    )
    totals = adjacency.sum_over_component(strengths)
    is_absent = (totals == 0) & reached[:, None]
    centred = shares - totals / torch.where(reached, totals.sum(1), 1.0)[:, None]
    centred = torch.where(reached[:, None], centred, 0.0)

    mass = adjacency.mass * reached
    peaks, volume = adjacency.sum_over_component(torch.stack([centred.amax(1) * mass, mass], 1)).T
    # A tie on every node leaves only rounding errors, which must not be magnified.
    spread = (peaks / torch.where(reached, volume, 1.0)).clamp(min=1e-11)
    logits: Tensor = centred * (_TYPICAL_LOGIT / spread)[:, None]
    return logits.masked_fill(is_absent, -torch.inf).softmax(1)
