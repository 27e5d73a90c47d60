import csv
import os
import signal
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

import torchgsp as tg
from torchgsp import monitor
from torchgsp.cli import commands, main

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("edges.csv").write_text("from,to\n007,=1+1\n=1+1,NA\nNA,Zoë\nx,y\n", "utf-8")
    Path("labels.csv").write_text("node,label\n007,@cats\nZoë,-1\n", "utf-8")
    Path("values.csv").write_text("node,+kg\n007,1\nZoë,-2\n", "utf-8")


def run(*arguments):
    assert main([*map(str, arguments), "-o", "out.csv"]) == 0
    with open("out.csv", encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, encoding="utf-8")


def test_classify_writes_the_users_names_as_text():
    header, *rows = run("classify", "edges.csv", "labels.csv")
    assert header == ["node", "label", "confidence", "given", "suspect", "suspicion"]
    assert [row[:2] for row in rows[:4]] == [
        ["007", "'@cats"],
        ["'=1+1", "'@cats"],
        ["NA", "-1"],
        ["Zoë", "-1"],
    ]
    assert all(0.5 <= float(row[2]) <= 1 for row in rows[:4])
    assert [row[3] for row in rows[:4]] == ["1", "0", "0", "1"]
    assert rows[4:] == [["x", "", "", "0", "0", ""], ["y", "", "", "0", "0", ""]]


def test_lastfm_gets_the_result_of_the_library(dataset):
    data, raw = dataset("lastfm_asia"), Path(os.environ["TORCHGSP_DATA"], "raw")
    header, *lines = (raw / "lastfm_asia_target.csv").read_text().splitlines()
    Path("known.csv").write_text("\n".join([header, *np.array(lines)[data["train_mask"]]]))
    run("classify", raw / "lastfm_asia_edges.csv", "known.csv", "--device", "cpu", "--alpha", 9)
    table = pd.read_csv("out.csv", index_col="node")

    labels = np.where(data["train_mask"], data["y"], -1)
    expected = tg.classify(tg.Graph.from_edges(data["edge_index"]), labels, alpha=9.0)
    np.testing.assert_array_equal(table.label, np.where(labels < 0, expected.labels, labels))


