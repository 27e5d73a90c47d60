"""Each command: from its options to a table."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch

from torchgsp import files, learning, series
from torchgsp.cli import demo
from torchgsp.cli.job import Job
from torchgsp.cli.output import Result, as_text, replacing, write
from torchgsp.files.source import listing
from torchgsp.monitor import progress
from torchgsp.spectral import Wavelets

_Ids = Sequence[Hashable]


def run(options: Namespace) -> None:
    """Carry out the command that was parsed."""
    device = _device(options.device)
    if options.command == "demo":
        demo.main(device)
        return
    job = Job(options, device)
    inputs = [options.edges, *([options.table] if "table" in options else [])]
    shows_bar = sys.stderr.isatty() if options.progress is None else options.progress
    # The output is opened first, so that a wrong path is found before the work.
    output = replacing(options.output if job.writes else os.devnull, inputs)
    with output as stream, progress(shows_bar and job.writes), torch.no_grad():
        job.read_graph()
        result = _COMMANDS[options.command](options, job)
        if job.writes:
            write(stream, result)


def _device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.empty(0, device=name)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:120]
        raise ValueError(f"the device {name!r} cannot be used: {cause}") from error
    return torch.device(name)


def _classify(options: Namespace, job: Job) -> Result:
    graph, ids = job.graph, job.ids
    given = {name: getattr(options, name) for name in ("alpha", "sigma", "method")}
    parameters = {name: value for name, value in given.items() if value is not None}
    if options.tune and parameters:
        raise ValueError(f"--tune chooses --{next(iter(parameters))} itself; give one of the two")
    labels, classes = files.read_labels(
        options.table, ids, columns=options.use, skip_unknown=options.skip_unknown
    )
    labels = job.own(labels)
    if options.tune:
        parameters = learning.tune(graph, labels)
    prediction = learning.classify(graph, labels, **parameters)
    columns = job.whole(prediction.labels)
    confidence = job.whole(prediction.probabilities.amax(1).double()).round(4).astype(object)
    confidence[columns < 0] = ""
    names = as_text([*classes, ""])[columns]
    return Result(["node", "label", "confidence"], [as_text(ids), names, confidence])


def _values(options: Namespace, ids: _Ids) -> tuple[np.ndarray, list[str]]:
    return files.read_values(
        options.table, ids, columns=options.use, skip_unknown=options.skip_unknown,
        decimal=options.decimal,
    )  # fmt: skip


def _regress(options: Namespace, job: Job) -> Result:
    graph, ids = job.graph, job.ids
    values, names = _values(options, ids)
    if (is_empty := np.isnan(values).all(0)).any():
        raise ValueError(f"{options.table}: the column {names[is_empty.argmax()]!r} has no value")
    method = learning.interpolate if options.harmonic else learning.regress
    own = job.own(values)
    filled = job.whole(method(graph, own, ~np.isnan(own)))
    return Result(["node", *names], [as_text(ids), *filled.T])


def _wavelets(options: Namespace, job: Job) -> Result:
    graph, ids = job.graph, job.ids
    wavelets = Wavelets(graph, options.scales, options.kernel, options.laplacian, options.order)
    values, names = _values(options, ids)
    if len(missing := np.flatnonzero(np.isnan(values).any(1))):
        raise ValueError(
            f"{options.table}: no value for node {listing([ids[k] for k in missing.tolist()])}; "
            "the transform needs one on every node, which regress can supply"
        )
    coefficients = job.whole(wavelets.analysis(job.own(values)).flatten(1))
    bands = ["scaling", *(f"wavelet_{j + 1}" for j in range(wavelets.n_scales))]
    if len(names) > 1:
        bands = [f"{name}_{band}" for name in names for band in bands]
    return Result(["node", *bands], [as_text(ids), *coefficients.T])


def _series(options: Namespace, job: Job) -> Result:
    graph, ids = job.graph, job.ids
    generator = torch.Generator().manual_seed(options.seed)
    walks = series.random_walks(graph, options.length, options.walks, generator).numpy(force=True)
    amplitudes = series.node_amplitudes(graph, options.alpha).numpy(force=True)
    (walk, step), nodes = np.indices(walks.shape).reshape(2, -1), walks.ravel()
    names = ["walk", "step", "node", "amplitude"]
    return Result(names, [walk, step, as_text(ids)[nodes], amplitudes[nodes]])


_COMMANDS: dict[str, Callable[[Namespace, Job], Result]] = {
    "classify": _classify,
    "regress": _regress,
    "wavelets": _wavelets,
    "series": _series,
}
