"""The spectral graph wavelet transform."""

import copy
import functools
from typing import Self

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import HOST, ArrayLike
from torchgsp.engine import Constants, working_dtype
from torchgsp.engine.leaves import Visit
from torchgsp.graph import (
    SYMMETRIC_LAPLACIANS,
    Graph,
    as_signal,
    operation,
    operation_on,
    require_graph,
    structure_of,
)
from torchgsp.graph.operation import Guarded, guard_of
from torchgsp.linalg import SymmetricMatrix, analyse
from torchgsp.spectral import approximation, fitting, frames
from torchgsp.spectral.banks import DESIGNS
from torchgsp.spectral.plans import Plan, Polynomials, Request, find_plan

_INVERSE_RTOL = {torch.float32: 1e-6, torch.float64: 1e-11}


class Wavelets(Guarded):
    """A scaling function and ``J`` wavelets at every node, with the SGWT toolbox's defaults.

    Coefficients are ``(N, ..., J + 1)``: the scaling function's, then coarse to fine. Every method
    has first and second derivatives in its input, the scales and the edge weights, and follows
    updates of those in place.

    Args:
        graph: The graph.
        n_scales: ``J``. The default is 4, the number of ``scales``, or 1 for a two-channel pair.
        kernel: ``"abspline"`` or ``"mexican_hat"``; the tight ``"meyer"``, ``"simple_tight"``,
            ``"itersine"`` or ``"half_cosine"``; or the tight pairs ``"held"``, ``"papadakis"``,
            ``"regular"`` or ``"simoncelli"``.
        laplacian: ``"combinatorial"`` or ``"normalized"``.
        order: The degree of the Chebyshev polynomials, or ``None`` to choose it from ``tol``.
        lmax: An upper bound on the spectrum, instead of :meth:`Graph.lmax`.
        scales: The ``t`` of each wavelet ``g(t λ)``, for the first four kernels.
        relative: Whether ``scales`` are in units of ``1 / lmax``, which suit every graph.
        tol: The largest error of a kernel, over the bank's peak, if ``order`` is ``None``.

    Example:
        >>> wavelets = Wavelets(Graph.from_edges([[0, 1], [1, 2]]))
        >>> coefficients = wavelets.analysis([1, 2, 4])
        >>> coefficients.shape
        torch.Size([3, 5])
        >>> wavelets.inverse(coefficients).round(decimals=3)
        tensor([1., 2., 4.])
    """

    __module__ = "torchgsp"

    @operation
    def __init__(
        self,
        graph: Graph,
        n_scales: int | None = None,
        kernel: str = "abspline",
        laplacian: str = "combinatorial",
        order: int | None = None,
        lmax: ArrayLike | None = None,
        *,
        scales: ArrayLike | None = None,
        relative: bool = False,
        tol: float = 5e-3,
    ) -> None:
        self.graph = require_graph(graph)
        self._guard = guard_of(graph)
        self._kernel = checks.require_choice(kernel, "kernel", DESIGNS)
        self._laplacian = checks.require_choice(laplacian, "laplacian", SYMMETRIC_LAPLACIANS)
        self._order = approximation.require_order(order)
        self._tol = checks.require_fraction(tol, "tol")
        self._lmax = lmax
        self._is_relative = relative or scales is None
        self._scales = None if scales is None else checks.as_given(scales, "scales")
        self._n_scales = self._count_scales(n_scales)
        self._constants = Constants()

    def _rebuilt(self, visit: Visit) -> Self:
        other = copy.copy(self)
        other.graph, other._scales, other._lmax = visit((self.graph, self._scales, self._lmax))
        other._constants = Constants()
        return other

    def _count_scales(self, n_scales: int | None) -> int:
        design, scales = DESIGNS[self._kernel], self._scales
        if n_scales is None:
            n_scales = 1 if design.is_pair else 4 if scales is None else scales.numel()
        n_scales = checks.require_count(n_scales, "n_scales", design.fewest)
        if design.is_pair and n_scales != 1:
            raise ValueError(f"{self._kernel!r} has two channels, so n_scales must be 1 or unset")
        if scales is not None:
            if design.scales is None:
                raise ValueError(f"{self._kernel!r} is not made of dilations, and takes no scales")
            checks.require_shape(scales, "scales", (n_scales,), "one for each wavelet")
            checks.require_positive(scales, "scales")
        return n_scales

    @property
    def n_scales(self) -> int:
        """The number of wavelets, ``J``."""
        return self._n_scales

    @property
    @operation
    def order(self) -> int:
        """The degree of the polynomials, and so the sparse products of one transform."""
        return self._bank().shape[1] - 1

    def _plan(self, **finite: Tensor) -> Plan:
        """Return the Laplacian and the polynomials, as they are now."""
        key = self._kernel, self._order, self._tol, self._n_scales, self._is_relative
        scales = () if self._scales is None else (self._scales,)
        request = Request(self._laplacian, self._lmax, self._design, key, scales)
        return find_plan(self.graph, request, **finite)

    def _bank(self) -> Tensor:
        return self._plan().polynomials.coefficients

    def _design(self, bounds: Tensor) -> Polynomials:
        design = self._kernel, self._order, self._tol
        if self._scales is not None:
            scales = structure_of(self.graph).parameter(self._scales, "scales").to(HOST)
            checks.require_positive(scales, "scales")
            return _fit(*design, scales.double(), bounds, self._is_relative)
        if bounds.all():
            return _fit_default(*design, self._n_scales, bounds.device)
        return _fit(*design, _default_scales(self._kernel, self._n_scales), bounds, True)

    @operation_on("x")
    def analysis(self, x: ArrayLike) -> Tensor:
        """Return the coefficients ``W x`` of an ``(N, ...)`` signal."""
        x = as_signal(self.graph, x, "x")
        return self._plan(x=x).analyse(x)

    @operation_on("coefficients")
    def adjoint(self, coefficients: ArrayLike) -> Tensor:
        """Return ``W* c``: the sum of the atoms, weighted by the coefficients."""
        given = self._as_coefficients(coefficients)
        signal = self._plan(coefficients=given).synthesise(given)
        return signal.to(given.dtype).view(given.shape[:-1])

    @operation_on("coefficients")
    def inverse(self, coefficients: ArrayLike, rtol: float | None = None) -> Tensor:
        """Return ``(W* W)^-1 W* c``, the signal whose coefficients are nearest to ``c``.

        ``rtol`` bounds the relative error, rounding aside: 1e-6 in float32 and 1e-11 in float64.
        """
        given = self._as_coefficients(coefficients)
        default = _INVERSE_RTOL[working_dtype(given.dtype)]
        rtol = default if rtol is None else checks.require_fraction(rtol, "rtol")
        plan = self._plan(coefficients=given)
        bank = plan.polynomials.coefficients
        if bank.requires_grad:
            reciprocal = frames.reciprocal(bank, rtol)
        else:
            reciprocal = self._constants.get(
                frames.reciprocal, bank, rtol, version=plan.polynomials
            )
        signal = analyse(plan.matrix, reciprocal, plan.synthesise(given))
        return signal.to(given.dtype).view(given.shape[:-1])

    @operation
    def atoms(self, nodes: ArrayLike) -> Tensor:
        """Return the atoms centred on ``nodes``: ``(N, *nodes.shape, J + 1)``."""
        graph = self.graph
        nodes = checks.as_integers(nodes, "nodes", graph.device)
        if not structure_of(graph).is_whole:
            raise NotImplementedError("on a sharded graph, analyse impulses instead of atoms")
        checks.require_nodes(nodes, "nodes", graph.num_nodes)
        every = torch.arange(graph.num_nodes, device=graph.device)
        return self.analysis(every.view(-1, *[1] * nodes.ndim) == nodes)

    @operation
    def responses(self, count: int = 512) -> tuple[Tensor, Tensor]:
        """Return ``count`` rising values of ``λ / lmax``, and the ``(count, J + 1)`` gains applied.

        The gains of a batch have a first axis of graphs.
        """
        bank = self._bank()
        count = max(checks.require_count(count, "count", 1), bank.shape[1])
        gains = self._per_graph(approximation.sample(bank, count).flip(1))
        return approximation.nodes(count, bank.device).flip(0), gains

    @operation
    def frame_bounds(self) -> tuple[Tensor, Tensor]:
        """Return ``A`` and ``B`` with ``A |x|² ≤ |W x|² ≤ B |x|²``; in a batch, for each graph.

        They are the extremes of ``sum(p_j²)`` over [0, lmax], for the polynomials that are applied.
        """
        lower, upper = frames.bounds(self._bank())
        return self._per_graph(lower), self._per_graph(upper)

    def _per_graph(self, values: Tensor) -> Tensor:
        graph = self.graph
        return (
            values[0] if graph.batch is None else values.expand(graph.num_graphs, *values.shape[1:])
        )

    def _as_coefficients(self, coefficients: ArrayLike) -> Tensor:
        given, filters = as_signal(self.graph, coefficients, "coefficients"), self._n_scales + 1
        if given.ndim < 2 or given.shape[-1] != filters:
            raise ValueError(
                f"coefficients must have shape ({len(given)}, ..., {filters}), one for the scaling "
                f"function and each wavelet, not {tuple(given.shape)}"
            )
        return given


