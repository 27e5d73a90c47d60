import math

import cvxpy as cp
import numpy as np
import pytest
import torch
from graphs import close, random_graph, variable
from oracles import mixed_norm, solve_convex

import torchgsp as tg
from benchmarks import paper
from torchgsp import generators
from torchgsp.graph import adjacency_of
from torchgsp.recovery.groups import label_cells, neighbourhoods

SOLVERS = [tg.wavelet_lasso, tg.wavelet_mixed_norm]


def example(device, n=30):
    graph = generators.sensor(n, 4, generator=torch.Generator().manual_seed(0))
    values = 3 * (graph.positions.sum(1) > 1) + graph.positions[:, 0].double()
    mask = torch.arange(n) % 3 == 0
    wavelets = tg.Wavelets(graph.to(device, torch.float64), 3, order=25)
    return wavelets, torch.where(mask, values, torch.nan).to(device), mask.to(device)


def convex_parts(wavelets, values, mask):
    """Return the unknown, the misfit, the ridge term and s, written from the formulas."""
    size, graph = len(mask), wavelets.graph
    atoms = wavelets.atoms(torch.arange(size, device=mask.device)).cpu().numpy()
    laplacian, (low, high) = np.zeros((size, size)), graph.edge_index.cpu().numpy()
    laplacian[low, high] = laplacian[high, low] = -graph.edge_weight.cpu().numpy()
    laplacian -= np.diag(laplacian.sum(1))
    mask, values = mask.cpu().numpy(), values.cpu().numpy()
    system = np.where(mask[:, None], np.eye(size), laplacian)
    harmonic, gain = np.linalg.solve(system, np.diag(1.0 * mask)), atoms[0, :, 0].sum()
    b, blur = np.where(mask, values - values[mask].mean(), 0), atoms[..., 0] / gain

    blurred = blur @ harmonic @ b
    interpolant = blurred + harmonic @ (b - blurred)
    detail = interpolant - blur @ interpolant
    c = 2 / float(sum(wavelets.frame_bounds())) * np.einsum("ijk,i->jk", atoms, detail)
    c[:, 0] += interpolant / gain
    a, s = cp.Variable(c.shape), np.sqrt(np.mean(detail[mask] ** 2))
    misfit = atoms[mask].reshape(mask.sum(), -1) @ cp.vec(a, order="C") - b[mask]
    return a, misfit, cp.sum_squares(a - c) / (2 * s), s


def assert_optimal(result, a, objective, least):
    close(result.coefficients, a.value, 1e-5)
    a.value = result.coefficients.cpu().numpy()
    assert objective.value == pytest.approx(least, rel=1e-5)


def test_lasso_matches_cvxpy(device):
    wavelets, values, mask = problem = example(device)
    (a, misfit, ridge, s), tau = convex_parts(*problem), np.array([0.1, 0.3, 0.05])
    objective = cp.sum_squares(misfit) / 2 + 0.2 * (cp.sum(cp.abs(a[:, 1:]) @ tau) + ridge)
    result = tg.wavelet_lasso(*problem, 0.2, tau)
    assert result.coefficients[:, 1:].any()
    assert_optimal(result, a, objective, solve_convex(objective))
    close(result.signal, values[mask].mean() + wavelets.adjoint(result.coefficients), 1e-12)
    close(tg.wavelet_lasso(*problem, 0.2, tau, steps=100).signal, result.signal, 1e-5)
    close(tg.wavelet_lasso(*problem).signal, tg.wavelet_lasso(*problem, s / 10).signal, 1e-6)
    tight = tg.wavelet_mixed_norm(*problem, eps=s**2 / 1e4)
    close(tg.wavelet_mixed_norm(*problem).signal, tight.signal, 1e-6)


