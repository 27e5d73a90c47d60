import numpy as np
import pygsp
import pytest
import scipy.linalg
import torch
from graphs import close, random_graph, variable

import torchgsp as tg
from torchgsp.engine import memory
from torchgsp.multiscale import Pyramid, kron_reduce


def laplacian(graph):
    return graph.laplacian().to_dense().double().cpu().numpy()


def schur_complement(graph, nodes):
    full, rest = laplacian(graph), np.setdiff1d(np.arange(graph.num_nodes), nodes)
    between = full[np.ix_(nodes, rest)]
    inverse = np.linalg.pinv(full[np.ix_(rest, rest)], 1e-13, hermitian=True)
    return full[np.ix_(nodes, nodes)] - between @ inverse @ between.T


@pytest.mark.parametrize(
    ("edges", "kept"), [(70, 40), (70, 3), (300, 50), (300, 1), (200, 100), (0, 9)]
)
def test_the_reduction_is_the_dense_schur_complement(edges, kept, device):
    graph, nodes = (
        random_graph(100, edges, decades=4),
        np.random.default_rng(1).permutation(100)[:kept],
    )
    reduced = kron_reduce(graph.to(device), nodes)
    np.testing.assert_allclose(laplacian(reduced), schur_complement(graph, nodes), atol=1e-9)


@pytest.mark.parametrize("sparsify", [False, True])
def test_resistances_in_series_add_up_at_any_scale(sparsify):
    weights = torch.tensor([1e-30] * 300 + [0] + [1e10] * 300, dtype=torch.float64)
    reduced = kron_reduce(
        tg.generators.path(602).with_weights(weights), [0, 300, 301, 601], sparsify=sparsify
    )
    expected = np.diag([1e-30 / 300, 0, 1e10 / 300], 1)
    np.testing.assert_allclose(reduced.to_scipy().toarray(), expected + expected.T, rtol=1e-8)


def test_the_sparse_removal_of_a_node_is_exact_on_average():
    graph, nodes, copies = random_graph(7, 30), np.arange(6), 3000
    batch = tg.Graph.from_graphs([graph] * copies)
    reduced = kron_reduce(batch, torch.arange(7 * copies) % 7 < 6, sparsify=True, samples=1)
    mean = tg.Graph.from_edges(reduced.edge_index % 6, reduced.edge_weight / copies)
    np.testing.assert_allclose(laplacian(mean), schur_complement(graph, nodes), atol=0.03)


def test_the_sparse_reduction_is_sparse_repeatable_and_spectrally_close(device):
    graph, nodes = tg.generators.sensor(600, 10).to(device, torch.float64), np.arange(200)
    reduced = kron_reduce(graph, nodes, sparsify=True)
    assert reduced.edge_index.shape[1] < graph.edge_index.shape[1]
    assert reduced.edge_weight.equal(kron_reduce(graph, nodes, sparsify=True).edge_weight)
    ratios = scipy.linalg.eigvalsh(
        laplacian(reduced)[1:, 1:], schur_complement(graph, nodes)[1:, 1:]
    )
    assert 0.6 < ratios[0] < ratios[-1] < 1.6


@pytest.mark.parametrize("sparsify", [False, True])
def test_gradients_of_the_reduction(sparsify, device):
    graph = random_graph(10, 22).to(device)

    def reduce(weights):
        return kron_reduce(graph.with_weights(weights), [7, 1, 4, 2], sparsify=sparsify).edge_weight

    assert torch.autograd.gradcheck(reduce, variable(graph.edge_weight, device), fast_mode=True)


def test_names_positions_and_the_batch_follow_the_nodes():
    graph = tg.Graph.from_graphs([tg.generators.path(3)] * 2)
    graph.node_ids, graph.positions = list("abcdef"), torch.arange(12.0).view(6, 2)
    reduced = kron_reduce(graph, [2, 0, 5])
    assert (reduced.node_ids, reduced.batch.tolist()) == (["c", "a", "f"], [0, 0, 1])
    assert reduced.positions[:, 0].tolist() == [4, 0, 10]


