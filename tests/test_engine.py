"""One contract for all back ends. Without CUDA, Triton's kernels run in its interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from contract import ATOL, CLAUSES, NODES, Contract, awkward_graph
from graphs import close, grid_edges, random_graph, ring_edges, sparse_labels, star_edges
from oracles import dense_filter, dense_laplacian, exact_harmonic, exact_probabilities

import torchgsp as tg
from torchgsp.engine import Structure, ordering, searches, selection, step_scalars
from torchgsp.engine.reference import ReferenceEngine
from torchgsp.graph import structure_of
from torchgsp.linalg import SymmetricMatrix
from torchgsp.linalg.matrix import slot_products

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(params=["cpu", "reference", "triton"])
def engine_device(request, monkeypatch, device):
    """A device on which one of the back ends runs, and reorders even a small graph."""
    monkeypatch.setattr(ordering, "REORDER_FROM", 0)
    if request.param == "triton":
        return request.getfixturevalue("triton_device")
    if request.param == "reference":
        monkeypatch.setattr(selection, "engine_type", lambda device: ReferenceEngine)
        return device
    return torch.device("cpu")


@pytest.mark.parametrize("clause", CLAUSES)
@pytest.mark.parametrize(
    ("columns", "dtype"),
    [(1, torch.float32), (2, torch.float64), (7, torch.float64), (10, torch.float32)],
    ids=str,
)
def test_the_contract(engine_device, columns, dtype, clause):
    graph = awkward_graph()
    clause(Contract(graph, graph.to(engine_device), columns, dtype))


@pytest.mark.parametrize("dtype", ATOL)
@pytest.mark.parametrize("columns", [1, 67])
def test_slot_products(engine_device, dtype, columns):
    structure = structure_of(awkward_graph().to(engine_device))
    u, v = torch.randn(2, NODES, columns, dtype=dtype, device=engine_device)
    outer, (low, high) = u.double() @ v.double().T, structure.ends
    expected = torch.cat([outer[low, high] + outer[high, low], outer.diagonal()])
    close(slot_products(structure, u, v), expected, ATOL[dtype])


def test_hops(engine_device):
    ends = structure_of(tg.Graph.from_edges(grid_edges(30), num_nodes=901)).ends.to(engine_device)
    is_start = torch.arange(901, device=engine_device) == 0
    found = selection.engine_type(engine_device).hops(ends, is_start).tolist()
    assert found == [k // 30 + k % 30 for k in range(900)] + [searches.UNREACHED]


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 1e-3), (torch.float64, 1e-7)])
def test_public_functions_on_the_triton_engine(triton_device, dtype, atol):
    graph = random_graph(24, 40, dtype=dtype).to(triton_device)
    weights = graph.edge_weight.requires_grad_()
    y, labels = torch.randn(24, 3, dtype=dtype).to(triton_device), sparse_labels(24, [0, 1])
    ours, theirs = tg.ssl_filter(graph, y, 2.0, 0.2), dense_filter(graph, y, 2.0, 0.2)
    close(ours, theirs, atol)
    close(*(torch.autograd.grad(f.square().sum(), weights)[0] for f in (ours, theirs)), atol)

    shares = tg.classify(graph, labels.to(triton_device), 0.05, 0.5).probabilities
    close(shares, exact_probabilities(graph, labels, 0.05, 0.5).nan_to_num(0.5), atol)
    mask = torch.arange(24) < 9
    harmonic = tg.interpolate(graph, y[:, 0], mask.to(triton_device))
    close(harmonic, exact_harmonic(graph, y[:, 0].cpu(), mask), atol)


def test_spectral_functions_on_the_triton_engine(triton_device):
    graph = random_graph(12, 30).to(triton_device)
    weights, x = graph.edge_weight.requires_grad_(), torch.randn(12, 3).double().to(triton_device)
    ours = tg.spectral_filter(graph, x, tg.responses.heat(0.1), tol=1e-11)
    theirs = torch.matrix_exp(-0.1 * dense_laplacian(graph)) @ x.cpu()
    close(ours, theirs, 1e-9)
    close(*(torch.autograd.grad(f.square().sum(), weights)[0] for f in (ours, theirs)), 1e-7)
    close(tg.ssl_sweep(graph, x, [0.5, 3.0])[..., 0], dense_filter(graph, x, 0.5), 1e-8)


@pytest.mark.parametrize(
    ("is_mesh", "method"), [(True, "Chebyshev iteration"), (False, "conjugate gradient")]
)
def test_chebyshev_runs_only_where_cg_is_slow(monkeypatch, device, is_mesh, method):
    monkeypatch.setattr(ordering, "REORDER_FROM", 1000)
    graph = tg.Graph.from_edges(grid_edges(40) if is_mesh else torch.randint(1600, (2, 20_000)))
    y = torch.randn(1600, 3).double()
    with tg.progress(bar=False) as histories:
        found = tg.ssl_filter(graph.to(device), y.to(device), 99.0)
    close(found, dense_filter(graph, y, 99.0), 1e-9)
    assert [history.name for history in histories] == [method]


@pytest.mark.parametrize("fault", ["no compiler", "wrong result"])
def test_the_reference_runs_where_triton_fails(monkeypatch, triton_device, fault):
    from torchgsp.engine.cuda import engine, trial

    trial.require_agreement(engine.TritonEngine, triton_device)

    def recur(self, operator, terms, *_):
        if fault == "no compiler":
            raise RuntimeError("Failed to find C compiler")
        terms[-1].fill_(1)

    agree = trial.require_agreement
    monkeypatch.undo()
    monkeypatch.setattr(engine.TritonEngine, "recur", recur)
    monkeypatch.setattr(trial, "require_agreement", lambda kind, _: agree(kind, triton_device))
    unseen = torch.device("cuda", 100 + len(fault))
    with pytest.warns(UserWarning, match="C compiler" if fault == "no compiler" else fault) as seen:
        assert selection.engine_type(unseen) is selection.engine_type(unseen) is ReferenceEngine
    assert len(seen) == 1


def test_kernels_compile_for_sm_90():
    pytest.importorskip("triton")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_kernels.py")
    result = subprocess.run([sys.executable, script], env=environment, capture_output=True)
    assert (result.returncode, result.stderr.decode()) == (0, "")


@pytest.mark.parametrize("method", [ordering.cuthill_mckee, ordering.cell_order])
def test_orders_bring_neighbours_together(device, method):
    n = 300**2 + 50
    ends = Structure.from_pairs(torch.randperm(n)[grid_edges(300)].to(device), n)[0].ends
    order = method(ends, n)
    assert torch.equal(order.sort().values.long().cpu(), torch.arange(n))
    assert not ordering.is_local(ends, n)
    assert ordering.is_local(ends, n, order)


def test_an_order_is_made_only_when_it_pays(monkeypatch, device):
    n = 200**2
    mesh, shuffle = grid_edges(200), torch.randperm(n)

    def locality(pairs):
        structure = Structure.from_pairs(pairs.to(device), n)[0]
        order, is_local = ordering.choose(structure, ordering.cell_order)
        return order is not None, is_local

    assert locality(mesh) == (False, True)
    assert locality(shuffle[mesh]) == (True, True)
    assert locality(shuffle[torch.cat([mesh, star_edges(5000)], 1)]) == (True, True)
    assert locality(torch.randint(n, (2, 5 * n))) == (False, False)
    monkeypatch.setattr(ordering, "REORDER_FROM", 10 * n)
    assert locality(shuffle[mesh]) == (False, False)


@needs_cuda
def test_offsets_beyond_32_bits():
    if torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("needs 30 GB of free GPU memory")
    n = 2**25 + 1000
    structure, _ = Structure.from_pairs(ring_edges(n).cuda(), n)
    matrix = SymmetricMatrix(structure, torch.ones(2 * n, dtype=torch.float64, device="cuda"))
    x, out = structure.engine.empty(2, 64, torch.float32).normal_()
    product = step_scalars(1, 0, 0, 1, x.device)
    structure.engine.recur(matrix.operator(64, torch.float32), (out, x, out), product)
    x, out = (block[structure.engine.rank[-10:]] for block in (x, out))
    close(out[1:-1], x[:-2] + x[1:-1] + x[2:], 1e-5)


@needs_cuda
def test_results_repeat_on_a_side_stream_and_on_any_device():
    edges = torch.cat([torch.randint(300_000, (2, 2_000_000)), star_edges(50_000)], 1)
    source = torch.randn(300_000, 10)

    def results(device):
        weights = torch.ones(edges.shape[1], device=device, requires_grad=True)
        graph, x = tg.Graph.from_edges(edges.to(device), weights), source.to(device)
        # Work that went to another stream would read the signal before it is doubled.
        with torch.cuda.device(device):
            torch.cuda._sleep(200_000_000)
        found = tg.Wavelets(graph, order=20).analysis(tg.ssl_filter(graph, x.mul_(2), 99.0))
        return found.cpu(), torch.autograd.grad(found.square().sum(), weights)[0].cpu()

    expected = results("cuda:0")
    with torch.cuda.stream(torch.cuda.Stream()):
        assert all(map(torch.equal, results("cuda:0"), expected))
    close(results(f"cuda:{torch.cuda.device_count() - 1}")[0], expected[0], 1e-4)
