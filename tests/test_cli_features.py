"""Graphs that the command line builds from a file of features."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import torchgsp as tg
from tests.saving import SAMPLES, save
from torchgsp.cli import main
from torchgsp.files import Source, load_features

CLASSES = np.arange(60) % 2
POINTS = (np.random.default_rng(0).normal(size=(60, 4)) + 9 * CLASSES[:, None]).round(3)
COUNTED, NUMBERS = list(range(60)), list(range(900, 300, -10))
NAMES = [f"img {k}.png" for k in NUMBERS]
FRAME = pd.DataFrame(POINTS)
NAMED = FRAME.add_prefix("f")

WAYS_OF_SAVING = {
    "npy": (lambda file: np.save(file, POINTS), COUNTED),
    "images": (lambda file: np.save(file, POINTS.reshape(60, 2, 2)), COUNTED),
    "npz": (lambda file: np.savez(file, y=CLASSES, embeddings=POINTS, ids=NAMES), NAMES),
    "sparse": (lambda file: scipy.sparse.save_npz(file, scipy.sparse.coo_array(POINTS)), COUNTED),
    "savetxt": (lambda file: np.savetxt(file, POINTS), COUNTED),
    "savetxt with ids": (lambda file: np.savetxt(file, np.c_[NUMBERS, POINTS]), NUMBERS),
    "pandas": (FRAME.to_csv, COUNTED),
    "no index": (lambda file: FRAME.to_csv(file, index=False), COUNTED),
    "no ids": (lambda file: NAMED.to_csv(file, index=False), COUNTED),
    "index": (FRAME.set_axis(NAMES).to_csv, NAMES),
    "named index": (lambda file: FRAME.set_axis(NUMBERS).to_csv(file, index_label="id"), NUMBERS),
    "any name": (lambda file: FRAME.set_axis(NAMES).to_csv(file, index_label="picture"), NAMES),
    "no header": (lambda file: FRAME.set_axis(NAMES).to_csv(file, header=False), NAMES),
    "row numbers": (NAMED.set_axis(NAMES).reset_index(names="picture").to_csv, NAMES),
    "id last": (
        lambda file: NAMED.assign(note="x", docId=NUMBERS).to_csv(file, sep=";", decimal=","),
        NUMBERS,
    ),
    "classes beside them": (NAMED.assign(label=CLASSES).to_csv, COUNTED),
    "parquet": (NAMED.assign(id=NAMES).to_parquet, NAMES),
    "vectors": (pd.DataFrame({"id": NUMBERS, "embedding": list(POINTS)}).to_parquet, NUMBERS),
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    assert main([*map(str, arguments), "-o", "out.csv"]) == 0
    return pd.read_csv("out.csv", index_col="node")


@pytest.mark.parametrize("way", WAYS_OF_SAVING)
def test_every_way_of_saving_gives_the_same_features(way):
    write, ids = WAYS_OF_SAVING[way]
    with open("features", "wb") as file:
        write(file)
    (rows, found), _ = load_features(Source("features"))
    np.testing.assert_array_equal(rows.toarray() if way == "sparse" else rows, POINTS)
    assert list(found) == ids


def test_a_first_column_of_whole_numbers_may_be_ids_or_a_feature(tmp_path):
    source = Source(save(tmp_path, "age,height / 30,1.5 / 20,1.8"))
    with pytest.raises(ValueError, match="id_column='age' for ids, or id_column=False"):
        load_features(source)
    assert load_features(source, "age")[0].node_ids == [30, 20]
    assert load_features(source, False)[0].rows.shape == (2, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a,b / x,1,2 / y,,3", "line 3 has no finite number in the column 'a'"),
        ("id,a / x,1 / y,2 / x,3", "line 4 has the id 'x' a second time"),
        ("id,a / x,1 / ,2", "line 3 has no id"),
        ("id,a / x,1 / y,2 / Total,3", "line 4 looks like a row of totals"),
        ("id,note / x,y", "no column of numbers"),
    ],
)
def test_bad_features_are_reported_by_line(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        load_features(Source(save(tmp_path, text)))


def test_features_follow_the_order_of_a_graph():
    source = Source(SAMPLES / "linqs.content")
    rows, ids = load_features(source)[0]
    np.testing.assert_array_equal(load_features(source, node_ids=ids[::-1])[0].rows, rows[::-1])
    with pytest.raises(ValueError, match="no features for node 'stranger'"):
        load_features(source, node_ids=[*ids, "stranger"])


def test_classify_and_suggest_from_embeddings():
    np.save("embeddings.npy", POINTS.astype(np.float16))
    table = run("suggest", "--features", "embeddings.npy", "-n", 4)
    table.assign(label=CLASSES[table.index]).to_csv("labels.csv")
    assert (run("classify", "--features", "embeddings.npy", "labels.csv").label == CLASSES).all()


@pytest.mark.parametrize("arguments", [["--use", "kind"], ["all.csv", "--use", "id,kind"]])
def test_labels_in_the_file_of_features_are_no_feature(capsys, arguments):
    kinds = pd.Series(CLASSES[:4], dtype="Int64")
    NAMED.assign(id=NAMES, kind=kinds).to_csv("all.csv", index=False)
    table = run("classify", "--features", "all.csv", *arguments)
    assert (table.index.tolist(), table.label.tolist()) == (NAMES, CLASSES.tolist())
    assert "read 4 features of 60 nodes" in capsys.readouterr().err


def test_a_column_of_an_array_that_is_predicted_is_no_feature():
    np.save("all.npy", POINTS)
    found, _ = load_features(Source("all.npy"), without=[-1])
    np.testing.assert_array_equal(found.rows, POINTS[:, :3])


def test_features_beside_edges_tune_the_weights():
    graph = tg.Graph.from_points(POINTS[:, :1] % 1, 5)
    np.savetxt("edges.txt", graph.edge_index.T, "%d")
    np.save("x.npy", POINTS)
    pd.Series(CLASSES[:20], name="label").to_csv("labels.csv")
    labels = np.where(np.arange(60) < 20, CLASSES, -1)
    expected = tg.label_nodes(tg.read_graph("edges.txt"), labels, features=POINTS)
    table = run("classify", "edges.txt", "labels.csv", "--features", "x.npy", "--device", "cpu")
    np.testing.assert_allclose(table.confidence, expected.probabilities.amax(1), atol=1e-4)


def test_regress_from_the_coordinates_of_stations():
    places = np.random.default_rng(0).random((200, 2))
    frame = pd.DataFrame(places * 1e4 + [5e5, 5e6], columns=["east", "north"]).add_prefix(
        "s", axis=0
    )
    frame.to_csv("stations.csv", index_label="station")
    truth = pd.Series(places.sum(1), frame.index, name="rain")
    truth[:60].to_csv("rain.csv", index_label="station")
    table = run("regress", "--features", "stations.csv", "rain.csv", "--harmonic")
    assert ((table.rain - truth) ** 2).mean() < 0.1 * truth.var()


def test_the_features_are_never_overwritten():
    np.save("x.npy", POINTS)
    before = Path("x.npy").read_bytes()
    assert main(["suggest", "--features", "x.npy", "-o", "x.npy"]) == 1
    assert Path("x.npy").read_bytes() == before
