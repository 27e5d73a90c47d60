"""Kriging on shortest-path distances.

Gaussian weights are distances in disguise, and a field that is smooth in space does not care how
many routes join two nodes, only how short one is. Harmonic interpolation cares a great deal.
"""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from torchgsp.engine import gather
from torchgsp.graph import Adjacency

_EXPONENT = 0.8
# One search runs from each label, on the host.
_MOST_LABELS = 512
_MOST_LABELS_TIMES_EDGES = 25_000_000
# Over the kernel's smallest entry. Points in a plane gave 0.3 or more; distances that fit in no
# Euclidean space give less, and wild predictions.
_LEAST_EIGENVALUE = 0.25


def krige(adjacency: Adjacency, known: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return predictions, left out one at a time on the known nodes, and where there are any.

    There are none on a graph with uniform weights, too many labels, or misleading distances.
    """
    structure, components = adjacency.structure, adjacency.components()
    predictions, is_covered = torch.zeros_like(known), torch.zeros_like(known, dtype=torch.bool)
    graph = torch.zeros_like(components) if structure.batch is None else structure.batch
    usable = (adjacency.weight > 0).nonzero()[:, 0]
    members = _split(graph, structure.num_graphs)
    edge_sets = _split(graph[structure.ends[0, usable]], structure.num_graphs)
    position = torch.empty_like(graph)
    for nodes, edges in zip(members, edge_sets, strict=True):
        lengths = _lengths(gather(adjacency.weight, usable[edges]))
        if lengths is None:
            continue
        position[nodes] = torch.arange(len(nodes), device=nodes.device)
        ends = position[structure.ends[:, usable[edges]]]
        for column, is_known in enumerate(mask[nodes].T):
            sources = is_known.nonzero()[:, 0]
            if len(sources) > min(
                _MOST_LABELS, _MOST_LABELS_TIMES_EDGES / max(len(edges), 5 * len(nodes))
            ):
                continue
            columns = slice(column, column + 1) if mask.shape[1] > 1 else slice(None)
            distances = _distances(ends, lengths, sources, len(nodes))
            fit = _fit(distances, sources, components[nodes], known[nodes[sources], columns])
            if fit is not None:
                predictions[nodes, columns], is_covered[nodes, columns] = fit[0], fit[1][:, None]
    return predictions, is_covered


def _split(owner: Tensor, count: int) -> tuple[Tensor, ...]:
    return owner.argsort(stable=True).split_with_sizes(owner.bincount(minlength=count).tolist())


def _lengths(weights: Tensor) -> Tensor | None:
    """Invert ``w = exp(-length²)``, at any scale, leaving the shortest edge some length."""
    if len(weights) == 0:
        return None
    squares = weights.max().log() - weights.log()
    typical = squares.median()
    return (squares + typical / 4).sqrt() if typical > 1e-3 else None


def _distances(ends: Tensor, lengths: Tensor, sources: Tensor, size: int) -> Tensor:
    """Return ``(sources, size)``, with zeros where no path leads."""
    both_ways = tuple(torch.cat([ends, ends.flip(0)], 1).numpy(force=True))
    matrix = scipy.sparse.csr_array(
        (np.tile(lengths.numpy(force=True), 2), both_ways), (size, size)
    )
    found, parents = dijkstra(matrix, indices=sources.numpy(force=True), return_predecessors=True)
    if not lengths.requires_grad:
        return torch.from_numpy(found).to(lengths).nan_to_num_(posinf=0.0)

    # Add up each path again in torch, doubling the number of edges covered on every pass.
    nodes = np.broadcast_to(np.arange(size), parents.shape)
    parents = np.where(parents < 0, nodes, parents)
    numbers = scipy.sparse.csr_array(
        (np.tile(np.arange(len(lengths)) + 1, 2), both_ways), (size, size)
    )
    last_edges = torch.from_numpy(numbers[parents.ravel(), nodes.ravel()]).to(lengths.device)
    total = gather(torch.nn.functional.pad(lengths, (1, 0)), last_edges)
    ancestors = torch.from_numpy((parents + size * np.arange(len(sources))[:, None]).ravel())
    ancestors = ancestors.to(lengths.device)
    while not torch.equal(ancestors, further := ancestors[ancestors]):
        total, ancestors = total + gather(total, ancestors), further
    return total.view(len(sources), size)


def _fit(
    distances: Tensor, sources: Tensor, components: Tensor, values: Tensor
) -> tuple[Tensor, Tensor] | None:
    """Ordinary kriging, with a constant for each component that has two labels or more."""
    labels, counts = components[sources].unique(return_counts=True)
    basis = (components[:, None] == labels[counts > 1]).to(distances)
    keep = basis[sources].any(1)
    if not keep.any():
        return None
    distances, sources, values = distances[keep], sources[keep], values[keep]
    kernel = -torch.where(distances > 0, distances, 1.0).pow(_EXPONENT) * (distances > 0)
    among, own = kernel[:, sources], basis[sources]
    among = (among + among.T) / 2

    # On the vectors that sum to zero in each component, the kernel must be safely positive.
    contrasts = torch.linalg.qr(own, mode="complete").Q[:, own.shape[1] :]
    least = torch.linalg.eigvalsh((contrasts.T @ among @ contrasts).detach())[0]
    if least < -_LEAST_EIGENVALUE * among[among < 0].max():
        return None

    corner = own.new_zeros(own.shape[1], own.shape[1])
    inverse = torch.cat([torch.cat([among, own], 1), torch.cat([own.T, corner], 1)]).inverse()
    weights = inverse[:, : len(values)] @ values
    left_out = values - weights[: len(values)] / inverse.diagonal()[: len(values), None]
    predictions = torch.cat([kernel.T, basis], 1) @ weights
    return predictions.index_put((sources,), left_out), basis.any(1)
