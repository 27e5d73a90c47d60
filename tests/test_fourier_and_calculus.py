import numpy as np
import pytest
import scipy.sparse
import torch
from graphs import check_derivatives, close, random_graph, star_edges, variable
from oracles import dense_laplacian

import torchgsp as tg
from torchgsp import generators
from torchgsp.linalg import cholesky, shift_invert


def test_a_cycle_has_the_classical_frequencies(device):
    basis = tg.fourier_basis(generators.cycle(12).to(device, torch.float64))
    close(
        basis.frequencies,
        (2 * (torch.arange(12.0).double() * torch.pi / 12).sin()).sort()[0],
        1e-12,
    )
    x = torch.randn(12, 2, 3, device=device)
    close(basis.inverse(basis.transform(x)), x, 1e-5)
    close(basis.transform(x)[0], x.sum(0) / 12**0.5, 1e-5)


@pytest.mark.parametrize("kind", ["combinatorial", "normalized"])
@pytest.mark.parametrize(
    "build",
    [
        lambda: generators.torus(34, 34),
        lambda: generators.path(1100),
        lambda: generators.sensor(1100),
        lambda: generators.barabasi_albert(1100, 2),
        lambda: generators.erdos_renyi(1100, 0.002),
        lambda: tg.Graph(torch.zeros(1100, 1100)),
        lambda: tg.Graph.from_edges(star_edges(1100)),
        lambda: tg.Graph(torch.block_diag(*[generators.cycle(367).adjacency().to_dense()] * 3)),
        lambda: random_graph(1100, 6000, decades=6),
    ],
)
def test_the_lowest_modes_match_a_dense_solve(device, monkeypatch, build, kind):
    graph = build().to(device, torch.float64)
    laplacian, bases = dense_laplacian(graph, kind), [tg.fourier_basis(graph, 7, kind)]
    monkeypatch.setattr(shift_invert, "factorise", lambda *_: None)
    expected = torch.linalg.eigvalsh(laplacian)[:7]
    for basis in *bases, tg.fourier_basis(graph, 7, kind):
        values, vectors = basis.eigenvalues.cpu(), basis.eigenvectors.cpu()
        close(values, expected, 1e-10)
        close(laplacian @ vectors, vectors * values, 1e-7)
        close(vectors.T @ vectors, torch.eye(7), 1e-12)


def test_outliers_with_tiny_weights_keep_their_modes():
    graph = tg.Graph.from_points(torch.randn(1100, 3).double() ** 3)
    basis, laplacian = tg.fourier_basis(graph, 60), dense_laplacian(graph)
    close(basis.eigenvalues, torch.linalg.eigvalsh(laplacian)[:60], 1e-10)
    close(laplacian @ basis.eigenvectors, basis.eigenvectors * basis.eigenvalues, 1e-9)


def test_a_long_path_has_the_classical_modes():
    values = tg.fourier_basis(generators.path(100_000).to(torch.float64), 10).eigenvalues
    close(1e9 * values, 4e9 * (torch.arange(10).double() * torch.pi / 200_000).sin() ** 2, 1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_the_factors_solve_their_system_or_respect_the_budget(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 300)
    edges = torch.cat(
        [
            random_graph(size, rng.integers(4 * size), seed).edge_index,
            star_edges((size - 1) * (seed % 2)),
        ],
        1,
    )
    weights = tg.Graph.from_edges(edges[:, edges[0] != edges[1]], None, size).to_scipy()
    links = -weights.astype(np.float64)
    diagonal, block = rng.random(size) - links.sum(1), rng.normal(size=(4, size))
    factor = cholesky.factorise(links, diagonal, 10**9)
    matrix = (links + scipy.sparse.diags_array(diagonal)).toarray()[factor.order][:, factor.order]
    np.testing.assert_allclose(factor.solve(block) @ matrix, block, atol=1e-9)
    assert (
        cholesky.factorise(links, diagonal, int(np.square(np.diff(factor.pointers)).sum()) // 2 - 1)
        is None
    )


def test_derivatives_of_the_modes(device):
    graph = generators.grid(2, 3).to(device)

    def modes(weights):
        basis = tg.fourier_basis(graph.with_weights(weights), 4)
        return basis.frequencies, basis.eigenvectors

    check_derivatives(modes, variable(torch.rand(7) + 0.5, device))


def test_iterated_modes_give_the_derivative_they_have_and_refuse_the_other():
    graph = generators.sensor(1100, 9).to(torch.float64)
    weights = graph.edge_weight.requires_grad_()
    basis, exact = tg.fourier_basis(graph, 4), torch.linalg.eigvalsh(dense_laplacian(graph))[:4]
    values = basis.eigenvalues, exact
    close(*(torch.autograd.grad(v.sum(), weights, retain_graph=True)[0] for v in values), 1e-7)
    with pytest.raises(NotImplementedError, match="only the eigenvalues"):
        basis.eigenvectors.sum().backward()


def test_limits_of_the_basis():
    assert tg.fourier_basis(generators.path(0)).eigenvectors.shape == (0, 0)
    with pytest.raises(ValueError, match="ask for fewer with k"):
        tg.fourier_basis(generators.path(30_000))
    with pytest.raises(ValueError, match="only 3 nodes"):
        tg.fourier_basis(generators.path(3), 4)
    with pytest.raises(ValueError, match="batch"):
        tg.fourier_basis(tg.Graph.from_graphs([generators.path(3)] * 2))
    with pytest.raises(ValueError, match=r"x must have shape \(3,\)"):
        tg.fourier_basis(generators.path(3)).transform([1, 2])


@pytest.mark.parametrize("kind", ["combinatorial", "normalized"])
@pytest.mark.parametrize("directed", [False, True])
def test_calculus_agrees_with_the_laplacian(device, kind, directed):
    listed = random_graph(12, 50).to(device)
    graph = tg.Graph.from_edges(listed.edge_index, listed.edge_weight, 14, directed=directed)
    x, flow = (torch.randn(n, 3).double().to(device) for n in (14, 50))
    image, slope = dense_laplacian(graph, kind) @ x.cpu(), tg.gradient(graph, x, kind)
    close(tg.divergence(graph, slope, kind), image, 1e-12)
    close((slope * flow).sum(), (x * tg.divergence(graph, flow, kind)).sum(), 1e-12)
    close(tg.dirichlet_energy(graph, x, kind), (x.cpu() * image).sum(0), 1e-11)

    def function(x, weights):
        each = graph.with_weights(weights)
        return tg.divergence(each, tg.gradient(each, x, kind), kind), tg.dirichlet_energy(
            each, x, kind
        )

    check_derivatives(function, (variable(x[:, 0], device), variable(graph.edge_weight, device)))


def test_energy_is_per_graph_and_ignores_an_offset(device):
    batch = tg.Graph.from_graphs([generators.path(3), generators.path(2)]).to(device)
    x = torch.tensor([0, 1, 3, 5, 8], dtype=torch.float64, device=device) + 1e10 / 3
    close(tg.dirichlet_energy(batch, x), [5, 9], 1e-5)
