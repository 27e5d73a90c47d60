"""The baseline: the same algorithms as an expert would write them in plain PyTorch.

CSR with int32 indices, addmm, updates in place, and the nodes in the order given.
"""

import torch

from benchmarks.measure import seconds


def csr(edge_index, values, n):
    coo = torch.sparse_coo_tensor(edge_index, values, (n, n), check_invariants=False)
    matrix = coo.coalesce().to_sparse_csr()
    indices = matrix.crow_indices().int(), matrix.col_indices().int()
    return torch.sparse_csr_tensor(*indices, matrix.values(), (n, n), check_invariants=False)


def degrees(workload):
    edge_index, weights, n, _ = workload
    return weights.new_zeros(n).index_add_(0, edge_index[0], weights)


def normalized_adjacency(workload):
    """With a loop on each isolated node, so that its Laplacian row is zero."""
    edge_index, weights, n, _ = workload
    degree = degrees(workload)
    scale, isolated = degree.rsqrt(), (degree == 0).nonzero().T
    values = weights * scale[edge_index[0]] * scale[edge_index[1]]
    if isolated.numel():
        edge_index = torch.cat([edge_index, isolated.expand(2, -1)], 1)
        values = torch.cat([values, values.new_ones(isolated.numel())])
    return csr(edge_index, values, n)


def ssl_filter(matrix, y, alpha, rtol=1e-5):
    return conjugate_gradient(matrix, y, 1 + alpha, alpha, rtol)


def conjugate_gradient(matrix, y, diagonal, alpha, rtol, free=None):
    single = y.ndim == 1
    multiply_add = torch.addmv if single else torch.addmm
    x, r, p, q, scratch = torch.zeros_like(y), y.clone(), y.clone(), *y.new_empty(2, *y.shape)

    def dot(a, b):
        return a.dot(b) if single else torch.mul(a, b, out=scratch).sum(0)

    rr = dot(r, r)
    goal = rtol**2 * rr
    while (rr > goal).any():
        for _ in range(1 if y.is_cpu else 4):
            multiply_add(p, matrix, p, beta=diagonal, alpha=-alpha, out=q)
            if free is not None:
                q.mul_(free)
            length = rr / dot(p, q).add_(1e-30)
            x.addcmul_(p, length)
            r.addcmul_(q, length, value=-1)
            rr, previous = dot(r, r), rr
            torch.addcmul(r, p, rr / previous.add_(1e-30), out=p)
    return x


def shifted_laplacian(workload, lmax):
    edge_index, weights, n, _ = workload
    pairs = torch.cat([edge_index, torch.arange(n, device=weights.device).expand(2, -1)], 1)
    return csr(pairs, torch.cat([-2 / lmax * weights, 2 / lmax * degrees(workload) - 1]), n)


def _add_product(target, matrix, x, **factors):
    return (target.addmv_ if x.ndim == 1 else target.addmm_)(matrix, x, **factors)


def analysis(matrix, bank, x):
    older, newer = x.clone(), matrix @ x
    outputs = [
        (older * first).add_(newer, alpha=second) for first, second in zip(*bank[:2], strict=True)
    ]
    for coefficients in bank[2:]:
        older, newer = newer, _add_product(older, matrix, newer, beta=-1, alpha=2)
        for output, coefficient in zip(outputs, coefficients, strict=True):
            output.add_(newer, alpha=coefficient)
    return torch.stack(outputs, -1)


def adjoint(matrix, bank, inputs):
    inputs = inputs.movedim(-1, 0).contiguous()
    older, newer = torch.zeros_like(inputs[:2])
    for k in reversed(range(len(bank))):
        older, newer = newer, _add_product(older, matrix, newer, beta=-1, alpha=2 if k else 1)
        for part, coefficient in zip(inputs, bank[k], strict=True):
            newer.add_(part, alpha=coefficient)
    return newer


def at_once(function, signal):
    return function(signal)


def one_at_a_time(function, signal):
    return torch.stack([function(column) for column in signal.movedim(1, 0).contiguous()], 1)


def quicker_way(function, signal):
    """Return whichever of those two ways of treating the columns is quicker."""
    column = signal[:, 0].contiguous()
    separately = signal.shape[1] * seconds(lambda: function(column), budget=0.03)
    return one_at_a_time if separately < seconds(lambda: function(signal), 0.03) else at_once


def interpolate(matrix, scale, free, known, rtol):
    """The same iteration, on the rows that are free."""
    scale, free = (part[:, 0] if known.ndim == 1 else part for part in (scale, free))
    rhs = (matrix @ (known / scale)).mul_(free)
    return known + scale * conjugate_gradient(matrix, rhs, 1.0, 1.0, rtol, free)


def lasso(matrix, bank, mask, step, thresholds, ridge, is_enough, given):
    """FISTA, until ``is_enough(coefficients, iterations)``. ``given`` is b, then the centre."""
    b, centre = given[..., 0].contiguous(), given[..., 1:].contiguous()
    thresholds, pull = step * b.new_tensor(thresholds), step * ridge * centre
    x, ahead, count = centre, centre, 0
    while not is_enough(x, count):
        residual = adjoint(matrix, bank, ahead).sub_(b).mul_(mask if b.ndim > 1 else mask[:, 0])
        moved = torch.add(ahead, analysis(matrix, bank, residual), alpha=-step).add_(pull)
        previous, x = x, moved.sub_(moved.clamp(-thresholds, thresholds)).div_(1 + step * ridge)
        ahead, count = torch.lerp(x, previous, -count / (count + 3)), count + 1
    return x
