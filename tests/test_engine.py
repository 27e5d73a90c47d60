"""One contract for both engines. Without CUDA, Triton's kernels run in its interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from graphs import (
    close,
    count_calls,
    grid_edges,
    random_graph,
    ring_edges,
    sparse_labels,
    star_edges,
)
from oracles import dense_filter, dense_laplacian, exact_harmonic, exact_probabilities

import torchgsp as tg
from torchgsp import engine
from torchgsp.engine import Frame, Layout, Structure, ordering, torch_engine
from torchgsp.linalg import SymmetricMatrix, cg
from torchgsp.linalg.matrix import slot_products

NODES = 700
ATOL = {torch.float32: 2e-4, torch.float64: 1e-11}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(params=["torch", "torch in stripes", "triton"])
def engine_device(request, monkeypatch, device):
    if request.param == "triton":
        return request.getfixturevalue("triton_device")
    monkeypatch.setattr(engine, "select", lambda device: torch_engine.TorchOperator)
    if request.param == "torch in stripes":
        monkeypatch.setattr(torch_engine, "_STRIPE_BYTES_PER_THREAD", 2048)
        monkeypatch.setattr(torch_engine, "_CACHED_ELEMENTS", 0)
    return device


def awkward_matrix(device):
    """Rows without neighbours, short ones, a long one, and one of several segments."""
    pairs = torch.cat([torch.randint(680, (2, 900)), star_edges(600), 5 + star_edges(90)], 1)
    structure, _ = Structure.from_pairs(pairs.to(device), NODES)
    values = torch.randn(structure.num_edges + NODES, dtype=torch.float64)
    dense = values[structure.num_edges :].diag()
    low, high = structure.ends.cpu()
    dense[low, high] = dense[high, low] = values[: structure.num_edges]
    return SymmetricMatrix(structure, values.to(device)), dense


def shuffled_frame(matrix, columns):
    structure = matrix.structure
    layout = Layout(
        structure.ends, NODES, torch.randperm(NODES).to(structure.device), diagonal=True
    )
    return Frame(layout, columns, matrix.engine.frame_for(structure, columns, True).width)


def unloaded(frame, block):
    signal = block.new_empty(NODES, frame.columns)
    frame.unload(block, signal)
    return signal


@pytest.mark.parametrize("dtype", ATOL)
@pytest.mark.parametrize("columns", [1, 2, 7, 10, 33])
def test_step(engine_device, dtype, columns):
    matrix, dense = awkward_matrix(engine_device)
    frame = shuffled_frame(matrix, columns)
    x, z = torch.randn(2, NODES, columns, dtype=torch.float64) / 4
    free, (a, b, c) = torch.rand(NODES, columns) < 0.7, torch.randn(3, columns).double()
    x_block, z_block, free_block = (frame.load(v.to(engine_device), dtype) for v in (x, z, free))

    out = frame.empty(dtype).fill_(torch.nan)
    dots = matrix.operator(frame, dtype, 0.3, -0.1).step_and_dot(x_block, out)
    expected = 0.3 * dense @ x - 0.1 * x
    close(unloaded(frame, out), expected, ATOL[dtype])
    close(dots[:columns], (x * expected).sum(0), ATOL[dtype])
    assert not out[NODES:].any()

    padded = (frame.pad_columns(k.to(engine_device)) for k in (a, b, c))
    matrix.operator(frame, dtype, *padded, free_block).step(x_block, z_block, z_block)
    z = free * (a * (dense @ x) + b * x + c * z)
    close(unloaded(frame, z_block), z, ATOL[dtype])

    matrix.operator(frame, dtype, 2.0, 0.0, -1.0).step(x_block, z_block, z_block, out, 0.1)
    close(unloaded(frame, z_block), 2 * dense @ x - z + 0.1 * expected, ATOL[dtype])


@pytest.mark.parametrize("dtype", ATOL)
@pytest.mark.parametrize("columns", [1, 3, 18])
def test_updates_leave_frozen_columns_alone(engine_device, dtype, columns):
    matrix, _ = awkward_matrix(engine_device)
    frame = shuffled_frame(matrix, columns)
    x, r, p, q = signals = torch.randn(4, NODES, columns, dtype=torch.float64) / 30
    rr, pq = torch.rand(2, columns, dtype=torch.float64) + 1
    rr[1:2] = pq[1:2] = 0
    blocks = [frame.load(signal.to(engine_device), dtype) for signal in signals]
    scalars = (frame.pad_columns(k.to(engine_device, dtype)) for k in (rr, pq))
    operator, scalars = matrix.operator(frame, dtype), list(scalars)
    new_rr = operator.move_residual(blocks[1], blocks[3], *scalars)
    operator.move_solution(blocks[0], blocks[2], blocks[1], *scalars, new_rr)

    length = (rr / pq).nan_to_num()
    x, r = x + length * p, r - length * q
    p = r + (r.square().sum(0) / rr).nan_to_num(posinf=0) * p
    close(new_rr[:columns], r.square().sum(0), ATOL[dtype])
    for block, expected in zip(blocks, (x, r, p, q), strict=True):
        close(unloaded(frame, block), expected, ATOL[dtype])


@pytest.mark.parametrize("dtype", ATOL)
@pytest.mark.parametrize("columns", [1, 10, 67])
def test_slot_products(engine_device, dtype, columns):
    structure = awkward_matrix(engine_device)[0].structure
    u, v = torch.randn(2, NODES, columns, dtype=dtype, device=engine_device)
    outer, (low, high) = u.double() @ v.double().T, structure.ends
    expected = torch.cat([outer[low, high] + outer[high, low], outer.diagonal()])
    close(slot_products(structure, u, v), expected, ATOL[dtype])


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


@pytest.mark.parametrize("alpha", [200.0, 20_000.0])
def test_the_host_seldom_waits_for_the_device(monkeypatch, alpha):
    graph, y = tg.Graph.from_edges(ring_edges(1000)), torch.randn(1000, 4)
    monkeypatch.setattr(torch_engine.TorchOperator, "iterations_between_checks", 32)
    monkeypatch.setattr(cg._Pace, "crawls", lambda pace: False)
    reads = count_calls(monkeypatch, cg._Pace, "next_stride")
    steps = count_calls(monkeypatch, torch_engine.TorchOperator, "_step_stripe")
    close(tg.ssl_filter(graph, y, alpha), dense_filter(graph, y, alpha), 1e-4)
    assert len(reads) < len(steps) / 12


@pytest.mark.parametrize(("edges", "hands_over"), [(grid_edges(40), True), (None, False)])
def test_chebyshev_finishes_only_where_cg_is_slow(monkeypatch, edges, hands_over):
    graph = tg.Graph.from_edges(torch.randint(1600, (2, 20_000)) if edges is None else edges)
    y, calls = torch.randn(1600, 3).double(), count_calls(monkeypatch, cg.Iteration, "_chebyshev")
    close(tg.ssl_filter(graph, y, 99.0), dense_filter(graph, y, 99.0), 1e-9)
    assert len(calls) == hands_over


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


def test_an_order_is_made_only_when_it_pays(device):
    n = 200**2
    mesh, shuffle = grid_edges(200), torch.randperm(n)

    def locality(pairs, min_nodes=1000):
        order, scattered = Structure.from_pairs(pairs.to(device), n)[0].locality(min_nodes)
        return order is not None, scattered

    assert locality(mesh) == (False, False)
    assert locality(shuffle[mesh]) == (True, False)
    assert locality(shuffle[torch.cat([mesh, star_edges(5000)], 1)]) == (True, False)
    assert locality(shuffle[mesh], min_nodes=10 * n) == (False, False)
    assert locality(torch.randint(n, (2, 5 * n))) == (False, True)


@needs_cuda
def test_offsets_beyond_32_bits():
    if torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("needs 30 GB of free GPU memory")
    n = 2**25 + 1000
    structure, _ = Structure.from_pairs(ring_edges(n).cuda(), n)
    matrix = SymmetricMatrix(structure, torch.ones(2 * n, dtype=torch.float64, device="cuda"))
    frame = matrix.engine.frame_for(structure, 64, True)
    x, out = frame.empty(torch.float32).normal_(), frame.empty(torch.float32)
    matrix.operator(frame, torch.float32).step(x, out)
    close(out[n - 9 : n - 1], x[n - 10 : n - 2] + x[n - 9 : n - 1] + x[n - 8 : n], 1e-5)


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
