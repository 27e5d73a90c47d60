"""The commands that label nodes, and choose the nodes to label."""

from argparse import Namespace
from typing import Any

import numpy as np
import torch

from torchgsp import learning
from torchgsp.cli.job import Job
from torchgsp.cli.output import Result, as_names
from torchgsp.files.source import Empty, counted

_SUSPECT = 0.5


def classify(options: Namespace, job: Job) -> Result:
    """Return every node's class, and how far that can be trusted."""
    settings = _fixed_settings(options, job)
    known, classes = job.read_labels()
    features = None
    if options.edges and options.features:
        if settings is not None:
            raise ValueError("beside EDGES, --features serves to tune the weights, so needs --tune")
        features = job.read_features(job.ids).rows
        features = features if isinstance(features, np.ndarray) else features.toarray()

    found: learning.Prediction
    suspicion = np.full(len(known), np.nan)
    if settings is None:
        found = learning.label_nodes(job.graph, known, features=features)
        suspicion = found.suspicion.double().numpy(force=True)
        suspects = counted(np.count_nonzero(suspicion > _SUSPECT), "suspect label")
        job.remarks += [f"{found.summary()}; {suspects}", f"settings: {_describe(found.settings)}"]
    else:
        found = learning.classify(job.graph, job.own(known), **settings)
        job.remarks.append(
            "without tuning, confidence is a share of the scores, and no probability"
        )

    labels, confidence = job.whole(found.labels), job.whole(found.probabilities.amax(1).double())
    if not job.writes:
        return Result([], [])
    # A labelled node's neighbours may outvote it, but the user's word stands.
    is_given = known >= 0
    labels = np.where(is_given, known, labels)
    columns = {
        "node": as_names(job.ids),
        "label": as_names([*classes, None])[labels],
        "confidence": np.select([labels < 0, is_given], [np.nan, 1.0], confidence.round(4)),
        "given": is_given.astype(int),
        "suspect": (suspicion > _SUSPECT).astype(int),
        "suspicion": suspicion.round(4),
    }
    return Result(list(columns), list(columns.values()))


def _fixed_settings(options: Namespace, job: Job) -> dict[str, Any] | None:
    """Return the parameters that the user chose, or ``None`` to tune them."""
    given = {name: getattr(options, name) for name in ("alpha", "sigma", "method")}
    settings = {name: value for name, value in given.items() if value is not None}
    if options.tune:
        job.require_one_process("--tune")
        if settings:
            raise ValueError(f"--tune chooses --{next(iter(settings))} itself; give one of the two")
    return settings if settings or options.tune is False or job.is_shared else None


def _describe(settings: dict[str, Any]) -> str:
    def describe(value: object) -> str:
        if isinstance(value, torch.Tensor) and value.ndim:
            return "learned"
        return f"{float(value):.3g}" if isinstance(value, float | torch.Tensor) else str(value)

    given = (f"{name}={describe(value)}" for name, value in settings.items() if value is not None)
    return ", ".join(given) or "the defaults"


def suggest(options: Namespace, job: Job) -> Result:
    """Return the nodes to label next, as a table of labels that is yet to be filled in."""
    job.require_one_process("suggest")
    labels = np.full(len(job.ids), -1)
    if options.table or options.use:
        try:
            labels = job.read_labels().labels
        except Empty as error:
            job.report.append(f"no label from {error}")
    generator = torch.Generator().manual_seed(options.seed)
    nodes = learning.suggest_labels(job.graph, labels, options.count, generator).numpy(force=True)
    return Result(["node", "label"], [as_names(job.ids)[nodes], np.full(len(nodes), None)])
