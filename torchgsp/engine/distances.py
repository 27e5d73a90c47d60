"""The steps of a neighbour search that lie around its matrix products.

All but the last are a few lines of torch for any device, and a kernel that is faster on the CPU.
Points are contiguous float32 or float64 rows without gradients, and indices are int64.
"""

import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torchgsp.engine import selection
from torchgsp.engine.indexing import gather
from torchgsp.engine.reference import ReferenceEngine

_CPU = torch.device("cpu")
_BLOCK_ELEMENTS = 1 << 23
_ELEMENTS_A_THREAD = 1 << 14


@functools.cache
def _kernels() -> tuple[ModuleType, Callable[..., None]]:
    from torchgsp.engine.cpu import point_kernels
    from torchgsp.engine.cpu.launch import launch

    return point_kernels, launch


def has_kernels(tensor: Tensor) -> bool:
    """Tell whether the CPU's kernels serve this tensor."""
    return tensor.is_cpu and selection.engine_type(_CPU) is not ReferenceEngine


def _launch(name: str, elements: int, *arguments: Any) -> bool:
    """Run a CPU kernel and return true, if the device of these tensors has one."""
    if not has_kernels(arguments[-1]):
        return False
    kernels, launch = _kernels()
    flat = (value if type(value) is int else value.ravel() for value in arguments)
    launch(getattr(kernels, name), elements // _ELEMENTS_A_THREAD, torch.float32, *flat)
    return True


def pair_squares(
    left: Tensor, first: Tensor, right: Tensor, second: Tensor, dtype: torch.dtype = torch.float64
) -> Tensor:
    """Return ``‖left[first] - right[second]‖²`` from the differences, in at least ``dtype``."""
    count, width = len(first), left.shape[1]
    dtype = torch.promote_types(dtype, torch.promote_types(left.dtype, right.dtype))
    squares = left.new_zeros(count, dtype=dtype)
    if not _launch(
        "pair_squares", count * width, count, width, left, first, right, second, squares
    ):
        step = max(1, _BLOCK_ELEMENTS // width)
        for a, b, out in zip(
            first.split(step), second.split(step), squares.split(step), strict=True
        ):
            torch.sum(gather(left, a).to(dtype).sub_(gather(right, b)).square_(), 1, out=out)
    return squares


def offsets(points: Tensor, rows: Tensor, origin: Tensor) -> Tensor:
    """Return the float32 rows ``[x, ‖x‖², 1]`` for ``x = points[rows] - origin``."""
    count, width = len(rows), points.shape[1]
    out = points.new_empty((count, width + 2), dtype=torch.float32)
    if not _launch("offsets", count * width, count, width, points, rows, origin, out):
        out[:, :width] = gather(points, rows) - origin
        out[:, width], out[:, width + 1] = out[:, :width].square().sum(1), 1
    return out


class Shortlists:
    """For each row, the ``length`` smallest values offered that are below its float32 limit.

    Attributes:
        values: ``(rows, length)``, in no order. An empty place holds the limit.
        items: What each value was offered for, or -1 in an empty place.
    """

    def __init__(self, limits: Tensor, length: int) -> None:
        self.values = limits[:, None].repeat(1, length)
        self.items = torch.full_like(self.values, -1, dtype=torch.int64)

    def offer(self, rows: Tensor, columns: Tensor, block: Tensor, both_ways: bool = False) -> None:
        """Offer ``block[i, j]`` to list ``rows[i]`` for the item ``columns[j]``.

        With ``both_ways``, it also goes to list ``columns[j]`` for the item ``rows[i]``.
        """
        lists = self.values.shape[1], self.values, self.items
        arguments = block.numel(), len(rows), rows, len(columns), columns, block, *lists
        if not _launch("offer_to_rows", *arguments):
            self._merge(rows, columns, block)
        if both_ways and not _launch("offer_to_columns", *arguments, self.values[columns, 0]):
            self._merge(columns, rows, block.T)

    def _merge(self, rows: Tensor, columns: Tensor, block: Tensor) -> None:
        old, length = self.values[rows], self.values.shape[1]
        values, places = torch.cat([old, block], 1).topk(length, largest=False, sorted=False)
        kept = self.items[rows].gather(1, places.clamp(max=length - 1))
        new = torch.where(values.isinf(), -1, columns[(places - length).clamp(min=0)])
        self.values[rows], self.items[rows] = values, torch.where(places < length, kept, new)


def descents(points: Tensor, items: Tensor, squares: Tensor) -> Iterator[Tensor]:
    """From full lists of neighbours, nearest first, yield ever better ones in no order.

    In each round, every point tries the neighbours of its neighbours, in both directions. This
    needs :func:`has_kernels`: on other devices, larger products are the cheaper way.
    """
    (size, width), length, lanes = points.shape, items.shape[1], _kernels()[0].LANES
    padded = torch.nn.functional.pad(points.float(), (0, -width % lanes))
    # A falling list is a heap.
    items, squares = items.flip(1).int(), squares.flip(1).float()
    links = items.new_empty((size, 2 * length))
    while True:
        counts = links.new_zeros(size)
        _launch("link_both_ways", 1, size, length, items, counts, links)
        _launch(
            "descend", links.numel(), *padded.shape, padded, counts, links, length, squares, items
        )
        yield items
