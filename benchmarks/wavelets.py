"""Time the wavelet transform beside tuned PyTorch and PyGSP, and a sweep beside separate solves."""

from functools import partial

import torch

import torchgsp as tg
from benchmarks import measure, tuned
from benchmarks.measure import peak_megabytes, relative_error, seconds

ORDER = 50
ALPHAS = torch.logspace(-1, 2, 32)


def pygsp_bank(graph, lmax):
    import pygsp

    theirs = pygsp.graphs.Graph(graph.to("cpu").to_scipy().astype(float))
    theirs._lmax = lmax  # PyGSP has no public way to be told.
    return pygsp.filters.Abspline(theirs, 5)


def run_case(workload, columns, options, report):
    graph = workload.graph()
    lmax = float(graph.lmax().max())
    # A batch is timed with a bound for each graph; the others can use only one, so agreement is
    # checked with that.
    wavelets, common = tg.Wavelets(graph, order=ORDER), tg.Wavelets(graph, order=ORDER, lmax=lmax)
    matrix = tuned.shifted_laplacian(workload, lmax)
    bank = common._polynomials()[1][0].tolist()
    theirs = None if options.no_rivals or options.device != "cpu" else pygsp_bank(graph, lmax)
    x = torch.randn(workload.num_nodes, columns, device=options.device)

    cotangent, times = wavelets.analysis(x), {}
    for name, given in ("analysis", x), ("adjoint", cotangent):
        exact, ours = getattr(common, name)(given.double()), partial(getattr(wavelets, name), given)
        own_time, error = seconds(ours), relative_error(getattr(common, name)(given), exact)
        times[name] = own_time
        report.line(name, own_time, own_time, peak_megabytes(ours, options.device), error)
        others = {
            "tuned PyTorch": tuned.quicker_way(partial(getattr(tuned, name), matrix, bank), given)
        }
        if theirs is not None:
            others["PyGSP"] = partial(theirs.filter, given.double().numpy(), order=ORDER)
        for other, function in others.items():
            elapsed = report.compare(f"{name}: {other}", function, own_time, exact, options.device)
        if theirs is not None:
            in_double = seconds(partial(getattr(wavelets, name), given.double()))
            report.line(f"{name}: PyGSP, over ours in float64", elapsed, in_double)

    forward = times["analysis"]

    def train(wavelets):
        wavelets.analysis(x.clone().requires_grad_()).backward(cotangent)

    def train_weights():
        weights = workload.edge_weight.clone().requires_grad_()
        train(tg.Wavelets(graph.with_weights(weights), order=ORDER))

    first_call = seconds(lambda: tg.Wavelets(workload.graph(), order=ORDER).analysis(x))
    report.line("analysis on a new graph, with lmax", first_call, forward)
    report.line("with backward to x", seconds(partial(train, wavelets)), forward)
    report.line("with backward to new weights too", seconds(train_weights), forward)

    sweep = seconds(partial(tg.ssl_sweep, graph, x, ALPHAS))
    solves = seconds(lambda: [tg.ssl_filter(graph, x, alpha) for alpha in ALPHAS])
    report.line("32 ssl_filter calls, over ssl_sweep", solves, sweep)


def main():
    measure.run(measure.parser(__doc__, columns=[16]).parse_args(), run_case)


if __name__ == "__main__":
    main()
