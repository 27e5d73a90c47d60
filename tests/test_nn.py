import copy
import gc
import io
import math
import weakref
from functools import partial
from pathlib import Path

import pytest
import torch
from graphs import close, count_calls, import_pyg, random_graph, ring_edges
from oracles import dense_filter
from torch.func import functional_call, grad, jacrev, stack_module_state, vmap

import torchgsp as tg
from torchgsp.engine import Structure
from torchgsp.linalg.lanczos import Lanczos
from torchgsp.nn.inputs import read_parts

LAYERS = {
    "ssl": partial(tg.nn.SSLFilter, 3.0, 0.3, learn_sigma=True),
    "ssl by channel": partial(tg.nn.SSLFilter, [1.0, 5.0]),
    "chebyshev": partial(tg.nn.ChebyshevFilter, 5, 3),
    "wavelets": partial(tg.nn.WaveletTransform, 2, order=12),
    "implicit": partial(tg.nn.SparseRecovery, n_scales=2, order=8),
    "unrolled": partial(tg.nn.SparseRecovery, n_scales=2, order=8, steps=4),
    "mixed norm": partial(tg.nn.SparseRecovery, n_scales=2, order=8, p=math.inf, eps=0.5),
}


def make_layer(request, device):
    return LAYERS[request.param]().to(device, torch.float64)


# What the layers share is tested on one of each class.
layer = pytest.fixture(
    make_layer, params=["ssl", "chebyshev", "wavelets", "unrolled"], name="layer"
)
variant = pytest.fixture(make_layer, params=LAYERS, name="variant")


@pytest.fixture
def inputs(device):
    graph = random_graph(12, 30)
    x = torch.randn(12, 2, dtype=torch.float64)
    return x.to(device), graph.edge_index.to(device), graph.edge_weight.to(device)


def gradients(layer, x, edge_index, weights, call=None):
    x, weights = x.clone().requires_grad_(), weights.clone().requires_grad_()
    loss = (call or layer)(x, edge_index, weights).sin().sum()
    return torch.autograd.grad(loss, [x, weights, *layer.parameters()])


def all_close(actual, expected, atol=1e-6):
    for found, wanted in zip(actual, expected, strict=True):
        close(found, wanted, atol)


def test_new_layers_equal_the_functions(device):
    graph = random_graph(30, 70, dtype=torch.float32).to(device)
    x = torch.randn(30, 2, device=device)
    mask, wavelets = torch.arange(30, device=device) % 3 == 0, tg.Wavelets(graph)

    def apply(layer, **options):
        return layer.to(device)(x, graph, **options)

    close(apply(tg.nn.SSLFilter(4.0, 0.2)), tg.ssl_filter(graph, x, 4.0, 0.2), 1e-4)
    close(apply(tg.nn.WaveletTransform()), wavelets.analysis(x), 1e-4)
    tight = tg.Wavelets(graph, 3, "itersine")
    close(apply(tg.nn.WaveletTransform(3, "itersine")), tight.analysis(x), 1e-4)
    close(apply(tg.nn.ChebyshevFilter()), x, 1e-5)
    close(apply(tg.nn.ChebyshevFilter(6, 4)).sum(2), x, 1e-5)
    heat = tg.nn.ChebyshevFilter(12, response=lambda u: torch.exp(-2 * u))
    close(apply(heat), tg.spectral_filter(graph, x, tg.responses.heat(1.0), "normalized"), 1e-4)
    close(heat.response([0.0, 0.5, 1.0]), [1, math.exp(-1), math.exp(-2)], 1e-6)
    lasso = tg.wavelet_lasso(wavelets, x, mask, 0.3).signal
    close(apply(tg.nn.SparseRecovery(0.3), mask=mask), lasso, 2e-3)


def test_the_gradients_of_the_parameters_match_finite_differences(variant, inputs):
    names, values = zip(*variant.named_parameters(), strict=True)
    if isinstance(variant, tg.nn.SparseRecovery):
        variant.tol = 1e-12

    def call(*values):
        return functional_call(variant, dict(zip(names, values, strict=True)), inputs)

    assert torch.autograd.gradcheck(call, values, fast_mode=True)


