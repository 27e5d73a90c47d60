"""Labels and values."""

import networkx as nx
import numpy as np
import pytest

import torchgsp as tg
from tests.saving import SAMPLES, advice, save

NODES = 0, 1, 2, 3


def classes(path, ids=NODES, **options):
    labels, names = tg.read_labels(path, ids, **options)
    return [names[k] if k >= 0 else None for k in labels]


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
def test_labels(tmp_path, text):
    labels, classes = tg.read_labels(save(tmp_path, text), ("ann", "bob", "cy"))
    assert (labels.tolist(), classes) == ([1, -1, 0], ["-1", "NA"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,a\n9,b\n007,a\n", "no node '9', '007' .from line 2"),
        ("9,b\n1,a\n", "no node '9'"),
        ("1,a\n2,a\n1,b\n", "node 1: 1 has both 'a' and 'b'"),
        ("x9,b\n1,a\nx8,b\n", "no node 'x9', 'x8'"),
        ("a\nb\n", "a row for each of the 3 nodes, but has 2"),
        ("id,label\n1,\n", "no node of the graph a class"),
        ("id,colour,size\n1,a,b\n", "any of the columns 'colour', 'size'"),
    ],
)
def test_bad_labels_are_reported_by_name(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        tg.read_labels(save(tmp_path, text), (1, 2, 7))


def test_values_with_the_index_of_pandas_as_ids(tmp_path):
    values, names = tg.read_values(save(tmp_path, ",a,b\n2,1,2\n1,2,1\n"), (1, 2))
    assert (values.tolist(), names) == ([[2, 1], [1, 2]], ["a", "b"])
    values, names = tg.read_values(save(tmp_path, ",id,b\n0,2,5\n1,1,6\n"), (1, 2))
    assert (values.tolist(), names) == ([[6], [5]], ["b"])


def test_values(tmp_path):
    path = save(tmp_path, "station;town;2020;2021\n1;Brest;1,5;NA\n7;;-2;3\n8;;0;0\n")
    values, names = tg.read_values(path, (1, 2, 7), skip_unknown=True)
    np.testing.assert_array_equal(values, [[1.5, np.nan], [np.nan, np.nan], [-2, 3]])
    assert names == ["2020", "2021"]
    with pytest.raises(ValueError, match=r"1 has both 2\.0 and 3\.0"):
        tg.read_values(save(tmp_path, "1,2\n1,3\n"), (1, 2))


@pytest.mark.parametrize(
    "text",
    [
        "node,label / 0, / 1, / 2,y / 3,x / 4, / 5,",
        "0 / 1 / 2 y / 3 x",
        ",protein,label / 0,3,x / 1,2,y",
        ",protein,colour / 0,3,x / 1,2,y / 2,1, / 3,0,",
        ",protein,label / 70,3,x / 90,2,y",
        ",label,age / 0,,30 / 1,,40 / 2,y,50 / 3,x,60",
        "label,protein / x,3 / y,2",
        "colour,protein / x,3 / y,2",
        "id,name,ml_target / 3,Di,x / 2,Cy,y",
        "node,label / 3.0,x / 2.000e+00,y",
        "# label node / x 3 / y 2",
        '"","node","label" / "1",3,"x" / "2",1,NA / "3",2,"y"',
        '"x" / "3" "x" / "2" "y"',
        "Id,Label,timeset,modularity_class / 0,Ada,, / 1,Bo,, / 2,Cy,,y / 3,Di,,x",
        "Id,Label,party / 2,,y / 3,,x",
        "\n\ny\nx\n",
        'label / "" / "" / y / x',
    ],
)
def test_the_nodes_and_the_class_are_found(tmp_path, text):
    assert classes(save(tmp_path, text)) == [None, None, "y", "x"]


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (",protein,label / 1,3,x / 0,2,y", ["y", "x", None, None], [None, None, "y", "x"]),
        ("0,red / 1,Red / 2,red / 3,b", ["red", "red", "red", "b"], ["red", "Red", "red", "b"]),
        ("0,1 / 1,1.0 / 2,1", [1, 1, 1, None], ["1", "1.0", "1", None]),
        ("0,1,0,a / 3,0,1,b", [1, None, None, 0], ["a", None, None, "b"]),
        (SAMPLES / "gephi_nodes.csv", ["red", None, None, "blue"], ["Ada", "Bo", "Cy", "Di"]),
    ],
)
def test_two_readings_are_both_offered_and_both_work(tmp_path, text, first, second):
    path = save(tmp_path, text) if isinstance(text, str) else text
    assert [classes(path, **options) for options in advice(classes, path)] == [first, second]


