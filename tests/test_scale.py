import pytest
import scipy.sparse.linalg
import torch
from graphs import close, count_calls, iterations, random_graph, variable
from oracles import exact_probabilities

import torchgsp as tg
from torchgsp.engine import Engine, memory
from torchgsp.linalg import linear_solve, multilevel


def harmonic(graph, values, mask):
    """By sparse elimination."""
    weights, free = graph.to_scipy().astype(float), (~mask).numpy(force=True)
    laplacian = scipy.sparse.diags_array(weights.sum(1)) - weights
    result = values.double().numpy(force=True).copy()
    rhs = weights[free][:, ~free] @ result[~free]
    result[free] = scipy.sparse.linalg.spsolve(laplacian[free][:, free].tocsc(), rhs)
    return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_few_known_values_on_a_large_graph_take_few_iterations(monkeypatch, device, dtype):
    graph = tg.Graph.from_points(torch.rand(30_000, 2)).to(device)
    values, mask = torch.randn(30_000, 2, dtype=dtype), torch.zeros(30_000, 2, dtype=torch.bool)
    mask[:5, 0] = mask[3:20, 1] = True
    values, mask = values.to(device), mask.to(device)
    found, count = iterations(lambda: tg.interpolate(graph, values, mask))
    for k in 0, 1:
        close(found[:, k], harmonic(graph, values[:, k], mask[:, k]), 1e-5)
    assert tg.interpolate(graph, values, mask).equal(found)
    monkeypatch.setattr(linear_solve, "MULTILEVEL_ITERATIONS", 10**9)
    assert iterations(lambda: tg.interpolate(graph, values, mask))[1] > 3 * count


def test_the_preconditioner_changes_no_result_or_gradient(monkeypatch, device):
    graph = tg.Graph.from_graphs([random_graph(90, 130, decades=4), random_graph(40, 200)])
    graph, y = graph.to(device), variable(torch.randn(130, 3), device)
    weights, alpha = variable(graph.edge_weight, device), variable([1, 300, 1e5], device)

    def results():
        found = tg.ssl_filter(graph.with_weights(weights), y, alpha, 0.2)
        return found, *torch.autograd.grad(found.sin().sum(), [y, alpha, weights])

    monkeypatch.setattr(linear_solve, "MULTILEVEL_ITERATIONS", 10**9)
    expected = results()
    monkeypatch.setattr(linear_solve, "MULTILEVEL_ITERATIONS", 0)
    calls = count_calls(monkeypatch, multilevel.Preconditioner, "__call__")
    for found, wanted in zip(results(), expected, strict=True):
        close(found, wanted, 1e-6 * float(wanted.detach().abs().max()))
    assert calls


def test_the_preconditioner_runs_on_the_triton_engine(monkeypatch, triton_device):
    monkeypatch.setattr(linear_solve, "MULTILEVEL_ITERATIONS", 0)
    graph, x = tg.generators.path(12).to(triton_device), torch.arange(12.0, device=triton_device)
    close(tg.interpolate(graph, x[:, None].expand(-1, 3), x % 11 == 0)[:, 2], x, 1e-4)


@pytest.fixture
def capacity(monkeypatch):
    return lambda size: monkeypatch.setattr(memory, "capacity", lambda device: size)


def test_blocks_shrink_when_memory_is_short(monkeypatch, capacity):
    x = torch.randn(500, 30).double()

    def results():
        graph = random_graph(500, 2000)
        wavelets = tg.Wavelets(graph, order=20)
        return tg.ssl_filter(graph, x, 9.0), tg.ssl_sweep(graph, x, [1, 9]), wavelets.analysis(x)

    expected, widths, build = results(), [], Engine.empty
    capacity(500_000)
    monkeypatch.setattr(Engine, "empty", lambda *given: widths.append(given[2]) or build(*given))
    for found, wanted in zip(results(), expected, strict=True):
        close(found, wanted, 1e-8)
    assert max(widths) <= 5


def test_many_classes_are_solved_in_blocks(device):
    graph, labels = random_graph(400, 330), torch.full((400,), -1)
    labels[:150] = torch.arange(150)
    sigma = variable(0.25, device)
    found = tg.classify(graph.to(device), labels.to(device), 2.0, sigma)
    exact = exact_probabilities(graph, labels, 2.0, 0.25)
    close(found.probabilities, exact.nan_to_num(1 / 150), 1e-7)
    assert (found.labels.cpu() < 0).equal(exact.isnan().any(1))
    nearby = tg.classify(graph, labels, 2.0, 0.25 + 1e-5).probabilities.square().sum()
    total = found.probabilities.square().sum()
    close(torch.autograd.grad(total, sigma)[0], (nearby - total.cpu()) / 1e-5, 1e-2)


@pytest.mark.parametrize(
    "request_",
    [
        lambda: tg.classify(tg.generators.path(200_000), torch.arange(200_000)),
        lambda: tg.ssl_sweep(tg.generators.path(200_000), torch.ones(200_000), torch.ones(99_999)),
        lambda: tg.Graph.from_edges([[0], [2_000_000_000]]),
        lambda: tg.Graph.from_points(torch.rand(200_000, 2), radius=1.0),
        lambda: tg.Graph.from_points(torch.rand(200_000, 2), k=100_000),
        lambda: tg.generators.erdos_renyi(1_000_000, 0.3),
        lambda: tg.random_walks(tg.generators.path(2), 10**7, 10**5),
    ],
)
def test_an_impossible_request_says_what_it_needs(capacity, request_):
    capacity(24e9)
    with pytest.raises(MemoryError, match=r"needs [\d,.]+ GB, but cpu has 24.0 GB"):
        request_()
