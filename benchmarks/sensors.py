"""The accuracy of impute, and the speed of it, of total variation and of the pyramid."""

import argparse
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
import torch

import torchgsp as tg
from benchmarks.measure import once, seconds


def hide(shape, length):
    """Return a mask that lacks a quarter of the cells, in runs of that length."""
    runs = torch.rand(shape[0], -(-shape[1] // length)) > 0.25
    return runs.repeat_interleave(length, 1)[:, : shape[1]]


def scores(graph, truth, mask, learned=False):
    """Return the errors of impute, pandas and interpolate, and the share inside 90% intervals."""
    values = truth.where(mask, torch.nan)
    result = tg.impute(None if learned else graph, values)
    in_time = pd.DataFrame(values.numpy().T).interpolate(limit_direction="both").to_numpy().T
    fills = result.values, torch.tensor(in_time), tg.interpolate(graph, values, mask)
    errors = [float((fill - truth)[~mask].square().nanmean().sqrt()) for fill in fills]
    is_inside = (result.values - truth).abs() < 1.645 * result.std
    return [*errors, float(is_inside[~mask].float().mean())]


def molene(draws=10):
    data = np.load(Path(os.environ["TORCHGSP_DATA"]) / "molene_temperature.npz")
    graph = tg.Graph.from_edges(data["edge_index"], data["edge_weight"])
    truth = torch.tensor(data["y"])
    print(f"Molène, {draws} masks: mean and deviation of impute, pandas, interpolate, coverage")
    for name, length in ("single hours", 1), ("whole days", 24):
        masks = [hide(truth.shape, length) for _ in range(draws)]
        for learned in False, True:
            found = np.array([scores(graph, truth, mask, learned) for mask in masks])
            columns = "".join(
                f"{m:8.3f} ±{s:.3f}" for m, s in zip(found.mean(0), found.std(0), strict=True)
            )
            print(f"  {name:14}{'learned' if learned else 'given':8}{columns}")


def field(graph, steps, width):
    """Noise that is smoothed over the graph, and over about ``width`` steps."""
    noise = torch.randn(graph.num_nodes, steps + 8 * width)
    window = (torch.arange(-4 * width, 4 * width + 1) / max(width, 1)).square().div(-2).exp()
    smooth = torch.conv1d(noise[:, None], (window / window.norm())[None, None])[:, 0]
    spread = tg.spectral_filter(graph, smooth, lambda x: 1 / (1 + 5 * x))
    return spread / spread.std() + 0.03 * torch.randn_like(spread)


def fields():
    graph = tg.generators.sensor(300)
    print("300 stations x 480 steps: impute, pandas, interpolate, coverage")
    for width in 0, 2, 12:
        truth = field(graph, 480, width)
        for length in 1, 24:
            columns = "".join(f"{s:8.3f}" for s in scores(graph, truth, hide(truth.shape, length)))
            print(f"  smoothed over {width:2} steps, gaps of {length:2}{columns}")


def impute():
    graph = tg.generators.sensor(10_000)
    truth = field(graph, 1000, 4)
    print("10,000 stations x 1,000 steps, seconds: impute, interpolate")
    for length in 1, 24:
        mask = hide(truth.shape, length)
        values = truth.where(mask, torch.nan)
        tg.interpolate(graph, values[:, :32], mask[:, :32])
        ours = once(partial(tg.impute, graph, values))
        harmonic = once(partial(tg.interpolate, graph, values, mask))
        print(f"  gaps of {length:2}{ours:8.1f}{harmonic:8.1f}{ours / harmonic:6.1f}x", flush=True)


def stripes(size):
    graph = tg.generators.sensor(size)
    return graph, (7 * graph.positions[:, 0]).sin().sign().double() + 0.5 * torch.randn(size)


GAPS = 1e-4, 1e-6, 1e-9


def race(functions, start, solver, gap, limit):
    """Return the seconds to each of the gaps, or infinity beyond the limit. Watching is free."""
    from pyunlocbox.solvers import solve

    times, spent, resumed = [], 0.0, time.perf_counter()

    def watch(solution):
        nonlocal spent, resumed
        spent += time.perf_counter() - resumed
        reached = gap(solution)
        times.extend(spent for goal in GAPS[len(times) :] if reached <= goal)
        resumed = time.perf_counter()
        return [float(len(times) < len(GAPS) and spent < limit)]

    solver.objective = watch
    solve(functions, start, solver, atol=0.5, rtol=None, maxit=10**6, verbosity="NONE")
    return times + [np.inf] * (len(GAPS) - len(times))


def pyunlocbox_seconds(graph, y, lam, optimum, limit):
    """Time the solver of PyGSP's tutorial, and FISTA on the dual problem, which is quicker."""
    from pyunlocbox import functions, solvers

    upper = scipy.sparse.triu(graph.to_scipy()).tocoo()
    identity = scipy.sparse.eye_array(graph.num_nodes, format="csr")
    differences, bound = identity[upper.row] - identity[upper.col], lam * upper.data
    adjoint, lmax = differences.T.tocsr(), float(graph.with_weights(None).lmax())

    def objective(x):
        return np.square(x - y).sum() / 2 + bound @ abs(differences @ x)

    def gap(x, least=objective(optimum)):  # noqa: B008
        return objective(x) / least - 1

    class Box(functions.func):
        def _eval(self, flow):
            return 0

        def _prox(self, flow, _):
            return flow.clip(-bound, bound)

    class Misfit(functions.func):
        _eval = Box._eval

        def _grad(self, flow):
            return differences @ (adjoint @ flow - y)

    primal = [functions.dummy(), functions.norm_l1(w=bound), functions.norm_l2(y=y, lambda_=0.5)]
    tutorial = solvers.mlfbf(L=differences.dot, Lt=adjoint.dot, step=0.999 / (1 + lmax**0.5))
    fista = solvers.forward_backward(step=1 / lmax)
    return {
        "mlfbf": race(primal, y.copy(), tutorial, gap, limit),
        "dual FISTA": race(
            [Box(), Misfit()], 0 * bound, fista, lambda f: gap(y - adjoint @ f), limit
        ),
    }


def variation():
    graph, y = stripes(20_000)
    print(f"20,000 nodes: pyunlocbox's time over ours, to within {GAPS} of our objective")
    for lam in 0.1, 0.5, 2.0:
        ours, x = seconds(partial(tg.tv_denoise, graph, y, lam)), tg.tv_denoise(graph, y, lam)
        rivals = pyunlocbox_seconds(graph, y.numpy(), lam, x.numpy(), limit=100 * ours)
        for name, times in rivals.items():
            ratios = "".join(f"{t / ours:8.1f}" if t < np.inf else "    >100" for t in times)
            print(f"  lam {lam}, ours {ours:.3f} s, {name:12}{ratios}", flush=True)


def round_trip(graph, x, levels, **options):
    pyramid = tg.Pyramid(graph, levels, **options)
    return float((pyramid.synthesis(pyramid.analysis(x)) - x).abs().max())


def pyramid():
    from pygsp import graphs, reduction

    def theirs():
        # Its sparsification does not run with SciPy 1.3 or later.
        source = graphs.Graph(graph.to_scipy().astype(float), coords=graph.positions.numpy())
        levels = reduction.graph_multiresolution(source, 3, sparsify=False)
        coarse, details = reduction.pyramid_analysis(levels, x.numpy()[:, None])
        reduction.pyramid_synthesis(levels, coarse[-1], details, order=100)

    graph, x = stripes(5000)
    print("5,000 nodes, 3 levels, seconds to build, analyse and synthesise")
    print(f"  Pyramid{seconds(partial(round_trip, graph, x, 3)):8.2f}", flush=True)
    print(f"  exact  {once(partial(round_trip, graph, x, 3, sparsify=False)):8.2f}", flush=True)
    print(f"  PyGSP  {once(theirs):8.2f}")


def million():
    graph, x = stripes(1_000_000)
    print("1,000,000 nodes, seconds")
    print(f"  tv_denoise, lam 0.5{once(partial(tg.tv_denoise, graph, x, 0.5)):8.1f}", flush=True)
    print(f"  Pyramid, 3 levels  {once(partial(round_trip, graph, x.float(), 3)):8.1f}")


def main():
    parts = {f.__name__: f for f in (molene, fields, impute, variation, pyramid, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        torch.manual_seed(2027)
        parts[name]()


if __name__ == "__main__":
    main()
