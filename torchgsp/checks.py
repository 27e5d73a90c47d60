"""Turning arguments into tensors, with errors that name the argument and the first offender."""

import functools
import math
import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

HOST = torch.device("cpu")

if TYPE_CHECKING:
    ArrayLike = Tensor | npt.ArrayLike
else:
    # NumPy's union, written out in every signature, would fill the screen of help().
    class ArrayLike:
        """A tensor, or anything that NumPy turns into an array of numbers."""


def as_tensor(value: ArrayLike, name: str, device: torch.device | None = None) -> Tensor:
    """Return real, dense values. Arrays move to ``device``; a tensor must be there already."""
    if isinstance(value, Tensor):
        if device is not None and value.device != device:
            raise ValueError(
                f"{name} is on {value.device} but the graph is on {device}; "
                "move one of them with .to()"
            )
        tensor = value if value.layout == torch.strided else value.to_dense()
    else:
        array = np.asarray(value)
        if array.dtype.kind not in "biufc":
            raise TypeError(f"{name} must hold numbers, not {array.dtype} ({type(value).__name__})")
        # Torch takes neither negative strides, nor read-only memory, nor a foreign byte order.
        array = np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
        tensor = torch.as_tensor(array, device=device)
    if tensor.is_complex():
        raise TypeError(f"{name} must be real, not {tensor.dtype}")
    return tensor


def as_given(value: ArrayLike, name: str) -> Tensor:
    """Like :func:`as_tensor`, leaving a tensor where it is, and anything else on the host."""
    return as_tensor(value, name, None if isinstance(value, Tensor) else HOST)


def as_floats(
    value: ArrayLike,
    name: str,
    device: torch.device | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Like :func:`as_tensor`; integers and booleans become ``dtype``, or torch's default."""
    tensor = as_tensor(value, name, device)
    return tensor if tensor.is_floating_point() else tensor.to(dtype or torch.get_default_dtype())


def as_integers(value: ArrayLike, name: str, device: torch.device | None = None) -> Tensor:
    """Like :func:`as_tensor`, for indices and classes, as int64."""
    tensor = as_tensor(value, name, device)
    if tensor.numel() and (tensor.is_floating_point() or tensor.dtype == torch.bool):
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")
    return tensor.to(torch.int64)


def as_vector(tensor: Tensor, name: str, length: int, meaning: str) -> Tensor:
    """Return a tensor of shape ``(length,)`` as it is, or one of ``(length, 1)`` as a vector."""
    if tensor.shape == (length, 1):
        return tensor[:, 0]
    require_shape(tensor, name, (length,), meaning)
    return tensor


def as_mask(mask: ArrayLike, values: Tensor) -> Tensor:
    """Return booleans, one for each row of ``values`` or one for each element."""
    tensor = as_tensor(mask, "mask", values.device)
    if tensor.dtype != torch.bool:
        raise TypeError(f"mask must be boolean, not {tensor.dtype}")
    if tensor.shape == values.shape:
        return tensor
    if tensor.shape not in ((len(values),), (len(values), 1)):
        require_shape(tensor, "mask", values.shape, f"that of values, or ({len(values)},)")
    return tensor.reshape(-1)


def as_parameter(value: ArrayLike, name: str, device: torch.device) -> Tensor:
    """Return a float64 tensor that combines with tensors on ``device``, keeping its gradient."""
    tensor = as_given(value, name).double()
    # A single number may stay on the host, where reading it costs no synchronisation.
    return tensor if tensor.ndim == 0 and tensor.is_cpu else tensor.to(device)


def as_number(value: ArrayLike, name: str, device: torch.device) -> Tensor:
    """Like :func:`as_parameter`, for one finite number."""
    tensor = as_parameter(value, name, device)
    if tensor.numel() != 1:
        raise ValueError(f"{name} must be one number, not of shape {tuple(tensor.shape)}")
    require_between(tensor, name)
    return tensor.reshape(())


def fits(values: Tensor, dtype: torch.dtype) -> bool:
    """Tell whether non-negative values would neither overflow nor underflow in ``dtype``."""
    rounded = values.to(dtype)
    return not (rounded.isinf() | ((rounded < torch.finfo(dtype).tiny) & (values > 0))).any()


def require_count(value: object, name: str, least: int) -> int:
    """Return a whole number of at least ``least``."""
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def require_fraction(value: float, name: str) -> float:
    """Return a tolerance strictly between 0 and 1."""
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value!r}")
    return float(value)


