"""Each command: from its options to a table."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable

import numpy as np
import torch

from torchgsp import learning, series
from torchgsp.cli import demo, imputation, labelling
from torchgsp.cli.job import Job
from torchgsp.cli.output import Result, as_names, replacing, write
from torchgsp.files.source import listing
from torchgsp.monitor import progress
from torchgsp.spectral import Wavelets


def run(options: Namespace) -> list[str]:
    """Carry out the command that was parsed, and return the lines to tell the user."""
    device = _device(options.device)
    if options.command == "demo":
        demo.main(device)
        return []
    job = Job(options, device)
    inputs = list(filter(None, [options.edges, options.table, options.features]))
    shows_bar = sys.stderr is not None and (
        sys.stderr.isatty() if options.progress is None else options.progress
    )
    # The output is opened first, so that a wrong path is found before the work.
    output = replacing(options.output if job.writes else os.devnull, inputs)
    with output as stream, progress(shows_bar and job.writes), torch.no_grad():
        if options.edges or options.features:
            job.read_graph()
        result = _COMMANDS[options.command](options, job)
        if job.writes:
            write(stream, result, options.output)
    return [f"read {'; '.join(job.report)}", *job.remarks] if job.writes else []


def _device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.empty(0, device=name)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:120]
        raise ValueError(f"the device {name!r} cannot be used: {cause}") from error
    return torch.device(name)


def _regress(options: Namespace, job: Job) -> Result:
    graph, ids = job.graph, job.ids
    values, names = job.read_values()
    if (is_empty := np.isnan(values).all(0)).any():
        raise ValueError(
            f"{job.table_path}: the column {names[is_empty.argmax()]!r} has no "
            "value to learn from; choose the others with --use"
        )
    method = learning.interpolate if options.harmonic else learning.regress
    own = job.own(values)
    filled = job.whole(method(graph, own, ~np.isnan(own)))
    return Result(["node", *names], [as_names(ids), *filled.T])


def _wavelets(options: Namespace, job: Job) -> Result:
    graph, ids = job.graph, job.ids
    wavelets = Wavelets(graph, options.scales, options.kernel, options.laplacian, options.order)
    values, names = job.read_values()
    if len(missing := np.flatnonzero(np.isnan(values).any(1))):
        raise ValueError(
            f"{job.table_path}: no value for node "
            f"{listing([ids[k] for k in missing.tolist()])}; "
            "the transform needs one on every node, which regress can supply"
        )
    coefficients = job.whole(wavelets.analysis(job.own(values)).flatten(1))
    bands = ["scaling", *(f"wavelet_{j + 1}" for j in range(wavelets.n_scales))]
    if len(names) > 1:
        bands = [f"{name}_{band}" for name in names for band in bands]
    return Result(["node", *bands], [as_names(ids), *coefficients.T])


def _series(options: Namespace, job: Job) -> Result:
    graph, ids = job.graph, job.ids
    generator = torch.Generator().manual_seed(options.seed)
    walks = series.random_walks(graph, options.length, options.walks, generator).numpy(force=True)
    amplitudes = series.node_amplitudes(graph, options.alpha).numpy(force=True)
    (walk, step), nodes = np.indices(walks.shape).reshape(2, -1), walks.ravel()
    names = ["walk", "step", "node", "amplitude"]
    return Result(names, [walk, step, as_names(ids)[nodes], amplitudes[nodes]])


_COMMANDS: dict[str, Callable[[Namespace, Job], Result]] = {
    "classify": labelling.classify,
    "suggest": labelling.suggest,
    "regress": _regress,
    "impute": imputation.impute,
    "wavelets": _wavelets,
    "series": _series,
}
