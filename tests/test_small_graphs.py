import numpy as np
import pytest
import torch
from graphs import (
    check_derivatives,
    close,
    count_calls,
    grid_edges,
    path_edges,
    random_graph,
    ring_edges,
    star_edges,
    variable,
)
from oracles import dense_filter

import torchgsp as tg
from torchgsp.graph import adjacency_of, spectrum
from torchgsp.linalg import analyse, by_graph, implicit, synthesise
from torchgsp.linalg.chebyshev import Recurrence


@pytest.fixture
def iterative_solves(monkeypatch):
    return count_calls(monkeypatch, implicit, "solve_columns")


def batch(sizes, seed=0, decades=1):
    members = [random_graph(n, 2 * n, seed + k, decades) for k, n in enumerate(sizes)]
    return tg.Graph.from_graphs(members)


@pytest.mark.parametrize("seed", range(8))
def test_a_batch_is_solved_without_iterations(seed, iterative_solves):
    rng = np.random.default_rng(seed)
    graph = batch([*rng.integers(5, 40, 6), 1], seed, decades=seed % 5)
    alpha, sigma = [0.0, 0.3, 9.0, 1e4][seed % 4], [0.5, 0.0, 1.0][seed % 3]
    x = torch.randn(graph.num_nodes, [1, 3, 16, 17, 40][seed % 5]).double()
    expected = dense_filter(graph, x, alpha, sigma)
    close(tg.ssl_filter(graph, x, alpha, sigma), expected, 1e-9)
    close(tg.ssl_filter(graph, x.float(), alpha, sigma), expected, 1e-6 * abs(expected).max())
    assert not iterative_solves


@pytest.mark.parametrize("alpha", [3.0, 100.0])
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
    x, threads = torch.randn(3000, 3), torch.get_num_threads()
    layer, results = tg.nn.ChebyshevFilter(30, 2), []
    try:
        for count in 1, 2:
            torch.set_num_threads(count)
            y = layer(tg.ssl_filter(graph, x, 9.0), graph)
            moments = torch.autograd.grad(y, layer.coefficients, y)[0]
            results.append(torch.cat([y.flatten(), moments.flatten()]))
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


@pytest.mark.parametrize("seed", range(10))
def test_a_bank_runs_graph_by_graph_with_the_general_result(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    graph = batch([*rng.integers(5, 60, 5), 1, 1], seed)
    columns, terms, filters = [3, 4, 5, 16, 35][seed % 5], [1, 2, 3, 12][seed % 4], 1 + seed % 3
    matrix = spectrum.on_unit_interval(adjacency_of(graph), "normalized", 2)[0]
    dtype = torch.float64 if seed % 3 else torch.float32
    gains = torch.randn(7 if seed % 2 else 1, terms, filters).double().requires_grad_()
    x = torch.randn(graph.num_nodes, columns, dtype=dtype, requires_grad=True)
    g = torch.randn(*x.shape, filters, dtype=dtype, requires_grad=True)

    def results():
        analysis, synthesis = analyse(matrix, gains, x), synthesise(matrix, gains, g)
        total = analysis.sin().sum() + synthesis.sin().sum()
        return analysis, synthesis, *torch.autograd.grad(total, [gains, x, g])

    monkeypatch.setattr(by_graph, "_WORK_A_RUN", 1e9 if seed % 4 else 1e3)
    general = count_calls(monkeypatch, Recurrence, "__init__")
    found = results()
    assert not general
    monkeypatch.setattr(by_graph, "_MOST_KEPT", 0)
    for first, second in zip(found, results(), strict=True):
        close(first, second, 1000 * torch.finfo(dtype).eps * float(second.detach().abs().max()))
    assert general


def test_a_batch_whose_graphs_are_interleaved_gives_the_same_result():
    graph, x = batch([8] * 5), torch.randn(40).double()
    order = torch.arange(40).view(5, 8).T.flatten()
    edges = order.argsort()[graph.edge_index]
    mixed = tg.Graph.from_edges(edges, graph.edge_weight, batch=graph.batch[order])
    close(tg.ssl_filter(mixed, x[order], 2.0), tg.ssl_filter(graph, x, 2.0)[order], 1e-9)


@pytest.mark.parametrize("kind", ["combinatorial", "normalized"])
@pytest.mark.parametrize("seed", range(3))
def test_each_largest_eigenvalue_is_that_of_the_dense_matrix(kind, seed):
    shapes = [path_edges(2), path_edges(150), ring_edges(64), star_edges(30), grid_edges(9)]
    members = [tg.Graph.from_edges(edges).to(torch.float64) for edges in shapes]
    members += [random_graph(n, 2 * n, seed, 4 * seed) for n in (1, 3, 10, 40, 200)]
    adjacency = adjacency_of(tg.Graph.from_graphs(members))
    dense = (member.laplacian(kind).to_dense() for member in members)
    exact = torch.stack([torch.linalg.eigvalsh(matrix)[-1] for matrix in dense])
    found = by_graph.largest_by_graph(adjacency.laplacian(kind), (1 + seed) * exact, 2.0)
    torch.testing.assert_close(found, exact, rtol=1e-9, atol=1e-15)
