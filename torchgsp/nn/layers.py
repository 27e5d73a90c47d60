"""The four layers."""

import math
from typing import Any

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.graph import LAPLACIANS, Graph
from torchgsp.learning import ssl_filter
from torchgsp.learning.label_filter import MAX_ALPHA
from torchgsp.nn import functions
from torchgsp.nn.base import GraphLayer, Range
from torchgsp.spectral import Wavelets, approximation
from torchgsp.spectral.banks import DESIGNS
from torchgsp.spectral.filtering import Response, sample_response

_ALPHA = Range("alpha", -10, int(math.log10(MAX_ALPHA)))
_SCALES = Range("scales", -3, 5)
_LAM = Range("lam", -10, 10)
_TAU = Range("tau", -6, 6)


class SSLFilter(GraphLayer):
    """:func:`ssl_filter` as a layer: PyG's ``APPNP`` run to convergence, with ``1 / (1 + α)``.

    Args:
        alpha: The first strength of the smoothing: a number, or one for each channel.
        sigma: The first σ.
        channels: The size of the signal's last axis, to learn one α for each channel.
        learn_alpha, learn_sigma: Whether each is a parameter, or a constant.
        rtol: As in :func:`ssl_filter`.
        node_dim: The axis of the nodes: by default 0, and -2 for PyG's batch-first signals.

    Example:
        >>> SSLFilter(alpha=1.0)(torch.tensor([1.0, 0, 0]), torch.tensor([[0, 1], [1, 2]])).detach()
        tensor([0.5833, 0.2357, 0.0833])
    """

    log_alpha: Tensor
    sigma: Tensor
    _compute, _operator = ssl_filter, functions.SSL_FILTER

    def __init__(
        self,
        alpha: ArrayLike = 9.0,
        sigma: float = 0.5,
        *,
        channels: int | None = None,
        learn_alpha: bool = True,
        learn_sigma: bool = False,
        rtol: float | None = None,
        node_dim: int | None = None,
    ) -> None:
        super().__init__(node_dim)
        with torch.device("cpu"):
            shape = tuple(checks.as_tensor(alpha, "alpha").shape)
            first_sigma = checks.as_number(sigma, "sigma", torch.device("cpu"))
        if channels is not None:
            shape = (checks.require_count(channels, "channels", 1),)
        self._add("log_alpha", _ALPHA.logarithm(alpha, shape), learn_alpha)
        self._add("sigma", first_sigma, learn_sigma)
        self.rtol = None if rtol is None else checks.require_fraction(rtol, "rtol")

    @property
    def alpha(self) -> Tensor:
        """The present α."""
        return _ALPHA.value(self.log_alpha)

    def _arguments(self) -> tuple[Any, ...]:
        return self.alpha, self.sigma, self.rtol

    def _settings(self) -> dict[str, Any]:
        return {"channels": self.log_alpha.numel()} if self.log_alpha.ndim else {}