def test_classify_is_calibrated_and_marks_a_wrong_label(capsys):
    network = nx.planted_partition_graph(2, 40, 0.3, 0.01, seed=0)
    nx.write_edgelist(network, "blocks.txt", data=False)
    labels = np.where(np.arange(80) % 3 == 0, np.arange(80) // 40, -1)
    labels[3] = 1
    pd.Series(labels, name="label")[labels >= 0].to_csv("labels.csv")
    run("classify", "blocks.txt", "labels.csv", "--tune", "--device", "cpu")
    table, expected = pd.read_csv("out.csv"), tg.label_nodes(tg.read_graph("blocks.txt"), labels)
    np.testing.assert_array_equal(table.label, expected.labels)
    np.testing.assert_allclose(table.confidence, expected.probabilities.amax(1), atol=1e-4)
    np.testing.assert_allclose(table.suspicion, expected.suspicion, atol=1e-4)
    assert (table.given == (labels >= 0)).all()
    assert table.node[table.suspect == 1].tolist() == [3]
    _, estimate, settings = capsys.readouterr().err.splitlines()
    assert estimate == f"torchgsp: {expected.summary()}; 1 suspect label"
    assert settings.startswith("torchgsp: settings: ")


def test_suggest_writes_a_table_to_fill_in():
    Path("none.csv").write_text("node,label\n")
    for labels in [], ["none.csv"], ["out.csv"]:
        Path("again.csv").write_bytes(Path(*labels).read_bytes() if labels else b"")
        header, *rows = run("suggest", "edges.csv", "-n", 6, *["again.csv"] * len(labels))
        assert (header, len(set(map(tuple, rows)))) == (["node", "label"], 6)
    nodes = {node for node, _ in run("suggest", "edges.csv", "labels.csv", "--count", 4)[1:]}
    assert nodes == {"'=1+1", "NA", "x", "y"}


def test_regress():
    header, *rows = run("regress", "edges.csv", "values.csv", "--harmonic")
    assert header == ["node", "'+kg"]
    assert [float(row[1]) for row in rows] == pytest.approx([1, 0, -1, -2, -0.5, -0.5])
    assert [row[1] for row in run("regress", "edges.csv", "values.csv")[1:5:3]] == ["1.0", "-2.0"]


def test_wavelets():
    Path("path.txt").write_text("1 2\n2 3\n")
    Path("signal.csv").write_text("id,a,b\n3,4,0\n1,1,0\n2,2,1\n")
    header, *rows = run("wavelets", "path.txt", "signal.csv", "--scales", 1)
    assert header == ["node", "a_scaling", "a_wavelet_1", "b_scaling", "b_wavelet_1"]
    expected = tg.Wavelets(tg.generators.path(3), 1).analysis([[1.0, 0], [2, 1], [4, 0]])
    np.testing.assert_allclose(np.array(rows, float)[:, 1:], expected.flatten(1), atol=1e-6)


def test_series():
    Path("ring.txt").write_text("".join(f"{k} {(k + 1) % 6}\n" for k in range(6)))
    header, *rows = run("series", "ring.txt", "--directed", "--length", 9, "--walks", 2)
    assert header == ["walk", "step", "node", "amplitude"]
    ring = tg.generators.cycle(6, directed=True)
    expected = tg.graph_to_series(ring, 9, 2, torch.Generator().manual_seed(0))
    table = np.array(rows, float).reshape(2, 9, 4)
    np.testing.assert_allclose(table[..., 3], expected, atol=1e-6)
    assert (np.diff(table[..., 2]) % 6 == 1).all()


def test_the_module_runs_and_writes_to_standard_output():
    result = python("-m", "torchgsp", "classify", "edges.csv", "labels.csv", "--no-tune")
    assert result.returncode == 0
    assert result.stderr.startswith(
        "torchgsp: read 6 nodes and 4 unweighted edges from edges.csv (columns 'from', 'to'); "
        "2 labels in 2 classes ('-1', '@cats') from labels.csv (columns 'node', 'label')\n"
    )
    assert "\nZoë,-1," in result.stdout


@pytest.mark.parametrize("program", [["-m", "torchgsp"], ["bin/torchgsp"]])
def test_help_does_not_import_torch(program):
    Path("bin").mkdir()
    Path("bin/torchgsp").write_text("from torchgsp.cli import main\nmain()")
    result = python("-X", "importtime", *program, "classify", "--help")
    assert "--tune" in result.stdout
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert not imported & {"torch", "numpy"}


def test_a_package_that_is_run_with_dash_m_gets_every_name():
    Path("program").mkdir()
    Path("program/__init__.py").write_text(
        "import torchgsp as tg\nprint(tg.Graph([[0]]).num_nodes)"
    )
    Path("program/__main__.py").touch()
    assert python("-m", "program").stdout == "1\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("classify none.csv labels.csv", "none.csv: No such file"),
        ("classify edges.csv edges.csv", "edges.csv: "),
        ("classify edges.csv labels.csv --alpha -1", "alpha is -1"),
        ("classify edges.csv labels.csv --tune --alpha 3", "--tune chooses --alpha"),
        ("classify edges.csv labels.csv --device cuda:99", "the device 'cuda:99'"),
        ("classify edges.csv labels.csv --columns 0,5", "no column 5"),
        ("classify edges.csv labels.csv -o none/out.csv", "none/out.csv: No such file"),
        ("classify edges.csv labels.csv -o labels.csv", "is an input"),
        ("classify edges.csv labels.csv -o new/", "names a folder"),
        ("classify edges.csv --use label", "says nothing of its nodes"),
        ("regress edges.csv labels.csv", "line 2 has the value '@cats'"),
        ("wavelets edges.csv values.csv", "no value for node '=1+1', 'NA', 'x', 'y'"),
    ],
)
def test_an_error_is_one_line_and_harms_no_file(capsys, arguments, message):
    Path("edges.csv").write_text(Path("edges.csv").read_text("utf-8") + "x,NA\n", "utf-8")
    Path("out.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    command, *rest = arguments.split()
    assert main([command, "-o", "out.csv", *rest]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "arguments",
    [
        "classify a",
        "classify --features a",
        "suggest",
        "impute",
        "series a b",
        "regress a b --features c",
    ],
)
def test_wrong_arguments_are_one_line(capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_run_leaves_the_output_whole(monkeypatch, request, number):
    def write(stream, *_):
        stream.write(b"half of it")
        stream.flush()
        signal.raise_signal(number)

    # A shell's background jobs start with Ctrl-C ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    monkeypatch.setattr(commands, "write", write)
    Path("out.csv").write_text("earlier")
    assert main(["classify", "edges.csv", "labels.csv", "-o", "out.csv"]) == 130
    assert Path("out.csv").read_text() == "earlier"
    assert len(list(Path().iterdir())) == 4


def test_a_replaced_output_keeps_its_link_and_its_permissions():
    Path("private.csv").touch(0o600)
    Path("out.csv").symlink_to("private.csv")
    run("classify", "edges.csv", "labels.csv")
    assert Path("private.csv").read_text("utf-8").startswith("node,")
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600


def test_long_work_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(monitor, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(monitor, "_REFRESH_SECONDS", 0)
    run("classify", "edges.csv", "labels.csv", "--no-tune", "--progress")
    shown = capsys.readouterr().err
    assert all(stage in shown for stage in ("reading", "conjugate gradient", "writing"))


def test_a_write_protected_output_is_kept(monkeypatch):
    Path("out.csv").write_text("earlier")
    monkeypatch.setattr(os, "access", lambda *_: False)  # To root, nothing is protected.
    assert main(["classify", "edges.csv", "labels.csv", "-o", "out.csv"]) == 1
    assert Path("out.csv").read_text() == "earlier"


def test_a_given_label_is_kept_though_its_neighbours_outvote_it():
    nx.write_edgelist(nx.complete_graph(6), "full.txt")
    Path("labels.csv").write_text("0,a\n1,b\n2,b\n3,b\n4,b\n")
    assert [row[1] for row in run("classify", "full.txt", "labels.csv")[1:]] == list("abbbbb")


def test_an_attribute_of_the_graph_serves_as_the_labels():
    graph = nx.path_graph("abcd")
    graph.add_nodes_from([("a", {"club": "x", "age": 1}), ("d", {"club": "y", "age": 4})])
    nx.write_graphml(graph, "graph.graphml")
    assert [row[1] for row in run("classify", "graph.graphml", "--use", "club")[1:]] == list("xxyy")


def test_the_advice_of_an_error_is_in_the_flags_of_the_command_line(capsys):
    Path("labels.csv").write_text("node,colour,size\n007,red,big\nZoë,Red,big\n", "utf-16")
    arguments = ["classify", "edges.csv", "labels.csv"]
    for advice in "--table-encoding utf-16", "--use node,colour", "--no-merge-classes":
        assert main([*arguments, "-o", "out.csv"]) == 1
        assert advice in capsys.readouterr().err
        arguments += advice.split()
    assert {row[1] for row in run(*arguments)[1:5]} == {"red", "Red"}


@pytest.mark.parametrize("name", ["filled.csv", "filled.parquet"])
def test_an_output_can_be_read_again(name):
    assert main(["regress", "edges.csv", "values.csv", "--harmonic", "-o", name]) == 0
    assert len(run("wavelets", "edges.csv", name)) == 7


def test_parquet_has_the_names_as_they_are_and_nulls():
    assert main(["classify", "edges.csv", "labels.csv", "-o", "out.parquet"]) == 0
    frame = pd.read_parquet("out.parquet").set_index("node")
    assert frame.label["=1+1"] == "@cats"
    assert frame.loc["x", ["label", "confidence"]].isna().all()


def test_an_open_file_is_appended_to():
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        assert main(["series", "edges.csv", "--alpha", "1", "-o", f"/dev/fd/{log.fileno()}"]) == 0
    assert Path("log").read_text("utf-8").startswith("earlier\nwalk,")


def test_a_closed_standard_output_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["classify", "edges.csv", "labels.csv"]) == 1
    assert capsys.readouterr().err.count("\n") == 1
