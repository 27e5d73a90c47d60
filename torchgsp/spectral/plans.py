"""A filter that is ready to run, and keeping it for as long as nothing in it changes."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure, differs
from torchgsp.graph import Adjacency, Graph, adjacency_of, is_unchanged, last_adjacency, spectrum
from torchgsp.linalg import SymmetricMatrix, analyse, synthesise
from torchgsp.spectral import approximation

_KEPT_PLANS = 16
_FLOAT32_ROUNDING = 2.0**-24
# Where the order is given, and so no tolerance, float32 may add this much of the bank's peak.
_ROUNDING_AT_AN_ORDER = 3e-4


@dataclass(eq=False)
class Polynomials:
    """A bank's ``(graphs or 1, order + 1, J)`` Chebyshev coefficients.

    Attributes:
        tol: What they were fitted to, unless their order was given.
        shape: The axes that they add to a signal.
        points: The eigenvalues at which a user's function decided them.
    """

    coefficients: Tensor
    tol: float | None
    shape: tuple[int, ...]
    points: Tensor | None = None

    @functools.cached_property
    def _steepness(self) -> float:
        return approximation.steepness(self.coefficients)

    def precision(self, structure: Structure, dtype: torch.dtype) -> torch.dtype:
        """Return float32 for a signal of ``dtype``, unless its rounding would show.

        Rounding moves the eigenvalues, by more where rows are long, and the slope turns that into
        an error. The constants fit the worst of grids, stars, cliques and power-law graphs.
        """
        if dtype == torch.float64:
            return dtype
        allowed = _ROUNDING_AT_AN_ORDER if self.tol is None else self.tol / 2
        steepest = allowed / (_FLOAT32_ROUNDING * (0.5 + structure.most_neighbours / 32)) - 4
        # Markov's bound on the slope needs no look at the coefficients.
        is_gentle = (self.coefficients.shape[1] - 1) ** 2 <= steepest or self._steepness <= steepest
        return torch.float32 if is_gentle else torch.float64


class Plan(NamedTuple):
    """A Laplacian on [-1, 1] and a bank. ``scale`` is ``D^-1/2`` for the random walk's."""

    matrix: SymmetricMatrix
    polynomials: Polynomials
    scale: Tensor | None

    def widen(self, signal: Tensor) -> Tensor:
        """Return a signal in the precision that this filter needs."""
        return signal.to(self.polynomials.precision(self.matrix.structure, signal.dtype))

    def analyse(self, x: Tensor) -> Tensor:
        """Apply every filter to an ``(N, ...)`` signal."""
        columns = self.widen(x).reshape(len(x), x.shape[1:].numel())
        if self.scale is None:
            result = analyse(self.matrix, self.polynomials.coefficients, columns)
        else:
            scale = self.scale.to(columns.dtype)[:, None]
            result = analyse(self.matrix, self.polynomials.coefficients, columns / scale)
            result = result * scale[..., None]
        return result.to(x.dtype).view(*x.shape, *self.polynomials.shape)

    def synthesise(self, given: Tensor) -> Tensor:
        """Apply a symmetric bank's adjoint to ``(N, ..., J)``, giving wide ``(N, C)`` columns."""
        flat = self.widen(given).reshape(len(given), given.shape[1:-1].numel(), given.shape[-1])
        return synthesise(self.matrix, self.polynomials.coefficients, flat)


class Request(NamedTuple):
    """What a plan is made from, beside the graph.

    Attributes:
        design: Maps each graph's ``lmax`` to the polynomials.
        key: Tells designs apart. Equal keys, parameters and responses must give equal polynomials.
        parameters: The tensors that the design reads.
        respond: A user's function that the design calls. Only its values can show a change in it.
    """

    laplacian: str
    lmax: ArrayLike | None
    design: Callable[[Tensor], Polynomials]
    key: Hashable = None
    parameters: Sequence[Tensor] = ()
    respond: Callable[[Tensor], Tensor] | None = None


def _make_plan(adjacency: Adjacency, request: Request) -> Plan:
    matrix, bounds = spectrum.on_unit_interval(adjacency, request.laplacian, request.lmax)
    scale = adjacency.scale if request.laplacian == "random_walk" else None
    return Plan(matrix, request.design(bounds), scale)


def find_plan(graph: Graph, request: Request, **finite: Tensor) -> Plan:
    """Return the plan for the present values, which costs one read from the device if it is kept.

    The named signals must be finite, as for :func:`adjacency_of`.
    """
    parameters, last = list(request.parameters), last_adjacency(graph)
    if request.lmax is not None:
        parameters.append(checks.as_given(request.lmax, "lmax"))
    if _need_gradients(parameters):
        return _make_plan(adjacency_of(graph, **finite), request)
    on_host = tuple((p.shape, *p.flatten().tolist()) for p in parameters if p.is_cpu)
    key = (
        request.key,
        request.laplacian,
        len(parameters),
        on_host,
        torch.is_inference_mode_enabled(),
    )

    def observe(plan: Plan) -> list[Tensor]:
        points, observed = plan.polynomials.points, [p for p in parameters if not p.is_cpu]
        if request.respond is not None and points is not None:
            observed.append(request.respond(points))
        return observed

    if last is not None and (kept := last.derived(_plans).pop(key, None)) is not None:
        # With new weights, the old points may lie where the response refuses to go.
        with contextlib.suppress(ValueError):
            if is_unchanged(graph, _changes(observe(kept[0]), kept[1]), **finite):
                last.derived(_plans)[key] = kept
                return kept[0]
    adjacency = adjacency_of(graph, **finite)
    plan = _make_plan(adjacency, request)
    is_observable = request.respond is None or plan.polynomials.points is not None
    is_constant = not _need_gradients([adjacency.slots, plan.polynomials.coefficients])
    # The parts of a sharded graph check on each call that their parameters agree.
    if is_observable and is_constant and adjacency.structure.is_whole:
        plans = adjacency.derived(_plans)
        plans[key] = plan, [_bits(tensor).clone() for tensor in observe(plan)]
        for oldest in list(plans)[:-_KEPT_PLANS]:
            plans.pop(oldest, None)
    return plan


def _plans(adjacency: Adjacency) -> dict[Hashable, tuple[Plan, list[Tensor]]]:
    return {}


def _need_gradients(tensors: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _changes(now: list[Tensor], before: list[Tensor]) -> list[Tensor | bool]:
    if len(now) != len(before) or _need_gradients(now):
        return [True]
    return [differs(_bits(new), old) for new, old in zip(now, before, strict=True)]


def _bits(tensor: Tensor) -> Tensor:
    """View floats as integers, among which a NaN equals itself."""
    integers = {2: torch.int16, 4: torch.int32, 8: torch.int64}
    is_float = tensor.is_floating_point()
    return tensor.detach().resolve_neg().view(integers[tensor.itemsize]) if is_float else tensor
