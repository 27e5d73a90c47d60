"""Reading a graph from a file of any supported kind."""

import codecs

import torch

from torchgsp import checks
from torchgsp.files.edge_lists import Columns, read_edge_list
from torchgsp.files.matrices import read_matrix_market, read_npz
from torchgsp.files.source import FilePath, opened
from torchgsp.graph import Graph
from torchgsp.graph.convert import Edges


def read_graph(
    path: FilePath,
    *,
    directed: bool = False,
    header: bool | None = None,
    columns: Columns | None = None,
    decimal: str | None = None,
    dtype: torch.dtype | None = None,
) -> Graph:
    """Read an edge list, a Matrix Market file or SciPy's ``.npz``, gzipped or not.

    The graph's ``node_ids`` are the file's own, in rising order: integers if all of them are
    written as plain integers, and otherwise text. The format is told from the content. Where a
    file is ambiguous, the error says which of the options settles it.

    Args:
        path: The file.
        directed: Whether an edge list's rows are arrows. A matrix is directed if it is asymmetric.
        header: Whether an edge list has a row of column names.
        columns: Those of the source, the target and perhaps the weight, by name or from 0.
        decimal: The weights' decimal mark, ``"."`` or ``","``.
        dtype: That of the weights: torch's default, or float64 if they do not fit in that.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = (path := pathlib.Path(folder, "edges.csv")).write_text("from,to\\n007,NA\\n")
        ...     read_graph(path).node_ids
        ('007', 'NA')
    """
    return Graph._from(read_edges(path, directed, header, columns, decimal, dtype))


def read_edges(
    path: FilePath,
    directed: bool = False,
    header: bool | None = None,
    columns: Columns | None = None,
    decimal: str | None = None,
    dtype: torch.dtype | None = None,
) -> Edges:
    """Return the parts of the graph that :func:`read_graph` builds."""
    if columns is not None and (isinstance(columns, str) or len(columns) not in (2, 3)):
        raise ValueError(f"columns must list a source, a target and perhaps a weight: {columns!r}")
    with opened(path) as data:
        if data.startswith(b"PK\x03\x04"):
            edges = read_npz(data)
        elif data[:32].removeprefix(codecs.BOM_UTF8).lower().startswith(b"%%matrixmarket"):
            edges = read_matrix_market(data.removeprefix(codecs.BOM_UTF8))
        else:
            edges = read_edge_list(data, header, columns, decimal)._replace(directed=directed)
    edge_index = checks.as_integers(edges.edge_index, "edge_index")
    given = torch.ones_like(edge_index[0]) if edges.edge_weight is None else edges.edge_weight
    exact = checks.as_tensor(given, "weights")
    usual = torch.get_default_dtype()
    weights = exact.to(dtype or (usual if checks.fits(exact, usual) else torch.float64))
    return edges._replace(edge_index=edge_index, edge_weight=weights)
