"""A command's files, and its graph, which under ``torchrun`` is split between the processes."""

import os
from argparse import Namespace
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchgsp import distributed, files
from torchgsp.cli.arguments import EDGE_FLAGS, FEATURE_FLAGS, FILE_OPTIONS, TABLE_FLAGS
from torchgsp.files.features import Features
from torchgsp.files.formats import TABLES, needing_extra, opened
from torchgsp.files.nodes import Labels, Values
from torchgsp.files.source import counted, listing
from torchgsp.graph import Graph
from torchgsp.graph.convert import Edges

if TYPE_CHECKING:
    from torchgsp.files.readings import Readings


class Job:
    """The graph and its ids. Of several processes, the first writes.

    Attributes:
        report: What was found in each file so far, for the user to check.
        remarks: Lines about the result.
    """

    def __init__(self, options: Namespace, device: torch.device) -> None:
        self._options, self.device = options, device
        self._rank, self._ranks = (int(os.environ.get(name, 0)) for name in ("RANK", "WORLD_SIZE"))
        self.is_shared = self._ranks > 1
        self.writes = not self.is_shared or self._rank == 0
        self.table_path = options.table or options.edges or options.features
        self.report: list[str] = []
        self.remarks: list[str] = []

    def read_graph(self) -> None:
        """Set ``graph`` and ``ids``, from the edges or else the features."""
        if self._options.edges is None:
            self.require_one_process("--features")
            features, self.ids = self.read_features()
            rows = (
                features
                if scipy.sparse.issparse(features)
                else torch.from_numpy(features).to(self.device)
            )
            self.graph = Graph.from_features(rows).to(self.device)
            return
        source = self._source(self._options.edges, EDGE_FLAGS)
        edges, how = files.load_edges(source, self._options.directed)
        self.report.append(f"{_size(edges)} from {source.path} ({how})")
        self.ids = edges.node_ids or ()
        if not self.is_shared:
            self.graph = Graph._from(edges.to(self.device))
            return
        own = slice(self._rank, None, self._ranks)
        edge_index, weights = torch.as_tensor(edges.edge_index), torch.as_tensor(edges.edge_weight)
        # As arrows, a matrix's entries give (W + Wᵀ) / 2 whether it is symmetric or not.
        self.graph = distributed.from_edges(
            edge_index[:, own], weights[own], len(self.ids),
            directed=edges.directed is not False, device=self.device,
        )  # fmt: skip

    def require_one_process(self, what: str) -> None:
        """Refuse work that cannot be split."""
        if self.is_shared:
            raise ValueError(f"{what} needs one process; run it without torchrun")

    def read_features(self, node_ids: Sequence[Hashable] | None = None) -> Features:
        """Return the features, in the order of any ids."""
        options = self._options
        source, use = self._source(options.features, FEATURE_FLAGS), vars(options).get("use")
        # Where the answers are in the same file, they must not be among the features.
        has_answers = os.path.samefile(self.table_path, source.path)
        if has_answers and options.table is not None and use is None:
            raise ValueError(f"{source.path} is given twice; name the column to predict in --use")
        without = use if has_answers and use else ()
        found, how = files.load_features(
            source, options.feature_id, node_ids=node_ids, without=without
        )
        size = (
            f"{counted(found.rows.shape[1], 'feature')} of {counted(len(found.node_ids), 'node')}"
        )
        self.report.append(f"{size} from {source.path} ({how})")
        return found

    def read_readings(self, node_ids: Sequence[Hashable] | None) -> "Readings":
        """Return the table of stations and times."""
        source, options = self._table(), self._options
        with needing_extra(source):
            from torchgsp.files.readings import load_readings
        found, how = load_readings(
            source, node_ids, options.layout, options.day_first, options.skip_unknown
        )
        count = counted(np.count_nonzero(~np.isnan(found.given)), "reading")
        self.report.append(f"{count} from {source.path} ({how})")
        return found

    def read_labels(self) -> Labels:
        """Return the labels of all nodes."""
        source, options = self._table(), self._options
        found, how = files.load_labels(
            source, self.ids, options.skip_unknown, options.merge_classes
        )
        labels = counted(np.count_nonzero(found.labels >= 0), "label")
        classes = f"{counted(len(found.classes), 'class')} ({listing(found.classes)})"
        self.report.append(f"{labels} in {classes} from {source.path} ({how})")
        return found

    def read_values(self) -> Values:
        """Return the values of all nodes."""
        source = self._table()
        found, how = files.load_values(source, self.ids, self._options.skip_unknown)
        values = counted(np.count_nonzero(~np.isnan(found.values)), "value")
        self.report.append(f"{values} from {source.path} ({how})")
        return found

    def _source(self, path: str, flags: dict[str, str]) -> files.Source:
        options = vars(self._options)
        given = {option: options[flags[option].replace("-", "_")] for option in FILE_OPTIONS}
        given["encoding"] = given["encoding"] or options["encoding"]
        return files.Source(path, decimal=options["decimal"], flags=flags, **given)

    def _table(self) -> files.Source:
        """Return the file about the nodes, which may be that of the graph."""
        options = self._options
        if options.table is not None:
            return self._source(options.table, TABLE_FLAGS)
        own = (
            self._source(options.edges, EDGE_FLAGS)
            if options.edges
            else self._source(options.features, FEATURE_FLAGS)
        )
        with opened(own) as file:
            if options.edges and file.format in TABLES:
                raise ValueError("a table of edges says nothing of its nodes; give a second file")
        if file.format in ("npz", "mat"):
            return replace(own, member=str(options.use[0]), columns=None)
        return replace(own, columns=options.use, flags={**(own.flags or {}), "columns": "use"})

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
