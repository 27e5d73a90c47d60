"""Random graphs, labels and values, written by other libraries and read back."""

import csv
import os

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import torch

import torchgsp as tg
from tests.saving import edges, save
from torchgsp.files.edge_lists import EdgeTop
from torchgsp.files.formats import opened
from torchgsp.files.sheets import read_table
from torchgsp.files.source import Source

SEEDS = range(int(os.environ.get("TORCHGSP_SEEDS", "12")))
AWKWARD = [
    "007", "7", "NA", "nan", "None", "-1", "1e5", "#tag", "C#", "%x", "=1+1", "@al", "a,b", "a;b",
    "a|b", 'say "hi"', "O'Neil", "New York", "Zoë", "定结", "source", "to", "u", "v", "id", "label",
]  # fmt: skip


def random_ids(rng, size):
    kinds = [
        list(range(size)),
        rng.choice(10**12, size, replace=False).tolist(),
        [f"user{k}" for k in range(1, size + 1)],
        rng.choice(AWKWARD, size, replace=False).tolist(),
    ]
    return kinds[rng.integers(len(kinds))]


def random_graph(rng):
    """A connected graph, so that an edge list has every node, with the edges in no order."""
    ids = random_ids(rng, size := rng.integers(6, 20))
    pairs = {(rng.integers(k), k) for k in range(1, size)}
    pairs |= {tuple(sorted(rng.integers(size, size=2))) for _ in range(size)}
    graph = nx.Graph()
    for i, j in rng.permutation(sorted(pairs)):
        graph.add_edge(ids[i], ids[j], weight=float(rng.integers(1, 40)) / 4)
    return graph


def unordered(found):
    return {frozenset(map(str, pair)): weight for pair, weight in found.items()}


def write_frame(rng, frame, folder):
    """Save a frame in one of the ways that pandas offers."""
    index, way = bool(rng.integers(2)), rng.integers(7)
    if way == 0:
        frame.to_parquet(path := folder / "table.parquet", index=index or None)
    elif way == 1:
        # A workbook would run "=1+1".
        with pd.ExcelWriter(path := folder / "table.xlsx") as book:
            frame.to_excel(book, index=index)
            for cell in (cell for row in book.book.active for cell in row):
                cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    else:
        separator = ",;\t| "[way - 2]
        frame.to_csv(
            path := folder / f"table.csv{rng.choice(['', '.gz', '.bz2', '.xz', '.zip'])}",
            sep=separator, index=index, decimal="," if separator == ";" else ".",
            na_rep="", encoding=rng.choice(["utf-8", "utf-8-sig"]),
            quoting=csv.QUOTE_NONNUMERIC if separator == " " else csv.QUOTE_MINIMAL,
            lineterminator=rng.choice(["\n", "\r\n"]),
        )  # fmt: skip
    return path


@pytest.mark.parametrize("seed", SEEDS)
def test_edges_from_pandas(tmp_path, seed):
    graph = random_graph(rng := np.random.default_rng(seed))
    frame = nx.to_pandas_edgelist(graph).sample(frac=1, random_state=seed)
    frame = frame[rng.permutation(frame.columns)]
    found = tg.read_graph(write_frame(rng, frame, tmp_path))
    assert unordered(edges(found)) == unordered(nx.get_edge_attributes(graph, "weight"))
    assert found.node_ids == tuple(sorted(graph))
    matrix = nx.to_pandas_adjacency(graph)
    matrix.to_csv(tmp_path / "matrix.csv")
    assert unordered(edges(tg.read_graph(tmp_path / "matrix.csv"))) == unordered(edges(found))


