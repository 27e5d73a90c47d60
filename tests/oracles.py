"""Slow, direct answers, which share no code with the library."""

import warnings
from collections import defaultdict

import cvxpy
import mpmath
import torch


def dense_weights(graph):
    n, (source, target) = graph.num_nodes, graph.edge_index.cpu()
    zeros = torch.zeros(n, n, dtype=torch.float64)
    listed = zeros.index_put((source, target), graph.edge_weight.cpu().double(), accumulate=True)
    present = zeros.index_put((source, target), torch.tensor(1.0, dtype=torch.float64))
    directions = 2 if graph.directed else (present + present.T).clamp(min=1)
    return (listed + listed.T) / directions


def dense_filter(graph, y, alpha, sigma=0.5):
    """Eq. (3). A loop on an isolated node gives it a zero Laplacian row."""
    w = dense_weights(graph)
    w = w + torch.diag((w.sum(1) == 0).double())
    d = w.sum(1)
    # With α on each edge, its gradient is a sum of small differences, and keeps its digits.
    scaled = alpha * w
    laplacian = torch.diag(scaled.sum(1)) - scaled
    system = torch.eye(len(w), dtype=w.dtype) + d[:, None] ** -sigma * laplacian * d ** (sigma - 1)
    return torch.linalg.solve(system, y.cpu().double())


def dense_laplacian(graph, kind="combinatorial"):
    w = dense_weights(graph)
    d = torch.where(w.sum(1) > 0, w.sum(1), 1.0)
    divisor = {
        "combinatorial": 1,
        "normalized": d.sqrt().outer(d.sqrt()),
        "random_walk": d[:, None],
    }
    return (w.sum(1).diag() - w) / divisor[kind]


def dense_response(graph, response, kind="combinatorial"):
    values, vectors = torch.linalg.eigh(dense_laplacian(graph, kind))
    return vectors * response(values.clamp(min=0)) @ vectors.T


def _exact_rows(graph):
    rows = [defaultdict(mpmath.mpf) for _ in range(graph.num_nodes)]
    w = dense_weights(graph)
    for i, j in w.nonzero().tolist():
        rows[i][j] = mpmath.mpf(w[i, j].item())
    return rows


def _eliminate(rows, rhs):
    """Gaussian elimination on a matrix with a symmetric pattern, held as one dict a row."""
    for k, pivot_row in enumerate(rows):
        for i in [i for i in pivot_row if i > k]:
            factor = rows[i].pop(k) / pivot_row[k]
            for j, value in pivot_row.items():
                if j > k:
                    rows[i][j] = rows[i].get(j, 0) - factor * value
            rhs[i] = [a - factor * b for a, b in zip(rhs[i], rhs[k], strict=True)]
    for k in reversed(range(len(rows))):
        for j, value in rows[k].items():
            if j > k:
                rhs[k] = [a - value * b for a, b in zip(rhs[k], rhs[j], strict=True)]
        rhs[k] = [a / rows[k][k] for a in rhs[k]]
    return rhs


@mpmath.workdps(40)
def exact_probabilities(graph, labels, alpha, sigma):
    """Rows of Eq. (3) over their sums, in arithmetic that cannot underflow; NaN where zero."""
    alpha, sigma, weights = mpmath.mpf(alpha), mpmath.mpf(sigma), _exact_rows(graph)
    d = [sum(row.values()) for row in weights]
    rows = [
        {j: -alpha * d[i] ** -sigma * w * d[j] ** (sigma - 1) for j, w in row.items()}
        for i, row in enumerate(weights)
    ]
    for i, row in enumerate(rows):
        row[i] = row.get(i, 0) + 1 + alpha
    classes = sorted(set(labels.tolist()) - {-1})
    scores = _eliminate(rows, [[mpmath.mpf(k == c) for c in classes] for k in labels.tolist()])
    shares = [[float(f / sum(row)) if sum(row) else torch.nan for f in row] for row in scores]
    return torch.tensor(shares, dtype=torch.float64)


@mpmath.workdps(120)
def exact_harmonic(graph, values, mask):
    """One column. A vanishing pull towards the mean defines the components with no value."""
    mean, pull = mpmath.mpf(values[mask].double().mean().item()), mpmath.mpf(10) ** -80
    rows, rhs = [], []
    for i, weights in enumerate(_exact_rows(graph)):
        if mask[i]:
            rows.append({i: 1})
            rhs.append([mpmath.mpf(values[i].item())])
            continue
        weights.pop(i, None)
        rows.append({j: -w for j, w in weights.items() if not mask[j]})
        rows[i][i] = sum(weights.values()) + pull
        rhs.append([pull * mean + sum(w * values[j].item() for j, w in weights.items() if mask[j])])
    return torch.tensor([float(row[0]) for row in _eliminate(rows, rhs)], dtype=torch.float64)


def mixed_norm(x, p, tau, ids):
    """Eq. (3) of Shuman et al. with q = 1, for a cvxpy matrix ``x``."""
    scaled = cvxpy.multiply((tau if p == torch.inf else tau ** (1 / p)).numpy(), x)
    return sum(cvxpy.norm(scaled[(ids == k).numpy()], p) for k in ids.unique())


def solve_convex(objective, *constraints):
    problem = cvxpy.Problem(cvxpy.Minimize(objective), list(constraints))
    with warnings.catch_warnings(action="ignore"):  # The tolerances are at the edge of its reach.
        return problem.solve("CLARABEL", tol_gap_abs=1e-13, tol_gap_rel=1e-13, tol_feas=1e-13)
