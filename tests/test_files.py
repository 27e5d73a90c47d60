"""Tables of edges."""

import gzip
import os
from pathlib import Path

import pytest
import torch

import torchgsp as tg
from tests.saving import SAMPLES, advice, edges, save

ROWS = "10,20,1.5\n20,350,2\n350,10,1250.25\n7,10,0.5\n"
CLEAN = "source,target,weight\n" + ROWS
EXPECTED = {(10, 20): 1.5, (20, 350): 2, (10, 350): 1250.25, (7, 10): 0.5}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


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
    "bars": EUROPEAN.replace(";", "|").split("\n", 1)[1],
    "spaces between thousands": EUROPEAN.replace("1250", "1\xa0250"),
    "tabs and spaces": ROWS.replace(",", "\t", 1).replace(",", " "),
    "export details": "Exported by,Ann\nRows,4\n" + CLEAN,
    "a margin": "\n" + "".join(f",{row}\n" for row in ROWS.split()),
    "commented header": "# weight source target / 1.5 10 20 / 2 20 350 / 1250.25 350 10 / .5 7 10",
    "semicolons in a note": CLEAN.replace("\n", ",x;y\n").replace("x;y", "tags", 1),
    "R": '"V1" "V2" "V3"\n'
    + "".join(f'"{k}" {row.replace(",", " ")}\n' for k, row in enumerate(ROWS.split(), 5)),
}


@pytest.mark.parametrize("way", WAYS_OF_SAVING)
def test_every_way_of_saving_gives_the_same_graph(tmp_path, way):
    graph = tg.read_graph(save(tmp_path, WAYS_OF_SAVING[way]))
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
        ("0,-1\n0x10,+1\n", ("+1", "-1", "0", "0x10")),
        ("1e5,2E3\n2E3,7\n", ("1e5", "2E3", "7")),
        ("1,2.0\n2,1e+05\n", (1, 2, 100_000)),
        ("#a,1\n2,#b\n3,#a\n", ("#a", "#b", "1", "2", "3")),
        ("from,weight,to\n1,2,a\n#t,3,b\n", ("#t", "1", "a", "b")),
        ('a,5" disk\n5" disk,b\n', ('5" disk', "a", "b")),
        ('"New  York"  LA\nLA   x\n', ("LA", "New  York", "x")),
        ("Doe, J.;Roe, K.\nRoe, K.;x\n", ("Doe, J.", "Roe, K.", "x")),
        ('from,to\n"a\n# b",c\n', ("a\n# b", "c")),
    ],
)
def test_ids_are_the_users_own(tmp_path, text, ids):
    assert tg.read_graph(save(tmp_path, text)).node_ids == ids


@pytest.mark.parametrize(
    "text",
    [
        "user3,user4 / user5,user3 / user1,user2 / user2,user3",
        "user1,user2 / user2,user3 / user3,user4",
        "s,t / t,u / u,v / v,w / w,s",
        "u,v / v,w / w,x",
        "a,source / source,target / target,b",
        "u,v,1 / a,b,1",
        "ann,5 / bob,7",
        "0,1,2 / 1,2,3 / 2,3,1",
    ],
)
def test_an_edge_that_looks_like_a_header_or_a_matrix_is_an_edge(tmp_path, text):
    assert len(edges(tg.read_graph(save(tmp_path, text)))) == text.count("/") + 1


