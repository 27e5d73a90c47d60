"""The public classification tasks, and ways to draw their labels."""

import numpy as np
import torch

import torchgsp as tg
from benchmarks.workloads import dataset, load

GRAPHS = ["cora", "pubmed", "lastfm_asia", "ssl_digit1", "ssl_usps", "ssl_coil"]
POINTS = ["points_dna", "points_satellite", "points_vehicle", "digits"]


def task(name):
    """Return a graph and every node's class. A set of points is joined to its 10 neighbours."""
    if name == "digits":
        from sklearn.datasets import load_digits

        data = dict(zip("xy", load_digits(return_X_y=True), strict=True))
    else:
        data = dataset(name)
    classes = np.unique(data["y"], return_inverse=True)[1]
    if "edge_index" in data:
        return load(name, None, "cpu").graph(), classes
    return tg.Graph.from_points(torch.tensor(data["x"]).float()), classes


def reveal(classes, nodes):
    labels = np.full(len(classes), -1)
    labels[nodes] = classes[nodes]
    return labels


def labellings(classes, count, rng, trials):
    """Yield labels with ``count`` in each class, and then as many drawn at random, in turn."""
    members = [np.flatnonzero(classes == each) for each in np.unique(classes)]
    for _ in range(trials):
        balanced = np.concatenate([rng.permutation(nodes)[:count] for nodes in members])
        yield reveal(classes, balanced)
        yield reveal(classes, rng.permutation(len(classes))[: len(balanced)])


def accuracy(predicted, classes, labels):
    """In percent of the unlabelled nodes."""
    return 100 * (np.asarray(predicted) == classes)[labels < 0].mean()


def row(*cells):
    texts = (cell if isinstance(cell, str) else f"{cell:.1f}" for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)
