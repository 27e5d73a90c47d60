import copy
import pickle

import numpy as np
import pygsp
import pytest
import torch
from graphs import check_derivatives, close, random_graph, star_edges, variable

import torchgsp as tg
from torchgsp import generators, responses

BANKS = {
    "abspline": lambda graph: pygsp.filters.Abspline(graph, 5),
    "mexican_hat": lambda graph: pygsp.filters.MexicanHat(graph, 5),
    "meyer": lambda graph: pygsp.filters.Meyer(graph, 5),
    "simple_tight": lambda graph: pygsp.filters.SimpleTight(graph, 5),
    "itersine": lambda graph: pygsp.filters.Itersine(graph, 5),
    "half_cosine": lambda graph: pygsp.filters.HalfCosine(graph, 5),
    "held": pygsp.filters.Held,
    "papadakis": pygsp.filters.Papadakis,
    "regular": pygsp.filters.Regular,
    "simoncelli": pygsp.filters.Simoncelli,
}


@pytest.fixture(scope="module", params=["combinatorial", "normalized"])
def roads(request):
    graph = pygsp.graphs.Minnesota(lap_type=request.param)
    graph.estimate_lmax()
    return graph


@pytest.mark.parametrize("order", [7, 30])
@pytest.mark.parametrize("kernel", BANKS)
def test_banks_equal_pygsp(device, roads, kernel, order):
    ours = tg.Wavelets(tg.Graph(roads).to(device), None, kernel, roads.lap_type, order, roads.lmax)
    theirs, x = BANKS[kernel](roads), np.random.default_rng(0).normal(size=(roads.N, 3))
    coefficients = theirs.filter(x, order=order)
    # PyGSP alone puts this pair's high-pass first.
    channels = [1, 0] if kernel == "regular" else slice(None)
    close(ours.analysis(x), coefficients[..., channels], 1e-8)
    close(ours.adjoint(coefficients[..., channels]), theirs.filter(coefficients, order=order), 1e-8)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (responses.heat([1, 10]), lambda graph: pygsp.filters.Heat(graph, [1, 10])),
        (responses.wave(7, 1.5), lambda graph: pygsp.filters.Wave(graph, 7, 1.5)),
        (responses.rectangular(0.1, 0.4), lambda graph: pygsp.filters.Rectangular(graph, 0.1, 0.4)),
        (responses.exponential_window(high=0.2), pygsp.filters.Expwin),
        (responses.exponential_window(0.3, 0.8, 2), lambda g: pygsp.filters.Expwin(g, 0.3, 0.8, 2)),
    ],
)
def test_responses_equal_pygsp(roads, ours, theirs):
    x = np.random.default_rng(0).normal(size=roads.N)
    options = {"order": 30, "lmax": roads.lmax, "relative": True}
    filtered = tg.spectral_filter(tg.Graph(roads), x, ours, roads.lap_type, **options)
    close(filtered, theirs(roads).filter(x, order=30), 1e-8)


def test_given_scales_equal_pygsp(roads):
    scales, x = np.array([9.0, 2.0, 0.3]), np.random.default_rng(0).normal(size=roads.N)
    ours = tg.Wavelets(
        tg.Graph(roads), None, "abspline", roads.lap_type, 40, roads.lmax, scales=scales
    )
    close(
        ours.analysis(x), pygsp.filters.Abspline(roads, 4, scales=scales).filter(x, order=40), 1e-8
    )


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 5e-5), (torch.float64, 1e-10)])
@pytest.mark.parametrize("kernel", BANKS)
def test_adjoint_inverse_and_frame_bounds(device, kernel, dtype, atol):
    wavelets = tg.Wavelets(random_graph(50, 120).to(device), kernel=kernel)
    x = torch.randn(50, 3, dtype=dtype, device=device)
    coefficients = wavelets.analysis(x)
    other = torch.randn_like(coefficients)
    close((coefficients * other).sum(), (x * wavelets.adjoint(other)).sum(), 4 * atol)
    close(wavelets.inverse(coefficients), x, atol)

    atoms = wavelets.atoms(torch.arange(50, device=device)).cpu()
    close(torch.einsum("nmj,mc->ncj", atoms, x.cpu().double()), coefficients, atol)
    matrix = atoms.permute(0, 2, 1).flatten(0, 1)
    nearest = torch.linalg.lstsq(matrix, other.cpu().double().permute(0, 2, 1).flatten(0, 1))
    close(wavelets.inverse(other), nearest.solution, 4 * atol)
    (lower, upper), squares = wavelets.frame_bounds(), torch.linalg.svdvals(matrix) ** 2
    assert lower.cpu() <= squares.min() <= squares.max() <= upper.cpu()
    energy = wavelets.responses(20_000)[1].square().sum(1)
    close(
        torch.stack([lower, upper]), torch.stack([energy.min(), energy.max()]), 2e-3 * float(upper)
    )


