"""The largest eigenvalue of each piece of a batch of small graphs, by Lanczos' method."""

import functools
import math

import torch
from torch import Tensor

from torchgsp.engine.base import BREAKDOWN
from torchgsp.engine.cpu.kernels import Pointer
from torchgsp.engine.cpu.launch import compiled, launch, share, thread_number
from torchgsp.engine.cpu.small_graphs import SmallGraphs

# As many as linalg.lanczos needs for its bound on the error.
_MOST_STEPS = 300
# A piece has converged when this many steps raise its value by less than this, over its bound.
_INTERVAL = 4
_STAGNANT = 1e-13
_ENTRIES_A_THREAD = 4096


def largest_by_piece(layout: SmallGraphs, entries: Tensor, bounds: Tensor, enough: float) -> Tensor:
    """Return the largest Ritz values of a float64 semidefinite matrix, given a bound on each.

    A piece is also finished when its value has reached the share ``enough`` of its bound.
    """
    threads = max(1, min(len(entries) // _ENTRIES_A_THREAD, torch.get_num_threads()))
    work, values = entries.new_empty(threads * 2 * (layout.largest + _MOST_STEPS)), bounds.clone()
    given = entries, _start(layout.largest.bit_length()), entries.new_tensor([enough])
    launch(_lanczos, threads, torch.float64, layout, *given, work, values)
    return values


@functools.cache
def _start(bits: int) -> Tensor:
    generator = torch.Generator("cpu").manual_seed(0)
    return torch.randn(1 << bits, generator=generator, dtype=torch.float64, device="cpu")


@compiled
def _lanczos(
    layout: SmallGraphs, entries: Pointer, start: Pointer, enough: Pointer, work: Pointer,
    values: Pointer,
) -> None:  # fmt: skip
    """``values`` holds the bounds at first. Two vectors take turns in ``work``."""
    diagonal = thread_number() * 2 * (layout.largest + _MOST_STEPS)
    below = diagonal + _MOST_STEPS
    first, last = share(layout.num_pieces)
    for piece in range(first, last):
        low, high, bound = layout.starts[piece], layout.starts[piece + 1], values[piece]
        new = below + _MOST_STEPS - low
        old, squares, top = new + layout.largest, 0.0, 0.0
        for node in range(low, high):
            work[new + node], work[old + node] = start[node - low], 0.0
            squares += start[node - low] ** 2
        for step in range(1, 1 + _MOST_STEPS * (bound > 0)):
            norm, dot, squares = math.sqrt(squares), 0.0, 0.0
            inverse, factor = 1 / norm, 1 / bound
            for node in range(low, high):
                work[new + node] *= inverse
            for node in range(low, high):
                total = 0.0
                for entry in range(layout.pointers[node], layout.pointers[node + 1]):
                    total += entries[entry] * work[new + layout.columns[entry]]
                work[old + node] = factor * total - norm * work[old + node]
                dot += work[old + node] * work[new + node]
            for node in range(low, high):
                work[old + node] -= dot * work[new + node]
                squares += work[old + node] ** 2
            work[diagonal + step - 1], work[below + step - 1], new, old = dot, squares, old, new
            is_exhausted = squares < BREAKDOWN**2
            if is_exhausted or step % _INTERVAL == 0:
                before, top = top, _largest_root(work, diagonal, below, step)
                if is_exhausted or top - before < _STAGNANT or top >= enough[0]:
                    break
        values[piece] = max(top, 0.0) * bound


@compiled
def _largest_root(work: Pointer, diagonal: int, below: int, size: int) -> float:
    """Of a tridiagonal matrix with a spectrum in [0, 1], and the squares below its diagonal.

    From above, Laguerre's method falls to it in a few steps. The factors of 4 prevent underflow.
    """
    x = 1.001
    for _ in range(100):
        p, slope, bend, last_p, last_slope, last_bend, coupling = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
        for k in range(size):
            gap = 4 * (x - work[diagonal + k])
            bend, last_bend = gap * bend + (8 * slope - coupling * last_bend), bend
            slope, last_slope = gap * slope + (4 * p - coupling * last_slope), slope
            p, last_p, coupling = gap * p - coupling * last_p, p, 16 * work[below + k]
        if not (p > 0 and slope > 0):
            break
        g, h = slope / p, bend / p
        fall = size / (g + math.sqrt(max((size - 1) * ((size - 1) * g * g - size * h), 0.0)))
        x -= fall
        if fall < 1e-15:
            break
    return x
