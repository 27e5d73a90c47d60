import cvxpy
import numpy as np
import pytest
import scipy.sparse
import torch
from graphs import check_derivatives, close, random_graph, variable

import torchgsp as tg
from torchgsp.variation import denoising, plateaus, tv_denoise


def objective(graph, x, y, lam, mask):
    upper = scipy.sparse.triu(graph.to_scipy(), 1).tocoo()
    jumps = cvxpy.abs(x[upper.row] - x[upper.col])
    return cvxpy.sum_squares(x[mask] - y[mask]) / 2 + lam * (upper.data @ jumps)


def by_cvxpy(graph, y, lam, mask):
    x = cvxpy.Variable(graph.num_nodes)
    problem = cvxpy.Problem(cvxpy.Minimize(objective(graph, x, y, lam, mask)))
    problem.solve(cvxpy.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    return x.value, problem.value


GRAPHS = {
    "scattered": lambda: random_graph(60, 70),
    "wide weights": lambda: random_graph(60, 200, decades=8),
    "grid": lambda: tg.generators.grid(12, 12).to(torch.float64),
    "hubs": lambda: tg.generators.barabasi_albert(50, 2).to(torch.float64),
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("known", [1.0, 0.3])
def test_the_result_is_the_optimum_that_cvxpy_finds(name, known, device):
    graph, rng, lams = GRAPHS[name](), np.random.default_rng(0), [0.01, 0.3, 3.0]
    size = graph.num_nodes
    # The rounded column is full of ties.
    y = rng.normal(size=(size, 3)) + 3 * (np.arange(size) > size / 2)[:, None]
    y[:, 1], mask = y[:, 1].round(), rng.random(y.shape) < known
    found = tv_denoise(graph.to(device), np.where(mask, y, np.nan), lams, mask).cpu().numpy()
    for x, column, own, lam in zip(found.T, y.T, mask.T, lams, strict=True):
        best, least = by_cvxpy(graph, column, lam, own)
        assert objective(graph, x, column, lam, own).value <= least + 1e-8
        np.testing.assert_allclose(x[own], best[own], atol=1e-4)


def test_unknown_nodes_that_have_a_choice_stay_near_the_mean():
    graph = tg.Graph.from_edges([[0, 1, 2], [1, 2, 3]], num_nodes=5)
    mask = [True, False, False, True, False]
    close(tv_denoise(graph, [0.0, 9, 9, 1, 9], 0.1, mask), [0.1, 0.5, 0.5, 0.9, 0.5], 1e-6)
    close(tv_denoise(graph, [0.0, 9, 9, 1, 9], 0.0, mask), [0, 0.5, 0.5, 1, 0.5], 1e-6)


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_the_extremes_of_lam_keep_the_signal_or_flatten_it(scale):
    graph, y = tg.generators.grid(9, 9), scale * torch.randn(81, 2, 2, dtype=torch.float64)
    close(tv_denoise(graph, y, 0) / scale, y / scale, 1e-14)
    close(tv_denoise(graph, y, 1e9 * scale) / scale, y.mean(0).expand_as(y) / scale, 1e-14)


@pytest.mark.parametrize("mask", [None, torch.arange(12) % 3 > 0])
def test_derivatives(mask, device):
    graph, mask = random_graph(12, 24).to(device), None if mask is None else mask.to(device)
    inputs = [variable(v, device) for v in (torch.randn(12, 2), [0.1, 0.25], graph.edge_weight)]
    check_derivatives(lambda y, lam, w: tv_denoise(graph.with_weights(w), y, lam, mask), inputs)


def test_equal_plateaus_that_do_not_touch_have_their_own_gradients():
    y = variable([1.0, 0.0, 1.0], "cpu")
    tv_denoise(tg.generators.path(3), y, 0.1)[0].backward()
    close(y.grad, [1, 0, 0], 1e-12)


def test_blocks_pauses_and_threads_change_nothing(monkeypatch):
    graph, y = random_graph(200, 500), variable(torch.randn(200, 5), "cpu")

    def result():
        x = tv_denoise(graph, y, 0.2)
        return x, *torch.autograd.grad(x.square().sum(), y)

    expected = result()
    monkeypatch.setattr(plateaus, "_VISITS_A_LAUNCH", 50)
    monkeypatch.setattr(denoising, "_BLOCK_ELEMENTS", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert all(map(torch.equal, result(), expected))


def test_a_batch_gives_each_graph_its_own_result():
    graphs = [random_graph(20, 15, seed) for seed in range(2)]
    y, mask = torch.randn(40, dtype=torch.float64), torch.rand(40) < 0.5
    alone = [
        tv_denoise(g, *own[:1], 0.2, own[1])
        for g, *own in zip(graphs, y.split(20), mask.split(20), strict=True)
    ]
    close(tv_denoise(tg.Graph.from_graphs(graphs), y, 0.2, mask), torch.cat(alone), 1e-6)


@pytest.mark.parametrize("size", [0, 1, 5])
def test_a_graph_without_edges_keeps_its_signal(size):
    y = torch.randn(size, 2)
    close(tv_denoise(tg.Graph(torch.zeros(size, size)), y, 1.0), y, 1e-7)


@pytest.mark.parametrize(
    ("y", "lam", "mask", "message"),
    [
        ([0, np.nan, 1], 1, None, r"y\[1\] is nan"),
        ([0, 1, 1], -1, None, "lam is -1"),
        ([0, 1], 1, None, "one row for each node"),
        ([0, 1, 1], [1, 2], None, "lam must be one number"),
        ([0, 1, 1], 1, [False] * 3, "mask selects no value"),
    ],
)
def test_bad_input_is_named(y, lam, mask, message):
    with pytest.raises(ValueError, match=message):
        tv_denoise(tg.generators.path(3), y, lam, mask)
