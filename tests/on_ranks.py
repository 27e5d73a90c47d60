"""Checks that every rank runs. Each compares its shard's results with one process's."""

import contextlib
import copy
import math
import os
import sys
import warnings
from functools import partial

import pytest
import torch
import torch.distributed as dist
from contract import CLAUSES, Contract, awkward_graph
from graphs import close, grid_edges, path_edges, random_graph, star_edges
from torch.nn.parallel import DistributedDataParallel

import torchgsp as tg
from torchgsp.distributed import from_edges, gather, shard
from torchgsp.distributed.shard_engine import ShardEngine
from torchgsp.engine import ordering, selection
from torchgsp.graph import structure_of
from torchgsp.linalg import linear_solve

RANK, SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
DEVICE = torch.device("cuda", RANK) if sys.argv[2:] == ["cuda"] else torch.device("cpu")
CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def weighted(edge_index, size):
    return tg.Graph.from_edges(edge_index, torch.rand(edge_index.shape[1]).double() + 0.5, size)


def graphs():
    """By name, each on the device, with float64 weights."""
    hub = torch.cat([star_edges(59), torch.randint(60, (2, 40))], 1)
    for name, graph in {
        "loops and isolated nodes": random_graph(50, 70),
        "a hub that touches every shard": weighted(hub, 60),
        "an empty shard": weighted(torch.zeros(2, 1).long(), 1)
        if SIZE == 2
        else weighted(path_edges(3), 3),
    }.items():
        yield name, graph.to(DEVICE)


def summed(tensor):
    dist.all_reduce(tensor := tensor.clone())
    return tensor


def compare(name, graph, operation, parameters=(), atol=1e-7, second=False):
    """``operation(graph, x, labels, *parameters)``, with its gradients in all but the labels."""
    size, sharded = graph.num_nodes, shard(graph)
    x = torch.randn(size, 2, dtype=torch.float64).to(DEVICE)
    labels = torch.where(torch.arange(size) % 4 == 0, torch.arange(size) % 3, -1).to(DEVICE)
    results = []
    everything = slice(None)
    for g, nodes, edges in (
        (graph, everything, everything),
        (sharded, sharded.local_nodes, sharded.local_edges),
    ):
        given = [x, graph.edge_weight, *(torch.tensor(p).double() for p in parameters)]
        given = [each.to(DEVICE, copy=True).requires_grad_() for each in given]
        own = g.with_weights(given[1][edges])
        result = operation(own, given[0][nodes], labels[nodes], *given[2:])
        differentiate = partial(torch.autograd.grad, inputs=given, materialize_grads=True)
        found = differentiate((result + 1).sin().sum(), create_graph=second)
        if second:
            found = differentiate(found[0][nodes].square().sum() + found[1].sum())
        if g is sharded:
            # A parameter's gradient is whole on every rank; a row's is on the rank that owns it.
            result, found = gather(g, result), [*map(summed, found[:2]), *found[2:]]
        results.append([result, *found])
    for k, (expected, found) in enumerate(zip(*results, strict=True)):
        try:
            close(found, expected, atol * (1 + float(expected.detach().abs().max())))
        except AssertionError as error:
            raise AssertionError(f"{name}, result or gradient {k}") from error


def wavelets(graph, scales=None):
    return tg.Wavelets(graph, 2, order=8, scales=scales)


OPERATIONS = {
    "ssl_filter": (lambda g, x, _, a, s: tg.ssl_filter(g, x, a, s), [[2.0, 30.0], 0.3]),
    "ssl_sweep": (lambda g, x, _, a: tg.ssl_sweep(g, x, a), [[1.0, 9.0]]),
    "classify": (lambda g, _, y, a, s: tg.classify(g, y, a, s).probabilities, [3.0, 0.2]),
    "poisson": (
        lambda g, _, y, b: tg.classify(g, y, 50, method="poisson", balance=b).probabilities,
        [0.5],
    ),
    "interpolate": (lambda g, x, y: tg.interpolate(g, x, y >= 0), []),
    "spectral_filter": (
        lambda g, x, _, t: tg.spectral_filter(g, x, tg.responses.heat(t), order=10),
        [0.1],
    ),
    "random walk": (
        lambda g, x, _, c: tg.chebyshev_filter(g, x, c, "random_walk", lmax=2),
        [[1.0, 2, 3]],
    ),
    "wavelets": (
        lambda g, x, _, s: wavelets(g, s).adjoint(wavelets(g, s).analysis(x)),
        [[1.0, 0.2]],
    ),
}
RECOVERY = {
    "lasso": lambda g, x, y, lam, tau: tg.wavelet_lasso(wavelets(g), x, y >= 0, lam, tau).signal,
    "unrolled": lambda g, x, y, eps, tau: (
        tg.wavelet_mixed_norm(wavelets(g), x, y >= 0, math.inf, eps, tau, steps=3).signal
    ),
}


@check
def the_contract_of_back_ends():
    graph = awkward_graph()
    sharded = shard(graph.to(DEVICE))
    for clause in CLAUSES:
        clause(Contract(graph, sharded, 2, torch.float64, sharded.local_nodes))


