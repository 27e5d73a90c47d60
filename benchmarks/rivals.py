"""Other libraries, each on its fastest input. A function here prepares, and returns the call."""

import warnings
from functools import partial

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import torch

from benchmarks import tuned
from benchmarks.measure import relative_error

# Rivals iterate until they are as accurate as we are, within what float32 allows them.
SMALLEST_ERROR = 1e-5


def fewest_power_steps(matrix, y, alpha, exact, error):
    """PyG and scikit-learn iterate this recurrence; give them no more steps than they need."""
    x, steps = y, 0
    while relative_error(x, exact) > max(error, SMALLEST_ERROR) and steps < 100 * (1 + alpha):
        x = torch.addmm(y, matrix, x, beta=1 / (1 + alpha), alpha=alpha / (1 + alpha))
        steps += 1
    return steps


def appnp(case):
    from torch_geometric.nn import APPNP

    layer = APPNP(case.power_steps, 1 / (1 + case.alpha), normalize=False)
    return partial(layer, case.y, tuned.normalized_adjacency(case.workload))


def cupy_cg(case):
    import cupy
    from cupyx.scipy import sparse
    from cupyx.scipy.sparse.linalg import cg

    matrix = tuned.normalized_adjacency(case.workload)
    parts = map(cupy.asarray, (matrix.values(), matrix.col_indices(), matrix.crow_indices()))
    system = -case.alpha * sparse.csr_matrix(tuple(parts), matrix.shape)
    system = system + (1 + case.alpha) * sparse.identity(len(case.y), system.dtype, "csr")
    columns = [cupy.asarray(column.contiguous()) for column in case.y.T]
    return lambda: torch.stack(
        [torch.from_dlpack(cg(system, column, None, rtol=case.rtol)[0]) for column in columns], 1
    )


def graph_learning(case, method, **options):
    import graphlearning

    labels = case.labels.numpy()
    known, model = np.flatnonzero(labels >= 0), getattr(graphlearning.ssl, method)
    return lambda: model(case.scipy, **options).fit(known, labels[known])


def random_walk(case):
    fit = graph_learning(case, "randomwalk", alpha=case.alpha / (1 + case.alpha))
    return lambda: fit() / (1 + case.alpha)


def label_spreading(case):
    from sklearn.semi_supervised import LabelSpreading

    options = {"alpha": case.alpha / (1 + case.alpha), "max_iter": case.power_steps, "tol": 0}

    def fit():
        with warnings.catch_warnings(action="ignore"):
            model = LabelSpreading(lambda *_: case.scipy, **options)
            return model.fit(np.zeros((len(case.labels), 1)), case.labels.numpy())

    return fit


def harmonic(case, mask):
    import graphlearning

    known = np.flatnonzero(mask)
    values = case.x.double().numpy()[known]

    def fit():
        # Its Laplace learning takes only classes; this is the same solve, for values.
        laplacian = graphlearning.graph(case.scipy).laplacian()
        free = np.flatnonzero(~mask)
        system = laplacian[free][:, free]
        scale = scipy.sparse.diags(system.diagonal() ** -0.5)
        rhs = scale @ -(laplacian[free][:, known] @ values)
        return scale @ graphlearning.utils.conjgrad(scale @ system @ scale, rhs, tol=1e-5)

    return fit


def pygsp_graph(case):
    import pygsp

    graph = pygsp.graphs.Graph(case.scipy)
    graph._lmax = case.lmax  # PyGSP has no public way to be told.
    return graph


def pygsp_filter(case, given, order, name="Abspline", *arguments):
    import pygsp

    bank = getattr(pygsp.filters, name)(pygsp_graph(case), *arguments)
    return partial(bank.filter, given.double().numpy(), order=order)


def pygsp_lmax(case):
    import pygsp

    return lambda: pygsp.graphs.Graph(case.scipy).estimate_lmax()


def pygsp_modes(case, count):
    graph = pygsp_graph(case)
    return lambda: scipy.sparse.linalg.eigsh(graph.L, count, which="SM")  # As PyGSP calls it.


def neighbours(points, count):
    from sklearn.neighbors import kneighbors_graph

    return partial(kneighbors_graph, points.numpy(), count, mode="distance", n_jobs=-1)


def edge_list(path):
    import networkx

    return partial(networkx.read_weighted_edgelist, path, delimiter=",", nodetype=int)


def unlocbox(case, given, mask, order, step, thresholds, ridge, iterations):
    import pygsp
    from pyunlocbox import functions, solvers

    bank, given = pygsp.filters.Abspline(pygsp_graph(case), 5), given.double().numpy()
    b, centre, mask = given[..., 0], given[..., 1:], mask.numpy()
    data, penalty = functions.func(), functions.func()
    # A constant objective spares it a transform on every iteration.
    data._eval = penalty._eval = lambda a: 1.0
    data._grad = lambda a: bank.filter(
        (bank.filter(a, order=order).reshape(b.shape) - b) * mask, order=order
    ).reshape(a.shape)
    thresholds = np.array(thresholds)

    def prox(a, t):
        a = a + t * ridge * centre
        return (a - a.clip(-t * thresholds, t * thresholds)) / (1 + t * ridge)

    penalty._prox = prox
    method, limits = solvers.forward_backward(step=step), {"rtol": None, "maxit": iterations}
    return lambda: solvers.solve([data, penalty], centre, method, **limits, verbosity="NONE")["sol"]
