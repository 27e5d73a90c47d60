"""The part of a graph that one process holds."""

from typing import Any, NoReturn, Self

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.distributed.edge_slice import EdgeSlice
from torchgsp.distributed.process_group import NOT_FOR_SHARDS
from torchgsp.graph import Graph, operation


class ShardedGraph(Graph):
    """Goes where a :class:`Graph` goes, with signals of the rows ``local_nodes`` only.

    Every process must make the same calls on it, in the same order. ``num_nodes`` counts its own
    nodes. ``edge_index`` and ``edge_weight`` are its slice of the whole list, with global ids.

    Attributes:
        local_nodes: The global ids of its nodes, in the order of a signal's rows.
        local_edges: After :func:`shard`, the positions of its slice in the whole graph's list.
    """

    def __init__(
        self, edges: EdgeSlice, weights: Tensor, local_nodes: Tensor, local_edges: Tensor | None
    ) -> None:
        self._edges, self.node_ids, self.positions = edges, None, None
        self.local_nodes, self.local_edges = local_nodes, local_edges
        self._guard = self._group = edges.group
        self._set_weights(weights)

    @property
    def total_nodes(self) -> int:
        """The number of nodes in the whole graph."""
        return self._edges.structure.total_nodes

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(NOT_FOR_SHARDS)

    _parts = _arrows = adjacency = laplacian = _refuse

    def __deepcopy__(self, _: Any) -> Self:
        return self._holding(
            self._weights.detach().clone().requires_grad_(self._weights.requires_grad)
        )

    def __repr__(self) -> str:
        group = self._group
        return (
            f"ShardedGraph(nodes={self.num_nodes} of {self.total_nodes}, "
            f"rank={group.rank} of {group.size}, {self.dtype}, {self.device})"
        )


@operation
def gather(graph: ShardedGraph, rows: ArrayLike, dst: int | None = None) -> Tensor | None:
    """Put every process's rows together in the order of the global ids, differentiably.

    All processes get the result. Given ``dst``, only that rank does, and the others get ``None``;
    it then has no gradient.
    """
    if not isinstance(graph, ShardedGraph):
        raise TypeError(f"expected the result of shard or from_edges, not {type(graph).__name__}")
    group, rows = graph._group, checks.as_tensor(rows, "rows", graph.device)
    checks.require_shape(rows, "rows", (graph.num_nodes, *rows.shape[1:]), "one for each own node")
    if dst is None:
        return group.concatenate(rows)[group.concatenate(graph.local_nodes).argsort()]
    if dst not in range(group.size):
        raise ValueError(f"dst must be a rank from 0 to {group.size - 1}, not {dst!r}")
    sent = [len(rows) * (rank == dst) for rank in range(group.size)]
    received = group.counts_from_each(sent)
    whole, nodes = (
        group.exchange(part, sent, received) for part in (rows.detach(), graph.local_nodes)
    )
    return torch.empty_like(whole).index_copy_(0, nodes, whole) if group.rank == dst else None
