import networkx
import numpy as np
import pytest
import scipy.stats
import torch
from graphs import close

from torchgsp import generators


def seeded(device="cpu", seed=0):
    return torch.Generator(device).manual_seed(seed)


@pytest.mark.parametrize("n", [0, 1, 2, 3, 7])
def test_lattices_equal_networkx(n):
    for ours, theirs in [
        (generators.path(n), networkx.path_graph(n)),
        (generators.path(n, directed=True), networkx.path_graph(n, networkx.DiGraph)),
        (generators.cycle(n), networkx.cycle_graph(n)),
        (generators.cycle(n, directed=True), networkx.cycle_graph(n, networkx.DiGraph)),
        (generators.grid(n, 4), networkx.grid_2d_graph(n, 4)),
        (generators.torus(n, 4), networkx.grid_2d_graph(n, 4, periodic=True)),
    ]:
        expected = networkx.to_numpy_array(theirs, sorted(theirs))
        np.fill_diagonal(expected, 0)
        close(ours.adjacency().to_dense(), expected, 0)
        assert len(ours.positions) == ours.num_nodes


def test_blocks_have_their_probabilities(device):
    sizes, p = [300, 0, 200, 100], torch.zeros(4, 4).double()
    p[0, 0], p[0, 2], p[2, 2], p[2, 3], p[3, 3] = 0.4, 0.01, 0.8, 0.5, 1
    p = p.maximum(p.T)
    w = generators.stochastic_block(sizes, p, generator=seeded(device)).adjacency().to_dense().cpu()
    assert w.max() == 1
    assert not w.diagonal().any()
    for a, rows in enumerate(w.triu().split(sizes)):
        for b, block in list(enumerate(rows.split(sizes, 1)))[a:]:
            pairs = sizes[a] * (sizes[a] - 1) // 2 if a == b else block.numel()
            assert (
                not pairs
                or scipy.stats.binomtest(int(block.sum()), pairs, float(p[a, b])).pvalue > 1e-4
            )


def test_a_huge_sparse_random_graph_has_poisson_degrees():
    degree = generators.erdos_renyi(10**6, 3e-6, generator=seeded()).degree
    close(torch.stack([degree.mean(), degree.var()]), [3, 3], 0.03)


@pytest.mark.parametrize("m", [1, 3, 12])
def test_preferential_attachment_follows_its_degree_law(device, m):
    n = 30_000
    graph = generators.barabasi_albert(n, m, generator=seeded(device))
    assert graph.adjacency().values().tolist() == [1] * (2 * m * (n - m))
    degree = graph.degree.cpu()
    for k in m + 1, 2 * m, 6 * m:
        close((degree >= k).float().mean(), m * (m + 1) / (k * (k + 1)), 0.01)


@pytest.mark.parametrize(
    "build",
    [
        lambda generator: generators.sensor(50, generator=generator),
        lambda generator: generators.erdos_renyi(50, 0.1, generator=generator),
        lambda generator: generators.barabasi_albert(50, 2, generator=generator),
    ],
)
def test_a_generator_repeats_its_graph(device, build):
    first, same, other = (build(seeded(device, seed)).edge_index for seed in (1, 1, 2))
    assert torch.equal(first, same)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: generators.grid(10**6, 10**6), "nodes at most"),
        (lambda: generators.path(-1), "must be an integer"),
        (lambda: generators.erdos_renyi(5, 1.5), r"probability must lie in \[0, 1\]"),
        (lambda: generators.stochastic_block([1, 1], [[0, 1], [0, 0]]), "symmetric"),
        (lambda: generators.barabasi_albert(3, 3), "must be below"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