def polynomials_of(wavelets: Wavelets) -> tuple[SymmetricMatrix, Tensor]:
    """Return a transform's Laplacian on [-1, 1] and its coefficients, as they are now."""
    plan = wavelets._plan()
    return plan.matrix, plan.polynomials.coefficients


def _default_scales(kernel: str, count: int) -> Tensor:
    scales = DESIGNS[kernel].scales
    return torch.ones(count, dtype=torch.float64, device=HOST) if scales is None else scales(count)


def _fit(
    kernel: str, order: int | None, tol: float, scales: Tensor, bounds: Tensor, relative: bool
) -> Polynomials:
    def gains(tops: Tensor, points: Tensor) -> Tensor:
        fractions = (tops > 0)[:, None] * points
        return DESIGNS[kernel].gains(fractions[..., None], scales * tops[:, None, None])

    bank = fitting.Bank(gains, gains, 1 / scales.detach(), "choose smaller scales")
    coefficients = fitting.fit(bank, bounds, relative, order, tol)[0].to(bounds.device)
    return Polynomials(coefficients, tol if order is None else None, (len(scales) + 1,))


@functools.lru_cache(32)
@torch.inference_mode(False)
def _fit_default(
    kernel: str, order: int | None, tol: float, count: int, device: torch.device
) -> Polynomials:
    """With its default scales, a bank is the same function of λ / lmax on every graph."""
    scales = _default_scales(kernel, count)
    return _fit(kernel, order, tol, scales, torch.ones(1, device=device), True)
