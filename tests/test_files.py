import gzip
import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

import torchgsp as tg
from torchgsp.files import table

ROWS = "10,20,1.5\n20,350,2\n350,10,1250.25\n7,10,0.5\n"
CLEAN = "source,target,weight\n" + ROWS
EXPECTED = {(10, 20): 1.5, (20, 350): 2, (10, 350): 1250.25, (7, 10): 0.5}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def edges(graph):
    entries, ids = scipy.sparse.triu(graph.to_scipy()).tocoo(), graph.node_ids
    return {(ids[i], ids[j]): w for i, j, w in zip(*entries.coords, entries.data, strict=True)}


WAYS_OF_SAVING = {
    "clean": CLEAN,
    "no header": ROWS,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": " " + CLEAN.replace(",", "   "),
    "snap": "# A graph, of sorts\n# FromNodeId\tToNodeId\n" + ROWS.replace(",", "\t") + "#end\n",
    "konect": "% sym positive\n% 4 4 4\n" + ROWS.replace(",", " "),
    "gzip": gzip.compress(CLEAN.encode()),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark, no header": "\ufeff" + ROWS,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "decimal commas": EUROPEAN,
    "decimal commas, no header": EUROPEAN.split("\n", 1)[1],
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "thousands": EUROPEAN.replace("1250", "1.250"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Links, as of March\n\n" + CLEAN,
    "title, no header": "Links,,\n" + ROWS,
    "title and other names": "Liens;;\n;;\nde;vers;weight\n" + EUROPEAN.split("\n", 1)[1],
    "everything": "\ufeffsep=;\r\nLinks;;\r\n" + EUROPEAN.replace("\n", "\r\n") + ";;\r\n",
    "quotes": '"' + CLEAN.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "pandas index": ",source,target,weight\n"
    + "".join(f"{k},{row}\n" for k, row in enumerate(ROWS.split())),
    "other columns": "Weight,Note,To,From\n1.5,a,20,10\n2,,350,20\n1250.25,3,10,350\n.5,,10,7\n",
    "two files joined": CLEAN.replace("350,10,", "source,target,weight\n350,10,"),
    "both directions": CLEAN + "20,10,1.5\n",
}


@pytest.mark.parametrize("piece", [1, 1 << 21])
@pytest.mark.parametrize("way", WAYS_OF_SAVING)
def test_every_way_of_saving_gives_the_same_graph(saved, monkeypatch, way, piece):
    monkeypatch.setattr(table, "_PIECE_BYTES", piece)
    graph = tg.read_graph(saved(WAYS_OF_SAVING[way]))
    assert graph.node_ids == (7, 10, 20, 350)
    assert edges(graph) == EXPECTED


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("007,7\n7,NA\nNA,nan\n", ("007", "7", "NA", "nan")),
        ("NA,007\n007,5\n5,6\n", ("007", "5", "6", "NA")),
        ("NA,x,0.5\n1,2,1\n", ("1", "2", "NA", "x")),
        ("a,b\n1,2\n", (1, 2)),
        ("from,to\n#one,C#\n# a remark\n#two,#one\n", ("#one", "#two", "C#")),
        ('from,to\n"Doe, J.",New York\n"a\nb", New York \n', ("Doe, J.", "New York", "a\nb")),
        ("ann,bob\nbob,Zoe\u0308\nZo\xeb,ann\n", ("Zo\xeb", "ann", "bob")),
        ("0 900000000000000000\n", (0, 900_000_000_000_000_000)),
        ("1 18446744073709551617\n1 18446744073709551616\n", ("1", str(2**64), str(2**64 + 1))),
        ("1,2\n" * 300 + f"{'x' * 99}a,{'x' * 99}b\n", ("1", "2", "x" * 99 + "a", "x" * 99 + "b")),
    ],
)
def test_ids_are_the_users_own(saved, text, ids):
    assert tg.read_graph(saved(text)).node_ids == ids


def test_ids_whose_keys_collide_stay_apart(saved, monkeypatch):
    monkeypatch.setattr(table, "_MIXER", np.uint64(1))
    assert tg.read_graph(saved("from,to\nbbbbbbbba,bbbbbbbab\n")).num_nodes == 2


