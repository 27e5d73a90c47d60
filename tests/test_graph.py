import copy
import gc
import io
import pickle

import networkx
import numpy as np
import pytest
import scipy.sparse
import torch
from graphs import LargestTensor, close, import_pyg, path_edges, random_graph, ring_edges
from oracles import dense_filter, dense_laplacian, dense_weights

import torchgsp as tg
from torchgsp.graph import adjacency_of

PATH = torch.tensor([[0.0, 1, 0], [1, 0, 3], [0, 3, 0]])
BOTH_WAYS, WEIGHTS = PATH.nonzero().T, torch.tensor([1.0, 1, 3, 3])


def pyg(**fields):
    return import_pyg().data.Data(num_nodes=3, **fields)


def pygsp_graph():
    import pygsp

    return pygsp.graphs.Graph(PATH.numpy())


def sparse_tensor(matrix):
    return pytest.importorskip("torch_sparse").SparseTensor.from_dense(matrix)


FORMATS = {
    "dense": lambda: PATH,
    "integers": lambda: PATH.long(),
    "half": lambda: PATH.half(),
    "lists": PATH.tolist,
    "numpy": PATH.numpy,
    "coo": PATH.to_sparse_coo,
    "uncoalesced": lambda: torch.sparse_coo_tensor(
        BOTH_WAYS.repeat(1, 2), WEIGHTS.repeat(2) / 2, check_invariants=True
    ),
    "csr": PATH.to_sparse_csr,
    "csc": PATH.to_sparse_csc,
    "scipy array": lambda: scipy.sparse.csr_array(PATH.numpy()),
    "scipy matrix": lambda: scipy.sparse.lil_matrix(PATH.numpy()),
    "torch_sparse": lambda: sparse_tensor(PATH),
    "networkx": lambda: networkx.Graph([(0, 1), (1, 2, {"weight": 3})]),
    "networkx multigraph": lambda: networkx.MultiGraph([(0, 1), (1, 2), (2, 1), (1, 2)]),
    "pyg": lambda: pyg(edge_index=BOTH_WAYS, edge_weight=WEIGHTS),
    "pyg attributes": lambda: pyg(edge_index=BOTH_WAYS, edge_attr=WEIGHTS),
    "pyg adj_t": lambda: pyg(adj_t=PATH.to_sparse_csr()),
    "pygsp": pygsp_graph,
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_graph(device, name):
    graph = tg.Graph(FORMATS[name]()).to(device)
    assert not graph.directed
    close(graph.adjacency().to_dense(), PATH, 0)
    close(tg.interpolate(graph, [0, 0, 1], [True, False, True]), [0, 0.75, 1], 1e-6)


def test_a_sparse_tensor_goes_in_and_comes_out():
    arrows = torch.tensor([[2.0, 1, 0], [0, 0, 3], [0, 5, 0]], requires_grad=True)
    returned = tg.Graph(sparse_tensor(arrows)).to_sparse_tensor().to_dense()
    close(returned, arrows, 0)
    close(torch.autograd.grad(returned.sum(), arrows)[0], arrows > 0, 0)
    close(tg.Graph(sparse_tensor(PATH).set_value(None)).degree, [1, 2, 1], 0)


def test_a_pyg_batch_keeps_its_graphs_apart():
    members = [pyg(edge_index=BOTH_WAYS, edge_weight=WEIGHTS)] * 2
    graph = tg.Graph(import_pyg().data.Batch.from_data_list(members))
    assert (graph.num_graphs, graph.batch.tolist()) == (2, [0, 0, 0, 1, 1, 1])
    close(graph.adjacency().to_dense(), torch.block_diag(PATH, PATH), 0)
    assert tg.Graph.from_graphs([graph, tg.Graph(PATH)]).batch.tolist()[5:] == [1, 2, 2, 2]


def test_networkx_keeps_names_and_arrows():
    graph = tg.Graph(networkx.DiGraph([("b", "a"), ("a", "c")]))
    assert graph.directed
    assert graph.node_ids == ("b", "a", "c")
    assert graph.to_scipy().toarray().tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]


def test_directions_average_and_repeats_add_up(device):
    edges = torch.tensor([[0, 1, 0, 2, 2, 2], [1, 0, 1, 1, 2, 2]], device=device)
    weights = [1.0, 5, 2, 3, 1, 1]
    undirected = tg.Graph.from_edges(edges, weights)
    close(undirected.adjacency().to_dense(), [[0, 4, 0], [4, 0, 3], [0, 3, 2]], 0)
    close(undirected.degree, [4, 7, 5], 0)
    arrows = torch.tensor([[0.0, 3, 0], [5, 0, 0], [0, 3, 2]], device=device)
    for directed in tg.Graph.from_edges(edges, weights, directed=True), tg.Graph(arrows):
        assert directed.directed
        close(directed.adjacency().to_dense(), arrows, 0)
        close(directed.degree, (arrows + arrows.T).sum(1) / 2, 0)


