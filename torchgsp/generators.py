"""Standard graphs. Random ones are built on their generator's device, the others on the default."""

import math

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import MAX_NODES
from torchgsp.graph import Graph, require_room, require_size

__all__ = [
    "barabasi_albert",
    "cycle",
    "erdos_renyi",
    "grid",
    "path",
    "sensor",
    "stochastic_block",
    "torus",
]


def _device(generator: torch.Generator | None) -> torch.device:
    return torch.get_default_device() if generator is None else generator.device


def _lattice(shape: tuple[int, ...], wraps: bool, directed: bool = False) -> Graph:
    if not shape:
        raise ValueError("give the number of nodes along at least one axis")
    size = require_size(math.prod(require_size(side, "a side") for side in shape))
    ids = torch.arange(size).view(shape)
    edges = []
    for axis, side in enumerate(shape):
        # Wrapping a side of one or two nodes would add a loop or a repeat.
        steps = side if wraps and side > (1 if directed else 2) else max(side - 1, 0)
        edges.append(torch.stack([ids, ids.roll(-1, axis)]).narrow(axis + 1, 0, steps).flatten(1))
    graph = Graph.from_edges(torch.cat(edges, 1), num_nodes=size, directed=directed)
    axes = torch.meshgrid(*(torch.arange(float(side)) for side in shape), indexing="ij")
    graph.positions = torch.stack(axes, -1).view(size, len(shape))
    return graph


def path(num_nodes: int, *, directed: bool = False) -> Graph:
    """Join each node to the next.

    Example:
        >>> path(3).edge_index
        tensor([[0, 1],
                [1, 2]])
    """
    return _lattice((num_nodes,), wraps=False, directed=directed)


def cycle(num_nodes: int, *, directed: bool = False) -> Graph:
    """Join each node to the next, and the last to the first.

    Example:
        >>> cycle(3).edge_index
        tensor([[0, 1, 2],
                [1, 2, 0]])
    """
    graph = _lattice((num_nodes,), wraps=True, directed=directed)
    angles = torch.arange(num_nodes) * (math.tau / max(num_nodes, 1))
    graph.positions = torch.stack([angles.cos(), angles.sin()], 1)
    return graph


def grid(*shape: int) -> Graph:
    """A lattice with that many nodes along each axis, numbered with the last axis fastest.

    Example:
        >>> grid(2, 3).degree
        tensor([2., 3., 2., 2., 3., 2.])
    """
    return _lattice(shape, wraps=False)


def torus(*shape: int) -> Graph:
    """A :func:`grid` whose opposite sides are joined.

    Example:
        >>> torus(3, 4).degree.unique()
        tensor([4.])
    """
    return _lattice(shape, wraps=True)


def sensor(num_nodes: int, k: int = 6, *, generator: torch.Generator | None = None) -> Graph:
    """Uniform points in the unit square, joined by :meth:`Graph.from_points`.

    Example:
        >>> sensor(50, generator=torch.Generator().manual_seed(0)).positions.shape
        torch.Size([50, 2])
    """
    points = torch.rand(require_size(num_nodes), 2, generator=generator, device=_device(generator))
    graph = Graph.from_points(points, k)
    graph.positions = points
    return graph


def erdos_renyi(num_nodes: int, p: float, *, generator: torch.Generator | None = None) -> Graph:
    """Join each pair of nodes with probability ``p``, in time proportional to the edges.

    Example:
        >>> erdos_renyi(4, 1.0).degree
        tensor([3., 3., 3., 3.])
    """
    return stochastic_block([require_size(num_nodes)], [[p]], generator=generator)