class ChebyshevFilter(GraphLayer):
    """A filter, or a bank, whose response is a learnable polynomial in ``λ / lmax``.

    Args:
        order: The polynomial's degree, and so the hops that it reaches.
        n_filters: The size of a bank, which adds a last axis to the result.
        response: The first response, as a function of ``λ / lmax``. By default one filter passes
            everything, and a bank is overlapping bands from low to high that add up to that.
        laplacian: ``"normalized"``, ``"combinatorial"`` or ``"random_walk"``.
        lmax: A bound on the spectrum. The default is 2, or else :meth:`Graph.lmax` for the
            combinatorial Laplacian.
        node_dim: As in :class:`SSLFilter`.

    Attributes:
        coefficients: ``(order + 1,)`` or ``(order + 1, n_filters)``, of ``T_k(2 λ / lmax - 1)``.

    Example:
        >>> low_pass = ChebyshevFilter(1, response=lambda u: 1 - u)
        >>> low_pass(torch.tensor([1.0, 0.0]), torch.tensor([[0], [1]])).detach()
        tensor([0.5000, 0.5000])
    """

    coefficients: Tensor
    _compute, _operator = functions.chebyshev, functions.CHEBYSHEV_FILTER

    def __init__(
        self,
        order: int = 10,
        n_filters: int | None = None,
        *,
        response: Response | None = None,
        laplacian: str = "normalized",
        lmax: float | None = None,
        node_dim: int | None = None,
    ) -> None:
        super().__init__(node_dim)
        approximation.require_order(checks.require_count(order, "order", 0))
        self.laplacian = checks.require_choice(laplacian, "laplacian", LAPLACIANS)
        self.lmax = 2.0 if lmax is None and laplacian != "combinatorial" else lmax
        bank = () if n_filters is None else (checks.require_count(n_filters, "n_filters", 1),)
        with torch.device("cpu"):
            nodes = approximation.nodes(order + 1, torch.device("cpu"))
            gains = _bands(nodes, bank) if response is None else sample_response(response, nodes)
        if bank:
            gains = gains.reshape(order + 1, -1)
            checks.require_broadcast(gains, "the response", (order + 1, *bank), "n_filters")
            gains = gains.expand(-1, *bank)
        coefficients = approximation.interpolate(gains.reshape(1, order + 1, -1))
        self._add("coefficients", coefficients.reshape(gains.shape), learns=True)

    def response(self, relative: ArrayLike) -> Tensor:
        """Return the present gains at ``(M,)`` values of ``λ / lmax``."""
        coefficients = self.coefficients.double()
        angles = (2 * checks.as_floats(relative, "relative").to(coefficients) - 1).acos()
        degrees = torch.arange(len(coefficients), device=angles.device)
        return ((angles[..., None] * degrees).cos() @ coefficients).to(self.coefficients.dtype)

    def _arguments(self) -> tuple[Any, ...]:
        return self.coefficients, self.laplacian, _as_tensor(self.lmax)

    def _settings(self) -> dict[str, Any]:
        terms, *bank = self.coefficients.shape
        filters = {"n_filters": bank[0]} if bank else {}
        return {"order": terms - 1, **filters, "laplacian": self.laplacian}


def _as_tensor(setting: ArrayLike | None) -> Tensor | None:
    if setting is None or isinstance(setting, Tensor):
        return setting
    if isinstance(setting, float):  # A compiler can keep a factor variable, but not a literal.
        return torch.ones((), dtype=torch.float64, device="cpu") * setting
    return torch.tensor(setting, dtype=torch.float64, device="cpu")


def _bands(nodes: Tensor, bank: tuple[int, ...]) -> Tensor:
    """Return Bernstein's polynomials, which are positive and add up to 1."""
    if not bank:
        return torch.ones_like(nodes)
    binomial = torch.distributions.Binomial(bank[0] - 1, nodes[:, None])
    gains: Tensor = binomial.log_prob(torch.arange(bank[0]).double()).exp()
    return gains


class _WaveletLayer(GraphLayer):
    """Holds the arguments of :class:`Wavelets`."""

    log_scales: Tensor

    def __init__(
        self, node_dim: int | None, learn_scales: bool, scales: ArrayLike | None, **options: Any
    ) -> None:
        super().__init__(node_dim)
        with torch.device("cpu"):
            trial = Wavelets(Graph.from_edges([[0], [1]]), scales=scales, **options)
            design = DESIGNS[options["kernel"]].scales
            if scales is None and design is not None:
                scales = design(trial.n_scales)
        self._options: dict[str, Any] = options | {"n_scales": trial.n_scales, "relative": True}
        self._has_scales = scales is not None
        if scales is not None:
            self._add("log_scales", _SCALES.logarithm(scales, (trial.n_scales,)), learn_scales)

    @property
    def scales(self) -> Tensor | None:
        """The present scales, times ``lmax``; ``None`` for a kernel that has no scales."""
        return _SCALES.value(self.log_scales) if self._has_scales else None

    def _arguments(self) -> tuple[Any, ...]:
        return self.scales, *self._settings().values(), _as_tensor(self._options["lmax"])

    def wavelets(self, graph: Graph) -> Wavelets:
        """Return the transform with the present scales, for its inverse, bounds and responses."""
        return Wavelets(graph, scales=self.scales, **self._options)

    def _settings(self) -> dict[str, Any]:
        return {name: self._options[name] for name in ("n_scales", "kernel", "laplacian", "order")}


