import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn import semi_supervised
from sklearn.datasets import load_digits, load_iris, load_wine, make_moons
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import torchgsp as tg
from torchgsp.estimators import (
    LabelPropagation,
    LabelSpreading,
    LabelSpreadingRegressor,
    classifier,
)


@parametrize_with_checks(
    [
        LabelSpreading(),
        LabelSpreading("features"),
        LabelPropagation("knn"),
        LabelSpreading("precomputed"),
        LabelSpreadingRegressor(),
    ]
)
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


def hidden(y, every=10):
    return np.where(np.arange(len(y)) % every == 0, y, -1)


def eight_largest(train, other):
    weights = rbf_kernel(train, other, gamma=2)
    return weights * (weights >= np.sort(weights, 0)[-8])


def sparse_eight_largest(train, other):
    return scipy.sparse.csr_array(eight_largest(train, other))


@pytest.mark.parametrize(
    "kernel", ["rbf", lambda a, b: rbf_kernel(a, b, gamma=2), eight_largest, sparse_eight_largest]
)
@pytest.mark.parametrize("alpha", [0.2, 0.9, None])
def test_it_equals_scikit_learn_run_to_convergence(kernel, alpha, device):
    x, y = load_iris(return_X_y=True)
    options = {"max_iter": 10_000, "tol": 1e-11} | ({"alpha": alpha} if alpha else {"gamma": 5})
    name = "LabelSpreading" if alpha else "LabelPropagation"
    ours = globals()[name](kernel, **options, device=device).fit(x, hidden(y))
    theirs = getattr(semi_supervised, name)(kernel, **options).fit(x, hidden(y))
    is_reached = theirs.label_distributions_.any(1)
    distributions = ours.label_distributions_ * is_reached[:, None]
    np.testing.assert_allclose(distributions, theirs.label_distributions_, atol=1e-6)
    np.testing.assert_array_equal(
        ours.transduction_, np.where(is_reached, theirs.transduction_, -1)
    )
    np.testing.assert_array_equal(ours.classes_, theirs.classes_)
    new = x[::4] + 0.1
    np.testing.assert_allclose(ours.predict_proba(new), theirs.predict_proba(new), atol=1e-6)


@pytest.mark.parametrize("alpha", [0.01, 0.2, 0.8, None])
@pytest.mark.parametrize("seed", range(3))
def test_the_matrix_and_the_graph_agree(monkeypatch, alpha, seed):
    random = np.random.default_rng(seed)
    x = (
        random.normal(size=(150, 2)) * [(3, 3), (20, 1), (1, 1)][seed]
        + 40 * (np.arange(150) < 9)[:, None]
    )
    y = np.where(np.arange(150) > 140, random.integers(3, size=150), -1)
    options = {"kernel": "knn", "n_neighbors": 5, "tol": 1e-9}
    model = (
        LabelSpreading(alpha=alpha, sigma=seed / 2, **options)
        if alpha
        else LabelPropagation(**options)
    )
    on_matrix = model.fit(x, y).label_distributions_, model.transduction_
    monkeypatch.setattr(classifier, "_FEW_POINTS", 0)
    np.testing.assert_allclose(model.fit(x, y).label_distributions_, on_matrix[0], atol=1e-6)
    np.testing.assert_array_equal(model.transduction_, on_matrix[1])
    assert (model.transduction_[:9] == -1).all()


@pytest.mark.parametrize("kernel", ["knn", "rbf"])
def test_scores_too_small_for_floating_point(kernel):
    x, y = np.arange(300.0)[:, None] * 3, np.r_[0, 1, 1, np.full(297, -1)]
    assert (
        LabelSpreading(kernel, n_neighbors=2, alpha=0.01).fit(x, y).transduction_[1:] == 1
    ).all()


def test_propagation_holds_its_labels_and_crosses_light_edges():
    x, y = [[0], [0.1], [0.2], [0.3], [3], [3.1]], [0, 1, 0, 2, -1, -1]
    assert LabelPropagation().fit(x, y).transduction_.tolist() == [0, 1, 0, 2, 2, 2]


