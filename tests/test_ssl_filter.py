import numpy as np
import pytest
import scipy.sparse.linalg
import torch
from graphs import (
    LargestTensor,
    check_derivatives,
    close,
    grid_edges,
    import_pyg,
    path_edges,
    random_graph,
    ring_edges,
    star_edges,
    variable,
)
from oracles import dense_filter, dense_weights

import torchgsp as tg


def relative_errors(actual, expected, reference):
    return (actual.cpu().double() - expected).norm(dim=0) / reference.cpu().double().norm(dim=0)


@pytest.mark.parametrize("sigma", [-0.5, 0, 0.3, 0.5, 1, 2])
@pytest.mark.parametrize("alpha", [0, 0.1, 9, 1000])
def test_matches_a_dense_solve(device, alpha, sigma):
    graph, y = random_graph(80, 130).to(device), torch.randn(80, 3).double().to(device)
    close(tg.ssl_filter(graph, y, alpha, sigma), dense_filter(graph, y, alpha, sigma), 1e-8)


@pytest.mark.parametrize("alpha", [1e-3, 1e-1, 10, 1e2, 1e3, 1e4, 1e5, 1e6])
@pytest.mark.parametrize(
    "edges", [path_edges(700), grid_edges(25), star_edges(600), torch.triu_indices(300, 300, 1)]
)
def test_float32_is_accurate_for_every_alpha(device, edges, alpha):
    graph = tg.Graph.from_edges(edges.to(device))
    n = graph.num_nodes
    y = torch.stack([torch.randn(n), torch.ones(n), torch.eye(n)[n // 3]], 1).to(device)
    filtered = tg.ssl_filter(graph, y, alpha)
    assert filtered.dtype == torch.float32
    assert relative_errors(filtered, dense_filter(graph, y, alpha), y).max() < 1.1e-5


def test_rounding_in_a_huge_hub_is_not_believed(device):
    leaves, alpha = 200_000, 99.0
    graph = tg.Graph.from_edges(star_edges(leaves).to(device))
    y = graph.degree.sqrt()[:, None].expand(-1, 3)  # The null vector passes unchanged.
    assert relative_errors(tg.ssl_filter(graph, y, alpha), y.cpu().double(), y).max() < 1.1e-5


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-5), (torch.float64, 1e-10)])
def test_each_column_meets_its_own_tolerance(device, dtype, rtol):
    graph = tg.Graph.from_edges(path_edges(50).to(device))
    laplacian = graph.to(torch.float64).laplacian("normalized").to_dense().cpu()
    noise = torch.randn(50).double()
    y = torch.stack([torch.linalg.eigh(laplacian)[1][:, 3], noise, 1e-12 * noise, 0 * noise], 1)
    y = y.to(dtype)
    filtered = tg.ssl_filter(graph, y.to(device), 9.0).cpu().double()
    assert relative_errors(filtered + 9 * laplacian @ filtered, y, y)[:3].max() < 1.1 * rtol
    assert not filtered[:, 3].any()


@pytest.mark.parametrize("seed", range(12))
def test_the_residual_is_that_of_the_printed_equation(device, seed):
    sigma, dtype = [0, 0.5, 1][seed % 3], [torch.float32, torch.float64][seed % 2]
    graph = random_graph(60, 100, seed, decades=12).to(device)
    y = torch.randn(60, 2, dtype=dtype, device=device)
    expected = dense_filter(graph, y, 5.0, sigma)
    errors = relative_errors(tg.ssl_filter(graph, y, 5.0, sigma), expected, expected)
    assert errors.max() < (1e-4 if dtype == torch.float32 else 1e-8)


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_the_scale_of_signal_and_weights_does_not_matter(device, size):
    graph, y = random_graph(40, 90, dtype=torch.float32).to(device), torch.randn(40, 2).to(device)
    scaled = graph.with_weights(graph.edge_weight * size)
    close(tg.ssl_filter(scaled, y * size, 9, 0) / size, dense_filter(graph, y, 9, 0), 1e-4)


