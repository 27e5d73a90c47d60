import numpy as np
import pytest
import scipy.stats
import torch
from graphs import close, random_graph, star_edges

import torchgsp as tg
from torchgsp import generators
from torchgsp.engine import selection, walks
from torchgsp.engine.cpu.engine import CpuEngine
from torchgsp.series.walks import _table


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def directed(graph):
    return tg.Graph.from_edges(graph.edge_index, graph.edge_weight, graph.num_nodes, directed=True)


@pytest.mark.parametrize("decades", [0, 1, 30])
def test_the_alias_table_holds_the_exact_probabilities(device, decades):
    graph = directed(random_graph(60, 400, decades=decades)).to(device)
    _, counts, thresholds, targets = (part.cpu().long() for part in _table(graph))
    rows, own = torch.repeat_interleave(counts), thresholds.double() / 2**30
    table = torch.zeros(60, 60).double()
    for side, share in enumerate([own, 1 - own]):
        table.index_put_((rows, targets[side::2]), share / counts[rows], accumulate=True)
    w = graph.adjacency().to_dense().cpu()
    w += (w.sum(1) == 0).diag()
    close(table, w / w.sum(1, keepdim=True), 1e-8)


@pytest.mark.parametrize(("n_walks", "length"), [(1, 400_000), (2000, 200)])
def test_transitions_pass_a_chi_squared_test(device, n_walks, length):
    edges = torch.cat([star_edges(500), torch.randint(501, (2, 600))], 1)
    graph = tg.Graph.from_edges(edges, torch.rand(1100) * 3 + 0.3)
    visited = tg.random_walks(graph.to(device), length, n_walks, seeded()).cpu()
    pairs = (visited[:, :-1] * 501 + visited[:, 1:]).flatten()
    counts, w = (
        pairs.bincount(minlength=501**2).view(501, 501),
        graph.adjacency().to_dense().double(),
    )
    expected = counts.sum(1, keepdim=True) * w / w.sum(1, keepdim=True)
    assert not counts[w == 0].any()
    assert scipy.stats.chisquare(counts[0][w[0] > 0], expected[0][w[0] > 0]).pvalue > 1e-3
    assert scipy.stats.chisquare(counts[w > 0], expected[w > 0], ddof=500).pvalue > 1e-3


def test_every_engine_takes_the_same_steps(triton_device):
    table = _table(directed(random_graph(40, 200)))
    nodes, bits = torch.randint(40, (150,)).int(), torch.randint(walks.RANDOM_LIMIT, (9, 150))
    bits[0, :2] = torch.tensor([0, walks.RANDOM_LIMIT - 1])
    expected = walks.walk_together(table, nodes, bits)
    assert torch.equal(CpuEngine.walk(table, nodes, bits), expected)
    moved = walks.AliasTable(*(part.to(triton_device) for part in table))
    visited = selection.engine_type(triton_device).walk(
        moved, nodes.to(triton_device), bits.to(triton_device)
    )
    assert torch.equal(visited.cpu(), expected)


def test_walks_follow_arrows_and_stay_at_dead_ends(device):
    graph = tg.Graph.from_edges([[0, 1, 2], [1, 2, 0]], [1.0, 1, 0], 4, directed=True).to(device)
    assert tg.random_walks(graph, 4, starts=[0, 3]).tolist() == [[0, 1, 2, 2], [3, 3, 3, 3]]
    graph.edge_weight[2] = 1
    assert tg.random_walks(graph, 4, 100, starts=0).unique(dim=0).tolist() == [[0, 1, 2, 0]]
    assert tg.random_walks(graph, 0, 3).shape == (3, 0)


def test_a_series_is_the_amplitudes_along_the_same_walk(device):
    graph = generators.sensor(50).to(device)
    weights = graph.edge_weight.requires_grad_()
    series, nodes = (f(graph, 30, 70, seeded()) for f in (tg.graph_to_series, tg.random_walks))
    assert torch.equal(series, tg.node_amplitudes(graph)[nodes])
    assert not torch.equal(nodes, tg.random_walks(graph, 30, 70, seeded(1)))
    assert torch.autograd.grad(tg.roughness(series).sum(), weights)[0].any()


def test_the_duality_runs_both_ways(device):
    chain = torch.tensor([[0.7, 0.3, 0.0], [0.0, 0.7, 0.3], [0.3, 0.0, 0.7]], device=device)
    series = tg.graph_to_series(tg.Graph(chain), 2000, 100, seeded(), amplitudes=[-1.0, 0.5, 4.0])
    back = tg.series_to_graph(series, 3)
    assert back.directed
    close(back.adjacency().to_dense(), chain, 0.01)
    close(back.positions[:, 0], [-1, 0.5, 4], 0)


def test_quantiles_hold_equal_shares_and_series_are_not_joined():
    ramps = tg.series_to_graph(np.arange(100.0).reshape(2, 50) ** 3, 4).adjacency().to_dense()
    half = torch.tensor([[24 / 25, 1 / 25], [0, 1]])
    close(ramps, torch.block_diag(half, half), 1e-7)


def test_ties_and_constants():
    constant = tg.series_to_graph([5] * 9, 3)
    assert constant.adjacency().to_dense().tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 0]]
    mostly_zero = tg.series_to_graph([0, 0, 0, 0, 0, 0, 1, 0], 4).adjacency().to_dense()
    close(mostly_zero[[1, 3]], [[0, 5 / 6, 0, 1 / 6], [0, 1, 0, 0]], 1e-7)
    assert tg.roughness([5] * 9) == 0


def test_roughness_of_noise_and_of_a_sine():
    close(tg.roughness(1e6 + torch.randn(2, 100_000).double()), [1, 1], 0.02)
    close(tg.roughness((torch.arange(10_000) * 0.1).sin()), 1 - np.cos(0.1), 1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: tg.random_walks(g, -1), "length must be an integer"),
        (lambda g: tg.random_walks(g, 5, starts=[0, 3]), r"starts\[1\] is 3"),
        (lambda g: tg.random_walks(g, 5, 3, starts=[0, 1]), "starts must be one number or"),
        (lambda g: tg.random_walks(generators.path(0), 5), "no nodes"),
        (lambda g: tg.graph_to_series(g, 5, amplitudes=[1, 2]), "amplitudes must have shape"),
        (lambda g: tg.series_to_graph([1, np.nan], 1), r"series\[1\] is nan"),
        (lambda g: tg.series_to_graph([1, 2], 3), "only 2 values"),
        (lambda g: tg.series_to_graph(np.ones((9, 1)), 3), r"shape \(..., time\)"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(generators.path(3))
