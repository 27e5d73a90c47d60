import io
import math
from functools import partial

import pytest
import torch
from graphs import close, count_calls, import_pyg, random_graph
from torch.export import Dim

import torchgsp as tg
from torchgsp.engine import Structure
from torchgsp.linalg import implicit
from torchgsp.nn import operators

LAYERS = {
    "ssl": partial(tg.nn.SSLFilter, [1.0, 2.0, 5.0], 0.3, learn_sigma=True),
    "chebyshev": partial(tg.nn.ChebyshevFilter, 3, 2),
    "wavelets": partial(tg.nn.WaveletTransform, 2, order=4),
    "recovery": partial(tg.nn.SparseRecovery, n_scales=1, order=3, p=math.inf, steps=2),
}


class Model(torch.nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.linear, self.layers = torch.nn.Linear(2, 3), torch.nn.ModuleList(layers)
        self.double()

    def forward(self, x, *graph):
        x = self.linear(x)
        return torch.cat([layer(x, *graph).tanh().flatten(1) for layer in self.layers], 1)


@pytest.fixture
def model(device):
    """One trace serves for all the layers, since tracing is slow."""
    return Model(*(make() for make in LAYERS.values())).to(device)


def inputs(size, device="cpu"):
    graph = random_graph(size, 3 * size + 1).to(device)
    x = torch.randn(size, 2, dtype=torch.float64, device=device)
    return x, graph.edge_index, graph.edge_weight.requires_grad_()


def compile_whole(model):
    torch.compiler.reset()
    return torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)


def after_the_first(size):
    return torch.compiler.set_stance("default" if size == 12 else "fail_on_recompile")


def assert_same(found, expected, *given):
    """Compare two models' results, and their gradients in their parameters and inputs."""
    learned = [each for each in given if getattr(each, "requires_grad", False)]
    results = [
        (y := each(*given), *torch.autograd.grad(y.sin().sum(), [*each.parameters(), *learned]))
        for each in (found, expected)
    ]
    for first, second in zip(*results, strict=True):
        close(first, second, 1e-9)


def test_a_model_compiles_whole_and_once(model, device):
    compiled = compile_whole(model)
    for size in 12, 17:
        with after_the_first(size):
            assert_same(compiled, model, *inputs(size, device))
    x, edge_index, weights = inputs(20, device)
    with pytest.raises(ValueError, match="not negative"):
        compiled(x, edge_index, (-weights).detach().requires_grad_())


@pytest.mark.parametrize("form", ["Graph", "Batch"])
def test_it_takes_the_graph_as_an_object(form):
    model = Model(tg.nn.SSLFilter())
    compiled = compile_whole(model)
    for size in 12, 17:
        x, edge_index, weights = inputs(size)
        graph = tg.Graph.from_edges(edge_index, weights, size)
        if form == "Batch":
            pyg = import_pyg().data
            graph = pyg.Batch.from_data_list([pyg.Data(x, edge_index)])
        with after_the_first(size):
            assert_same(compiled, model, x, graph)


def test_a_compiled_step_builds_and_solves_no_more_than_an_eager_one(monkeypatch):
    model, given = Model(tg.nn.SSLFilter()), inputs(13)
    compiled = compile_whole(model)
    structures = count_calls(monkeypatch, Structure, "from_pairs")
    solves = count_calls(monkeypatch, implicit, "solve_columns")
    for _ in range(3):
        compiled(*given).sum().backward()
    assert (len(structures), len(solves)) == (1, 6)
    compiled(*given)
    assert not operators._tapes


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")  # In older torch.export.
def test_a_model_exports_saves_and_loads(model, device):
    edges = Dim("edges")
    shapes = {0: Dim("nodes")}, ({1: edges}, {0: edges})
    program = torch.export.export(model, inputs(12, device), dynamic_shapes=shapes)
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_same(loaded, model, *inputs(17, device))
    x, edge_index, weights = inputs(17, device)
    with pytest.raises(ValueError, match="below num_nodes"):
        loaded(x, edge_index + 9, weights)


@pytest.mark.parametrize("name", LAYERS)
def test_opcheck(name):
    layer, (_, edge_index, weights) = LAYERS[name]().double(), inputs(6)
    x = torch.randn(6, 3, dtype=torch.float64, requires_grad=True)
    given = [layer._recent.key, x, edge_index, weights, None, None, False, *layer._arguments()]
    given = [t.detach().requires_grad_(t.requires_grad) if torch.is_tensor(t) else t for t in given]
    wanted = [k for k, each in enumerate(given) if getattr(each, "requires_grad", False)]
    # The test that is left out compiles the operator, as the tests above do.
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    torch.library.opcheck(layer._operator, (wanted, *given), test_utils=checks)
    given = [each.detach() if torch.is_tensor(each) else each for each in given]
    backward = getattr(torch.ops.torchgsp, f"{layer._operator.name().split('::')[1]}_backward")
    torch.library.opcheck(
        backward, (*layer._operator([], *given), wanted, *given), test_utils=checks
    )


def test_an_operator_has_second_derivatives():
    layer, (x, edge_index, weights) = tg.nn.SSLFilter().double(), inputs(4)
    exported = torch.export.export(layer, (x, edge_index, weights)).module()
    assert torch.autograd.gradgradcheck(
        lambda x, weights: exported(x, edge_index, weights),
        (x.requires_grad_(), weights),
        fast_mode=True,
    )


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
def test_functions_and_transforms_work_inside_a_compiled_step():
    layer, (x, edge_index, weights) = tg.nn.SSLFilter().double(), inputs(12)

    def step(weights):
        graph = tg.Graph.from_edges(edge_index, weights.sqrt(), 12)
        y = tg.ssl_filter(graph, x, 3.0)
        slope = torch.func.grad(lambda x: layer(x, edge_index).square().sum())(x)
        return torch.autograd.grad(y.tanh().sum(), weights)[0] + slope.sum()

    torch.compiler.reset()
    close(torch.compile(step, backend="aot_eager")(weights), step(weights), 1e-9)
