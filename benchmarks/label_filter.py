"""Time ssl_filter and classify beside tuned PyTorch, PyG, GraphLearning and scikit-learn."""

import warnings
from functools import partial

import numpy as np
import torch

import torchgsp as tg
from benchmarks import measure, tuned
from benchmarks.measure import relative_error, seconds

# Rivals iterate until they are as accurate as we are, within what float32 allows them.
SMALLEST_ERROR = 1e-5


def fewest_power_steps(matrix, y, alpha, exact, error):
    """PyG and scikit-learn iterate this recurrence; give them no more steps than they need."""
    x, steps = y, 0
    while relative_error(x, exact) > max(error, SMALLEST_ERROR):
        x = torch.addmm(y, matrix, x, beta=1 / (1 + alpha), alpha=alpha / (1 + alpha))
        steps += 1
    return steps


def rivals(graph, matrix, labels, y, alpha, exact, error):
    """Yield each rival's name and a call that returns the scores."""
    import graphlearning
    from sklearn.semi_supervised import LabelSpreading
    from torch_geometric.nn import APPNP

    steps = fewest_power_steps(matrix, y, alpha, exact, error)
    # A normalised CSR matrix is PyG's fastest input.
    yield "PyG APPNP", partial(APPNP(steps, 1 / (1 + alpha), normalize=False), y, matrix)
    if not y.is_cpu or y.shape[1] == 1 or graph.degree.min() == 0:
        return
    weights, labels = graph.to_scipy().astype(float), labels.numpy()
    known = np.flatnonzero(labels >= 0)

    def graph_learning():
        model = graphlearning.ssl.randomwalk(weights, alpha=alpha / (1 + alpha))
        return model.fit(known, labels[known]) / (1 + alpha)

    def label_spreading():
        model = LabelSpreading(lambda *_: weights, alpha=alpha / (1 + alpha), max_iter=steps, tol=0)
        with warnings.catch_warnings(action="ignore"):
            model.fit(np.zeros((len(labels), 1)), labels)
        return model.label_distributions_ * exact.sum(1, keepdim=True).numpy()

    yield "GraphLearning, with set-up", graph_learning
    yield "scikit-learn, with set-up", label_spreading


def run_case(workload, columns, options, report):
    n, device, alpha = workload.num_nodes, options.device, options.alpha
    labels = torch.full((n,), -1, device=device)
    known = torch.randperm(n, device=device)[: max(n // 100, columns)]
    labels[known] = torch.arange(len(known), device=device) % columns
    y = (labels[:, None] == torch.arange(columns, device=device)).float()

    graph, matrix = workload.graph(), tuned.normalized_adjacency(workload)
    in_double = workload._replace(edge_weight=workload.edge_weight.double())
    exact = tuned.ssl_filter(tuned.normalized_adjacency(in_double), y.double(), alpha, 1e-8)
    ours = partial(tg.ssl_filter, graph, y, alpha)
    baseline = tuned.quicker_way(partial(tuned.ssl_filter, matrix, alpha=alpha), y)
    error = relative_error(ours(), exact)
    own_time = report.compare("ssl_filter", ours, None, exact, device)
    tuned_time = report.compare("tuned PyTorch", baseline, own_time, exact, device)
    if not options.no_rivals:
        for name, function in rivals(graph, matrix, labels, y, alpha, exact, error):
            report.compare(name, function, own_time, exact, device)

    first_call = seconds(lambda: tg.ssl_filter(workload.graph(), y, alpha))
    set_up = seconds(partial(tuned.normalized_adjacency, workload))
    report.line("ssl_filter on a new graph", first_call, own_time)
    report.line("tuned on a new graph, over ours on one", set_up + tuned_time, first_call)
    report.line("classify", seconds(partial(tg.classify, graph, labels, alpha, 0.5)), own_time)

    def train(graph):
        signal = y.clone().requires_grad_()
        strength = torch.tensor(alpha, requires_grad=True)
        tg.ssl_filter(graph, signal, strength).backward(y)

    def train_weights():
        train(graph.with_weights(workload.edge_weight.clone().requires_grad_()))

    report.line("with backward to y and alpha", seconds(partial(train, graph)), own_time)
    report.line("with backward to new weights too", seconds(train_weights), own_time)


def main():
    parser = measure.parser(__doc__, columns=[10])
    parser.add_argument("--alpha", type=float, default=99.0)
    measure.run(parser.parse_args(), run_case)


if __name__ == "__main__":
    main()
