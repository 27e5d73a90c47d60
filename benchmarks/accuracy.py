"""Compare the tuned classifier's accuracy with that of PyG, scikit-learn and GraphLearning."""

import argparse
import warnings
from functools import partial

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

import torchgsp as tg
from benchmarks.defaults import GRAPHS, LABELS_A_CLASS, labellings
from benchmarks.workloads import dataset, load

# The rivals' alpha / (1 + alpha). It is PyG's usual value, and beats scikit-learn's default of 0.2.
DAMPING = 0.9


def ours(graph, labels, **options):
    return tg.classify(graph, labels, **options).labels.numpy()


def tuned(graph, labels, features=None):
    return ours(graph, labels, **tg.tune(graph, labels, features))


def pyg(graph, labels):
    from torch_geometric.nn import LabelPropagation
    from torch_geometric.nn.conv.gcn_conv import gcn_norm

    known = torch.tensor(labels >= 0)
    y = torch.tensor(labels).clamp(min=0)
    # PyG takes weights that it is given as normalised already.
    _, weights = gcn_norm(graph.edge_index, graph.edge_weight, len(y), add_self_loops=False)
    scores = LabelPropagation(50, DAMPING)(y, graph.edge_index, known, weights)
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
    """Return (budgets, draws, methods), in percent of the unlabelled nodes."""
    components, rows = connected_components(graph.to_scipy())[1], []
    for labels in labellings(classes, options.seed, options.trials):
        # Where no label reaches, the rivals guess the first class. That counts as wrong for all.
        is_reached = np.isin(components, components[labels >= 0])
        with warnings.catch_warnings(action="ignore"):
            right = [(method(graph, labels) == classes) & is_reached for method in methods.values()]
        rows.append([100 * each[labels < 0].mean() for each in right])
    return np.reshape(rows, (len(LABELS_A_CLASS), options.trials, 2, -1)).mean(1)


def row(*cells):
    print("|", " | ".join(c if isinstance(c, str) else f"{c:.1f}" for c in cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=GRAPHS)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--no-rivals", action="store_true")
    parser.add_argument("--features", action="store_true", help="also tune with the features x")
    options = parser.parse_args()

    tables, connected = [], []
    for name in options.graphs:
        graph, data = load(name, None, "cpu").graph(), dataset(name)
        methods = OURS | ({} if options.no_rivals else RIVALS)
        if options.features:
            methods = {"with features": partial(tuned, features=data["x"])} | methods
        if not tables:
            row("Graph", "Labels", *methods)
        tables.append(accuracies(graph, data["y"].astype(int), methods, options))
        if connected_components(graph.to_scipy())[0] == 1:
            connected.append(tables[-1])
        for count, (balanced, random) in zip(LABELS_A_CLASS, tables[-1], strict=True):
            row(name, str(count), *map("{:.1f}; {:.1f}".format, balanced, random))
    row("Mean", "", *np.mean(tables, (0, 1, 2)))
    if connected:
        row("Mean of the connected graphs", "", *np.mean(connected, (0, 1, 2)))


if __name__ == "__main__":
    main()
