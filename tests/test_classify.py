import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import torch
from graphs import (
    check_derivatives,
    close,
    grid_edges,
    path_edges,
    random_graph,
    ring_edges,
    sparse_labels,
    variable,
)
from oracles import dense_filter, exact_probabilities

import torchgsp as tg


def assert_exact(graph, labels, alpha, sigma, atol):
    prediction = tg.classify(graph, labels.to(graph.device), alpha, sigma)
    expected = exact_probabilities(graph, labels, alpha, sigma)
    assert torch.equal(prediction.labels.cpu() == -1, expected[:, 0].isnan())
    close(prediction.probabilities, expected.nan_to_num(1 / expected.shape[1]), atol)


@pytest.mark.parametrize("alpha", [1, 10])
@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 1e-3), (torch.float64, 1e-7)])
def test_right_on_every_node_of_a_path(device, alpha, dtype, atol):
    graph = tg.Graph.from_edges(path_edges(1000)).to(device, dtype)
    assert_exact(graph, sparse_labels(1000, [3, 4, 90, 411, 450]), alpha, 0.5, atol)


@pytest.mark.parametrize("alpha", [1, 10])
@pytest.mark.parametrize("nodes", [[17, 2040, 5555, 7090, 9901], [0, 2, 101, 204, 303]])
def test_right_on_every_node_of_a_grid(device, alpha, nodes):
    graph, labels = tg.Graph.from_edges(grid_edges(100)), sparse_labels(10_000, nodes)
    w = graph.to_scipy().astype(float)
    scale = scipy.sparse.diags_array(w.sum(1) ** -0.5)
    system = (1 + alpha) * scipy.sparse.eye_array(10_000) - alpha * scale @ w @ scale
    # Elimination in an M-matrix is accurate entry by entry, and nothing underflows on this grid.
    scores = scipy.sparse.linalg.spsolve(system.tocsc(), np.eye(6)[labels.numpy(), :5])
    prediction = tg.classify(graph.to(device), labels.to(device), alpha, 0.5)
    assert prediction.probabilities.dtype == torch.float32
    close(prediction.probabilities, scores / scores.sum(1, keepdims=True), 1e-3)


def test_right_on_a_long_ring_with_a_small_alpha(device):
    graph = tg.Graph.from_edges(ring_edges(3000).to(device))
    assert_exact(graph, sparse_labels(3000, [0, 1500]), 0.1, 0.5, 1e-3)


@pytest.mark.parametrize("seed", range(40))
def test_right_whatever_the_weights(device, seed):
    rng = np.random.default_rng(seed)
    dtype, atol = [(torch.float32, 1e-3), (torch.float64, 1e-7)][seed % 2]
    graph = random_graph(70, rng.integers(50, 120), seed, rng.choice([1, 10, 32]), dtype)
    labels = sparse_labels(70, rng.choice(70, 5, replace=False), [0, 1, 2, 1, 0])
    alpha, sigma = 10 ** rng.uniform(-3, 4), rng.choice([0, 0.5, 1, 1.5])
    assert_exact(graph.to(device), labels, alpha, sigma, atol)


@pytest.mark.parametrize("growth", [0.5, 2.0])
def test_right_when_walks_drift(device, growth):
    weights = growth ** torch.arange(-100.0, 100).double()
    graph = tg.Graph.from_edges(path_edges(201), weights).to(device)
    assert_exact(graph, sparse_labels(201, [0, 2]), 30.0, 0.5, 1e-7)


@pytest.mark.parametrize("alpha", [0, 1e-30, 1e6, 1e10])
def test_extreme_alphas(device, alpha):
    graph = tg.Graph.from_edges(path_edges(60).to(device))
    assert_exact(graph, sparse_labels(60, [0, 9]), alpha, 0.5, 1e-3)


def test_distant_nodes_take_the_nearer_class(device):
    graph = tg.Graph.from_edges(path_edges(100).to(device))
    prediction = tg.classify(graph, sparse_labels(100, [0, 1]).to(device), 9, 0.5)
    assert (prediction.labels[2:] == 1).all()


@pytest.mark.parametrize("bridge", [[], [0.0]])
def test_stranded_nodes_get_no_class_and_no_nan(device, bridge):
    edges = torch.tensor([[0, 1, 3, 2], [1, 2, 4, 3]], device=device)[:, : 3 + len(bridge)]
    weights = torch.tensor([1.0, 2, 1, *bridge], device=device, requires_grad=True)
    alpha, sigma = torch.tensor([2.0, 0.5], requires_grad=True)
    prediction = tg.classify(tg.Graph.from_edges(edges, weights), [0, -1, 1, -1, -1], alpha, sigma)
    assert prediction.labels.tolist() == [0, 1, 1, -1, -1]
    close(prediction.probabilities[3:], torch.full((2, 2), 0.5), 0)
    gradients = torch.autograd.grad(prediction.probabilities.log().sum(), (weights, alpha, sigma))
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


