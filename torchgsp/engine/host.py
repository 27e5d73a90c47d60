"""Sequential algorithms on the host, written once as plain loops over vectors."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchgsp.engine.reference import ReferenceEngine
from torchgsp.engine.selection import engine_type

Vector = Any
"""A contiguous NumPy vector. Compiled code sees a bare pointer, which can only be indexed."""


def run_on_host(kernel: Callable[..., None], *arguments: int | np.ndarray) -> None:
    """Run a function of integers and vectors: compiled by Numba or, without it, as it is."""
    if engine_type(torch.device("cpu")) is ReferenceEngine:
        kernel(*arguments)
        return
    from torchgsp.engine.cpu.launch import launch

    given = (torch.from_numpy(a).view(-1) if isinstance(a, np.ndarray) else a for a in arguments)
    launch(_compiled(kernel), 1, torch.float64, *given)


@functools.cache
def _compiled(kernel: Callable[..., None]) -> Any:
    from torchgsp.engine.cpu.launch import compiled

    return compiled(kernel)