@pytest.mark.parametrize("kernel", ["knn", "rbf"])
def test_a_huge_feature_changes_nothing(kernel):
    x = np.random.default_rng(0).normal(size=(120, 8))
    y, far = hidden((x[:, 0] > 0) * 1, 3), np.eye(8)[1] * 1e9
    near, moved = (
        LabelSpreading(kernel, gamma=1).fit(x + o, y).predict_proba(x[:9] / 2 + o) for o in (0, far)
    )
    np.testing.assert_allclose(moved, near, atol=1e-4)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (pd.Series(["a", "-1", "-1", "b"]), ["a", "b"]),
        (pd.Series(["a", None, np.nan, "None"], dtype=object), ["a", "None"]),
        (pd.Series(["a", pd.NA, " -1", "b"], dtype="string"), ["a", "b"]),
        (pd.Series(["a", None, "-1", "b"], dtype="category"), ["a", "b"]),
        (pd.Series([2**60 + 1, None, -1, 2**60], dtype="Int64"), [2**60 + 1, 2**60]),
        (pd.Series([True, None, None, False], dtype="boolean"), [True, False]),
        (["a", -1.0, np.nan, "b"], ["a", "b"]),
        (["a", "", None, "b"], ["a", "b"]),
        ((3, None, "-1", 5), [3, 5]),
        (np.array([b"a", b"-1", b"-1", b"b"]), [b"a", b"b"]),
        (np.array([3, np.nan, -1, 5]), [3, 5]),
        (np.ma.masked_equal([3, 0, 0, 5], 0), [3, 5]),
        (torch.tensor([3, -1, -1, 5], dtype=torch.bfloat16), [3, 5]),
    ],
)
def test_every_way_to_say_unlabelled(y, classes):
    x = [[0], [1], [5], [6]]
    model = LabelSpreading("knn", n_neighbors=1).fit(x, y)
    assert model.transduction_.tolist() == [classes[0]] * 2 + [classes[1]] * 2
    assert model.classes_.tolist() == sorted(classes)
    assert model.score(x, y) == 1


@pytest.mark.parametrize(
    ("model", "kernel"),
    [(LabelSpreading, "features"), (LabelPropagation, "rbf"), (LabelSpreadingRegressor, "knn")],
)
def test_tensors_give_the_result_of_arrays(device, model, kernel):
    x, y = (torch.tensor(a) for a in make_moons(60, noise=0.05, random_state=0))
    expected = model(kernel).fit(x.numpy(), y.numpy()).predict(x.numpy() + 0.01)
    x, y = x.to(device).requires_grad_(), y.to(device)
    fitted = model(kernel).fit(x, y)
    assert fitted.graph_.device == x.device
    np.testing.assert_allclose(fitted.predict((x + 0.01).to_sparse()), expected, atol=1e-9)
    assert fitted.score(x, y, torch.ones_like(y)) > 0.9
    # Nothing may land on the default device, and this one would hold no values.
    with torch.device("meta"):
        found = model(kernel).fit(x.tolist(), y.tolist()).predict((x + 0.01).tolist())
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_new_points_are_placed_in_the_graph_of_features():
    x, y = load_wine(return_X_y=True)
    model = LabelSpreading("features", alpha=0.9).fit(x[::2], hidden(y[::2], 6))
    assert model.graph_.edge_index.equal(tg.Graph.from_features(x[::2]).edge_index)
    assert model.score(x[1::2], y[1::2]) > 0.9
    np.testing.assert_allclose(model.predict_proba(x[1:2]), model.predict_proba(x)[1:2], atol=1e-5)


def test_the_calibrated_mode_is_label_nodes():
    x, y = load_wine(return_X_y=True)
    model = LabelSpreading("features", calibrated=True).fit(x, hidden(y, 4))
    expected = tg.learning.label_nodes(model.graph_, hidden(y, 4))
    np.testing.assert_allclose(model.label_distributions_, expected.probabilities, atol=1e-6)
    np.testing.assert_array_equal(model.suspicion_, expected.suspicion)
    assert (model.accuracy_, model.accuracy_interval_) == (expected.accuracy, expected.interval)
    assert not hasattr(model.set_params(calibrated=False).fit(x, y), "accuracy_")


@pytest.mark.parametrize("priors", [[3, 1], {"b": 1, "a": 3}, pd.Series({"b": 0.25, "a": 0.75})])
def test_priors_set_the_sizes_of_the_classes(priors):
    x, y = np.arange(40.0)[:, None], ["a", *[None] * 38, "b"]
    model = LabelSpreading("knn", alpha=0.99, priors=priors).fit(x, y)
    assert 27 <= (model.transduction_ == "a").sum() <= 32


@pytest.mark.parametrize("dtype", [object, str])
def test_string_classes_and_points_that_no_label_reaches(dtype):
    x, y = [[0], [1], [10], [11], [50], [51]], np.array(["cat", -1, -1, "dog", -1, -1], dtype)
    model = LabelSpreading("knn", n_neighbors=1).fit(x, y)
    assert model.classes_.tolist() == ["cat", "dog"]
    assert model.transduction_.tolist() == ["cat", "cat", "dog", "dog", -1, -1]
    assert model.predict([[2], [9], [60]]).tolist() == ["cat", "dog", -1]
    assert model.predict_proba([[60]]).tolist() == [[0.5, 0.5]]
    assert model.score([[2], [9], [60], [3]], np.array(["cat", "dog", "dog", -1], dtype)) == 2 / 3