def test_one_alpha_a_column_across_several_blocks(device):
    graph, y = random_graph(30, 70).to(device), torch.randn(30, 25, 3).double().to(device)
    alphas = [0.0, 2.0, 5000.0]
    expected = torch.stack([dense_filter(graph, y[..., k], a) for k, a in enumerate(alphas)], -1)
    close(tg.ssl_filter(graph, y, alphas), expected, 1e-8)
    close(tg.ssl_filter(graph, y.float(), alphas), expected, 1e-4)


def test_each_graph_of_a_batch_meets_its_own_tolerance(device):
    graphs = [random_graph(50, 80, seed).to(device) for seed in range(3)]
    signals = [size * torch.randn(50, 2, device=device) for size in (1e8, 1e-12, 0)]
    filtered = tg.ssl_filter(tg.Graph.from_graphs(graphs), torch.cat(signals), 30.0).split(50)
    for k in range(2):
        expected = dense_filter(graphs[k], signals[k], 30.0)
        assert relative_errors(filtered[k], expected, signals[k]).max() < 1.1e-5
    assert not filtered[2].any()


@pytest.mark.parametrize("columns", [1, 5, 40])
@pytest.mark.parametrize("kind", ["mesh", "scattered"])
def test_node_orders_are_invisible(device, kind, columns):
    n = 460**2 if device.type == "cuda" else 300**2
    edges = grid_edges(int(n**0.5)) if kind == "mesh" else torch.randint(n, (2, 2 * n))
    graph = tg.Graph.from_edges(torch.randperm(n)[edges].to(device), num_nodes=n)
    y = torch.randn(n, columns)
    filtered = tg.ssl_filter(graph, y.to(device), 3.0)
    assert torch.equal(filtered, tg.ssl_filter(graph, y.to(device), 3.0))
    laplacian = scipy.sparse.csgraph.laplacian(graph.to_scipy().astype(float), normed=False)
    scale = graph.degree.cpu().double().clamp(min=1).rsqrt()[:, None]
    f = filtered.cpu().double()
    image = f + 3 * scale * torch.from_numpy(laplacian @ (scale * f).numpy())
    assert relative_errors(image, y, y).max() < 1.1e-5


def test_scores_of_a_hub_are_not_clipped(device):
    y = torch.zeros(201, 2, device=device)
    y[1:81, 0] = y[81:, 1] = 1
    scores = tg.ssl_filter(tg.Graph.from_edges(star_edges(200).to(device)), y, 9)
    close(scores[0], [2.68, 4.02], 5e-3)


@pytest.mark.parametrize("n", [0, 1, 5])
def test_a_graph_without_edges_returns_its_input(device, n):
    graph = tg.Graph(torch.zeros(n, n, device=device))
    y = torch.randn(n, 2, device=device, requires_grad=True)
    filtered = tg.ssl_filter(graph, y, 9.0, 0.2)
    close(filtered, y, 1e-6)
    close(torch.autograd.grad(filtered.sum(), y)[0], torch.ones(n, 2), 1e-6)


def test_shapes_dtypes_and_strides_follow_the_signal(device):
    graph = random_graph(20, 50).to(device)
    y = torch.randint(5, (20, 4), device=device)
    expected = dense_filter(graph, y, 2.0)
    for dtype, atol in [(torch.float16, 5e-3), (torch.bfloat16, 4e-2), (torch.float32, 1e-4)]:
        assert tg.ssl_filter(graph, y.to(dtype), 2.0).dtype == dtype
        close(tg.ssl_filter(graph, y.to(dtype), 2.0), expected, atol)
    close(tg.ssl_filter(graph, y, 2.0), expected, 1e-8)
    close(tg.ssl_filter(graph, y[:, 0], 2.0), expected[:, 0], 1e-8)
    close(tg.ssl_filter(graph, y.double().T.contiguous().T[:, ::2], 2.0), expected[:, ::2], 1e-8)
    close(tg.ssl_filter(graph, y.view(20, 1, 2, 2), 2.0), expected.view(20, 1, 2, 2), 1e-8)
    frozen = y.cpu().numpy().astype(">f8")[:, ::-1]
    frozen.flags.writeable = False
    close(tg.ssl_filter(graph, frozen, np.float32(2)), expected.flip(1), 1e-8)
    assert tg.ssl_filter(graph, y[:, :0], 2.0).shape == (20, 0)