@pytest.mark.parametrize(
    ("p", "groups"),
    [(math.inf, "nodes"), (3, "nodes"), (math.inf, "neighbours"), (2, "labels")],
)
def test_mixed_norm_matches_cvxpy(device, p, groups):
    wavelets, _, mask = problem = example(device)
    (a, misfit, ridge, _), tau = convex_parts(*problem), torch.tensor([0.5, 1, 2]).double()
    adjacency = adjacency_of(wavelets.graph)
    ids = {
        "nodes": torch.arange(30)[:, None],
        "neighbours": neighbourhoods(adjacency).cpu()[:, None] * 3 + torch.arange(3),
        "labels": label_cells(adjacency, mask).cpu()[:, None],
    }[groups].expand(-1, 3)
    objective = mixed_norm(a[:, 1:], p, tau.expand(30, -1), ids) + ridge
    least = solve_convex(objective, cp.norm(misfit) <= 0.01)
    assert_optimal(
        tg.wavelet_mixed_norm(*problem, p, 1e-4, tau, groups=groups), a, objective, least
    )


def over_harmonic(solver, graph, values, count):
    """Return each column's mean squared error over that of harmonic interpolation."""
    mask = torch.randperm(graph.num_nodes).to(graph.device) < count
    ours, harmonic = (
        (signal - values).square().mean(0)
        for signal in (
            solver(tg.Wavelets(graph), values, mask).signal,
            tg.interpolate(graph, values, mask),
        )
    )
    return ours / harmonic


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("count", [15, 150, 1500])
def test_smooth_signals_are_recovered_at_any_spacing_and_in_any_units(device, solver, count):
    graph = generators.sensor(3000).to(device)
    values = graph.positions.sum(1, keepdim=True) * torch.tensor([1e-6, 1e6], device=device)
    ratios = over_harmonic(solver, graph, values, count)
    assert ratios.max() < 1.6
    close(ratios[0], ratios[1], 0.01)


@pytest.mark.parametrize("solver", SOLVERS)
def test_piecewise_smooth_signals_beat_harmonic_interpolation(device, solver):
    nodes = torch.arange(2500, device=device)
    x, y = nodes // 50 / 50, nodes % 50 / 50
    values = torch.stack([(x > 0.5).float(), torch.where(y < 1 - x, x**2 + y**2, -2 * x)], 1)
    assert over_harmonic(solver, generators.grid(50, 50).to(device), values, 30).mean() < 0.95


def test_weakly_attached_nodes_follow_their_neighbours(device):
    weights = torch.ones(200).index_fill(0, torch.tensor(199), 1e-9)
    graph = tg.Graph.from_edges(torch.stack([torch.arange(200), torch.arange(1, 201)]), weights)
    values = torch.arange(201.0, device=device)
    result = tg.wavelet_lasso(tg.Wavelets(graph.to(device)), values, values % 199 == 0)
    close(result.signal[-1], 199, 2)


