import numpy as np
import pytest
import torch
from graphs import LargestTensor, close
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

import torchgsp as tg
from torchgsp.graph import neighbours


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(neighbours, "_BLOCK_ELEMENTS", 64)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("dimensions", [2, 30])
@pytest.mark.parametrize("by_radius", [False, True])
def test_matches_scikit_learn(device, dimensions, by_radius):
    points = np.random.default_rng(0).normal(size=(300, dimensions))
    if by_radius:
        radius = 0.3 if dimensions == 2 else 6.0
        lengths, choice = (
            radius_neighbors_graph(points, radius, mode="distance"),
            {"radius": radius},
        )
    else:
        lengths, choice = kneighbors_graph(points, 5, mode="distance"), {"k": 5}
    lengths = lengths.maximum(lengths.T).toarray()
    graph = tg.Graph.from_points(torch.tensor(points + 1e4).to(device), bandwidth=2.0, **choice)
    close(graph.adjacency().to_dense(), (lengths > 0) * np.exp(-(lengths**2) / 8), 1e-9)


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1, 1e6, 1e30])
def test_the_default_bandwidth_follows_the_scale(device, scale):
    points = scale * torch.tensor([[0.0], [10], [100], [110]], device=device)
    assert tg.classify(tg.Graph.from_points(points), [0, -1, 1, -1]).labels.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("dimensions", [1, 20])
@pytest.mark.parametrize("copies", [1, 2, 9])
def test_duplicates_are_not_their_own_neighbours(device, dimensions, copies):
    points = torch.tensor([[0.0], [1], [3], [7]], device=device).repeat(copies, dimensions)
    w = tg.Graph.from_points(points, k=2).adjacency().to_dense()
    assert not w.diagonal().any()
    assert torch.equal(w, w.T)
    assert w.isfinite().all()
    assert ((w > 0).sum(1) >= 2).all()


def test_a_flood_of_equal_points():
    graph = tg.Graph.from_points(torch.randint(2, (200_000, 2)), k=3)
    assert (graph.edge_weight == 1).all()
    assert graph.degree.min() >= 3


def test_an_outlier_still_gets_a_class(device):
    points = torch.cat([torch.arange(20.0), torch.tensor([1e6])])[:, None].to(device)
    prediction = tg.classify(tg.Graph.from_points(points, k=2), [0] + [-1] * 18 + [1, -1])
    assert prediction.labels[[1, 18, 20]].tolist() == [0, 1, 1]


@pytest.mark.parametrize("n", [0, 1, 3])
def test_points_without_neighbours(device, n):
    graph = tg.Graph.from_points(torch.arange(n, device=device)[:, None], radius=0.5)
    assert (graph.num_nodes, graph.edge_index.shape) == (n, (2, 0))


@pytest.mark.usefixtures("small_blocks")
def test_derivatives(device):
    points = torch.randn(8, 12, dtype=torch.float64, device=device, requires_grad=True)
    bandwidth = torch.tensor(3.0, dtype=torch.float64, requires_grad=True)

    def weights(points, bandwidth=None):
        return tg.Graph.from_points(points, 3, bandwidth=bandwidth).edge_weight

    assert torch.autograd.gradcheck(weights, points, fast_mode=True)
    assert torch.autograd.gradcheck(weights, (points, bandwidth), fast_mode=True)
    assert torch.autograd.gradgradcheck(weights, (points, bandwidth), fast_mode=True)
    doubled = weights(points.repeat(2, 1)).sum()
    assert torch.autograd.grad(doubled, points)[0].isfinite().all()


def test_memory_is_bounded():
    points = torch.randn(10_000, 200, requires_grad=True)
    with LargestTensor() as largest:
        tg.Graph.from_points(points).edge_weight.sum().backward()
    assert largest.elements <= 1 << 23


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": [1.0, 2.0]}, r"shape \(nodes, dimensions\)"),
        ({"points": [[1.0], [np.nan]]}, r"points\[1, 0\] is nan"),
        ({"k": 0}, "k must be an integer of at least 1"),
        ({"k": 2, "radius": 1.0}, "not both"),
        ({"radius": -1}, "radius must be positive"),
        ({"bandwidth": 0}, "bandwidth is 0"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        tg.Graph.from_points(**{"points": torch.rand(5, 2)} | arguments)


@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_neighbours_that_float32_cannot_tell_apart(device, request, precision):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision(precision)
    spreads = torch.logspace(-5, 0, 6).repeat_interleave(60)[:, None]
    points = (torch.randn(6, 40).repeat_interleave(60, 0) + spreads * torch.randn(360, 40)).double()
    nearest = (points[:, None] - points).norm(dim=2).topk(6, largest=False).indices[:, 1:]
    chosen = torch.zeros(360, 360, dtype=torch.bool).scatter_(1, nearest, True)
    found = tg.Graph.from_points(points.to(device), k=5).adjacency().to_dense() > 0
    assert found.cpu().equal(chosen | chosen.T)
