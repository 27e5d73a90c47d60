"""Compiling a kernel, and running it on the OpenMP threads that torch already has.

Numba's own thread pools would compete with torch's, ignore ``torch.set_num_threads``, and either
die after a fork or refuse calls from two threads. So a kernel is compiled as the body of an OpenMP
region: every thread runs it, takes its share of the work, and waits at barriers.
"""

import ctypes
import functools
import hashlib
import importlib
import inspect
import os
import struct
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numba
import torch
from numba import types
from numba.extending import register_jitable

from torchgsp.engine.cpu import lanes

compiled = register_jitable(error_model="numpy", _nrt=False)
"""Marks a kernel, or a function that kernels call."""

_OPENMP = ctypes.CDLL(torch._C.__file__)
_HAS_OPENMP = hasattr(_OPENMP, "GOMP_parallel")
_FIRST_PROCESS = os.getpid()


def _from_openmp(name: str, alone: int) -> Any:
    """Return a function of OpenMP for kernels, or without OpenMP, its answer for one thread."""
    if not _HAS_OPENMP:
        return numba.njit(lambda: alone)
    llvmlite.binding.add_symbol(name, ctypes.cast(getattr(_OPENMP, name), ctypes.c_void_p).value)
    return types.ExternalFunction(name, types.int32())


barrier = _from_openmp("GOMP_barrier", 0)
thread_number = _from_openmp("omp_get_thread_num", 0)
thread_count = _from_openmp("omp_get_num_threads", 1)


@compiled
def share(count: int) -> tuple[int, int]:
    """Return the start and the stop of this thread's part of that many items."""
    own, threads = thread_number(), thread_count()
    return count * own // threads, count * (own + 1) // threads


def launch(kernel: Callable[..., None], threads: int, dtype: torch.dtype, *arguments: Any) -> None:
    """Run a kernel on up to that many threads, with lanes of ``dtype``.

    The arguments are integers, contiguous tensors, and named tuples of those. A vector arrives as
    a pointer, and a tensor with more axes as a block, whose width is its last axis.
    """
    words: list[int] = []
    body = _compile(kernel, dtype, _flatten(arguments, words))
    packed = struct.pack(f"{len(words)}q", *words)
    if not _HAS_OPENMP:
        body(packed)
        return
    # A forked process inherits OpenMP's record of its threads, but not the threads.
    threads = min(threads, torch.get_num_threads()) if os.getpid() == _FIRST_PROCESS else 1
    _OPENMP.GOMP_parallel(body, packed, max(1, threads), 0)


def _flatten(values: tuple[Any, ...], words: list[int]) -> tuple[Any, ...]:
    """Append each value's machine word, and return what decides the values' types."""
    kinds: list[Any] = [type(values)]
    for value in values:
        if isinstance(value, int):
            words.append(value)
            kinds.append(None)
        elif isinstance(value, tuple):
            kinds.append(_flatten(value, words))
        else:
            words.append(value.data_ptr())
            kinds.append((value.dtype, value.ndim > 1 and value.size(-1)))
    return tuple(kinds)


def _numba_type(dtype: torch.dtype) -> Any:
    return getattr(types, str(dtype).removeprefix("torch.").replace("bool", "uint8"))


@functools.cache
def _source_digest(module: str) -> bytes:
    names = module, lanes.__name__, __name__, *(f"{__package__}.{m}kernels" for m in ("", "graph_"))
    sources = (inspect.getsource(importlib.import_module(name)) for name in names)
    return hashlib.sha256("".join(sources).encode()).digest()


@functools.cache
def _compile(kernel: Callable[..., None], dtype: torch.dtype, kinds: tuple[Any, ...]) -> Any:
    def argument_type(kind: Any) -> Any:
        if kind is None:
            return types.int64
        if isinstance(kind[0], type):
            return types.BaseTuple.from_types(list(map(argument_type, kind[1:])), kind[0])
        stored, width = _numba_type(kind[0]), kind[1]
        in_registers = lanes.Lanes(_numba_type(dtype), width)
        return lanes.Block(stored, in_registers) if width else types.CPointer(stored)

    def body(arguments: Any) -> None:
        kernel(*arguments[0])

    # Numba names its cache after the function, and would notice a change in this file only. A
    # file for each variant also keeps processes that compile at once from mixing theirs up.
    variant = _source_digest(kernel.__module__) + repr((dtype, kinds, _HAS_OPENMP)).encode()
    body.__qualname__ = f"{kernel.__name__}_{hashlib.sha256(variant).hexdigest()[:16]}"
    define = functools.partial(numba.cfunc, types.void(types.CPointer(argument_type(kinds))))
    try:
        function = define(cache=True)(body)
    except (RuntimeError, OSError):  # No folder can be written to.
        function = define()(body)
    return ctypes.cast(function.ctypes, ctypes.CFUNCTYPE(None, ctypes.c_char_p))
