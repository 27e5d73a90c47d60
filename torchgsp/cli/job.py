"""A command's graph, which under ``torchrun`` is split between the processes."""

import os
from argparse import Namespace

import numpy as np
import torch
from torch import Tensor

from torchgsp import distributed, files
from torchgsp.graph import Graph


class Job:
    """The graph and its ids. Of several processes, the first writes."""

    def __init__(self, options: Namespace, device: torch.device) -> None:
        self._options, self._device = options, device
        self._rank, self._ranks = (int(os.environ.get(name, 0)) for name in ("RANK", "WORLD_SIZE"))
        self.writes = self._ranks < 2 or self._rank == 0

    def read_graph(self) -> None:
        """Set ``graph`` and ``ids``."""
        options = self._options
        edges = files.read_edges(
            options.edges, options.directed, options.header, options.columns, options.decimal
        )
        self.ids = edges.node_ids or ()
        if self._ranks < 2:
            self.graph = Graph._from(edges.to(self._device))
            return
        own = slice(self._rank, None, self._ranks)
        edge_index, weights = torch.as_tensor(edges.edge_index), torch.as_tensor(edges.edge_weight)
        # As arrows, a matrix's entries give (W + Wᵀ) / 2 whether it is symmetric or not.
        self.graph = distributed.from_edges(
            edge_index[:, own], weights[own], len(self.ids),
            directed=edges.directed is not False, device=self._device,
        )  # fmt: skip

    def own(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows of this process's nodes."""
        if isinstance(self.graph, distributed.ShardedGraph):
            return np.asarray(rows[self.graph.local_nodes.numpy(force=True)])
        return rows

    def whole(self, rows: Tensor) -> np.ndarray:
        """Return the rows of all nodes, if this process writes."""
        if isinstance(self.graph, distributed.ShardedGraph):
            gathered = distributed.gather(self.graph, rows, dst=0)
            rows = rows if gathered is None else gathered
        return rows.numpy(force=True)