@pytest.mark.parametrize(
    ("header", "row", "weight"),
    [
        ("user1,user2", "ann,bob", 1),
        ("Interactor A,Interactor B", "ann,bob", 1),
        (":START_ID,:END_ID,:TYPE", "ann,bob,KNOWS", 1),
        ("head,relation,tail", "ann,likes,bob", 1),
        ("source_id,source_name,target_id,target_name", "ann,A,bob,B", 1),
        ("Source,Target,Type,Id,Label,timeset", "ann,bob,Undirected,0,,", 1),
        ("Source,Target,Freq", "ann,bob,3", 3),
        ("#node1,node2,fusion,combined_score", "ann,bob,0,3", 3),
        ("score,to,from,weight", "9,bob,ann,3", 3),
        (",Unnamed: 0,person,friend,n", "0,0,ann,bob,3", 3),
        (",0,1,2", "0,ann,bob,3", 3),
        (",,weight", "ann,bob,3", 3),
    ],
)
def test_columns_are_found_by_their_names(tmp_path, header, row, weight):
    assert edges(tg.read_graph(save(tmp_path, f"{header} / {row}"))) == {("ann", "bob"): weight}


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ("person,friend / a,b", {("a", "b"): 1}, {("a", "b"): 1, ("friend", "person"): 1}),
        ("x1,x2 / x3,x4", {("x3", "x4"): 1}, {("x1", "x2"): 1, ("x3", "x4"): 1}),
        ("from,to / from,z", {("from", "z"): 1}, {("from", "to"): 1, ("from", "z"): 1}),
        ("0,1 / a,b", {("a", "b"): 1}, {("0", "1"): 1, ("a", "b"): 1}),
        (
            "a,b / from,to / c,d",
            {("c", "d"): 1},
            {("a", "b"): 1, ("from", "to"): 1, ("c", "d"): 1},
        ),
        ("from,to,distance / 1,2,5", {(1, 2): 1}, {(1, 2): 5}),
        ("# source,target,time / 1,2,5", {(1, 2): 1}, {(1, 2): 5}),
        ("1,2,4,99", {(1, 2): 1}, {(1, 2): 4}),
        ("1 2 1073741824", {(1, 2): 1}, {(1, 2): 2**30}),
        ("1 2 1999", {(1, 2): 1}, {(1, 2): 1999}),
        ("a pp b / b pp a", {("a", "pp"): 1, ("b", "pp"): 1}, {("a", "b"): 1}),
        ("0.5,1,2", {("0.5", "1"): 2}, {(1, 2): 0.5}),
        ("id,a,b / 0,5,6", {(0, 5): 1}, {(5, 6): 1}),
        ("a,b,start,end / 1,2,8,9", {(8, 9): 1}, {(1, 2): 1}),
        ("from to / 1 5 6", {(1, 5): 1}, {(5, 6): 1}),
        ("1;2;1.500", {(1, 2): 1.5}, {(1, 2): 1500}),
        ('1,2,"1,500"', {(1, 2): 1.5}, {(1, 2): 1500}),
        ("0,1,0 / 1,0,1 / 0,1,0", {(0, 1): 1, (1, 2): 1}, {(0, 1): 0.5}),
    ],
)
def test_two_readings_are_both_offered_and_both_work(tmp_path, text, first, second):
    path = save(tmp_path, text)
    found = [edges(tg.read_graph(path, **options)) for options in advice(tg.read_graph, path)]
    assert found == [first, second]


PATH = {(0, 1): 0.5, (1, 2): 2, (2, 3): 1}
LETTERS = {("a", "b"): 0.5, ("b", "c"): 2, ("c", "d"): 1}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("adjacency_named.csv", LETTERS),
        ("adjacency_plain.csv", PATH),
        ("r_write_table.txt", LETTERS),
        ("numpy_savetxt_edges.txt", dict.fromkeys(PATH, 1)),
        ("freq.csv", {(0, 1): 10, (1, 2): 3}),
        ("gephi_edges.csv", PATH | {(0, 1): 1}),
        ("out.konect_temporal", {(1, 2): 1, (2, 3): 2, (3, 4): 1, (1, 3): 5}),
        (
            "out.konect_bipartite",
            {("L1", "R1"): 1, ("L1", "R2"): 1, ("L2", "R1"): 1, ("L3", "R2"): 1},
        ),
        (
            "string_links.txt",
            {("9606.ENSP01", "9606.ENSP02"): 490, ("9606.ENSP01", "9606.ENSP03"): 198},
        ),
    ],
)
def test_tables_as_they_are_published(name, expected):
    assert edges(tg.read_graph(SAMPLES / name)) == expected


def test_published_tables_that_ask():
    assert advice(tg.read_graph, SAMPLES / "snap_temporal.txt")[0] == {"columns": [0, 1]}
    assert advice(tg.read_graph, SAMPLES / "adjacency_plain_3.csv")[0] == {"format": "adjacency"}


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (";a;b;c / a;0;1,5; / b;1,5;0;1 / c;;1;", "abc"),
        (",c,a,b / a,0,0,1.5 / b,1,1.5,0 / c,0,0,1", "abc"),
        ('"a" "b" "c" / "a" 0 1.5 0 / "b" 1.5 0 1 / "c" 0 1 0', "abc"),
        ("node,1,2,3 / 1,0,1.5,0 / 2,1.5,0,1 / 3,0,1,0", (1, 2, 3)),
        ("a,b,c,d / 0,1.5,0,0 / 1.5,0,1,0 / 0,1,0,0 / 0,0,0,0", "abcd"),
        ("0,1,2,3 / 0,1.5,0,0 / 1.5,0,1,0 / 0,1,0,0 / 0,0,0,0", (0, 1, 2, 3)),
        ("a,0,1.5,0,0 / b,1.5,0,1,0 / c,0,1,0,0 / d,0,0,0,0", "abcd"),
    ],
)
def test_adjacency_matrices(tmp_path, text, ids):
    graph = tg.read_graph(save(tmp_path, text))
    assert (graph.node_ids, edges(graph)) == (tuple(ids), {(*ids[:2],): 1.5, (*ids[1:3],): 1})


