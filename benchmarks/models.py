"""Train models with our layers, beside the same models with PyG's."""

import argparse
import statistics
import time
from functools import partial

import scipy.sparse
import torch
from torch import nn
from torch.nn.functional import cross_entropy, dropout, normalize
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import APPNP, ChebConv, global_mean_pool

import torchgsp as tg
from benchmarks import measure, tuned
from benchmarks.rivals import fewest_power_steps
from benchmarks.workloads import dataset, load


def spread(values):
    deviation = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{deviation}"


class Propagated(nn.Module):
    """APPNP's perceptron, on sparse features, and then a propagation."""

    def __init__(self, features, classes, propagate):
        super().__init__()
        self.first, self.second = nn.Linear(features, 64), nn.Linear(64, classes)
        self.propagate = propagate

    def forward(self, x, edge_index):
        kept = dropout(x.values(), 0.5, self.training)
        x = torch.sparse_coo_tensor(x.indices(), kept, x.shape, check_invariants=False)
        hidden = (x @ self.first.weight.T + self.first.bias).relu()
        return self.propagate(self.second(dropout(hidden, 0.5, self.training)), edge_index)


def cora(options):
    """Test accuracy at the epoch of the best validation accuracy."""
    data = dataset("cora")
    words = scipy.sparse.csr_array((data["x_data"], data["x_indices"], data["x_indptr"]))
    x = normalize(torch.tensor(words.toarray()).float(), p=1).to_sparse().to(options.device)
    y, edge_index, train, validate, test = (
        torch.tensor(data[key], device=options.device)
        for key in ("y", "edge_index", "train_mask", "val_mask", "test_mask")
    )
    y, edge_index = y.long(), edge_index.long()
    for name, layer in ("SSLFilter", tg.nn.SSLFilter), ("APPNP", partial(APPNP, 10, 0.1)):
        scores, alphas, start = [], [], time.perf_counter()
        for seed in range(10):
            torch.manual_seed(seed)
            model = Propagated(x.shape[1], 7, layer()).to(options.device)
            groups = [
                {"params": [*model.first.parameters(), *model.second.parameters()]},
                {"params": model.propagate.parameters(), "weight_decay": 0, "lr": 0.002},
            ]
            optimiser, epochs = torch.optim.Adam(groups, lr=0.01, weight_decay=5e-4), []
            for _ in range(300):
                optimiser.zero_grad()
                cross_entropy(model.train()(x, edge_index)[train], y[train]).backward()
                optimiser.step()
                with torch.no_grad():
                    right = 100.0 * (model.eval()(x, edge_index).argmax(1) == y)
                    alpha = float(getattr(model.propagate, "alpha", 0))
                epochs.append((float(right[validate].mean()), float(right[test].mean()), alpha))
            _, score, alpha = max(epochs, key=lambda epoch: epoch[0])
            scores.append(score)
            alphas.append(alpha)
        learned = f", alpha {spread(alphas)}" if name == "SSLFilter" else ""
        print(f"Cora, {name}: {spread(scores)}%{learned}, {time.perf_counter() - start:.0f} s")


def learned_weights(options):
    """Forward and backward to the signal and the edge weights, at alpha = 99."""
    for name in options.graphs:
        torch.manual_seed(0)
        workload = load(name, options.nodes, options.device)
        edge_index, weights, n, _ = workload
        x, cotangent = torch.randn(2, n, 10, device=options.device)
        exact = tg.ssl_filter(workload.graph(), x.double(), 99.0)
        ours = tg.nn.SSLFilter(99.0).to(options.device)
        error = measure.relative_error(ours(x, edge_index, weights).detach(), exact)
        steps = fewest_power_steps(tuned.normalized_adjacency(workload), x, 99.0, exact, error)

        def step(layer, edges=edge_index, weights=weights, x=x, cotangent=cotangent):
            # New values on every step, as after an optimiser's.
            learned = (weights * (1 + torch.rand(()))).requires_grad_()
            layer(x.clone().requires_grad_(), edges, learned).backward(cotangent)

        calls = partial(step, ours), partial(step, APPNP(steps, 0.01, add_self_loops=False))
        times = [measure.seconds(call) for call in calls]
        memory = [measure.peak_megabytes(call, options.device) for call in calls]
        print(
            f"{name}, {n:,} nodes: SSLFilter {times[0] * 1e3:.0f} ms, {memory[0]:.0f} MB; "
            f"APPNP, {steps} steps, {times[1] * 1e3:.0f} ms, {memory[1]:.0f} MB; "
            f"{times[1] / times[0]:.0f}x the time"
        )


def in_mode(mode, model):
    return model if mode == "eager" else torch.compile(model, dynamic=True)


def timed(function, options):
    """On one thread, count the processor's time, which other processes disturb least."""
    if options.device != "cpu" or torch.get_num_threads() > 1:
        return measure.once(function)
    start = time.process_time()
    function()
    return time.process_time() - start


