"""Banks of Chebyshev polynomials of a matrix, and their one gradient rule.

Analysis, synthesis and their gradients are all partial derivatives of one form,
``sum_j g_j . p_j(A) x``. It is linear in ``x``, ``g`` and the coefficients, so differentiating a
partial derivative again only puts the cotangent in that argument's place. For ``A`` the cotangent
becomes a direction to differentiate along.
"""

from typing import Any

import torch
from torch import Tensor

from torchgsp.engine import allocate
from torchgsp.linalg.chebyshev import KEPT_TERMS, Bank, Recurrence
from torchgsp.linalg.matrix import SymmetricMatrix, entries_to_slots

_VALUES, _COEFFICIENTS, _X, _G = _ARGUMENTS = range(4)

_Partials = tuple[Tensor | None, ...]


def analyse(matrix: SymmetricMatrix, coefficients: Tensor, x: Tensor) -> Tensor:
    """Return ``(N, C, J)``: each polynomial of ``(graphs or 1, order + 1, J)`` applied to ``x``."""
    result: Tensor = _Form.apply(matrix.values, coefficients, x, None, None, matrix, (_G,))[_G]
    return result


def synthesise(matrix: SymmetricMatrix, coefficients: Tensor, g: Tensor) -> Tensor:
    """The adjoint of :func:`analyse`."""
    result: Tensor = _Form.apply(matrix.values, coefficients, None, g, None, matrix, (_X,))[_X]
    return result


class _Form(torch.autograd.Function):
    """The partial derivatives that are ``wanted``, or their derivatives along ``direction``."""

    @staticmethod
    def forward(
        values: Tensor,
        coefficients: Tensor,
        x: Tensor | None,
        g: Tensor | None,
        direction: Tensor | None,
        matrix: SymmetricMatrix,
        wanted: tuple[int, ...],
    ) -> _Partials:
        along = None if direction is None else SymmetricMatrix(matrix.structure, direction)
        return _partials(matrix.with_equal_values(values), along, coefficients, x, g, wanted)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: _Partials) -> None:
        *arguments, direction, ctx.matrix, _ = inputs
        ctx.is_directional = direction is not None
        ctx.save_for_backward(*arguments)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> _Partials:
        if ctx.is_directional:
            raise NotImplementedError("spectral filters have two derivatives in the edge weights")
        needed = [k for k in _ARGUMENTS if ctx.needs_input_grad[k]]
        totals: dict[int, Tensor] = {}
        for place, cotangent in enumerate(cotangents):
            wanted = tuple(k for k in needed if k != place or place == _VALUES)
            if cotangent is None or not wanted:
                continue
            arguments = [*ctx.saved_tensors, None]
            arguments[-1 if place == _VALUES else place] = cotangent
            partials = _Form.apply(*arguments, ctx.matrix, wanted)
            for k in wanted:
                totals[k] = totals[k] + partials[k] if k in totals else partials[k]
        return *(totals.get(k) for k in _ARGUMENTS), None, None, None


def _partials(
    matrix: SymmetricMatrix,
    direction: SymmetricMatrix | None,
    coefficients: Tensor,
    x: Tensor | None,
    g: Tensor | None,
    wanted: tuple[int, ...],
) -> _Partials:
    signal = g if x is None else x
    assert signal is not None
    (size, columns), dtype = signal.shape[:2], signal.dtype
    order, filters = coefficients.shape[1] - 1, coefficients.shape[2]
    results = {
        _VALUES: lambda: torch.zeros_like(matrix.values),
        _COEFFICIENTS: lambda: torch.zeros_like(coefficients),
        _X: lambda: allocate((size, columns), dtype, signal.device),
        _G: lambda: allocate((size, columns, filters), dtype, signal.device),
    }
    out = {k: results[k]() for k in wanted}

    sweeps = (4 if _VALUES in out else len(wanted)) * (1 if direction is None else 2)
    space = (sweeps * (KEPT_TERMS + 2) + 3 * filters) * dtype.itemsize
    for part, frame in matrix.frames(columns, space, _VALUES in out or direction is not None):
        recurrence, wide = (
            Recurrence(matrix, direction, frame, dtype, order),
            frame.repeated(filters),
        )
        bank = Bank(coefficients.to(dtype), matrix, frame)
        inputs = None
        if g is not None and wanted != (_G,):
            inputs = wide.load(g[:, part].flatten(1), dtype).view(*frame.shape, filters)

        if x is not None and wanted != (_X,):
            for degrees, terms in recurrence.rise(frame.load(x[:, part], dtype)):
                if _G in out:
                    bank.add_outputs(degrees, terms)
                if inputs is not None and _COEFFICIENTS in out:
                    out[_COEFFICIENTS][:, degrees] += bank.moments(terms, inputs)
            if _G in out:
                wide.unload(bank.take_outputs(), out[_G][:, part].flatten(1))

        if inputs is not None and (_X in out or _VALUES in out):
            entries = signal.new_zeros(len(frame.layout.slots)) if _VALUES in out else None
            synthesis = recurrence.fall(bank, inputs, entries)
            if _X in out:
                frame.unload(synthesis, out[_X][:, part])
            if entries is not None:
                out[_VALUES].add_(entries_to_slots(frame, entries), alpha=2)
    return tuple(out.get(k) for k in _ARGUMENTS)
