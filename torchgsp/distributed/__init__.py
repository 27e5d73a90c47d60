"""Graphs that are split between the processes of ``torch.distributed``."""

from torchgsp.distributed.construct import from_edges, shard
from torchgsp.distributed.sharded_graph import ShardedGraph, gather

__all__ = ["ShardedGraph", "from_edges", "gather", "shard"]
