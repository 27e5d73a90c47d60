"""The command that fills the gaps in a table of readings."""

from argparse import Namespace

import numpy as np
import torch

from torchgsp import sensors
from torchgsp.cli.job import Job
from torchgsp.cli.output import Result, as_names
from torchgsp.files.source import counted

# In standard deviations. The readings are float64 for their range, and need no such accuracy.
_TOL = 3e-3


def impute(options: Namespace, job: Job) -> Result:
    """Return the table as it was, without gaps, and with columns that say where those were."""
    job.require_one_process("impute")
    graph, ids = (job.graph, job.ids) if options.edges or options.features else (None, None)
    readings = job.read_readings(ids)
    table, given = readings.table, readings.given
    found = [
        sensors.impute(graph, array, denoise=options.denoise, tol=_TOL)
        for array in torch.from_numpy(readings.arrays).to(job.device)
    ]
    values = readings.cells(np.stack([each.values.numpy(force=True) for each in found]))
    is_filled = np.isnan(given) & ~np.isnan(values)
    values = np.where(np.isnan(values), given, values)
    learned = ", on a graph learned from the readings" if graph is None else ""
    job.remarks.append(f"filled {counted(np.count_nonzero(is_filled), 'cell')}{learned}")

    new = dict(zip(readings.columns, values.T, strict=True))
    kept = sorted({*table.used(), *new})
    names = {k: table.name(k) if table.names else str(k) for k in kept}
    header = list(names.values())
    columns = [new[k] if k in new else as_names(table.columns[k].to_pylist()) for k in kept]
    extras = {"filled": is_filled.astype(int)} if options.marks else {}
    if options.std:
        extras["std"] = readings.cells(np.stack([each.std.numpy(force=True) for each in found]))
    for suffix, cells in extras.items():
        header += [f"{names[k]}_{suffix}" for k in new] if len(new) > 1 else [suffix]
        columns += list(cells.T)
    return Result(header, columns)