@pytest.mark.parametrize("seed", SEEDS)
def test_edges_without_a_header_are_all_read_or_it_asks(tmp_path, seed):
    graph = random_graph(rng := np.random.default_rng(seed))
    frame = nx.to_pandas_edgelist(graph).iloc[:, : rng.integers(2, 4)]
    frame.to_csv(path := tmp_path / "edges.csv", header=False, index=False)
    try:
        found = tg.read_graph(path)
    except ValueError as error:
        found = "header=False" in str(error) and tg.read_graph(path, header=False)
    assert found.edge_index.shape[1] == len(frame)
    assert unordered(edges(found)).keys() == unordered(graph.edges).keys()


@pytest.mark.parametrize("seed", SEEDS)
def test_graphs_from_networkx_and_scipy(tmp_path, seed):
    graph, path = random_graph(np.random.default_rng(seed)), tmp_path / "graph"
    expected = unordered(nx.get_edge_attributes(graph, "weight"))
    writers = nx.write_graphml, nx.write_gexf, nx.write_gml
    for write in *writers, lambda graph, path: nx.write_edgelist(graph, path, delimiter="\t"):
        write(graph, path)
        assert unordered(edges(tg.read_graph(path))) == expected

    matrix = scipy.sparse.triu(nx.to_scipy_sparse_array(graph), format="csr")
    scipy.sparse.save_npz(tmp_path / "w.npz", matrix)
    scipy.io.mmwrite(tmp_path / "w.mtx", matrix)
    scipy.io.savemat(tmp_path / "w.mat", {"G": matrix, "sizes": np.ones((len(graph), 1))})
    np.save(tmp_path / "w.npy", matrix.toarray())
    np.savetxt(tmp_path / "w.txt", np.triu(matrix.toarray(), 1))
    for path in tmp_path.glob("w.*"):
        found = tg.read_graph(path, dtype=torch.float64).to_scipy().toarray()
        np.testing.assert_array_equal(found, np.triu(matrix.toarray(), int(path.suffix == ".txt")))


@pytest.mark.parametrize("seed", SEEDS)
def test_labels_and_values_from_pandas(tmp_path, seed):
    ids = random_ids(rng := np.random.default_rng(seed), size := 20)
    labels = rng.choice(np.array([*rng.choice(AWKWARD, 3), *[None] * 12]), size)
    values = np.where(rng.random((size, 3)) < 0.7, np.nan, rng.integers(-99, 99, (size, 3)) / 4)
    labels[-1], values[-1, 0] = "red", 0.5
    frame = pd.DataFrame({"node": ids, "label": labels} | dict(zip("abc", values.T, strict=True)))
    frame = frame.sample(frac=1, random_state=seed)

    found, classes = tg.read_labels(write_frame(rng, frame[["node", "label"]], tmp_path), ids)
    assert [classes[k] if k >= 0 else None for k in found] == labels.tolist()
    found, names = tg.read_values(write_frame(rng, frame.drop(columns="label"), tmp_path), ids)
    np.testing.assert_array_equal(found, values)
    assert names == ["a", "b", "c"]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_row_is_data_a_header_a_title_a_comment_or_blank(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = [("data", f"{k},{rng.integers(99)},1") for k in range(rng.integers(4, 400))]
    rows += [("header", "from,to,weight")] * rng.integers(2)
    rows = [rows[k] for k in rng.permutation(len(rows))]
    titles = [("title", "Links"), ("title", "Exported by,Ann")][: rng.integers(3)]
    rows = [*titles, ("header", "from,to,weight"), *rows]
    fillers = [("comment", '# a, "b'), ("comment", "%1,2,3"), ("blank", ""), ("blank", " ,,")]
    for k in rng.integers(len(fillers), size=len(rows) // 2):
        rows.insert(rng.integers(len(rows) + 1), fillers[k])
    kinds, lines = zip(*rows, strict=True)

    with opened(Source(save(tmp_path, "\n".join(lines) + "\n"))) as file:
        table = EdgeTop(read_table(file)).data()
    assert table.lines.tolist() == [k for k, kind in enumerate(kinds, 1) if kind == "data"]
    assert table.skipped == {kind: kinds.count(kind) for kind in set(kinds) - {"data"}}
