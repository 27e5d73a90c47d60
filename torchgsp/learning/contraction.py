"""Merging clusters that hang on threads, which no iterative solver can interpolate.

Gaussian weights often tie a few outliers to each other 1e20 times more strongly than to the rest.
Their system is then singular in float64, yet the answer is plain: the cluster has one value. In
electrical terms, the current through an edge is limited by the weakest link on the best path to a
known node, so across an edge far stronger than that link the voltage hardly drops.
"""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from torch import Tensor

from torchgsp.engine import Structure, scatter_sum
from torchgsp.graph import Adjacency

# Merging errs by about the inverse of this, and not merging by about 1e-16 times it.
_INSEPARABLE_RATIO = 1e8
# SciPy finds lightest trees, so weight w costs this less log(w), and a link to the root costs 1.
_COST_OF_UNIT_WEIGHT = 1000.0


def may_be_needed(adjacency: Adjacency) -> bool:
    """Tell whether the weights span enough for any edge to be merged."""
    return adjacency.structure.is_whole and adjacency.constant(_spans_widely)


def _spans_widely(adjacency: Adjacency) -> bool:
    weight, peak = adjacency.weight, adjacency.structure.peak
    return bool(
        peak(weight) > -_INSEPARABLE_RATIO * peak(torch.where(weight > 0, -weight, -torch.inf))
    )


def inseparable_groups(adjacency: Adjacency, is_known: Tensor) -> Tensor | None:
    """Label each node with its group, or return ``None`` if every node stands alone."""
    structure = adjacency.structure
    weakest = torch.from_numpy(_weakest_links(adjacency, is_known)).to(structure.device)
    limit = weakest[structure.ends[0]].maximum(weakest[structure.ends[1]])
    merges = (limit > 0) & (adjacency.weight > _INSEPARABLE_RATIO * limit)
    if not merges.any():
        return None
    return structure.components(merges)


def contract(adjacency: Adjacency, groups: Tensor) -> Adjacency:
    """Return the graph of the groups, without loops."""
    structure, size = adjacency.structure, int(groups.max()) + 1
    batch = structure.batch
    if batch is not None:
        batch = batch.new_empty(size).index_put_((groups,), batch)
    merged, slots = Structure.from_pairs(groups[structure.ends], size, batch, structure.num_graphs)
    weights = scatter_sum(adjacency.weight, slots, merged.num_edges + size)
    return Adjacency(merged, weights).without_loops()


def _weakest_links(adjacency: Adjacency, is_known: Tensor) -> np.ndarray:
    """Return the lightest weight on each node's best path to a known node; 0 without a path."""
    root = adjacency.structure.num_nodes
    tree = adjacency.constant(_heaviest_tree)
    known = is_known.nonzero()[:, 0].numpy(force=True)
    to_root = (np.ones(len(known)), (known, np.full(len(known), root)))
    tree = minimum_spanning_tree(tree + scipy.sparse.csr_array(to_root, tree.shape)).tocoo()

    _, parents = breadth_first_order(tree, root, directed=False)
    children = np.where(parents[tree.row] == tree.col, tree.row, tree.col)
    costs = np.zeros(root + 1)
    costs[children] = tree.data
    is_reached = parents >= 0
    parents[~is_reached] = root
    while (parents != root).any():
        costs, parents = np.maximum(costs, costs[parents]), parents[parents]
    with np.errstate(over="ignore"):
        return np.where(is_reached, np.exp(_COST_OF_UNIT_WEIGHT - costs), 0.0)[:root]


def _heaviest_tree(adjacency: Adjacency) -> scipy.sparse.csr_array:
    """Return a spanning forest that holds every best path, with room for a root."""
    tree = minimum_spanning_tree(
        adjacency.to_lengths(_COST_OF_UNIT_WEIGHT - adjacency.weight.log())
    )
    tree.resize((tree.shape[0] + 1, tree.shape[1] + 1))
    return tree
