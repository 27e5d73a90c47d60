"""Tests that ``test_devices`` runs in a process of their own, since the stand-in cannot be undone.

They run on CUDA if there is one, and the counts of launches and waits on the stand-in.
"""

import inspect

import pytest
import torch
from device_calls import CALLS, NOT_CALLS, inputs
from graphs import close, sparse_labels
from torch.utils._pytree import tree_leaves

import torchgsp as tg
from torchgsp.engine import ordering, selection
from torchgsp.learning import shares

HAS_CUDA = torch.cuda.is_available()
if not HAS_CUDA:
    import standin_device

DEVICE = torch.device("cuda", 0) if HAS_CUDA else standin_device.DEVICE


def test_no_public_name_is_left_out():
    names = {name for module in (tg, tg.nn, tg.estimators, tg.recovery) for name in module.__all__}
    for name, member in inspect.getmembers(tg.responses, inspect.isfunction):
        if member.__module__ == tg.responses.__name__ and not name.startswith("_"):
            names.add(name)
    assert names - NOT_CALLS == set(CALLS)


def results(call, device):
    case = inputs(device)
    found = tree_leaves(call(case))
    assert {each.device for each in found} == {device}
    if learned := [each.sin().sum() for each in found if each.requires_grad]:
        found += torch.autograd.grad(sum(learned), [case.x, case.weights], materialize_grads=True)
    return found


@pytest.mark.parametrize("name", CALLS)
def test_the_device_gives_the_results_and_gradients_of_the_cpu(name):
    on_cpu = results(CALLS[name], torch.device("cpu"))
    for found, expected in zip(results(CALLS[name], DEVICE), on_cpu, strict=True):
        close(found, expected, 1e-4 * (1 + float(expected.detach().double().abs().max())))


def test_a_default_device_does_not_draw_work_away_from_the_cpu():
    case = inputs(torch.device("cpu"))
    names = "ssl_filter", "ssl_sweep", "classify", "interpolate", "Wavelets", "wavelet_lasso"
    with torch.device(DEVICE):
        found = tree_leaves([CALLS[name](case) for name in names])
    for each, expected in zip(found, tree_leaves([CALLS[n](case) for n in names]), strict=True):
        assert each.is_cpu
        close(each, expected, 1e-9)


NODES = 1500


@pytest.fixture
def graph(monkeypatch):
    """A geometric graph without hubs, on Triton's kernels in the interpreter, on the stand-in."""
    if HAS_CUDA:
        pytest.skip("only the stand-in counts")
    from torchgsp.engine.cuda import engine

    def launch(kernel, programs, device, *arguments, run=engine.launch, **named):
        standin_device.record(kernel.__name__)
        run(kernel, programs, torch.device("cpu"), *map(standin_device.host, arguments), **named)

    def engine_type(device, on_host=selection.engine_type):
        return engine.TritonEngine if device == DEVICE else on_host(device)

    monkeypatch.setattr(selection, "engine_type", engine_type)
    monkeypatch.setattr(engine, "launch", launch)
    # The interpreter takes as long for a small program as for a large one.
    monkeypatch.setattr(engine, "GATHER_TILE", 1 << 14)
    monkeypatch.setattr(engine, "STREAM_TILE", 1 << 14)
    monkeypatch.setattr(ordering, "REORDER_FROM", 1000)
    return tg.generators.torus(10, NODES // 10).to(DEVICE)


def count(call, *kernels):
    """Return a warm call's waits, its launches of those kernels, and its other launches."""
    call()
    with standin_device.counting() as counts:
        call()
    own = sum(number for (name, _), number in counts.launches.items() if name in kernels)
    print(*counts.syncs.items(), "", *counts.launches.items(), sep="\n")
    return counts.syncs.total(), own, counts.launches.total() - own


@pytest.mark.parametrize("name", ["spectral_filter", "chebyshev_filter", "analysis", "adjoint"])
def test_a_filter_waits_once_and_launches_little_beside_its_steps(graph, name):
    x, wavelets = torch.randn(NODES, 4, 5).to(DEVICE), tg.Wavelets(graph, order=6)
    y = x[..., 0].contiguous()
    calls = {
        "spectral_filter": lambda: tg.spectral_filter(graph, y, tg.responses.heat(0.1)),
        "chebyshev_filter": lambda: tg.chebyshev_filter(graph, y, [1.0, 2.0, 3.0]),
        "analysis": lambda: wavelets.analysis(y),
        "adjoint": lambda: wavelets.adjoint(x),
    }
    waits, steps, others = count(calls[name], "step")
    assert waits <= 1
    assert steps > 1
    assert others <= 15


@pytest.mark.parametrize("is_geometric", [True, False])
def test_a_solve_waits_three_times(monkeypatch, graph, is_geometric):
    monkeypatch.setattr(ordering, "REORDER_FROM", 1000 if is_geometric else 10**9)
    y = torch.randn(NODES, 4).to(DEVICE)
    iterations = "multiply_direction" if not is_geometric else "step"
    short, long = (count(lambda a=a: tg.ssl_filter(graph, y, a), iterations) for a in (0.1, 2.0))
    assert max(short[0], long[0]) <= 3
    assert long[1] > short[1]
    assert long[2] - short[2] <= (0 if is_geometric else 2) * (long[1] - short[1])


@pytest.mark.parametrize("labelled", [range(NODES), [0, 15, 30, 45, 60, 75, 90, 105, 120, 135]])
def test_classify_waits_twice_a_round(monkeypatch, graph, labelled):
    labels = sparse_labels(NODES, labelled, [k % 2 for k in labelled]).to(DEVICE)
    rounds, solve = [], shares.solve
    monkeypatch.setattr(shares, "solve", lambda *a, **k: rounds.append(None) or solve(*a, **k))
    waits = count(lambda: tg.classify(graph, labels, 0.02))[0]
    assert (len(rounds) > 2) == (len(labelled) < NODES)
    # `rounds` covers two calls. Labels and weights are read too, and later rounds need a search.
    assert waits <= len(rounds) + (2 if len(rounds) == 2 else 7)


def test_an_iteration_of_the_lasso_does_not_wait(graph):
    wavelets, x = tg.Wavelets(graph, 2, order=3), torch.randn(NODES).to(DEVICE)
    short, long = (
        count(lambda k=k: tg.wavelet_lasso(wavelets, x, x > -2, steps=k), "step") for k in (1, 3)
    )
    assert long[0] == short[0]
    assert long[2] - short[2] <= 2 * 20


def test_no_array_of_the_graphs_size_visits_the_host():
    if HAS_CUDA:
        pytest.skip("only the stand-in counts")
    from torchgsp.engine.cuda.engine import TritonEngine

    size = 120**2
    edges = torch.randperm(size)[tg.generators.grid(120, 120).edge_index].to(DEVICE)
    labels = sparse_labels(size, range(0, size, 500)).to(DEVICE)
    x = torch.randn(size).to(DEVICE)
    standin_device.largest_copy = 0
    graph = tg.Graph.from_edges(edges)
    assert TritonEngine(tg.graph.structure_of(graph)).is_geometric
    tg.classify(graph, labels, 0.05)
    tg.interpolate(graph, x, x > 0)
    tg.spectral_filter(graph, x, tg.responses.heat(1.0))
    tg.wavelet_lasso(tg.Wavelets(graph, order=5), x, x > 0, tol=0.1)
    tg.wavelet_mixed_norm(tg.Wavelets(graph, order=5), x, x > 0, tol=0.1)
    # What does cross is a graph of cells, and the samples of a response.
    assert 0 < standin_device.largest_copy < size / 6
