import numpy as np
import pytest
import torch
from graphs import LargestTensor, close, count_calls, random_graph, sparse_labels, variable
from oracles import dense_filter, dense_laplacian

import torchgsp as tg
from torchgsp.graph import adjacency_of
from torchgsp.learning import validation
from torchgsp.learning.sources import as_sources


def blocks(sizes, inside, between):
    graph = tg.generators.stochastic_block(
        sizes, between + (inside - between) * torch.eye(len(sizes))
    )
    return graph, torch.repeat_interleave(torch.tensor(sizes))


def reveal(truth, count):
    return torch.where(torch.randperm(len(truth), device=truth.device) < count, truth, -1)


def accuracy(graph, labels, truth, **options):
    right = tg.classify(graph, labels, **options).labels == truth
    return float(right[labels < 0].float().mean())


def test_poisson_learning_solves_its_equation_on_each_component(device):
    parts = [random_graph(30, 200, seed) for seed in range(4)]
    batch = tg.Graph.from_graphs(parts)
    graph = tg.Graph.from_edges(batch.edge_index, batch.edge_weight)
    labels = sparse_labels(120, [0, 1, 2, 3, 30, 31, 32, 60], [0, 0, 1, 2, 1, 2, 2, 1])
    result = tg.classify(graph.to(device), labels.to(device), method="poisson")
    for k in 0, 1:
        own = labels[30 * k : 30 * k + 30]
        present = own[own >= 0].unique()
        y = (own[:, None] == present).double()
        u = torch.as_tensor(dense_laplacian(parts[k])).pinverse(1e-12) @ (
            y - (own >= 0)[:, None] * y.sum(0) / y.sum()
        )
        u -= parts[k].degree @ u / parts[k].degree.sum()
        spread = parts[k].degree @ u.amax(1) / parts[k].degree.sum()
        found = result.probabilities[30 * k : 30 * k + 30].cpu()
        close(found[:, present], (3 * u / spread).softmax(1), 1e-4)
    assert result.labels[60:].tolist() == [1] * 30 + [-1] * 30
    close(result.probabilities[90:], torch.full((30, 3), 1 / 3), 1e-7)


@pytest.mark.parametrize(("decades", "alpha"), [(0, 1e5), (2, 1e5), (8, 1e5), (1, 30), (1, 1e3)])
def test_poisson_learning_centres_the_shares_of_the_filter(decades, alpha):
    ring = torch.stack([torch.arange(300), torch.arange(1, 301) % 300])
    pairs = torch.cat([ring, torch.randint(60, (2, 40))], 1)
    graph = tg.Graph.from_edges(pairs, 10 ** (decades * torch.rand(340)))
    labels = sparse_labels(300, [0, 10, 20, 30, 40], [0, 1, 2, 2, 1])
    y = (labels[:, None] == torch.arange(3)).double()
    exact = graph.to(torch.float64)
    scores = torch.as_tensor(dense_filter(exact, y, alpha, 0.0))
    centred = scores / scores.sum(1, keepdim=True) - y.sum(0) / 5
    spread = exact.degree @ centred.amax(1) / exact.degree.sum()
    found = tg.classify(graph, labels, alpha, method="poisson").probabilities
    close(found, (3 * centred / spread).softmax(1), 1e-3)


def test_poisson_learning_is_right_along_a_tail_without_labels():
    tail = torch.stack([torch.arange(4999, 5149), torch.arange(5000, 5150)])
    graph = tg.Graph.from_edges(torch.cat([torch.randint(5000, (2, 50_000)), tail], 1))
    labels = sparse_labels(5150, range(6), [0, 1, 2] * 2)
    found = tg.classify(graph, labels, method="poisson").probabilities
    shares = tg.classify(graph.to(torch.float64), labels, 1e5, 0.0).probabilities - 1 / 3
    degree = graph.degree.double()
    close(found, (3 * shares * degree.sum() / (degree @ shares.amax(1))).softmax(1), 1e-3)


def test_balance_weighs_labels_by_their_class():
    graph, labels = random_graph(20, 90), sparse_labels(20, [0, 1, 2, 3, 4], [5, 5, 5, 5, 8])
    y = (labels[:, None] == torch.tensor([5, 8])).double() / torch.tensor([2.0, 1.0])
    scores = torch.as_tensor(dense_filter(graph, y, 4.0, 0.3))
    found = tg.classify(graph, labels, 4.0, 0.3, balance=0.5).probabilities
    close(found, scores / scores.sum(1, keepdim=True), 1e-7)