def test_a_far_point_follows_the_nearest_one():
    model = LabelSpreading().fit([[0], [0.1], [1], [1.1]], [0, -1, -1, 1])
    assert model.predict([[-500], [500]]).tolist() == [0, 1]


def test_a_precomputed_adjacency_gives_the_result_of_classify():
    graph = tg.generators.sensor(200)
    labels = hidden((graph.positions[:, 0] > 0.5).long().numpy())
    expected = tg.classify(graph, labels, 9.0, 0.5).probabilities
    for matrix in graph.to_scipy(), graph.to_scipy().toarray() + np.eye(200):
        model = LabelSpreading("precomputed", alpha=0.9).fit(matrix, labels)
        np.testing.assert_allclose(model.label_distributions_, expected, atol=2e-3)
        np.testing.assert_allclose(model.predict_proba(np.eye(200)), expected, atol=2e-3)


@pytest.mark.parametrize("width", [2, 30_000])
def test_sparse_points_give_the_result_of_dense_ones(width):
    x, y = make_moons(300, noise=0.05, random_state=0)
    rows = scipy.sparse.csr_array(x)
    rows.resize(300, width)
    dense, sparse = (
        LabelSpreading("knn", alpha=0.9).fit(points, hidden(y)) for points in (x, rows)
    )
    assert (dense.transduction_ == y).all()
    np.testing.assert_allclose(sparse.label_distributions_, dense.label_distributions_, atol=1e-6)
    for new in rows[:5] * 1.1, rows[:5].toarray() * 1.1:
        np.testing.assert_allclose(
            sparse.predict_proba(new), dense.predict_proba(x[:5] * 1.1), atol=1e-6
        )


def test_a_pipeline_in_a_grid_search():
    x, y = make_moons(300, noise=0.07, random_state=0)
    pipeline = make_pipeline(StandardScaler(), LabelSpreading("knn"))
    grid = {"labelspreading__alpha": [0.9, "auto"], "labelspreading__n_neighbors": [8, 200]}
    search = GridSearchCV(pipeline, grid, cv=KFold(3), error_score="raise").fit(x, hidden(y))
    assert search.best_params_["labelspreading__n_neighbors"] == 8
    assert search.best_score_ == 1
    assert search.score(x, y) > 0.98


def test_a_precomputed_adjacency_in_a_grid_search():
    x, y = load_digits(return_X_y=True)
    matrix = tg.Graph.from_points(x).to_scipy()
    search = GridSearchCV(LabelSpreading("precomputed"), {"alpha": [0.5, 0.9]}, cv=KFold(3))
    assert search.fit(matrix, hidden(y)).best_score_ > 0.85


def test_the_regressor_fills_in_and_predicts(device):
    x = np.random.default_rng(0).random((600, 2))
    truth = np.stack([np.sin(3 * x[:, 0]), x[:, 1] - 1], 1)
    y = np.where(np.random.default_rng(1).random(truth.shape) < 0.2, truth, np.nan)
    model = LabelSpreadingRegressor(device=device).fit(x[:500], y[:500])
    expected = tg.regress(tg.Graph.from_points(x[:500], 7), y[:500], ~np.isnan(y[:500]))
    np.testing.assert_allclose(model.transduction_, expected, atol=1e-7)
    assert model.score(x[500:], truth[500:]) > 0.95
    pipeline = make_pipeline(StandardScaler(), LabelSpreadingRegressor())
    search = GridSearchCV(pipeline, {"labelspreadingregressor__n_neighbors": [1, 8]}, cv=3)
    assert search.fit(x, y[:, 0]).best_params_ == {"labelspreadingregressor__n_neighbors": 8}


@pytest.mark.parametrize(
    ("model", "x", "y", "message"),
    [
        (LabelSpreading(alpha=9), [[0], [1]], [0, 1], "alpha must lie"),
        (LabelSpreading("cosine"), [[0], [1]], [0, 1], "kernel must be one of"),
        (LabelSpreading(), [[0], [1]], [-1, -1], "y has no label"),
        (LabelSpreading(), [[0], [1]], [-1, 1], "-1 means unlabelled"),
        (LabelPropagation(), [[0], [1]], ["-1", "+1"], "-1 means unlabelled"),
        (LabelSpreading(), [[0], [1]], pd.Series([0, "a"]), "both text and numbers"),
        (LabelSpreading(priors={0: 1}), [[0], [1]], [0, 1], "no size for the class 1"),
        (LabelSpreading("precomputed"), [[0], [1]], [0, 1], "square matrix"),
        (LabelSpreading(), np.zeros((10_001, 1)), np.zeros(10_001, int), "use kernel='knn'"),
    ],
)
def test_bad_input_is_named(model, x, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(x, y)
