"""Everything about a graph that does not depend on its weights."""

import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from torchgsp.engine import memory, ordering
from torchgsp.engine.indexing import gather, scatter_sum
from torchgsp.engine.layout import Layout
from torchgsp.engine.memo import Memo
from torchgsp.engine.team import ALONE

MAX_NODES = 2**31 - 2048


class Structure:
    """Distinct undirected edges without loops, and the layouts made from them.

    A symmetric matrix on a structure is a vector of *slots*: one value for each edge, then one
    for each node's diagonal entry.

    Attributes:
        ends: ``(2, E)`` int32, with ``ends[0] < ends[1]``, sorted by ``ends[0]``.
        batch: The graph that each node belongs to, or ``None`` for a single graph.
        team: The processes that hold the graph; see :class:`ShardStructure`.
        total_nodes, has_edges, bytes_a_node: The same in all of them. The last is the device's
            memory over its nodes.
    """

    team = ALONE

    def __init__(self, ends: Tensor, num_nodes: int, batch: Tensor | None = None) -> None:
        self.ends = ends.to(torch.int32)
        self.num_nodes = num_nodes
        self.num_edges = ends.shape[1]
        self.device = ends.device
        self.num_graphs = 1 if batch is None or num_nodes == 0 else int(batch.max()) + 1
        self.batch = batch if self.num_graphs > 1 else None
        self.memo = Memo()
        self.total_nodes, self.has_edges = num_nodes, self.num_edges > 0
        self.bytes_a_node = memory.capacity(self.device) / max(1, num_nodes)

    @classmethod
    def from_pairs(
        cls, pairs: Tensor, num_nodes: int, batch: Tensor | None = None
    ) -> tuple["Structure", Tensor]:
        """Merge ``(2, M)`` node pairs, in any order, and return the slot of each as well."""
        source, target = pairs.to(torch.int64)
        is_loop = source == target
        has_loops = bool(is_loop.any())
        keys = source.minimum(target).mul_(num_nodes).add_(source.maximum(target))
        keys, slots = keys.masked_fill_(is_loop, num_nodes**2).unique(return_inverse=True)
        if has_loops:
            keys = keys[:-1]
            slots = torch.where(is_loop, len(keys) + source, slots)
        low = keys // max(num_nodes, 1)
        ends = torch.stack([low.int(), keys.sub_(low, alpha=num_nodes).int()])
        return cls(ends, num_nodes, batch), slots

    def split(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Return the edges' slots and the diagonal's."""
        return slots[: self.num_edges], slots[self.num_edges :]

    def at_ends(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``(N, ...)`` values at each edge's lower end, and at its higher one."""
        return gather(values, self.ends[0]), gather(values, self.ends[1])

    def sum_at_ends(self, weights: Tensor) -> Tensor:
        """Add one value an edge into both of its nodes."""
        low, high = self.ends
        return scatter_sum(weights, low, self.num_nodes) + scatter_sum(
            weights, high, self.num_nodes
        )

    def counted_once(self, per_edge: Tensor) -> Tensor:
        """Weigh values so that, in a sum over all processes, each edge counts once."""
        return per_edge

    def sum_by_graph(self, rows: Tensor) -> Tensor:
        """Add up ``(N, ...)`` values into ``(graphs, ...)``."""
        if self.batch is None:
            return self.team.sum(rows.sum(0, keepdim=True))
        return scatter_sum(rows, self.batch, self.num_graphs)

    def by_node(self, per_graph: Tensor) -> Tensor:
        """Spread ``(graphs, ...)`` values so that they broadcast over ``(N, ...)``."""
        return per_graph if self.batch is None else gather(per_graph, self.batch)

    @property
    def neighbour_counts(self) -> Tensor:
        """The number of edges at each node."""
        return self.memo.get(
            "counts", lambda: self.ends.flatten().bincount(minlength=self.num_nodes)
        )

    def locality(self, min_nodes: int) -> tuple[Tensor | None, bool]:
        """Return a better order if it pays, and whether neighbours stay scattered all the same."""

        def search() -> tuple[Tensor | None, bool]:
            if self.num_nodes < min_nodes or ordering.is_local(self.ends, self.num_nodes):
                return None, False
            ends = ordering.without_hubs(self.ends, self.neighbour_counts)
            if ends is None:
                return None, True
            order = ordering.local_order(ends, self.num_nodes)
            return (
                (order, False) if ordering.is_local(ends, self.num_nodes, order) else (None, True)
            )

        return self.memo.get(("locality", min_nodes), search)

    def layout(self, reorder_from: int, sort_window: int, diagonal: bool) -> Layout:
        """Return CSR rows, reordered from that many nodes up, and sorted by length in windows.

        The order depends on the arguments alone, never on earlier calls, so rounding does not.
        """

        def build() -> Layout:
            order, scattered = self.locality(reorder_from)
            if sort_window:
                order = ordering.sort_by_length(order, self.neighbour_counts, sort_window)
            return Layout(self.ends, self.num_nodes, order, scattered, diagonal)

        return self.memo.get(("layout", reorder_from, sort_window, diagonal), build)

    def components(self, joins: Tensor | None = None) -> Tensor:
        """Label each node with its connected component, under all edges or those marked."""
        pattern = Layout(self.ends if joins is None else self.ends[:, joins], self.num_nodes)
        # The pattern is symmetric, so "strong" is right, and spares SciPy a transpose.
        labels = connected_components(pattern.to_scipy(), connection="strong")[1]
        return torch.from_numpy(labels).to(self.device, torch.int64)

    def sum_by_component(self, rows: Tensor, components: Tensor) -> Tensor:
        """Give every node the sum of ``(N, ...)`` values over its component."""
        return gather(scatter_sum(rows, components, int(components.max()) + 1), components)
