"""Accuracy on Graph.from_features with tune, beside GraphLearning's graph and its best methods."""

import argparse
import time
import warnings

import numpy as np
import torch

import torchgsp as tg
from benchmarks.images import fashion_mnist
from benchmarks.workloads import dataset
from torchgsp.graph.search import DensePoints, nearest

# The constants of from_features were chosen on these, and on sets from UCI and Cora's words.
CHOSEN_ON = ["ssl_coil", "ssl_digit1", "points_dna", "points_vehicle"]
UNSEEN = ["ssl_usps", "points_satellite", "fashion_mnist"]
LABELS_A_CLASS = 1, 5, 20


def rivals_graph(x):
    """GraphLearning's default weights, on the exact 10 neighbours in place of Annoy's."""
    import graphlearning

    found, squares = nearest(DensePoints(torch.tensor(x).float()), 10, exact=True)
    indices = np.c_[np.arange(len(x)), found.numpy()]
    lengths = np.c_[np.zeros(len(x)), squares.sqrt().numpy()]
    return graphlearning.weightmatrix.knn(None, 10, knn_data=(indices, lengths))


def predictions(graph, weights, labels):
    import graphlearning
    from sklearn.semi_supervised import LabelSpreading

    yield tg.classify(graph, labels, **tg.tune(graph, labels)).labels.numpy()
    spreading = LabelSpreading(lambda *_: weights, alpha=0.9, max_iter=1000)
    yield spreading.fit(np.zeros((len(labels), 1)), labels).transduction_
    known = np.flatnonzero(labels >= 0)
    # Its default solver diverges on a disconnected graph.
    poisson = graphlearning.ssl.poisson(weights, solver="gradient_descent")
    yield poisson.fit_predict(known, labels[known])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=CHOSEN_ON + UNSEEN)
    parser.add_argument("--trials", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Set | Seconds for the graph | torchgsp | Label spreading | Poisson learning | Lead |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name in arguments.sets:
        x, y = fashion_mnist() if name == "fashion_mnist" else map(dataset(name).get, "xy")
        start = time.process_time()
        graph = tg.Graph.from_features(x)
        seconds, weights, random = (
            time.process_time() - start,
            rivals_graph(x),
            np.random.default_rng(2027),
        )
        right = np.zeros((len(LABELS_A_CLASS), arguments.trials, 3))
        for budget, trial in np.ndindex(right.shape[:2]):
            labels = np.full(len(y), -1)
            for c in np.unique(y):
                labels[random.choice(np.flatnonzero(y == c), LABELS_A_CLASS[budget], False)] = c
            found = predictions(graph, weights, labels)
            right[budget, trial] = [100 * (each == y)[labels < 0].mean() for each in found]
        means = right.mean(1)
        cells = ["; ".join(f"{value:.1f}" for value in method) for method in means.T]
        lead = (means[:, 0] - means[:, 1:].max(1)).mean()
        print(f"| {name} | {seconds:.1f} | {' | '.join(cells)} | {lead:+.1f} |", flush=True)


if __name__ == "__main__":
    main()
