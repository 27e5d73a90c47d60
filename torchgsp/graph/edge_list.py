"""A user's list of edges, and the conventions that merge it into one symmetric matrix."""

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import MAX_NODES, Structure, require_memory, scatter_sum

_BYTES_A_NODE = 64
_BYTES_AN_EDGE = 48


def require_size(count: int, name: str = "num_nodes") -> int:
    """Return a number of nodes that a graph can have."""
    size = checks.require_count(count, name, 0)
    if size > MAX_NODES:
        raise ValueError(
            f"a graph may have {MAX_NODES:,} nodes at most, not {size:,}; "
            "number the nodes from 0 without gaps"
        )
    return size


def require_room(num_nodes: int, num_edges: float, device: torch.device) -> None:
    """Raise if no operation could run on a graph with that many nodes and listed edges."""
    what = f"a graph of {num_nodes:,} nodes and {num_edges:,.0f} listed edges"
    require_memory(_BYTES_A_NODE * num_nodes + _BYTES_AN_EDGE * num_edges, what, device)


def as_edge_index(edge_index: ArrayLike, device: torch.device | None) -> Tensor:
    """Return ``(2, E)`` integers."""
    tensor = checks.as_integers(edge_index, "edge_index", device)
    if tensor.ndim != 2 or len(tensor) != 2:
        raise ValueError(
            "edge_index must have shape (2, edges), sources then targets, "
            f"not {tuple(tensor.shape)}"
        )
    return tensor


def as_edge_weight(weights: ArrayLike | None, edge_index: Tensor) -> Tensor:
    """Return one floating weight for each edge, by default 1."""
    count, device = edge_index.shape[1], edge_index.device
    weights = torch.ones(count, device=device) if weights is None else weights
    tensor = checks.as_floats(weights, "edge_weight", device)
    return checks.as_vector(tensor, "edge_weight", count, "one weight for each edge")


class EdgeList:
    """Checked edges in the user's order, without weights.

    ``directed=None`` is for a matrix: it is directed if ``weights`` make it asymmetric.
    """

    @torch.inference_mode(False)  # The indices may later be saved for a backward pass.
    def __init__(
        self,
        edge_index: Tensor,
        num_nodes: int | None,
        batch: ArrayLike | None,
        directed: bool | None,
        weights: Tensor,
        num_graphs: int | None = None,
    ) -> None:
        self.edge_index = edge_index.clone(memory_format=torch.contiguous_format)
        self.batch = None
        if batch is not None:
            self.batch = checks.as_integers(batch, "batch", edge_index.device).clone()
        if num_nodes is None and self.batch is not None:
            num_nodes = self.batch.numel()
        elif num_nodes is None:
            num_nodes = max(int(edge_index.max()) + 1, 0) if edge_index.numel() else 0
        self.num_nodes = require_size(num_nodes)
        require_room(self.num_nodes, edge_index.shape[1], edge_index.device)
        checks.require_nodes(self.edge_index, "edge_index", self.num_nodes)
        num_graphs = self._count_graphs(num_graphs)
        self.structure, self._slots = Structure.from_pairs(
            self.edge_index, self.num_nodes, self.batch, num_graphs
        )
        if self.batch is not None:
            self._require_edges_inside(self.batch)
        self._num_slots = self.structure.num_edges + self.num_nodes
        source, target = self.edge_index
        if directed is None:
            flow = weights.detach().double() * (target - source).sign()
            directed = bool(scatter_sum(flow, self._slots, self._num_slots).any())
        self.directed = directed

        listed = torch.zeros(self._num_slots, 2, dtype=torch.bool, device=edge_index.device)
        listed.view(-1).index_fill_(0, (source > target).add(self._slots, alpha=2), True)
        if directed:
            listed[: self.structure.num_edges] = True
        self._directions = (listed[:, 0] & listed[:, 1]).to(torch.uint8).add_(1)

    def _count_graphs(self, given: int | None) -> int:
        """Check the batch, and return its number of graphs."""
        count = None if given is None else checks.require_count(given, "num_graphs", 1)
        if self.batch is None:
            if count not in (None, 1):
                raise ValueError(f"num_graphs is {count}, but there is no batch")
            return 1
        meaning = "one graph index for each node"
        self.batch = batch = checks.as_vector(self.batch, "batch", self.num_nodes, meaning)
        rule = "graphs are numbered from 0" + (f" to num_graphs - 1 = {count - 1}" if count else "")
        last = checks.require_between(batch, "batch", 0, (count or MAX_NODES) - 1, rule)
        return count or int(max(last, 0)) + 1

    def _require_edges_inside(self, batch: Tensor) -> None:
        if torch.sub(*self.structure.at_ends(batch)).count_nonzero():
            first, second = batch[self.edge_index]
            edge = int((first != second).nonzero()[0])
            raise ValueError(
                f"edge_index[:, {edge}] joins graphs {int(first[edge])} and {int(second[edge])} "
                "of the batch, but an edge must stay inside one graph"
            )

    def shares(self, weights: Tensor) -> Tensor:
        """Return what each listed edge adds to its entry of the symmetric W."""
        return weights.double() / self._directions.index_select(0, self._slots)

    def by_listed_edge(self, per_slot: Tensor) -> Tensor:
        """Return the value of each listed edge's slot."""
        return per_slot[self._slots]

    def shortest(self, lengths: Tensor) -> Tensor:
        """Return the least length listed for each edge of the structure."""
        least = lengths.new_full((self._num_slots,), torch.inf)
        return self.structure.split(least.scatter_reduce_(0, self._slots, lengths, "amin"))[0]

    def merge(self, weights: Tensor) -> Tensor:
        """Return the float64 slots of the symmetric W: repeats add up, directions average."""
        return scatter_sum(weights.double(), self._slots, self._num_slots) / self._directions
