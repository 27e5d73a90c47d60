"""The spectral graph wavelet transform."""

import functools

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Constants, working_dtype
from torchgsp.graph import (
    SYMMETRIC_LAPLACIANS,
    Graph,
    adjacency_of,
    as_columns,
    as_signal,
    operation,
    require_graph,
    spectrum,
    structure_of,
)
from torchgsp.graph.operation import Guarded, guard_of
from torchgsp.linalg import SymmetricMatrix, analyse, synthesise
from torchgsp.spectral import approximation
from torchgsp.spectral.banks import DESIGNS
from torchgsp.spectral.filtering import relative_tops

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
        self._scales = None if scales is None else checks.as_floats(scales, "scales")
        self._n_scales = self._count_scales(n_scales)
        self._constants = Constants()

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
        return self._polynomials()[1].shape[1] - 1

    def _polynomials(self, **finite: Tensor) -> tuple[SymmetricMatrix, Tensor]:
        """Return the Laplacian on [-1, 1] and the bank's coefficients, as they are now."""
        adjacency = adjacency_of(self.graph, **finite)
        matrix, bounds = spectrum.on_unit_interval(adjacency, self._laplacian, self._lmax)
        has_edges = matrix.constants.get(_has_edges, bounds)
        design = self._kernel, self._order, self._tol
        if self._scales is None and has_edges:
            return matrix, _default_bank(*design, self._n_scales, bounds.device)
        if self._scales is None:
            scales = _default_scales(self._kernel, self._n_scales)
        else:
            checks.require_positive(self._scales, "scales")
            scales = adjacency.structure.parameter(self._scales, "scales")
        scales = scales.to(bounds) * (1 if self._is_relative else bounds[:, None, None])
        tops = relative_tops(bounds) if self._is_relative else (bounds > 0).double()
        return matrix, _bank(*design, scales, tops)

    @operation
    def analysis(self, x: ArrayLike) -> Tensor:
        """Return the coefficients ``W x`` of an ``(N, ...)`` signal."""
        x = as_signal(self.graph, x, "x")
        result = analyse(*self._polynomials(x=x), as_columns(x).to(working_dtype(x.dtype)))
        return result.to(x.dtype).view(*x.shape, self._n_scales + 1)

    @operation
    def adjoint(self, coefficients: ArrayLike) -> Tensor:
        """Return ``W* c``: the sum of the atoms, weighted by the coefficients."""
        given, flat = self._as_coefficients(coefficients)
        return (
            synthesise(*self._polynomials(coefficients=given), flat)
            .to(given.dtype)
            .view(given.shape[:-1])
        )

    @operation
    def inverse(self, coefficients: ArrayLike, rtol: float | None = None) -> Tensor:
        """Return ``(W* W)^-1 W* c``, the signal whose coefficients are nearest to ``c``.

        ``rtol`` bounds the relative error, rounding aside: 1e-6 in float32 and 1e-11 in float64.
        """
        given, flat = self._as_coefficients(coefficients)
        rtol = _INVERSE_RTOL[flat.dtype] if rtol is None else checks.require_fraction(rtol, "rtol")
        matrix, bank = self._polynomials(coefficients=given)

        if bank.requires_grad:
            reciprocal = _reciprocal((bank, rtol))
        else:
            reciprocal = self._constants.get(
                _reciprocal, (bank, rtol), version=(rtol, bank.tolist())
            )
        signal = analyse(matrix, reciprocal, synthesise(matrix, bank, flat))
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
        bank = self._polynomials()[1]
        count = max(checks.require_count(count, "count", 1), bank.shape[1])
        gains = self._per_graph(approximation.sample(bank, count).flip(1))
        return approximation.nodes(count, bank.device).flip(0), gains

    @operation
    def frame_bounds(self) -> tuple[Tensor, Tensor]:
        """Return ``A`` and ``B`` with ``A |x|² ≤ |W x|² ≤ B |x|²``; in a batch, for each graph.

        They are the extremes of ``sum(p_j²)`` over [0, lmax], for the polynomials that are applied.
        """
        lower, upper = _frame_bounds(self._polynomials()[1])
        return self._per_graph(lower), self._per_graph(upper)

    def _per_graph(self, values: Tensor) -> Tensor:
        graph = self.graph
        return (
            values[0] if graph.batch is None else values.expand(graph.num_graphs, *values.shape[1:])
        )

    def _as_coefficients(self, coefficients: ArrayLike) -> tuple[Tensor, Tensor]:
        given, filters = (
            as_signal(self.graph, coefficients, "coefficients"),
            self._n_scales + 1,
        )
        if given.ndim < 2 or given.shape[-1] != filters:
            raise ValueError(
                f"coefficients must have shape ({len(given)}, ..., {filters}), one for the scaling "
                f"function and each wavelet, not {tuple(given.shape)}"
            )
        flat = given.reshape(len(given), given.shape[1:-1].numel(), filters)
        return given, flat.to(working_dtype(given.dtype))


def polynomials_of(wavelets: Wavelets) -> tuple[SymmetricMatrix, Tensor]:
    """Return a transform's Laplacian on [-1, 1] and its coefficients, as they are now."""
    return wavelets._polynomials()


def _has_edges(bounds: Tensor) -> bool:
    return bool(bounds.all())


def _default_scales(kernel: str, count: int) -> Tensor:
    return (DESIGNS[kernel].scales or torch.ones)(count)


def _bank(kernel: str, order: int | None, tol: float, scales: Tensor, tops: Tensor) -> Tensor:
    def sampler(count: int) -> Tensor:
        relative = tops[:, None] * approximation.nodes(count, tops.device)
        return DESIGNS[kernel].gains(relative[..., None], scales)

    return approximation.fit(sampler, order, tol)


@functools.lru_cache(32)
@torch.inference_mode(False)
def _default_bank(
    kernel: str, order: int | None, tol: float, count: int, device: torch.device
) -> Tensor:
    """With its default scales, a bank is the same function of λ / lmax on every graph."""
    scales = _default_scales(kernel, count).to(device, torch.float64)
    return _bank(kernel, order, tol, scales, scales.new_ones(1))


def _reciprocal(problem: tuple[Tensor, float]) -> Tensor:
    """``W* W`` is the single filter ``sum(p_j²)``, so its inverse is one too.

    That takes 2 to 8 times fewer products than conjugate gradient would.
    """
    bank, rtol = problem
    lower, upper = _energy(bank.detach(), 64 * bank.shape[1])[..., 0].aminmax(dim=1)
    if (lower <= 1e-8 * upper).any():
        raise ValueError("the bank has no inverse: all its filters vanish at one frequency")
    condition = float((upper / lower).max())
    return approximation.truncate(
        lambda count: 1 / _energy(bank, count),
        max(rtol / condition, 1e-14 * condition**0.5),
        "choose scales that leave no gap in the spectrum",
        least_count=4 * bank.shape[1],
    )


def _energy(bank: Tensor, count: int) -> Tensor:
    return approximation.sample(bank, count).square().sum(2, keepdim=True)


def _frame_bounds(bank: Tensor) -> tuple[Tensor, Tensor]:
    count = 64 * bank.shape[1]
    energy = _energy(bank, count)[..., 0]
    lower, upper = energy.amin(1), energy.amax(1)
    # Between the samples a polynomial of degree 2 * order strays this far at most (Bernstein).
    slack = (upper - lower) * (torch.pi * bank.shape[1] / count) ** 2 / 2
    return (lower - slack).clamp(min=0), upper + slack
