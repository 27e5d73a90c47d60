"""Train models with our layers, beside the same models with PyG's."""

import argparse
import statistics
import time
from functools import partial

import scipy.sparse
import torch
from torch import nn
from torch.nn.functional import cross_entropy, dropout, normalize
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import APPNP, ChebConv, global_mean_pool

import torchgsp as tg
from benchmarks import measure, tuned
from benchmarks.rivals import fewest_power_steps
from benchmarks.workloads import dataset, load


def spread(values):
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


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


class WaveletConv(nn.Module):
    def __init__(self, inputs, outputs, order, **options):
        super().__init__()
        self.transform = tg.nn.WaveletTransform(4, order=order, **options)
        self.mix = nn.Linear(5 * inputs, outputs)

    def forward(self, x, edge_index, batch):
        return self.mix(self.transform(x, edge_index, batch=batch).flatten(1))


class GraphClassifier(nn.Module):
    def __init__(self, convolution):
        super().__init__()
        self.layers = nn.ModuleList([convolution(3, 32), convolution(32, 32)])
        self.head = nn.Linear(32, 2)

    def forward(self, data):
        x = data.x
        for layer in self.layers:
            x = layer(x, data.edge_index, batch=data.batch).relu()
        return self.head(global_mean_pool(x, data.batch))


def protein_graphs():
    data = {key: torch.tensor(value).long() for key, value in dataset("proteins").items()}
    x = nn.functional.one_hot(data["node_label"].unique(return_inverse=True)[1]).float()
    whole, classes = Data(x, data["edge_index"]), data["y"].unique(return_inverse=True)[1]
    return [whole.subgraph(data["batch"] == k).update({"y": y}) for k, y in enumerate(classes)]


def proteins(options):
    """Two layers of 32 channels on shuffled batches of 64, so every step has a new graph."""
    torch.manual_seed(0)
    graphs, order = protein_graphs(), options.order
    graphs = [graphs[k].to(options.device) for k in torch.randperm(len(graphs))]
    test, train = next(iter(DataLoader(graphs[:222], 222))), DataLoader(graphs[222:], 64, True)
    convolutions = {
        "ChebConv": partial(ChebConv, K=order + 1),
        "wavelets, lmax=2": partial(WaveletConv, order=order, laplacian="normalized", lmax=2),
        "wavelets, each graph's own lmax": partial(WaveletConv, order=order),
    }
    for name, convolution in convolutions.items():
        torch.manual_seed(0)
        model, times = GraphClassifier(convolution).to(options.device), []
        optimiser = torch.optim.Adam(model.parameters(), lr=0.005)

        def step(batch, model=model, optimiser=optimiser):
            optimiser.zero_grad()
            cross_entropy(model(batch), batch.y).backward()
            optimiser.step()

        for _ in range(20):
            times += [measure.once(partial(step, batch)) for batch in train]
        accuracy = float((model(test).argmax(1) == test.y).float().mean())
        step_time = statistics.median(times) * 1e3
        print(f"PROTEINS, degree {order}, {name}: {step_time:.1f} ms a step, {accuracy:.1%}")


def main():
    jobs = {job.__name__: job for job in (cora, learned_weights, proteins)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--graphs", nargs="+", default=["neighbours", "mesh", "power-law"])
    parser.add_argument("--nodes", type=int, default=20_000, help="APPNP needs 0.3 MB for each")
    parser.add_argument("--order", type=int, default=10)
    options = parser.parse_args()
    for name in options.jobs:
        jobs[name](options)


if __name__ == "__main__":
    main()
