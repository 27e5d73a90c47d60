"""Timing, peak memory, and the table that they are printed in."""

import argparse
import ctypes
import gc
import math
import platform
import re
import statistics
import time
from collections import defaultdict
from pathlib import Path

import torch

from benchmarks.workloads import SYNTHETIC, workloads

LARGEST_ERROR = 3e-4


def parser(description, columns):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments.add_argument("--graphs", nargs="+", default=list(SYNTHETIC), help="or data sets")
    arguments.add_argument("--nodes", nargs="+", type=int, default=[200_000])
    arguments.add_argument("--columns", nargs="+", type=int, default=columns)
    arguments.add_argument("--no-rivals", action="store_true", help="only tuned PyTorch")
    return arguments


def run(options, run_case):
    """Call ``run_case(workload, columns, options, report)`` on the whole grid."""
    name = torch.cuda.get_device_name() if options.device == "cuda" else platform.machine()
    print(f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    report = Report()
    for name, workload in workloads(options.graphs, options.nodes, options.device):
        for columns in options.columns:
            print(f"{name}, {workload.num_nodes:,} nodes, {columns} columns")
            run_case(workload, columns, options, report)
    report.summary()


def once(function):
    synchronize = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    synchronize()
    start = time.perf_counter()
    function()
    synchronize()
    return time.perf_counter() - start


def seconds(function, budget=0.6):
    """The median time after a call to warm up, unless that call took over 5 s."""
    first = once(function)
    if first > 5:
        return first
    times = [once(function)]
    while len(times) < 200 and sum(times) < budget * (1 if len(times) > 2 else 4):
        times.append(once(function))
    return statistics.median(times)


def peak_megabytes(function, device):
    """How far one call raises memory: torch's on CUDA, the whole process's on Linux with glibc."""
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    if platform.libc_ver()[0] != "glibc":
        return math.nan

    def kilobytes(field):
        return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = kilobytes("VmRSS")
    function()
    return (kilobytes("VmHWM") - before) * 1024 / 1e6


def relative_error(result, exact):
    return float((torch.as_tensor(result).to(exact).view_as(exact) - exact).norm() / exact.norm())


class Report:
    """Prints a line for each measurement, and at the end the geometric mean of each ratio."""

    def __init__(self):
        self._ratios = defaultdict(list)

    def line(self, name, elapsed, ours, megabytes=None, error=None):
        self._ratios[name].append(elapsed / ours)
        memory = "" if megabytes is None else f"{megabytes:8.0f} MB"
        agreement = "" if error is None else f"   error {error:.0e}"
        print(f"  {name:40}{elapsed * 1e3:10.2f} ms{elapsed / ours:8.2f}x{memory}{agreement}")

    def compare(self, name, function, ours, exact, device):
        """Time a method that must agree with the float64 result, and return its time."""
        results = []
        megabytes = peak_megabytes(lambda: results.append(function()), device)
        error = relative_error(results.pop(), exact)
        if not error < LARGEST_ERROR:
            raise SystemExit(f"{name} disagrees with the float64 result by {error:.1e}")
        elapsed = seconds(function)
        self.line(name, elapsed, ours or elapsed, megabytes, error)
        return elapsed

    def summary(self):
        print("\nOver our time: geometric mean (least to most)")
        for name, ratios in self._ratios.items():
            mean = statistics.geometric_mean(ratios)
            print(f"  {name:40}{mean:8.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")
