"""Measure the accuracy behind the defaults of classify and of Graph.from_points."""

import numpy as np
import torch
from sklearn.datasets import load_digits

import torchgsp as tg
from benchmarks.tasks import GRAPHS, labellings
from benchmarks.workloads import dataset, load

ALPHAS, SIGMAS = [1, 4, 9, 19, 49, 99], [0, 0.25, 0.5, 0.75, 1]
LABELS_A_CLASS, TRIALS = [1, 5, 20], 5


def accuracy(graph, classes, **parameters):
    """The mean over all labellings, in percent of the unlabelled nodes."""
    rng = np.random.default_rng(0)
    return 100 * np.mean(
        [
            (tg.classify(graph, labels, **parameters).labels.numpy() == classes)[labels < 0].mean()
            for count in LABELS_A_CLASS
            for labels in labellings(classes, count, rng, TRIALS)
        ]
    )


def main():
    digits = load_digits()
    clouds = [(digits.data, digits.target)] + [(d["x"], d["y"]) for d in map(dataset, GRAPHS[3:])]
    clouds = [(torch.tensor(x).float(), y.astype(int)) for x, y in clouds]
    tasks = [(load(name, None, "cpu").graph(), dataset(name)["y"].astype(int)) for name in GRAPHS]
    tasks.append((tg.Graph.from_points(clouds[0][0]), clouds[0][1]))

    print("alpha \\ sigma" + "".join(f"{sigma:7}" for sigma in SIGMAS))
    for alpha in ALPHAS:
        row = [np.mean([accuracy(*t, alpha=alpha, sigma=s) for t in tasks]) for s in SIGMAS]
        print(f"{alpha:13}" + "".join(f"{value:7.1f}" for value in row))

    print("\nbandwidth over the default: mean accuracy on digits, Digit1, USPS and COIL")
    for factor in 0.35, 0.5, 0.7, 1, 2:
        graphs = [tg.Graph.from_points(x) for x, _ in clouds]
        graphs = [graph.with_weights(graph.edge_weight ** (factor**-2)) for graph in graphs]
        scores = [accuracy(graph, y) for graph, (_, y) in zip(graphs, clouds, strict=True)]
        print(f"{factor:5}: {np.mean(scores):.1f}  {np.round(scores, 1)}")


if __name__ == "__main__":
    main()
