"""Both sides of every row of the migration guide's tables give the same result."""

import re
from pathlib import Path

import cvxpy
import numpy as np
import pygsp
import pytest
import scipy.sparse
import torch
from graphs import import_pyg

import torchgsp as tg

PAGE = (Path(__file__).parents[1] / "docs/migrating.md").read_text(encoding="utf-8")


def dense(result):
    if isinstance(result, torch.Tensor):
        return result.detach().to_dense().numpy()
    return result.toarray() if scipy.sparse.issparse(result) else result


def check_table(heading, **names):
    table = re.search(rf"\| {heading} \| Here \|\n.*\n((?:\|.*\n)+)", PAGE)[1]
    for row in table.splitlines():
        sides = re.fullmatch(r"\| `(.*)` \| `(.*)` \|", row).groups()
        theirs, ours = (dense(eval(side, {"tg": tg, "np": np, **names})) for side in sides)
        np.testing.assert_allclose(ours, theirs, atol=1e-4, err_msg=row)


def pygsp_names(lap_type, directed=False):
    rng, weights = np.random.default_rng(0), pygsp.graphs.Sensor(40, seed=0).W.tocsr()
    if directed:
        weights.data *= rng.uniform(0.5, 2, weights.nnz)
    source = pygsp.graphs.Graph(weights, lap_type=lap_type)
    source.compute_fourier_basis()
    source.compute_differential_operator()
    return vars(pygsp) | {
        "G": source,
        "g": tg.Graph(source),
        "x": rng.normal(size=40),
        "flow": rng.normal(size=source.n_edges),
        "c": rng.normal(size=(40, 5)),
        "mask": rng.random(40) < 0.3,
        "nodes": np.arange(0, 40, 3),
        "response": lambda lam: 1 / (1 + lam),
    }


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("lap_type", ["combinatorial", "normalized"])
def test_pygsp(lap_type, directed):
    check_table("PyGSP", **pygsp_names(lap_type, directed))


def test_pygsp_on_the_combinatorial_laplacian():
    check_table("PyGSP, combinatorial", **pygsp_names("combinatorial"))


def test_the_ported_tutorial_solves_the_tutorial_s_problem():
    names = {"np": np, "pygsp": pygsp, "tg": tg}
    exec(re.search(r"on total variation\n.*?```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    names["G"].compute_differential_operator()
    x = cvxpy.Variable(256)
    misfit = cvxpy.sum_squares(cvxpy.multiply(names["mask"], x) - names["b"])
    cost = cvxpy.norm1(names["G"].D.T @ x) + names["gamma"] * misfit
    least = cvxpy.Problem(cvxpy.Minimize(cost)).solve(cvxpy.CLARABEL)
    x.value = names["recovered"].numpy()
    assert cost.value == pytest.approx(least, rel=1e-6)


def communities():
    graph = tg.generators.stochastic_block([20] * 3, 0.04 + 0.4 * torch.eye(3))
    return graph, torch.arange(60) // 20, torch.arange(60) % 10 == 0


def test_pyg():
    pyg, (graph, y, mask) = import_pyg(), communities()
    edge_index = pyg.utils.to_undirected(graph.edge_index)
    graph = tg.Graph(pyg.data.Data(edge_index=edge_index, num_nodes=60))
    names = {"g": graph, "x": torch.randn(60, 2), "edge_index": edge_index, "y": y, "mask": mask}
    check_table("PyG", **vars(pyg.nn), **names, t=0.2, a=0.8)


def test_graphlearning():
    library, (graph, y, mask) = pytest.importorskip("graphlearning"), communities()
    names = {
        "W": scipy.sparse.csr_matrix(graph.to_scipy(), dtype=float),
        "g": graph,
        "y": y.numpy(),
    }
    names |= {"labels": np.where(mask, y, -1), "train": np.flatnonzero(mask)}
    check_table("GraphLearning", ssl=library.ssl, classes=3, a=0.8, **names)