def test_options_settle_what_is_ambiguous(saved):
    path = saved("person,friend\nann,bob\n")
    assert tg.read_graph(path, header=True).node_ids == ("ann", "bob")
    assert tg.read_graph(path, header=False).num_nodes == 4
    path = saved("from,to,rating,time\n1,2,4,99\n")
    assert edges(tg.read_graph(path, columns=["From", "to", "rating"])) == {(1, 2): 4}
    assert edges(tg.read_graph(path, columns=[0, 1])) == {(1, 2): 1}
    assert tg.read_graph(path, columns=[1, 0], directed=True).to_scipy().toarray()[1, 0] == 1
    assert edges(tg.read_graph(saved("1;2;1.500\n"), decimal=".")) == {(1, 2): 1.5}
    assert edges(tg.read_graph(saved("1;2;1.500\n"), decimal=",")) == {(1, 2): 1500}


def test_weights_beyond_float32_are_kept(saved):
    assert tg.read_graph(saved(CLEAN)).dtype == torch.float32
    assert edges(tg.read_graph(saved("1,2,1e-60\n"))) == {(1, 2): pytest.approx(1e-60, abs=0)}


def test_a_graph_from_a_file_can_be_saved(saved, tmp_path):
    torch.save(tg.read_graph(saved(CLEAN)), tmp_path / "graph.pt")
    assert edges(torch.load(tmp_path / "graph.pt")) == EXPECTED


