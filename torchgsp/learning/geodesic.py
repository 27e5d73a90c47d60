"""Kriging on shortest-path distances.

Gaussian weights are distances in disguise, and a field that is smooth in space does not care how
many routes join two nodes, only how short one is. Harmonic interpolation cares a great deal.
"""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from torchgsp.engine import gather, scatter_sum
from torchgsp.graph import Adjacency

_EXPONENT = 0.8
# One search runs from each label, on the host.
_MOST_LABELS = 512
_MOST_LABELS_TIMES_EDGES = 25_000_000
# Over the kernel's smallest entry. Points in a plane gave 0.3 or more; distances that fit in no
# Euclidean space give less, and wild predictions.
_LEAST_EIGENVALUE = 0.25
_BLOCK_ELEMENTS = 1 << 21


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
    position, device = torch.empty_like(graph), graph.device
    for nodes, edges in zip(members, edge_sets, strict=True):
        lengths = _lengths(gather(adjacency.weight, usable[edges]))
        if lengths is None:
            continue
        position[nodes] = torch.arange(len(nodes), device=device)
        ends = position[structure.ends[:, usable[edges]]]
        parts = components[nodes].unique(return_inverse=True)[1]
        budget = int(_MOST_LABELS_TIMES_EDGES / max(len(edges), 5 * len(nodes)))
        for masks in _blocks_of_masks(mask[nodes], budget):
            own = mask[nodes[:, None], masks]
            sources = own.any(1).nonzero()[:, 0]
            columns = masks if mask.shape[1] > 1 else torch.arange(known.shape[1], device=device)
            distances = _distances(ends, lengths, sources, len(nodes))
            values, where = known[nodes[sources, None], columns], (nodes[:, None], columns)
            predictions[where], is_covered[where] = _fit(distances, sources, parts, own, values)
    return predictions, is_covered


def _blocks_of_masks(mask: Tensor, budget: int) -> tuple[Tensor, ...]:
    """Return the columns with few enough labels, in blocks that share ``budget`` searches."""
    counts = mask.sum(0)
    chosen = ((counts > 1) & (counts <= min(_MOST_LABELS, budget))).nonzero()[:, 0]
    if len(chosen) == 0:
        return ()
    most = int(counts[chosen].max())
    width = len(chosen) if len(mask) <= budget else budget // most
    blocks: tuple[Tensor, ...] = chosen.split(min(width, _BLOCK_ELEMENTS // most**2))
    return blocks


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
    distances: Tensor, sources: Tensor, components: Tensor, mask: Tensor, values: Tensor
) -> tuple[Tensor, Tensor]:
    """Ordinary kriging, with a constant for each component that has two labels or more.

    ``values`` is ``(sources, C)``, and ``mask`` is ``(N, 1 or C)``. Each mask has a system of its
    own, over its labels and some padding.
    """
    kernel = -torch.where(distances > 0, distances, 1.0).pow(_EXPONENT) * (distances > 0)
    is_label, num_masks = mask[sources].T, mask.shape[1]
    rows = (~is_label).byte().argsort(dim=1, stable=True)[:, : int(is_label.sum(1).max())]
    nodes, is_label = sources[rows], is_label.gather(1, rows)
    parts, masks = components[nodes], torch.arange(num_masks, device=rows.device)[:, None]
    together = (parts[..., None] == parts[:, None]) & is_label[..., None] & is_label[:, None]
    counts = together.sum(2, keepdim=True)
    # This projects on the vectors that sum to zero in each component.
    contrast = is_label.to(kernel).diag_embed() - together.to(kernel) / counts.clamp(min=1)
    entries = (rows[..., None] * kernel.shape[1] + nodes[:, None]).flatten()
    among = gather(kernel.flatten(), entries).view(together.shape) * together
    among = (among + among.mT) / 2

    # On those vectors the kernel must be safely positive. On the others, any positive value serves.
    identity = torch.eye(rows.shape[1], dtype=kernel.dtype, device=kernel.device)
    least = (-among.detach()).where(among < 0, torch.inf).amin((1, 2), keepdim=True)
    least = least.nan_to_num(posinf=1.0)
    system = contrast @ among @ contrast + least * (identity - contrast)
    trial = torch.linalg.cholesky_ex(system.detach() - _LEAST_EIGENVALUE * least * identity)
    is_safe = (trial.info == 0)[:, None, None]
    is_used = is_safe & (counts > 1)
    inverse = contrast @ system.where(is_safe, identity).inverse() @ contrast * is_safe

    given = values.T.reshape(num_masks, -1, len(sources)).mT[masks, rows]
    weights = inverse @ given
    left_out = given - weights / inverse.diagonal(0, 1, 2)[..., None].where(is_used, 1.0)
    constants = (given - among @ weights) * is_used / counts.clamp(min=1)

    def add_into(terms: Tensor, index: Tensor, size: int) -> Tensor:
        """Turn ``(masks, labels, columns of each)`` into ``(size, C)``."""
        flat = (index * num_masks + masks).flatten()
        return scatter_sum(terms.flatten(0, 1), flat, size * num_masks).view(size, -1)

    size = len(components)
    predictions = kernel.T @ add_into(weights, rows, len(sources))
    predictions = predictions + gather(add_into(constants, parts, size), components)
    predictions = torch.where(mask, add_into(left_out * is_used, nodes, size), predictions)
    return predictions, gather(add_into(is_used.to(kernel), parts, size), components) > 0
