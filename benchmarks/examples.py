"""The two examples of Shuman et al., section 4. Each returns a graph, values and a mask."""

import torch

import torchgsp as tg


def random_masks(n, labels, trials, generator):
    return torch.rand(n, trials, generator=generator).argsort(0).argsort(0) < labels


def line(trials, generator):
    """Example 1: a box on 1024 points in a row; each column is a trial."""
    x = torch.arange(1.0, 1025, dtype=torch.float64)[:, None]
    values = ((x >= 400) & (x <= 600)).double().expand(-1, trials)
    graph = tg.Graph.from_points(x, radius=3.1, bandwidth=2.0)
    return graph, values, random_masks(1024, 154, trials, generator)


def square(trials, generator):
    """Example 2: two smooth pieces on 500 points in a square; each graph is a trial."""
    points = torch.rand(trials, 500, 2, dtype=torch.float64, generator=generator)
    graphs = [tg.Graph.from_points(cloud, radius=0.075, bandwidth=0.074) for cloud in points]
    first, second = points.flatten(0, 1).T
    values = torch.where(second < 1 - first, first**2 + second**2, -2 * first)
    mask = random_masks(500, 25, trials, generator).T.flatten()
    return tg.Graph.from_graphs(graphs), values[:, None], mask[:, None]


def squared_errors(graph, signal, values, where):
    """Return the mean over ``where`` for each trial."""
    errors = torch.where(where, (signal - values) ** 2, 0.0)
    sums, counts = (x.view(graph.num_graphs, -1, x.shape[1]).sum(1) for x in (errors, where))
    return (sums / counts).flatten()
