"""What the tests of files share."""

import ast
import re
from pathlib import Path

import pytest
import scipy.sparse

SAMPLES = Path(__file__).parent / "files"


def save(folder, content, name="file.txt"):
    """Write bytes, or text in which " / " ends a line."""
    if isinstance(content, str):
        content = content.replace(" / ", "\n").encode()
    (folder / name).write_bytes(content)
    return folder / name


def edges(graph):
    matrix, ids = graph.to_scipy(), graph.node_ids
    entries = (matrix if graph.directed else scipy.sparse.triu(matrix)).tocoo()
    return {(ids[i], ids[j]): w for i, j, w in zip(*entries.coords, entries.data, strict=True)}


def advice(read, *arguments, **options):
    """Return the options that a reader's error offers, each as keyword arguments."""
    with pytest.raises(ValueError, match="give") as error:
        read(*arguments, **options)
    offers = re.findall(r"(\w+)=(\[.*?\]|'.*?'|True|False)", str(error.value))
    return [{option: ast.literal_eval(value)} for option, value in offers]
