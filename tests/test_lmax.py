import numpy as np
import pytest
import torch
from graphs import check_derivatives, close, count_calls, random_graph, star_edges, variable
from oracles import dense_laplacian

import torchgsp as tg
from torchgsp import generators
from torchgsp.linalg.lanczos import Lanczos

GRAPHS = [
    *(random_graph(60, 20 + 30 * seed, seed, decades=4 * seed) for seed in range(8)),
    generators.path(2),
    generators.path(900),
    generators.cycle(601),
    generators.torus(21, 23),
    generators.sensor(800, generator=torch.Generator().manual_seed(0)),
    tg.Graph.from_edges(star_edges(300)),
    tg.Graph(torch.ones(40, 40)),
    tg.Graph(torch.ones(3, 3).double() * 1e-200),
    tg.Graph.from_edges([[0], [1]], [0.0]),
    tg.Graph(torch.eye(3)),
]


@pytest.mark.parametrize("kind", ["combinatorial", "normalized"])
def test_safe_tight_and_the_same_in_a_batch(device, kind):
    graphs = [graph.to(device, torch.float64) for graph in GRAPHS]
    alone = torch.stack([graph.lmax(kind) for graph in graphs]).cpu()
    exact = torch.stack([torch.linalg.eigvalsh(dense_laplacian(g, kind))[-1] for g in graphs])
    assert (alone >= exact * (1 - 1e-12)).all()
    assert (alone <= exact * 1.01000001).all()
    torch.testing.assert_close(
        tg.Graph.from_graphs(graphs).lmax(kind).cpu(), alone, rtol=1e-9, atol=0
    )


def test_relabelling_changes_nothing(device):
    graph = generators.sensor(3000).to(device, torch.float64)
    relabelled = torch.randperm(3000, device=device)[graph.edge_index]
    close(tg.Graph.from_edges(relabelled, graph.edge_weight).lmax(), graph.lmax(), 1e-9)


@pytest.mark.parametrize("needs_grad", [False, True])
def test_computed_once_and_again_only_for_new_weights(monkeypatch, needs_grad):
    runs, graph = count_calls(monkeypatch, Lanczos, "__init__"), random_graph(30, 80)
    graph.edge_weight.requires_grad_(needs_grad)
    for _ in range(100):
        tg.Wavelets(graph, order=3).analysis(np.ones(30))
    before = graph.lmax().detach()
    assert len(runs) == 1
    graph.edge_weight.data *= 2
    close(graph.lmax(), 2 * before, 1e-9)
    assert len(runs) == 2


@pytest.mark.parametrize("kind", ["combinatorial", "normalized"])
def test_derivatives(device, kind):
    parts = [random_graph(9, 20), generators.cycle(6), generators.path(4), generators.path(1)]
    graph = tg.Graph.from_graphs(parts).to(device)
    check_derivatives(
        lambda w: graph.with_weights(w).lmax(kind), variable(graph.edge_weight, device)
    )


def test_gradient_on_a_larger_graph_matches_a_dense_one(device):
    graph = random_graph(500, 2000).to(device)
    weights = graph.edge_weight.requires_grad_()
    exact = 1.01 * torch.linalg.eigvalsh(dense_laplacian(graph))[-1]
    close(*(torch.autograd.grad(value, weights)[0] for value in (graph.lmax(), exact)), 1e-5)


def test_a_bound_that_is_too_low_is_refused():
    graph, x = generators.path(200), torch.randn(200)
    exact = float(torch.linalg.eigvalsh(dense_laplacian(graph))[-1])
    expected = torch.matrix_exp(-dense_laplacian(graph)) @ x.double()
    for lmax in exact, 9:
        close(tg.spectral_filter(graph, x, tg.responses.heat(1), lmax=lmax), expected, 1e-4)
    with pytest.raises(
        ValueError, match=r"lmax is 3.99, but the Laplacian has the eigenvalue 3.99"
    ):
        tg.spectral_filter(graph, x, tg.responses.heat(1), lmax=3.99)