def test_no_weights_means_weights_of_one(device):
    edges, y = torch.randint(20, (2, 50), device=device), torch.randn(20, 2, device=device)
    bare, ones = (tg.Graph.from_edges(edges, w, 20) for w in (None, np.ones(50)))
    assert torch.equal(tg.ssl_filter(bare, y, 3), tg.ssl_filter(ones, y, 3))


@pytest.mark.parametrize("kind", ["combinatorial", "normalized", "random_walk"])
def test_laplacians_and_their_gradients(device, kind):
    graph = random_graph(30, 35).to(device)
    weights = graph.edge_weight.requires_grad_()
    expected = dense_laplacian(graph, kind)
    laplacian = graph.laplacian(kind)
    parts = laplacian.crow_indices(), laplacian.col_indices(), laplacian.values().detach()
    close(
        torch.sparse_csr_tensor(*parts, (30, 30), check_invariants=True).to_dense(), expected, 1e-12
    )
    ours, theirs = (
        torch.autograd.grad(m.square().sum(), weights)[0] for m in (laplacian.values(), expected)
    )
    close(ours, theirs, 1e-10)


def test_a_loop_counts_once():
    laplacian = tg.Graph.from_edges([[0, 0], [1, 0]]).laplacian("normalized")
    close(laplacian.to_dense(), [[0.5, -(0.5**0.5)], [-(0.5**0.5), 1]], 1e-7)


@pytest.mark.parametrize("n", [0, 1, 5])
def test_graphs_without_edges(device, n):
    graph = tg.Graph.from_edges([[], []], num_nodes=n).to(device)
    close(graph.degree, torch.zeros(n), 0)
    close(graph.laplacian("random_walk").to_dense(), torch.zeros(n, n), 0)
    assert graph.to_scipy().shape == (n, n)


def test_with_weights_takes_the_order_given_and_shares_the_structure(device):
    graph = random_graph(20, 60).to(device)
    weights = torch.rand(60, dtype=torch.float64, device=device)
    changed, rebuilt = (
        graph.with_weights(weights),
        tg.Graph.from_edges(graph.edge_index, weights, 20),
    )
    close(changed.adjacency().to_dense(), dense_weights(rebuilt), 1e-12)
    assert adjacency_of(changed).structure is adjacency_of(graph).structure


@pytest.mark.parametrize("needs_grad", [False, True])
def test_no_cache_outlives_the_weights(device, needs_grad):
    graph, y = random_graph(20, 60).to(device), torch.randn(20, 2).double().to(device)
    weights = graph.edge_weight.requires_grad_(needs_grad)
    for _ in range(3):
        for _ in range(2):
            filtered = tg.ssl_filter(graph, y, 4.0, 0.3)
            close(filtered, dense_filter(graph, y, 4.0, 0.3), 1e-8)
            if needs_grad:
                filtered.sum().backward()
        graph.degree.detach().zero_()
        weights.data[::2] *= 3  # Leaves the version counter as it was.
    weights.data[7] = -2
    for _ in range(2):
        with pytest.raises(ValueError, match=r"edge_weight\[7\] is -2"):
            tg.ssl_filter(graph, y, 4.0)


def test_a_training_step_leaves_no_tensors_for_the_garbage_collector():
    graph, y, mask = tg.generators.sensor(40), torch.randn(40), torch.arange(40) < 9

    def step():
        each = graph.with_weights(graph.edge_weight.clone().requires_grad_())
        results = (
            tg.ssl_sweep(each, y, [1.0, 2.0]),
            tg.classify(each, mask.long() - 1).probabilities,
            tg.regress(each, y, mask),
            tg.spectral_filter(each, y, torch.cos),
            tg.wavelet_lasso(tg.Wavelets(each, order=5), y, mask).signal,
        )
        sum(result.sum() for result in results).backward()

    step()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        step()
        gc.collect()
        assert not [item for item in gc.garbage if type(item) is torch.Tensor]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_a_graph_first_used_for_inference_can_be_trained(device):
    weights = torch.rand(9, device=device, requires_grad=True)
    y, sigma = torch.rand(10, device=device), torch.tensor(0.3, requires_grad=True)
    with torch.inference_mode():
        graph = tg.Graph.from_edges(path_edges(10).to(device), weights)
        constant = graph.with_weights(torch.ones(9, device=device))
        for each in graph, constant:
            tg.ssl_filter(each, y, 2.0, 0.3)
    for each in graph, constant:
        tg.ssl_filter(each, y, 2.0, sigma).sum().backward()
    assert weights.grad.any()
    assert sigma.grad != 0


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_gradients_reach_a_sparse_matrix_in_linear_memory(layout):
    matrix = tg.Graph.from_edges(ring_edges(5000)).adjacency()
    matrix = (matrix.to_sparse_coo() if layout == "coo" else matrix).requires_grad_()
    with LargestTensor() as largest:
        tg.ssl_filter(tg.Graph(matrix), torch.randn(5000), 3.0).square().sum().backward()
    assert largest.elements < 100_000
    assert matrix.grad.values().any()


