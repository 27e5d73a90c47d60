"""Writing a graph in other libraries' forms."""

from typing import Any

import torch
from torch import Tensor

from torchgsp.engine import scatter_sum, sparse_csr
from torchgsp.graph.convert import Edges
from torchgsp.graph.origin import first_order_only


def coalesce(pairs: Tensor, values: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Sort ``(2, M)`` pairs by row and then by column, and add up the values of equal ones."""
    rows, columns = pairs.to(torch.int64)
    keys, entry = (rows * size + columns).unique(return_inverse=True)
    side = max(size, 1)
    return torch.stack([keys // side, keys % side]), scatter_sum(values, entry, len(keys))


def to_csr(pairs: Tensor, values: Tensor, size: int) -> Tensor:
    """Return the matrix with those coalesced entries."""
    pointers = torch.searchsorted(pairs[0], torch.arange(size + 1, device=pairs.device))
    return sparse_csr(pointers, pairs[1].clone(), first_order_only(values), size)


def to_networkx(graph: Edges, pairs: Tensor, weights: Tensor) -> Any:
    """Return a NetworkX graph, given the coalesced entries of W."""
    import networkx

    names = list(range(graph.num_nodes or 0) if graph.node_ids is None else graph.node_ids)
    result = networkx.DiGraph() if graph.directed else networkx.Graph()
    result.add_nodes_from(names)
    if len(result) != graph.num_nodes:
        raise ValueError(
            f"node_ids must hold {graph.num_nodes} distinct names, one for each node, "
            f"not {len(result)}"
        )
    for name, values in ("pos", graph.positions), ("batch", graph.batch):
        if values is not None:
            rows = torch.as_tensor(values).tolist()
            networkx.set_node_attributes(result, dict(zip(names, rows, strict=True)), name)
    if graph.batch is not None:
        result.graph["num_graphs"] = graph.num_graphs
    listed = slice(None) if graph.directed else pairs[0] <= pairs[1]
    edges = zip(*pairs[:, listed].tolist(), weights[listed].tolist(), strict=True)
    result.add_edges_from((names[i], names[j], {"weight": weight}) for i, j, weight in edges)
    return result


def to_pyg(graph: Edges, pairs: Tensor, weights: Tensor) -> Any:
    """Return PyG's ``Data`` or ``Batch``, given the coalesced entries of W."""
    from torch_geometric.data import Batch, Data

    def member(start: int, stop: int, first: int, last: int) -> Any:
        data = Data(
            edge_index=pairs[:, first:last] - start,
            edge_weight=weights[first:last],
            num_nodes=stop - start,
        )
        if graph.directed:
            data.directed = True
        if graph.node_ids is not None:
            data.node_ids = list(graph.node_ids[start:stop])
        if graph.positions is not None:
            data.pos = torch.as_tensor(graph.positions[start:stop], device=pairs.device)
        return data

    batch = graph.batch
    if not isinstance(batch, Tensor) or (batch.diff() < 0).any():
        # A Batch needs each graph's nodes side by side, and the order of the nodes must stay.
        data = member(0, graph.num_nodes or 0, 0, len(weights))
        if batch is not None:
            data.batch, data.num_graphs = batch, graph.num_graphs
        return data
    starts = torch.searchsorted(
        batch, torch.arange((graph.num_graphs or 1) + 1, device=batch.device)
    )
    nodes, edges = starts.tolist(), torch.searchsorted(pairs[0], starts).tolist()
    with torch.device(batch.device):  # PyG makes the batch on the default device.
        return Batch.from_data_list(list(map(member, nodes, nodes[1:], edges, edges[1:])))