def archive(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


MARKET = "%%MatrixMarket matrix coordinate real general\n"
CSR = {"format": "csr", "shape": (2, 2), "data": [1.0], "indices": [1], "indptr": [0, 1, 1]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows of data"),
        ("source,target\n", "a header, but no rows"),
        ("1\n2\n", "an edge needs two nodes"),
        ("1,2\n\n3\n", "line 3 lacks one of its two nodes"),
        ("1,2\n" * 300 + "# x\n1,2,3\n", "line 302 has 3 cells"),
        (CLEAN + "1,2,0,5\n", "line 6 has more cells than the header"),
        (CLEAN + "1,2,\n", "line 6 has no weight"),
        (CLEAN + "1,2,-3\n", "line 6 has the weight -3"),
        (CLEAN + "1,2,heavy\n", "line 6 has the weight 'heavy'"),
        (CLEAN + '1,"2,3\n', "quotation mark"),
        ("1,2\n2,3\nTotal,5\n", "line 3 looks like a row of totals"),
        ("person,friend\nann,bob\n", "may be a header or an edge"),
        ("Edges 2024\n1 2\n2 3\n", "may be a header or an edge"),
        ("from,to,time\n1,2,99\n", "which of the columns 'from', 'to', 'time'"),
        ("1,2,4,99\n", "which of the columns"),
        ("1;2;1.500\n", "may mark decimals or thousands"),
        ('1,2,"1,500"\n', "may mark decimals or thousands"),
        ("1,2.0\n2,3.0\n", r"both 2 and 2\.0"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("from,to\nZo\xeb,ann\n".encode("latin-1"), "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-9], "ended before"),
        (MARKET + "2000000000 2000000000 1\n1 2 1\n", "claims 2,000,000,000 nodes"),
        (MARKET + "5 5 99999999999\n1 2 1\n", "claims 99,999,999,999 entries"),
        (MARKET + f"{10**30} {10**30} 1\n1 2 1\n", "claims a size"),
        (MARKET.replace("coordinate", "array") + "90000 90000\n1\n", "entries, in only"),
        (MARKET + "2 3 1\n1 2 1\n", "square"),
        (MARKET + "2 2 2\n1 2 1\n", "Truncated"),
        (archive(**CSR | {"format": "coo", "shape": (10**9, 10**9)}), "claims 1,000,000,000"),
        (archive(**CSR | {"indices": [70]}), "indices must be"),
        (archive(**CSR | {"data": np.array([print], object)}), "pickle"),
        (archive(x=[1]), "not from scipy.sparse.save_npz"),
        (archive(**CSR)[:90], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_file_gets_a_message_that_names_it_and_the_cause(saved, content, message):
    with pytest.raises(ValueError, match=f"file.txt: .*{message}"):
        tg.read_graph(saved(content))


def test_a_workbook_is_refused_with_the_remedy(tmp_path):
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(ValueError, match="save a workbook as CSV"):
        tg.read_graph(tmp_path / "book.xlsx")


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_matrices(tmp_path, saved, form):
    matrix = scipy.sparse.coo_array([[0, 2.0, 0], [2, 0, 0], [0, 0, 0]]).asformat(form)
    scipy.sparse.save_npz(tmp_path / "w.npz", matrix)
    scipy.io.mmwrite(tmp_path / "w.mtx", matrix)
    packed = saved(gzip.compress((tmp_path / "w.mtx").read_bytes().replace(b"\n", b"\r\n")))
    assert edges(tg.read_graph(tmp_path / "w.npz")) == {(0, 1): 2}
    for path in tmp_path / "w.mtx", packed:
        graph = tg.read_graph(path)
        assert (graph.node_ids, edges(graph), graph.directed) == ((1, 2, 3), {(1, 2): 2}, False)


@pytest.mark.parametrize(
    ("name", "nodes", "count"),
    [
        ("cora.cites", 2708, 5278),
        ("lastfm_asia_edges.csv", 7624, 27806),
        ("chesapeake.mtx", 39, 170),
    ],
)
def test_public_files(name, nodes, count):
    path = Path(os.environ.get("TORCHGSP_DATA", ""), "raw", name)
    if not path.exists():
        pytest.skip(f"TORCHGSP_DATA has no raw/{name}")
    graph = tg.read_graph(path)
    assert (graph.num_nodes, len(edges(graph)), set(edges(graph).values())) == (nodes, count, {1})


@pytest.mark.parametrize(
    "text",
    [
        "ann,NA\ncy,-1\n",
        "node,label\nann,NA\nbob,\ncy,-1\nann,NA\nstranger,\n",
        "who,where\nann,NA\ncy,-1\n",
        "My labels\nann,NA\ncy,-1\n",
        ",label\nann,NA\ncy,-1\n",
        ",label,age\nann,NA,3\ncy,-1,4\n",
        ",0\nann,NA\ncy,-1\n",
        ",node,label\n0,ann,NA\n1,cy,-1\n",
        "\ufeffPeople;;\r\nClass;Age;ID\r\nNA;3;ann\r\n;;\r\n-1;4;cy\r\n",
    ],
)
def test_labels(saved, text):
    labels, classes = tg.read_labels(saved(text), ("ann", "bob", "cy"))
    assert (labels.tolist(), classes) == ([1, -1, 0], ["-1", "NA"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,a\n9,b\n007,a\n", "no node '9', '007' .from line 2"),
        ("9,b\n1,a\n", "no node '9'"),
        ("1,a\n2,a\n1,b\n", "node 1: 1 has both 'a' and 'b'"),
        ("id,colour,size\n1,a,b\n", "any of the columns 'colour', 'size'"),
    ],
)
def test_bad_labels_are_reported_by_name(saved, text, message):
    with pytest.raises(ValueError, match=message):
        tg.read_labels(saved(text), (1, 2, 7))


def test_values_with_the_index_of_pandas_as_ids(saved):
    values, names = tg.read_values(saved(",a,b\n2,1,2\n1,2,1\n"), (1, 2))
    assert (values.tolist(), names) == ([[2, 1], [1, 2]], ["a", "b"])
    values, names = tg.read_values(saved(",id,b\n0,2,5\n1,1,6\n"), (1, 2))
    assert (values.tolist(), names) == ([[6], [5]], ["b"])


def test_values(saved):
    path = saved("station;town;2020;2021\n1;Brest;1,5;NA\n7;;-2;3\n8;;0;0\n")
    values, names = tg.read_values(path, (1, 2, 7), skip_unknown=True)
    np.testing.assert_array_equal(values, [[1.5, np.nan], [np.nan, np.nan], [-2, 3]])
    assert names == ["2020", "2021"]
    with pytest.raises(ValueError, match=r"1 has both 2\.0 and 3\.0"):
        tg.read_values(saved("1,2\n1,3\n"), (1, 2))
