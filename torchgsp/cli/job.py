"""A command's files, and its graph, which under ``torchrun`` is split between the processes."""

import os
from argparse import Namespace
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchgsp import distributed, files
from torchgsp.cli.arguments import EDGE_FLAGS, TABLE_FLAGS
from torchgsp.files.formats import TABLES, opened
from torchgsp.files.nodes import Labels, Values
from torchgsp.files.source import counted, listing
from torchgsp.graph import Graph
from torchgsp.graph.convert import Edges


class Job:
    """The graph and its ids. Of several processes, the first writes.

    Attributes:
        read: What was found in each file so far, for the user to check.
    """

    def __init__(self, options: Namespace, device: torch.device) -> None:
        self._options, self._device = options, device
        self._rank, self._ranks = (int(os.environ.get(name, 0)) for name in ("RANK", "WORLD_SIZE"))
        self.writes = self._ranks < 2 or self._rank == 0
        self.read: list[str] = []

    def read_graph(self) -> None:
        """Set ``graph`` and ``ids``."""
        source = self._source(self._options.edges, EDGE_FLAGS)
        edges, how = files.load_edges(source, self._options.directed)
        self.read.append(f"{_size(edges)} from {source.path} ({how})")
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

    def read_labels(self) -> Labels:
        """Return the labels of all nodes."""
        source, options = self._table(), self._options
        found, how = files.load_labels(
            source, self.ids, options.skip_unknown, options.merge_classes
        )
        labels = counted(np.count_nonzero(found.labels >= 0), "label")
        classes = f"{counted(len(found.classes), 'class')} ({listing(found.classes)})"
        self.read.append(f"{labels} in {classes} from {source.path} ({how})")
        return found

    def read_values(self) -> Values:
        """Return the values of all nodes."""
        source = self._table()
        found, how = files.load_values(source, self.ids, self._options.skip_unknown)
        values = counted(np.count_nonzero(~np.isnan(found.values)), "value")
        self.read.append(f"{values} from {source.path} ({how})")
        return found

    def _source(self, path: str, flags: dict[str, str]) -> files.Source:
        options = vars(self._options)
        given = {option: options[flag.replace("-", "_")] for option, flag in flags.items()}
        given["encoding"] = given["encoding"] or options["encoding"]
        return files.Source(path, decimal=options["decimal"], flags=flags, **given)

    def _table(self) -> files.Source:
        """Return the file about the nodes, which may be that of the graph."""
        options = self._options
        if options.table is not None:
            return self._source(options.table, TABLE_FLAGS)
        with opened(self._source(options.edges, EDGE_FLAGS)) as file:
            if file.format in TABLES:
                raise ValueError("a table of edges says nothing of its nodes; give a second file")
        source = self._source(options.edges, TABLE_FLAGS)
        if file.format in ("npz", "mat"):
            return replace(source, member=str(options.use[0]), columns=None)
        return replace(source, format=options.format, member=options.member)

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


def _size(edges: Edges) -> str:
    """Count the nodes, and the pairs of them that an edge joins."""
    (sources, targets), size = np.asarray(edges.edge_index), len(edges.node_ids or ())
    if not edges.directed:
        sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
    count = np.count_nonzero(np.diff(np.sort(sources * size + targets), prepend=-1))
    weighted = "weighted" if (torch.as_tensor(edges.edge_weight) != 1).any() else "unweighted"
    kind = f"{weighted} directed edge" if edges.directed else f"{weighted} edge"
    listed = f" in {len(sources):,} entries" if len(sources) > count else ""
    return f"{counted(size, 'node')} and {counted(count, kind)}{listed}"
