"""Seeded random cases against dense references, on both engines."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from oracles import dense_filter, dense_response, exact_harmonic, exact_probabilities

import torchgsp as tg

ERROR = {torch.float64: 1e-7, torch.float32: 1e-3, torch.bfloat16: 2e-2}
# The interpreter is slow, so it gets fewer cases, and easier ones.
SEEDS = [*(("torch", seed) for seed in range(60)), *(("triton", seed) for seed in range(100, 106))]


def strided(values, rng):
    """The same values, laid out in memory in one of the ways that users' tensors are."""
    way = rng.integers(3)
    if way == 1:
        return values.movedim(0, -1).contiguous().movedim(-1, 0)
    return values.repeat_interleave(2, 0)[::2] if way == 2 else values


@pytest.fixture(params=SEEDS, ids=lambda param: f"{param[0]}-{param[1]}")
def case(request, device):
    name, seed = request.param
    is_triton, rng = name == "triton", np.random.default_rng(seed)
    device = request.getfixturevalue("triton_device") if is_triton else device
    size = int(rng.integers(2, 10 if is_triton else 30))
    pairs = rng.integers(size, size=(2, rng.integers(4 * size)))
    if rng.random() < 0.3:
        pairs[0, ::2] = 0
    # All of the range from 1e-20 to 1e12, or a narrow part of it.
    low = rng.uniform(-20, 10)
    exponents = rng.uniform(*[(-20, 12), (low, low + 2), (0, 0)][seed % 3], pairs.shape[1])
    dtype = list(ERROR)[rng.choice(3, p=[0.45, 0.45, 0.1])]
    weights = torch.tensor(10.0**exponents * (rng.random(len(exponents)) > 0.05))
    weights = weights.to(torch.promote_types(dtype, torch.float32))
    graph = tg.Graph.from_edges(pairs, strided(weights, rng), size, directed=rng.random() < 0.3)
    shape = [(), (1,), (3,), (2, 2), (70,)][rng.integers(4 if is_triton else 5)]
    x = torch.tensor(rng.normal(size=(size, *shape)) * 10 ** rng.uniform(-8, 8)).to(dtype)
    labels = torch.tensor(np.where(rng.random(size) < 0.3, rng.integers(3, size=size), -1))
    labels[0] = 1
    return SimpleNamespace(
        graph=graph.to(device),
        x=strided(x.to(device), rng),
        labels=labels.to(device),
        alpha=10 ** rng.uniform(-2, 0 if is_triton else 3),
        sigma=float(rng.choice([0, 0.5, 1, rng.random()])),
        error=ERROR[dtype],
    )


def columns(x):
    return x.detach().double().cpu().reshape(len(x), -1)


def assert_near(actual, expected, error, size=None):
    actual, expected = columns(actual), columns(expected)
    size = expected.norm(dim=0) if size is None else size
    assert ((actual - expected).norm(dim=0) <= error * size).all()


def test_ssl_filter(case):
    found = tg.ssl_filter(case.graph, case.x, case.alpha)
    assert (found.shape, found.dtype) == (case.x.shape, case.x.dtype)
    x = columns(case.x)
    assert_near(found, dense_filter(case.graph, x, case.alpha), case.error, x.norm(dim=0))


def test_classify(case):
    found = tg.classify(case.graph, case.labels, case.alpha, case.sigma)
    exact = exact_probabilities(case.graph, case.labels.cpu(), case.alpha, case.sigma)
    assert (found.labels.cpu() < 0).equal(exact.isnan().any(1))
    difference = found.probabilities.cpu() - exact.nan_to_num(1 / exact.shape[1])
    assert difference.abs().max() <= ERROR[case.graph.dtype]


def test_interpolate(case):
    mask, x = case.labels >= 0, columns(case.x)[:, 0]
    found = columns(tg.interpolate(case.graph, case.x, mask))[:, 0]
    difference = found - exact_harmonic(case.graph, x, mask.cpu())
    assert difference.abs().max() <= max(case.error, 1e-5) * x.abs().max()


@pytest.mark.parametrize("kind", ["combinatorial", "normalized"])
def test_spectral_filter(case, kind):
    top = max(float(case.graph.lmax(kind)), 1e-30)

    def response(eigenvalues):
        return torch.exp(-3 * eigenvalues / top)

    x = columns(case.x)
    found = tg.spectral_filter(case.graph, case.x, response, kind, order=14)
    assert_near(found, dense_response(case.graph, response, kind) @ x, case.error, x.norm(dim=0))


def test_relabelling_the_nodes_relabels_the_result(case):
    graph, order = case.graph, torch.randperm(len(case.x)).to(case.x.device)
    edges = torch.randperm(len(graph.edge_weight)).to(order.device)
    parts = order.argsort()[graph.edge_index[:, edges]], graph.edge_weight[edges], len(order)
    relabelled = tg.Graph.from_edges(*parts, directed=graph.directed)
    for operation, given in [
        (lambda g, x: tg.ssl_filter(g, x, case.alpha), case.x),
        (lambda g, x: tg.Wavelets(g, order=6).analysis(x).sum(-1), case.x),
        (lambda g, y: tg.classify(g, y, case.alpha, balance=0.5).probabilities, case.labels),
    ]:
        expected = operation(graph, given)[order]
        size = columns(given if given is case.x else torch.ones_like(expected)).norm(dim=0)
        assert_near(operation(relabelled, given[order]), expected, 10 * case.error, size)
