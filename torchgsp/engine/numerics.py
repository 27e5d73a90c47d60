"""Small guards against NaN gradients, lost precision and tracing."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from torchgsp.engine.callbacks import call_with_responses
from torchgsp.engine.transforms import (
    call_peeled,
    is_transformed,
    may_have_tangents,
    needs_peeling,
    untraced,
)

P = ParamSpec("P")
T = TypeVar("T")


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Half precision is computed in float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def root(x: Tensor) -> Tensor:
    """Return the square root of ``x ≥ 0``, taking its derivative at zero as zero."""
    if not x.requires_grad:
        return x.sqrt()
    return torch.where(x > 0, torch.where(x > 0, x, 1.0).sqrt(), 0.0)


def without_autocast(function: Callable[P, T]) -> Callable[P, T]:
    """Keep a function's dense products in the precision of their operands."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with contextlib.ExitStack() as stack:
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(device, enabled=False))
            return function(*args, **kwargs)

    return wrapped


def exact_product(left: Tensor, right: Tensor) -> Tensor:
    """Return ``left @ right`` in full precision, whatever TF32 and autocast are set to."""
    backend = torch.backends.mkldnn if left.is_cpu else torch.backends.cuda
    is_rounded = backend.matmul.fp32_precision not in ("none", "ieee")
    if is_rounded or torch.is_autocast_enabled(left.device.type):
        return (left.double() @ right.double()).to(left.dtype)
    return left @ right


def differs(first: Tensor, second: Tensor) -> Tensor | bool:
    """Tell whether any values differ, without waiting for a device."""
    if first.shape != second.shape or (first.dtype, first.device) != (second.dtype, second.device):
        return True
    return not first.equal(second) if first.is_cpu else (first != second).any()


def opaque(
    function: Callable[P, T], signals: Collection[str] = (), response: str | None = None
) -> Callable[P, T]:
    """Run a function that branches on values as it is, under ``torch.compile`` and ``torch.func``.

    Args:
        function: It is given plain tensors only.
        signals: The parameters, ``(N, ...)`` like every result, whose columns it treats apart.
        response: The parameter that holds the user's functions of the eigenvalues.
    """

    def run(*args: P.args, **kwargs: P.kwargs) -> Any:
        if response is not None and (is_transformed() or may_have_tangents()):
            bound = inspect.signature(function).bind(*args, **kwargs)
            return call_with_responses(function, bound, signals, response)
        if not needs_peeling((args, kwargs)):
            return function(*args, **kwargs)
        named = inspect.signature(function).bind(*args, **kwargs).arguments
        return call_peeled(function, args, kwargs, [named.get(name) for name in signals])

    return untraced(functools.wraps(function)(run))