def test_noise_is_removed(device):
    graph = generators.path(1000).to(device)
    truth = (torch.arange(1000, device=device) // 250 % 2).float()
    problem = tg.Wavelets(graph), truth + 0.1 * torch.randn_like(truth), truth >= 0
    for result in tg.wavelet_lasso(*problem, 0.1), tg.wavelet_mixed_norm(*problem, eps=10):
        assert (result.signal - truth).square().mean() < 0.5 * 0.1**2
        assert (result.coefficients[:, 1:] == 0).float().mean() > 0.3


@pytest.mark.parametrize("example", paper.EXAMPLES)
def test_errors_are_at_most_15_percent_above_the_papers(example):
    *setting, _, published = paper.EXAMPLES[example]
    errors = paper.run(*setting, 16, torch.Generator().manual_seed(0))
    assert errors["lasso"].mean() < 1.15 * published[0]
    assert errors["mixed norm"].mean() < 1.15 * published[1]


@pytest.mark.parametrize("options", [{"order": 0}, {"order": 1}, {"kernel": "half_cosine"}])
def test_any_bank_fits_the_labels(device, options):
    wavelets, values, mask = example(device)
    result = tg.wavelet_mixed_norm(tg.Wavelets(wavelets.graph, **options), values, mask, eps=1e-4)
    assert (result.signal - values)[mask].norm() < 0.0101


def test_groups_follow_the_graph(device):
    adjacency = adjacency_of(generators.path(200).to(device))
    centres, nodes = neighbourhoods(adjacency).cpu(), torch.arange(200)
    assert (centres - nodes).abs().max() == 1
    assert centres.unique().diff().min() > 1
    cells = label_cells(adjacency, ((nodes == 10) | (nodes == 51)).to(device))
    assert cells.tolist() == [10] * 31 + [51] * 169


@pytest.mark.parametrize("solver", SOLVERS)
def test_more_iterations_change_nothing_and_float32_agrees(device, solver):
    wavelets, values, mask = example(device, 90)
    usual = solver(wavelets, values, mask)
    assert usual.info.optimality <= 1e-8
    close(solver(wavelets, values, mask, max_iter=10**6).signal, usual.signal, 0)
    close(solver(wavelets, values, mask, tol=1e-13).signal, usual.signal, 1e-5)
    close(solver(wavelets, values.float(), mask).signal, usual.signal, 1e-2)


def test_the_printed_problems_fit_the_labels_and_drift(device):
    wavelets, values, mask = problem = example(device, 90)
    early, late = (tg.wavelet_lasso(*problem, printed=True, steps=k) for k in (30, 1500))
    assert late.coefficients[:, 1:].abs().sum() < early.coefficients[:, 1:].abs().sum() / 2
    assert late.signal.abs().max() > 1.5 * early.signal.abs().max()
    for solver in SOLVERS:
        result = solver(*problem, printed=True, tol=3e-3)
        close(result.signal, wavelets.adjoint(result.coefficients), 1e-12)
        close(result.signal[mask], values[mask], 0.3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("steps", [None, 5])
def test_each_column_and_graph_gets_what_it_would_alone(device, solver, steps):
    graphs = [random_graph(n, 3 * n).to(device) for n in (20, 12)]
    values = (torch.randn(32, 2).double() * torch.tensor([1e-3, 50])).to(device)
    mask = (torch.rand(32, 2) < 0.5).to(device)
    together = solver(tg.Wavelets(tg.Graph.from_graphs(graphs), order=9), values, mask, steps=steps)
    assert together.info.optimality.shape == (2, 2)
    for graph, rows in zip(graphs, [slice(20), slice(20, 32)], strict=True):
        for k, size in enumerate([1e-3, 50]):
            alone = solver(tg.Wavelets(graph, order=9), values[rows, k], mask[rows, k], steps=steps)
            close(together.signal[rows, k], alone.signal, 1e-6 * size)


@pytest.mark.parametrize(
    ("p", "steps"), [(None, None), (None, 4), (2, None), (3, 4), (math.inf, None), (math.inf, 4)]
)
def test_gradients(device, p, steps):
    graph, mask = random_graph(8, 16, seed=1).to(device), (torch.rand(8, 2) < 0.6).to(device)
    values = torch.randn(8, 2), [0.05, 0.2], [0.3, 0.6], [1.5, 0.3], graph.edge_weight

    def function(values, level, tau, scales, weights):
        problem = tg.Wavelets(graph.with_weights(weights), scales=scales, order=6), values, mask
        options = {"tol": 1e-11, "steps": steps}
        if p is None:
            result = tg.wavelet_lasso(*problem, level, tau, **options)
        else:
            result = tg.wavelet_mixed_norm(*problem, p, level, tau, **options)
        return result.signal, result.coefficients

    assert torch.autograd.gradcheck(function, [variable(v, device) for v in values], fast_mode=True)


@pytest.mark.parametrize("solver", SOLVERS)
def test_forward_mode_matches_finite_differences(solver):
    wavelets, values, mask = example("cpu")
    values, tangent = values.nan_to_num(), torch.randn_like(values)

    def function(values):
        return solver(wavelets, values, mask, tol=1e-12).signal

    difference = (function(values + 1e-6 * tangent) - function(values - 1e-6 * tangent)) / 2e-6
    close(torch.func.jvp(function, (values,), (tangent,))[1], difference, 1e-4)


def test_columns_beyond_one_block_keep_their_own_weights_and_groups(device):
    wavelets, _, _ = example(device)
    values, tau = torch.randn(30, 67).double().to(device), 0.1 + torch.rand(30, 67, 3).to(device)
    mask, options = torch.rand_like(values) < 0.5, {"groups": "labels", "steps": 5}
    together = tg.wavelet_mixed_norm(wavelets, values, mask, tau=tau, **options).signal
    alone = tg.wavelet_mixed_norm(wavelets, values[:, 66], mask[:, 66], tau=tau[:, 66], **options)
    close(together[:, 66], alone.signal, 1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
def test_what_is_saved_does_not_grow_with_the_iterations(solver):
    wavelets, values, mask = example("cpu", 90)

    def saved(tol):
        tensors = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: tensors.append(t) or t, lambda t: t
        ):
            iterations = solver(wavelets, variable(values, "cpu"), mask, tol=tol).info.iterations
        return len(tensors), iterations

    (few, short), (many, long) = saved(1e-1), saved(1e-12)
    assert long > 3 * short
    assert few == many


@pytest.mark.parametrize(
    "solver", [*SOLVERS, lambda w, *data: tg.Recovery(tg.regress(w.graph, *data), None, None)]
)
def test_degenerate_labels(device, solver):
    wavelets, values, mask = example(device)
    one = torch.arange(30, device=device) == 3
    for given, known in (values, one), (torch.full_like(values, 0.1), mask):
        given = variable(given, device)
        signal = solver(wavelets, given, known).signal
        close(signal, given[3].expand(30), 1e-12)
        close(torch.autograd.grad(signal.sum(), given)[0].sum(), 30, 1e-6)
    close(solver(wavelets, 1e-30 * values.float(), mask).signal, torch.zeros(30), 1e-29)
    with pytest.raises(ValueError, match="mask selects no value"):
        solver(wavelets, values, mask & False)
    with pytest.raises(ValueError, match=r"values\[1\] is nan"):
        solver(wavelets, values, mask | True)
    empty = tg.Wavelets(generators.path(0))
    assert solver(empty, np.zeros(0), np.zeros(0, bool)).signal.shape == (0,)


def test_the_extremes_of_the_constraint(device):
    _, values, mask = problem = example(device)
    a, _, ridge, _ = convex_parts(*problem)
    objective = cp.sum(cp.max(cp.abs(a[:, 1:]), axis=1)) + ridge
    assert_optimal(tg.wavelet_mixed_norm(*problem, eps=1e3), a, objective, solve_convex(objective))
    close(tg.wavelet_mixed_norm(*problem, eps=0).signal[mask], values[mask], 1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w, *d: tg.wavelet_lasso(w.graph, *d), TypeError, "expected torchgsp.Wavelets"),
        (lambda *d: tg.wavelet_lasso(*d, lam=0), ValueError, "lam is 0"),
        (lambda *d: tg.wavelet_lasso(*d, tau=[1, 2]), ValueError, "tau must have shape"),
        (lambda *d: tg.wavelet_lasso(*d, max_iter=2), tg.ConvergenceError, "after 2 iterations"),
        (lambda *d: tg.wavelet_mixed_norm(*d, p=1), ValueError, "p must be at least 2"),
        (lambda *d: tg.wavelet_mixed_norm(*d, eps=-1), ValueError, "eps is -1"),
        (lambda *d: tg.wavelet_mixed_norm(*d, groups="x"), ValueError, "groups must be one of"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(*example("cpu"))
