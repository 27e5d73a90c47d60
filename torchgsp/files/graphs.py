"""Reading a graph from a file of any supported kind."""

import torch

from torchgsp import checks
from torchgsp.files.arrays import read_matrix
from torchgsp.files.formats import ARRAYS, NETWORKS, File, opened
from torchgsp.files.source import Columns, FilePath, Source
from torchgsp.graph import Graph
from torchgsp.graph.convert import Edges
from torchgsp.monitor import Task


def read_graph(
    path: FilePath,
    *,
    directed: bool = False,
    header: bool | None = None,
    columns: Columns | None = None,
    decimal: str | None = None,
    dtype: torch.dtype | None = None,
    format: str | None = None,
    member: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
) -> Graph:
    """Read a table of edges, an adjacency matrix, or GraphML, GEXF, GML or Pajek, packed or not.

    The graph's ``node_ids`` are the file's own: integers if all of them are, and otherwise text.
    They are in rising order, unless the file lists its nodes. Where a file has two readings, the
    error names both, and the option that settles it.

    Args:
        path: The file.
        directed: Whether an edge list's rows are arrows. A matrix is directed if it is asymmetric,
            and the other formats if they say so.
        header: Whether a table has a row of column names.
        columns: Those of the source, the target and perhaps the weight: by name, from 0, or from
            the end.
        decimal: The weights' decimal mark, ``"."`` or ``","``.
        dtype: That of the weights: torch's default, or float64 if they do not fit in that.
        format: ``"edgelist"`` or ``"adjacency"`` for a table, or a format such as ``"csv"`` or
            ``"gml"`` where the content does not tell it.
        member: The file in an archive, sheet in a workbook, or array in ``.npz`` or ``.mat``.
        encoding: That of the text, if it is not UTF-8.
        separator: The character between a table's cells. A space stands for any white space.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = (path := pathlib.Path(folder, "edges.csv")).write_text("from,to\\n007,NA\\n")
        ...     read_graph(path).node_ids
        ('007', 'NA')
    """
    source = Source(path, format, member, encoding, separator, header, columns, decimal)
    return Graph._from(load_edges(source, directed, dtype)[0])


def load_edges(
    source: Source, directed: bool = False, dtype: torch.dtype | None = None
) -> tuple[Edges, str]:
    """Return the parts of the graph that :func:`read_graph` builds, and how they were read."""
    if source.columns is not None and len(source.columns) not in (2, 3):
        raise ValueError(
            f"columns must list a source, a target and perhaps a weight: {source.columns!r}"
        )
    task = Task("reading")
    with opened(source) as file:
        task.reach(0.1)
        edges, how = _read(file, bool(directed))
        task.reach(0.9)
        edge_index = checks.as_integers(edges.edge_index, "edge_index")
        given = torch.ones_like(edge_index[0]) if edges.edge_weight is None else edges.edge_weight
        exact = checks.as_tensor(given, "weights")
    usual = torch.get_default_dtype()
    weights = exact.to(dtype or (usual if checks.fits(exact, usual) else torch.float64))
    return edges._replace(edge_index=edge_index, edge_weight=weights), how


def _read(file: File, directed: bool) -> tuple[Edges, str]:
    # The extra's libraries are imported only for a file that needs them.
    if file.format in ARRAYS:
        return read_matrix(file, directed)
    if file.format in NETWORKS:
        from torchgsp.files.networks import read_network

        return read_network(file, directed)
    from torchgsp.files.delimited import marked_names
    from torchgsp.files.edge_lists import read_edge_list
    from torchgsp.files.sheets import read_table

    table = read_table(file)
    Task("reading").reach(0.5)
    edges, how = read_edge_list(table, directed)
    # Among ids that turn out to be text, a comment needs its space.
    marked = marked_names(table)
    if marked and edges.node_ids and isinstance(edges.node_ids[0], str):
        return read_edge_list(read_table(file, marked), directed)
    return edges, how
