"""Formats that list nodes and edges with their attributes. NetworkX parses them."""

import io
import re
from typing import Any

import networkx as nx
import numpy as np
import pyarrow as pa

from torchgsp.files.edge_lists import read_weights
from torchgsp.files.formats import File
from torchgsp.files.names import find_weights
from torchgsp.files.numerals import as_ids, in_order
from torchgsp.files.pajek import parse_pajek
from torchgsp.files.source import parsing
from torchgsp.files.table import Table
from torchgsp.graph.convert import Edges

# These have no list of nodes, and do not say whether they are directed.
_LISTS = ("networkx", "adjlist")


def read_network(file: File, directed: bool) -> tuple[Edges, str]:
    """Return the edges, with the nodes in the file's order, and where the weights were."""
    graph, ids = _parse(file)
    position = {node: k for k, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    pairs = np.array([(position[u], position[v]) for u, v, _ in edges], np.int64).reshape(-1, 2).T
    attributes = _attributes([own for *_, own in edges], graph.graph.get("edge_default"))
    names = ["source", "target", *attributes]
    table = Table.of(file.source, [*pairs, *attributes.values()], names, "edge")

    weights = [k for k in find_weights(names) if table.has_numbers(k) or names[k] == "weight"]
    if file.source.columns is None and len(weights) > 1:
        readings = (("columns", [*names[:2], names[k]], "for that") for k in weights)
        raise file.source.ambiguity("several attributes of its edges may be the weight", *readings)
    columns = table.locate(file.source.columns or [0, 1, *weights])
    if sorted(columns[:2]) != [0, 1]:
        raise ValueError("columns must start with 'source' and 'target'")
    directed = directed if file.format in _LISTS else graph.is_directed()
    found = Edges(pairs[columns[:2]], read_weights(table, columns, 1.0), len(ids), None, directed)
    how = f"weights in {names[columns[2]]!r}" if len(columns) > 2 else "no attribute"
    return found._replace(node_ids=in_order(ids)), how


def read_attributes(file: File) -> Table:
    """Return the nodes' ids, and then their attributes."""
    graph, ids = _parse(file)
    attributes = _attributes(list(graph.nodes.values()), graph.graph.get("node_default"))
    if not attributes:
        raise ValueError("its nodes have no attributes")
    return Table.of(file.source, [ids, *attributes.values()], ["id", *attributes], "node")


def _attributes(records: list[dict[str, Any]], defaults: Any) -> dict[str, list[Any]]:
    """Return a column for each attribute, but for nested ones, which say how to draw."""
    defaults = defaults if isinstance(defaults, dict) else {}
    items = (item for record in [*records, defaults] for item in record.items())
    names = dict.fromkeys(name for name, value in items if not isinstance(value, dict))
    return {str(k): [record.get(k, defaults.get(k)) for record in records] for k in names}


def _parse(file: File) -> tuple[Any, list[str]]:
    """Return a graph that keeps repeated edges, and the names of its nodes."""
    text = "" if file.format in ("graphml", "gexf") else file.text()  # XML names its own encoding.
    with parsing(f"in the format {file.format!r}"):
        if file.format == "graphml":
            graph = nx.read_graphml(io.BytesIO(file.data), force_multigraph=True)
        elif file.format == "gexf":
            graph = nx.read_gexf(io.BytesIO(_as_gexf_1_2(file.data)))
        elif file.format == "gml":
            graph = nx.parse_gml(_as_strict_gml(text), label="id")
        elif file.format == "pajek":
            graph = parse_pajek(text)
        else:
            graph = _parse_list(text, file.format)
    if file.format in ("gml", "pajek"):
        # These number their nodes, and keep the names as labels.
        labels = [str(own["label"]) for own in graph.nodes.values() if "label" in own]
        if len(set(labels)) == len(graph):
            for own in graph.nodes.values():
                del own["label"]
            return graph, labels
    return graph, list(map(str, graph))


def _as_gexf_1_2(data: bytes) -> bytes:
    """Give any version the one namespace that every NetworkX knows; nodes and edges are alike."""
    return re.sub(
        rb'xmlns="[^"]*gexf[^"]*"', b'xmlns="http://www.gexf.net/1.2draft"', data, count=1
    )


def _as_strict_gml(text: str) -> str:
    """Allow repeated edges, as published files have, and respell igraph's NaN and 1e-05."""

    def respell(found: re.Match[str]) -> str:
        return f"{found[1]}.{found[2]}" if found[1] else found[3].upper() if found[3] else found[0]

    text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    return re.sub(r'"[^"]*"|(?<=\s)(?:([-+]?\d+)([eE][-+]?\d+)|(NaN|-?Inf))\b', respell, text)


def _parse_list(text: str, kind: str) -> Any:
    """Parse NetworkX's own lists, with the nodes in rising order, as in a table of edges."""
    lines = [line.strip() for line in text.split("\n") if not re.match(r"\s*(#\s|#?$)", line)]
    if kind == "adjlist":
        lines = [line for line in lines if not line.startswith("#")]
        found = nx.parse_adjlist(lines, comments="\0", create_using=nx.MultiDiGraph)
    else:
        separator = re.findall(r"(.)\{", lines[0])[0]
        # NumPy's numbers are written as calls, which are not evaluated.
        lines = [re.sub(r"(?<=: )np\.\w+\(([^()]*)\)", r"\1", line) for line in lines]
        found = nx.parse_edgelist(lines, None, separator, nx.MultiDiGraph)
        if found.number_of_edges() < len(lines):
            line = next(line for line in lines if separator not in line)
            raise ValueError(f"the line {line[:60]!r} lacks one of its two nodes")
    graph = nx.MultiDiGraph()
    graph.add_nodes_from(map(str, as_ids(pa.array(list(found), pa.string()))[0]))
    graph.update(found)
    return graph