@check
def the_partition_ignores_the_generators():
    graph = tg.Graph.from_edges(torch.randperm(150**2)[grid_edges(150)]).to(DEVICE)
    expected = shard(graph).local_nodes
    torch.manual_seed(1 + RANK)
    assert shard(graph).local_nodes.equal(expected)


@check
def values_and_gradients():
    for kind, graph in graphs():
        for name, (operation, parameters) in OPERATIONS.items():
            compare(f"{name} on {kind}", graph, operation, parameters, atol=1e-6)
        for name, operation in RECOVERY.items():
            compare(f"{name} on {kind}", graph, operation, [0.5, [1.0, 0.5]], atol=1e-5)


@check
def the_cases_are_what_they_claim():
    _, hub, small = (shard(graph) for _, graph in graphs())
    assert structure_of(hub).num_ghosts > 0 or SIZE == 1
    assert summed(torch.tensor(int(small.num_nodes == 0), device=DEVICE)) > 0 or SIZE == 1


@check
def second_derivatives_priors_and_the_mixed_norm():
    graph = random_graph(20, 50).to(DEVICE)
    for name in "ssl_filter", "spectral_filter":
        compare(name, graph, *OPERATIONS[name], atol=1e-5, second=True)
    compare(
        "priors",
        graph,
        lambda g, _, y, p: tg.classify(g, y, priors=p).probabilities,
        [[1.0, 2, 1]],
        1e-5,
    )
    compare(
        "mixed",
        graph,
        lambda g, x, y: tg.wavelet_mixed_norm(wavelets(g), x, y >= 0, eps=0.5).signal,
        [],
        1e-5,
    )
    compare(
        "inverse",
        graph,
        lambda g, x, _: tg.Wavelets(g, 1, "itersine", order=8).inverse(x),
        [],
        1e-6,
    )


@check
def far_nodes_are_right_in_float32():
    graph, labels = tg.generators.path(300).to(DEVICE), torch.full((300,), -1, device=DEVICE)
    labels[:2] = torch.tensor([0, 1])
    sharded = shard(graph)
    found = tg.classify(sharded, labels[sharded.local_nodes], 1.0)
    close(gather(sharded, found.probabilities), tg.classify(graph, labels, 1.0).probabilities, 1e-3)
    assert (gather(sharded, found.labels)[2:] == 1).all()


@check
def reordered_and_preconditioned_shards():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ordering, "REORDER_FROM", 0)
        patch.setattr(linear_solve, "MULTILEVEL_ITERATIONS", 0)
        graph = weighted(torch.randperm(144)[grid_edges(12)], 144).to(DEVICE)
        compare("interpolate", graph, *OPERATIONS["interpolate"])


@check
def the_triton_engine_inside():
    if DEVICE.type == "cpu" and SIZE == 2 and os.environ.get("TRITON_INTERPRET"):
        from torchgsp.engine.cuda.engine import TritonEngine

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(selection, "engine_type", lambda device: TritonEngine)
            compare(
                "triton",
                random_graph(6, 12),
                lambda g, x, _: tg.ssl_filter(g, x[:, [0, 1, 1]], 1.0),
            )


@check
def slices_of_an_edge_list():
    size = 150**2
    edge_index = torch.randperm(size)[grid_edges(150)].to(DEVICE)
    edge_index = torch.cat([edge_index, edge_index[:, :500].flip(0), edge_index[:, :9]], 1)
    weights, x = torch.rand(edge_index.shape[1]).to(DEVICE), torch.randn(size).to(DEVICE)
    # The last rank brings nothing.
    own = (torch.arange(len(weights)) % max(1, SIZE - 1) == RANK).to(DEVICE)
    for directed in False, True:
        graph = tg.Graph.from_edges(edge_index, weights, directed=directed)
        sliced = from_edges(edge_index[:, own], weights[own], directed=directed)
        found = gather(sliced, tg.ssl_filter(sliced, x[sliced.local_nodes], 3.0), dst=0)
        assert (found is None) == (RANK > 0)
        if RANK == 0:
            close(found, tg.ssl_filter(graph, x, 3.0), 1e-4)
    for sharded in sliced, shard(graph):
        structure = structure_of(sharded)
        assert (structure.ends[1] >= structure.num_nodes).float().mean() < 0.15
        assert abs(structure.num_edges * SIZE / (2 * size) - 1) < 0.1
        close(gather(sharded, sharded.degree), graph.degree, 1e-6)

    # A change in place on one rank reaches them all.
    weights[0] = 9.0
    sliced.edge_weight[: int(RANK == 0)] = 9.0
    close(gather(sliced, copy.deepcopy(sliced).degree), graph.degree, 1e-5)


def model():
    layers = (
        tg.nn.SSLFilter(learn_sigma=True),
        tg.nn.ChebyshevFilter(3),
        tg.nn.SparseRecovery(steps=2, order=5),
    )

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(2, 3)
            self.layers = torch.nn.ModuleList([*layers, tg.nn.WaveletTransform(order=5)])

        def forward(self, x, *graph):
            x = self.linear(x)
            for layer in self.layers:
                x = layer(x, *graph)
            return x.sin().sum()

    return Model().to(DEVICE, torch.float64)


