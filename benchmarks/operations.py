"""Every public operation, with the baseline and the rivals that do the same job."""

import math
import subprocess
import sys
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import torchgsp as tg
from benchmarks import rivals, tuned
from benchmarks.measure import relative_error
from torchgsp.graph import adjacency_of
from torchgsp.recovery.prior import interpolant
from torchgsp.spectral.wavelets import polynomials_of

ORDER = 50
# Of the lasso with lambda = 0.1, where the interpolant's detail has the size s = 1.
THRESHOLDS, RIDGE = [0, 0.1, 0.1, 0.1, 0.1], 0.1


class Job(NamedTuple):
    """``call(graph, given)`` is ours. ``tuned`` and each rival prepare, and return their call.

    ``error`` measures anyone's result, and ``gradients`` lists what to differentiate in.
    """

    call: Callable
    given: Any = None
    tuned: Callable | None = None
    rivals: tuple = ()
    error: Callable | None = None
    gradients: tuple = ("signal", "weights")
    uses_graph: bool = True


class Case:
    """A graph, with signals and labels for it. One node in a hundred is labelled."""

    def __init__(self, workload, columns, alpha, folder):
        self.workload, self.graph, self.alpha = workload, workload.graph(), alpha
        self.size, self.columns, self.folder = workload.num_nodes, columns, Path(folder)
        like = workload.edge_weight
        self.rtol = 1e-5 if like.dtype == torch.float32 else 1e-10
        self.x = torch.randn(self.size, columns, dtype=like.dtype, device=like.device)
        self.rank = torch.randperm(self.size, device=like.device)
        self.labels = torch.where(
            self.rank < max(self.size // 100, columns), self.rank % columns, -1
        )
        self.y = (self.labels[:, None] == torch.arange(columns, device=like.device)).to(like)

    def mask(self, count):
        """That many nodes, and the first of each graph."""
        mask, batch = self.rank < count, self.workload.batch
        return mask if batch is None else mask | (batch != batch.roll(1))

    def on_host(self, *listed):
        """Those rivals, if this is a case that they can run."""
        return listed if self.x.is_cpu and self.graph.degree.min() > 0 else ()

    @cached_property
    def scipy(self):
        return self.graph.to_scipy().astype(float)

    @cached_property
    def lmax(self):
        return float(self.graph.lmax().max())

    @cached_property
    def filtered(self):
        in_double = self.workload._replace(edge_weight=self.workload.edge_weight.double())
        return tuned.ssl_filter(
            tuned.normalized_adjacency(in_double), self.y.double(), self.alpha, 1e-11
        )

    @cached_property
    def power_steps(self):
        error = relative_error(tg.ssl_filter(self.graph, self.y, self.alpha), self.filtered)
        matrix = tuned.normalized_adjacency(self.workload)
        return rivals.fewest_power_steps(matrix, self.y, self.alpha, self.filtered, error)

    @cached_property
    def files(self):
        import pandas

        (source, target), known = self.workload.edge_index.cpu(), self.labels.cpu() >= 0
        columns = {"source": source, "target": target, "weight": self.workload.edge_weight.cpu()}
        tables = {
            "edges.csv": pandas.DataFrame(columns)[(source < target).numpy()],
            "labels.csv": pandas.DataFrame({0: known.nonzero()[:, 0], 1: self.labels.cpu()[known]}),
        }
        for name, table in tables.items():
            table.to_csv(self.folder / name, index=False, header=False)
        return [str(self.folder / name) for name in tables]


def either_way(function, signal):
    """The tuned call for each matrix that is prepared; which way is quicker is found only once."""
    choice = []

    def prepare(*arguments):
        call = partial(function, *arguments)
        choice[:] = choice or [tuned.quicker_way(call, signal)]
        return partial(choice[0], call, signal)

    return prepare


def ssl_filter(case):
    prepare = either_way(partial(tuned.ssl_filter, alpha=case.alpha, rtol=case.rtol), case.y)
    others = [("PyG", partial(rivals.appnp, case))]
    if case.columns > 1:
        others += case.on_host(("GraphLearning", partial(rivals.random_walk, case)))
    if case.x.is_cuda:
        others.append(("CuPy", partial(rivals.cupy_cg, case)))
    return Job(
        lambda graph, y: tg.ssl_filter(graph, y, case.alpha),
        case.y,
        lambda: prepare(tuned.normalized_adjacency(case.workload)),
        others,
        lambda result: relative_error(result, case.filtered),
    )


def as_layer(job, layer):
    """The same job through PyG's arguments."""
    layer.to(job.given)

    def call(graph, x):
        return layer(x, graph.edge_index, graph.edge_weight, graph.batch)

    return job._replace(call=call, rivals=(), uses_graph=False)


def ssl_sweep(case):
    alphas = torch.logspace(-1, math.log10(case.alpha), 16).tolist()

    def solves(matrix, y):
        return torch.stack([tuned.ssl_filter(matrix, y, alpha, case.rtol) for alpha in alphas], -1)

    prepare = either_way(solves, case.x)
    return Job(
        lambda graph, x: tg.ssl_sweep(graph, x, alphas),
        case.x,
        lambda: prepare(tuned.normalized_adjacency(case.workload)),
    )


def classify(case):
    """The baseline and the rivals only filter, and are wrong far from the labels."""
    return ssl_filter(case)._replace(
        call=lambda graph, _: tg.classify(graph, case.labels, case.alpha, 0.5).probabilities,
        error=None,
        gradients=("weights",),
    )


def poisson(case):
    return Job(
        lambda graph, _: tg.classify(graph, case.labels, method="poisson").probabilities,
        rivals=case.on_host(("GraphLearning", partial(rivals.graph_learning, case, "poisson")))
        if case.columns > 1 and adjacency_of(case.graph).components().max() == 0
        else (),
        gradients=("weights",),
    )


def tune(case):
    classes = tg.ssl_filter(case.graph, case.x, 1000.0).argmax(1)
    labels = torch.where(case.mask(case.size // 10), classes, -1)
    return Job(lambda graph, _: tg.tune(graph, labels), gradients=())


def estimator(case):
    options = {"alpha": case.alpha / (1 + case.alpha), "device": case.x.device}
    model, labels = (
        tg.estimators.LabelSpreading("precomputed", **options),
        case.labels.cpu().numpy(),
    )
    others = case.on_host(("scikit-learn", partial(rivals.label_spreading, case)))
    return Job(lambda *_: model.fit(case.scipy, labels), None, None, others, None, (), False)


def command_line(case):
    arguments = "-m", "torchgsp", "classify", *case.files, "--skip-unknown", "--no-tune"
    options = "--device", str(case.x.device), "-o", case.folder / "out.csv"
    call = partial(subprocess.run, [sys.executable, *arguments, *options], check=True)
    return Job(lambda *_: call(), gradients=(), uses_graph=False)


def interpolate(case, count=None):
    mask = case.mask(count or case.size // 100)
    exact = tg.interpolate(case.graph, case.x.double(), mask)
    free, known = (~mask)[:, None].double(), (case.x * mask[:, None]).double()
    # The baseline needs float64 to be right on every node; it gets the loosest tolerance that is.
    workload = case.workload._replace(edge_weight=case.workload.edge_weight.double())

    def matrices():
        scale = tuned.degrees(workload).rsqrt().nan_to_num(1, 1)[:, None]
        return tuned.normalized_adjacency(workload), scale, free

    is_reached = adjacency_of(case.graph).sum_over_component(mask.int())[:, None] > 0
    for rtol in 10.0 ** -np.arange(5, 15):
        error = (tuned.interpolate(*matrices(), known, rtol) - exact) * is_reached
        if error.abs().max() <= case.rtol * known.abs().max():
            break
    prepare = either_way(partial(tuned.interpolate, rtol=rtol), known)
    return Job(
        lambda graph, x: tg.interpolate(graph, x, mask),
        case.x,
        lambda: prepare(*matrices()),
        case.on_host(("GraphLearning", partial(rivals.harmonic, case, mask.cpu().numpy()))),
    )


def regress(case):
    mask = case.mask(case.size // 100)
    return Job(lambda graph, x: tg.regress(graph, x, mask), case.x)


def transform(case, name):
    # The others can use only one bound for a whole batch.
    common = tg.Wavelets(case.graph, order=ORDER, lmax=case.lmax)
    given = case.x if name == "analysis" else common.analysis(case.x)
    exact, bank = getattr(common, name)(given.double()), polynomials_of(common)[1][0].tolist()
    prepare = either_way(getattr(tuned, name), given)
    return Job(
        lambda graph, x: getattr(tg.Wavelets(graph, order=ORDER), name)(x),
        given,
        lambda: prepare(tuned.shifted_laplacian(case.workload, case.lmax), bank),
        case.on_host(("PyGSP", partial(rivals.pygsp_filter, case, given, ORDER, "Abspline", 5))),
        None if case.workload.batch is not None else lambda result: relative_error(result, exact),
    )


def inverse(case):
    given = tg.Wavelets(case.graph, order=ORDER).analysis(case.x)
    return Job(lambda graph, c: tg.Wavelets(graph, order=ORDER).inverse(c), given)


def spectral_filter(case):
    layer = tg.nn.ChebyshevFilter(30, response=tg.responses.heat(10.0))
    bank, prepare = layer.coefficients[:, None].tolist(), either_way(tuned.analysis, case.x)
    return Job(
        lambda graph, x: tg.spectral_filter(
            graph, x, tg.responses.heat(10.0), order=30, relative=True
        ),
        case.x,
        lambda: prepare(tuned.shifted_laplacian(case.workload, case.lmax), bank),
        case.on_host(("PyGSP", partial(rivals.pygsp_filter, case, case.x, 30, "Heat", 10))),
    )


def recovery_task(case):
    mask = case.mask(case.size // 10)[:, None]
    b = tg.ssl_filter(case.graph, case.x, 30.0).sign()
    deviation, mean = torch.std_mean(b[mask[:, 0]], 0, correction=0)
    return mask * (b - mean) / deviation.clamp(min=1e-9), mask


def lasso(case):
    """The others are handed the ridge term's centre, and stop within 1e-4 of our objective."""
    b, mask = recovery_task(case)
    wavelets = tg.Wavelets(case.graph, order=ORDER)

    def call(graph, b):
        return tg.wavelet_lasso(tg.Wavelets(graph, order=ORDER), b, mask[:, 0], 0.1).coefficients

    def objective(a):
        a = torch.as_tensor(a).to(b.device, torch.float64).view(*b.shape, 5)
        penalty = a.abs() * a.new_tensor(THRESHOLDS) + RIDGE * (a - centre) ** 2 / 2
        return float(((wavelets.adjoint(a) - b) * mask).square().sum() / 2 + penalty.sum())

    if case.workload.batch is not None:
        return Job(call, b)
    prior = interpolant(adjacency_of(case.graph), *polynomials_of(wavelets), b, mask, 1e-4)
    s = prior.detail[mask[:, 0]].square().mean(0).sqrt()
    b, centre = b / s, wavelets.analysis(prior.detail / s) * float(2 / sum(wavelets.frame_bounds()))
    centre[..., 0] += prior.scaling / s
    given = torch.cat([b[..., None], centre], 2)
    goal, counts = objective(call(case.graph, b)), []
    bank = polynomials_of(wavelets)[1][0].tolist()
    problem = 1 / float(wavelets.frame_bounds()[1]), THRESHOLDS, RIDGE

    def is_enough(a, count):
        counts.append(count)
        return count % 5 == 0 and objective(a) <= goal * (1 + 1e-4)

    matrix = partial(tuned.shifted_laplacian, case.workload, case.lmax)
    tuned.lasso(matrix(), bank, mask, *problem, is_enough, given)
    prepare, steps = either_way(tuned.lasso, given), counts[-1]
    theirs = partial(rivals.unlocbox, case, given, mask, ORDER, *problem, steps)
    return Job(
        call,
        b,
        lambda: prepare(matrix(), bank, mask, *problem, lambda _, count: count == steps),
        case.on_host(("pyunlocbox", theirs)),
        lambda result: objective(result) / goal - 1,
    )


def mixed_norm(case):
    b, mask = recovery_task(case)
    return Job(
        lambda graph, b: (
            tg.wavelet_mixed_norm(tg.Wavelets(graph, order=ORDER), b, mask[:, 0]).signal
        ),
        b,
    )


def sparse_recovery(case):
    b, mask = recovery_task(case)
    layer = tg.nn.SparseRecovery(order=ORDER, steps=10)
    return as_layer(Job(None, b.masked_fill(~mask, math.nan)), layer)


def without_signal(call, *others, uses_graph=True):
    return Job(lambda graph, _: call(graph), rivals=others, gradients=(), uses_graph=uses_graph)


def from_edges(case):
    job = without_signal(lambda _: case.workload.graph(), uses_graph=False)
    return job._replace(tuned=lambda: partial(tuned.csr, *case.workload[:3]))


def from_points(case):
    others = case.on_host(("scikit-learn", partial(rivals.neighbours, case.x, 10)))
    return without_signal(lambda _: tg.Graph.from_points(case.x), *others, uses_graph=False)


def read_graph(case):
    others = case.on_host(("NetworkX", partial(rivals.edge_list, case.files[0])))
    return without_signal(lambda _: tg.read_graph(case.files[0]), *others, uses_graph=False)


def lmax(case):
    def call(graph):
        return graph.with_weights(graph.edge_weight * (1 + torch.rand(()))).lmax()

    return without_signal(call, *case.on_host(("PyGSP", partial(rivals.pygsp_lmax, case))))


def fourier_basis(case):
    others = case.on_host(("PyGSP", partial(rivals.pygsp_modes, case, 8)))
    whole = case.workload._replace(batch=None).graph()
    return without_signal(lambda _: tg.fourier_basis(whole, 8), *others, uses_graph=False)


def series_to_graph(case):
    return without_signal(lambda _: tg.series_to_graph(case.x.T, 50), uses_graph=False)


OPERATIONS = {
    "ssl_filter": ssl_filter,
    "SSLFilter": lambda case: as_layer(ssl_filter(case), tg.nn.SSLFilter(case.alpha)),
    "ssl_sweep": ssl_sweep,
    "classify": classify,
    "poisson": poisson,
    "tune": tune,
    "LabelSpreading": estimator,
    "command-line": command_line,
    "interpolate": interpolate,
    "interpolate-5": partial(interpolate, count=5),
    "regress": regress,
    "spectral_filter": spectral_filter,
    "ChebyshevFilter": lambda case: as_layer(spectral_filter(case), tg.nn.ChebyshevFilter(30)),
    "analysis": partial(transform, name="analysis"),
    "adjoint": partial(transform, name="adjoint"),
    "inverse": inverse,
    "WaveletTransform": lambda case: as_layer(
        transform(case, "analysis"), tg.nn.WaveletTransform(order=ORDER)
    ),
    "wavelet_lasso": lasso,
    "wavelet_mixed_norm": mixed_norm,
    "SparseRecovery": sparse_recovery,
    "prox_mixed_norm": lambda case: Job(
        lambda _, x: tg.recovery.prox_mixed_norm(x, 1.0),
        case.x,
        gradients=("signal",),
        uses_graph=False,
    ),
    "dirichlet_energy": lambda case: Job(tg.dirichlet_energy, case.x),
    "gradient": lambda case: Job(lambda g, x: tg.divergence(g, tg.gradient(g, x)), case.x),
    "fourier_basis": fourier_basis,
    "node_amplitudes": lambda case: Job(lambda g, _: tg.node_amplitudes(g), gradients=("weights",)),
    "random_walks": lambda case: without_signal(lambda g: tg.random_walks(g, 1000, 1000)),
    "permutation_mapping": lambda case: without_signal(tg.permutation_mapping),
    "series_to_graph": series_to_graph,
    "from_edges": from_edges,
    "from_points": from_points,
    "read_graph": read_graph,
    "lmax": lmax,
}