class WaveletTransform(_WaveletLayer):
    """:meth:`Wavelets.analysis` as a layer, from ``(N, ...)`` to ``(N, ..., J + 1)``.

    The arguments are those of :class:`Wavelets`. The scales are in units of ``1 / lmax``, so that
    they carry over from graph to graph, and are learned if the kernel has any. For mini-batches,
    ``laplacian="normalized", lmax=2`` spares the search for each new graph's ``lmax``.

    Example:
        >>> WaveletTransform(n_scales=3)(torch.ones(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 8, 4])
    """

    _compute, _operator = functions.wavelet_transform, functions.WAVELET_TRANSFORM

    def __init__(
        self,
        n_scales: int | None = None,
        kernel: str = "abspline",
        laplacian: str = "combinatorial",
        order: int | None = None,
        lmax: float | None = None,
        *,
        scales: ArrayLike | None = None,
        learn_scales: bool = True,
        node_dim: int | None = None,
    ) -> None:
        options = {"kernel": kernel, "laplacian": laplacian, "order": order, "lmax": lmax}
        super().__init__(node_dim, learn_scales, scales, n_scales=n_scales, **options)


class SparseRecovery(_WaveletLayer):
    """:func:`wavelet_lasso` as a layer: it denoises a signal, and fills in where it is NaN.

    Args:
        lam: The first λ.
        tau: The first weight of each scale.
        steps: Unroll this many steps, instead of converging and differentiating implicitly.
        p: Use :func:`wavelet_mixed_norm` with this exponent and ``eps`` instead, without λ.
        learn_scales: Whether the wavelets' scales are parameters too.
        tol: As in :func:`wavelet_lasso`.
        n_scales, kernel, laplacian, order, lmax, node_dim: As in :class:`WaveletTransform`.

    Example:
        >>> x = torch.tensor([1.0, math.nan, 1.0])
        >>> SparseRecovery()(x, torch.tensor([[0, 1], [1, 2]])).detach()
        tensor([1., 1., 1.])
    """

    log_lam: Tensor
    log_tau: Tensor
    _compute, _operator = functions.sparse_recovery, functions.SPARSE_RECOVERY

    def __init__(
        self,
        lam: float = 0.1,
        tau: ArrayLike = 1.0,
        *,
        steps: int | None = None,
        p: float | None = None,
        eps: float = 1e-4,
        learn_scales: bool = False,
        tol: float | None = None,
        n_scales: int | None = None,
        kernel: str = "abspline",
        laplacian: str = "combinatorial",
        order: int | None = None,
        lmax: float | None = None,
        node_dim: int | None = None,
    ) -> None:
        options = {"kernel": kernel, "laplacian": laplacian, "order": order, "lmax": lmax}
        super().__init__(node_dim, learn_scales, None, n_scales=n_scales, **options)
        self.steps = None if steps is None else checks.require_count(steps, "steps", 1)
        self.p, self.eps, self.tol = p, eps, tol
        self._add("log_lam", _LAM.logarithm(lam, ()), learns=p is None)
        self._add("log_tau", _TAU.logarithm(tau, (self._options["n_scales"],)), learns=True)

    @property
    def lam(self) -> Tensor:
        """The present λ."""
        return _LAM.value(self.log_lam)

    @property
    def tau(self) -> Tensor:
        """The present weight of each scale."""
        return _TAU.value(self.log_tau)

    def forward(
        self,
        x: Tensor,
        graph: Any = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        edge_index: Any = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """As for the other layers. ``mask``, ``(N,)`` or like ``x``, marks the known values."""
        if mask is not None:
            x = checks.as_floats(x, "x")
            axis, mask = self._node_axis(x), checks.as_tensor(mask, "mask", x.device)
            mask = checks.as_mask(mask, x.movedim(axis, 0) if mask.ndim == 1 else x)
            mask = mask.view(-1, *[1] * (x.ndim - axis - 1)) if mask.ndim == 1 else mask
            x = torch.where(mask, x, math.nan)
        return super().forward(x, graph, edge_weight, batch, edge_index=edge_index)

    def _arguments(self) -> tuple[Any, ...]:
        penalty = self.lam, self.tau, self.p, _as_tensor(self.eps)
        return *penalty, self.tol, self.steps, *super()._arguments()
