"""Chebyshev banks on a batch of small graphs: every term of one graph, and then all their sums.

A slice holds some columns of one node. The work space of a thread is a stack of signals on one
piece: the terms ``t``, the cotangents ``g`` and two of Clenshaw's sums ``b``. One slice for each
moment follows, and a spare one for each filter.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine.cpu.kernels import Block, Lanes, Pointer
from torchgsp.engine.cpu.lanes import HEIGHT, column_sums, filled
from torchgsp.engine.cpu.launch import compiled, launch, share, thread_number
from torchgsp.engine.cpu.small_graphs import SmallGraphs

_WORK_A_THREAD = 100_000


class _Bank(NamedTuple):
    """``gains`` is ``(graphs or 1, terms, filters)``. ``flat`` is ``work``, number by number."""

    entries: Pointer
    gains: Pointer
    has_own_gains: bool
    terms: int
    filters: int
    columns: int
    lanes: int
    room: int
    work: Block
    flat: Pointer


class _Signals(NamedTuple):
    """Each of the three results has a flag that asks for it."""

    x: Pointer
    g: Pointer
    analyses: bool
    analysis: Pointer
    synthesises: bool
    synthesis: Pointer
    measures: bool
    moments: Pointer


def run_bank(
    layout: SmallGraphs,
    pieces: range,
    entries: Tensor,
    gains: Tensor,
    given: tuple[Tensor | None, Tensor | None],
    results: tuple[Tensor | None, Tensor | None, Tensor | None],
) -> None:
    """From ``x`` and ``g``, write the analysis, the synthesis and the moments of those pieces.

    The moments are ``(pieces, terms, filters)``: the products of each ``T_k x`` with each ``g_j``.
    """
    columns = next(signal.size(1) for signal in given if signal is not None)
    (_, terms, filters), width = gains.shape, 1 if columns <= HEIGHT else 4
    work = entries.numel() * terms * -(-columns // (HEIGHT * width)) * len(pieces)
    threads = max(1, min(work // layout.num_pieces // _WORK_A_THREAD, torch.get_num_threads()))
    room = (terms + filters + 2) * layout.largest + (terms + 1) * filters
    space = entries.new_empty(threads * room * HEIGHT, width)
    shape = terms, filters, columns, HEIGHT * width, room
    bank = _Bank(entries, gains.view(-1), len(gains) > 1, *shape, space, space.view(-1))
    flat = [entries if each is None else each.view(-1) for each in (*given, *results)]
    flagged = (v for k, each in enumerate(results) for v in (each is not None, flat[2 + k]))
    signals = _Signals(flat[0], flat[1], *flagged)  # type: ignore[arg-type]
    launch(_run, threads, entries.dtype, layout, pieces.start, len(pieces), bank, signals)


@compiled
def _product(layout: SmallGraphs, bank: _Bank, signal: int, node: int) -> Lanes:
    """Return one row of ``A`` times the signal whose node 0 would be at slice ``signal``."""
    first = layout.pointers[node]
    total = bank.entries[first] * bank.work[signal + node]
    for entry in range(first + 1, layout.pointers[node + 1]):
        total += bank.entries[entry] * bank.work[signal + layout.columns[entry]]
    return total


@compiled
def _load(bank: _Bank, source: Pointer, at: int, stride: int, count: int, target: int) -> None:
    if count < bank.lanes:
        bank.work[target] = filled(bank.work, 0.0)
    for c in range(count):
        bank.flat[target * bank.lanes + c] = source[at + c * stride]


@compiled
def _store(bank: _Bank, source: int, target: Pointer, at: int, stride: int, count: int) -> None:
    for c in range(count):
        target[at + c * stride] = bank.flat[source * bank.lanes + c]


@compiled
def _combine(bank: _Bank, gain: int, gain_step: int, first: int, step: int, count: int) -> Lanes:
    """Return the sum of ``count`` slices, ``step`` apart, times gains ``gain_step`` apart."""
    total = bank.gains[gain] * bank.work[first]
    for k in range(1, count):
        total += bank.gains[gain + k * gain_step] * bank.work[first + k * step]
    return total


@compiled
def _run(layout: SmallGraphs, offset: int, pieces: int, bank: _Bank, signals: _Signals) -> None:
    work, terms, filters, columns = bank.work, bank.terms, bank.filters, bank.columns
    base = thread_number() * bank.room
    spare = base + bank.room - filters
    sums = spare - terms * filters
    first, last = share(pieces)
    for piece in range(offset + first, offset + last):
        start, stop = layout.starts[piece], layout.starts[piece + 1]
        size, gains = stop - start, layout.graphs[piece] * terms * filters * bank.has_own_gains
        t = base - start
        g = t + terms * size
        b = g + filters * size
        for k in range(terms * filters * signals.measures):
            work[sums + k] = filled(work, 0.0)

        for column in range(0, columns, bank.lanes):
            count = min(bank.lanes, columns - column)
            if signals.analyses or signals.measures:
                for node in range(start, stop):
                    _load(bank, signals.x, node * columns + column, 1, count, t + node)
                _rise(layout, bank, t, start, stop)
            for node in range(start, stop if signals.analyses else start):
                at = (node * columns + column) * filters
                for j in range(filters):
                    work[spare + j] = _combine(bank, gains + j, filters, t + node, size, terms)
                for j in range(filters):
                    _store(bank, spare + j, signals.analysis, at + j, filters, count)
            for node in range(start, stop if signals.synthesises or signals.measures else start):
                at = (node * columns + column) * filters
                for j in range(filters):
                    _load(bank, signals.g, at + j, filters, count, g + j * size + node)
            for k in range(terms * signals.measures):
                for j in range(filters):
                    total = work[sums + k * filters + j]
                    for node in range(start, stop):
                        total += work[t + k * size + node] * work[g + j * size + node]
                    work[sums + k * filters + j] = total
            if signals.synthesises:
                _fall(layout, bank, gains, g, b, start, stop)
                for node in range(start, stop):
                    _store(bank, b + node, signals.synthesis, node * columns + column, 1, count)

        for k in range(terms * filters * signals.measures):
            work[spare], moment = column_sums(work[sums + k]), 0.0
            for c in range(bank.lanes // HEIGHT):
                moment += bank.flat[spare * bank.lanes + c]
            signals.moments[piece * terms * filters + k] = moment


@compiled
def _rise(layout: SmallGraphs, bank: _Bank, t: int, start: int, stop: int) -> None:
    size = stop - start
    for k in range(1, bank.terms):
        for node in range(start, stop):
            new = _product(layout, bank, t + (k - 1) * size, node)
            if k > 1:
                new += new - bank.work[t + (k - 2) * size + node]
            bank.work[t + k * size + node] = new


@compiled
def _fall(
    layout: SmallGraphs, bank: _Bank, gains: int, g: int, b: int, start: int, stop: int
) -> None:
    """Clenshaw's sums take turns in two signals, so that the last is at ``b``."""
    size, terms, filters = stop - start, bank.terms, bank.filters
    for k in range(terms - 1, -1, -1):
        own, other = b + k % 2 * size, b + (1 - k % 2) * size
        for node in range(start, stop):
            new = _combine(bank, gains + k * filters, 1, g + node, size, filters)
            if k < terms - 1:
                new += (2.0 if k else 1.0) * _product(layout, bank, other, node)
            if k < terms - 2:
                new -= bank.work[own + node]
            bank.work[own + node] = new
