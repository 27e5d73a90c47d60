"""How much memory a device has, and allocations that respect it."""

import functools
import math
import os
import weakref
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

_CACHE_LINE = 64
_HUGE_PAGES_FROM = 4 << 20
_MOST_SPARE_BYTES = 512 << 20
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")

_spare: dict[int, np.ndarray] = {}


@functools.cache
def capacity(device: torch.device) -> float:
    """Return the bytes that a device has in all. What is free varies, and results must not."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type != "cpu" or not hasattr(os, "sysconf"):
        return math.inf
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(physical, int(limit)) if limit.isdigit() else physical


def require_memory(size: float, what: str, device: torch.device) -> None:
    """Raise, before the work starts, if something that takes ``size`` bytes cannot fit."""
    if size > capacity(device):
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, but {device} has {capacity(device) / 1e9:,.1f} GB"
        )


def allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return an uninitialised tensor. Large buffers on the host are kept between calls."""
    size = math.prod(shape) * dtype.itemsize
    if size >= _HUGE_PAGES_FROM:
        require_memory(size, f"a {dtype} tensor of shape {tuple(shape)}", device)
    if device.type != "cpu" or size < _HUGE_PAGES_FROM:
        return torch.empty(shape, dtype=dtype, device=device)
    memory = _take(size + _CACHE_LINE)
    start = -memory.ctypes.data % _CACHE_LINE
    # Shaped in NumPy, because autograd restricts the use of results that are views.
    element = torch.empty(0, dtype=dtype, device=device).numpy().dtype
    shaped = memory[start : start + size].view(element).reshape(shape)
    weakref.finalize(shaped, _keep, memory)
    return torch.from_numpy(shaped)


def release_spare() -> None:
    """Free the buffers that were kept for later calls."""
    _spare.clear()


def _take(size: int) -> np.ndarray:
    for key, memory in _spare.copy().items():
        if len(memory) == size and _spare.pop(key, None) is memory:
            return memory
    # Spare buffers must never raise the peak. NumPy asks Linux for huge pages, unlike torch.
    release_spare()
    return np.empty(size, np.uint8)


def _keep(memory: np.ndarray) -> None:
    if len(memory) + sum(map(len, _spare.copy().values())) <= _MOST_SPARE_BYTES:
        _spare[id(memory)] = memory