def stochastic_block(
    sizes: ArrayLike, p: ArrayLike, *, generator: torch.Generator | None = None
) -> Graph:
    """Join nodes of blocks ``a`` and ``b`` with probability ``p[a, b]``. Blocks are consecutive.

    Example:
        >>> stochastic_block([2, 3], [[1, 0], [0, 1]]).degree
        tensor([1., 1., 2., 2., 2.])
    """
    device = _device(generator)
    sizes = checks.as_integers(sizes, "sizes").to(device).flatten()
    checks.require_between(sizes, "sizes", 0, MAX_NODES, "a size must not be negative or huge")
    size = require_size(int(sizes.sum()))
    p = checks.as_tensor(p, "p").to(device, torch.float64)
    checks.require_shape(p, "p", (len(sizes), len(sizes)), "one for each pair of blocks")
    checks.require_between(p, "p", 0, 1, "a probability must lie in [0, 1]")
    if not torch.equal(p, p.T):
        raise ValueError("p must be symmetric")

    first, second = torch.triu_indices(len(sizes), len(sizes), device=device)
    p, pairs = p[first, second], sizes[first] * sizes[second]
    # Where pairs are hit at the Poisson rate -log(1 - p), each is hit at all with probability p.
    # That rate explodes near 1, so dense blocks try every pair instead.
    is_dense = p > 0.5
    hits = torch.poisson(-(-p.clamp(max=0.5)).log1p() * pairs, generator).long()
    counts = torch.where(is_dense, pairs, hits)
    require_room(size, float(counts.sum()), device)
    block = torch.repeat_interleave(counts)
    draws = torch.rand(len(block), dtype=torch.float64, generator=generator, device=device)
    in_turn = torch.arange(len(block), device=device) - (counts.cumsum(0) - counts)[block]
    pair = torch.where(is_dense[block], in_turn, (draws * pairs[block]).long())
    starts, width = sizes.cumsum(0) - sizes, sizes[second][block]
    source, target = starts[first][block] + pair // width, starts[second][block] + pair % width
    keys = (source * size + target)[(source < target) & (~is_dense[block] | (draws < p[block]))]
    keys = keys.unique()
    return Graph.from_edges(torch.stack([keys // max(size, 1), keys % max(size, 1)]), None, size)


def barabasi_albert(num_nodes: int, m: int, *, generator: torch.Generator | None = None) -> Graph:
    """Grow a star of ``m`` leaves: each new node joins ``m`` others, in proportion to degree.

    Example:
        >>> barabasi_albert(10, 2).edge_index.shape
        torch.Size([2, 16])
    """
    size, m, device = require_size(num_nodes), checks.require_count(m, "m", 1), _device(generator)
    if m >= size:
        raise ValueError(f"m is {m}, but must be below num_nodes = {size}")
    # Row k of `ends` is an edge. A uniform entry of the earlier rows is a node drawn by degree.
    ends = torch.zeros((size - m) * m, 2, dtype=torch.int64, device=device)
    ends[:m, 0] = torch.arange(1, m + 1, device=device)
    ends[m:, 0] = torch.arange(m + 1, size, device=device).repeat_interleave(m)
    start = 1
    while start < size - m:
        stop = min(size - m, start + 1 + start // 4)
        _attach(ends, start, stop, m, generator)
        start = stop
    return Graph.from_edges(ends.T, None, size)


def _attach(ends: Tensor, start: int, stop: int, m: int, generator: torch.Generator | None) -> None:
    """Choose distinct targets for the groups ``start:stop`` of ``m`` edges, all at once."""
    entries, first = ends.view(-1), 2 * m * start
    earlier = 2 * m * torch.arange(start, stop, device=ends.device)[:, None].expand(-1, m)
    picks, redraw = torch.zeros_like(earlier), torch.ones_like(earlier, dtype=torch.bool)
    while redraw.any():
        limits = earlier[redraw]
        draws = torch.rand(
            len(limits), dtype=torch.float64, generator=generator, device=ends.device
        )
        picks[redraw] = (draws * limits).long()
        # A pick may be a target that is being chosen too; follow it to a known entry.
        known = picks.clone()
        while (is_pending := (known >= first) & (known % 2 == 1)).any():
            known[is_pending] = picks.view(-1)[(known[is_pending] - first) // 2]
        targets = entries[known]
        ordered, position = targets.sort(dim=1, stable=True)
        redraw = torch.zeros_like(redraw).scatter_(1, position[:, 1:], ordered.diff() == 0)
    ends[m * start : m * stop, 1] = targets.flatten()
