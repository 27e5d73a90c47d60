"""The graph Fourier transform."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import exact_product, opaque, root, working_dtype
from torchgsp.graph import (
    SYMMETRIC_LAPLACIANS,
    Adjacency,
    Graph,
    adjacency_of,
    as_columns,
    require_graph,
)
from torchgsp.linalg import SymmetricMatrix, lowest_modes

_MAX_ENTRIES = 20_000**2
_DENSE_NODES = 1000


@dataclass(frozen=True)
class FourierBasis:
    """Modes of a Laplacian, by rising eigenvalue.

    Attributes:
        eigenvalues: ``(K,)``.
        eigenvectors: ``(N, K)``, orthonormal, each with its largest entry positive.

    Example:
        >>> basis = fourier_basis(Graph.from_edges([[0], [1]]))
        >>> basis.transform([1, 1]).round(decimals=4).abs()
        tensor([1.4142, 0.0000])
    """

    __module__ = "torchgsp"

    eigenvalues: Tensor
    eigenvectors: Tensor

    @property
    def frequencies(self) -> Tensor:
        """``ω = √λ``, as Girault et al. define them."""
        return root(self.eigenvalues)

    def transform(self, x: ArrayLike) -> Tensor:
        """Return ``Uᵀ x``, the ``(K, ...)`` coefficients of an ``(N, ...)`` signal."""
        return _multiply(self.eigenvectors.T, x, "x")

    def inverse(self, coefficients: ArrayLike) -> Tensor:
        """Return ``U c``, the ``(N, ...)`` signal with those ``(K, ...)`` coefficients."""
        return _multiply(self.eigenvectors, coefficients, "coefficients")


@opaque
def _multiply(matrix: Tensor, signal: ArrayLike, name: str) -> Tensor:
    signal = checks.as_floats(signal, name, matrix.device, matrix.dtype)
    checks.require_shape(signal, name, (matrix.shape[1], *signal.shape[1:]), "to match the basis")
    dtype = working_dtype(signal.dtype)
    product = exact_product(matrix.to(dtype), as_columns(signal).to(dtype))
    return product.to(signal.dtype).view(len(matrix), *signal.shape[1:])


@opaque
def fourier_basis(
    graph: Graph, k: int | None = None, laplacian: str = "combinatorial", *, rtol: float = 1e-7
) -> FourierBasis:
    """Return all of a Laplacian's modes, or the ``k`` lowest, in the graph's precision.

    Simple eigenvalues are differentiable in the edge weights. So are the eigenvectors if all are
    computed, which is also how graphs of up to 1,000 nodes are handled, and none is repeated.

    Args:
        graph: A single graph. ``N * k`` may be 400 million at most.
        k: How many modes.
        laplacian: ``"combinatorial"`` or ``"normalized"``.
        rtol: For ``k`` modes of a large graph, the residual over the next few eigenvalues.

    Example:
        >>> fourier_basis(Graph.from_edges([[0, 1], [1, 2]])).eigenvalues
        tensor([0., 1., 3.])
    """
    size = require_graph(graph).num_nodes
    checks.require_choice(laplacian, "laplacian", SYMMETRIC_LAPLACIANS)
    count = size if k is None else checks.require_count(k, "k", 1)
    if count > size:
        raise ValueError(f"k is {count}, but the graph has only {size} nodes")
    if graph.num_graphs > 1:
        raise ValueError("the graphs of a batch share no Fourier basis; take them one at a time")
    if size * count > _MAX_ENTRIES:
        raise ValueError(
            f"{count:,} modes of {size:,} nodes exceed the limit of {_MAX_ENTRIES:,} entries; "
            "ask for fewer with k, or use spectral_filter, which needs none"
        )
    adjacency = adjacency_of(graph)
    matrix = adjacency.laplacian(laplacian)
    rtol = checks.require_fraction(rtol, "rtol")
    if size <= _DENSE_NODES or count > size / (8 if size**2 <= _MAX_ENTRIES else 5):
        values, vectors = torch.linalg.eigh(_dense(matrix))
        rounding = 1e-14 * values.detach()[-1:]
        values, vectors = values[:count], vectors[:, :count]
    else:
        values, vectors = _iterate(adjacency.detached(), laplacian, count, rtol)
        rounding = 2e-14 * matrix.values.detach().max()
        if matrix.values.requires_grad:
            values = (vectors * (matrix @ vectors)).sum(0)
            values, vectors = _FirstOrderOnly.apply(values, vectors, matrix.values)
    if size:
        lowest, highest = vectors.detach().aminmax(dim=0)
        vectors = vectors * torch.where(highest >= -lowest, 1, -1)
    dtype = working_dtype(graph.dtype)
    # The square root would turn the rounding in a zero eigenvalue into 1e-8.
    return FourierBasis(torch.where(values > rounding, values, 0.0).to(dtype), vectors.to(dtype))


def _iterate(
    adjacency: Adjacency, laplacian: str, count: int, rtol: float
) -> tuple[Tensor, Tensor]:
    """Each component has one mode of eigenvalue zero, which is known. Iterate for the rest."""
    components = adjacency.components()
    known = min(count, int(components.max()) + 1)
    null = (components[:, None] == torch.arange(known, device=components.device)).double()
    null = null / adjacency.scale[:, None] if laplacian == "normalized" else null
    null, zeros = null / null.square().sum(0).sqrt(), null.new_zeros(known)
    if known == count:
        return zeros, null
    values, vectors = lowest_modes(adjacency.laplacian(laplacian), null, count - known, rtol)
    # Rounding may leave equal eigenvalues out of order.
    return torch.cat([zeros, values.sort().values]), torch.cat([null, vectors], 1)


def _dense(matrix: SymmetricMatrix) -> Tensor:
    """Return the matrix, written out."""
    between, own = matrix.structure.split(matrix.values)
    low, high = matrix.structure.ends
    return own.diag().index_put_((low, high), between).index_put_((high, low), between)


class _FirstOrderOnly(torch.autograd.Function):
    """Turns the derivatives that iterated modes lack into errors, instead of silent zeros."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, vectors: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        return values.clone(), vectors.clone()

    @staticmethod
    def backward(
        ctx: Any, values: Tensor | None, vectors: Tensor | None
    ) -> tuple[Tensor | None, None, None]:
        if vectors is not None or torch.is_grad_enabled():
            raise NotImplementedError(
                "of a large graph's k lowest modes, only the eigenvalues have a derivative in the "
                "weights, and only a first; detach the eigenvectors, or use spectral_filter"
            )
        return values, None, None
