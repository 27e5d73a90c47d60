import itertools

import networkx
import numpy as np
import pytest
import torch
from graphs import check_derivatives, close, random_graph, sparse_labels, variable
from oracles import exact_probabilities
from scipy.sparse.csgraph import shortest_path

import torchgsp as tg
from torchgsp import generators


def first_harmonic_share(x):
    energy = torch.fft.fft(x.double()).abs() ** 2
    return float((energy[1] + energy[-1]) / energy.sum())


@pytest.mark.parametrize(("alpha", "share"), [(0.1, 0.887), (10, 0.992), (1000, 0.983)])
def test_harmonic_shares_of_the_papers_cycle(device, alpha, share):
    x = tg.node_amplitudes(generators.cycle(20).to(device), alpha)
    assert first_harmonic_share(x) == pytest.approx(share, abs=5e-4)


@pytest.mark.parametrize("n", [*range(3, 14), 20, 201, 5000])
def test_a_directed_cycle_gives_a_sine(device, n):
    series = tg.graph_to_series(generators.cycle(n, directed=True).to(device), n)
    # On these three, the anchors are too far from opposite for any alpha to reach 99.9%.
    assert first_harmonic_share(series[0]) > (0.998 if n in (7, 9, 11) else 0.999)


def test_the_closed_form_on_a_long_cycle(device):
    n, alpha = 6000, 0.1
    x = tg.node_amplitudes(generators.cycle(n).to(device), alpha, anchors=[0, n // 2])
    # At distance d from an anchor, its score is in proportion to cosh(rate * (n/2 - d)).
    rate, d = np.arccosh(1 + 1 / alpha), np.minimum(np.arange(n), n - np.arange(n))
    near, far = (np.logaddexp(rate * k, -rate * k) for k in (n // 2 - d, d))
    close(x, np.tanh((near - far) / 2), 1e-6)


@pytest.mark.parametrize("alpha", [0.1, None])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_path_with_weights_of_all_sizes(device, alpha, is_sorted):
    weights = torch.logspace(-6, 0, 299).double()
    graph = generators.path(300).with_weights(
        weights if is_sorted else weights[torch.randperm(299)]
    )
    exact = exact_probabilities(graph, sparse_labels(300, [0, 299]), alpha or 299**2 / 4, 0.5)
    close(tg.node_amplitudes(graph.to(device), alpha), exact[:, 0] - exact[:, 1], 1e-6)


@pytest.mark.parametrize("alpha", [None, 3.0])
def test_components_and_graphs_have_their_own_anchors_and_alpha(device, alpha):
    parts = [generators.path(400), generators.path(1), generators.grid(4, 7), random_graph(30, 25)]
    batch = tg.Graph.from_graphs(parts).to(device)
    alone = torch.cat([tg.node_amplitudes(part.to(torch.float64), alpha) for part in parts])
    close(tg.node_amplitudes(batch, alpha), alone, 1e-7)
    joined = tg.Graph.from_edges(batch.edge_index, batch.edge_weight, batch.num_nodes)
    close(tg.node_amplitudes(joined, alpha), alone, 1e-7)
    flipped = torch.cat([-alone[:400], alone[400:]])
    close(tg.node_amplitudes(joined, alpha, anchors=[399, 0]), flipped, 1e-7)
    assert alone[400] == 0


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("by_length", [False, True])
def test_anchors_are_exactly_the_most_distant(device, seed, by_length):
    graph = generators.erdos_renyi(
        150, (1 + seed) / 300, generator=torch.Generator().manual_seed(seed)
    )
    lengths = torch.rand(len(graph.edge_weight)).double() + 0.01 if by_length else None
    distances = shortest_path(graph.with_weights(lengths).to_scipy(), directed=False)
    pairs = tg.most_distant_nodes(graph.to(device), lengths if lengths is None else lengths.numpy())
    components = [
        c for c in networkx.connected_components(networkx.Graph(graph.to_scipy())) if len(c) > 1
    ]
    assert len(pairs) == len(components)
    for first, second in pairs.tolist():
        within = distances[np.isfinite(distances[first])]
        assert distances[first, second] == pytest.approx(within[np.isfinite(within)].max())


def test_sweeps_find_the_corners_of_a_large_grid():
    order = torch.randperm(60 * 70)
    first, second = order.argsort()[
        tg.most_distant_nodes(tg.Graph.from_edges(order[generators.grid(60, 70).edge_index]))[0]
    ]
    assert first + second == 60 * 70 - 1
    assert min(first, second) in (0, 69)


def test_derivatives(device):
    graph = tg.Graph.from_graphs([generators.cycle(7), generators.path(3)]).to(device)

    def function(alpha, sigma, weights):
        each = graph.with_weights(weights)
        return tg.node_amplitudes(each, alpha, sigma), tg.node_amplitudes(each, None, sigma)

    check_derivatives(
        function, [variable(value, device) for value in (2.0, 0.3, torch.rand(9) + 0.5)]
    )


@pytest.mark.parametrize("n", [0, 1, 4])
def test_without_edges_amplitudes_are_zero(n):
    graph = tg.Graph(torch.zeros(n, n))
    assert tg.node_amplitudes(graph).tolist() == [0] * n
    assert tg.most_distant_nodes(graph).shape == (0, 2)
    assert tg.permutation_mapping(graph).tolist() == list(range(n))


def test_the_wiener_view_has_the_papers_gains(device):
    rough = torch.randn(20, dtype=torch.float64, device=device)
    result = tg.smooth_mapping(generators.cycle(20).to(device, torch.float64), rough, 10)
    close((result.after / result.before)[[0, 1, 3, 5]], [1, 0.67, 0.34, 0.20], 5e-3)
    close(result.after, result.before / (1 + 10 * result.frequencies**2), 1e-9)


def test_the_spectra_are_computed_only_on_use_and_are_those_of_the_call():
    large = generators.path(30_000)  # Its basis is over the limit.
    rough = torch.randn(30_000)
    result = tg.smooth_mapping(large, rough, 10)
    assert torch.equal(result.amplitudes, tg.ssl_filter(large, rough, 10))
    graph, rough = generators.cycle(9), torch.randn(9)
    late, expected = (
        tg.smooth_mapping(graph, rough, 2, 1),
        list(tg.smooth_mapping(graph, rough, 2, 1)),
    )
    graph.edge_weight[0], rough[0] = 5, 7
    assert all(torch.equal(late[k], expected[k]) for k in range(4))


def test_permutations_reach_the_known_optima(device):
    for graph, least in (generators.path(300), 2 * 299), (generators.cycle(101), 4 * 100):
        shuffled = tg.Graph.from_edges(torch.randperm(graph.num_nodes)[graph.edge_index]).to(device)
        assert tg.permutation_cost(shuffled, tg.permutation_mapping(shuffled)) == least
    grid = generators.grid(20, 20).to(device)
    assert tg.permutation_cost(grid, tg.permutation_mapping(grid)) <= tg.permutation_cost(
        grid, np.arange(400)
    )


def test_permutations_are_near_the_best_of_all():
    every, ratios = torch.tensor(list(itertools.permutations(range(7)))).T, []
    for seed in range(10):
        graph = random_graph(7, 12, seed)
        positions = tg.permutation_mapping(graph)
        assert sorted(positions.tolist()) == list(range(7))
        cost = (graph.adjacency().to_dense() * (positions - positions[:, None]).abs()).sum()
        close(tg.permutation_cost(graph, positions), cost, 1e-10)
        ratios.append(cost / tg.permutation_cost(graph, every).min())
    assert np.mean(ratios) < 1.03


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"anchors": [1, 1]}, r"\[1, 1\] are the same node"),
        ({"anchors": [0, 4]}, "no path between them"),
        ({"anchors": [[0, 1], [1, 2]]}, "share their component"),
        ({"anchors": [0, 9]}, r"anchors\[1\] is 9"),
        ({"anchors": [0, 1, 2]}, "anchors must have shape"),
        ({"lengths": [1, 0, 1]}, r"lengths\[1\] is 0"),
        ({"alpha": -1}, "alpha is -1"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        tg.node_amplitudes(tg.Graph.from_edges([[0, 1, 3], [1, 2, 4]]), **arguments)
