"""Solves, banks and λmax on a batch of small graphs, one at a time, where a back end offers that.

Such a graph stays in the nearest cache from the first step to the last, and its Cholesky factor has
few more entries than its matrix. Training on batches is several times faster for it.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchgsp.engine import Structure, gather, scatter_max, scatter_sum, selection
from torchgsp.linalg.linear_solve import System
from torchgsp.linalg.matrix import SymmetricMatrix
from torchgsp.linalg.stopping import Stopping
from torchgsp.monitor import Task

if TYPE_CHECKING:
    from torchgsp.engine.cpu.small_graphs import SmallGraphs

# Each layer of a model needs its factor again in the backward pass.
_KEPT_FACTORS = 4
# The relative residual of a direct solve is at most about this, times the condition number.
_ROUNDING = 1e-14
# For fewer columns the general kernels are faster, whose vectors span several nodes.
_FEWEST_COLUMNS = 3
# Terms times nodes, which a bank keeps for one graph. At 16 columns they take 8 MB.
_MOST_KEPT = 1 << 17
# Entries times terms times columns between two looks at the progress bar and the keyboard.
_WORK_A_RUN = 1e9


def _small_graphs(structure: Structure) -> "SmallGraphs | None":
    engine = selection.engine_type(structure.device)
    return engine.small_graphs(structure) if structure.is_whole else None


def solve_directly(system: System, rhs: Tensor, stopping: Stopping) -> Tensor | None:
    """Return the solution of a label filter, or ``None`` where iterations are the better method.

    The matrix is an M-matrix, so the result is as accurate as float64 allows, and is not checked.
    """
    matrix, structure = system.matrix, system.matrix.structure
    if system.free is not None or system.shift != 1 or system.alpha.ndim or stopping.max_iter:
        return None
    if (layout := structure.constants.get(_small_graphs, structure)) is None:
        return None
    from torchgsp.engine.cpu.envelope import find_envelope

    envelope, alpha = structure.constants.get(find_envelope, layout), float(system.alpha)
    is_reachable = stopping.forgive_rounding or stopping.rtol >= _ROUNDING * (1 + 2 * alpha)
    if envelope is None or not is_reachable:
        return None
    factors = matrix.constants.get(_room_for_factors, None)
    factor = factors.get(alpha)
    if factor is None:
        for old in list(factors)[: 1 - _KEPT_FACTORS]:
            factors.pop(old, None)
        factor = factors[alpha] = envelope.factor(matrix.values.detach(), -alpha, 1 + alpha)
    return envelope.substitute(factor, rhs)


def _room_for_factors(_: None) -> dict[float, Tensor]:
    return {}


def bank_by_graph(
    matrix: SymmetricMatrix,
    gains: Tensor,
    x: Tensor | None,
    g: Tensor | None,
    analysis: Tensor | None,
    synthesis: Tensor | None,
    moments: Tensor | None,
) -> bool:
    """Fill in those of a bank's results that are given, or tell that this is the wrong method.

    ``gains`` and ``moments`` are ``(graphs or 1, terms, J)``. The signals are contiguous.
    """
    structure, (_, terms, filters) = matrix.structure, gains.shape
    columns = max(signal.size(1) for signal in (x, g) if signal is not None)
    if columns < _FEWEST_COLUMNS:
        return False
    layout = structure.constants.get(_small_graphs, structure)
    if layout is None or (terms + filters) * layout.largest > _MOST_KEPT:
        return False
    from torchgsp.engine.cpu.small_banks import run_bank

    entries = matrix.constants.get(_entries, (matrix, layout), gains.dtype)
    pieces = range(layout.num_pieces)
    parts = None if moments is None else gains.new_empty(len(pieces), terms, filters)
    length = 1 + int(len(pieces) * _WORK_A_RUN / (entries.numel() * terms * max(columns, 8)))
    gains, task = gains.resolve_neg().contiguous(), Task("Chebyshev recurrence")
    for start in pieces[::length]:
        task.reach(start / len(pieces))
        own = pieces[start : start + length]
        run_bank(layout, own, entries, gains, (x, g), (analysis, synthesis, parts))
    if moments is not None and parts is not None:
        is_shared = len(gains) == 1
        moments += parts.sum(0) if is_shared else scatter_sum(parts, layout.graphs, len(gains))
    return True


def largest_by_graph(matrix: SymmetricMatrix, bounds: Tensor, enough: float) -> Tensor | None:
    """Return the ``values`` that :class:`Lanczos` would, or ``None`` if this is no such batch."""
    if (layout := matrix.structure.constants.get(_small_graphs, matrix.structure)) is None:
        return None
    from torchgsp.engine.cpu.small_spectra import largest_by_piece

    entries = matrix.constants.get(_entries, (matrix, layout), torch.float64)
    values = largest_by_piece(layout, entries, gather(bounds, layout.graphs), enough)
    return scatter_max(values, layout.graphs, len(bounds))


def _entries(problem: "tuple[SymmetricMatrix, SmallGraphs]", dtype: torch.dtype) -> Tensor:
    matrix, layout = problem
    return matrix.values.to(dtype).index_select(0, layout.slots)
