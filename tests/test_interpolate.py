import numpy as np
import pytest
import torch
from graphs import check_derivatives, close, grid_edges, path_edges, random_graph
from oracles import exact_harmonic

import torchgsp as tg


def assert_exact(graph, values, mask, atol):
    result = tg.interpolate(graph, values.to(graph.device), mask.to(graph.device)).cpu()
    assert result.dtype == values.dtype
    assert torch.equal(result[mask], values[mask])
    for k, column in enumerate(values.T):
        own = mask if mask.ndim == 1 else mask[:, k]
        close(result[:, k], exact_harmonic(graph, column, own), atol)


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 3e-5), (torch.float64, 1e-9)])
@pytest.mark.parametrize("mask_shape", [(60,), (60, 3)])
def test_matches_elimination(device, dtype, atol, mask_shape):
    mask, values = torch.rand(mask_shape) < 0.15, torch.randn(60, 3, dtype=dtype)
    values[~mask] = torch.nan
    assert_exact(random_graph(60, 70).to(device), values, mask, atol)


@pytest.mark.parametrize("seed", range(30))
def test_right_whatever_the_weights(device, seed):
    graph = random_graph(50, 60 + 3 * seed, seed, decades=[6, 16, 32][seed % 3]).to(device)
    mask = torch.rand((50, 2), generator=torch.Generator().manual_seed(seed)) < 0.08
    mask[0] = True
    values = torch.rand(50, 2, dtype=[torch.float32, torch.float64][seed % 2])
    assert_exact(graph, values, mask if seed % 4 else mask[:, 0], [1e-5, 1e-6][seed % 2])


def test_a_remote_cluster_takes_the_value_that_it_hangs_from(device):
    points = torch.cat([torch.linspace(0, 1, 30), 1.5 + torch.linspace(0, 0.05, 3)])[:, None]
    graph = tg.Graph.from_points(points.to(device), k=3, bandwidth=0.05)
    mask = torch.arange(33) % 29 == 0
    close(tg.interpolate(graph, points.to(device), mask.to(device))[30:], torch.ones(3, 1), 1e-3)
    assert_exact(graph, points, mask, 1e-5)


def test_heavy_loops_change_nothing(device):
    graph = tg.Graph(torch.tensor([[1, 1e-20, 0], [1e-20, 1, 3e-20], [0, 3e-20, 1]]).to(device))
    close(tg.interpolate(graph, [0, 0, 1], [True, False, True]), [0, 0.75, 1], 1e-6)


def test_a_long_path_is_a_straight_line_in_float32(device):
    line = torch.linspace(0, 1, 5000, device=device)
    graph = tg.Graph.from_edges(path_edges(5000).to(device))
    close(tg.interpolate(graph, line, (line == 0) | (line == 1)), line, 1e-5)


def test_a_large_offset_costs_no_accuracy(device):
    graph, mask = tg.Graph.from_edges(grid_edges(8).to(device)), torch.arange(64) % 20 == 0
    assert_exact(graph, 1e6 + torch.rand(64, 1).double(), mask, 1e-9)


def test_graphs_of_a_batch_have_their_own_means_and_tolerances(device):
    graph, mask = random_graph(40, 40), torch.arange(40) < 6
    small, large = 1e-9 * torch.rand(40), 1e6 * torch.rand(40)
    batch = tg.Graph.from_graphs([graph, graph]).to(device)
    result = tg.interpolate(batch, torch.cat([small, large]).to(device), mask.repeat(2).to(device))
    close(result[:40], exact_harmonic(graph, small, mask), 1e-14)
    close(result[40:], exact_harmonic(graph, large, mask), 10)
    with pytest.raises(ValueError, match="no value in graph 1 of the batch"):
        tg.interpolate(batch, np.ones(80), np.arange(80) < 3)


def test_trivial_graphs_and_masks(device):
    empty, edgeless = (tg.Graph(torch.zeros(n, n, device=device)) for n in (0, 3))
    assert tg.interpolate(empty, np.zeros(0), np.zeros(0, bool)).shape == (0,)
    assert tg.interpolate(edgeless, [1, 0, 3], [True, False, True]).tolist() == [1, 2, 3]
    path = tg.Graph.from_edges(path_edges(3).to(device))
    assert tg.interpolate(path, [1, 5, 3], [True] * 3).tolist() == [1, 5, 3]
    assert tg.interpolate(path, [0, 5, 0], [False, True, False]).tolist() == [5, 5, 5]


@pytest.mark.parametrize("thread", [1.0, 1e-12])
def test_first_and_second_derivatives(device, thread):
    edges = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 4, 5, 7], [1, 2, 3, 0, 2, 1, 5, 6, 6, 8]])
    graph = tg.Graph.from_edges(edges.to(device))
    sizes = torch.tensor([1, 1, 1, 1, 1, 1, thread, 1, 1, 1], dtype=torch.float64, device=device)
    mask = torch.zeros(9, 2, dtype=torch.bool, device=device)
    mask[[0, 3, 1, 3, 4], [0, 0, 1, 1, 1]] = True
    values = torch.where(mask, torch.randn(9, 2).double().to(device), torch.nan).requires_grad_()
    logs = torch.randn(10, dtype=torch.float64, device=device, requires_grad=True)

    def function(values, logs):
        return tg.interpolate(graph.with_weights(sizes * logs.exp()), values, mask)

    check_derivatives(function, (values, logs))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"mask": [1, 0, 1]}, TypeError, "mask must be boolean"),
        ({"mask": [True, False]}, ValueError, r"mask must have shape \(3, 2\)"),
        ({"mask": [[True, False]] * 3}, ValueError, "no value in column 1"),
        ({"values": [[0, 0], [np.nan, 0], [0, np.nan]]}, ValueError, r"values\[2, 1\] is nan"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    good = {"values": torch.ones(3, 2), "mask": [True, False, True]}
    with pytest.raises(error, match=message):
        tg.interpolate(tg.Graph.from_edges(path_edges(3)), **good | change)