def test_classes_need_not_be_contiguous(device):
    graph = tg.Graph.from_edges(path_edges(4).to(device))
    prediction = tg.classify(graph, np.array([10**12, -1, -1, 5]))
    assert prediction.labels.tolist() == [10**12, 10**12, 5, 5]
    assert prediction.classes.tolist() == [5, 10**12]
    assert prediction.probabilities.shape == (4, 2)


@pytest.mark.parametrize("labels", [[], [-1], [4], [-1, 2, -1, 0, -1]])
def test_without_edges_labels_stay_as_they_are(device, labels):
    graph = tg.Graph(torch.zeros(len(labels), len(labels), device=device))
    assert tg.classify(graph, labels).labels.tolist() == labels


def test_graphs_of_a_batch_get_what_they_would_alone(device):
    graphs = [
        tg.Graph.from_edges(path_edges(n), torch.full((n - 1,), weight)).to(device)
        for n, weight in [(300, 1e10), (20, 1e-10), (5, 1.0)]
    ]
    labels = [sparse_labels(300, [0, 7]), sparse_labels(20, [19, 2]), torch.full((5,), -1)]
    together = tg.classify(tg.Graph.from_graphs(graphs), torch.cat(labels).to(device), 3.0, 0.0)
    pairs = zip(graphs[:2], labels, strict=False)
    close(
        together.probabilities[:320],
        torch.cat([exact_probabilities(*pair, 3.0, 0.0) for pair in pairs]),
        1e-3,
    )
    assert (together.labels[320:] == -1).all()


def test_derivatives_through_several_rounds(device):
    edges = torch.cat([path_edges(14), torch.tensor([[0, 5], [2, 9]])], 1).to(device)
    graph, labels = tg.Graph.from_edges(edges), sparse_labels(14, [0, 1]).to(device)
    inputs = [variable(value, device) for value in (0.05, 0.3, torch.rand(15) + 0.5)]

    def function(alpha, sigma, weights):
        return tg.classify(graph.with_weights(weights), labels, alpha, sigma).probabilities

    check_derivatives(function, inputs)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 5e-3), (torch.float64, 1e-6)])
@pytest.mark.parametrize("alpha", [0.5, 10.0])
def test_gradients_far_from_the_labels_match_a_dense_solve(device, dtype, rtol, alpha):
    edges = torch.cat([ring_edges(400), torch.stack([torch.arange(398), torch.arange(2, 400)])], 1)
    weights = (torch.rand(798, dtype=dtype, device=device) + 0.5).requires_grad_()
    graph, labels = tg.Graph.from_edges(edges.to(device), weights), sparse_labels(400, [0, 3, 90])
    parameters = [torch.tensor(value, dtype=dtype, requires_grad=True) for value in (alpha, 0.3)]
    inputs, cotangent = [*parameters, weights], torch.randn(400, 3, dtype=dtype)
    ours = tg.classify(graph, labels.to(device), *parameters).probabilities
    scores = dense_filter(graph, torch.eye(4)[labels, :3], *(p.double() for p in parameters))
    theirs = scores / scores.sum(1, keepdim=True)
    actual, expected = (torch.autograd.grad(p, inputs, cotangent.to(p)) for p in (ours, theirs))
    for got, wanted in zip(actual, expected, strict=True):
        # The gradient in alpha can be a tiny sum of terms of size 1.
        close(got, wanted, rtol * max(1.0, float(wanted.abs().max())))


@pytest.mark.parametrize(("name", "accuracy", "stranded"), [("cora", 713, 59), ("pubmed", 712, 0)])
def test_published_accuracy(device, dataset, name, accuracy, stranded):
    data = dataset(name)
    graph = tg.Graph.from_edges(data["edge_index"], num_nodes=int(data["num_nodes"])).to(device)
    prediction = tg.classify(graph, np.where(data["train_mask"], data["y"], -1), 9, 0.5)
    tested = prediction.labels.cpu().numpy()[data["test_mask"]]
    assert (tested == -1).sum() == stranded
    assert (tested.clip(min=0) == data["y"][data["test_mask"]]).sum() == accuracy


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"labels": [0.0, 1.0, -1.0]}, TypeError, "labels must hold integers"),
        ({"labels": [0, 1]}, ValueError, r"labels must have shape \(3,\)"),
        ({"labels": [0, -100, 1]}, ValueError, r"labels\[1\] is -100"),
        ({"alpha": [1, 2]}, ValueError, "alpha must be one number"),
        ({"alpha": 1e11}, ValueError, r"alpha is 1e\+11"),
        ({"sigma": np.nan}, ValueError, "sigma is nan"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        tg.classify(tg.Graph.from_edges(path_edges(3)), **{"labels": [0, 1, -1]} | change)
