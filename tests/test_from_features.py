import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from graphs import close
from sklearn.datasets import load_digits, load_wine, make_moons

import torchgsp as tg
from torchgsp.graph import coordinates
from torchgsp.graph.features import FeatureSpace

WINE, CULTIVARS = load_wine(return_X_y=True)


def accuracy(graph, classes, every=15):
    labels = np.where(np.arange(len(classes)) % every == 0, classes, -1)
    return (tg.classify(graph, labels, balance=1).labels.cpu().numpy() == classes).mean()


def matrix(features):
    return tg.Graph.from_features(features).adjacency().to_dense().cpu().double()


def test_it_beats_plain_neighbours_on_features_in_different_units(device):
    assert accuracy(tg.Graph.from_features(torch.tensor(WINE).to(device)), CULTIVARS) > 0.92
    assert accuracy(tg.Graph.from_points(WINE), CULTIVARS) < 0.75


@pytest.mark.parametrize("name", ["points_dna", "points_vehicle"])
def test_it_beats_plain_neighbours_on_public_sets(dataset, name):
    x, y = (dataset(name)[key] for key in "xy")
    assert accuracy(tg.Graph.from_features(x), y, 29) > accuracy(tg.Graph.from_points(x), y, 29)


def test_units_constants_and_repeats_change_nothing():
    rescaled = (WINE + 1e6) * np.logspace(-150, 150, 13)
    padded = np.c_[WINE, np.full(len(WINE), 7), np.tile(WINE[:, :1], 30), 3 - 2 * WINE[:, 1]]
    for features in rescaled, padded:
        close(matrix(features), matrix(WINE), 1e-3)


def test_a_wild_value_does_not_mute_its_feature():
    features = np.random.default_rng(0).normal(size=(300, 5))
    classes = np.arange(300) // 150
    features[:, 0] += 7 * classes
    features[1, 0] = -1e9
    assert accuracy(tg.Graph.from_features(features), classes) > 0.97


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8])
def test_narrow_types(device, dtype):
    digits = torch.tensor(load_digits().data[:200]).float().to(device)
    with torch.autocast(device.type):
        assert matrix(digits.to(dtype)).equal(matrix(digits))


def test_sparse_rows_give_the_graph_of_dense_ones(monkeypatch):
    monkeypatch.setattr(coordinates, "_FEW_ELEMENTS", 0)
    words = (scipy.sparse.random_array((150, 400), density=0.03, rng=0) > 0).astype(float).tocsr()
    dense = matrix(words.toarray())
    for rows in words, torch.tensor(words.toarray()).to_sparse():
        assert (matrix(rows) - dense).norm() < 0.01 * dense.norm()
    for fitted, new in (words, words[:9].toarray()), (words.toarray(), words[:9]):
        assert FeatureSpace(fitted).ties(new)[0][:, 0].tolist() == list(range(9))


def test_a_million_sparse_columns_stay_sparse():
    topics, random = np.arange(200) % 2, np.random.default_rng(0)
    columns = (random.integers(60, size=(200, 15)) + 30 * topics[:, None]) * 10_000
    entries = np.ones(columns.size), (np.arange(200).repeat(15), columns.ravel())
    words = scipy.sparse.coo_array(entries, (200, 1_000_000))
    parts = np.stack(words.coords), words.data, words.shape
    for rows in words, torch.sparse_coo_tensor(*parts, check_invariants=True):
        assert accuracy(tg.Graph.from_features(rows), topics) > 0.95


@pytest.mark.parametrize("jitter", [0, 1e-7])
@pytest.mark.parametrize("width", [2, 9])
def test_copies_do_not_cut_the_graph_apart(width, jitter):
    points, classes = (a.repeat(25, 0) for a in make_moons(200, noise=0.05, random_state=0))
    random = np.random.default_rng(0)
    points = np.tanh(points @ random.normal(size=(2, width)) / 3) if width > 2 else points
    points += jitter * random.normal(size=points.shape)
    assert accuracy(tg.Graph.from_features(points), classes, 250) > 0.97


def test_coordinates_keep_their_proportions():
    points = torch.rand(300, 2, dtype=torch.float64) * torch.tensor([5, 1]) + 40
    assert tg.Graph.from_features(points).edge_index.equal(
        tg.Graph.from_points(points, 20).edge_index
    )


@pytest.mark.parametrize("size", [0, 1, 2, 3, 7])
@pytest.mark.parametrize("width", [1, 5, 300])
def test_few_rows_and_equal_rows(device, size, width):
    for features in torch.randn(size, width), torch.ones(size, width):
        weights = matrix(features.to(device))
        assert (weights > 0).equal(~torch.eye(size, dtype=torch.bool))
        assert weights.isfinite().all()


def test_nan_is_named():
    with pytest.raises(ValueError, match=r"features\[2, 1\] is nan"):
        tg.Graph.from_features([[0, 1], [2, 3], [4, np.nan]])


def test_a_data_frame_of_mixed_columns():
    frame = pd.DataFrame({"size": WINE[:, 0], "old": WINE[:, 1] > 2, "count": WINE[:, 4]})
    frame = frame.astype({"count": "Int64"})
    assert matrix(frame).equal(matrix(frame.to_numpy(float)))
    frame.loc[3, "count"] = pd.NA
    with pytest.raises(ValueError, match=r"features\[3, 2\] is nan"):
        matrix(frame)
    with pytest.raises(TypeError, match="column 'name' does not"):
        matrix(frame.assign(name="a"))
