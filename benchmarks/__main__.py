"""Time the public operations beside tuned PyTorch and other libraries, over a grid of cases.

After our time and peak memory, every figure is a ratio. "tuned" and "rival" are their time over
ours; "tuned, new" is the same with each side's set-up; the others are over our forward time.
"""

import argparse
import itertools
import platform
import statistics
import tempfile
from collections import defaultdict
from functools import partial

import torch

from benchmarks import measure
from benchmarks.operations import OPERATIONS, Case
from benchmarks.workloads import SYNTHETIC, workloads

LARGEST_ERROR = 3e-4
RATIOS = ["tuned", "tuned, new", "rival", "first call", "backward", "to weights", "over floor"]
CORE = ["ssl_filter", "SSLFilter", "classify", "interpolate", "analysis", "adjoint"]
FORMS = {
    "short": {"operations": CORE, "columns": [1, 16], "dtypes": ["float32"], "rivals": False},
    "all": {"operations": list(OPERATIONS), "columns": [10], "dtypes": ["float32"]},
    "grid": {
        "operations": CORE,
        "columns": [1, 2, 10, 16, 64, 256],
        "dtypes": ["float32", "float64"],
    },
}
SIZES = {
    "cpu": {"short": [3000, 100_000], "all": [20_000], "grid": [3000, 100_000, 1_000_000]},
    "cuda": {"short": [3000, 1_000_000], "all": [1_000_000], "grid": [3000, 100_000, 10_000_000]},
}


def checked_seconds(job, name, call, budget):
    results = [None]
    elapsed = measure.seconds(lambda: results.__setitem__(0, call()), budget)
    if job.error is not None and not (error := job.error(results[0])) < LARGEST_ERROR:
        raise SystemExit(f"{name} is wrong by {error:.1e}")
    return elapsed


def backward(job, graph, to_weights):
    given = job.given.clone().requires_grad_() if "signal" in job.gradients else job.given
    if to_weights:
        # New values every time, as after an optimiser's step.
        graph = graph.with_weights((graph.edge_weight * (1 + torch.rand(()))).requires_grad_())
    with torch.enable_grad():
        result = job.call(graph, given)
        result.backward(result.detach())


@torch.no_grad()
def run_job(job, case, options):
    """Return our seconds, megabytes and steps, the best rival, and the ratios."""
    seconds = partial(measure.seconds, budget=options.budget)
    ours = partial(job.call, case.graph, job.given)
    own = checked_seconds(job, "our result", ours, options.budget)
    with measure.Traffic(options.device, case.columns) as traffic:
        megabytes = measure.peak_megabytes(ours, options.device)
    ratios, others = {}, {}
    if traffic.bytes:
        ratios["over floor"] = own * measure.bandwidth(options.device) / traffic.bytes
    if job.uses_graph:
        ratios["first call"] = seconds(lambda: job.call(case.workload.graph(), job.given)) / own
    for ratio, argument in ("backward", "signal"), ("to weights", "weights"):
        if argument in job.gradients and not options.forward_only:
            ratios[ratio] = seconds(partial(backward, job, case.graph, argument == "weights")) / own
    if job.tuned is not None:
        ratios["tuned"] = checked_seconds(job, "tuned PyTorch", job.tuned(), options.budget) / own
        if job.uses_graph:
            ratios["tuned, new"] = (ratios["tuned"] + seconds(job.tuned) / own) / ratios[
                "first call"
            ]
    for name, prepare in job.rivals if options.rivals else ():
        try:
            others[name] = checked_seconds(job, name, prepare(), options.budget) / own
        except ModuleNotFoundError as error:
            print(f"  {name} is left out: {error}")
    if best := min(others, key=others.get, default=""):
        ratios["rival"] = others[best]
    return own, megabytes, traffic.steps, best, ratios


def line(name, *cells):
    print(f"{name:22}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("form", nargs="?", choices=FORMS, default="short", help="sets the defaults")
    parser.add_argument(
        "--device", choices=SIZES, default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS, metavar="NAME")
    parser.add_argument(
        "--graphs", nargs="+", default=list(SYNTHETIC)[:4], help=f"{list(SYNTHETIC)}, or data sets"
    )
    parser.add_argument("--nodes", nargs="+", type=int)
    parser.add_argument("--columns", nargs="+", type=int)
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "float64"])
    parser.add_argument("--alpha", type=float, default=99.0)
    parser.add_argument("--budget", type=float, default=0.2, help="seconds for each figure")
    parser.add_argument("--rivals", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--forward-only", action="store_true")
    known = parser.parse_args()
    parser.set_defaults(**FORMS[known.form], nodes=SIZES[known.device][known.form])
    return parser.parse_args()


def main():
    options, found = arguments(), defaultdict(lambda: defaultdict(list))
    name = torch.cuda.get_device_name() if options.device == "cuda" else platform.machine()
    speed = measure.bandwidth(options.device) / 1e9
    print(f"{name}, {torch.get_num_threads()} threads, {speed:.0f} GB/s, torch {torch.__version__}")
    line("", "ms", "MB", "steps", *RATIOS)
    for name, workload in workloads(options.graphs, options.nodes, options.device):
        for columns, dtype in itertools.product(options.columns, options.dtypes):
            print(f"{name}, {workload.num_nodes:,} nodes, {columns} columns, {dtype}")
            weights = workload.edge_weight.to(getattr(torch, dtype))
            with tempfile.TemporaryDirectory() as folder:
                case = Case(workload._replace(edge_weight=weights), columns, options.alpha, folder)
                for operation in options.operations:
                    job = OPERATIONS[operation](case)
                    own, megabytes, steps, best, ratios = run_job(job, case, options)
                    cells = (f"{ratios[key]:.2f}" if key in ratios else "" for key in RATIOS)
                    line(
                        f"  {operation}",
                        f"{own * 1e3:.2f}",
                        f"{megabytes:.0f}",
                        steps,
                        *cells,
                        best,
                    )
                    for key, ratio in ratios.items():
                        found[operation][key].append(ratio)

    for title, summarise in (
        ("Geometric mean", statistics.geometric_mean),
        ("Least", min),
        ("Most", max),
    ):
        line(title, *RATIOS)
        for operation, ratios in found.items():
            line(
                f"  {operation}",
                *(f"{summarise(ratios[k]):.2f}" if ratios[k] else "" for k in RATIOS),
            )


if __name__ == "__main__":
    main()
