"""The edge weights that :func:`tune` chooses among."""

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import working_dtype
from torchgsp.graph import Adjacency, Graph, adjacency_of, as_columns, as_finite_signal
from torchgsp.graph.neighbours import squared_lengths

# No edge is weakened to below this share of the heaviest, so that none is lost to underflow.
_LIGHTEST = 1e-20


class Reweighting:
    """``w^sharpness * exp(-strength * d²)``, for a distance ``d`` between the ends' features.

    On Gaussian weights, the power changes the bandwidth. ``d²`` is a mean of the standardised
    features' squared differences, weighted by their ``relevance``, and is 1 on the average edge.

    Attributes:
        is_weighted: Whether the weights differ, so that their power matters.
        features: Those that vary, or ``None``.
    """

    def __init__(self, graph: Graph, features: ArrayLike | None) -> None:
        self._graph = graph
        self._adjacency = adjacency_of(graph).detached()
        weights = self._adjacency.weight
        top = weights.max() if len(weights) else weights.new_ones(())
        self._logs = torch.where(weights > 0, weights / top, 1.0).log()
        self.is_weighted = bool((self._logs < -1e-6).any())
        self.features = None
        if features is not None:
            given = as_columns(as_finite_signal(graph, features, "features")).detach()
            checks.require_count(given.shape[1], "the number of features", 1)
            deviation, mean = torch.std_mean(given.double(), 0, correction=0)
            if len(weights) and (deviation > 0).any():
                self.features = ((given - mean) / deviation)[:, deviation > 0].float()

    def _factors(self, parameters: dict[str, Tensor]) -> Tensor:
        """Return each slot's new weight over its old one; loops follow the typical edge."""
        logs = self._logs * (parameters.get("sharpness", 1.0) - 1)
        if self.features is not None:
            scaled = self.features * parameters["relevance"].sqrt().to(self.features)
            squares = squared_lengths(scaled, self._adjacency.structure.ends).double()
            logs = logs - parameters["strength"] * squares / squares.mean().clamp(min=1e-30)
        logs = logs - (logs + self._logs).max()
        factors = logs.exp().maximum((_LIGHTEST / self._logs.exp()).clamp(max=1))
        return torch.cat([factors, logs.mean().exp().expand(len(self._adjacency.loops))])

    @property
    def is_fixed(self) -> bool:
        """Whether there is nothing to choose."""
        return not self.is_weighted and self.features is None

    def adjacency(self, parameters: dict[str, Tensor]) -> Adjacency:
        """Return W for those parameters."""
        old = self._adjacency
        return (
            old
            if self.is_fixed
            else Adjacency(old.structure, old.slots * self._factors(parameters))
        )

    def edge_weight(self, parameters: dict[str, Tensor]) -> Tensor:
        """Return the same, as weights of the graph's own list of edges."""
        weights = self._graph.edge_weight.detach()
        factors = self._graph._edges.by_listed_edge(self._factors(parameters))
        return (weights * factors).to(working_dtype(weights.dtype))