@pytest.mark.parametrize(
    ("graph", "labels", "columns", "expected"),
    [
        ("ogb_edge.csv.gz", "ogb_node-label.csv.gz", None, [4, 4, 7, 7]),
        ("tu_A.txt", "tu_node_labels.txt", None, [0, 0, 2]),
        ("linqs.cites", "linqs.content", [0, -1], ["Theory", "Theory", "Rules", "Rules"]),
        ("numpy_savetxt_edges.txt", "labels_0_3.csv", None, ["x", None, None, "y"]),
        ("gephi_edges.csv", "gephi_nodes.csv", ["party"], ["red", None, None, "blue"]),
        ("gnn_benchmark.npz", "gnn_benchmark.npz", None, [0, 0, 1, 1]),
    ],
)
def test_labels_as_they_are_published(graph, labels, columns, expected):
    ids = tg.read_graph(SAMPLES / graph).node_ids
    assert classes(SAMPLES / labels, ids, columns=columns) == expected


@pytest.mark.parametrize("ids", [(0, 2, 3), (1, 3, 5)])
def test_rows_without_ids_stay_in_step_where_the_edges_lack_a_node(tmp_path, ids):
    path = save(tmp_path, "10\n11\n12\n13\n14\n")
    (options,) = advice(classes, path, ids)
    assert classes(path, ids, **options) == [10 + node - ids[0] for node in ids]
    with pytest.raises(ValueError, match="a row for each"):
        classes(path, (1, 2, 3), **options)  # They may be counted from 0 or from 1.


def test_an_id_may_look_like_a_comment(tmp_path):
    path = save(tmp_path, "# note / # 1,x / #b,y / 7,z")
    assert classes(path, ("# 1", "#b", "7")) == ["x", "y", "z"]


@pytest.mark.parametrize("kind", ["graphml", "gexf", "gml"])
def test_attributes_serve_as_labels_and_values(tmp_path, kind):
    graph = nx.path_graph("dcba")
    graph.add_nodes_from([("d", {"club": "x", "age": 1.5}), ("a", {"club": "y"})])
    getattr(nx, f"write_{kind}")(graph, path := tmp_path / "graph")
    ids = tg.read_graph(path).node_ids
    assert classes(path, ids, columns=["club"]) == ["x", None, None, "y"]
    assert classes(path, ids, **advice(classes, path, ids)[0]) == ["x", None, None, "y"]
    values, names = tg.read_values(path, ids)
    assert (values[0, 0], np.isnan(values).sum(), names) == (1.5, 3, ["age"])


def test_display_names_alone_are_no_classes(tmp_path):
    for path in SAMPLES / "tiny.gexf", save(tmp_path, "Id,Label / 0,Ada / 1,Bo / 2,Cy / 3,Di"):
        with pytest.raises(ValueError, match="names, and not classes"):
            classes(path)


@pytest.mark.parametrize("ids", ["abc", (1, 2, 3), (3, 1, 2)])
def test_a_partition_of_pajek_follows_the_order_of_the_vertices(tmp_path, ids):
    assert classes(save(tmp_path, "*Vertices 3 / 2 / 1 / 1"), tuple(ids)) == [2, 1, 1]


def test_arrays_have_a_row_for_each_node(tmp_path):
    np.save(path := tmp_path / "array.npy", [[5], [-1], [-1], [7]])
    assert classes(path) == [5, None, None, 7]
    np.save(path, [[0, 1], [0, 0], [1, 0], [0, 1]])
    assert classes(path) == [1, None, 0, 1]
    np.save(path, [1, -1, -1, 1])
    assert classes(path) == [1, -1, -1, 1]
    np.save(path, expected := np.array([[0, 1], [2, np.nan], [4, 5], [6, 7]], np.float32))
    np.testing.assert_array_equal(tg.read_values(path, NODES).values, expected)


@pytest.mark.parametrize("filled", [0, 1])
@pytest.mark.parametrize("header", ["node,a,b,c\n", ""])
def test_a_column_that_starts_empty_is_kept(tmp_path, header, filled):
    rows = [f"{k},1,,2\n" for k in range(300)] + ["300,1,5,2\n"] * filled
    values, _ = tg.read_values(save(tmp_path, header + "".join(rows)), range(301))
    np.testing.assert_array_equal(values[:, 1], [np.nan] * 300 + [5 if filled else np.nan])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id;a;b / 0;1,5;1.250", [1.5, 1250]),
        ("id\ta\tb / 0\t1 234,5\t−2", [1234.5, -2]),
        ("id,a,note,b / 0,1,x,#N/A", [1, np.nan]),
        (",a,b / 0,1.5,2 / 1,2,3", [1.5, 2]),
        (",station,t / 0,3,1.5 / 1,0,2", [2]),
        ("0.5,1 / 1.5,2 / 2.5,3 / 1,4", [0.5, 1]),
    ],
)
def test_the_values_of_the_first_node(tmp_path, text, expected):
    np.testing.assert_array_equal(tg.read_values(save(tmp_path, text), NODES).values[0], expected)


@pytest.mark.parametrize("cell", ["5%", "$5", "5 kg", "5°C", "inf", "1,5"])
def test_a_column_is_never_dropped_for_how_its_numbers_are_written(tmp_path, cell):
    with pytest.raises(ValueError, match="line 2"):
        tg.read_values(save(tmp_path, f"id,a,b / 0,1,{cell}"), NODES)