def propagation(options):
    """Forward and backward through the propagation of the classes' scores alone."""
    for name in "cora", "pubmed":
        data = dataset(name)
        edge_index = torch.tensor(data["edge_index"], device=options.device).long()
        shape = len(data["y"]), int(data["y"].max()) + 1
        x, cotangent = torch.randn(2, *shape, device=options.device)

        def step(layer, x=x, edge_index=edge_index, cotangent=cotangent):
            layer(x.clone().requires_grad_(), edge_index).backward(cotangent)

        for mode in options.modes:
            layers = {"SSLFilter": tg.nn.SSLFilter(), "APPNP": APPNP(10, 0.1)}
            calls = {k: in_mode(mode, each.to(options.device)) for k, each in layers.items()}
            rounds = [
                [timed(partial(step, layer), options) for layer in calls.values()]
                for _ in range(30)
            ]
            ours, theirs = (1e3 * statistics.median(each) for each in zip(*rounds, strict=True))
            print(
                f"{name}, {mode}: SSLFilter {ours:.1f} ms, APPNP {theirs:.1f} ms, "
                f"{theirs / ours:.1f}x"
            )


class Smoothed(nn.Module):
    """A linear layer, and then a propagation."""

    def __init__(self, make, inputs, outputs):
        super().__init__()
        self.mix, self.propagate = nn.Linear(inputs, outputs), make()

    def forward(self, x, edge_index, batch):
        return self.propagate(self.mix(x), edge_index)


class Filtered(nn.Module):
    """A bank of five filters, and then a linear layer."""

    def __init__(self, make, inputs, outputs):
        super().__init__()
        self.transform, self.mix = make(), nn.Linear(5 * inputs, outputs)

    def forward(self, x, edge_index, batch):
        return self.mix(self.transform(x, edge_index, batch=batch).flatten(1))


class GraphClassifier(nn.Module):
    def __init__(self, convolution):
        super().__init__()
        self.layers = nn.ModuleList([convolution(3, 32), convolution(32, 32)])
        self.head = nn.Linear(32, 2)

    def forward(self, x, edge_index, batch, num_graphs):
        for layer in self.layers:
            x = layer(x, edge_index, batch=batch).relu()
        return self.head(global_mean_pool(x, batch, num_graphs))


def protein_graphs():
    data = {key: torch.tensor(value).long() for key, value in dataset("proteins").items()}
    x = nn.functional.one_hot(data["node_label"].unique(return_inverse=True)[1]).float()
    whole, classes = Data(x, data["edge_index"]), data["y"].unique(return_inverse=True)[1]
    return [whole.subgraph(data["batch"] == k).update({"y": y}) for k, y in enumerate(classes)]


def convolutions(order):
    """Each of PyG's layers, followed by those of ours that do its job."""
    return {
        "APPNP": partial(Smoothed, partial(APPNP, 10, 0.1)),
        "SSLFilter": partial(Smoothed, tg.nn.SSLFilter),
        "ChebConv": partial(ChebConv, K=order + 1),
        "ChebyshevFilter": partial(Filtered, partial(tg.nn.ChebyshevFilter, order, 5)),
        "WaveletTransform": partial(Filtered, partial(tg.nn.WaveletTransform, order=order)),
    }


def proteins(options):
    """Two layers of 32 channels on shuffled batches of 64, so every step has a new graph.

    The models take turns on each batch. Every seed has its own fifth of the graphs held out.
    """
    graphs = [graph.to(options.device) for graph in protein_graphs()]
    makers = {k: v for k, v in convolutions(options.order).items() if k in options.layers}

    def scores(model, data):
        return model(data.x, data.edge_index, data.batch, data.num_graphs)

    def step(model, optimiser, data):
        optimiser.zero_grad()
        cross_entropy(scores(model, data), data.y).backward()
        optimiser.step()

    for mode in options.modes:
        times, accuracies = ({name: [] for name in makers} for _ in range(2))
        for seed in range(options.seeds):
            torch.manual_seed(seed)
            shuffled = [graphs[k] for k in torch.randperm(len(graphs))]
            test, train = Batch.from_data_list(shuffled[:222]), DataLoader(shuffled[222:], 64, True)
            models = {k: GraphClassifier(make).to(options.device) for k, make in makers.items()}
            steps = {
                k: partial(step, in_mode(mode, each), torch.optim.Adam(each.parameters(), 0.005))
                for k, each in models.items()
            }
            for data in (data for _ in range(options.epochs) for data in train):
                for name, each in steps.items():
                    times[name].append(timed(partial(each, data), options))
            for name, model in models.items():
                right = scores(model, test).argmax(1) == test.y
                accuracies[name].append(100 * float(right.float().mean()))
        for name in makers:
            print(
                f"PROTEINS, {mode}, {name}: {statistics.median(times[name]) * 1e3:.1f} ms a step, "
                f"{spread(accuracies[name])}%"
            )


def main():
    jobs = {job.__name__: job for job in (cora, learned_weights, propagation, proteins)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--graphs", nargs="+", default=["neighbours", "mesh", "power-law"])
    parser.add_argument("--nodes", type=int, default=20_000, help="APPNP needs 0.3 MB for each")
    parser.add_argument("--order", type=int, default=10)
    modes, layers = ["eager", "compiled"], list(convolutions(0))
    parser.add_argument("--modes", nargs="+", choices=modes, default=modes)
    parser.add_argument("--layers", nargs="+", choices=layers, default=layers)
    parser.add_argument("--seeds", type=int, default=3, help="on PROTEINS")
    parser.add_argument("--epochs", type=int, default=20, help="on PROTEINS")
    options = parser.parse_args()
    for name in options.jobs:
        jobs[name](options)


if __name__ == "__main__":
    main()