def test_every_form_of_a_graph_gives_the_same_result(layer, inputs):
    pyg = import_pyg()
    x, edge_index, weights = inputs
    graph = tg.Graph.from_edges(edge_index, weights, 12)
    expected, matrix = layer(x, graph), graph.adjacency()
    data = pyg.data.Data(x, edge_index, edge_weight=weights)
    for arguments in [
        (edge_index, weights),
        (edge_index.int(), weights),
        (pyg.EdgeIndex(edge_index), weights),
        (graph.with_weights(None), weights),
        (matrix,),
        (matrix.to_sparse_coo(),),
        (matrix.to_dense(),),
        (data,),
        (pyg.data.Data(x, adj_t=matrix),),
    ]:
        close(layer(x, *arguments), expected, 1e-6)


def test_a_sparse_tensor_is_accepted(inputs):
    pytest.importorskip("torch_sparse")
    x, edge_index, weights = (each.cpu() for each in inputs)
    graph, layer = tg.Graph.from_edges(edge_index, weights, 12), tg.nn.SSLFilter()
    close(layer(x, graph.to_sparse_tensor()), layer(x, graph), 1e-8)


def test_each_graph_of_a_pyg_batch_gets_its_own_result(layer, device):
    pyg = import_pyg()
    members = [
        pyg.data.Data(torch.randn(n, 2).double(), random_graph(n, 3 * n).edge_index).to(device)
        for n in (5, 9, 14)
    ]
    batch = pyg.data.Batch.from_data_list(members)
    alone = torch.cat([layer(data.x, data.edge_index) for data in members])
    close(layer(batch.x, batch), alone, 1e-5)
    close(layer(batch.x, batch.edge_index, batch=batch.batch), alone, 1e-5)


def test_node_dim_names_the_axis_of_the_nodes(request, layer, inputs):
    x, edge_index, weights = inputs
    samples = torch.stack([x, x.flip(0)])
    other = LAYERS[request.node.callspec.params["layer"]](node_dim=-2).to(x)
    found = other(samples, edge_index=edge_index, edge_weight=weights)
    close(found, torch.stack([layer(each, edge_index, weights) for each in samples]), 1e-6)
    assert found.is_contiguous()


def test_batch_first_signals_give_the_result_of_pyg_or_an_error():
    edge_index, x = torch.tensor([[0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2]]), torch.randn(16, 4, 3)
    appnp = import_pyg().nn.APPNP(40, 0.5, add_self_loops=False)
    close(tg.nn.SSLFilter(1.0, node_dim=-2)(x, edge_index), appnp(x, edge_index), 1e-4)
    graph, layer = tg.Graph.from_edges(edge_index), tg.nn.SSLFilter()
    for signal in x, x[:2], x[:, None]:
        for source in (edge_index,), (graph,), (graph.to_scipy(),), (edge_index, None, [0] * 4):
            with pytest.raises(ValueError, match="node_dim"):
                layer(signal, *source)
    # The other twelve nodes may really have no edges.
    close(tg.nn.SSLFilter(node_dim=0)(x, edge_index)[4:], x[4:], 1e-4)
    assert layer(torch.randn(5, 8, 3), edge_index).shape == (5, 8, 3)


def test_a_mask_follows_node_dim():
    x, mask, edges = torch.randn(3, 6), torch.arange(6) % 2 == 0, ring_edges(6)
    make = partial(tg.nn.SparseRecovery, n_scales=1, order=3, steps=2)
    expected = make()(x.T, edges, mask=mask).T
    for given in mask, mask.expand(3, 6):
        close(make(node_dim=1)(x, edges, mask=given), expected, 1e-6)


def test_the_last_graph_of_a_batch_may_be_empty():
    pyg, layer = import_pyg().data, tg.nn.WaveletTransform(order=5)
    members = [pyg.Data(torch.randn(n, 2), ring_edges(n)) for n in (5, 0)]
    batch = pyg.Batch.from_data_list(members)
    close(layer(batch.x, batch), layer(members[0].x, members[0]), 1e-5)


