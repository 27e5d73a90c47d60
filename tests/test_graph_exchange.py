"""Graphs that are derived from others, exported, saved and read back."""

import copy
import io
import os
import subprocess
import sys
from pathlib import Path

import networkx
import numpy as np
import pytest
import torch
from graphs import close, import_pyg, path_edges, random_graph
from torch.autograd.functional import hessian

import torchgsp as tg

ROOT = Path(__file__).parents[1]


def pyg(**fields):
    return import_pyg().data.Data(**fields)


def reloaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()))


def assert_same(twin, graph):
    assert (twin.directed, twin.num_graphs) == (graph.directed, graph.num_graphs)
    close(twin.adjacency().to_dense(), graph.adjacency().to_dense(), 0)
    for ours, theirs in (twin.batch, graph.batch), (twin.positions, graph.positions):
        assert ours is theirs is None or ours.tolist() == theirs.tolist()
    assert graph.node_ids is None or twin.node_ids == graph.node_ids


@pytest.mark.parametrize("export", [tg.Graph.to_networkx, tg.Graph.to_pyg])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("form", ["single", "empty", "batch", "interleaved"])
def test_exports_are_read_back(device, export, directed, form):
    import_pyg()
    listed = random_graph(0, 0) if form == "empty" else random_graph(9, 20)
    edges, size, options = listed.edge_index, listed.num_nodes, {"directed": directed}
    if form in ("batch", "interleaved"):
        nodes = torch.arange(18)
        size, edges = 18, edges * (2 if form == "interleaved" else 1)
        options |= {"batch": nodes % 2 if form == "interleaved" else nodes // 9, "num_graphs": 4}
    graph = tg.Graph.from_edges(edges, listed.edge_weight, size, **options).to(device)
    assert_same(tg.Graph(export(graph)), graph)
    if size:
        graph.node_ids = tuple(("node", -k) if k % 2 else str(k) for k in range(size))
        graph.positions = torch.rand(size, 2)
        assert_same(tg.Graph(export(graph)), graph)


def test_exports_mean_the_same_to_their_libraries():
    graph = random_graph(12, 40)
    expected, weights = graph.adjacency().to_dense(), graph.edge_weight.requires_grad_()
    close(torch.tensor(networkx.to_numpy_array(graph.to_networkx())), expected, 0)
    first, second = tg.Graph.from_graphs([tg.generators.path(2), graph]).to_pyg().to_data_list()
    assert (first.num_nodes, second.is_undirected()) == (2, True)
    dense = import_pyg().utils.to_dense_adj(second.edge_index, None, second.edge_weight, 12)
    close(dense[0], expected, 0)
    assert torch.autograd.grad(dense.sum(), weights)[0].all()
    graph.node_ids = ["same"] * 12
    with pytest.raises(ValueError, match="12 distinct names"):
        graph.to_networkx()


def on_path(weights):
    return tg.Graph.from_edges(path_edges(4), weights)


def without_gradients(build):
    return torch.no_grad()(build)


DERIVED = {
    "to": lambda w: on_path(w).to(torch.float64),
    "to and back": lambda w: on_path(w).to(torch.float64).to(torch.float32),
    "batch": lambda w: tg.Graph.from_graphs([on_path(w), tg.generators.path(2)]),
    "batch of batches": lambda w: tg.Graph.from_graphs([DERIVED["batch"](w).to(torch.float64)]),
    "without gradients": without_gradients(lambda w: on_path(w).to(torch.float64)),
    "in inference": torch.inference_mode()(lambda w: tg.Graph.from_graphs([on_path(w)])),
    "column": lambda w: tg.Graph(pyg(edge_index=path_edges(4), edge_attr=w[:, None], num_nodes=4)),
    "shallow copy": lambda w: copy.copy(on_path(w).to(torch.float64)),
}


def losses(graph, parameter):
    optimiser, y, found = torch.optim.SGD([parameter], 5.0), torch.eye(graph.num_nodes)[0], []
    for _ in range(3):
        optimiser.zero_grad()
        found.append(tg.ssl_filter(graph, y, 2.0)[3])
        found[-1].backward()
        optimiser.step()
    return torch.stack(found)


@pytest.mark.parametrize("name", DERIVED)
def test_a_derived_graph_follows_the_optimiser(name):
    own, other = (torch.nn.Parameter(torch.tensor([1.0, 2, 3])) for _ in range(2))
    expected = losses(on_path(own), own)
    assert expected.diff().max() < -1e-4
    close(losses(DERIVED[name](other), other), expected, 1e-6)


@pytest.mark.parametrize("layout", [torch.clone, torch.Tensor.to_sparse])
def test_a_graph_follows_a_learned_matrix(layout):
    own, dense = torch.nn.Parameter(torch.ones(3)), torch.ones(3).diag(1)
    arrows = tg.Graph.from_edges(path_edges(4), own, directed=True)
    matrix = torch.nn.Parameter(layout(dense))
    graph = tg.Graph(matrix)
    close(losses(graph, matrix), losses(arrows, own), 1e-6)
    with torch.no_grad():
        matrix += layout(torch.eye(4))
    with pytest.raises(ValueError, match="build the graph again"):
        tg.ssl_filter(graph, torch.ones(4), 1.0)


@pytest.mark.parametrize("clone", [copy.deepcopy, reloaded])
def test_a_copied_graph_follows_the_copied_parameter(clone):
    weights = torch.nn.Parameter(torch.tensor([1.0, 2, 3]))
    graph = on_path(weights).to(torch.float64)
    twins = clone((graph, weights))
    close(losses(*twins), losses(graph, weights), 0)


@pytest.mark.parametrize("weights", [[[1.0], [9.0]], [1, 9], [[1], [9]]])
@pytest.mark.parametrize("key", ["edge_attr", "edge_weight"])
def test_one_attribute_for_each_edge_is_its_weight(key, weights):
    graph = tg.Graph(pyg(edge_index=path_edges(3), num_nodes=3, **{key: torch.tensor(weights)}))
    close(tg.classify(graph, [0, -1, 1], 1.0, 0.5).probabilities[1], [0.25, 0.75], 1e-5)
    features = pyg(edge_index=path_edges(3), num_nodes=3, edge_attr=torch.rand(2, 4))
    close(tg.Graph(features).degree, [1, 2, 1], 0)


@pytest.mark.parametrize("layout", [torch.Tensor.coalesce, torch.Tensor.to_sparse_csr])
def test_second_derivatives_through_sparse_tensors_are_refused(layout):
    def through_input(values):
        matrix = torch.sparse_coo_tensor(path_edges(3), values, (3, 3), check_invariants=True)
        return tg.Graph(layout(matrix)).degree.square().sum()

    def through_output(values):
        return tg.Graph.from_edges(path_edges(3), values).laplacian().values().square().sum()

    for function in through_input, through_output:
        with pytest.raises(NotImplementedError, match="from_edges"):
            hessian(function, torch.ones(2))


def test_empty_graphs_at_the_end_of_a_batch_are_kept():
    empty = pyg(edge_index=torch.zeros(2, 0).long(), num_nodes=0)
    members = [pyg(edge_index=path_edges(2), num_nodes=2), empty, empty]
    batch = tg.Graph(import_pyg().data.Batch.from_data_list(members))
    for graph in batch, tg.Graph.from_graphs(map(tg.Graph, members)), reloaded(batch):
        close(tg.dirichlet_energy(graph.to(torch.float64), [0, 2]), [4, 0, 0], 0)
        assert graph.lmax().shape == (3,)
    with pytest.raises(ValueError, match=r"batch\[1\] is 2.*num_graphs - 1 = 1"):
        tg.Graph.from_edges([[], []], batch=[0, 2], num_graphs=2)


def test_a_column_serves_as_a_vector():
    graph = tg.Graph.from_edges(path_edges(3), np.array([[1], [3]]), batch=np.zeros((3, 1), int))
    close(tg.interpolate(graph, [0, 0, 1], [[True], [False], [True]]), [0, 0.75, 1], 1e-6)


def test_heterogeneous_data_is_refused_with_a_remedy():
    data = import_pyg().data.HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = 2, 1
    data["user", "buys", "item"].edge_index = torch.tensor([[0, 1], [0, 0]])
    with pytest.raises(TypeError, match="to_homogeneous"):
        tg.Graph(data)
    close(tg.Graph(data.to_homogeneous()).degree, [1, 1, 2], 0)


def test_numpy_names_and_positions_open_under_weights_only():
    graph = tg.Graph(networkx.Graph([(np.int64(7), np.str_("b")), (7, (np.float32(1), 2))]))
    graph.positions = np.zeros((3, 2))
    assert_same(reloaded(graph), graph)
    graph.node_ids = np.arange(3)
    assert reloaded(graph).node_ids == (0, 1, 2)


def test_a_graph_saved_by_the_first_release_opens_whole():
    graph = torch.load(ROOT / "tests/saved/graph_0.1.0.pt")
    expected = tg.Graph.from_edges(
        [[0, 3, 3], [1, 2, 4]], [1.0, 2.0, 0.5], batch=[0, 0, 1, 1, 1], directed=True
    )
    expected.node_ids = "a", "b", 3, ("d", 4), "e"
    expected.positions = torch.arange(10.0).view(5, 2)
    assert_same(graph, expected)


def test_a_graph_opens_in_a_package_that_is_run_as_a_module(tmp_path):
    (tmp_path / "program").mkdir()
    (tmp_path / "program/__init__.py").write_text("import torchgsp")
    (tmp_path / "program/__main__.py").write_text(
        "import sys, torch; print(torch.load(sys.argv[1]).num_nodes)"
    )
    command = [sys.executable, "-m", "program", ROOT / "tests/saved/graph_0.1.0.pt"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.stdout == "5\n"
