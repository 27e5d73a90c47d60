"""Time, peak memory, and the least time that memory bandwidth allows."""

import ctypes
import functools
import gc
import math
import platform
import re
import statistics
import time
from pathlib import Path
from unittest import mock

import torch

from torchgsp.engine import engine_type, memory


def once(function):
    synchronize = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    synchronize()
    start = time.perf_counter()
    function()
    synchronize()
    return time.perf_counter() - start


def seconds(function, budget=0.4):
    """The median time after a call to warm up, unless that call took over 8 s."""
    first = once(function)
    if first > 8:
        return first
    times = [once(function)]
    while len(times) < 200 and sum(times) < budget * (1 if len(times) > 2 else 3):
        times.append(once(function))
    return statistics.median(times)


def peak_megabytes(function, device):
    """How far one call raises memory: torch's on CUDA, the whole process's on Linux with glibc."""
    gc.collect()
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    if platform.libc_ver()[0] != "glibc":
        function()
        return math.nan

    def kilobytes(field):
        return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    memory.release_spare()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = kilobytes("VmRSS")
    function()
    return (kilobytes("VmHWM") - before) * 1024 / 1e6


def relative_error(result, exact):
    return float((torch.as_tensor(result).to(exact).view_as(exact) - exact).norm() / exact.norm())


@functools.cache
def bandwidth(device):
    """Bytes read and written in a second, by a large copy."""
    source, target = torch.ones(2, 1 << 27, device=device)
    return 2 * source.nbytes / seconds(lambda: target.copy_(source))


class Traffic:
    """Counts the steps within a block, and their bytes: the matrix, two signals in and one out."""

    def __init__(self, device, columns):
        self.steps = self.bytes = 0
        owner = engine_type(torch.empty(0, device=device).device)
        recur, conjugate_gradient = owner.recur, owner.conjugate_gradient

        def count(engine, operator, block, steps):
            signal = engine.num_nodes * min(columns, block.size(1)) * block.itemsize
            indices = 4 * len(operator.entries)
            self.steps += steps
            self.bytes += steps * (3 * signal + operator.entries.nbytes + indices)

        def counted_recur(engine, operator, terms, scalars, *rest):
            count(engine, operator, terms[0], int(scalars[:, 0].count_nonzero()))
            recur(engine, operator, terms, scalars, *rest)

        def counted_cg(engine, operator, blocks, dots, targets):
            conjugate_gradient(engine, operator, blocks, dots, targets)
            count(engine, operator, blocks[0], int((dots[:-1, 0] > targets).any(1).sum()))

        self._patch = mock.patch.multiple(owner, recur=counted_recur, conjugate_gradient=counted_cg)

    def __enter__(self):
        self._patch.start()
        return self

    def __exit__(self, *_):
        self._patch.stop()