def assert_same_gradients(first, second, factor):
    for found, expected in zip(first.parameters(), second.parameters(), strict=True):
        close(found.grad * factor, expected.grad, 1e-6)


@check
def layers_under_distributed_data_parallel():
    whole = model()
    by_graph, by_shard = (DistributedDataParallel(copy.deepcopy(whole)) for _ in range(2))
    members = [random_graph(9, 20, seed).to(DEVICE) for seed in range(SIZE)]
    x = torch.randn(9, 2).double().to(DEVICE)
    sum(whole(x, each.edge_index, each.edge_weight) for each in members).backward()
    by_graph(x, members[RANK].edge_index, members[RANK].edge_weight).backward()
    assert_same_gradients(by_graph, whole, SIZE)

    whole.zero_grad()
    whole(x, members[0]).backward()
    sharded = shard(members[0])
    by_shard(x[sharded.local_nodes], sharded).backward()
    assert_same_gradients(by_shard, whole, SIZE)


@check
def bad_input_on_one_rank_raises_on_all():
    graph = random_graph(30, 90).to(DEVICE)
    g, is_bad = shard(graph), RANK == SIZE - 1
    x = torch.ones(g.num_nodes, 2, device=DEVICE)
    pairs, mask = torch.tensor([[0], [1]], device=DEVICE), x[:, 0] > 0

    def either(good, bad):
        return bad if is_bad else good

    cases = [
        (ValueError, "is nan", lambda: tg.ssl_filter(g, x * either(1, math.nan), 1.0)),
        (ValueError, "y must have shape", lambda: tg.ssl_filter(g, x[either(0, 1) :], 1.0)),
        (ValueError, "not negative", lambda: g.with_weights(g.edge_weight * either(1, -1))),
        (ValueError, "classes start at 0", lambda: tg.classify(g, mask * either(1, -2))),
        (TypeError, "mask must be boolean", lambda: tg.interpolate(g, x, either(mask, x))),
        (ValueError, "is inf", lambda: tg.Wavelets(g).analysis(x * either(1, math.inf))),
        (ValueError, "must have shape", lambda: tg.nn.SSLFilter().to(DEVICE)(x[either(0, 1) :], g)),
        (ValueError, "below num_nodes", lambda: from_edges(pairs * either(1, 7), None, 5)),
        (TypeError, "expected a torchgsp.Graph", lambda: shard(either(graph, "x"), device=DEVICE)),
        (tg.ConvergenceError, "max_iter", lambda: tg.ssl_filter(g, x, 99.0, max_iter=1)),
    ]
    different = [
        lambda: tg.ssl_filter(g, x, either(1.0, 2.0)),
        lambda: tg.ssl_filter(g, x, torch.tensor(either(1.0, 2.0))),
        lambda: tg.ssl_filter(g, x[:, : either(1, 2)], 1.0),
        lambda: tg.ssl_filter(g, x.clone().requires_grad_(is_bad), 1.0),
        lambda: either(g.lmax, partial(tg.ssl_filter, g, x, 1.0))(),
        lambda: shard(either(graph, graph.with_weights(None))),
    ]
    cases += [(ValueError, "all ranks must make the same", call) for call in different if SIZE > 1]
    for kind, message, call in cases:
        with pytest.raises(kind, match=message):
            call()
    close(tg.interpolate(g, x, mask), x, 0)


@check
def what_is_not_supported_says_so():
    g = shard(random_graph(12, 30).to(DEVICE))
    x = torch.ones(g.num_nodes, device=DEVICE)
    for call in [
        lambda: tg.regress(g, x, x > 0),
        lambda: tg.tune(g, x.long()),
        lambda: tg.fourier_basis(g),
        lambda: tg.gradient(g, x),
        lambda: tg.node_amplitudes(g),
        lambda: tg.random_walks(g, 3),
        lambda: tg.permutation_mapping(g),
        lambda: tg.Graph.from_graphs([g]),
        lambda: tg.Wavelets(g).atoms([0]),
        lambda: tg.wavelet_mixed_norm(tg.Wavelets(g), x, x > 0, groups="labels"),
        lambda: torch.save(g, os.devnull),
        g.to_scipy,
        g.laplacian,
    ]:
        with pytest.raises(NotImplementedError, match="shard"):
            call()


def until_killed():
    g = shard(tg.generators.grid(30, 30))
    if RANK:
        ShardEngine.recur = lambda *_: os.kill(os.getpid(), 9)
    tg.ssl_filter(g, torch.ones(g.num_nodes), 9.0)


if __name__ == "__main__":
    warnings.simplefilter("error")
    with torch.cuda.device(DEVICE) if DEVICE.type == "cuda" else contextlib.nullcontext():
        for function in CHECKS if sys.argv[1] == "checks" else [until_killed]:
            torch.manual_seed(0)
            function()
            print(f"passed {function.__name__}\n", end="", flush=True)