def require_choice(value: str, name: str, choices: Iterable[str]) -> str:
    """Return one of ``choices``."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def require_positive(tensor: Tensor, name: str) -> None:
    """Raise unless every value is finite and above zero."""
    require_between(tensor, name, math.ulp(0), rule="it must be positive and finite")


def require_shape(tensor: Tensor, name: str, shape: tuple[int, ...], meaning: str) -> None:
    """Raise unless ``tensor`` has ``shape``."""
    if tuple(tensor.shape) != tuple(shape):
        raise ValueError(
            f"{name} must have shape {tuple(shape)}, {meaning}, not {tuple(tensor.shape)}"
        )


def require_broadcast(tensor: Tensor, name: str, shape: tuple[int, ...], meaning: str) -> None:
    """Raise unless ``tensor`` can be expanded to ``shape``."""
    sizes = zip(reversed(tensor.shape), reversed(shape), strict=False)
    if tensor.ndim > len(shape) or any(given not in (1, needed) for given, needed in sizes):
        raise ValueError(
            f"{name} must be one number or broadcast to {meaning}, {tuple(shape)}, "
            f"but has shape {tuple(tensor.shape)}"
        )


def require_not_negative(tensor: Tensor, name: str) -> None:
    """Raise unless every value is finite and at least zero."""
    require_between(tensor, name, 0, rule="it must be finite and not negative")


def as_per_column(value: ArrayLike, name: str, signal: Tensor) -> Tensor:
    """Like :func:`as_parameter`, for one number, or one for each of a signal's columns."""
    tensor = as_parameter(value, name, signal.device)
    if tensor.numel() == 1:
        return tensor.reshape(())
    require_broadcast(tensor, name, signal.shape[1:], "the signal's columns")
    return tensor.expand(signal.shape[1:]).flatten()


def require_between(
    tensor: Tensor,
    name: str,
    low: float = -math.inf,
    high: float = math.inf,
    rule: str = "it must be finite",
    positions: Tensor | None = None,
) -> float:
    """Return the largest value, and raise unless all are finite and in ``[low, high]``.

    ``rule`` says so to the user. For the values of a sparse matrix, ``positions`` holds their
    ``(2, M)`` indices.
    """
    if tensor.numel() == 0:
        return -math.inf
    tensor = tensor.detach()
    extremes = [tensor.item()] if tensor.numel() == 1 else torch.stack(tensor.aminmax()).tolist()
    if all(math.isfinite(value) and low <= value <= high for value in extremes):
        return float(extremes[-1])
    exact = tensor.double()
    offends = ~(exact.isfinite() & (exact >= low) & (exact <= high))
    first = int(offends.flatten().to(torch.uint8).argmax())
    index = np.unravel_index(first, tensor.shape) if positions is None else positions[:, first]
    found = tensor.flatten()[first].item()
    shown = f"{found:g}" if isinstance(found, float) else found
    raise ValueError(f"{name}{[int(k) for k in index] or ''} is {shown}, but {rule}")


def any_doubt(flags: Iterable[Tensor | bool], signals: Iterable[Tensor]) -> bool:
    """Tell whether a flag is set or a signal may not be finite, by one read from their device.

    A sum that overflows is a false alarm.
    """
    flags = list(flags)
    if any(flag is True for flag in flags):
        return True
    on_device = [flag for flag in flags if isinstance(flag, Tensor)]
    sums = [x.detach().sum(dtype=torch.promote_types(x.dtype, torch.float32)) for x in signals]
    if not sums:
        return bool(on_device) and bool(functools.reduce(torch.logical_or, on_device))
    total = functools.reduce(torch.add, sums)
    for flag in on_device:
        total.masked_fill_(flag, math.nan)
    return not math.isfinite(total)


def require_nodes(indices: Tensor, name: str, num_nodes: int) -> None:
    """Raise unless these are nodes of a graph of that size."""
    rule = f"node indices must be at least 0 and below num_nodes = {num_nodes}"
    require_between(indices, name, 0, num_nodes - 1, rule)


def require_weights(weights: Tensor, name: str, positions: Tensor | None = None) -> None:
    """Raise unless these can be the weights of edges."""
    rule = "weights must be finite and not negative"
    require_between(weights, name, 0, math.inf, rule, positions)
