import numpy as np
import pytest
import scipy.sparse
import torch
from graphs import LargestTensor, close, count_calls
from sklearn.datasets import make_moons
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

import torchgsp as tg
from torchgsp.engine import selection
from torchgsp.engine.reference import ReferenceEngine
from torchgsp.graph import coordinates, neighbours
from torchgsp.graph.search import DensePoints, approximate, dispatch, nearest, nearest_to


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(neighbours, "_BLOCK_ELEMENTS", 64)


@pytest.fixture(params=["all pairs", "cells", "cells in plain torch"])
def search(request, monkeypatch):
    """Sends a few hundred points down each path that a large set or another device would take."""
    if request.param != "all pairs":
        monkeypatch.setattr(dispatch, "_FEW_POINTS", 0)
        monkeypatch.setattr(dispatch, "_TREE_DIMENSIONS", 0)
        monkeypatch.setattr(dispatch, "_EXACT_CELL_SIZE", 48)
    if request.param == "cells in plain torch":
        monkeypatch.setattr(selection, "engine_type", lambda device: ReferenceEngine)


def distances(queries, points):
    return torch.cdist(
        queries.double(), points.double(), compute_mode="donot_use_mm_for_euclid_dist"
    )


def joined(points, k):
    nearest = distances(points, points).fill_diagonal_(np.inf).topk(k, largest=False).indices
    chosen = torch.zeros(len(points), len(points), dtype=torch.bool).scatter_(1, nearest, True)
    return chosen | chosen.T


def matrix(graph):
    return graph.adjacency().to_dense().cpu()


