"""Formats other than text tables, compression and archives."""

import bz2
import gzip
import io
import lzma
import pickle
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import torchgsp as tg
from tests.saving import SAMPLES, advice, edges, save

PATH = {(0, 1): 0.5, (1, 2): 2, (2, 3): 1}
MATRIX = np.load(SAMPLES / "adjacency.npy")
MARKET = "%%MatrixMarket matrix coordinate real general\n"
CSR = {"format": "csr", "shape": (2, 2), "data": [1.0], "indices": [1], "indptr": [0, 1, 1]}
WEIGHTED = [
    "adjacency.npy",
    "gnn_benchmark.npz",
    "tiny.graphml",
    "tiny.gml",
    "tiny.gexf",
    "edges.parquet",
    "edges.xlsx",
    "edges.csv.bz2",
    "edges.csv.zip",
    "networkx_default_weighted.edgelist",
]


def archive(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


@pytest.mark.parametrize("name", WEIGHTED)
def test_the_content_tells_the_format(tmp_path, name):
    graph = tg.read_graph(save(tmp_path, (SAMPLES / name).read_bytes()))
    assert (graph.node_ids, edges(graph), graph.directed) == ((0, 1, 2, 3), PATH, False)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("network.mat", {(1, 2): 0.5, (2, 3): 2, (3, 4): 1}),
        ("pajek_unweighted.net", {("a", "b"): 1, ("b", "c"): 1, ("c", "d"): 1}),
        ("networkx_default.edgelist", dict.fromkeys(PATH, 1)),
        ("one_percent_pattern.mtx", {(1, 2): 1, (2, 3): 1, (3, 4): 1, (4, 5): 1}),
    ],
)
def test_other_published_files(name, expected):
    assert edges(tg.read_graph(SAMPLES / name)) == expected


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
@pytest.mark.parametrize("name", ["tiny.gml", "gnn_benchmark.npz", "edges.parquet"])
def test_any_file_may_be_compressed(tmp_path, module, name):
    path = save(tmp_path, module.compress((SAMPLES / name).read_bytes()))
    assert edges(tg.read_graph(path)) == PATH


def test_an_archive_is_read_past_its_notes(tmp_path):
    with tarfile.open(tmp_path / "konect.tar.bz2", "w:bz2") as tar:
        for name in "g/README.g", "g/meta.g":
            tar.add(SAMPLES / "freq.csv", name)
        tar.add(SAMPLES / "tiny.gml", "g/out.g")
    assert edges(tg.read_graph(tmp_path / "konect.tar.bz2")) == PATH


def test_a_workbook_is_read_past_its_notes_and_a_far_cell_costs_little(tmp_path):
    book = openpyxl.load_workbook(SAMPLES / "edges.xlsx")
    (notes := book.create_sheet("Read me", 0))["XFD100000"] = "stray"
    notes["A1"] = notes["A2"] = "note"
    book.save(path := tmp_path / "book.xlsx")
    assert edges(tg.read_graph(path)) == PATH
    with pytest.raises(ValueError, match="far more than the others"):
        tg.read_graph(path, member="Read me")


def test_a_file_with_several_members_asks_which(tmp_path):
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as zipped:
        zipped.write(SAMPLES / "edges.xlsx", "a.xlsx")
        zipped.writestr("b.csv", "0,1\n")
    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        pd.read_parquet(SAMPLES / "edges.parquet").to_excel(book, sheet_name="a", startrow=2)
        pd.DataFrame({"from": [0], "to": [1]}).to_excel(book, sheet_name="b", startcol=1)
    np.savez(tmp_path / "two.npz", first=MATRIX, second=[[0, 1], [1, 0]], notes=np.array([{}]))
    for path in tmp_path.iterdir():
        found = [edges(tg.read_graph(path, **options)) for options in advice(tg.read_graph, path)]
        assert found == [PATH, {(0, 1): 1}]


def test_format_overrides_the_content(tmp_path):
    path = save(tmp_path, "graph [a] / [a] b / b graph")
    assert tg.read_graph(path, format="csv").node_ids == ("[a]", "b", "graph")
    lists = "# made by NetworkX / 0 1 2 / 1 2 / 3"
    for graph in (
        tg.read_graph(save(tmp_path, lists), format="adjlist"),
        tg.read_graph(save(tmp_path, lists, "graph.adjlist")),
    ):
        assert (graph.num_nodes, set(edges(graph))) == (4, {(0, 1), (0, 2), (1, 2)})


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_matrices(tmp_path, form):
    matrix = scipy.sparse.coo_array([[0, 2.0, 0], [2, 0, 0], [0, 0, 0]]).asformat(form)
    scipy.sparse.save_npz(tmp_path / "w.npz", matrix)
    assert edges(tg.read_graph(tmp_path / "w.npz")) == {(0, 1): 2}
    scipy.io.mmwrite(tmp_path / "w.mtx", matrix)
    packed = gzip.compress((tmp_path / "w.mtx").read_bytes().replace(b"\n", b"\r\n"))
    # As SuiteSparse has it.
    scipy.io.savemat(tmp_path / "w.mat", {"Problem": {"name": "w", "A": matrix, "id": 7}})
    for path in tmp_path / "w.mtx", save(tmp_path, packed), tmp_path / "w.mat":
        graph = tg.read_graph(path)
        assert (graph.node_ids, edges(graph), graph.directed) == ((1, 2, 3), {(1, 2): 2}, False)


def test_arrays_of_edges(tmp_path):
    pairs = np.array(list(PATH))
    arrays = archive(edge_index=pairs.T, edge_weight=[0.5, 2, 1], num_nodes=5, x=np.eye(5))
    graph = tg.read_graph(save(tmp_path, arrays))
    assert (graph.num_nodes, edges(graph)) == (5, PATH)
    np.save(tmp_path / "pairs.npy", pairs)
    assert edges(tg.read_graph(tmp_path / "pairs.npy")) == dict.fromkeys(PATH, 1)