@pytest.mark.parametrize("method", ["filter", "poisson"])
def test_priors_set_the_sizes_of_the_classes(method, device):
    graph = tg.generators.sensor(2000).to(device)
    labels = sparse_labels(2000, range(12), [0, 1, 2] * 4).to(device)
    found = tg.classify(graph, labels, method=method, priors=[6, 3, 1])
    close(found.labels.bincount() / 2000, [0.6, 0.3, 0.1], 0.04)
    close(found.probabilities.sum(1), torch.ones(2000), 1e-5)


def test_priors_never_carry_a_class_into_another_component():
    graph = tg.Graph.from_edges([[0, 1, 2, 4, 6], [1, 2, 3, 5, 7]])
    found = tg.classify(graph, sparse_labels(8, [0, 4]), priors=[0.01, 0.99])
    assert found.labels.tolist() == [0, 0, 0, 0, 1, 1, -1, -1]
    assert found.probabilities[6:].tolist() == [[0.5, 0.5]] * 2


@pytest.mark.parametrize("options", [{"method": "poisson"}, {"balance": 0.7, "priors": [1, 2]}])
def test_each_graph_of_a_batch_gets_its_own_result(options):
    graphs = [random_graph(n, 4 * n, n) for n in (15, 25)]
    labels = [sparse_labels(15, [0, 1, 2], [0, 1, 1]), sparse_labels(25, range(4), [0, 0, 0, 1])]
    alone = [
        tg.classify(*task, **options).probabilities for task in zip(graphs, labels, strict=True)
    ]
    together = tg.classify(tg.Graph.from_graphs(graphs), torch.cat(labels), **options)
    close(together.probabilities, torch.cat(alone), 1e-6)


@pytest.mark.parametrize("method", ["filter", "poisson"])
def test_the_options_are_differentiable(method, device):
    graph = random_graph(14, 22, seed=3).to(device)
    labels = sparse_labels(14, [0, 1, 2], [0, 1, 1]).to(device)

    def probabilities(alpha, sigma, balance, priors, edge_weight):
        options = {"balance": balance, "priors": priors, "edge_weight": edge_weight}
        return tg.classify(graph, labels, alpha, sigma, method=method, **options).probabilities

    inputs = [variable(value, device) for value in (3, 0.3, 0.5, [1, 2], graph.edge_weight)]
    assert torch.autograd.gradcheck(probabilities, inputs, fast_mode=True)


@pytest.mark.parametrize(("count", "enough"), [(12, 1000), (150, 1000), (150, 40)])
def test_held_out_scores_are_those_of_a_filter_without_their_fold(count, enough, device):
    graph, labels = random_graph(200, 900), reveal(torch.arange(200) % 3, count)
    sources = as_sources(graph.to(device), labels.to(device))
    check, alphas = validation.Validation(sources, 200, 8, enough), [20.0, 5.0, 0.5]
    scores = check.solve(adjacency_of(graph.to(device)), alphas).scores().held_out.cpu()
    nodes, fold = sources.nodes.cpu(), check.fold.cpu()
    for row, k in list(enumerate(check.held_out.tolist()))[::9]:
        y = (labels.index_fill(0, nodes[fold == fold[k]], -1)[:, None] == torch.arange(3)).double()
        y /= graph.degree**validation.SIGMA @ y
        for alpha, found in zip(alphas, scores[:, row], strict=True):
            expected = torch.as_tensor(dense_filter(graph, y, alpha, validation.SIGMA))[nodes[k]]
            close(found / found.sum(), expected / expected.sum(), 1e-3)


def test_class_weight_scales_the_labels_of_each_class():
    graph, labels = random_graph(20, 90), sparse_labels(20, [0, 1, 2], [5, 5, 8])
    y = (labels[:, None] == torch.tensor([5, 8])).double() * torch.tensor([0.25, 3.0])
    scores = torch.as_tensor(dense_filter(graph, y, 4.0, 0.3))
    found = tg.classify(graph, labels, 4.0, 0.3, class_weight=[0.25, 3.0]).probabilities
    close(found, scores / scores.sum(1, keepdim=True), 1e-7)


def test_tuning_keeps_up_with_poisson_learning_on_noisy_points():
    truth = torch.arange(1500) % 5
    graph = tg.Graph.from_points(0.3 * torch.randn(5, 100)[truth] + torch.randn(1500, 100))
    labels = reveal(truth, 100)
    tuned = accuracy(graph, labels, truth, **tg.tune(graph, labels))
    assert tuned > accuracy(graph, labels, truth, method="poisson") - 0.03
    assert tuned > accuracy(graph, labels, truth) + 0.05


