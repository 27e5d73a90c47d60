"""Neighbour graphs of points, with Gaussian weights."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure, gather, working_dtype
from torchgsp.monitor import Task

# Above this dimension a k-d tree visits most points, and matrix products are faster.
_TREE_DIMENSIONS = 10
_BLOCK_ELEMENTS = 1 << 23
# A remote point keeps its edges, however light, so that labels still reach it.
_LIGHTEST_WEIGHT = 1e-36


def neighbour_edges(
    points: ArrayLike, k: int | None, radius: float | None, bandwidth: ArrayLike | None
) -> tuple[Tensor, Tensor, int]:
    """Return both directions of every edge, their weights, and the number of points."""
    points = checks.as_floats(points, "points")
    if points.ndim != 2 or points.shape[1] == 0:
        raise ValueError(f"points must have shape (nodes, dimensions), not {tuple(points.shape)}")
    checks.require_between(points, "points")
    if k is not None and radius is not None:
        raise ValueError("give k or radius, not both")
    if radius is not None and not radius > 0:
        raise ValueError(f"radius must be positive, not {radius!r}")
    k = 10 if k is None else checks.require_count(k, "k", 1)
    if bandwidth is not None:
        bandwidth = checks.as_number(bandwidth, "bandwidth", points.device)
        checks.require_positive(bandwidth, "bandwidth")

    size = len(points)
    dtype = working_dtype(points.dtype)
    if size < 2:
        return points.new_zeros((2, 0), dtype=torch.int64), points.new_zeros(0, dtype=dtype), size
    # A power of two keeps squares in range, and changes no comparison with the radius.
    unit = math.ldexp(1.0, math.frexp(float(points.detach().abs().max()))[1] - 1)
    scaled = points.double() / unit
    with torch.no_grad():
        if radius is None:
            pairs = _nearest(scaled.detach(), min(k, size - 1))
        else:
            pairs = _within(scaled.detach(), float(radius) / unit)
    ends = Structure.from_pairs(pairs, size)[0].ends.to(torch.int64)

    width = None if bandwidth is None else bandwidth / unit
    weights = gaussian_weights(squared_lengths(scaled, ends), width).to(dtype)
    return torch.cat([ends, ends.flip(0)], 1), weights.repeat(2), size


def gaussian_weights(squares: Tensor, bandwidth: Tensor | None) -> Tensor:
    """Return the weights of edges with these squared lengths."""
    width = _default_bandwidth(squares) if bandwidth is None else bandwidth
    return torch.exp(squares / (-2 * width**2)).clamp(min=_LIGHTEST_WEIGHT)


def _default_bandwidth(squares: Tensor) -> Tensor | float:
    # Narrower ones classify images a little better, but all but cut a graph in the plane apart.
    positive = squares[squares > 0]
    return positive.median().sqrt() / 2 if len(positive) else 1.0


def squared_lengths(points: Tensor, ends: Tensor) -> Tensor:
    """Return the squared distance across each edge."""

    def of(points: Tensor, ends: Tensor) -> Tensor:
        return (gather(points, ends[0]) - gather(points, ends[1])).square().sum(1)

    # Recomputing a chunk in the backward pass avoids keeping edges x dimensions differences.
    chunks = ends.split(max(len(points), _BLOCK_ELEMENTS // points.shape[1]), dim=1)
    if points.requires_grad and len(chunks) > 1:
        return torch.cat([checkpoint(of, points, chunk, use_reentrant=False) for chunk in chunks])
    return torch.cat([of(points, chunk) for chunk in chunks])


def _nearest(points: Tensor, k: int) -> Tensor:
    if points.shape[1] <= _TREE_DIMENSIONS:
        found = torch.from_numpy(_query_tree(points.numpy(force=True), k + 1)).to(points.device)
    else:
        blocks = _squared_distances(points)
        found = torch.cat([block.topk(k + 1, largest=False).indices for _, block in blocks])
    # Among duplicates, a point need not be the first that is found for itself, nor found at all.
    nodes = torch.arange(len(points), device=points.device)
    is_other = found != nodes[:, None]
    is_other[:, -1] &= ~is_other.all(1)
    return torch.stack([nodes.repeat_interleave(k), found[is_other]])


def _query_tree(points: np.ndarray, count: int) -> np.ndarray:
    # A tree cannot split equal points, and a search among m of them takes m steps: keep `count`.
    direction = np.random.default_rng(0).random(points.shape[1])
    order = np.argsort((points * direction).sum(1), kind="stable")
    ordered = points[order]
    is_spare = np.zeros(len(points), bool)
    is_spare[count:] = (ordered[count:] == ordered[:-count]).all(1)
    kept = order[~is_spare]
    tree = KDTree(points[kept], balanced_tree=False)
    # Queries in the tree's own order find their nodes in cache.
    queries = np.concatenate([kept[tree.indices], order[is_spare]])
    found = np.empty((len(points), count), np.int64)
    found[queries] = kept[tree.query(points[queries], count, workers=torch.get_num_threads())[1]]
    return found


def _within(points: Tensor, radius: float) -> Tensor:
    if points.shape[1] <= _TREE_DIMENSIONS:
        pairs = KDTree(points.numpy(force=True)).query_pairs(radius, output_type="ndarray")
        return torch.from_numpy(pairs).to(points.device).T
    # Coordinates are below 2, which bounds the products' rounding; differences then decide.
    generous = radius**2 + 1e-13 * points.shape[1]
    found = []
    for start, block in _squared_distances(points):
        rows, columns = (block <= generous).triu_(start + 1).nonzero().T
        found.append(torch.stack([rows + start, columns]))
    candidates = torch.cat(found, 1)
    return candidates[:, squared_lengths(points, candidates) <= radius**2]


def _squared_distances(points: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield the first row and the values of each block of rows of the distance matrix."""
    centred = points - points.median(0).values
    norms = centred.square().sum(1)
    rows = max(16, _BLOCK_ELEMENTS * (1 if points.is_cpu else 16) // len(points))
    memory = centred.new_empty(min(rows, len(points)), len(points))
    task = Task("neighbour search")
    for start in range(0, len(points), rows):
        task.reach(start / len(points))
        queries = centred[start : start + rows]
        block = torch.addmm(norms, queries, centred.T, alpha=-2, out=memory[: len(queries)])
        yield start, block.add_(norms[start : start + rows, None])
