import pytest
import torch
from graphs import close, import_pyg, random_graph, sparse_labels, variable

import torchgsp as tg


def test_it_is_the_limit_of_pygs(device):
    models = import_pyg().nn.models
    graph = tg.generators.stochastic_block([80] * 3, 0.02 + 0.1 * torch.eye(3))
    truth, is_known = torch.arange(240) // 80, torch.rand(240) < 0.2
    soft = (torch.eye(3)[truth] + torch.randn(240, 3)).mul(2).softmax(1)
    edge_index = graph.adjacency().to_sparse_coo().indices()
    theirs = models.CorrectAndSmooth(100, 0.75, 100, 0.8)
    expected = theirs.correct(soft, truth[is_known], is_known, edge_index)
    expected = theirs.smooth(expected, truth[is_known], is_known, edge_index)
    expected /= expected.sum(1, keepdim=True)

    labels = torch.where(is_known, truth, -1).to(device)
    found = tg.correct_and_smooth(graph.to(device), soft.to(device), labels, correction=3.0)
    close(found.probabilities.cpu()[~is_known], expected[~is_known], 1e-3)
    assert found.labels.cpu()[is_known].equal(truth[is_known])
    assert (found.labels.cpu() == truth).sum() > (soft.argmax(1) == truth).sum() + 40


def test_an_isolated_node_keeps_the_models_guess_and_a_class_needs_no_label():
    graph, soft = tg.Graph.from_edges([[0], [1]], num_nodes=3), torch.rand(3, 4).softmax(1)
    found = tg.correct_and_smooth(graph, soft, [2, -1, -1])
    close(found.probabilities[2], soft[2], 1e-5)
    assert found.classes.tolist() == [0, 1, 2, 3]
    close(tg.correct_and_smooth(graph, soft, [-1] * 3, smoothing=0).probabilities, soft, 1e-5)


def test_each_graph_of_a_batch_gets_its_own_result():
    graphs = [random_graph(n, 4 * n, n) for n in (15, 25)]
    softs = [torch.randn(n, 3).double().mul(n / 10).softmax(1) for n in (15, 25)]
    labels = [sparse_labels(15, [0, 1]), sparse_labels(25, range(4), [0, 0, 2, 1])]
    alone = [tg.correct_and_smooth(*task) for task in zip(graphs, softs, labels, strict=True)]
    both = tg.correct_and_smooth(tg.Graph.from_graphs(graphs), torch.cat(softs), torch.cat(labels))
    close(both.probabilities, torch.cat([each.probabilities for each in alone]), 1e-7)


def test_gradients():
    graph, labels = random_graph(12, 40), sparse_labels(12, [0, 1, 2])

    def probabilities(logits, correction, smoothing, weights):
        strengths = {"correction": correction, "smoothing": smoothing}
        task = graph.with_weights(weights), logits.softmax(1), labels
        return tg.correct_and_smooth(*task, **strengths).probabilities

    inputs = [variable(value, "cpu") for value in (torch.randn(12, 3), 2, 3, graph.edge_weight)]
    assert torch.autograd.gradcheck(probabilities, inputs, fast_mode=True)


@pytest.mark.parametrize(
    ("soft", "labels", "message"),
    [
        ([[2.0, -1.0]] * 2, [0, -1], "softmax"),
        ([[2.0, 1.0]] * 2, [0, -1], "softmax"),
        ([0.5, 0.5], [0, -1], "one column for each class"),
        ([[0.5, 0.5]] * 2, [2, -1], "only the columns 0 to 1"),
    ],
)
def test_bad_input_is_named(soft, labels, message):
    with pytest.raises(ValueError, match=message):
        tg.correct_and_smooth(tg.generators.path(2), soft, labels)