def test_a_graph_without_a_device_goes_to_that_of_the_signal():
    graph = random_graph(12, 30)
    for source in graph.to_scipy(), graph.to_scipy().toarray(), graph.to_networkx():
        parts = read_parts(source, None, [0] * 12, torch.device("meta"))
        assert all(part.is_meta for part in parts[:3])


def test_layers_share_one_structure_until_the_edges_change(monkeypatch, inputs):
    x, edge_index, weights = inputs
    gc.collect()
    builds = count_calls(monkeypatch, Structure, "from_pairs")
    layers = [tg.nn.SSLFilter().to(x), tg.nn.WaveletTransform().to(x)]
    before, searches = len(builds), count_calls(monkeypatch, Lanczos, "__init__")
    for _ in range(3):
        for layer in layers:
            layer(x, edge_index.clone(), weights.clone()).sum().backward()
    assert (len(builds) - before, len(searches)) == (1, 1)

    edge_index.data[1] = edge_index[1].roll(1)
    weights.data[0] = 7.0
    fresh = tg.Graph.from_edges(edge_index, weights, 12)
    close(layers[0](x, edge_index, weights), tg.ssl_filter(fresh, x, 9.0), 1e-6)
    close(layers[0](x, edge_index), tg.ssl_filter(fresh.with_weights(None), x, 9.0), 1e-6)


def test_a_layer_keeps_no_gradient_history_and_few_graphs(monkeypatch):
    structures, build = [], Structure.from_pairs

    def watched(*arguments):
        structure, *rest = build(*arguments)
        structures.append(weakref.ref(structure))
        return structure, *rest

    monkeypatch.setattr(Structure, "from_pairs", watched)
    layer, x = tg.nn.SSLFilter(), torch.randn(9)
    weights = torch.ones(9, requires_grad=True).exp()
    layer(x, ring_edges(9), weights)
    reference = weakref.ref(weights)
    del weights
    assert reference() is None
    for n in (5, 6, 7):
        layer(x, ring_edges(n))
    gc.collect()
    assert [each() is None for each in structures] == [True, False, False, False]
    del layer
    gc.collect()
    assert all(each() is None for each in structures)


def test_state_dict_deepcopy_and_pickle_keep_the_result(layer, inputs):
    fresh, first = copy.deepcopy(layer), layer(*inputs)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.2
    expected = layer(*inputs)
    assert (expected - first).abs().max() > 1e-6
    close(fresh(*inputs), first, 0)

    def round_trip(value, **options):
        torch.save(value, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), **options)

    fresh.load_state_dict(round_trip(layer.state_dict()))
    for other in fresh, copy.deepcopy(layer), round_trip(layer, weights_only=False):
        close(other(*inputs), expected, 0)
    layer.reset_parameters()
    close(layer(*inputs), first, 1e-5)


def test_layers_saved_by_the_first_release_load(request, variant, device):
    name = request.node.callspec.params["variant"]
    saved = torch.load(Path(__file__).parent / "saved/layers-0.1.0.pt", weights_only=False)
    variant.float().load_state_dict(saved["states"][name])
    given = [each.to(device) for each in saved["inputs"]]
    result = saved["layers"][name].to(device)(*given)
    close(result, variant(*given), 0)
    if not isinstance(variant, tg.nn.SparseRecovery):  # Its prior is not that of the first release.
        close(result, saved["results"][name], 1e-4)


