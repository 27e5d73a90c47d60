"""torch.func and forward mode on the functions, against autograd and loops."""

import pytest
import torch
from graphs import close, count_calls, random_graph
from torch.autograd import forward_ad, functional
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, vmap

import torchgsp as tg
from torchgsp.linalg import polynomial

SIZE = 8
GRAPH = random_graph(SIZE, 20)
LABELS = torch.tensor([0, 1, -1, -1, 0, -1, -1, 1])
KNOWN = LABELS >= 0


def weighted(weights):
    return tg.Graph.from_edges(GRAPH.edge_index, weights, SIZE)


FUNCTIONS = {
    "ssl_filter": lambda x, w, t: tg.ssl_filter(GRAPH.with_weights(w), x, t, 0.3),
    "classify": lambda x, w, t: tg.classify(weighted(w), LABELS, t).probabilities * x,
    "interpolate": lambda x, w, t: tg.interpolate(weighted(w), x * t, KNOWN),
    "a closure": lambda x, w, t: tg.spectral_filter(weighted(w), x, lambda lam: (-t * lam).exp()),
    "a bank": lambda x, w, t: tg.spectral_filter(
        weighted(w), x, [tg.responses.heat(t), torch.sin], order=4
    ),
    "wavelets": lambda x, w, t: tg.Wavelets(weighted(w), order=5, scales=t[None]).analysis(x),
}


@pytest.fixture(params=FUNCTIONS)
def function(request):
    return FUNCTIONS[request.param]


@pytest.fixture
def point():
    return torch.randn(SIZE, 2).double(), GRAPH.edge_weight, torch.tensor(0.7).double()


def test_grad_and_jvp_equal_autograd(function, point):
    def loss(*point):
        return function(*point).sin().sum()

    expected, tangents = functional.vjp(loss, point)[1], tuple(map(torch.randn_like, point))
    for found, wanted in zip(grad(loss, (0, 1, 2))(*point), expected, strict=True):
        close(found, wanted, 1e-7)
    slope = sum((a * b).sum() for a, b in zip(expected, tangents, strict=True))
    close(jvp(loss, point, tangents)[1], slope, 1e-7)
    with forward_ad.dual_level():
        dual = loss(*map(forward_ad.make_dual, point, tangents))
        close(forward_ad.unpack_dual(dual).tangent, slope, 1e-7)


def test_vmap_equals_a_loop(function, point):
    for k in range(3):
        members = [(*point[:k], point[k] * factor, *point[k + 1 :]) for factor in (1, 30)]
        stacked = *point[:k], torch.stack([each[k] for each in members], -1), *point[k + 1 :]
        found = vmap(function, tuple(-1 if j == k else None for j in range(3)))(*stacked)
        close(found, torch.stack([function(*each) for each in members]), 1e-7)


@pytest.mark.parametrize("name", ["ssl_filter", "a closure"])
def test_a_hessian_in_the_weights(name, point):
    x, weights, t = point

    def loss(factors):
        return FUNCTIONS[name](x, weights * factors.repeat(10), t * factors[0]).sin().sum()

    ones = torch.ones(2).double()
    close(hessian(loss)(ones), functional.hessian(loss, ones), 1e-6)


@pytest.mark.parametrize("jacobian", [jacrev, jacfwd])
def test_a_jacobian_in_the_signal_is_not_a_loop(jacobian, monkeypatch):
    wavelets, calls = tg.Wavelets(GRAPH, order=5), count_calls(monkeypatch, polynomial, "_partials")
    found = jacobian(wavelets.analysis)(torch.randn(SIZE).double())
    assert len(calls) <= 4
    close(found, wavelets.analysis(torch.eye(SIZE).double()).mT, 1e-12)


def test_a_response_is_read_when_it_is_called(point):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.response = torch.nn.Sequential(
                torch.nn.Unflatten(0, (-1, 1)), torch.nn.Linear(1, 1).double()
            )

        def forward(self, x):
            for rate in 0.1, 0.5:
                x = tg.spectral_filter(GRAPH, x, lambda lam: (-rate * lam).exp())  # noqa: B023
            return tg.spectral_filter(GRAPH, x, self.response, order=2).square().sum()

    model, x = Model(), point[0].requires_grad_()
    own = dict(model.named_parameters())
    to_own, to_x = grad(lambda own, x: functional_call(model, own, x), (0, 1))(own, x)
    expected = torch.autograd.grad(model(x), [*own.values(), x])
    for found, wanted in zip([*to_own.values(), to_x], expected, strict=True):
        close(found, wanted, 1e-9)


def test_a_graph_is_as_good_as_new_after_a_transform(point):
    graph, x = random_graph(SIZE, 20), point[0]
    grad(lambda x: tg.Wavelets(graph).analysis(x).sum())(x)
    close(tg.Wavelets(graph).analysis(x), tg.Wavelets(GRAPH).analysis(x), 0)


def test_bad_values_and_unlike_graphs_are_named_under_vmap(point):
    x, weights, _ = point
    with pytest.raises(ValueError, match="edge_weight"):
        vmap(lambda w: tg.ssl_filter(weighted(w), x, 1.0))(torch.stack([weights, -weights]))
    edges = torch.stack([GRAPH.edge_index, GRAPH.edge_index.roll(1)])
    with pytest.raises(ValueError, match="graphs only in their weights"):
        vmap(lambda e: tg.Graph.from_edges(e, None, SIZE).degree)(edges)


def test_a_converged_recovery_under_grad_jvp_and_vmap(point):
    wavelets, x = tg.Wavelets(GRAPH, 1, order=3), point[0][:, 0]

    def loss(lam):
        return tg.wavelet_lasso(wavelets, x, KNOWN, lam).signal.square().sum()

    lams = torch.tensor([0.1, 0.5]).double()
    close(vmap(grad(loss))(lams), torch.stack([functional.vjp(loss, t)[1] for t in lams]), 1e-9)
    close(jacfwd(loss)(lams[0]), grad(loss)(lams[0]), 1e-6)