GML = 'Creator "x" / graph / [ / node [ id 1 {} ] node [ id 2 {} ] / {} / ]'
EDGE = "edge [ source 1 target 2 {} ] "


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GML.format("", "", EDGE.format("") * 2), {(1, 2): 2}),
        (GML.format('label "a"', 'label "b"', EDGE.format("value 3")), {("a", "b"): 3}),
        (GML.format('label "a"', 'label "a" x NaN', EDGE.format("weight 25e-2")), {(1, 2): 0.25}),
        (GML.format("", "", "directed 1 edge [ source 2 target 1 year 1999 ]"), {(2, 1): 1}),
        ("% x / *Vertices 3 / *Arcs / *Edges / 1 2 c Red / 3 2 2.5", {(1, 2): 1, (2, 3): 2.5}),
        ('*Vertices 3 / *Arcs :1 "r" / 1 2 / *Edges :2 / 2 3', {(1, 2): 1, (2, 3): 1, (3, 2): 1}),
        ('*vertices 2 / 1 "O\'Neil J" 0.1 0.2 / 2 x / *edges / 1 2', {("O'Neil J", "x"): 1}),
        ("*Vertices 3 / *Arcslist / 3 1 2", {(3, 1): 1, (3, 2): 1}),
        ("*Vertices 3 2 / *Matrix / 0.5 / 0", {(1, 3): 0.5}),
        ("0 1 {'weight': np.float64(0.5)} / 1 2 {}", {(0, 1): 0.5, (1, 2): 1}),
        ("# x / b c,C#,{'weight': 2, 'to': 'y'}", {("C#", "b c"): 2}),
    ],
)  # fmt: skip
def test_the_habits_of_published_networks(tmp_path, text, expected):
    assert edges(tg.read_graph(save(tmp_path, text))) == expected


def test_columns_choose_an_attribute_for_the_weight(tmp_path):
    path = save(tmp_path, GML.format("", "", EDGE.format("weight 2 km 5")))
    assert edges(tg.read_graph(path, columns=["source", "target", "km"])) == {(1, 2): 5}
    assert edges(tg.read_graph(path, columns=[0, 1])) == {(1, 2): 1}


def test_graphml_may_have_a_default_weight(tmp_path):
    text = (SAMPLES / "tiny.graphml").read_text().replace('<data key="d0">2.0</data>', "")
    text = text.replace('"double" />', '"double"><default>7</default></key>')
    assert edges(tg.read_graph(save(tmp_path, text))) == PATH | {(1, 2): 7}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MARKET + "2000000000 2000000000 1\n1 2 1\n", "claims 2,000,000,000 nodes"),
        (MARKET + "5 5 99999999999\n1 2 1\n", "claims 99,999,999,999 entries"),
        (MARKET + f"{10**30} {10**30} 1\n1 2 1\n", "out of range"),
        (MARKET.replace("coordinate", "array") + "90000 90000\n1\n", "entries, in only"),
        (MARKET + "2 3 1\n1 2 1\n", "square"),
        (MARKET + "2 2 2\n1 2 1\n", "Truncated"),
        (MARKET + "2 2 1\n1 2 0,5\n", "line 3 is '1 2 0,5'"),
        (MARKET.replace("real", "integer") + "2 2 1\n1 2 0.5\n", "not a plain integer"),
        (archive(format="coo", shape=[10**9] * 2, data=[1], row=[0], col=[1]), "claims 1,000"),
        (archive(edge_index=[[0], [10**9]]), "claims 1,000,000,001"),
        (archive(**CSR | {"indices": [70]}), "indices must be"),
        (archive(**CSR | {"data": np.array([print], object)}), "pickle"),
        (archive(x=[1], y=[2]), "holds 'x', 'y', but no graph"),
        (pickle.dumps(MATRIX), "pickle"),
        ("*Vertices 2000000000\n", "claims 2,000,000,000 nodes"),
        ("*Vertices 2 / *Edges / 1 3", "vertices 1 to 2, but not '3'"),
        ("0 1 {} / 5 / 1 2 {}", "the line '5' lacks"),
        ("0 1 {'weight': print(1)}", "Failed to convert"),
        (GML.format("", "", EDGE.format("weight -1")), "edge 1 has the weight -1"),
        ('{"nodes": [], "links": []}', "JSON"),
        ("digraph G { / a -> b / }", "DOT"),
        ("<!DOCTYPE html> / <p>Not found</p>", "HTML"),
        ("c a graph / p edge 2 1 / e 1 2", "DIMACS"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)  # fmt: skip
def test_a_bad_file_gets_a_message_that_names_it_and_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"file.txt: .*{message}"):
        tg.read_graph(save(tmp_path, content))


@pytest.mark.parametrize("name", [*WEIGHTED[:-1], "network.mat"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match=r"file\.txt: it is damaged"):
        tg.read_graph(save(tmp_path, (SAMPLES / name).read_bytes()[:-30]))


def test_matrices_need_no_extra_and_tables_name_theirs():
    program = (
        "import sys; sys.modules.update(pandas=None, pyarrow=None);"
        "import torchgsp as tg; [print(tg.read_graph(path).num_nodes) for path in sys.argv[1:]]"
    )
    command = [sys.executable, "-c", program, SAMPLES / "network.mat", SAMPLES / "freq.csv"]
    result = subprocess.run(command, cwd=SAMPLES.parents[1], capture_output=True, text=True)
    assert result.stdout == "4\n"
    assert result.stderr.endswith("freq.csv needs pyarrow: run `pip install pyarrow`\n")
