"""Coordinates for a graph that has none."""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from torchgsp.graph import Adjacency, Graph, adjacency_of, require_graph

_PIVOTS = 30
_SWEEPS = 40


def layout(graph: Graph) -> Tensor:
    """Return ``(N, 2)`` coordinates on the host, in which distances follow the number of hops.

    Each component is laid out by Brandes and Pich's pivot scaling and then relaxed, in time
    proportional to its edges. The components stand in rows, the largest first.

    Example:
        >>> import torchgsp as tg
        >>> layout(tg.generators.cycle(12)).shape
        torch.Size([12, 2])
    """
    adjacency = adjacency_of(require_graph(graph)).detached()
    return torch.from_numpy(adjacency.topological(_draw).copy())


def _draw(adjacency: Adjacency) -> np.ndarray:
    if adjacency.structure.num_nodes == 0:
        return np.zeros((0, 2))
    links = adjacency.to_lengths(torch.ones_like(adjacency.weight))
    links = (links + links.T).tocsr()
    components = adjacency.components().numpy(force=True)
    pivots, hops = _pivot_distances(links, components)
    points, generator = np.zeros((len(hops), 2)), np.random.default_rng(0)
    members = np.split(components.argsort(kind="stable"), np.bincount(components).cumsum()[:-1])
    for nodes in (each for each in members if len(each) > 1):
        squares = hops[nodes] ** 2
        squares -= squares.mean(0)
        squares -= squares.mean(1, keepdims=True)
        vectors, values, _ = np.linalg.svd(squares, full_matrices=False)
        own = vectors[:, :2] * np.sqrt(values[:2])
        points[nodes] = own * hops[nodes].max() / np.ptp(own[:, 0])
    # Nodes with the same neighbours would otherwise coincide.
    points += generator.normal(0, 0.05, points.shape)
    return _pack(_relax(points, links, pivots[components], hops), members)


def _pivot_distances(
    links: scipy.sparse.csr_array, components: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Choose far-apart pivots in all components at once; return them and the hops to them."""
    nearest, pivots, columns = np.full(len(components), np.inf), [], []
    firsts = np.bincount(components).cumsum() - np.bincount(components)
    for _ in range(_PIVOTS):
        pivots.append(np.lexsort((-nearest, components))[firsts])
        columns.append(dijkstra(links, indices=pivots[-1], unweighted=True, min_only=True))
        nearest = np.minimum(nearest, columns[-1])
    return np.stack(pivots, 1), np.stack(columns, 1)


def _relax(
    points: np.ndarray, links: scipy.sparse.csr_array, pivots: np.ndarray, hops: np.ndarray
) -> np.ndarray:
    """Lower the stress: move each node towards where its neighbours and pivots would have it."""
    entries, z = links.tocoo(), points @ [1, 1j]
    weights = np.where(hops > 0, 1 / np.maximum(hops, 1), 0)
    totals = weights.sum(1) + np.diff(links.indptr)
    for _ in range(_SWEEPS):
        own = z[pivots]
        pull = (weights * (own + hops * _direction(z[:, None] - own))).sum(1)
        near = z[entries.col] + _direction(z[entries.row] - z[entries.col])
        pull += np.bincount(entries.row, near.real, len(z))
        pull += 1j * np.bincount(entries.row, near.imag, len(z))
        z = (z + pull / np.maximum(totals, 1e-9)) / 2
    return np.stack([z.real, z.imag], 1)


def _direction(z: np.ndarray) -> np.ndarray:
    return np.asarray(z / np.maximum(np.abs(z), 1e-9))


def _pack(points: np.ndarray, members: list[np.ndarray]) -> np.ndarray:
    members = sorted(members, key=len, reverse=True)
    # An area in proportion to its nodes keeps small components from crowding out a large one.
    sides = [np.sqrt(len(nodes)) for nodes in members]
    width = max(sides[0], np.sqrt(sum((side + 1) ** 2 for side in sides)))
    left = top = height = 0.0
    for nodes, side in zip(members, sides, strict=True):
        own = points[nodes] - points[nodes].min(0)
        own *= side / max(own.max(), 1)
        if left + side > width:
            left, top, height = 0.0, top - height - 1, 0.0
        points[nodes] = own + np.array([left, top - own[:, 1].max()])
        left, height = left + side + 1, max(height, own[:, 1].max())
    return points
