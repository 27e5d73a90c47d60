"""From a graph to time series, by random walks."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from torchgsp import checks, engine
from torchgsp.checks import ArrayLike
from torchgsp.engine.walks import RANDOM_LIMIT, AliasTable, alias_table
from torchgsp.graph import Graph, adjacency_of, as_finite_signal, require_graph
from torchgsp.monitor import Task
from torchgsp.series.amplitudes import node_amplitudes

T = TypeVar("T")
_BITS_AT_ONCE = 1 << 20


def _constant(function: Callable[[Graph], T], graph: Graph) -> T:
    return adjacency_of(graph).detached().results.get(function, graph)


def _table(graph: Graph) -> AliasTable:
    arrows, size = graph.to(torch.float64).adjacency(), graph.num_nodes
    rows, nodes = (
        torch.repeat_interleave(arrows.crow_indices().diff()),
        torch.arange(size, device=graph.device),
    )
    entries = arrows.values() > 0
    stuck = nodes[rows[entries].bincount(minlength=size) == 0]
    rows, order = torch.cat([rows[entries], stuck]).sort(stable=True)
    columns = torch.cat([arrows.col_indices()[entries], stuck])[order]
    weights = torch.cat([arrows.values()[entries], torch.ones_like(stuck)])[order]
    return alias_table(rows, columns, weights, size)


@engine.opaque
def random_walks(
    graph: Graph,
    length: int,
    n_walks: int | None = None,
    generator: torch.Generator | None = None,
    *,
    starts: ArrayLike | None = None,
) -> Tensor:
    """Return the ``(n_walks, length)`` nodes that walks visit, their starts included.

    A step follows the arrows, with probabilities in proportion to their weights. At a node with no
    way out, the walk stays.

    Args:
        graph: The graph.
        length: The number of nodes in a walk.
        n_walks: How many walks: by default, one for each of ``starts``, or 1.
        generator: The source of randomness. One on the CPU gives the same walks on any device.
        starts: One node for all walks, or one for each. By default they are drawn uniformly.

    Example:
        >>> loop = Graph.from_edges([[0, 1, 2], [1, 2, 0]], directed=True)
        >>> random_walks(loop, 5, starts=[0, 2])
        tensor([[0, 1, 2, 0, 1],
                [2, 0, 1, 2, 0]])
    """
    size, device = require_graph(graph).num_nodes, graph.device
    length = checks.require_count(length, "length", 0)
    if size == 0:
        raise ValueError("the graph has no nodes to walk on")
    if starts is not None:
        starts = checks.as_integers(starts, "starts", device)
        checks.require_nodes(starts, "starts", size)
    if n_walks is None:
        n_walks = 1 if starts is None else starts.numel()
    n_walks = checks.require_count(n_walks, "n_walks", 0)

    def draw(limit: int, *shape: int) -> Tensor:
        source = device if generator is None else generator.device
        return torch.randint(limit, shape, generator=generator, device=source).to(device)

    starts = draw(size, n_walks) if starts is None else starts
    checks.require_broadcast(starts, "starts", (n_walks,), "the walks")
    walks = engine.allocate((n_walks, length), torch.int64, device)
    if walks.numel() == 0:
        return walks
    table, advance = _constant(_table, graph), engine.engine_type(device).walk
    walks[:, 0] = starts
    stride, task = max(32, _BITS_AT_ONCE // n_walks), Task("random walks")
    for first in range(1, length, stride):
        task.reach(first / length)
        bits = draw(RANDOM_LIMIT, min(stride, length - first), n_walks)
        walks[:, first : first + stride] = advance(table, walks[:, first - 1].int(), bits).T
    return walks


def graph_to_series(
    graph: Graph,
    length: int,
    n_walks: int | None = None,
    generator: torch.Generator | None = None,
    *,
    starts: ArrayLike | None = None,
    amplitudes: ArrayLike | None = None,
) -> Tensor:
    """Return ``(n_walks, length)`` amplitudes along :func:`random_walks`, whose arguments it takes.

    ``amplitudes`` holds one value a node, by default :func:`node_amplitudes`; gradients reach it.
    The same generator state gives the same nodes as :func:`random_walks` does.

    Example:
        >>> loop = Graph.from_edges([[0, 1, 2], [1, 2, 0]], directed=True)
        >>> graph_to_series(loop, 4, starts=0, amplitudes=[0.5, 0.0, -1.0]).float()
        tensor([[ 0.5000,  0.0000, -1.0000,  0.5000]])
    """
    walks = random_walks(graph, length, n_walks, generator, starts=starts)
    if amplitudes is None and graph.edge_weight.requires_grad and torch.is_grad_enabled():
        amplitudes = node_amplitudes(graph)
    elif amplitudes is None:
        amplitudes = _constant(node_amplitudes, graph)
    amplitudes = as_finite_signal(graph, amplitudes, "amplitudes")
    return engine.gather(amplitudes, walks.flatten()).view(*walks.shape, *amplitudes.shape[1:])
