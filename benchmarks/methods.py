"""Time a solve's two alternatives to plain conjugate gradient, each with and without.

Every ratio is the time of plain conjugate gradient over that of the default.
"""

import argparse
from functools import partial
from unittest import mock

import torch

import torchgsp as tg
from benchmarks.measure import seconds
from benchmarks.workloads import load
from torchgsp.linalg import linear_solve

PLAIN = {"CHEBYSHEV_CONDITION": 0, "MULTILEVEL_ITERATIONS": 10**9}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--graphs", nargs="+", default=["neighbours", "mesh"])
    parser.add_argument("--nodes", type=int, default=200_000)
    parser.add_argument("--columns", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--only", default="", help="a part of the titles to run")
    options = parser.parse_args()
    for name in options.graphs:
        torch.manual_seed(0)
        graph = load(name, options.nodes, options.device).graph()
        rank = torch.randperm(graph.num_nodes, device=options.device)
        for columns in options.columns:
            x = torch.randn(graph.num_nodes, columns, device=options.device)
            calls = {
                "ssl_filter, alpha 99": partial(tg.ssl_filter, graph, x, 99.0),
                "interpolate, 1% known": partial(tg.interpolate, graph, x, rank % 100 == 0),
                "interpolate, 5 known": partial(tg.interpolate, graph, x, rank < 5),
            }
            for title, call in calls.items():
                if options.only not in title:
                    continue
                own = seconds(call, 0)
                with mock.patch.multiple(linear_solve, **PLAIN):
                    ratio = seconds(call, 0) / own
                print(f"{name:12}{columns:4}  {title:24}{own:8.3f} s{ratio:7.2f}", flush=True)


if __name__ == "__main__":
    main()
