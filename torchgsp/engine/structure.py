"""Everything about a graph that does not depend on its weights."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchgsp.engine import memory, searches, selection
from torchgsp.engine.base import Engine
from torchgsp.engine.constants import Constants, constant_property
from torchgsp.engine.indexing import Partition, gather, scatter_max, scatter_sum

MAX_NODES = 2**31 - 2048


class Structure:
    """Distinct undirected edges without loops.

    A symmetric matrix on a structure is a vector of *slots*: one value for each edge, then one for
    each node's diagonal entry. Whatever is summed over the nodes, or decides a branch, goes through
    the methods here, so that a shard of a graph can override them.

    Attributes:
        ends: ``(2, E)`` int32, with ``ends[0] < ends[1]``, sorted by ``ends[0]``.
        batch: The graph that each node belongs to, or ``None`` for a single graph.
        is_local: For a :meth:`part`, whether neighbours are close together in its order.
        is_whole: Whether all of the graph is here.
        seed: For random values on the nodes.
        total_nodes, has_edges: Those of the whole graph.
        bytes_a_node: The device's memory over the nodes.
    """

    is_whole = True
    seed = 0

    def __init__(
        self,
        ends: Tensor,
        num_nodes: int,
        batch: Tensor | None = None,
        num_graphs: int = 1,
    ) -> None:
        self.ends = ends.to(torch.int32)
        self.device, self.num_nodes, self.num_edges = ends.device, num_nodes, ends.shape[1]
        self.num_slots = self.num_edges + num_nodes
        self.num_graphs, self.batch = num_graphs, batch if num_graphs > 1 else None
        self.is_local: bool | None = None
        self.total_nodes, self.has_edges = num_nodes, self.num_edges > 0
        self.bytes_a_node = memory.capacity(self.device) / max(1, num_nodes)
        self.work_a_column = 1 + 2 * self.num_slots
        self.constants = Constants()

    @classmethod
    def from_pairs(
        cls, pairs: Tensor, num_nodes: int, batch: Tensor | None = None, num_graphs: int = 1
    ) -> tuple["Structure", Tensor]:
        """Merge ``(2, M)`` node pairs, in any order, and return the slot of each as well."""
        ends, slots = selection.engine_type(pairs.device).merge_pairs(pairs, num_nodes)
        return cls(ends, num_nodes, batch, num_graphs), slots

    def part(self, ends: Tensor, num_nodes: int) -> "Structure":
        """Return some of the graph, in an order that is to be kept. It needs no reads to build."""
        part = Structure(ends, num_nodes)
        part.is_local = self.engine.is_geometric if self.is_local is None else self.is_local
        part.most_neighbours = self.most_neighbours
        return part

    @constant_property
    def engine(self) -> Engine:
        """The fastest back end for the device."""
        return selection.engine_type(self.device)(self)

    @constant_property
    def neighbour_counts(self) -> Tensor:
        """The number of edges at each node."""
        return self.ends.flatten().bincount(minlength=self.num_nodes)

    @constant_property
    def most_neighbours(self) -> int:
        """A bound on those."""
        return int(self.peak(self.neighbour_counts.double()).clamp(min=0))

    @constant_property
    def _graphs(self) -> Partition | None:
        return None if self.batch is None else Partition(self.batch, self.num_graphs)

    def split(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Return the edges' slots and the diagonal's."""
        return slots[: self.num_edges], slots[self.num_edges :]

    def at_ends(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``(N, ...)`` values at each edge's lower end, and at its higher one."""
        return gather(values, self.ends[0]), gather(values, self.ends[1])

    def sum_at_ends(self, weights: Tensor) -> Tensor:
        """Add one value an edge into both of its nodes."""
        low, high = (scatter_sum(weights, end, self.num_nodes) for end in self.ends)
        return low + high

    def sum_by_graph(self, rows: Tensor) -> Tensor:
        """Add up ``(N, ...)`` values into ``(graphs, ...)``."""
        if self._graphs is None:
            return self.total(rows.sum(0, keepdim=True))
        return self._graphs.sums(rows)

    def max_by_graph(self, values: Tensor) -> Tensor:
        """Return the largest of ``(N,)`` non-negative values in each graph, without a gradient."""
        if self.batch is None:
            return self.peak(values).clamp(min=0)[None]
        return scatter_max(values.detach(), self.batch, self.num_graphs)

    def by_node(self, per_graph: Tensor) -> Tensor:
        """Spread ``(graphs, ...)`` values so that they broadcast over ``(N, ...)``."""
        return per_graph if self._graphs is None else self._graphs.spread(per_graph)

    def total(self, sums: Tensor) -> Tensor:
        """Turn sums over the nodes here into those over the whole graph."""
        return sums

    def peak(self, values: Tensor) -> Tensor:
        """Return the largest value on the graph, without a gradient; minus infinity for none."""
        return values.detach().max() if values.numel() else values.detach().new_full((), -math.inf)

    def any(self, flags: Tensor | bool) -> bool:
        """Tell whether any flag on the graph is set."""
        return bool(flags.any() if isinstance(flags, Tensor) else flags)

    def union(self, values: Tensor) -> Tensor:
        """Turn the distinct values here, in rising order, into those of the whole graph."""
        return values

    def parameter(self, value: Tensor, name: str) -> Tensor:
        """Take in a user's value that applies to every node."""
        return value

    def argument(self, value: Tensor) -> Tensor:
        """Hand such a value to a user's function, whose result comes back as a parameter."""
        return value

    def components(self, joins: Tensor) -> Tensor:
        """Label each node with its connected component, under the edges that are marked."""
        return searches.components(self.ends[:, joins], self.num_nodes)

    def component_sums(self, components: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the map from ``(N, ...)`` values to their sum over each node's component."""
        groups = Partition(components, int(self.peak(components.double()).clamp(min=0)) + 1)
        return lambda rows: groups.spread(groups.sums(rows))
