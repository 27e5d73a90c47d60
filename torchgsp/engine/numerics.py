"""Small guards against NaN gradients, lost precision and tracing."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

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


def is_transformed() -> bool:
    """Tell whether this call is inside ``torch.func.grad``, ``vmap`` or their relatives."""
    return torch._C._are_functorch_transforms_active()


def opaque(function: Callable[P, T]) -> Callable[P, T]:
    """Have ``torch.compile`` call a function as it is: solvers branch on the values they find."""
    untraced: Callable[P, T] = torch._disable_dynamo(function)  # type: ignore[attr-defined]

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        # Disabling the compiler imports it, which takes seconds.
        return (untraced if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    return wrapped
