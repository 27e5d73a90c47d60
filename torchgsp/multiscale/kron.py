"""Kron reduction."""

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure, gather, scatter_sum, working_dtype
from torchgsp.graph import Graph, adjacency_of, operation, require_graph
from torchgsp.monitor import leading
from torchgsp.multiscale.sampling import sampled_fill
from torchgsp.multiscale.schur import exact_fill


@operation
@leading("Kron reduction")
def kron_reduce(
    graph: Graph,
    nodes: ArrayLike,
    *,
    sparsify: bool = False,
    samples: int = 4,
    generator: torch.Generator | None = None,
) -> Graph:
    """Return the graph on some of the nodes that keeps the effective resistances between them.

    With ``k`` the kept nodes and ``r`` the removed ones, its Laplacian is the Schur complement

        L[k, k] - L[k, r] L[r, r]⁻¹ L[r, k].

    It is undirected and has no loops. Its weights are differentiable in the graph's.

    Args:
        graph: The graph.
        nodes: Those to keep: distinct indices, which give the new order, or a boolean mask.
        sparsify: The exact result joins all the nodes around each removed region. With this, a
            sparse random graph is returned instead, with the same components and a Laplacian
            close to the exact one.
        samples: The sparse graph has at most this many edges for each edge of ``graph``. Its error
            falls with the root of this number, or faster.
        generator: For the sparse graph. Without one, every call gives the same result.

    Example:
        >>> small = kron_reduce(Graph.from_edges([[0, 1], [1, 2]], [1, 3]), [0, 2])
        >>> small.adjacency().to_dense()
        tensor([[0.0000, 0.7500],
                [0.7500, 0.0000]])
    """
    nodes, adjacency = as_nodes(require_graph(graph), nodes), adjacency_of(graph)
    samples = checks.require_count(samples, "samples", 1)
    structure, weights = adjacency.structure, adjacency.weight
    places = nodes.new_full((graph.num_nodes,), -1, dtype=torch.int32)
    places[nodes] = torch.arange(len(nodes), dtype=torch.int32, device=nodes.device)
    is_kept = places >= 0
    if sparsify:
        generator = generator or torch.Generator().manual_seed(0)
        pairs, gains = sampled_fill(structure, weights, is_kept, samples, generator)
    else:
        pairs, gains = exact_fill(structure, weights, is_kept)

    stays = torch.logical_and(*structure.at_ends(is_kept))
    pairs = gather(places, torch.cat([structure.ends[:, stays], pairs], 1).flatten()).view(2, -1)
    merged, slots = Structure.from_pairs(pairs, len(nodes))
    weights = scatter_sum(torch.cat([weights[stays], gains]), slots, merged.num_edges)
    reduced = Graph.from_edges(
        torch.cat([merged.ends, merged.ends.flip(0)], 1),
        weights.to(working_dtype(graph.dtype)).repeat(2),
        len(nodes),
        batch=None if graph.batch is None else graph.batch[nodes],
    )
    if graph.node_ids is not None:
        reduced.node_ids = [graph.node_ids[node] for node in nodes.tolist()]
    if graph.positions is not None:
        positions = checks.as_tensor(graph.positions, "positions")
        reduced.positions = positions[nodes.to(positions.device)]
    return reduced


def as_nodes(graph: Graph, nodes: ArrayLike) -> Tensor:
    """Return distinct indices, given those or a mask."""
    nodes = checks.as_tensor(nodes, "nodes", graph.device)
    if nodes.dtype == torch.bool:
        checks.require_shape(nodes, "nodes", (graph.num_nodes,), "one flag for each node")
        return nodes.nonzero()[:, 0]
    nodes = checks.as_integers(nodes, "nodes")
    checks.require_shape(nodes, "nodes", (nodes.numel(),), "a list of nodes")
    checks.require_nodes(nodes, "nodes", graph.num_nodes)
    if len(repeated := (nodes.bincount() > 1).nonzero()):
        raise ValueError(f"nodes lists node {int(repeated[0])} more than once")
    return nodes
