"""The Wiener view of a mapping: Fig. 3 in Girault et al."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.graph import Graph, as_signal
from torchgsp.learning import ssl_filter
from torchgsp.spectral import fourier_basis

_FIELDS = "amplitudes", "frequencies", "before", "after"


class SmoothedMapping:
    """A filtered mapping, with its spectrum before and after at each of ``frequencies``.

    It unpacks as those four. The spectra need a Fourier basis, which is computed on first use.

    Example:
        >>> smooth_mapping(Graph.from_edges([[0], [1]]), [1, -1], alpha=0.5).frequencies
        tensor([0.0000, 1.4142])
    """

    def __init__(self, amplitudes: Tensor, graph: Graph, mapping: Tensor, k: int | None) -> None:
        self.amplitudes = amplitudes
        # Copies, so that the spectra are those of this call whenever they are asked for.
        self._graph, self._k = graph.with_weights(graph.edge_weight.clone()), k
        self._signals, self._has_gradients = (
            (mapping.clone(), amplitudes.clone()),
            torch.is_grad_enabled(),
        )

    @functools.cached_property
    def _spectra(self) -> tuple[Tensor, ...]:
        with torch.set_grad_enabled(self._has_gradients):
            basis = fourier_basis(self._graph, self._k, "normalized")
            return basis.frequencies, *map(basis.transform, self._signals)

    @property
    def frequencies(self) -> Tensor:
        """``ω = √λ`` of the normalised Laplacian's modes."""
        return self._spectra[0]

    @property
    def before(self) -> Tensor:
        """The mapping's coefficient on each mode."""
        return self._spectra[1]

    @property
    def after(self) -> Tensor:
        """Those of the amplitudes."""
        return self._spectra[2]

    def __iter__(self) -> Iterator[Tensor]:
        return (getattr(self, name) for name in _FIELDS)

    def __getitem__(self, index: int) -> Tensor:
        field: Tensor = getattr(self, _FIELDS[index])
        return field

    def __repr__(self) -> str:
        return f"SmoothedMapping(amplitudes={self.amplitudes})"


def smooth_mapping(
    graph: Graph, mapping: ArrayLike, alpha: ArrayLike, k: int | None = None
) -> SmoothedMapping:
    """Treat a rough mapping as a smooth one plus noise, and apply the Wiener filter of Eq. (7).

    The amplitudes take one solve. The spectra are on the normalised Laplacian's modes, all or the
    ``k`` lowest, so ``after = before / (1 + alpha * frequencies²)``.

    Example:
        >>> smooth_mapping(Graph.from_edges([[0], [1]]), [1, -1], alpha=0.5).amplitudes
        tensor([ 0.5000, -0.5000])
    """
    mapping = as_signal(graph, mapping, "mapping")
    if k is not None and checks.require_count(k, "k", 1) > graph.num_nodes:
        raise ValueError(f"k is {k}, but the graph has only {graph.num_nodes} nodes")
    return SmoothedMapping(ssl_filter(graph, mapping, alpha), graph, mapping, k)