def test_rows_of_any_length_are_read_by_position(tmp_path):
    rows = [f"{k}\t{k + 1}\treply\t#a" for k in range(250)] + ["0\t9\treply\t#a\t#b", "0\t8"]
    graph = tg.read_graph(save(tmp_path, "\n".join(rows)), columns=[0, 1])
    assert (graph.num_nodes, len(edges(graph))) == (251, 252)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_and_not_guessed(tmp_path, encoding):
    path = save(tmp_path, "from\tto\r\nZo\xeb\tann\r\n".encode(encoding))
    assert {"encoding": encoding.removesuffix("-le")} in advice(tg.read_graph, path)
    assert tg.read_graph(path, encoding=encoding).node_ids == ("Zo\xeb", "ann")


def test_any_separator_can_be_given(tmp_path):
    assert edges(tg.read_graph(save(tmp_path, "1:2:0,5"), separator=":")) == {(1, 2): 0.5}


def test_options_settle_what_is_ambiguous(tmp_path):
    path = save(tmp_path, "person,friend\nann,bob\n")
    assert tg.read_graph(path, header=True).node_ids == ("ann", "bob")
    assert tg.read_graph(path, header=False).num_nodes == 4
    path = save(tmp_path, "from,to,rating,time\n1,2,4,99\n")
    assert edges(tg.read_graph(path, columns=["From", "to", "rating"])) == {(1, 2): 4}
    assert edges(tg.read_graph(path, columns=[0, 1])) == {(1, 2): 1}
    assert tg.read_graph(path, columns=[1, 0], directed=True).to_scipy().toarray()[1, 0] == 1
    assert edges(tg.read_graph(save(tmp_path, "1;2;1.500\n"), decimal=".")) == {(1, 2): 1.5}
    assert edges(tg.read_graph(save(tmp_path, "1;2;1.500\n"), decimal=",")) == {(1, 2): 1500}


def test_weights_beyond_float32_are_kept(tmp_path):
    assert tg.read_graph(save(tmp_path, CLEAN)).dtype == torch.float32
    assert edges(tg.read_graph(save(tmp_path, "1,2,1e-60\n"))) == {
        (1, 2): pytest.approx(1e-60, abs=0)
    }


def test_a_graph_from_a_file_can_be_saved(tmp_path):
    torch.save(tg.read_graph(save(tmp_path, CLEAN)), tmp_path / "graph.pt")
    assert edges(torch.load(tmp_path / "graph.pt")) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of data"),
        ("source,target\n", "a header, but no rows"),
        ("1\n2\n", "an edge needs two nodes"),
        ("1,2\n\n3\n", "line 3 lacks one of its two nodes"),
        ("ann / ann,bob", "line 1 lacks one of its two nodes"),
        (",bob,1 / ann,bob,2", "line 1 lacks one of its two nodes"),
        ('from,to / "a / b",c / # x / d', "line 5 lacks one of its two nodes"),
        ("1,2\n" * 300 + "1,2,3\n", "line 1 has no weight"),
        ("1,2\n" * 9999 + "1," * 9999, "line 10000 has 10,000 cells"),
        (CLEAN + "1,2,0,5\n", "line 6 has more cells than the header"),
        (CLEAN + "1,2,\n", "line 6 has no weight"),
        (CLEAN + "1,2,-3\n", "line 6 has the weight -3"),
        (CLEAN + "1,2,heavy\n", "line 6 has the weight 'heavy'"),
        (CLEAN + '1,"2,3\n', "line 6 has a quotation mark"),
        ('a,"b / c,d / e,"f / f,a', "line 1 has a quotation mark"),
        ("1,2\n2,3\nTotal,5\n", "line 3 looks like a row of totals"),
        ("Edges 2024\n1 2\n2 3\n", "may be a header or data"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_a_bad_table_gets_a_message_that_names_it_and_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"file.txt: .*{message}"):
        tg.read_graph(save(tmp_path, text))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("format", "dot"),
        ("encoding", "morse"),
        ("separator", "::"),
        ("columns", "ab"),
        ("decimal", ""),
    ],
)
def test_a_bad_option_is_named(tmp_path, option, value):
    with pytest.raises(ValueError, match=option):
        tg.read_graph(save(tmp_path, CLEAN), **{option: value})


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
