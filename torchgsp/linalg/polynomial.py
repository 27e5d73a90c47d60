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
from torchgsp.engine.transforms import untraced
from torchgsp.linalg.by_graph import bank_by_graph
from torchgsp.linalg.chebyshev import KEPT_TERMS, Recurrence
from torchgsp.linalg.matrix import SymmetricMatrix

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
        ctx: Any,
        values: Tensor,
        coefficients: Tensor,
        x: Tensor | None,
        g: Tensor | None,
        direction: Tensor | None,
        matrix: SymmetricMatrix,
        wanted: tuple[int, ...],
    ) -> _Partials:
        ctx.matrix, ctx.is_directional = matrix, direction is not None
        ctx.save_for_backward(values, coefficients, x, g)
        ctx.set_materialize_grads(False)
        along = None if direction is None else SymmetricMatrix(matrix.structure, direction)
        return _partials(matrix.with_equal_values(values), along, coefficients, x, g, wanted)

    @staticmethod
    @untraced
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
    filters = coefficients.shape[2]
    results = {
        _COEFFICIENTS: lambda: torch.zeros_like(coefficients),
        _X: lambda: allocate((size, columns), dtype, signal.device),
        _G: lambda: allocate((size, columns, filters), dtype, signal.device),
    }
    out = {k: results[k]() for k in wanted if k != _VALUES}

    x, g = (None if given is None else given.resolve_neg().contiguous() for given in (x, g))
    if direction is None and _VALUES not in wanted:
        parts = out.get(_G), out.get(_X), out.get(_COEFFICIENTS)
        if bank_by_graph(matrix, coefficients.to(dtype), x, g, *parts):
            return tuple(out.get(k) for k in _ARGUMENTS)

    engine, kept = matrix.structure.engine, 2 if set(wanted) <= {_X, _G} else KEPT_TERMS
    space = (2 * kept * (1 if direction is None else 2) + 2 * filters) * dtype.itemsize
    gains = coefficients.permute(1, 2, 0).to(dtype).contiguous()
    entries = signal.new_zeros(len(engine.slots)) if _VALUES in wanted else None
    for part, width in engine.split(columns, space):
        recurrence, inputs = Recurrence(matrix, direction, gains, width), None
        if g is not None and wanted != (_G,):
            inputs = engine.load(g, part, engine.empty(filters, width, dtype))
        if x is not None and wanted != (_X,):
            outputs = engine.empty(filters, width, dtype).zero_() if _G in out else None
            for degrees, terms in recurrence.rise(x, part, outputs, _COEFFICIENTS in out):
                assert inputs is not None
                out[_COEFFICIENTS][:, degrees] += recurrence.moments(terms, inputs)
            if outputs is not None:
                engine.unload(outputs, out[_G], part)
        if inputs is not None and (_X in out or entries is not None):
            synthesis = recurrence.fall(inputs, entries)
            if _X in out:
                engine.unload(synthesis, out[_X], part)
    if entries is not None:
        out[_VALUES] = engine.sum_entries(entries).mul_(2)
    return tuple(out.get(k) for k in _ARGUMENTS)
