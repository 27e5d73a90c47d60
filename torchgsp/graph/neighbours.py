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
from torchgsp.graph.edge_list import require_room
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
    require_room(len(points), len(points) * k, points.device)
    if points.shape[1] <= _TREE_DIMENSIONS:
        found = torch.from_numpy(_query_tree(points.numpy(force=True), k + 1)).to(points.device)
    else:
        found = _compare_all(points, k + 1)
    # Among duplicates, a point need not be the first that is found for itself, nor found at all.
    nodes = torch.arange(len(points), device=points.device)
    is_other = found != nodes[:, None]
    is_other[:, -1] &= ~is_other.all(1)
    return torch.stack([nodes.repeat_interleave(k), found[is_other]])


def _compare_all(points: Tensor, count: int) -> Tensor:
    """Search in float32, which is twice as fast, and again in float64 where that leaves doubt."""
    centred = points - points.median(0).values
    single, lengths = centred.float(), centred.norm(dim=1)
    blocks = _squared_distances(single, single)
    nearest = [block.topk(min(count + 1, len(points)), largest=False) for _, block in blocks]
    squares, found = (torch.cat(part) for part in zip(*nearest, strict=True))

    # The product may have run in a lower precision than float32, so its error is measured too.
    last = (centred - centred[found[:, count - 1]]).square().sum(1)
    scale = (2 * lengths + last.sqrt()) ** 2
    seen = ((squares[:, count - 1] - last).abs() / scale).nan_to_num(0, 0).max()
    error = scale * (4 * seen).clamp(min=2 * torch.finfo(torch.float32).eps) + 1e-30
    is_doubtful = squares[:, -1] - squares[:, count - 1] <= error
    found = found[:, :count]
    if is_doubtful.any():
        blocks = _squared_distances(centred[is_doubtful], centred)
        found[is_doubtful] = torch.cat([b.topk(count, largest=False).indices for _, b in blocks])
    return found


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
    sample = points[:: len(points) // 16 + 1]
    reach = float((torch.cdist(sample, points) <= radius).sum()) / len(sample)
    require_room(len(points), reach * len(points), points.device)
    if points.shape[1] <= _TREE_DIMENSIONS:
        pairs = KDTree(points.numpy(force=True)).query_pairs(radius, output_type="ndarray")
        return torch.from_numpy(pairs).to(points.device).T
    # Coordinates are below 2, which bounds the products' rounding; differences then decide.
    generous = radius**2 + 1e-13 * points.shape[1]
    found = []
    centred = points - points.median(0).values
    for start, block in _squared_distances(centred, centred):
        rows, columns = (block <= generous).triu_(start + 1).nonzero().T
        found.append(torch.stack([rows + start, columns]))
    candidates = torch.cat(found, 1)
    return candidates[:, squared_lengths(points, candidates) <= radius**2]


def _squared_distances(queries: Tensor, points: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield the first row and the values of each block of rows of the distance matrix."""
    norms = points.square().sum(1)
    rows = max(16, _BLOCK_ELEMENTS * (1 if points.is_cpu else 16) // len(points))
    memory = points.new_empty(min(rows, len(queries)), len(points))
    task = Task("neighbour search")
    for start in range(0, len(queries), rows):
        task.reach(start / len(queries))
        own = queries[start : start + rows]
        block = torch.addmm(norms, own, points.T, alpha=-2, out=memory[: len(own)])
        yield start, block.add_(own.square().sum(1, keepdim=True))
