"""Time wavelet_lasso beside FISTA in tuned PyTorch, and in PyGSP with pyunlocbox."""

from functools import partial

import numpy as np
import torch

import torchgsp as tg
from benchmarks import measure, tuned
from benchmarks.measure import seconds
from benchmarks.wavelets import ORDER, pygsp_bank

LAM = 0.1
RIDGES = [0.03, 0.3, 0.3, 0.3, 0.3]  # For labels with a standard deviation of 1.
THRESHOLDS = [0.0, 1, 1, 1, 1]
# The others stop as soon as their objective is this little above ours.
SAME_OBJECTIVE = 1e-4


def objective(wavelets, a, b, mask):
    a = torch.as_tensor(a).to(b.device, torch.float64).view(*b.shape, 5)
    penalty = a.abs() * a.new_tensor(THRESHOLDS) + a**2 * a.new_tensor(RIDGES) / 2
    return float(((wavelets.adjoint(a) - b) * mask).square().sum() / 2 + LAM * penalty.sum())


def tuned_fista(matrix, bank, mask, step, is_enough, b):
    thresholds, ridges = (step * LAM * b.new_tensor(k) for k in (THRESHOLDS, RIDGES))
    x = ahead = b.new_zeros(*b.shape, 5)
    count = 0
    while not is_enough(x, count):
        residual = (
            tuned.adjoint(matrix, bank, ahead).sub_(b).mul_(mask if b.ndim > 1 else mask[:, 0])
        )
        moved = torch.add(ahead, tuned.analysis(matrix, bank, residual), alpha=-step)
        previous, x = x, moved.sub_(moved.clamp(-thresholds, thresholds)).div_(1 + ridges)
        ahead, count = torch.lerp(x, previous, -count / (count + 3)), count + 1
    return x, count


def unlocbox(bank, b, mask, step, iterations):
    from pyunlocbox import functions, solvers

    data, penalty = functions.func(), functions.func()
    # A constant objective spares it a transform on every iteration.
    data._eval = penalty._eval = lambda a: 1.0
    data._grad = lambda a: bank.filter(
        (bank.filter(a, order=ORDER).reshape(b.shape) - b) * mask, order=ORDER
    ).reshape(a.shape)
    penalty._prox = lambda a, t: (
        np.sign(a)
        * (np.abs(a) - t * LAM * np.array(THRESHOLDS)).clip(min=0)
        / (1 + t * LAM * np.array(RIDGES))
    )
    options = {"rtol": None, "maxit": iterations, "verbosity": "NONE"}
    start = np.zeros((*b.shape, 5))
    return solvers.solve([data, penalty], start, solvers.forward_backward(step=step), **options)[
        "sol"
    ]


def run_case(workload, columns, options, report):
    graph, n, device = workload.graph(), workload.num_nodes, options.device
    lmax, mask = float(graph.lmax().max()), torch.rand(n, 1, device=device) < 0.1
    b = tg.ssl_filter(graph, torch.randn(n, columns, device=device), 30.0).sign()
    known = b[mask[:, 0]]
    b = mask * (b - known.mean(0)) / known.std(0, correction=0)
    wavelets = tg.Wavelets(graph, order=ORDER, lmax=lmax)
    ours = partial(tg.wavelet_lasso, wavelets, b, mask[:, 0], LAM)
    goal = objective(wavelets, ours().coefficients, b, mask) * (1 + SAME_OBJECTIVE)
    own_time = seconds(ours)
    report.line("wavelet_lasso", own_time, own_time, measure.peak_megabytes(ours, device))

    step, bank = 1 / float(wavelets.frame_bounds()[1]), wavelets._polynomials()[1][0].tolist()
    fista = partial(tuned_fista, tuned.shifted_laplacian(workload, lmax), bank, mask, step)
    _, needed = fista(lambda a, _: objective(wavelets, a, b, mask) <= goal, b)
    baseline = tuned.quicker_way(lambda b: fista(lambda _, count: count == needed, b)[0], b)
    report.line("tuned PyTorch", seconds(baseline), own_time)
    if device == "cpu" and not options.no_rivals:
        arrays, results = (pygsp_bank(graph, lmax), b.double().numpy(), mask.numpy()), []
        elapsed = seconds(lambda: results.append(unlocbox(*arrays, step, needed)))
        if not objective(wavelets, results[0], b, mask) <= goal * (1 + SAME_OBJECTIVE):
            raise SystemExit("pyunlocbox did not reach the same objective")
        report.line("PyGSP with pyunlocbox", elapsed, own_time)


def main():
    parser = measure.parser(__doc__, columns=[1, 8])
    parser.set_defaults(graphs=["neighbours"], nodes=[1000, 20_000])
    measure.run(parser.parse_args(), run_case)


if __name__ == "__main__":
    main()
