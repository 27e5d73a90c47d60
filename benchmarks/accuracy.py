"""Compare the tuned classifier's accuracy with that of PyG, scikit-learn and GraphLearning."""

import argparse
import warnings
from functools import partial

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

import torchgsp as tg
from benchmarks.tasks import GRAPHS, POINTS, labellings, row, task

# The rivals' alpha / (1 + alpha). It is PyG's usual value, and beats scikit-learn's default of 0.2.
DAMPING = 0.9
LABELS_A_CLASS = [1, 5, 20]


def ours(graph, labels, **options):
    return tg.classify(graph, labels, **options).labels.numpy()


def tuned(graph, labels):
    return ours(graph, labels, **tg.tune(graph, labels))


def pyg(graph, labels):
    from torch_geometric.nn import LabelPropagation
    from torch_geometric.nn.conv.gcn_conv import gcn_norm

    known = torch.tensor(labels >= 0)
    y = torch.tensor(labels).clamp(min=0)
    # PyG takes weights that it is given as normalised already.
    entries = graph.adjacency().to_sparse_coo()
    edge_index, weights = gcn_norm(
        entries.indices(), entries.values(), len(y), add_self_loops=False
    )
    scores = LabelPropagation(50, DAMPING)(y, edge_index, known, weights)
    return scores.argmax(1).numpy()


def label_spreading(graph, labels):
    from sklearn.semi_supervised import LabelSpreading

    weights = graph.to_scipy().astype(float)
    model = LabelSpreading(lambda *_: weights, alpha=DAMPING, max_iter=1000)
    return model.fit(np.zeros((len(labels), 1)), labels).transduction_


def graph_learning(method, graph, labels, **options):
    import graphlearning

    known = np.flatnonzero(labels >= 0)
    classes, columns = np.unique(labels[known], return_inverse=True)
    model = getattr(graphlearning.ssl, method)(graph.to_scipy().astype(float), **options)
    return classes[model.fit_predict(known, columns)]


OURS = {"tuned": tuned, "default": ours}
RIVALS = {
    "PyG": pyg,
    "scikit-learn": label_spreading,
    "Laplace": partial(graph_learning, "laplace"),
    # Its default solver diverges on a disconnected graph.
    "Poisson": partial(graph_learning, "poisson", solver="gradient_descent"),
}


def accuracies(graph, classes, methods, options):
    """Return (budgets, methods), in percent of the unlabelled nodes."""
    components, rows = connected_components(graph.to_scipy())[1], []
    rng = np.random.default_rng(options.seed)
    for count in LABELS_A_CLASS:
        for labels in labellings(classes, count, rng, options.trials):
            # Where no label reaches, the rivals guess the first class. That is wrong for all.
            is_reached = np.isin(components, components[labels >= 0])
            with warnings.catch_warnings(action="ignore"):
                right = [(method(graph, labels) == classes) & is_reached for method in methods]
            rows.append([100 * each[labels < 0].mean() for each in right])
    return np.reshape(rows, (len(LABELS_A_CLASS), 2 * options.trials, -1)).mean(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=GRAPHS + POINTS)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--no-rivals", action="store_true")
    options = parser.parse_args()

    methods, tables = OURS | ({} if options.no_rivals else RIVALS), []
    row("Graph", *methods)
    for name in options.graphs:
        tables.append(accuracies(*task(name), methods.values(), options))
        row(name, *tables[-1].mean(0))
    for count, means in zip(LABELS_A_CLASS, np.mean(tables, 0), strict=True):
        row(f"Mean, {count} a class", *means)
    row("Mean", *np.mean(tables, (0, 1)))


if __name__ == "__main__":
    main()