def test_tuning_smooths_less_where_classes_are_small_patches(device):
    graph = tg.generators.sensor(3000).to(device)
    truth = (graph.positions * 8).long().sum(1) % 2
    labels = reveal(truth, 1200)
    chosen = tg.tune(graph, labels)
    assert chosen["alpha"] < 10
    assert accuracy(graph, labels, truth, **chosen) > accuracy(graph, labels, truth)


def test_tuning_learns_to_ignore_weights_that_are_noise():
    graph, truth = blocks([400, 400], 0.03, 0.008)
    pairs = graph.edge_index[:, graph.edge_index[0] < graph.edge_index[1]]
    graph = tg.Graph.from_edges(pairs, (3 * torch.randn(pairs.shape[1])).exp(), 800)
    labels = reveal(truth, 200)
    chosen = tg.tune(graph, labels)
    assert chosen["edge_weight"].log().std() < 1
    assert accuracy(graph, labels, truth, **chosen) > accuracy(graph, labels, truth) + 0.1


def test_features_teach_the_weights_which_edges_to_cut(device):
    graph, truth = blocks([300, 300], 0.02, 0.014)
    features = torch.randn(600, 6) * torch.tensor([0.3, 1, 10, 100, 1e-3, 0])
    features[:, 0] += truth
    graph, truth, features = graph.to(device), truth.to(device), features.to(device)
    labels = reveal(truth, 100)
    plain = accuracy(graph, labels, truth, **tg.tune(graph, labels))
    assert accuracy(graph, labels, truth, **tg.tune(graph, labels, features)) > plain + 0.15


def test_the_result_does_not_depend_on_how_edges_are_listed():
    graph = tg.generators.sensor(300).to(torch.float64)
    labels = reveal((graph.positions[:, 0] > 0.5).long(), 30)
    is_first = graph.edge_index[0] < graph.edge_index[1]
    halves = graph.edge_index[:, is_first].repeat(1, 2), graph.edge_weight[is_first].repeat(2) / 2
    first, second = (
        tg.classify(g, labels, **tg.tune(g, labels)) for g in (graph, tg.Graph.from_edges(*halves))
    )
    close(first.probabilities, second.probabilities, 1e-3)


def test_many_labels_cost_a_few_narrow_solves(monkeypatch):
    graph = tg.generators.grid(200, 150)
    labels = reveal(torch.arange(30_000) // 10_000, 20_000)
    solves = count_calls(monkeypatch, validation, "respond")
    with LargestTensor() as largest:
        tg.tune(graph, labels)
    assert len(solves) <= 11
    assert largest.elements < 10 * 30_000


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_tuning_works_in_any_mode_and_leaves_no_gradient(mode):
    graph = random_graph(60, 200)
    labels = reveal(torch.arange(60) % 2, 20)
    weights = graph.edge_weight.clone().requires_grad_()
    with mode():
        chosen = tg.tune(graph.with_weights(weights), labels.clone())
    assert chosen["alpha"] == pytest.approx(tg.tune(graph, labels)["alpha"])
    assert weights.grad is None
    assert not chosen["edge_weight"].requires_grad


@pytest.mark.parametrize(
    "labels", [[-1] * 8, [3] + [-1] * 7, [0, 1] + [-1] * 6, [0] * 7 + [1], [0, 1] * 4]
)
@pytest.mark.parametrize("edges", [0, 12])
def test_any_labelling_gives_usable_arguments(labels, edges):
    graph = random_graph(8, edges)
    found = tg.classify(graph, labels, **tg.tune(graph, labels, torch.ones(8, 2)))
    assert found.probabilities.isfinite().all()
    assert set(found.labels.tolist()) <= {-1, *labels}


def test_tuning_beats_the_defaults_on_usps(dataset):
    data = dataset("ssl_usps")
    graph = tg.Graph.from_edges(data["edge_index"], data["edge_weight"])
    truth = torch.tensor(data["y"]).long()
    labels = torch.tensor(np.where(data["train_mask"], data["y"], -1)).long()
    tuned = accuracy(graph, labels, truth, **tg.tune(graph, labels))
    assert tuned > accuracy(graph, labels, truth) + 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "laplace"}, "method must be one of"),
        ({"priors": [1, 2, 3]}, "one size for each class"),
        ({"priors": [1, 0]}, r"priors\[1\] is 0"),
        ({"class_weight": [1]}, "one factor for each class"),
        ({"class_weight": [1, -1]}, r"class_weight\[1\] is -1"),
        ({"balance": 9}, "balance is 9"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        tg.classify(tg.generators.path(3), [0, -1, 1], **options)
