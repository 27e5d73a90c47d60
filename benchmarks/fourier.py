"""Time the lowest Fourier modes against SciPy's shift-invert eigsh and LOBPCG with PyAMG."""

import argparse
import time
import warnings

import numpy as np
import pyamg
import scipy.sparse
import torch
from scipy.sparse.linalg import eigsh, lobpcg

import torchgsp as tg

RTOL = 1e-7
GRAPHS = {
    "path": lambda n: tg.generators.path(n * 5 // 3),
    "square": lambda n: tg.Graph.from_points(torch.rand(n, 2)),
    "grid": lambda n: tg.generators.grid(round(n**0.5), round(n**0.5)),
    "tree": lambda n: tg.generators.barabasi_albert(n, 1),
    "cube": lambda n: tg.Graph.from_points(torch.rand(n, 3)),
    "power_law": lambda n: tg.generators.barabasi_albert(n, 5),
}
# On these, the factors of shift-invert take minutes and gigabytes.
DENSE_FACTORS = "cube", "power_law"


def shift_invert(laplacian, k, top):
    return eigsh(laplacian.tocsc(), k, sigma=-top / 100, tol=RTOL)


def multigrid(laplacian, k, top):
    size = laplacian.shape[0]
    definite = scipy.sparse.csr_matrix(laplacian + top / 100 * scipy.sparse.eye_array(size))
    preconditioner = pyamg.smoothed_aggregation_solver(definite).aspreconditioner()
    start = np.random.default_rng(0).normal(size=(size, k))
    with warnings.catch_warnings(action="ignore"):
        return lobpcg(
            laplacian, start, M=preconditioner, tol=RTOL * top, largest=False, maxiter=200
        )


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=list(GRAPHS))
    parser.add_argument("--nodes", type=int, default=60_000)
    parser.add_argument("--modes", type=int, default=10)
    parser.add_argument("--rivals", nargs="*", default=["shift_invert", "multigrid"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("Seconds on one thread, on a new graph; then each rival's, and its eigenvalues' error")
    for name in options.graphs:
        graph = GRAPHS[name](options.nodes).to(torch.float64)
        for _ in range(2):
            fresh = tg.Graph.from_edges(graph.edge_index, graph.edge_weight, graph.num_nodes)
            basis, seconds = timed(tg.fourier_basis, fresh, options.modes)
        weights, values = graph.to_scipy(), basis.eigenvalues.numpy()
        laplacian = scipy.sparse.csr_array(scipy.sparse.csgraph.laplacian(weights.tocoo()))
        laplacian.indices, laplacian.indptr = (
            part.astype(np.int32) for part in (laplacian.indices, laplacian.indptr)
        )
        line = f"{name:10}{graph.num_nodes:9,}{seconds:7.2f}"
        for rival in shift_invert, multigrid:
            is_hopeless = rival is shift_invert and name in DENSE_FACTORS
            if rival.__name__ in options.rivals and not is_hopeless:
                (theirs, _), seconds = timed(rival, laplacian, options.modes, values[-1])
                error = abs(np.sort(theirs) - values).max() / values[-1]
                line += f"  {rival.__name__} {seconds:6.2f} ({error:.0e})"
        print(line, flush=True)


if __name__ == "__main__":
    main()