@pytest.mark.usefixtures("search")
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
    points = torch.randint(2, (20_000, 2))
    graph, kinds = tg.Graph.from_points(points, k=3), points @ torch.tensor([1, 2])
    assert graph.degree.min() >= 3
    assert graph.edge_index.shape[1] <= 12 * len(points)
    labels = torch.where(torch.arange(len(points)) % 500 == 499, kinds, -1)
    assert tg.classify(graph, labels, balance=1).labels.equal(kinds)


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
    points = torch.randn(4000, 200, requires_grad=True)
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
        ({"metric": "manhattan"}, "metric must be one of 'euclidean', 'cosine'"),
        ({"points": [[1, 2], [0, 0]], "metric": "cosine"}, "row 1 of points is zero"),
        (
            {"points": scipy.sparse.eye(4001, 4000), "metric": "cosine"},
            "row 4000 of points is zero",
        ),
        ({"points": scipy.sparse.eye(4000, k=2, format="csr") * np.inf}, r"points\[0, 2\] is inf"),
        ({"batch": [0, 1]}, "one graph index for each point"),
        ({"batch": [0, 0, 0, 0, -1]}, "numbered from 0"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        tg.Graph.from_points(**{"points": torch.rand(5, 2)} | arguments)


@pytest.mark.usefixtures("search")
@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_neighbours_that_float32_cannot_tell_apart(device, request, precision):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision(precision)
    spreads = torch.logspace(-5, 0, 6).repeat_interleave(60)[:, None]
    points = (torch.randn(6, 40).repeat_interleave(60, 0) + spreads * torch.randn(360, 40)).double()
    assert (matrix(tg.Graph.from_points(points.to(device), k=5)) > 0).equal(joined(points, 5))


@pytest.mark.usefixtures("search")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_one_huge_feature_hides_no_neighbour(device, dtype):
    points = torch.randn(400, 20, dtype=torch.float64) * (1e4 if dtype == torch.int64 else 1)
    points[::2, 3] += 1e13 if dtype == torch.int64 else 1e9
    points = points.to(dtype)
    with torch.autocast(device.type):
        assert (matrix(tg.Graph.from_points(points.to(device), 5)) > 0).equal(joined(points, 5))
    found = nearest_to(
        DensePoints(points[:50].double()), DensePoints(points[50:].double()), 5
    ).found
    assert found.equal(distances(points[:50], points[50:]).topk(5, largest=False).indices)


@pytest.mark.usefixtures("search")
@pytest.mark.parametrize("seed", range(6))
def test_the_nearest_distances_are_exact_on_awkward_points(device, seed):
    torch.manual_seed(seed)
    size, width, k = 250 + 13 * seed, (3, 7, 40, 300, 12, 6)[seed], (1, 4, 9, 3, 70, 20)[seed]
    points = [
        torch.randint(12, (size, width)).float(),
        torch.randn(size, width) / torch.randn(size, 1) ** 3,
        torch.eye(width)[torch.randint(width, (size, 2))].sum(1),
        torch.randn(size, 2) @ torch.randn(2, width),
        torch.randn(size, width) + 30 * torch.randn(5, width)[torch.randint(5, (size,))],
        torch.randn(size, width) * torch.logspace(-25, 5, size)[:, None],
    ][seed]
    found, squares = nearest(DensePoints(points.to(device)), k, exact=True)
    truth = distances(points, points).fill_diagonal_(np.inf)
    expected = truth.topk(k, largest=False).values
    torch.testing.assert_close(truth.gather(1, found.cpu()), expected, rtol=1e-12, atol=0)
    torch.testing.assert_close(squares.sqrt().cpu(), expected, rtol=1e-12, atol=0)


@pytest.mark.parametrize("copies", [8, 13])
@pytest.mark.parametrize("kind", ["plane", "space", "multiples", "sparse"])
def test_copies_do_not_cut_the_graph_apart(device, monkeypatch, kind, copies):
    points, classes = (a.repeat(copies, 0) for a in make_moons(300, noise=0.05, random_state=0))
    if kind != "plane":
        points = np.c_[points, np.full((len(points), 10), 3)]
    if kind == "multiples":
        points *= np.random.default_rng(0).uniform(1, 9, (len(points), 1))
    points = torch.tensor(points, dtype=torch.float32, device=device)
    if kind == "sparse":
        monkeypatch.setattr(coordinates, "_FEW_ELEMENTS", 0)
        points = scipy.sparse.csr_array(points.cpu().numpy())
        points.resize(len(classes), 500)
    graph = tg.Graph.from_points(points, metric="cosine" if kind == "multiples" else "euclidean")
    labels = np.where(np.arange(len(classes)) % (15 * copies) == 0, classes, -1)
    assert (tg.classify(graph, labels).labels.cpu().numpy() == classes).all()


def test_copies_keep_their_true_neighbours(device):
    points = torch.randn(60, 8).repeat_interleave(torch.randint(1, 9, (60,)), 0)
    truth = distances(points, points).fill_diagonal_(np.inf)
    edges = truth.where(matrix(tg.Graph.from_points(points.to(device), 5)) > 0, np.inf)
    assert edges.topk(5, largest=False).values.equal(truth.topk(5, largest=False).values)


@pytest.mark.parametrize("choice", [{"k": 4}, {"radius": 0.4}])
def test_the_cosine_matches_scikit_learn(device, choice):
    points = torch.randn(200, 9, dtype=torch.float64)
    build = kneighbors_graph if "k" in choice else radius_neighbors_graph
    lengths = build(points, *choice.values(), mode="distance", metric="cosine")
    lengths = lengths.maximum(lengths.T).toarray()
    points = (points * torch.logspace(-200, 200, 200, dtype=torch.float64)[:, None]).to(device)
    graph = tg.Graph.from_points(points, bandwidth=0.5, metric="cosine", **choice)
    close(matrix(graph), (lengths > 0) * np.exp(-4 * lengths), 1e-9)

    def weights(points):
        return tg.Graph.from_points(points, 2, metric="cosine").edge_weight

    assert torch.autograd.gradcheck(weights, points[99:102].requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("options", [{"k": 4}, {"radius": 2.0}, {"metric": "cosine"}])
@pytest.mark.parametrize("dimensions", [2, 8])
def test_each_graph_of_a_batch_is_built_as_it_would_be_alone(device, dimensions, options):
    batch = torch.repeat_interleave(torch.tensor([30, 1, 0, 3, 520, 12, 2]))
    batch = batch[torch.randperm(len(batch))]
    points = torch.randn(len(batch), dimensions, dtype=torch.float64) * (1 + batch[:, None])
    points[batch == 5] = points[batch == 0][:6].repeat(2, 1)
    graph = tg.Graph.from_points(points.to(device), batch=batch.to(device), **options)
    assert graph.batch.cpu().equal(batch)
    whole = matrix(graph)
    for member in batch.unique():
        alone = matrix(tg.Graph.from_points(points[batch == member], **options))
        close(whole[batch == member][:, batch == member], alone, 1e-12)


@pytest.mark.parametrize("options", [{"k": 4}, {"radius": 3.0}, {"metric": "cosine"}])
@pytest.mark.parametrize("few", [0, 4096])
def test_sparse_rows_give_the_graph_of_dense_ones(monkeypatch, options, few):
    monkeypatch.setattr(coordinates, "_FEW_ELEMENTS", 0)
    monkeypatch.setattr(dispatch, "_FEW_POINTS", few)
    rows = scipy.sparse.random_array((200, 400), density=0.04, rng=0).tocsr()
    # Counts, which are full of ties.
    rows = rows if "metric" in options else (rows > 0.6).astype(np.int8)
    sparse, dense = (tg.Graph.from_points(r, **options) for r in (rows, rows.toarray()))
    assert sparse.dtype == dense.dtype
    close(matrix(sparse), matrix(dense), 1e-7)


@pytest.mark.parametrize("kind", ["space", "descent", "embeddings", "noise", "outliers"])
def test_the_approximate_search_reaches_its_recall(device, monkeypatch, kind):
    points = torch.randn(4200, 40 if kind == "noise" else 6)
    if kind == "embeddings":
        points = points @ torch.randn(6, 260) + 0.3 * torch.randn(len(points), 260)
    if kind == "descent":
        monkeypatch.setattr(approximate, "_VISITS_A_DESCENT", 2)
        points = torch.randn(4200, 8) @ torch.randn(8, 20)
    if kind == "outliers":
        points /= torch.rand(len(points), 1) ** 2
    runs = count_calls(monkeypatch, dispatch, "compare_cells")
    visits = count_calls(monkeypatch, approximate.CellIndex, "visit")
    descents = count_calls(monkeypatch, approximate, "descents")
    found = nearest(DensePoints(points.to(device)), 10, exact=False).found.cpu()
    truth = distances(points[::7], points).topk(11, largest=False).indices[:, 1:]
    assert (truth[:, :, None] == found[::7, None]).any(2).float().mean() >= approximate.RECALL
    assert found.min() >= 0
    assert found.sort(1).values.diff().all()
    if kind == "descent" and device.type == "cpu":
        assert len(visits) == len(descents) == 1
    if kind != "outliers":
        assert len(runs) == (kind == "noise")


def test_the_same_points_give_the_same_graph_and_leave_the_generator_alone(device, request):
    points, state = torch.randn(4200, 7).to(device), torch.get_rng_state()
    first = tg.Graph.from_points(points, exact=False)
    assert torch.get_rng_state().equal(state)
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    second = tg.Graph.from_points(points, exact=False)
    assert first.edge_index.equal(second.edge_index)
    assert first.edge_weight.equal(second.edge_weight)


def test_a_search_that_falls_short_of_its_recall_works_harder(monkeypatch):
    points, visit, calls = torch.randn(4200, 6), approximate.CellIndex.visit, []

    def lazy_at_first(index, visits, *others):
        calls.append(visits)
        return visit(index, 1 if len(calls) == 1 else visits, *others)

    monkeypatch.setattr(approximate.CellIndex, "visit", lazy_at_first)
    squares = nearest(DensePoints(points), 10, exact=False).squares[::7].sqrt()
    last = distances(points[::7], points).topk(11, largest=False).values[:, -1:]
    assert (squares <= last * (1 + 1e-6)).float().mean() >= approximate.RECALL
    assert len(calls) == 2


@pytest.mark.usefixtures("search")
def test_a_radius_in_many_dimensions():
    points = torch.randn(400, 3) @ torch.randn(3, 300) + 0.1 * torch.randn(400, 300)
    expected = distances(points, points).fill_diagonal_(np.inf) <= 9
    assert (matrix(tg.Graph.from_points(points, radius=9)) > 0).equal(expected)
