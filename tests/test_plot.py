import numpy as np
import pytest
import torch
from graphs import random_graph
from matplotlib import pyplot

import torchgsp as tg


@pytest.fixture
def ax():
    yield pyplot.subplots()[1]
    pyplot.gcf().canvas.draw()
    pyplot.close("all")


@pytest.fixture
def graph(device):
    graph = tg.generators.sensor(40).to(device)
    return graph.with_weights(graph.edge_weight.clone().requires_grad_())


@pytest.fixture
def x(device):
    return torch.randn(40, device=device, requires_grad=True)


def test_a_signal_is_drawn_at_the_graphs_positions(ax, graph, x):
    assert tg.plot.signal(graph, x, ax, highlight=x > 1) is ax
    nodes, circled = ax.collections
    np.testing.assert_allclose(nodes.get_offsets(), graph.positions.cpu())
    np.testing.assert_allclose(nodes.get_array(), x.detach().cpu())
    assert len(circled.get_offsets()) == (x > 1).sum()
    assert len(ax.lines[0].get_xdata()) == 3 * graph.edge_index.shape[1] // 2


def test_a_node_without_a_class_is_drawn_grey(ax):
    tg.plot.signal(tg.generators.path(3), [0, -1, 1], ax).figure.canvas.draw()
    first, none, second = map(tuple, ax.collections[0].get_facecolors())
    assert none == (0.6, 0.6, 0.6, 1)
    assert len({first, none, second}) == 3


def test_the_layout_follows_hops_and_keeps_components_apart():
    grid = tg.generators.grid(12, 12)
    points = tg.plot.layout(tg.Graph.from_graphs([grid, tg.generators.cycle(9)]))
    hops = torch.pdist(torch.cartesian_prod(*[torch.arange(12.0)] * 2), 1)
    assert np.corrcoef(torch.pdist(points[:144]), hops)[0, 1] > 0.95
    assert points[144:, 1].max() < points[:144, 1].min()


@pytest.mark.parametrize(("nodes", "edges"), [(0, 0), (1, 0), (2, 1), (5, 0), (30, 20)])
def test_any_graph_can_be_drawn(ax, nodes, edges):
    graph = random_graph(nodes, edges) if nodes else tg.Graph(torch.zeros(0, 0))
    points = tg.plot.signal(graph, ax=ax).collections[0].get_offsets()
    assert np.isfinite(np.asarray(points)).all()
    assert len(np.unique(points, axis=0)) == nodes


def test_responses_and_frame_bounds(ax, graph, device):
    wavelets = tg.Wavelets(graph, scales=torch.tensor([2.0, 0.5], device=device).requires_grad_())
    assert tg.plot.responses(wavelets, ax) is ax
    (lower, _), (upper, _) = (line[:, 1] for line in ax.collections[0].get_segments())
    assert len(ax.lines) == 4
    assert lower <= ax.lines[-1].get_ydata().min() <= ax.lines[-1].get_ydata().max() <= upper

    time = torch.tensor(2.0, device=device, requires_grad=True)
    eigenvalues, gains = tg.plot.responses(tg.responses.heat(time), lmax=3).lines[0].get_data()
    np.testing.assert_allclose(gains, np.exp(-2 * eigenvalues), atol=1e-6)


def test_coefficients(ax, graph, x):
    values = tg.Wavelets(graph).analysis(x)
    assert tg.plot.coefficients(values, ax, order=x.argsort()) is ax
    expected = (values / values.abs().amax(0))[x.argsort()].T.detach().cpu()
    np.testing.assert_allclose(ax.images[0].get_array(), expected, atol=1e-6)


def test_spectrum(ax, graph, x):
    basis = tg.fourier_basis(graph)
    assert tg.plot.spectrum(basis, x, ax, ms=2) is ax
    np.testing.assert_allclose(ax.lines[0].get_ydata(), basis.transform(x).abs().detach().cpu())


def test_convergence(ax, graph, x):
    with tg.progress(bar=False) as histories:
        tg.ssl_sweep(graph, x, [9.0])
        tg.ssl_filter(graph, x, 3.0)
    assert tg.plot.convergence(histories, ax) is ax
    assert [list(line.get_ydata()) for line in ax.lines] == [each.residuals for each in histories]
    assert len(ax.get_legend().get_texts()) == 1


def test_wrong_shapes_are_named(ax, graph):
    with pytest.raises(ValueError, match=r"values must have shape \(40,\)"):
        tg.plot.signal(graph, torch.ones(40, 2), ax)
    with pytest.raises(ValueError, match="one signal's"):
        tg.plot.coefficients(torch.ones(40, 2, 5), ax)


def test_three_dimensions_are_drawn_in_three_unless_the_axes_are_flat(ax):
    points, values = torch.rand(30, 3), torch.arange(30.0).index_fill(0, torch.tensor(4), torch.nan)
    graph = tg.Graph.from_points(points, k=3)
    solid = tg.plot.signal(graph, values, positions=points, highlight=[1, 2])
    solid.figure.canvas.draw()
    assert solid.name == "3d"
    assert len(solid.collections[0].get_facecolor()) == 30
    assert solid.collections[0].get_clim() == (0, 29)
    heights = solid.lines[0].get_data_3d()[2]
    assert set(heights[np.isfinite(heights)]) == set(points[:, 2].tolist())
    flat = tg.plot.signal(graph, values, ax, positions=points)
    np.testing.assert_allclose(flat.collections[0].get_offsets(), points[:, :2])


def test_reliability_bins_the_held_out_nodes(ax):
    confidences = torch.tensor([0.9, 0.6, 1.0, 0.8, 0.7])
    probabilities = torch.stack([confidences, 1 - confidences], 1)
    prediction = tg.Prediction(torch.full((5,), 3), probabilities, torch.tensor([3, 7]))
    assert tg.plot.reliability(prediction, [3, 7, -1, 3, 3], ax, bins=2, label="ours") is ax
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0.65, 0.5], [0.85, 1]], atol=1e-6)
    assert ax.get_legend().get_texts()[0].get_text() == "ours: calibration error 0.150"
    with pytest.raises(ValueError, match="held-out"):
        tg.plot.reliability(prediction, [-1] * 5, ax)
