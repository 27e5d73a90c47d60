"""The permutation mapping of Campanharo et al., Eq. (1) in Girault et al."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import gather, opaque
from torchgsp.engine.host import Vector, run_on_host
from torchgsp.graph import Graph, adjacency_of, as_columns, as_finite_signal, require_graph
from torchgsp.monitor import current_task, leading
from torchgsp.series.amplitudes import node_amplitudes

_SWAP_SWEEPS = 600
_SWAPS_AT_ONCE = 50


class _Schedule(NamedTuple):
    """Nodes are ranked anew after each of ``steps`` runs of sweeps, whose directions then flip.

    Attributes:
        directions: 0 for a sweep forwards, and 1 for one backwards.
        overshoot: The factor on each move, which lets long stretches shift sooner.
    """

    steps: int
    directions: tuple[int, ...]
    overshoot: float


# The first suits graphs with a geometry, and the second those without.
_FAR_MOVES = _Schedule(30, (0,) * 6, 1.7)
_MANY_RANKINGS = _Schedule(120, (0, 1), 1.5)


@opaque
def permutation_cost(graph: Graph, positions: ArrayLike) -> Tensor:
    """Return ``sum(w[i, j] * |p[i] - p[j]|)`` over all ``i`` and ``j``, in float64.

    Example:
        >>> permutation_cost(Graph.from_edges([[0, 1], [1, 2]]), [0, 2, 1])
        tensor(6., dtype=torch.float64)
    """
    positions = checks.as_floats(positions, "positions", require_graph(graph).device, torch.float64)
    positions, adjacency = as_finite_signal(graph, positions, "positions"), adjacency_of(graph)
    columns, (low, high) = as_columns(positions).double(), adjacency.structure.ends
    cost = 2 * adjacency.weight @ (gather(columns, low) - gather(columns, high)).abs()
    return cost.view(positions.shape[1:])


@opaque
@torch.no_grad()
@leading("permutation mapping")
def permutation_mapping(graph: Graph) -> Tensor:
    """Return a position from 0 to ``N - 1`` for each node, with a low :func:`permutation_cost`.

    The problem is NP-hard. From two starting orders, nodes drift towards the medians of their
    neighbours; each component keeps its best order, which annealed swaps then improve. The search
    runs on the host.

    Example:
        >>> permutation_mapping(Graph.from_edges([[2, 0, 1], [0, 1, 3]]))
        tensor([2, 1, 3, 0])
    """
    adjacency = adjacency_of(require_graph(graph))
    if not adjacency.weight.any():
        return torch.arange(graph.num_nodes, device=graph.device)
    one_way = adjacency.to_lengths(adjacency.weight / adjacency.weight.max())
    links, components = one_way + one_way.T, adjacency.components().numpy(force=True)
    narrow = np.argsort(reverse_cuthill_mckee(links, symmetric_mode=True))
    # Numbered in that order, neighbours are close in memory, and each component is one run.
    nodes = np.lexsort((narrow, components))
    search = _Search(links[nodes][:, nodes], components[nodes])
    amplitudes = node_amplitudes(graph.to(torch.float64)).numpy(force=True)[nodes]
    search.relax(np.lexsort((amplitudes, components[nodes])), _FAR_MOVES, 0.0)
    search.relax(np.arange(len(nodes)), _MANY_RANKINGS, 0.4)
    positions = np.empty_like(nodes)
    positions[nodes] = search.anneal()
    return torch.from_numpy(positions).to(graph.device)


class _Search:
    """Orders in which every component keeps its run of positions."""

    def __init__(self, links: scipy.sparse.csr_array, components: np.ndarray) -> None:
        self._size, self._components, self._sizes = (
            len(components),
            components,
            np.bincount(components),
        )
        self._links = links.indptr.astype(np.int64), links.indices.astype(np.int32), links.data
        self._best, self._costs = np.arange(self._size), np.full(len(self._sizes), np.inf)

    def relax(self, order: np.ndarray, schedule: _Schedule, progress: float) -> None:
        """Reweighted means tend to medians as the floor under the distances falls."""
        graph = self._size, *self._links, self._components
        x, places = np.empty(self._size), np.arange(self._size, dtype=np.float64)
        directions, overshoot = np.array(schedule.directions), np.array([schedule.overshoot])
        for share in np.linspace(0, 1, schedule.steps + 1):
            current_task().reach(progress + 0.4 * share)
            x[order], costs = places, np.zeros(len(self._sizes))
            run_on_host(_add_costs, *graph, x, costs)
            np.copyto(self._best, x, "unsafe", (costs < self._costs).repeat(self._sizes))
            self._costs = np.minimum(costs, self._costs)
            floors = self._sizes ** (0.75 * (1 - share))
            run_on_host(_drift, *graph, len(directions), directions, overshoot, floors, x)
            directions = 1 - directions
            order = x.argsort()
            if len(self._sizes) > 1:
                order = order[self._components[order].argsort(kind="stable")]

    def anneal(self) -> np.ndarray:
        """Swap adjacent nodes, ever less often for the worse."""
        size, (starts, neighbours, weights) = self._size, self._links
        positions, order, costs = self._best.copy(), self._best.argsort(), self._costs.copy()
        rows = np.arange(size).repeat(np.diff(starts))
        pulls = np.bincount(rows, weights * np.sign(positions[neighbours] - positions[rows]), size)
        degrees, generator = np.bincount(rows, weights, size), np.random.default_rng(0)
        # Each sweep reads its random numbers from its own offset in one table.
        slack, bounds = (
            generator.standard_exponential(size + 4096),
            np.append(0, self._sizes.cumsum()),
        )
        heat = np.linspace(0.25, -0.01, _SWAP_SWEEPS).clip(0).reshape(-1, _SWAPS_AT_ONCE)
        for done, temperatures in enumerate(heat):
            current_task().reach(0.8 + 0.2 * done / len(heat))
            offsets = generator.integers(size // 2 + 4096, size=_SWAPS_AT_ONCE)
            run_on_host(
                _swap, len(costs), bounds, *self._links, degrees, _SWAPS_AT_ONCE, temperatures,
                offsets, slack, positions, order, pulls, costs, self._best, self._costs,
            )  # fmt: skip
        return self._best


def _add_costs(
    size: int, starts: Vector, neighbours: Vector, weights: Vector, components: Vector, x: Vector,
    costs: Vector,
) -> None:  # fmt: skip
    for node in range(size):
        total, own = 0.0, x[node]
        for at in range(starts[node], starts[node + 1]):
            total += weights[at] * abs(x[neighbours[at]] - own)
        costs[components[node]] += total / 2


def _drift(
    size: int, starts: Vector, neighbours: Vector, weights: Vector, components: Vector,
    sweeps: int, backwards: Vector, overshoot: Vector, floors: Vector, x: Vector,
) -> None:  # fmt: skip
    """Move each node in turn towards a mean of its neighbours, in which far ones count less."""
    for sweep in range(sweeps):
        for k in range(size):
            node = size - 1 - k if backwards[sweep] else k
            own, floor, force, total = x[node], floors[components[node]], 0.0, 1e-300
            for at in range(starts[node], starts[node + 1]):
                gap = x[neighbours[at]] - own
                pull = weights[at] / (abs(gap) + floor)
                force, total = force + pull * gap, total + pull
            x[node] = own + overshoot[0] * force / total


def _swap(
    components: int, bounds: Vector, starts: Vector, neighbours: Vector, weights: Vector,
    degrees: Vector, sweeps: int, temperatures: Vector, offsets: Vector, slack: Vector,
    positions: Vector, order: Vector, pulls: Vector, costs: Vector, best: Vector,
    best_costs: Vector,
) -> None:  # fmt: skip
    """``pulls`` holds the weight of each node's edges to the right, less those to the left."""
    for component in range(components):
        first, stop, cost = bounds[component], bounds[component + 1], costs[component]
        for sweep in range(sweeps):
            for place in range(first + sweep % 2, stop - 1, 2):
                left, right = order[place], order[place + 1]
                gain, chance = pulls[left] - pulls[right], slack[offsets[sweep] + (place >> 1)]
                least = -temperatures[sweep] * chance * (degrees[left] + degrees[right])
                if gain <= least:
                    continue
                node, other, between = left, right, 0.0
                if starts[left + 1] - starts[left] > starts[right + 1] - starts[right]:
                    node, other = right, left
                for at in range(starts[node], starts[node + 1]):
                    between += weights[at] * (2 * (neighbours[at] == other))
                if gain - between > least:
                    order[place], order[place + 1] = right, left
                    positions[left], positions[right] = place + 1, place
                    pulls[left], pulls[right] = pulls[left] - between, pulls[right] + between
                    cost -= gain - between
            if cost < best_costs[component]:
                best_costs[component] = cost
                for node in range(first, stop):
                    best[node] = positions[node]
        costs[component] = cost