@pytest.mark.parametrize("kernel", list(BANKS)[2:])
@pytest.mark.parametrize("tol", [5e-3, 1e-3])
def test_tight_banks_keep_energy(kernel, tol):
    wavelets, x = tg.Wavelets(generators.sensor(200), kernel=kernel, tol=tol), torch.randn(200, 5)
    gain = 9 / 8 if kernel == "half_cosine" else 1
    close(wavelets.analysis(x).square().sum((0, 2)) / x.square().sum(0), [gain] * 5, tol)
    close(torch.stack(wavelets.frame_bounds()), [gain] * 2, 4 * tol)


def test_the_default_order_meets_its_tolerance():
    roads = pygsp.graphs.Minnesota()
    roads.estimate_lmax()
    wavelets = tg.Wavelets(tg.Graph(roads))
    relative, gains = wavelets.responses(2000)
    exact = BANKS["abspline"](roads).evaluate(relative.numpy() * roads.lmax).T
    close(gains, exact, 5.05e-3 * exact.max())
    assert 50 < wavelets.order < 150


@pytest.mark.parametrize("scales", [None, [2.0, 0.5]])
def test_lmax_is_per_graph(device, scales):
    edge, star = generators.path(2).to(device), tg.Graph.from_edges(star_edges(5).to(device))
    x = torch.randn(8, dtype=torch.float64, device=device)
    together = tg.Wavelets(tg.Graph.from_graphs([edge, star]), scales=scales)
    alone = [tg.Wavelets(g, scales=scales).analysis(p) for g, p in [(edge, x[:2]), (star, x[2:])]]
    close(together.analysis(x), torch.cat(alone), 1e-9)
    assert together.frame_bounds()[0].shape == (2,)


@pytest.mark.parametrize("method", ["analysis", "adjoint", "inverse"])
@pytest.mark.parametrize("learns_scales", [False, True])
def test_first_and_second_derivatives(device, method, learns_scales):
    graph = random_graph(5, 9, seed=1).to(device)
    signal = torch.randn(5) if method == "analysis" else torch.randn(5, 3)
    values = [signal, graph.edge_weight, [2.0, 0.2]][: 2 + learns_scales]

    def function(signal, weights, scales=None):
        order = 12 if learns_scales or method == "inverse" else None
        wavelets = tg.Wavelets(graph.with_weights(weights), 2, order=order, scales=scales)
        return getattr(wavelets, method)(signal)

    check_derivatives(function, [variable(value, device) for value in values])


def test_float32_weight_gradients_survive_a_high_order(device):
    graph, x = generators.sensor(400).to(device), torch.rand(400, 3, device=device)
    weights = graph.edge_weight.requires_grad_()
    wavelets = tg.Wavelets(graph, order=300)
    single, double = (
        torch.autograd.grad(wavelets.analysis(signal).square().sum(), weights)[0]
        for signal in (x, x.double())
    )
    close(single, double, 1e-3 * float(double.abs().max()))


def test_it_follows_updates_and_survives_copies(device):
    graph, x = random_graph(20, 50).to(device), torch.randn(20).double().to(device)
    scales, weights = variable([3.0, 0.4], device), graph.edge_weight.requires_grad_()
    learned, fixed = tg.Wavelets(graph, scales=scales), tg.Wavelets(graph)
    optimiser = torch.optim.Adam([scales, weights], 0.02)
    for _ in range(2):
        (learned.analysis(x).square().sum() + fixed.analysis(x).square().sum()).backward()
        optimiser.step()
    fresh = graph.with_weights(weights.detach().clone())
    close(learned.analysis(x), tg.Wavelets(fresh, scales=scales.tolist()).analysis(x), 1e-12)
    for each in fixed, copy.deepcopy(fixed), pickle.loads(pickle.dumps(fixed)):
        close(each.analysis(x), tg.Wavelets(fresh).analysis(x), 1e-12)


def test_no_axis_is_guessed():
    wavelets = tg.Wavelets(generators.path(5), order=10)
    for shape in (5,), (5, 1), (5, 5), (5, 0), (5, 2, 5):
        coefficients = wavelets.analysis(torch.ones(shape, dtype=torch.bfloat16))
        assert (coefficients.shape, coefficients.dtype) == ((*shape, 5), torch.bfloat16)
        assert wavelets.adjoint(coefficients).shape == shape
    assert wavelets.atoms(2).shape == (5, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: tg.Wavelets(g, kernel="haar"), "kernel must be one of 'abspline'"),
        (lambda g: tg.Wavelets(g, laplacian="random_walk"), "laplacian must be one of"),
        (lambda g: tg.Wavelets(g, 0), "n_scales must be an integer of at least 1"),
        (lambda g: tg.Wavelets(g, 3, "held"), "two channels"),
        (lambda g: tg.Wavelets(g, 3, scales=[1, 2]), r"scales must have shape \(3,\)"),
        (lambda g: tg.Wavelets(g, scales=[1, -2]), r"scales\[1\] is -2"),
        (lambda g: tg.Wavelets(g, kernel="itersine", scales=[1]), "takes no scales"),
        (lambda g: tg.Wavelets(g).adjoint(torch.ones(5)), r"shape \(5, ..., 5\)"),
        (lambda g: tg.Wavelets(g).atoms([5]), r"nodes\[0\] is 5"),
        (
            lambda g: tg.Wavelets(g, kernel="meyer", scales=[9]).inverse(np.ones((5, 2))),
            "no inverse",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(generators.path(5))
