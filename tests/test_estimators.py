import numpy as np
import pytest
import scipy.sparse
from sklearn import semi_supervised
from sklearn.datasets import load_digits, load_iris, make_moons
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import torchgsp as tg
from torchgsp.estimators import LabelSpreading, LabelSpreadingRegressor


@parametrize_with_checks(
    [
        LabelSpreading(),
        LabelSpreading("knn"),
        LabelSpreading("precomputed"),
        LabelSpreadingRegressor(),
    ]
)
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


def hidden(y, every=10):
    return np.where(np.arange(len(y)) % every == 0, y, -1)


@pytest.mark.parametrize("kernel", ["rbf", lambda a, b: rbf_kernel(a, b, gamma=2)])
@pytest.mark.parametrize("alpha", [0.2, 0.9])
def test_it_equals_scikit_learn_run_to_convergence(kernel, alpha, device):
    x, y = load_iris(return_X_y=True)
    options = {"alpha": alpha, "max_iter": 2000, "tol": 1e-13}
    ours = LabelSpreading(kernel, **options, device=device).fit(x, hidden(y))
    theirs = semi_supervised.LabelSpreading(kernel, **options).fit(x, hidden(y))
    np.testing.assert_allclose(ours.label_distributions_, theirs.label_distributions_, atol=1e-6)
    np.testing.assert_array_equal(ours.transduction_, theirs.transduction_)
    np.testing.assert_array_equal(ours.classes_, theirs.classes_)
    np.testing.assert_allclose(
        ours.predict_proba(x + 0.1), theirs.predict_proba(x + 0.1), atol=1e-6
    )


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


def test_sparse_points_give_nearly_the_result_of_dense_ones():
    x, y = make_moons(300, noise=0.05, random_state=0)
    dense, sparse = (
        LabelSpreading("knn", alpha=0.9).fit(points, hidden(y))
        for points in (x, scipy.sparse.csr_array(x))
    )
    assert (dense.transduction_ == y).all()
    assert (sparse.transduction_ == y).all()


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
        (LabelSpreading("precomputed"), [[0], [1]], [0, 1], "square matrix"),
        (LabelSpreading(), np.zeros((10_001, 1)), np.zeros(10_001, int), "use kernel='knn'"),
    ],
)
def test_bad_input_is_named(model, x, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(x, y)
