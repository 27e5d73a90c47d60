"""Measure the calibration, audit, suggestions and cost of the labelling tools."""

import argparse
import time

import numpy as np
import torch
from sklearn.metrics import average_precision_score

import torchgsp as tg
from benchmarks.tasks import GRAPHS, POINTS, accuracy, labellings, reveal, row, task
from benchmarks.workloads import load


def calibration_error(confidences, is_right):
    bins = np.array_split(confidences.argsort(), 10)
    return np.mean([abs(confidences[each].mean() - is_right[each].mean()) for each in bins])


def judged(graph, classes, labels):
    """Return the calibration error, the estimate's error, and whether the interval holds."""
    result, is_free = tg.label_nodes(graph, labels), labels < 0
    is_right = (result.labels.numpy() == classes)[is_free]
    error = calibration_error(result.probabilities.amax(1).numpy()[is_free], is_right)
    low, high = result.interval
    return error, abs(result.accuracy - is_right.mean()), low <= is_right.mean() <= high


def audited(graph, classes, labels, rng):
    """Change a tenth of the labels, and return the average precision of finding them."""
    known, width, labels = np.flatnonzero(labels >= 0), classes.max() + 1, labels.copy()
    changed = rng.permutation(known)[: len(known) // 10]
    labels[changed] = (labels[changed] + rng.integers(1, width, len(changed))) % width
    suspicion = tg.label_nodes(graph, labels).suspicion.numpy()
    return average_precision_score(np.isin(known, changed), suspicion[known])


def calibration(graph, classes, rng, trials):
    """Error with 5 | with 20 | Estimate off with 5 | with 20 | Covered with 5 | with 20 | Audit"""
    few, many = (list(labellings(classes, count, rng, trials)) for count in (5, 20))
    means = [np.mean([judged(graph, classes, each) for each in draws], 0) for draws in (few, many)]
    audit = np.mean([audited(graph, classes, each, rng) for each in many])
    return 100 * np.append(np.transpose(means), audit)


def suggestions(graph, classes, rng, trials):
    """At random | One batch | Four batches"""
    width = int(classes.max()) + 1

    def score(nodes):
        labels = reveal(classes, nodes)
        return accuracy(
            tg.classify(graph, labels, **tg.tune(graph, labels)).labels, classes, labels
        )

    def suggested(counts):
        nodes, generator = [], torch.Generator().manual_seed(int(rng.integers(2**31)))
        for count in counts:
            labels = reveal(classes, nodes)
            nodes += tg.suggest_labels(graph, labels, count * width, generator).tolist()
        return nodes

    at_random = [score(rng.permutation(len(classes))[: 5 * width]) for _ in range(3 * trials)]
    chosen = [[score(suggested(each)) for each in ([5], [2, 1, 1, 1])] for _ in range(trials)]
    return np.append(np.mean(at_random), np.mean(chosen, 0))


def seconds(function, *arguments):
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def cost(graph, classes, rng, trials):
    """tune | label_nodes | 100 suggestions"""
    labels = reveal(classes, rng.permutation(len(classes))[:200])
    calls = [(tg.tune,), (tg.label_nodes,), (tg.suggest_labels, 100)]
    unit = seconds(tg.classify, graph, labels)
    return [seconds(function, graph, labels, *rest) / unit for function, *rest in calls]


def synthetic(name):
    """Return 60,000 nodes of a kind such as ``mesh:10``, in that many smooth classes."""
    kind, width = name.split(":")
    torch.manual_seed(0)
    graph = load(kind, 60_000, "cpu").graph()
    fields = tg.ssl_filter(graph, torch.randn(graph.num_nodes, int(width)), 300.0, 1.0)
    return graph, (fields - fields.mean(0)).argmax(1).numpy()


def main():
    measures = {each.__name__: each for each in (calibration, suggestions, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--graphs", nargs="+", default=GRAPHS + POINTS)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--trials", type=int, default=5)
    options = parser.parse_args()

    measure, rows = measures[options.measure], []
    row("Graph", measure.__doc__)
    for name in options.graphs:
        graph, classes = synthetic(name) if ":" in name else task(name)
        rows.append(measure(graph, classes, np.random.default_rng(options.seed), options.trials))
        row(name, *rows[-1])
    row("Mean", *np.mean(rows, 0))


if __name__ == "__main__":
    main()