@pytest.mark.parametrize("sigma", [0.5, 0.1])
def test_a_warm_start_saves_iterations(device, sigma):
    graph, y = tg.Graph.from_edges(grid_edges(20).to(device)), torch.randn(400, 2).to(device)
    y[:, 1] = 0
    near = tg.ssl_filter(graph, y, 99.0, sigma, rtol=2e-5)
    expected = dense_filter(graph, y, 99.0, sigma)
    close(tg.ssl_filter(graph, y, 99.0, sigma, initial=near, max_iter=20), expected, 1e-4)
    close(tg.ssl_filter(graph, y, 99.0, sigma, initial=1e6 + 0 * y), expected, 1e-4)
    with pytest.raises(tg.ConvergenceError, match=r"residual of .* after 20 iterations.*max_iter"):
        tg.ssl_filter(graph, y, 99.0, sigma, max_iter=20)


def test_a_tolerance_beyond_float64_is_an_error_unless_it_is_the_default():
    graph, y = random_graph(40, 200), torch.rand(40).double()
    with pytest.raises(tg.ConvergenceError, match="loosen rtol"):
        tg.ssl_filter(graph, y, 1e9, rtol=1e-12)
    close(tg.ssl_filter(graph, y, 1e9), dense_filter(graph, y, 1e9), 1e-5)


def test_agrees_with_appnp_and_label_spreading():
    from sklearn.semi_supervised import LabelSpreading

    graph = tg.Graph.from_points(torch.rand(100, 2).double(), k=6)
    labels = torch.where(torch.rand(100) < 0.2, torch.randint(3, (100,)), -1)
    y = torch.eye(4).double()[labels, :3]
    filtered = tg.ssl_filter(graph, y, 4.0)
    appnp = import_pyg().nn.APPNP(200, 1 / 5, add_self_loops=False)
    close(filtered, appnp(y, graph.edge_index, graph.edge_weight), 1e-8)
    weights = dense_weights(graph).numpy()
    spreading = LabelSpreading(kernel=lambda *_: weights, alpha=0.8, tol=1e-14, max_iter=999)
    spreading.fit(np.zeros((100, 1)), labels.numpy())
    close(tg.classify(graph, labels, 4.0, 0.5).probabilities, spreading.label_distributions_, 1e-7)


@pytest.mark.parametrize("alpha", [2.0, [0.3, 20.0]])
@pytest.mark.parametrize("sigma", [0.5, 0.2])
def test_first_and_second_derivatives(device, alpha, sigma):
    graph = random_graph(8, 12, seed=3).to(device)
    inputs = [
        variable(value, device) for value in (torch.randn(8, 2), alpha, sigma, graph.edge_weight)
    ]

    def function(y, alpha, sigma, weights):
        return tg.ssl_filter(graph.with_weights(weights), y, alpha, sigma, rtol=1e-13)

    check_derivatives(function, inputs)


