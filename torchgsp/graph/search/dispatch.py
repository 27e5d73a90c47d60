"""Which search serves which points."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from torchgsp.graph.edge_list import require_room
from torchgsp.graph.search.approximate import CellIndex
from torchgsp.graph.search.cells import cells_of, no_limits, runs_of
from torchgsp.graph.search.copies import Copies
from torchgsp.graph.search.exact import Neighbours, compare_all, compare_cells, pairs_within
from torchgsp.graph.search.points import UNDERFLOW, DensePoints, Points, sample_of
from torchgsp.graph.search.sketch import sketch_of
from torchgsp.monitor import Task

# In more dimensions than this, matrix products beat a k-d tree on the CPU.
_TREE_DIMENSIONS = 5
_TREE_QUERIES = 1 << 17
# Up to this many points, finding cells costs more than it saves.
_FEW_POINTS = 4096
_EXACT_CELL_SIZE = 256
_VISITS_FOR_LIMITS = 3


def distinct_neighbours(
    points: Points, k: int, exact: bool, tolerance: float = 0.0
) -> tuple[Copies, Neighbours]:
    """Return the copies among points, up to a distance, and the distinct points' neighbours."""
    copies = Copies.among(points)
    best = nearest(copies.distinct(points), k, exact)
    rows, columns = (best.squares <= tolerance**2).nonzero().T
    if len(rows):
        copies = copies.merged(torch.stack([rows, best.found[rows, columns]]))
        best = nearest(copies.distinct(points), k, exact)
    return copies, best


def nearest(points: Points, k: int, exact: bool) -> Neighbours:
    """Return each point's ``k`` nearest others, or as many as there are."""
    count = min(k + 1, points.size)
    require_room(points.size, points.size * count, points.device)
    found, squares = _including_itself(points, count, exact)
    # Among equal points, a point need not be the first that is found for itself, nor found at all.
    is_passed = (found == points.indices()[:, None]).cumsum(1)[:, :-1] > 0
    others = (torch.where(is_passed, both[:, 1:], both[:, :-1]) for both in (found, squares))
    return Neighbours(*others)


def nearest_to(queries: Points, points: Points, k: int) -> Neighbours:
    """Return the ``k`` points nearest to each query, exactly."""
    count = min(k, points.size)
    if _suits_a_tree(points):
        tree = KDTree(points.rows.numpy(), balanced_tree=False)
        return _query(tree, queries.rows.numpy(), np.arange(queries.size), count)
    return compare_all(queries, queries.indices(), points, count)


def within(points: Points, radius: float) -> Tensor:
    """Return each pair of points within ``radius``, once."""
    sample, reach = sample_of(points.size, 16, points.device), 0
    for rows in points.indices().split(1 << 16):
        first, second = rows.repeat_interleave(len(sample)), sample.repeat(len(rows))
        reach += int((points.squares(first, points, second) <= radius**2).sum())
    require_room(points.size, reach / len(sample) * points.size, points.device)
    if _suits_a_tree(points):
        pairs = KDTree(points.rows.numpy()).query_pairs(radius, output_type="ndarray")
        return torch.from_numpy(pairs).T
    if isinstance(points, DensePoints) and points.size > _FEW_POINTS:
        sketch = sketch_of(points)
        return pairs_within(points, sketch, cells_of(sketch, _EXACT_CELL_SIZE), radius**2)
    return pairs_within(points, points, runs_of(points), radius**2)


def _including_itself(points: Points, count: int, exact: bool) -> Neighbours:
    if _suits_a_tree(points):
        tree = KDTree(points.rows.numpy(), balanced_tree=False)
        # Queries in the tree's own order find their nodes in cache.
        return _query(tree, tree.data, tree.indices, count)
    if points.size <= _FEW_POINTS:
        return compare_all(points, points.indices(), points, count)
    if not isinstance(points, DensePoints):
        return compare_cells(
            points, points, runs_of(points), no_limits(points.size, points.device), count
        )
    if not exact and (best := CellIndex(points).search(count)) is not None:
        return best
    index = CellIndex(points, max(_EXACT_CELL_SIZE, count))
    limits = index.visit(_VISITS_FOR_LIMITS, index.sketch, count + 4, count).squares[:, -1]
    return compare_cells(
        points, index.sketch, index.cells, (1 + points.rounding) * limits + UNDERFLOW, count
    )


def _suits_a_tree(points: Points) -> bool:
    is_plain = isinstance(points, DensePoints) and points.batch is None
    return is_plain and points.device.type == "cpu" and points.width <= _TREE_DIMENSIONS


def _query(tree: KDTree, queries: np.ndarray, order: np.ndarray, count: int) -> Neighbours:
    found, lengths = np.empty((len(queries), count), np.int64), np.empty((len(queries), count))
    task, ranks = Task("neighbour search"), range(1, count + 1)
    workers = min(torch.get_num_threads(), 1 + len(queries) // 1024)
    for start in range(0, len(queries), _TREE_QUERIES):
        task.reach(start / len(queries))
        rows = order[start : start + _TREE_QUERIES]
        lengths[rows], found[rows] = tree.query(queries[rows], ranks, workers=workers)
    return Neighbours(torch.from_numpy(found), torch.from_numpy(lengths).square_())
