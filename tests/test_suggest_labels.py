import pytest
import torch
from graphs import LargestTensor, random_graph, sparse_labels

import torchgsp as tg


def unlabelled(graph):
    return torch.full((graph.num_nodes,), -1, device=graph.device)


def test_each_community_gets_a_label_before_any_gets_two(device):
    graph = tg.generators.stochastic_block([100] * 8, 0.001 + 0.1 * torch.eye(8)).to(device)
    labels = sparse_labels(800, [0, 100]).to(device)
    assert sorted((tg.suggest_labels(graph, labels, 6) // 100).tolist()) == list(range(2, 8))


def test_suggested_labels_beat_random_ones():
    graph = tg.generators.sensor(3000)
    truth = (4 * graph.positions).long() @ torch.tensor([4, 1])

    def accuracy(nodes):
        labels = unlabelled(graph).index_put((nodes,), truth[nodes])
        return (tg.classify(graph, labels).labels == truth).float().mean()

    at_random = sum(accuracy(torch.randperm(3000)[:40]) for _ in range(4)) / 4
    assert accuracy(tg.suggest_labels(graph, unlabelled(graph), 40)) > at_random + 0.03


@pytest.mark.parametrize("known", [[], [0]])
def test_every_component_without_a_label_gets_one(known):
    batch = tg.Graph.from_graphs(tg.generators.path(n) for n in (600, 1, 40, 2, 5, 1))
    graph = tg.Graph.from_edges(batch.edge_index, num_nodes=batch.num_nodes)
    labels = unlabelled(graph).index_fill(0, torch.tensor(known).long(), 0)
    chosen = tg.suggest_labels(graph, labels, 6 - len(known))
    assert sorted(batch.batch[chosen].tolist()) == list(range(len(known), 6))


def test_a_crowd_of_isolated_nodes_does_not_take_the_batch():
    graph = tg.Graph.from_edges(tg.generators.grid(30, 30).edge_index, num_nodes=925)
    assert (tg.suggest_labels(graph, unlabelled(graph), 30) < 900).sum() >= 28


@pytest.mark.parametrize(("nodes", "edges"), [(5, 0), (9, 12), (300, 500)])
def test_asking_for_every_unlabelled_node_returns_each_once(nodes, edges):
    graph, labels = random_graph(nodes, edges), sparse_labels(nodes, [0, 1, 2], [4, 4, 9])
    assert sorted(tg.suggest_labels(graph, labels, nodes - 3).tolist()) == list(range(3, nodes))
    assert len(tg.suggest_labels(graph, labels, 0)) == 0
    with pytest.raises(ValueError, match=f"only {nodes - 3} nodes have no label"):
        tg.suggest_labels(graph, labels, nodes - 2)


def test_only_the_generator_changes_the_result():
    graph, state = tg.generators.sensor(400), torch.get_rng_state()
    seeded = [torch.Generator().manual_seed(seed) for seed in (1, 1, 2)]
    found = [
        tg.suggest_labels(graph, unlabelled(graph), 10, each) for each in [None, None, *seeded]
    ]
    assert found[0].equal(found[1])
    assert found[2].equal(found[3])
    assert not found[3].equal(found[4])
    assert torch.get_rng_state().equal(state)


def test_memory_does_not_grow_with_the_nodes_times_the_batch():
    graph = tg.generators.grid(200, 100)
    with LargestTensor() as largest:
        tg.suggest_labels(graph, unlabelled(graph), 260)
    assert largest.elements <= 70 * 20_000
