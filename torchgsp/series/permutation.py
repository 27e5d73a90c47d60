"""The permutation mapping of Campanharo et al., Eq. (1) in Girault et al."""

import torch
from torch import Tensor

from torchgsp.checks import ArrayLike
from torchgsp.engine import gather, scatter_sum
from torchgsp.engine.ordering import cuthill_mckee
from torchgsp.graph import (
    Adjacency,
    Graph,
    adjacency_of,
    as_columns,
    as_finite_signal,
    require_graph,
)
from torchgsp.series.amplitudes import node_amplitudes

_RELAXATIONS = 150
_SWAP_SWEEPS = 600


def permutation_cost(graph: Graph, positions: ArrayLike) -> Tensor:
    """Return ``sum(w[i, j] * |p[i] - p[j]|)`` over all ``i`` and ``j``, in float64.

    Example:
        >>> permutation_cost(Graph.from_edges([[0, 1], [1, 2]]), [0, 2, 1])
        tensor(6., dtype=torch.float64)
    """
    exact = require_graph(graph).to(torch.float64)
    positions, adjacency = as_finite_signal(exact, positions, "positions"), adjacency_of(exact)
    columns, (low, high) = as_columns(positions).double(), adjacency.structure.ends
    cost = 2 * adjacency.weight @ (gather(columns, low) - gather(columns, high)).abs()
    return cost.view(positions.shape[1:])


@torch.no_grad()
def permutation_mapping(graph: Graph) -> Tensor:
    """Return a position from 0 to ``N - 1`` for each node, with a low :func:`permutation_cost`.

    The problem is NP-hard. From two starting orders, nodes drift towards the medians of their
    neighbours; each component keeps its best order, which annealed swaps then improve.

    Example:
        >>> permutation_mapping(Graph.from_edges([[2, 0, 1], [0, 1, 3]]))
        tensor([2, 1, 3, 0])
    """
    adjacency = adjacency_of(require_graph(graph))
    if adjacency.structure.num_edges == 0:
        return torch.arange(graph.num_nodes, device=graph.device)
    search = _Search(adjacency)
    search.relax(node_amplitudes(graph.to(torch.float64)))
    search.relax(cuthill_mckee(adjacency.structure.ends, graph.num_nodes).argsort())
    return search.anneal()


class _Search:
    """Orders in which every component is one run of positions."""

    def __init__(self, adjacency: Adjacency) -> None:
        self._components, self._weight = adjacency.components(), adjacency.weight
        self._low, self._high = adjacency.structure.ends.long()
        self._sizes = self._components.bincount()
        self._best = torch.zeros_like(self._components)
        self._costs = torch.full_like(self._sizes, torch.inf, dtype=torch.float64)

    def _net(self, forces: Tensor, sign: int) -> Tensor:
        size = len(self._components)
        return scatter_sum(forces, self._low, size) + sign * scatter_sum(forces, self._high, size)

    def _offer(self, values: Tensor) -> Tensor:
        """Turn values into positions, and keep those wherever they are the best so far."""
        order = values.argsort(stable=True)
        positions = order[self._components[order].argsort(stable=True)].argsort()
        self._keep_best(positions)
        return positions.double()

    def _keep_best(self, positions: Tensor) -> None:
        spans = self._weight * (positions[self._high] - positions[self._low]).abs()
        costs = scatter_sum(spans, self._components[self._low], len(self._sizes))
        self._best = torch.where((costs < self._costs)[self._components], positions, self._best)
        self._costs = costs.minimum(self._costs)

    def relax(self, start: Tensor) -> None:
        """Reweighted means tend to medians as the floor under the distances falls."""
        x, sizes = self._offer(start), self._sizes[self._components[self._low]].double()
        for step in range(_RELAXATIONS):
            floor = sizes ** (0.75 * (1 - step / _RELAXATIONS))
            for _ in range(8):
                gaps = gather(x, self._high) - gather(x, self._low)
                pulls = self._weight / (gaps.abs() + floor)
                x = x + 0.8 * self._net(pulls * gaps, -1) / self._net(pulls, 1).clamp(min=1e-300)
            x = self._offer(x)

    def anneal(self) -> Tensor:
        """Swap adjacent nodes, ever less often for the worse; disjoint pairs do not interact."""
        positions, size = self._best.clone(), len(self._best)
        generator = torch.Generator(positions.device).manual_seed(0)
        degree = self._net(self._weight, 1)
        for sweep in range(_SWAP_SWEEPS):
            first, second = positions[self._low], positions[self._high]
            # What each node would gain by moving one place right, other nodes staying.
            is_pair = ((first - second).abs() == 1) & (first.minimum(second) % 2 == sweep % 2)
            rightwards = self._net(self._weight * (second - first).sign() * ~is_pair, -1)
            order = positions.argsort()
            left, right = order[sweep % 2 : size - 1 : 2], order[sweep % 2 + 1 :: 2]
            temperature = (
                max(0.0, 0.5 - 0.6 * sweep / _SWAP_SWEEPS) * (degree[left] + degree[right]) / 2
            )
            slack = temperature * torch.empty_like(temperature).exponential_(generator=generator)
            swaps = rightwards[left] + slack > rightwards[right]
            swaps &= self._components[left] == self._components[right]
            positions[left[swaps]] += 1
            positions[right[swaps]] -= 1
            self._keep_best(positions)
        return self._best
