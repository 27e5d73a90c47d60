import numpy as np
import pytest
import torch
from graphs import close, random_graph, sparse_labels
from sklearn.metrics import average_precision_score

import torchgsp as tg


def communities(sizes=(500, 400, 300, 300)):
    sizes = torch.tensor(sizes)
    graph = tg.generators.stochastic_block(sizes, 0.002 + torch.diag(6 / sizes))
    return graph, torch.repeat_interleave(sizes)


def reveal(truth, count):
    return torch.where(torch.randperm(len(truth)) < count, truth, -1)


def calibration_error(result, truth, labels):
    confidences, order = result.probabilities.amax(1)[labels < 0].sort()
    right = (result.labels == truth)[labels < 0][order].float()
    return np.mean([abs(float(part.mean())) for part in (confidences - right).chunk(10)])


def test_the_classes_are_those_of_its_settings_and_given_labels_are_kept(device):
    graph, truth = communities()
    graph, labels = graph.to(device), reveal(3 * truth + 2, 120).to(device)
    result, is_given = tg.label_nodes(graph, labels), labels >= 0
    plain = tg.classify(graph, labels, **result.settings)
    assert result.labels.equal(torch.where(is_given, labels, plain.labels))
    is_reached = result.labels >= 0
    assert result.classes[result.probabilities.argmax(1)][is_reached].equal(
        result.labels[is_reached]
    )
    assert (result.probabilities[is_given].amax(1) == 1).all()
    close(result.probabilities.sum(1), torch.ones(1500), 1e-5)
    assert result.suspicion.isnan().equal(~is_given)


def test_confidence_is_a_probability_and_the_interval_holds_the_truth():
    graph, truth = communities()
    errors, shares_errors, covers = [], [], []
    for labels in (reveal(truth, 200) for _ in range(6)):
        result = tg.label_nodes(graph, labels)
        accuracy = float((result.labels == truth)[labels < 0].float().mean())
        errors.append(calibration_error(result, truth, labels))
        shares_errors.append(calibration_error(tg.classify(graph, labels), truth, labels))
        covers.append(result.interval[0] <= accuracy <= result.interval[1])
        assert result.interval[1] - result.interval[0] < 0.15
    assert np.mean(errors) < 0.07 < np.mean(shares_errors) / 2
    assert sum(covers) >= 4


def test_labels_that_mean_nothing_get_the_accuracy_of_chance():
    graph = tg.generators.sensor(2000)
    result = tg.label_nodes(graph, reveal(torch.randint(4, (2000,)), 400))
    assert result.accuracy == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize("count", [120, 1400])
def test_changed_labels_are_the_suspect_ones(count):
    graph, truth = communities()
    labels = reveal(truth, count)
    is_changed = (labels >= 0) & (torch.rand(1500) < 0.1)
    labels[is_changed] = (labels + torch.randint(1, 4, (1500,)))[is_changed] % 4
    suspicion = tg.label_nodes(graph, labels).suspicion[labels >= 0]
    assert average_precision_score(is_changed[labels >= 0], suspicion) > 0.6
    assert 0 <= suspicion.min() < 0.05
    assert 0.5 < suspicion.max() <= 1


def test_priors_set_the_sizes_and_are_among_the_settings():
    graph = tg.generators.sensor(1500)
    labels = sparse_labels(1500, range(12), [0, 1, 2] * 4)
    result = tg.label_nodes(graph, labels, priors=[6, 3, 1])
    close(result.labels.bincount() / 1500, [0.6, 0.3, 0.1], 0.05)
    again = tg.classify(graph, labels, **result.settings).labels
    assert (again == result.labels)[labels < 0].float().mean() > 0.995


def test_one_label_a_class_gives_a_wide_interval_and_says_so():
    result = tg.label_nodes(tg.generators.sensor(300), sparse_labels(300, [0, 1, 2]))
    assert result.validated == 0
    assert result.interval[1] - result.interval[0] > 0.8
    assert "too few labels" in result.summary()


def test_nodes_that_no_label_reaches_count_as_wrong():
    graph = tg.Graph.from_edges(tg.generators.path(100).edge_index, num_nodes=180)
    labels = sparse_labels(180, range(2, 100, 5), [0] * 10 + [1] * 10)
    result = tg.label_nodes(graph, labels)
    assert (result.labels[100:] == -1).all()
    assert (result.probabilities[100:] == 0.5).all()
    assert 0.42 < result.accuracy <= result.interval[1] <= 0.5


@pytest.mark.parametrize(
    "labels", [[-1] * 8, [3] + [-1] * 7, [0, 1] + [-1] * 6, [0] * 7 + [1], [0, 1] * 4, [2] * 8]
)
@pytest.mark.parametrize("edges", [0, 12])
def test_any_labelling_gives_a_sound_result(labels, edges):
    result = tg.label_nodes(random_graph(8, edges), labels, features=torch.ones(8, 2))
    assert result.probabilities.dtype == torch.float64
    assert result.probabilities.isfinite().all()
    assert all(given in (-1, found) for given, found in zip(labels, result.labels, strict=True))
    assert 0 <= result.interval[0] <= result.accuracy <= result.interval[1] <= 1


def test_an_empty_graph_has_an_empty_result():
    assert len(tg.label_nodes(random_graph(0, 0), []).labels) == 0


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_result_is_the_same_in_any_mode_and_at_any_scale_of_the_weights(mode):
    graph = tg.generators.sensor(300)
    labels = reveal((graph.positions[:, 0] > 0.5).long(), 30)
    with mode():
        weights = (1e-20 * graph.edge_weight).requires_grad_()
        found = tg.label_nodes(graph.with_weights(weights), labels.clone())
    assert not found.probabilities.requires_grad
    close(found.probabilities, tg.label_nodes(graph, labels).probabilities, 5e-3)


def test_lastfm_is_calibrated(dataset):
    data = dataset("lastfm_asia")
    graph, truth = tg.Graph.from_edges(data["edge_index"]), torch.tensor(data["y"]).long()
    labels = reveal(truth, 360)
    assert calibration_error(tg.label_nodes(graph, labels), truth, labels) < 0.05