def test_a_reduction_too_dense_for_memory_is_refused_with_the_remedy(monkeypatch):
    star = tg.Graph.from_edges([[0] * 2000, range(1, 2001)])
    monkeypatch.setattr(memory, "capacity", lambda device: 1e7)
    with pytest.raises(MemoryError, match="sparsify=True"):
        kron_reduce(star, range(1, 2001))
    assert kron_reduce(star, range(1, 2001), sparsify=True).degree.min() > 0


@pytest.mark.parametrize(
    ("nodes", "message"),
    [([0, 0], "node 0 more than once"), ([3], "below num_nodes"), ([True], "one flag for each")],
)
def test_bad_nodes_are_named(nodes, message):
    with pytest.raises(ValueError, match=message):
        kron_reduce(tg.generators.path(3), nodes)


@pytest.mark.parametrize("smoothing", [0.2, lambda x: 5 / (5 + x)])
def test_the_pyramid_is_pygsp_s_on_the_same_nodes(smoothing):
    source = pygsp.graphs.Sensor(50, seed=1)
    source.compute_fourier_basis()
    graphs = pygsp.reduction.graph_multiresolution(
        source, 2, sparsify=False, compute_full_eigen=True
    )
    x = np.random.default_rng(0).normal(size=(50, 1))
    coarse, details = pygsp.reduction.pyramid_analysis(
        graphs, x, h_filters=[lambda x: 5 / (5 + x)], method="exact"
    )

    kept = [graph.mr["idx"] for graph in graphs[1:]]
    pyramid = Pyramid(tg.Graph(source), kept, smoothing=smoothing, epsilon=0.005, sparsify=False)
    np.testing.assert_allclose(laplacian(pyramid.graphs[2]), graphs[2].L.toarray(), atol=1e-10)
    found = pyramid.analysis(x)
    for ours, theirs in zip([found.coarse, *found.details], [coarse[-1], *details], strict=True):
        close(ours, theirs, 1e-4 if callable(smoothing) else 1e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("size", "edges"), [(0, 0), (1, 0), (5, 0), (200, 150), (200, 900)])
def test_synthesis_undoes_analysis_to_rounding(size, edges, dtype, device):
    graph = random_graph(size, edges, decades=6, dtype=dtype).to(device)
    pyramid, x = Pyramid(graph, 4), torch.randn(size, 2, 3, dtype=dtype, device=device)
    restored = pyramid.synthesis(pyramid.analysis(x))
    assert restored.dtype == dtype
    close(restored, x, 4 * torch.finfo(dtype).eps)


def test_a_grid_is_halved_like_a_chessboard_and_a_constant_has_no_details():
    pyramid = Pyramid(tg.generators.grid(9, 9), 3)
    assert pyramid.nodes[0].tolist() == list(range(0, 81, 2))
    coarse, details = pyramid.analysis(torch.ones(81, dtype=torch.float64))
    close(coarse, torch.ones_like(coarse), 1e-8)
    assert torch.cat(details).abs().max() < 1e-8


def test_a_star_is_halved_too():
    pyramid = Pyramid(tg.Graph.from_edges([[0] * 39, range(1, 40)]), 3)
    assert [graph.num_nodes for graph in pyramid.graphs] == [40, 20, 10, 5]


def test_gradients_of_the_pyramid(device):
    graph = random_graph(12, 30).to(device)

    def analyse(x, weights, smoothing):
        coarse, details = Pyramid(graph.with_weights(weights), 2, smoothing=smoothing).analysis(x)
        return torch.cat([coarse, *details])

    inputs = [variable(v, device) for v in (torch.randn(12), graph.edge_weight, 1.5)]
    assert torch.autograd.gradcheck(analyse, inputs, eps=1e-5, atol=1e-4, fast_mode=True)


def test_coefficients_of_another_pyramid_are_refused():
    pyramid = Pyramid(tg.generators.path(8), 2)
    coarse, details = pyramid.analysis(torch.randn(8, 2))
    with pytest.raises(ValueError, match="2 levels, but details has 1"):
        pyramid.synthesis((coarse, details[:1]))
    with pytest.raises(ValueError, match="with the columns of coarse"):
        pyramid.synthesis((coarse[:, :1], details))
