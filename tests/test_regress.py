import numpy as np
import pytest
import torch
from graphs import close, variable
from scipy.sparse.csgraph import shortest_path

import torchgsp as tg
from benchmarks import examples
from torchgsp import generators
from torchgsp.graph import adjacency_of
from torchgsp.learning.geodesic import krige


def error_over_harmonic(graph, values, mask, truth=None):
    truth = values if truth is None else truth
    ours, harmonic = (
        examples.squared_errors(graph, method(graph, values, mask), truth, ~mask).mean()
        for method in (tg.regress, tg.interpolate)
    )
    return ours / harmonic


def test_it_beats_harmonic_interpolation_on_the_papers_second_example(device):
    graph, values, mask = examples.square(40, torch.Generator().manual_seed(5))
    assert error_over_harmonic(graph.to(device), values.float().to(device), mask.to(device)) < 0.93


@pytest.mark.parametrize("noise", [0, 1])
def test_it_does_no_harm_among_hubs(device, noise):
    graph = generators.barabasi_albert(600, 2).to(device)
    truth = tg.ssl_filter(graph, torch.randn(600, 30, device=device), 10.0, 1)
    values, mask = (
        truth + noise * truth.std() * torch.randn_like(truth),
        torch.rand_like(truth) < 0.1,
    )
    assert error_over_harmonic(graph, values, mask, truth) < 1.02


def test_many_labels_use_few_folds_and_still_gain(device):
    graph = generators.sensor(10_000).to(device)
    values, mask = (9 * graph.positions).sin().prod(1, keepdim=True), torch.rand(10_000, 1) < 0.2
    assert error_over_harmonic(graph, values, mask.to(device)) < 0.9


def test_columns_graphs_numbering_and_units_do_not_matter(device):
    graphs = [generators.sensor(n).to(device, torch.float64) for n in (90, 50)]
    values = torch.cat([graph.positions for graph in graphs]).double().sin()
    mask = (torch.rand(140, 2) < 0.4).to(device)
    together = tg.regress(tg.Graph.from_graphs(graphs), values, mask)
    assert torch.equal(together[mask], values[mask])
    close(tg.regress(graphs[1], values[90:, 1], mask[90:, 1]), together[90:, 1], 1e-8)

    order = torch.randperm(90, device=device)
    renamed = tg.Graph.from_edges(
        order.argsort()[graphs[0].edge_index], 1e6 * graphs[0].edge_weight
    )
    close(
        tg.regress(renamed, 5 - 1e-3 * values[order], mask[order]),
        5 - 1e-3 * together[order],
        1e-10,
    )


def test_without_parts_it_is_harmonic_and_a_stranded_component_gets_the_mean(device):
    graph = tg.Graph.from_edges([[0, 1, 2, 3, 5], [1, 2, 3, 4, 6]], [1, 0.5, 0.3, 0.9, 1]).to(
        device
    )
    values, mask = [1.0, 0, 2, 0, 6, 0, 0], [True, False, True, False, True, False, False]
    close(tg.regress(graph, values, mask, parts=()), tg.interpolate(graph, values, mask), 1e-9)
    close(tg.regress(graph, values, mask)[5:], [3, 3], 1e-9)
    with pytest.raises(ValueError, match="each of parts must be one of"):
        tg.regress(graph, values, mask, parts=["wavelets"])


def test_kriging_matches_a_dense_solve_for_each_mask(device):
    points = torch.rand(40, 2).double() + 5 * (torch.arange(40) >= 25)[:, None]
    adjacency = adjacency_of(tg.Graph.from_points(points.to(device), 5))
    mask = torch.arange(40)[:, None] % torch.tensor([3, 4, 13]) == 1
    known = torch.randn(40, 3).double() * mask
    predictions, is_covered = krige(adjacency, known.to(device), mask.to(device))
    # The last mask has a single label in the second component.
    assert is_covered.sum(0).tolist() == [40, 40, 25]

    squares = (adjacency.weight.max() / adjacency.weight).log()
    lengths = adjacency.to_lengths((squares + squares.median() / 4).sqrt())
    kernel = -(shortest_path(lengths, directed=False)[:25, :25] ** 0.8)
    for column, node in np.ndindex(3, 25):
        others = [k for k in range(25) if mask[k, column] and k != node]
        system = np.pad(kernel[np.ix_(others, others)], (0, 1), constant_values=1)
        system[-1, -1] = 0
        weights = np.linalg.solve(system, np.append(kernel[node, others], 1))[:-1]
        close(predictions[node, column], weights @ known[others, column].numpy(), 1e-9)


def test_gradients(device):
    graph = generators.sensor(16, 3).to(device)
    mask = (torch.arange(16) % 2 == 0).to(device)
    inputs = variable(torch.randn(16), device), variable(graph.edge_weight.log(), device)

    def function(values, logs, parts=("smooth", "geodesic")):
        return tg.regress(graph.with_weights(logs.exp()), values, mask, parts=parts)

    assert not torch.allclose(function(*inputs), function(*inputs, "smooth"))
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
