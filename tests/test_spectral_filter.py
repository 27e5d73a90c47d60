import re

import numpy as np
import pytest
import torch
from graphs import (
    LargestTensor,
    check_derivatives,
    close,
    path_edges,
    random_graph,
    star_edges,
    variable,
)
from oracles import dense_filter, dense_laplacian, dense_response

import torchgsp as tg
from torchgsp import engine, generators, responses
from torchgsp.spectral import fitting


@pytest.mark.parametrize("kind", ["combinatorial", "normalized", "random_walk"])
@pytest.mark.parametrize(("dtype", "tol"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_heat_is_the_matrix_exponential(device, kind, dtype, tol):
    graph, x = random_graph(60, 100).to(device), torch.randn(60, 2, 35, dtype=dtype).to(device)
    filtered = tg.spectral_filter(graph, x, responses.heat([0.2, 3.0]), kind, tol=tol)
    assert (filtered.shape, filtered.dtype) == ((60, 2, 35, 2), dtype)
    for k, time in enumerate([0.2, 3.0]):
        expected = (
            torch.matrix_exp(-time * dense_laplacian(graph, kind)) @ x.flatten(1).double().cpu()
        )
        close(filtered[..., k].flatten(1), expected, 20 * tol)


@pytest.mark.parametrize("tol", [1e-1, 1e-2, 1e-3])
@pytest.mark.parametrize(
    "response",
    [lambda lam: (lam - 3).abs().clamp(max=1) ** 2, lambda lam: torch.exp(-400 * (lam - 2) ** 2)],
)
def test_the_order_follows_from_the_tolerance(response, tol):
    graph = generators.grid(9, 11)
    applied = tg.spectral_filter(graph, torch.eye(99).double(), response, tol=tol)
    assert torch.linalg.matrix_norm(applied - dense_response(graph, response), 2) <= 1.01 * tol


@pytest.mark.parametrize("order", [0, 1, 2, 7, 13, 14, 15, 16, 17, 32, 33])
def test_a_polynomial_is_exact_at_its_order_with_its_gradients(device, order):
    graph, x = random_graph(15, 40).to(device), variable(torch.randn(15, 2), device)
    inputs = x, graph.edge_weight.requires_grad_()
    ours = tg.spectral_filter(graph, x, lambda lam: (1 - lam / 9) ** order, order=order)
    theirs = (torch.eye(15) - dense_laplacian(graph) / 9).matrix_power(order) @ x.cpu()
    close(ours, theirs, 1e-9)
    gradients = (
        torch.autograd.grad(f.sin().sum(), inputs, materialize_grads=True) for f in (ours, theirs)
    )
    for actual, expected in zip(*gradients, strict=True):
        close(actual, expected, 1e-7)


def test_ssl_filter_is_the_wiener_filter_of_girault(device):
    graph, y, alpha = random_graph(50, 120).to(device), torch.randn(50, 2).double().to(device), 10.0
    direct = tg.ssl_filter(graph, y, alpha)
    close(tg.spectral_filter(graph, y, responses.ssl(alpha), "normalized", tol=1e-11), direct, 1e-8)
    basis = tg.fourier_basis(graph, laplacian="normalized")
    gains = 1 / (1 + alpha * basis.frequencies**2)
    close(basis.inverse(gains[:, None] * basis.transform(y)), direct, 1e-8)
    denoised = tg.wiener_denoise(
        graph, y, lambda lam: 1 / lam, alpha, laplacian="normalized", tol=1e-11
    )
    close(denoised, direct, 1e-8)
    walked = tg.spectral_filter(graph, y, responses.ssl(alpha), "random_walk", tol=1e-11)
    close(walked, dense_filter(graph, y, alpha, sigma=1), 1e-8)


def test_the_wiener_denoiser_reaches_the_least_error():
    graph, variance = generators.grid(12, 12), 0.5

    def power(lam):
        return 5 * torch.exp(-2 * lam)

    clean = dense_response(graph, lambda lam: power(lam).sqrt()) @ torch.randn(144, 2000).double()
    noisy = clean + variance**0.5 * torch.randn_like(clean)
    least = dense_response(graph, lambda lam: 1 / (1 / power(lam) + 1 / variance)).trace() / 144
    close((tg.wiener_denoise(graph, noisy, power, variance) - clean).square().mean(), least, 2e-3)
    with pytest.raises(ValueError, match=r"power returned -.*must not be negative"):
        tg.wiener_denoise(graph, noisy, lambda lam: 1 - lam, variance)


def test_jackson_damping_removes_the_overshoot():
    graph, band = generators.path(300), responses.rectangular(high=1.0)

    def gains(**options):
        applied = tg.spectral_filter(graph, torch.eye(300).double(), band, order=80, **options)
        return torch.linalg.eigvalsh(applied)

    assert gains().max() > 1.05
    damped = gains(jackson=True)
    assert -1e-12 < damped.min() < 1e-3
    assert 1 - 1e-3 < damped.max() < 1 + 1e-12
    with pytest.raises(tg.ConvergenceError, match=r"degree 8192 .*give an order, with jackson"):
        tg.spectral_filter(graph, torch.ones(300), band)


@pytest.mark.parametrize("order", [None, 4])
@pytest.mark.parametrize("relative", [False, True])
def test_graphs_of_a_batch_get_what_they_would_alone(device, order, relative):
    graphs = [generators.path(2), random_graph(20, 70), tg.Graph(torch.zeros(3, 3))]
    x, bank = torch.randn(25, 3).double().to(device), [responses.heat(0.7), torch.cos]
    options = {"order": order, "relative": relative}
    alone = [
        tg.spectral_filter(graph.to(device), part, bank, **options)
        for graph, part in zip(graphs, x.split([2, 20, 3]), strict=True)
    ]
    batch = tg.Graph.from_graphs(graphs).to(device)
    close(tg.spectral_filter(batch, x, bank, **options), torch.cat(alone), 1e-10)


@pytest.mark.parametrize("n", [0, 1, 5])
@pytest.mark.parametrize("kind", ["combinatorial", "normalized"])
def test_without_edges_the_gain_is_the_response_at_zero(device, n, kind):
    graph, x = tg.Graph(torch.zeros(n, n, device=device)), variable(torch.randn(n, 2), device)
    filtered = tg.spectral_filter(graph, x, lambda lam: 3 * torch.exp(-lam), kind)
    close(filtered, 3 * x, 1e-12)
    close(torch.autograd.grad(filtered.sum(), x)[0], torch.full((n, 2), 3.0), 1e-12)
    wavelets = tg.Wavelets(graph, laplacian=kind)
    close(wavelets.analysis(x), x[..., None].cpu() * torch.eye(5)[0] * (1 + 2 / 27**0.5), 1e-12)
    close(wavelets.inverse(wavelets.analysis(x)), x, 1e-10)


@pytest.mark.parametrize(
    ("kind", "order", "batched"),
    [
        ("combinatorial", None, True),
        ("combinatorial", 10, False),
        ("normalized", None, False),
        ("normalized", 10, True),
        ("random_walk", 10, False),
    ],
)
def test_first_and_second_derivatives(device, kind, order, batched):
    parts = [random_graph(5, 9, seed=1), random_graph(4, 8, seed=4)]
    graph = (tg.Graph.from_graphs(parts) if batched else parts[0]).to(device)
    values = torch.randn(graph.num_nodes), [0.4, 2.0], graph.edge_weight

    def function(x, times, weights):
        return tg.spectral_filter(
            graph.with_weights(weights), x, responses.heat(times), kind, order
        )

    check_derivatives(function, [variable(value, device) for value in values])


def test_a_network_can_be_the_response_also_under_autocast(device):
    network = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
    graph, x = random_graph(30, 60, dtype=torch.float32).to(device), torch.randn(30, 2).to(device)
    inputs = [graph.edge_weight.requires_grad_(), *network.to(device).parameters()]

    def run(autocast):
        with torch.autocast(device.type, enabled=autocast):
            filtered = tg.spectral_filter(graph, x, lambda lam: network(lam[:, None]))
        return [filtered, *torch.autograd.grad(filtered.square().sum(), inputs)]

    plain = run(False)
    assert all(value.any() for value in plain)
    assert all(map(torch.equal, plain, run(True)))


def test_a_bank_costs_order_products_each_way(monkeypatch):
    wavelets = tg.Wavelets(random_graph(30, 60), n_scales=6, order=37)
    coefficients = wavelets.analysis(torch.randn(30, 4))
    owner, products = engine.engine_type(torch.device("cpu")), []

    def recur(self, operator, terms, scalars, *arguments, run=owner.recur):
        products.append(int(scalars[:, 0].count_nonzero()))
        run(self, operator, terms, scalars, *arguments)

    monkeypatch.setattr(owner, "recur", recur)
    wavelets.analysis(torch.randn(30, 4))
    assert sum(products) == 37
    wavelets.adjoint(coefficients)
    assert sum(products) == 74


def steep_path():
    return tg.Graph.from_edges(path_edges(3), [1e10, 1.0])


@pytest.mark.parametrize(
    ("graph", "response"),
    [
        (lambda: generators.grid(20, 20), responses.rectangular(high=1e-6)),
        (lambda: generators.grid(3, 3), responses.rectangular(2.3, 2.3 + 1e-12)),
        (lambda: generators.grid(3, 3), responses.exponential_window(2.3, 2.3 + 1e-9, width=1e-9)),
        (lambda: generators.grid(3, 3), lambda lam: 1 - torch.exp(-1e12 * (lam - 3) ** 2)),
        (lambda: generators.grid(3, 3), lambda lam: (lam - 2.3456).abs() < 1e-5),
        (lambda: tg.Graph.from_graphs([generators.path(2), steep_path()]), responses.heat(1e3)),
        (steep_path, lambda lam: 1e3 * lam * torch.exp(-1e3 * lam)),
    ],
)
def test_a_feature_between_the_samples_is_not_missed(monkeypatch, graph, response):
    monkeypatch.setattr(fitting, "_HIGHER_ORDERS", (16383,))
    with pytest.raises(tg.ConvergenceError, match=r"; apply it exactly, with b = fourier_basis"):
        tg.spectral_filter(graph(), torch.ones(graph().num_nodes), response)


def test_wavelets_and_the_denoiser_do_not_miss_a_narrow_feature(monkeypatch):
    monkeypatch.setattr(fitting, "_HIGHER_ORDERS", (16383,))
    with pytest.raises(tg.ConvergenceError, match="smaller scales"):
        tg.Wavelets(steep_path(), scales=[1e3]).analysis(torch.ones(3))
    with pytest.raises(tg.ConvergenceError):
        tg.wiener_denoise(steep_path(), torch.ones(3), responses.heat(1e3), 0.1)


@pytest.mark.parametrize(
    "response", [lambda lam: 0 * lam, lambda lam: lam.sin() / lam, responses.rectangular(9, 10)]
)
def test_zeros_and_removable_singularities_are_accepted(response):
    graph, x = generators.cycle(4), torch.tensor([1.0, -1, 1, -1])
    close(tg.spectral_filter(graph, x, response), response(torch.tensor([4.0])) * x, 1e-5)


def test_the_remedies_for_a_steep_response_work():
    graph, x = tg.Graph.from_edges(path_edges(4), [1e4, 1e-3, 1.0]), torch.tensor([1.0, 0, 0, 2])
    heat, basis = responses.heat(1000), tg.fourier_basis(graph)
    with pytest.raises(tg.ConvergenceError) as failure:
        tg.spectral_filter(graph, x, heat)
    order, tol = (
        re.search(rf"{name}=([\d.e-]+)", str(failure.value))[1] for name in ("order", "tol")
    )
    exact = dense_response(graph, heat) @ x.double()
    close(tg.spectral_filter(graph, x, heat, order=int(order)), exact, 2e-5)
    close(tg.spectral_filter(graph, x, heat, tol=float(tol)), exact, 2 * float(tol))
    close(basis.inverse(heat(basis.eigenvalues) * basis.transform(x)), exact, 1e-6)


@pytest.mark.parametrize(
    ("edges", "heavy", "kind", "time"),
    [
        (star_edges(20_000), 1, "combinatorial", 0.5),
        (star_edges(20_000), 1, "random_walk", 1),
        (path_edges(50), 1e6, "combinatorial", 1),
    ],
)
def test_float32_keeps_the_tolerance_beside_hubs_and_heavy_edges(device, edges, heavy, kind, time):
    graph = tg.Graph.from_edges(edges).to(device)
    graph.edge_weight[0], ones = heavy, torch.ones(graph.num_nodes, device=device)
    filtered = tg.spectral_filter(graph, ones, responses.heat(time), kind)
    assert filtered.dtype == torch.float32
    close(filtered, ones, 1e-5)
    steep = torch.eye(200)[-1]
    close(tg.chebyshev_filter(graph, ones, steep, kind), -ones, 3e-4)


def test_a_kept_filter_is_never_stale(device):
    graph, x = random_graph(20, 50).to(device), torch.randn(20).double().to(device)
    time, numbers = torch.ones((), device=device), [1.0]
    all_forms = [
        responses.heat(time),
        responses.heat(numbers),
        lambda lam: torch.exp(-numbers[0] * lam),
        [lambda lam: torch.exp(-time * lam)],
    ]
    for change in ["", "", "time", "weights", "", "time"]:
        if change == "time":
            time.data *= 2
            numbers[0] *= 2
        elif change == "weights":
            graph.edge_weight.data[::2] *= 3
        exact = torch.matrix_exp(-numbers[0] * dense_laplacian(graph)) @ x.cpu()
        for response in all_forms:
            close(tg.spectral_filter(graph, x, response).flatten(), exact, 1e-4)
    with pytest.raises(ValueError, match=r"x\[0\] is nan"):
        tg.spectral_filter(graph, x * torch.nan, all_forms[2])
    for learned, response in (
        (time, all_forms[0]),
        (time, all_forms[3]),
        (graph.edge_weight, all_forms[1]),
    ):
        learned.requires_grad_()
        with torch.inference_mode():
            tg.spectral_filter(graph, x, response)
        with torch.no_grad():
            tg.spectral_filter(graph, x, response)
        assert torch.autograd.grad(tg.spectral_filter(graph, x, response).norm(), learned)[0].any()


def test_each_of_many_graphs_is_within_the_tolerance():
    count, generator = 3000, torch.Generator().manual_seed(0)
    weights = 10 ** (3 * torch.rand(count, generator=generator).double() - 2)
    nodes = torch.arange(2 * count)
    graph = tg.Graph.from_edges(nodes.view(-1, 2).T, weights, batch=nodes // 2)
    filtered = tg.spectral_filter(graph, 1 - 2.0 * (nodes % 2).double(), lambda lam: (-lam).exp())
    close(filtered[::2], (-2 * weights).exp(), 1.1e-5)


def test_memory_does_not_grow_with_the_order(device):
    graph = generators.cycle(3000).to(device)
    weights, x = graph.edge_weight.requires_grad_(), torch.randn(3000, 4, device=device)

    def measure(order):
        saved = []
        hooks = torch.autograd.graph.saved_tensors_hooks(
            lambda t: saved.append(t) or t, lambda t: t
        )
        with LargestTensor() as largest, hooks:
            filtered = tg.spectral_filter(graph, x, responses.heat(1.0), order=order)
            (gradient,) = torch.autograd.grad(filtered.square().sum(), weights, create_graph=True)
            gradient.square().sum().backward()
        return largest.elements, len(saved)

    assert measure(20) == measure(200)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"response": lambda lam: (lam - 1).sqrt()}, ValueError, "returned nan at the eigenvalue"),
        ({"response": lambda lam: lam[1:]}, ValueError, r"response returned shape \(2047,\)"),
        ({"response": lambda lam: lam.sum()}, ValueError, r"response returned shape \(\)"),
        ({"response": lambda lam: torch.stack([lam, lam])}, ValueError, r"shape \(2, 2048\)"),
        ({"response": lambda lam: None}, TypeError, "the response's result must hold numbers"),
        ({"response": "heat"}, TypeError, "response must be a function"),
        ({"response": []}, ValueError, "at least one"),
        ({"response": responses.wave(1, 5)}, ValueError, "wave is unstable"),
        ({"x": [0, np.inf, 0]}, ValueError, r"x\[1\] is inf"),
        ({"laplacian": "sym"}, ValueError, "laplacian must be one of"),
        ({"order": -1}, ValueError, "order must be an integer"),
        ({"order": 10**9}, ValueError, "at most"),
        ({"jackson": True}, ValueError, "jackson needs an order"),
        ({"lmax": [3, 4]}, ValueError, "lmax must have shape"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    good = {"x": torch.ones(3), "response": torch.exp}
    with pytest.raises(error, match=message):
        tg.spectral_filter(generators.path(3), **good | change)
