import pytest
import torch
from graphs import check_derivatives, close, iterations, random_graph, star_edges, variable
from oracles import dense_filter

import torchgsp as tg
from torchgsp import generators


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1.1e-5), (torch.float64, 1e-9)])
@pytest.mark.parametrize("alphas", [[0.0], [3.0, 0.0, 900.0, 1e-3, 3.0, 99.0], [1e6, 1e4, 1.0]])
@pytest.mark.parametrize(
    "graph", [generators.path(300), generators.grid(17, 19), tg.Graph.from_edges(star_edges(400))]
)
def test_every_alpha_meets_the_tolerance(device, graph, alphas, dtype, rtol):
    y = torch.rand(graph.num_nodes, 18, dtype=dtype) * torch.logspace(-9, 9, 18)
    y[:, 0], y[:, 1] = 0, graph.degree.sqrt()
    swept = tg.ssl_sweep(graph.to(device), y.to(device), alphas).cpu()
    assert (swept.shape, swept.dtype) == ((*y.shape, len(alphas)), dtype)
    for k, alpha in enumerate(alphas):
        errors = (swept[..., k] - dense_filter(graph, y, alpha)).norm(dim=0)
        assert (errors <= max(rtol, 1e-14 * alpha) * y.double().norm(dim=0)).all()


def test_a_batch_with_another_sigma(device):
    graph = tg.Graph.from_graphs([random_graph(40, 60, seed) for seed in range(3)]).to(device)
    sizes = torch.tensor([1e-9, 1, 1e9]).repeat_interleave(40).double()
    y = torch.randn(120).double() * sizes
    swept = tg.ssl_sweep(graph, y.to(device), [0.3, 50.0], 0.1).cpu()
    for k, alpha in enumerate([0.3, 50.0]):
        close(swept[:, k] / sizes, dense_filter(graph, y / sizes, alpha, 0.1), 1e-8)


def test_it_costs_the_products_of_the_largest_alpha():
    graph, y = generators.grid(30, 30), torch.randn(900, 2).double()
    single = iterations(lambda: tg.ssl_filter(graph, y, 100.0))[1]
    assert iterations(lambda: tg.ssl_sweep(graph, y, torch.logspace(-1, 2, 32)))[1] < 1.1 * single


def test_first_and_second_derivatives(device):
    graph = random_graph(6, 10).to(device)
    values = torch.randn(6, 2), [0.5, 7.0, 2.0], 0.3, graph.edge_weight

    def function(y, alphas, sigma, weights):
        return tg.ssl_sweep(graph.with_weights(weights), y, alphas, sigma, 1e-13)

    check_derivatives(function, [variable(value, device) for value in values])


def test_errors():
    graph, y = generators.path(100), torch.randn(100)
    assert tg.ssl_sweep(generators.path(0), y[:0], [1, 2]).shape == (0, 2)
    with pytest.raises(ValueError, match="alphas must be a vector"):
        tg.ssl_sweep(graph, y, 3.0)
    with pytest.raises(ValueError, match=r"alphas\[1\] is -2"):
        tg.ssl_sweep(graph, y, [1, -2])
    with pytest.raises(tg.ConvergenceError, match="after 5 iterations"):
        tg.ssl_sweep(graph, y, [1, 99], max_iter=5)
