"""The two most distant nodes of every component.

A search from ``s`` bounds each node's eccentricity by ``ecc(s) + d(s, node)``, so the longest
distance found is the diameter once no bound exceeds it (Takes and Kosters). Every round searches
all open components at once, from a peripheral node and a central one in turn.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from torchgsp.checks import HOST
from torchgsp.engine import engine_type
from torchgsp.graph import Adjacency

EXACT_NODES = 2000
SWEEPS = 12


def most_distant(adjacency: Adjacency, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return ``(components, 2)`` nodes and their distances, in hops or by one length an edge."""
    components = adjacency.components().numpy(force=True)
    one_way = adjacency.to_lengths(
        torch.ones_like(adjacency.weight) if lengths is None else lengths
    )
    nodes = np.argsort(components, kind="stable")
    links: scipy.sparse.csr_array = one_way[nodes][:, nodes]
    sizes = np.bincount(components)
    pairs = np.repeat(nodes[sizes.cumsum() - sizes, None], 2, axis=1)
    diameters, owners = np.zeros(len(sizes)), np.arange(len(sizes))
    lower, upper = np.zeros(len(nodes)), np.full(len(nodes), np.inf)

    is_open, rounds, search = sizes > 1, 0, _searcher(links, lengths is None)
    while is_open.any():
        if not is_open.all():
            keep = np.repeat(is_open, sizes)
            nodes, lower, upper, links = nodes[keep], lower[keep], upper[keep], links[keep][:, keep]
            owners, sizes = owners[is_open], sizes[is_open]
            search = _searcher(links, lengths is None)
        is_central = rounds % 3 == 2
        sources = _first_largest(
            np.where(lower < upper, -lower, -np.inf) if is_central else upper, sizes
        )
        distances = search(sources)
        farthest = _first_largest(distances, sizes)
        reach = distances[farthest]
        is_longer = reach > diameters[owners]
        pairs[owners[is_longer]] = np.stack([nodes[sources], nodes[farthest]], 1)[is_longer]
        diameters[owners[is_longer]] = reach[is_longer]

        reach = np.repeat(reach, sizes)
        lower = np.maximum(lower, np.maximum(distances, reach - distances))
        upper, rounds = np.minimum(upper, reach + distances), rounds + 1
        may_grow = upper[_first_largest(upper, sizes)] > diameters[owners]
        is_open = may_grow & ((sizes <= EXACT_NODES) | (rounds < SWEEPS))
    device = adjacency.structure.device
    return torch.from_numpy(np.sort(pairs)).to(device), torch.from_numpy(diameters).to(device)


def _searcher(one_way: scipy.sparse.csr_array, in_hops: bool) -> Callable[[np.ndarray], np.ndarray]:
    """Return the map from some nodes to each node's distance from the nearest of them."""
    if not in_hops:
        links = one_way + one_way.T
        return lambda sources: dijkstra(links, indices=sources, min_only=True)
    ends = torch.from_numpy(np.stack(one_way.tocoo().coords)).int()

    def hops(sources: np.ndarray) -> np.ndarray:
        is_source = np.zeros(one_way.shape[0], bool)
        is_source[sources] = True
        return engine_type(HOST).hops(ends, torch.from_numpy(is_source)).numpy().astype(np.float64)

    return hops


def _first_largest(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the position of the largest value in each of consecutive runs."""
    starts = sizes.cumsum() - sizes
    ties = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, starts), sizes))
    positions: np.ndarray = ties[ties.searchsorted(starts)]
    return positions
