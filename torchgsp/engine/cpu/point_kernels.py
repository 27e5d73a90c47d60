"""The kernels of the neighbour search. ``engine.distances`` defines what they compute."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, register_jitable

from torchgsp.engine.cpu.launch import compiled, share

Pointer = Any

# Sums may be reordered, so that they run on whole vector registers.
_summing = register_jitable(error_model="numpy", _nrt=False, fastmath={"reassoc", "contract"})
_as_written = register_jitable(error_model="numpy", _nrt=False, fastmath=False)
# This many entries of a block are tested at once. Numba would test them one by one.
_RUN = 32
_INT = ir.IntType(32)
LANES = 16


@_summing
def pair_squares(
    count: int, width: int, left: Pointer, first: Pointer, right: Pointer, second: Pointer,
    squares: Pointer,
) -> None:  # fmt: skip
    """Add the squared differences of each pair of rows to ``squares``, in its precision."""
    start, stop = share(count)
    for pair in range(start, stop):
        a, b, total = first[pair] * width, second[pair] * width, squares[pair]
        for k in range(width):
            difference = _difference(type(total)(left[a + k]), right[b + k])
            total += difference * difference
        squares[pair] = total


@_as_written
def _difference(a: float, b: float) -> float:
    return a - b


@_summing
def offsets(
    count: int, width: int, points: Pointer, rows: Pointer, origin: Pointer, out: Pointer
) -> None:
    """Write each row less the origin, then the squared length of that, then 1."""
    start, stop = share(count)
    for row in range(start, stop):
        source, target, total = rows[row] * width, row * (width + 2), np.float32(0)
        for k in range(width):
            out[target + k] = points[source + k] - origin[k]
        for k in range(width):
            total += out[target + k] * out[target + k]
        out[target + width], out[target + width + 1] = total, 1


@compiled
def _replace_largest(
    values: Pointer, items: Pointer, root: int, length: int, value: float, item: int
) -> None:
    """Sift a new entry down the max-heap that starts at ``root``."""
    at = 0
    while 2 * at + 1 < length:
        child = 2 * at + 1
        other = min(child + 1, length - 1)
        child = other if values[root + other] > values[root + child] else child
        if values[root + child] <= value:
            break
        values[root + at], items[root + at] = values[root + child], items[root + child]
        at = child
    values[root + at], items[root + at] = value, item


def _load(builder: Any, pointer: Any, start: Any, count: int) -> Any:
    vector = ir.VectorType(ir.FloatType(), count)
    return builder.load(
        builder.bitcast(builder.gep(pointer, [start]), vector.as_pointer()), align=1
    )


@intrinsic
def _below(_: Any, values: Any, start: Any, limits: Any, place: Any) -> Any:
    """Return a bit for each of ``_RUN`` values that is below a limit, or below its own of many."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left = _load(builder, arguments[0], arguments[1], _RUN)
        if isinstance(limits, types.Float):
            one = builder.insert_element(left.type(None), arguments[2], _INT(0))
            right = builder.shuffle_vector(one, one, ir.VectorType(_INT, _RUN)(None))
        else:
            right = _load(builder, arguments[2], arguments[3], _RUN)
        flags = builder.fcmp_ordered("<", left, right)
        return builder.zext(builder.bitcast(flags, ir.IntType(_RUN)), ir.IntType(64))

    return types.int64(values, types.int64, limits, types.int64), emit


@compiled
def offer_to_rows(
    height: int, rows: Pointer, width: int, columns: Pointer, block: Pointer, length: int,
    values: Pointer, items: Pointer,
) -> None:  # fmt: skip
    """Offer each row of a block to that row's heap."""
    start, stop = share(height)
    for row in range(start, stop):
        root, at = rows[row] * length, row * width
        for first in range(0, width, _RUN):
            hits = (1 << min(_RUN, width - first)) - 1
            if at + first + _RUN <= height * width:
                hits &= _below(block, at + first, values[root], 0)
            while hits:
                k, hits = first + trailing_zeros(hits), hits & (hits - 1)
                if block[at + k] < values[root]:
                    _replace_largest(values, items, root, length, block[at + k], columns[k])


@compiled
def offer_to_columns(
    height: int, rows: Pointer, width: int, columns: Pointer, block: Pointer, length: int,
    values: Pointer, items: Pointer, limits: Pointer,
) -> None:  # fmt: skip
    """Offer each column to that column's heap. ``limits`` holds their roots side by side."""
    start, stop = share(width)
    for row in range(height):
        at = row * width
        for first in range(start, stop, _RUN):
            hits = (1 << min(_RUN, stop - first)) - 1
            if first + _RUN <= width:
                hits &= _below(block, at + first, limits, first)
            while hits:
                k, hits = first + trailing_zeros(hits), hits & (hits - 1)
                if block[at + k] < limits[k]:
                    root = columns[k] * length
                    _replace_largest(values, items, root, length, block[at + k], rows[row])
                    limits[k] = values[root]


@compiled
def link_both_ways(size: int, length: int, items: Pointer, counts: Pointer, links: Pointer) -> None:
    """Give each point up to ``2 length`` links: its list, then others that list it."""
    for point in range(size):
        for k in range(length):
            if items[point * length + k] != point:
                links[2 * length * point + counts[point]] = items[point * length + k]
                counts[point] += 1
    for point in range(size):
        for k in range(length):
            other = items[point * length + k]
            if counts[other] < 2 * length and not _is_listed(items, other * length, length, point):
                links[2 * length * other + counts[other]] = point
                counts[other] += 1


@compiled
def _is_listed(items: Pointer, root: int, length: int, item: int) -> bool:
    found = 0
    for k in range(length):
        found += items[root + k] == item
    return found > 0


@compiled
def descend(
    size: int, width: int, points: Pointer, counts: Pointer, links: Pointer, length: int,
    values: Pointer, items: Pointer,
) -> None:  # fmt: skip
    """Offer each point's heap the links of its links. Rows are padded to whole registers."""
    start, stop = share(size)
    for point in range(start, stop):
        root, a = point * length, point * width
        for link in range(counts[point]):
            middle = links[2 * length * point + link]
            for onward in range(counts[middle]):
                other = links[2 * length * middle + onward]
                square = _square(points, a, other * width, width)
                if square < values[root] and not _is_listed(items, root, length, other):
                    _replace_largest(values, items, root, length, square, other)


@compiled
def _square(points: Pointer, a: int, b: int, width: int) -> Any:
    total = _lane_squares(points, a, b)
    for k in range(LANES, width, LANES):
        total += _lane_squares(points, a + k, b + k)
    return total


@intrinsic
def _lane_squares(_: Any, points: Any, a: Any, b: Any) -> Any:
    """Add up the squared differences of ``LANES`` values. Numba's own loops start too slowly."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (_load(builder, arguments[0], start, LANES) for start in arguments[1:])
        difference = builder.fsub(left, right)
        sums = builder.fmul(difference, difference)
        while (half := sums.type.count // 2) > 0:
            masks = (ir.VectorType(_INT, half)(list(range(k, k + half))) for k in (0, half))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, mask) for mask in masks))
        return builder.extract_element(sums, _INT(0))

    return types.float32(points, types.int64, types.int64), emit
