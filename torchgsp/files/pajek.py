"""Pajek's sections. NetworkX takes any after the first for edges, and misreads the lists."""

import csv
import re
from collections.abc import Iterator
from typing import Any

import networkx as nx

from torchgsp.files.arrays import require_plausible

_Edge = tuple[int, int, dict[str, str]]


def parse_pajek(text: str) -> Any:
    """Return a multigraph on the nodes 1 to N. A partition or vector is an attribute of them."""
    arcs: list[_Edge] = []
    edges: list[_Edge] = []
    graph, name, first_mode = nx.MultiDiGraph(), "class", 0
    parts = re.split(r"(?m)^[ \t]*\*(\w+)(.*)", text)[1:]
    for kind, title, body in zip(*(parts[k::3] for k in range(3)), strict=True):
        lines = (line.strip().replace("\t", " ") for line in body.split("\n"))
        kept = (line for line in lines if line and not line.startswith("%"))
        rows, kind = list(csv.reader(kept, delimiter=" ", skipinitialspace=True)), kind.lower()
        if kind in ("partition", "vector"):
            name = title.strip() or kind
        elif kind == "vertices":
            size, first_mode, *_ = *map(int, title.split()), 0
            require_plausible(size, len(text) // 4)
            if len(graph) and (name == "class" or size != len(graph)):
                raise ValueError("it has more than one network")
            graph.add_nodes_from(range(1, size + 1))
            is_column = len(rows) == size and all(len(row) == 1 for row in rows)
            for k, row in enumerate(rows, 1):
                if is_column:
                    graph.nodes[k][name] = row[0]
                elif len(row) > 1:
                    graph.nodes[_node(graph, row[0])]["label"] = row[1]
            name = "class"
        elif kind != "network":
            found = list(_edges(graph, kind, rows, first_mode))
            is_undirected = kind.startswith("edges") or (kind == "matrix" and first_mode)
            (edges if is_undirected else arcs).extend(found)
    if not arcs:
        graph = nx.MultiGraph(graph)
    graph.add_edges_from([*arcs, *edges, *((v, u, own) for u, v, own in edges if arcs and u != v)])
    return graph


def _edges(graph: Any, kind: str, rows: list[list[str]], first_mode: int) -> Iterator[_Edge]:
    for k, row in enumerate(rows, 1):
        if kind in ("arcs", "edges") and len(row) > 1:
            # A word after the two nodes says how to draw the edge.
            own = {"weight": row[2]} if len(row) > 2 and not row[2][:1].isalpha() else {}
            yield _node(graph, row[0]), _node(graph, row[1]), own
        elif kind in ("arcslist", "edgeslist"):
            yield from ((_node(graph, row[0]), _node(graph, cell), {}) for cell in row[1:])
        elif kind == "matrix" and len(row) == len(graph) - first_mode:
            cells = enumerate(row, first_mode + 1)
            yield from ((_node(graph, str(k)), j, {"weight": x}) for j, x in cells if float(x))
        else:
            raise ValueError(f"{' '.join(row)[:60]!r} is no row of *{kind}")


def _node(graph: Any, cell: str) -> int:
    if not cell.isdecimal() or int(cell) not in graph:
        raise ValueError(f"it has the vertices 1 to {len(graph)}, but not {cell!r}")
    return int(cell)
