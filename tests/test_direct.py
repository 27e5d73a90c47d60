import numpy as np
import pytest
import torch
from graphs import check_derivatives, close, count_calls, random_graph, variable
from oracles import dense_filter

import torchgsp as tg
from torchgsp.linalg import implicit


@pytest.fixture
def iterative_solves(monkeypatch):
    return count_calls(monkeypatch, implicit, "solve_columns")


def batch(sizes, seed=0, decades=1):
    members = [random_graph(n, 2 * n, seed + k, decades) for k, n in enumerate(sizes)]
    return tg.Graph.from_graphs(members)


@pytest.mark.parametrize("seed", range(12))
def test_a_batch_is_solved_without_iterations(seed, iterative_solves):
    rng = np.random.default_rng(seed)
    graph = batch([*rng.integers(5, 40, 6), 1], seed, decades=seed % 5)
    alpha, sigma = [0.0, 0.3, 9.0, 1e4][seed % 4], [0.5, 0.0, 1.0][seed % 3]
    x = torch.randn(graph.num_nodes, [1, 3, 16, 17, 40][seed % 5]).double()
    expected = dense_filter(graph, x, alpha, sigma)
    close(tg.ssl_filter(graph, x, alpha, sigma), expected, 1e-9)
    close(tg.ssl_filter(graph, x.float(), alpha, sigma), expected, 1e-6 * abs(expected).max())
    assert not iterative_solves


@pytest.mark.parametrize("alpha", [0.01, 3.0, 100.0])
def test_its_derivatives(alpha, iterative_solves):
    graph = tg.Graph.from_graphs([tg.generators.path(n).to(torch.float64) for n in (2, 3, 2, 2)])
    given = torch.randn(9), graph.edge_weight, alpha
    check_derivatives(
        lambda x, weights, alpha: tg.ssl_filter(graph.with_weights(weights), x, alpha),
        [variable(each, "cpu") for each in given],
    )
    assert not iterative_solves


def test_factors_follow_alpha_and_the_weights():
    graph = batch([6] * 5)
    x = torch.randn(30).double()
    for alpha in 1.0, 2.0, 3.0, 4.0, 5.0, 1.0, 4.0:
        close(tg.ssl_filter(graph, x, alpha), dense_filter(graph, x, alpha), 1e-12)
    graph.edge_weight[:6] = 5.0
    close(tg.ssl_filter(graph, x, 4.0), dense_filter(graph, x, 4.0), 1e-12)


def test_threads_share_a_batch_without_changing_a_bit():
    graph = batch([100] * 30)
    x, threads = torch.randn(3000, 2), torch.get_num_threads()
    try:
        results = [torch.set_num_threads(k) or tg.ssl_filter(graph, x, 9.0) for k in (1, 2)]
    finally:
        torch.set_num_threads(threads)
    close(*results, 0)


def test_graphs_whose_factors_would_fill_in_are_iterated(iterative_solves):
    tg.ssl_filter(batch([1000] * 4), torch.randn(4000), 9.0)
    assert len(iterative_solves) == 1


def test_limits_that_cannot_be_met_still_raise():
    graph, x = batch([20] * 4), torch.randn(80).double()
    for options in {"max_iter": 1}, {"rtol": 1e-18}:
        with pytest.raises(tg.ConvergenceError):
            tg.ssl_filter(graph, x, 9.0, **options)
