import cvxpy
import numpy as np
import pandas as pd
import pytest
import scipy.fft
import torch
from graphs import LargestTensor, close, random_graph, variable

import torchgsp as tg
from torchgsp.graph import adjacency_of
from torchgsp.sensors import fitting, whittle
from torchgsp.sensors.cosine import to_frequencies, to_series
from torchgsp.sensors.field import Field, Noise
from torchgsp.sensors.gaps import Conditional, Gaps
from torchgsp.sensors.laplacian import Laplacian


@pytest.fixture
def few_draws(monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_DRAWS", 2)


def hidden(truth, length=1):
    runs = torch.rand(len(truth), -(-truth.shape[1] // length)) < 0.25
    return truth.masked_fill(runs.repeat_interleave(length, 1)[:, : truth.shape[1]], torch.nan)


def error(found, truth, cells):
    return float((torch.as_tensor(found) - truth)[cells].square().mean().sqrt())


def coverage(result, truth, cells):
    return float(((result.values - truth).abs() < 1.645 * result.std)[cells].float().mean())


def smooth_field(graph, steps, width):
    noise = torch.randn(graph.num_nodes, steps + width - 1).unfold(1, width, 1).sum(2)
    return tg.spectral_filter(graph, noise / width**0.5, tg.responses.ssl(5.0), order=20)


@pytest.mark.parametrize("steps", [1, 2, 7, 12])
def test_the_cosine_transform_is_scipy_s(steps):
    x = torch.randn(3, steps, dtype=torch.float64)
    close(to_frequencies(x), scipy.fft.dct(x.numpy(), norm="ortho"), 1e-12)
    close(to_series(x), scipy.fft.idct(x.numpy(), norm="ortho"), 1e-12)


@torch.no_grad()
def test_the_field_its_noise_and_its_mean_are_those_of_the_dense_precision():
    graph, steps, random = random_graph(6, 14), 5, {"dtype": torch.float64}
    laplacian = Laplacian(adjacency_of(graph).laplacian("combinatorial"))
    space = whittle.make_space(laplacian, torch.randn(6, 2, **random))
    field = Field(space, torch.rand(2, 1, steps, **random) + 0.1, torch.rand(3, steps, **random))
    u, dense = space.patterns.numpy(), graph.laplacian().to_dense().numpy()
    p = np.eye(6) - u @ u.T
    m = p @ dense @ p / dense.diagonal().mean()
    cosines = scipy.fft.idct(np.eye(steps), norm="ortho")
    parts = zip(field.of_patterns[:, 0].T.numpy(), field.of_graph.T.numpy(), cosines, strict=True)
    precision = sum(
        np.kron(u * d @ u.T + a * p + b * m + c * m @ m, np.outer(wave, wave))
        for d, (a, b, c), wave in parts
    )

    x, missing = torch.randn(6, 1, steps, **random), torch.rand(6, 1, steps) < 0.5
    close(field(x).flatten(), precision @ x.flatten().numpy(), 1e-12)
    free = missing.flatten().numpy()
    mean = -np.linalg.solve(
        precision[free][:, free], precision[free] @ (x * ~missing).flatten().numpy()
    )
    close(Conditional(field, Gaps(missing)).fill(x, 0 * x[missing], 1e-12), mean, 1e-9)
    noise = field.colour(Noise.draw(laplacian, x.expand(-1, 20_000, -1)))
    close(noise.transpose(1, 2).flatten(0, 1).cov(), precision, 0.04 * precision.max())


@pytest.mark.parametrize(("length", "goal"), [(1, 0.45), (24, 0.75)])
def test_molene(dataset, length, goal):
    data = dataset("molene_temperature")
    graph, truth = (
        tg.Graph.from_edges(data["edge_index"], data["edge_weight"]),
        torch.tensor(data["y"]),
    )
    values = hidden(truth, length)
    result = tg.impute(graph, values)
    assert error(result.values, truth, values.isnan()) < goal
    assert 0.85 < coverage(result, truth, values.isnan()) < 0.95


@pytest.mark.parametrize(("width", "length"), [(1, 1), (1, 10), (30, 1), (30, 10)])
def test_space_and_time_together_match_or_beat_either_alone(few_draws, width, length, device):
    graph = tg.generators.sensor(60)
    truth = 280 + smooth_field(graph, 150, width)
    values = hidden(truth, length)
    gaps, result = values.isnan(), tg.impute(graph.to(device), values.to(device))
    result = tg.Imputation(result.values.cpu(), result.std.cpu(), graph)
    in_time = (
        pd.DataFrame(values.T.numpy()).interpolate(limit_direction="both").to_numpy(copy=True).T
    )
    rivals = in_time, tg.interpolate(graph, values, ~gaps)
    # Where the steps are independent, harmonic interpolation is nearly the best possible.
    best = min(error(rival, truth, gaps) for rival in rivals)
    assert error(result.values, truth, gaps) < (1.01 if width == 1 else 0.95) * best
    assert 0.84 < coverage(result, truth, gaps) < 0.96
    assert result.values[~gaps].equal(truth[~gaps])
    assert ((result.std > 0) == gaps).all()


def test_empty_stations_and_steps_are_filled_with_wider_intervals(few_draws):
    graph = tg.generators.sensor(40)
    truth = smooth_field(graph, 100, 20)
    values = hidden(truth)
    values[3], values[:, :2], values[:, 50:56] = torch.nan, torch.nan, torch.nan
    result, typical = tg.impute(graph, values), float(truth.std())
    assert error(result.values, truth, 3) < typical
    assert error(result.values, truth, (slice(None), slice(50, 56))) < 0.6 * typical
    lone = result.std[4:, 10:40].sum() / values[4:, 10:40].isnan().sum()
    assert min(result.std[3].mean(), result.std[:, 53].mean()) > 1.5 * lone


def test_denoising_brings_the_readings_nearer_to_the_signal(few_draws):
    graph = tg.generators.sensor(40)
    truth = graph.positions[:, :1] * torch.linspace(0, 20, 200).sin()
    values = hidden(truth + 0.1 * torch.randn(40, 200))
    result = tg.impute(graph, values, denoise=True)
    assert error(result.values, truth, ~values.isnan()) < 0.05
    assert coverage(result, truth, ~values.isnan()) > 0.85


def test_without_a_graph_it_learns_which_stations_move_together(few_draws):
    truth = torch.randn(3, 120).repeat(12, 1) + 0.05 * torch.randn(36, 120) + 9 * torch.randn(36, 1)
    values = hidden(truth)
    values[7] = torch.nan
    result = tg.impute(values.numpy())
    assert result.graph.num_nodes == 36
    assert error(result.values[8:], truth[8:], values[8:].isnan()) < 0.15
    assert result.values.isfinite().all()


@pytest.mark.parametrize("denoise", [False, True])
def test_gradients_of_impute(few_draws, denoise, device):
    graph, gaps = random_graph(6, 14).to(device), (torch.rand(6, 8) < 0.3).to(device)

    def fill(values, weights):
        values = values.masked_fill(gaps, torch.nan)
        return tg.impute(graph.with_weights(weights), values, denoise=denoise).values

    inputs = variable(torch.randn(6, 8).cumsum(1), device), variable(graph.edge_weight, device)
    assert torch.autograd.gradcheck(fill, inputs, fast_mode=True)


@pytest.mark.parametrize(
    ("shape", "scale"), [((1, 2), 1), ((2, 1), 1), ((1, 30), 1e-25), ((30, 1), 1e25), ((4, 60), 0)]
)
def test_small_constant_and_extreme_arrays(few_draws, shape, scale):
    values = scale * (5 + torch.rand(shape))
    values[-1, -1] = torch.nan
    result = tg.impute(tg.generators.path(shape[0]), values)
    assert ((4 * scale <= result.values) & (result.values <= 7 * scale)).all()
    assert result.std.isfinite().all()


def test_a_batch_gives_each_graph_its_own_result(few_draws):
    graphs, values = (
        [tg.generators.path(5), tg.Graph(torch.zeros(5, 5))],
        hidden(torch.randn(10, 12)),
    )
    alone = [tg.impute(*own).values for own in zip(graphs, values.split(5), strict=True)]
    close(tg.impute(tg.Graph.from_graphs(graphs), values).values, torch.cat(alone), 1e-6)


def test_nothing_is_much_larger_than_the_array(monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_DRAWS", 1)
    graph, values = tg.generators.cycle(300), hidden(torch.randn(300, 200))
    with LargestTensor() as largest:
        tg.impute(graph, values)
    assert largest.elements < 1.1 * values.numel()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.full((3, 4), np.nan), "no reading"),
        (np.zeros((3, 0)), "no reading"),
        ([[0, np.inf]] * 3, r"\[0, 1\] is inf"),
        ([0, 1, np.nan], "must have shape"),
    ],
)
def test_bad_readings_are_named(values, message):
    with pytest.raises(ValueError, match=message):
        tg.impute(tg.generators.path(3), values)
    with pytest.raises(ValueError, match=message if np.size(values) else "must have shape"):
        tg.learn_graph(values)


@pytest.mark.parametrize("has_gaps", [False, True])
def test_the_learned_weights_are_cvxpy_s(has_gaps, device):
    signals = torch.randn(14, 30, dtype=torch.float64) * torch.rand(14, 1)
    signals = hidden(signals) if has_gaps else signals
    low, high = np.triu_indices(14, 1)
    z = (signals[low] - signals[high]).square().nanmean(1).numpy()
    w, incidence = cvxpy.Variable(len(z), nonneg=True), np.eye(14)[low] + np.eye(14)[high]
    cost = 2 * 3.0 * z @ w + cvxpy.sum_squares(w) - cvxpy.sum(cvxpy.log(w @ incidence))
    cvxpy.Problem(cvxpy.Minimize(cost)).solve(cvxpy.CLARABEL)
    found = tg.learn_graph(signals.to(device), theta=3.0).to_scipy().toarray()
    np.testing.assert_allclose(found[low, high], w.value, atol=2e-4)


@pytest.mark.parametrize("k", [3, 12])
def test_a_learned_graph_has_about_k_edges_a_node_even_with_an_outlier(k):
    signals = 1e-12 * torch.randn(150, 3)
    signals[0] = -9999
    graph = tg.learn_graph(signals, k)
    assert 0.85 * k < graph.edge_index.shape[1] / 150 < 1.15 * k
    assert graph.degree.min() > 0


def test_a_ring_is_recovered_from_smooth_signals_with_gaps():
    signals = tg.spectral_filter(
        tg.generators.cycle(30), torch.randn(30, 400), tg.responses.heat(2)
    )
    graph = tg.learn_graph(hidden(signals), 4)
    source, target = graph.edge_index[:, graph.edge_weight.topk(60).indices]
    assert sorted(((source - target) % 30).tolist()) == [1] * 30 + [29] * 30


def test_gradients_of_the_learned_weights(device):
    gaps = torch.eye(7, 9, dtype=torch.bool, device=device)

    def weights(signals):
        return tg.learn_graph(signals.masked_fill(gaps, torch.nan), 3).edge_weight

    assert torch.autograd.gradcheck(weights, variable(torch.randn(7, 9), device), fast_mode=True)