@pytest.mark.parametrize("alpha", [1e-3, 9.0, 900.0, 1e6])
def test_float32_gradients_match_a_dense_solve(device, alpha):
    graph = random_graph(200, 700, dtype=torch.float32).to(device)
    y, cotangent = torch.rand(2, 200, 3, device=device)
    parameters = [torch.tensor(value, requires_grad=True) for value in (alpha, 0.3)]
    inputs = [y.requires_grad_(), *parameters, graph.edge_weight.requires_grad_()]
    actual = torch.autograd.grad(tg.ssl_filter(graph, y, *parameters), inputs, cotangent)
    dense = dense_filter(graph, y, *(p.double() for p in parameters))
    expected = torch.autograd.grad(dense, inputs, cotangent.cpu().double())
    for ours, theirs in zip(actual, expected, strict=True):
        close(ours, theirs, 2e-3 * float(theirs.abs().max()))


def test_an_overflowed_gradient_arrives_as_nan_in_its_own_column(device):
    y = torch.randn(20, 2, device=device, requires_grad=True)
    cotangent = torch.ones_like(y)
    cotangent[3, 0] = torch.inf
    tg.ssl_filter(random_graph(20, 60).to(device), y, 5.0).backward(cotangent)
    assert y.grad[:, 0].isnan().all()
    assert y.grad[:, 1].isfinite().all()


@pytest.mark.parametrize(
    ("edges", "columns"), [(ring_edges(200_000), 2), (torch.triu_indices(500, 500, 1), 1000)]
)
def test_memory_is_linear_in_edges_and_signal(device, edges, columns):
    weights = torch.ones(edges.shape[1], device=device, requires_grad=True)
    graph = tg.Graph.from_edges(edges.to(device), weights)
    y = torch.randn(graph.num_nodes, columns, device=device)
    with LargestTensor() as largest:
        tg.ssl_filter(graph, y, 9.0).square().sum().backward()
    # A narrow signal is padded to eight columns for the products along the edges.
    assert largest.elements <= max(3 * y.numel(), 3 * len(weights), 9 * len(y))
    assert weights.grad.abs().sum() > 0


def test_autocast_changes_nothing(device):
    graph = random_graph(30, 80, dtype=torch.float32).to(device)
    weights, y = graph.edge_weight.requires_grad_(), torch.randn(30, 2, device=device)
    labels = torch.arange(30, device=device) % 5 - 1

    def run():
        results = (
            tg.ssl_filter(graph, y, [1.0, 9.0]),
            tg.classify(graph, labels).probabilities,
            tg.interpolate(graph, y, labels > 1),
        )
        return [*results, *(torch.autograd.grad(r.square().sum(), weights)[0] for r in results)]

    with torch.autocast(device.type):
        inside = run()
    assert all(map(torch.equal, inside, run()))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"graph": torch.eye(3)}, TypeError, "expected a torchgsp.Graph"),
        ({"y": torch.ones(2, 3)}, ValueError, r"y must have shape \(3, ...\).*\(2, 3\)"),
        ({"y": [0, np.nan, np.inf]}, ValueError, r"y\[1\] is nan"),
        ({"y": torch.ones(3, dtype=torch.cfloat)}, TypeError, "y must be real"),
        ({"y": ["a", "b", "c"]}, TypeError, "y must hold numbers"),
        ({"y": torch.ones(3, device="meta")}, ValueError, "y is on meta but the graph is on cpu"),
        ({"alpha": -1}, ValueError, "alpha is -1"),
        ({"alpha": [1, np.inf]}, ValueError, r"alpha\[1\] is inf"),
        ({"alpha": [1, 2, 3]}, ValueError, "alpha must be one number or broadcast"),
        ({"sigma": [0, 1]}, ValueError, "sigma must be one number"),
        ({"sigma": 1e4}, ValueError, "sigma = 10000 scales a node"),
        ({"rtol": 0}, ValueError, "rtol must lie"),
        ({"max_iter": 0.5}, ValueError, "max_iter must be an integer"),
        ({"initial": torch.ones(3)}, ValueError, "initial must have shape"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    good = {"graph": tg.Graph.from_edges(path_edges(3)), "y": torch.ones(3, 2), "alpha": 1}
    with pytest.raises(error, match=message):
        tg.ssl_filter(**good | change)
