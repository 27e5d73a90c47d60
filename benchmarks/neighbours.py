"""Time the graph of 10 nearest neighbours beside the searches of FAISS, pynndescent and sklearn.

Times are processor seconds, so run it on one thread. Ours include building the graph. A rival that
answers one query at a time is timed on a sample of the queries, and that time is scaled to all.
An approximate rival gets the cheapest of a few settings that reaches the recall.
"""

import argparse
import time
import warnings

import numpy as np
import torch

import torchgsp as tg
from benchmarks.images import fashion_mnist
from torchgsp.graph.search import DensePoints, nearest_to
from torchgsp.graph.search.approximate import RECALL

K = 10
QUERIES = 1024


def embeddings(size):
    """200 overlapping clusters in 32 dimensions, turned into 384, with noise in all of those."""
    latent = torch.randn(200, 32)[torch.randint(200, (size,))] + 0.7 * torch.randn(size, 32)
    return torch.randn(size, 384).addmm_(latent, torch.randn(32, 384), beta=0.2, alpha=32**-0.5)


SETS = {
    "fashion": (70_000, lambda size: torch.tensor(fashion_mnist()[0][:size]).float()),
    "embeddings": (50_000, embeddings),
    "10d": (200_000, lambda size: torch.randn(size, 10)),
    "3d": (200_000, lambda size: torch.randn(size, 3)),
}


class Problem:
    def __init__(self, points):
        self.x, self.sample = points.numpy(), torch.randperm(len(points))[:QUERIES].numpy()
        self.queries = self.x[self.sample]
        found = nearest_to(DensePoints(points[self.sample]), DensePoints(points), K + 1).found
        self.truth = found[:, 1:].numpy()

    def recall(self, found):
        return (self.truth[:, :, None] == found[:, None]).any(2).mean()

    def scaled(self, search):
        seconds, found = timed(search)
        return seconds * len(self.x) / len(self.sample), self.recall(found)


def timed(function):
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def ours(problem, exact):
    tg.Graph.from_points(problem.x[:5000], K, exact=exact)
    seconds, graph = timed(lambda: tg.Graph.from_points(problem.x, K, exact=exact))
    keys = graph.edge_index[0] * len(problem.x) + graph.edge_index[1]
    wanted = problem.sample[:, None] * len(problem.x) + problem.truth
    return seconds, np.isin(keys, wanted).sum() / wanted.size


def flat(problem):
    import faiss

    return problem.scaled(lambda: faiss.knn(problem.queries, problem.x, K + 1)[1])


def scikit_learn(problem):
    from sklearn.neighbors import NearestNeighbors

    building, index = timed(lambda: NearestNeighbors(n_neighbors=K + 1).fit(problem.x))
    seconds, recall = problem.scaled(lambda: index.kneighbors(problem.queries)[1])
    return building + seconds, recall


def hnsw(problem):
    import faiss

    index = faiss.IndexHNSWFlat(problem.x.shape[1], 16)
    building, _ = timed(lambda: index.add(problem.x))
    for index.hnsw.efSearch in 12, 16, 24, 32, 48, 64, 128, 256, 1024:
        seconds, recall = problem.scaled(lambda: index.search(problem.queries, K + 1)[1])
        if recall >= RECALL:
            break
    return building + seconds, recall


def descent(problem):
    from pynndescent import NNDescent

    def search(x, count):
        return NNDescent(x, n_neighbors=count, random_state=0).neighbor_graph[0]

    search(problem.x[:2000], K + 1)
    for count in K + 1, 15, 20, 30, 60:
        seconds, found = timed(lambda count=count: search(problem.x, count))
        if (recall := problem.recall(found[problem.sample, : K + 1])) >= RECALL:
            break
    return seconds, recall


METHODS = {
    "exact": lambda problem: ours(problem, True),
    "flat": flat,
    "sklearn": scikit_learn,
    "approximate": lambda problem: ours(problem, False),
    "hnsw": hnsw,
    "pynndescent": descent,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--size", type=int, help="the number of points")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.sets:
        torch.manual_seed(0)
        size, build = SETS[name]
        problem = Problem(build(arguments.size or size))
        for method in arguments.methods:
            seconds, recall = METHODS[method](problem)
            shape = f"{len(problem.x):,} x {problem.x.shape[1]}"
            print(f"{name}, {shape}: {method} {seconds:.2f} s, recall {recall:.3f}", flush=True)


if __name__ == "__main__":
    main()
