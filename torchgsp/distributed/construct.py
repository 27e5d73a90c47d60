"""The two ways to a sharded graph."""

import atexit
import os

import torch
import torch.distributed as dist
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.distributed.edge_slice import EdgeSlice
from torchgsp.distributed.partition import Ownership, divide
from torchgsp.distributed.process_group import ProcessGroup
from torchgsp.distributed.sharded_graph import ShardedGraph
from torchgsp.engine import opaque
from torchgsp.graph import Graph, require_graph, require_size, structure_of
from torchgsp.graph.edge_list import as_edge_index, as_edge_weight

_Device = torch.device | str | None


@opaque
def shard(
    graph: Graph, *, device: _Device = None, group: dist.ProcessGroup | None = None
) -> ShardedGraph:
    """Return this process's part of a graph that every process holds.

    Args:
        graph: The same in every process, and not a batch. It may be on the host, whatever
            ``device`` is, and can be dropped afterwards.
        device: Where the part goes: by default, where the graph is. ``"cuda"``, or a graph on the
            first GPU, means the GPU of ``torchrun``'s local rank.
        group: The processes. Unless ``torch.distributed`` has been started, it is started here.
    """
    ranks = _join(group, own_device(device, getattr(graph, "device", None)))
    with ranks.call("sharding", ()):
        if isinstance(graph, ShardedGraph) or require_graph(graph).batch is not None:
            raise ValueError("only a single whole graph is sharded; divide a batch by its graphs")
        size, edge_index, ends = graph.num_nodes, graph.edge_index, structure_of(graph).ends
        ranks.agree(graph.directed, size, "nodes, and edges with checksum", int(edge_index.sum()))
        ranks.parameter(graph.edge_weight.detach().sum(dtype=torch.float64), "the total weight")
        ownership = divide(ends, size, ranks.size, None)
        is_own = ownership.owners(ownership.positions) == ranks.rank
        own = is_own[edge_index[0]].nonzero()[:, 0]
        ownership = Ownership(*(part.to(ranks.device) for part in ownership))
        edges = EdgeSlice(edge_index[:, own].to(ranks.device), graph.directed, ownership, ranks)
        weights = graph.edge_weight[own].to(ranks.device)
        return ShardedGraph(edges, weights, ownership.nodes_of(ranks.rank), own.to(ranks.device))


@opaque
def from_edges(
    edge_index: ArrayLike,
    edge_weight: ArrayLike | None = None,
    num_nodes: int | None = None,
    *,
    directed: bool = False,
    device: _Device = None,
    group: dist.ProcessGroup | None = None,
) -> ShardedGraph:
    """Like :meth:`Graph.from_edges`, from each process's own slice of the list, with global ids.

    The slices may be any: no process ever holds more than its slice, the edges of its nodes, and
    for a while a few numbers for every node. ``device`` and ``group`` are as in :func:`shard`.
    """
    present = edge_index.device if isinstance(edge_index, Tensor) else None
    ranks = _join(group, own_device(device, present))
    with ranks.call("sharding", ()):
        edge_index = as_edge_index(edge_index, None).to(ranks.device)
        if edge_weight is not None:
            edge_weight = checks.as_floats(edge_weight, "edge_weight").to(ranks.device)
        weights = as_edge_weight(edge_weight, edge_index)
        ranks.agree(f"num_nodes = {num_nodes}, directed = {directed} and weights of", weights.dtype)
        if num_nodes is None:
            highest = edge_index.max() if edge_index.numel() else torch.tensor(-1)
            num_nodes = max(0, int(ranks.max(highest)) + 1)
        checks.require_nodes(edge_index, "edge_index", require_size(num_nodes))
        ownership = divide(edge_index, num_nodes, ranks.size, ranks)
        edges = EdgeSlice(edge_index, bool(directed), ownership, ranks)
        return ShardedGraph(edges, weights, ownership.nodes_of(ranks.rank), None)


def own_device(asked: _Device, present: torch.device | None) -> torch.device:
    """Return the device for this process's part of something that is now on ``present``."""
    device = torch.device(asked or present or "cpu")
    # `.to("cuda")` puts every process's copy on the first GPU, where they must not all stay.
    is_open = device.index is None or (asked is None and device.index == 0)
    if device.type != "cuda" or not is_open:
        return device
    rank = os.environ.get("LOCAL_RANK")
    # A scheduler may show each process only its own GPU.
    index = torch.cuda.current_device() if rank is None else int(rank) % torch.cuda.device_count()
    return torch.device("cuda", index)


def _join(group: dist.ProcessGroup | None, device: torch.device) -> ProcessGroup:
    if not dist.is_initialized():
        backend = dist.get_default_backend_for_device(device)
        if "WORLD_SIZE" in os.environ:
            dist.init_process_group(backend)
        else:
            store = dist.HashStore()  # type: ignore[attr-defined]
            dist.init_process_group(backend, store=store, rank=0, world_size=1)
        atexit.register(_leave)
    return ProcessGroup(group, device)


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