def saved_by_torch(graph):
    file = io.BytesIO()
    torch.save(graph, file)
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph)), saved_by_torch]
)
def test_copies_are_whole(device, clone):
    weights = torch.rand(2, device=device, requires_grad=True).exp()
    graph = tg.Graph.from_edges([[0, 3], [1, 2]], weights, batch=[0, 0, 1, 1, 1], directed=True)
    graph.node_ids = tuple("abcde")
    tg.ssl_filter(graph, np.ones(5), 1.0)
    twin = clone(graph)
    assert (repr(twin), twin.node_ids) == (repr(graph), graph.node_ids)
    assert torch.equal(twin.batch, graph.batch)
    close(twin.adjacency().to_dense(), graph.adjacency().to_dense(), 0)


def test_format_1_stays_readable():
    state = {
        "format": 1,
        "edge_index": BOTH_WAYS,
        "edge_weight": WEIGHTS,
        "num_nodes": 3,
        "batch": None,
        "directed": False,
        "node_ids": ("a", "b", "c"),
        "positions": torch.zeros(3, 2),
    }
    graph = pickle.loads(b"ctorchgsp\nGraph\n)\x81.")
    graph.__setstate__(state)
    close(graph.adjacency().to_dense(), PATH, 0)
    assert graph.node_ids == ("a", "b", "c")
    with pytest.raises(ValueError, match="newer torchgsp"):
        graph.__setstate__(state | {"format": 99})


def test_to_changes_the_dtype():
    graph = tg.Graph(PATH).to(torch.float64)
    assert graph.dtype == graph.degree.dtype == graph.laplacian().dtype == torch.float64
    assert graph.to("cpu") is graph


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: tg.Graph.from_edges(path_edges(3), [1, -2]), ValueError, r"weight\[1\] is -2"),
        (lambda: tg.Graph.from_edges(path_edges(3), [np.nan, 1]), ValueError, r"\[0\] is nan"),
        (lambda: tg.Graph.from_edges(path_edges(3), [1]), ValueError, r"weight must have shape"),
        (lambda: tg.Graph.from_edges(path_edges(3), None, 2), ValueError, r"index\[1, 1\] is 2"),
        (lambda: tg.Graph.from_edges([[0], [-1]]), ValueError, r"edge_index\[1, 0\] is -1"),
        (lambda: tg.Graph.from_edges([[0], [10**12]]), ValueError, "nodes at most"),
        (lambda: tg.Graph.from_edges(path_edges(4).T), ValueError, r"shape \(2, edges\)"),
        (lambda: tg.Graph.from_edges([[0.5], [1]]), TypeError, "edge_index must hold integers"),
        (lambda: tg.Graph.from_edges([[0], [1]], batch=[0, 1]), ValueError, "joins graphs 0 and 1"),
        (lambda: tg.Graph.from_edges([[0], [1]], None, 2, batch=[0]), ValueError, "batch must"),
        (lambda: tg.Graph([[0, np.inf], [1, 0]]), ValueError, r"adjacency\[0, 1\] is inf"),
        (lambda: tg.Graph(-PATH.to_sparse()), ValueError, r"adjacency\[0, 1\] is -1"),
        (lambda: tg.Graph(path_edges(5)), ValueError, "square matrix.*from_edges"),
        (lambda: tg.Graph("edges.csv"), TypeError, "adjacency must hold numbers"),
        (lambda: tg.Graph(PATH).laplacian("sym"), ValueError, "kind must be one of"),
        (lambda: tg.Graph(PATH).to(torch.int64), TypeError, "floating"),
        (lambda: tg.Graph.from_graphs([]), ValueError, "graphs is empty"),
    ],
)
def test_bad_input_is_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