def test_the_stored_names_never_change():
    layers = (tg.nn.SSLFilter, tg.nn.ChebyshevFilter, tg.nn.WaveletTransform, tg.nn.SparseRecovery)
    assert [{k: tuple(v.shape) for k, v in each().state_dict().items()} for each in layers] == [
        {"log_alpha": (), "sigma": ()},
        {"coefficients": (11,)},
        {"log_scales": (4,)},
        {"log_lam": (), "log_tau": (4,), "log_scales": (4,)},
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_to_another_dtype(layer, inputs, dtype):
    expected = layer(*inputs)
    x, edge_index, weights = inputs
    result = layer.to(dtype)(x.to(dtype), edge_index, weights.to(dtype))
    assert result.dtype == dtype
    close(result, expected, 2e-3 if dtype == torch.float32 else 0.1)
    result.sum().backward()
    assert all(p.grad.dtype == dtype and p.grad.isfinite().all() for p in layer.parameters())


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_can_be_made_on_the_meta_device(name):
    with torch.device("meta"):
        layer = LAYERS[name]()
    assert all(value.is_meta for value in layer.state_dict().values())
    layer.to_empty(device="cpu").reset_parameters()
    all_close(layer.state_dict().values(), LAYERS[name]().state_dict().values(), 0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_training_can_follow_a_call_without_gradients(layer, inputs, mode):
    with mode():
        first = layer(*(each.clone() for each in inputs))
    assert not first.requires_grad
    close(layer(*inputs), first, 1e-7)
    assert all(each.abs().sum() > 0 for each in gradients(layer, *inputs)[:2])


def test_autocast_changes_nothing(layer, inputs, device):
    x, edge_index, weights = inputs
    layer, inputs = layer.float(), (x.float(), edge_index, weights.float())
    expected = gradients(layer, *inputs)
    mixed = torch.autocast(device.type, torch.bfloat16)(lambda *given: layer(*given))
    all_close(gradients(layer, *inputs, mixed), expected, 1e-5)


def test_func_grad(layer, inputs):
    x, edge_index, weights = inputs
    graph = tg.Graph.from_edges(edge_index, weights, 12)

    def loss(x, weights, parameters, source):
        return functional_call(layer, parameters, (x, source, weights)).sin().sum()

    for source in edge_index, graph:
        to_x, to_weights, to_own = grad(loss, (0, 1, 2))(
            x, weights, dict(layer.named_parameters()), source
        )
        all_close([to_x, to_weights, *to_own.values()], gradients(layer, *inputs))


def test_func_grad_with_the_graph_as_a_matrix(inputs):
    x, edge_index, weights = inputs
    graph, layer = tg.Graph.from_edges(edge_index, weights, 12), tg.nn.SSLFilter().to(x)
    matrix, data = graph.adjacency(), import_pyg().data.Data

    def slope(source):
        return grad(lambda x: layer(x, source).square().sum())(x)

    for source in matrix, matrix.to_dense(), graph.to_scipy(), data(x, adj_t=matrix):
        close(slope(source), slope(graph), 1e-7)


def test_vmap_over_signals_weights_and_ensembles(layer, inputs):
    x, edge_index, weights = inputs
    signals, many = torch.stack([x, x.flip(0), x**2], 2), torch.stack([weights, weights**2])
    expected = torch.stack([layer(each, edge_index, weights) for each in signals.unbind(2)])
    close(vmap(layer, (2, None, None))(signals, edge_index, weights), expected, 1e-6)
    expected = torch.stack([layer(x, edge_index, each) for each in many])
    close(vmap(layer, (None, None, 0))(x, edge_index, many), expected, 1e-9)

    other = copy.deepcopy(layer)
    next(other.parameters()).data += 0.3
    ensemble = vmap(lambda *state: functional_call(layer, state, inputs))
    expected = torch.stack([layer(*inputs), other(*inputs)])
    close(ensemble(*stack_module_state([layer, other])), expected, 1e-9)


def test_gradients_for_each_sample(layer, inputs):
    x, edge_index, weights = inputs

    def loss(parameters, x):
        return functional_call(layer, parameters, (x, edge_index, weights)).sin().sum()

    found = vmap(grad(loss), (None, 0))(dict(layer.named_parameters()), torch.stack([x, x**2]))
    for k, sample in enumerate([x, x**2]):
        expected = gradients(layer, sample, edge_index, weights)[2:]
        all_close([each[k] for each in found.values()], expected, 1e-5)


def test_jacobians_and_second_derivatives_under_func():
    graph, layer = random_graph(6, 14), tg.nn.SSLFilter(2.0).double()
    x = torch.randn(6, dtype=torch.float64)
    inverse = torch.as_tensor(dense_filter(graph, torch.eye(6).double(), 2.0))
    close(jacrev(layer)(x, graph), inverse, 1e-6)
    hessian = jacrev(grad(lambda x: layer(x, graph).square().sum()))(x)
    close(hessian, 2 * inverse.T @ inverse, 1e-6)


def test_vmap_solves_all_signals_at_once(monkeypatch, inputs):
    x, edge_index, _ = inputs
    calls = count_calls(monkeypatch, tg.nn.SSLFilter, "_compute")
    vmap(tg.nn.SSLFilter().to(x), (0, None))(x.expand(5, -1, -1), edge_index)
    assert len(calls) == 1


class Rings(torch.utils.data.Dataset):
    """Uses a layer in the workers, and sends graphs back from them."""

    def __init__(self):
        self.layer = tg.nn.WaveletTransform(learn_scales=False)

    def __len__(self):
        return 4

    def __getitem__(self, k):
        x = torch.arange(5.0 + k)
        return tg.Graph.from_edges(ring_edges(len(x))), self.layer(x, ring_edges(len(x)))


def collate(members):
    graphs, features = zip(*members, strict=True)
    return tg.Graph.from_graphs(graphs), torch.cat(features)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loader_with_workers(start):
    rings, layer = Rings(), tg.nn.SSLFilter()
    load = partial(torch.utils.data.DataLoader, rings, 2, collate_fn=collate)
    expected = [layer(x, graph) for graph, x in load()]
    found = [layer(x, graph) for graph, x in load(num_workers=1, multiprocessing_context=start)]
    all_close(found, expected)


@pytest.mark.parametrize("push", [1e30, -math.inf])
def test_positive_parameters_survive_any_step(push):
    ssl, recovery = tg.nn.SSLFilter(), tg.nn.SparseRecovery(learn_scales=True, order=4)
    for parameter in [*ssl.parameters(), *recovery.parameters()]:
        parameter.data += push
    for value in ssl.alpha, recovery.lam, recovery.tau, recovery.scales:
        assert ((value > 0) & value.isfinite()).all()
    for layer in ssl, recovery:
        assert layer(torch.arange(6.0), ring_edges(6)).isfinite().all()


@pytest.mark.parametrize("start", [0.12, 1200.0])
def test_alpha_is_recovered_from_a_hundred_times_away(start):
    graph, x = tg.generators.sensor(300), torch.randn(300, 4)
    target = tg.ssl_filter(graph, x, 12.0)
    layer = tg.nn.SSLFilter(start)
    optimiser = torch.optim.Adam(layer.parameters(), lr=0.2)
    for _ in range(150):
        optimiser.zero_grad()
        (layer(x, graph) - target).square().mean().backward()
        optimiser.step()
    assert layer.alpha.item() == pytest.approx(12.0, rel=0.01)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tg.nn.SSLFilter(0.0), "alpha is 0"),
        (lambda: tg.nn.SSLFilter([1.0, 2.0], channels=3), "alpha must be one number"),
        (lambda: tg.nn.ChebyshevFilter(-1), "order"),
        (lambda: tg.nn.SSLFilter(node_dim=0.5), "node_dim must be an integer"),
        (lambda: tg.nn.SSLFilter(node_dim=-2)(torch.ones(4), ring_edges(4)), "node_dim is -2"),
        (lambda: tg.nn.WaveletTransform(kernel="haar"), "kernel must be one of"),
        (lambda: tg.nn.SparseRecovery(tau=[1.0, 2.0]), "tau must be one number"),
        (lambda: tg.nn.SSLFilter()(torch.ones(3), ring_edges(4)), "below num_nodes = 3"),
        (lambda: tg.nn.SSLFilter()(torch.ones(4), ring_edges(4).T), "square matrix"),
        (lambda: tg.nn.SSLFilter()(torch.ones(3), ring_edges(3), -torch.ones(3)), "edge_weight"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
