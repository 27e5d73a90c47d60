"""The Laplacian pyramid of Shuman, Faraji and Vandergheynst."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import gather, opaque, scatter_sum, working_dtype
from torchgsp.engine.indexing import inverse_permutation
from torchgsp.engine.searches import components
from torchgsp.graph import Graph, adjacency_of, as_columns, as_finite_signal, require_graph
from torchgsp.linalg import Stopping
from torchgsp.monitor import current_task, leading
from torchgsp.multiscale.grounded import Grounded, inner_edges
from torchgsp.multiscale.kron import as_nodes, kron_reduce
from torchgsp.spectral import spectral_filter


class PyramidCoefficients(NamedTuple):
    """A signal in a :class:`Pyramid`.

    Attributes:
        coarse: The signal on the smallest graph.
        details: For each other graph, the largest first, what the next level fails to predict.
    """

    coarse: Tensor
    details: list[Tensor]


class Pyramid:
    """A signal as a coarse version on a small graph, and the details at each finer level.

    Each level keeps half of the nodes, and joins them by :func:`kron_reduce`. From a signal
    ``x`` on one level, the next gets ``(I + smoothing L)⁻¹ x`` at the kept nodes. The detail is
    ``x`` less the harmonic interpolation of those values, so synthesis restores ``x`` exactly.
    Both are differentiable in the signal, the weights and the smoothing.

    Args:
        graph: The finest graph. Build a new pyramid when its weights change.
        levels: How many times to reduce it, or for each time the nodes to keep, numbered as in the
            graph before. By default they follow one colour of a maximum spanning tree.
        smoothing: The number above, or any response for :func:`spectral_filter`.
        epsilon: Interpolate with ``L + epsilon I``, which draws the values towards zero.
        sparsify: As for :func:`kron_reduce`. Without it, the small graphs are nearly complete.

    Attributes:
        graphs: The ``levels + 1`` graphs, from the finest to the coarsest.
        nodes: For each but the last, the nodes that the next one keeps.

    Example:
        >>> import torch, torchgsp as tg
        >>> pyramid = Pyramid(tg.generators.path(8), 2)
        >>> [graph.num_nodes for graph in pyramid.graphs]
        [8, 4, 2]
        >>> coefficients = pyramid.analysis(torch.arange(8.0))
        >>> torch.allclose(pyramid.synthesis(coefficients), torch.arange(8.0))
        True
    """

    __module__ = "torchgsp"

    @opaque
    @leading("pyramid")
    def __init__(
        self,
        graph: Graph,
        levels: int | Sequence[ArrayLike],
        *,
        smoothing: ArrayLike | Callable[[Tensor], Tensor] = 2.0,
        epsilon: float = 0.0,
        sparsify: bool = True,
    ) -> None:
        self.graphs, self.nodes = [require_graph(graph)], list[Tensor]()
        self._smoothing, self._epsilon = smoothing, float(epsilon)
        checks.require_not_negative(checks.as_number(epsilon, "epsilon", graph.device), "epsilon")
        if not callable(smoothing):
            strength = checks.as_number(smoothing, "smoothing", graph.device)
            checks.require_positive(strength, "smoothing")
        choices: Sequence[ArrayLike | None] = (
            levels
            if isinstance(levels, Sequence)
            else [None] * checks.require_count(levels, "levels", 0)
        )
        for kept in choices:
            current_task().reach(1 - 0.5 ** len(self.nodes))
            finer = self.graphs[-1]
            self.nodes.append(as_nodes(finer, _half(finer) if kept is None else kept))
            self.graphs.append(kron_reduce(finer, self.nodes[-1], sparsify=sparsify, samples=2))

    @opaque
    def approximations(self, x: ArrayLike) -> list[Tensor]:
        """Return the ``(N, ...)`` signal on each of the graphs, starting with itself."""
        signals = [as_finite_signal(self.graphs[0], x, "x")]
        for graph, nodes in zip(self.graphs, self.nodes, strict=False):
            signals.append(gather(self._smooth(graph, signals[-1]), nodes))
        return signals

    @opaque
    def analysis(self, x: ArrayLike) -> PyramidCoefficients:
        """Return the coefficients of an ``(N, ...)`` signal."""
        *signals, coarse = self.approximations(x)
        details, restored = list[Tensor](), coarse
        # Predicting from what synthesis will see, to the bit, cancels the solver's error.
        for level in reversed(range(len(signals))):
            predicted = self._predict(level, restored)
            details.insert(0, signals[level] - predicted)
            restored = predicted + details[0]
        return PyramidCoefficients(coarse, details)

    @opaque
    def synthesis(self, coefficients: tuple[ArrayLike, Sequence[ArrayLike]]) -> Tensor:
        """Return the signal that has these coefficients: the inverse of :meth:`analysis`."""
        coarse, details = coefficients
        if len(details) != len(self.nodes):
            raise ValueError(
                f"the pyramid has {len(self.nodes)} levels, but details has {len(details)}"
            )
        signal = as_finite_signal(self.graphs[-1], coarse, "coarse")
        for level in reversed(range(len(details))):
            graph, name = self.graphs[level], f"details[{level}]"
            detail = as_finite_signal(graph, details[level], name)
            shape = graph.num_nodes, *signal.shape[1:]
            checks.require_shape(detail, name, shape, "with the columns of coarse")
            signal = self._predict(level, signal) + detail
        return signal

    def _smooth(self, graph: Graph, x: Tensor) -> Tensor:
        if callable(self._smoothing):
            return spectral_filter(graph, x, self._smoothing)
        adjacency = adjacency_of(graph)
        ground = 1 / checks.as_number(self._smoothing, "smoothing", graph.device)
        system = Grounded(adjacency.structure, adjacency.weight, ground)
        smooth = system.solve(ground * as_columns(x).double(), _stopping(x))
        return smooth.to(x.dtype).view(x.shape)

    def _predict(self, level: int, coarse: Tensor) -> Tensor:
        """Interpolate to a level from the next. A component that has no kept node gets zero."""
        adjacency, nodes = adjacency_of(self.graphs[level]), self.nodes[level]
        structure, weights = adjacency.structure, adjacency.weight
        known = scatter_sum(as_columns(coarse).double(), nodes, structure.num_nodes)
        is_kept = scatter_sum(weights.new_ones(len(nodes), 1), nodes, structure.num_nodes)
        is_free = ((is_kept == 0) & (adjacency.sum_over_component(is_kept) > 0))[:, 0]
        # Each free node's edges to kept nodes, summed with their values and then alone.
        sums = -(adjacency.laplacian("combinatorial") @ torch.cat([known, is_kept], 1))[is_free]
        part, is_inner = inner_edges(structure, is_free)
        system = Grounded(part, weights[is_inner], sums[:, -1] + self._epsilon)
        filled = known.index_put((is_free,), system.solve(sums[:, :-1], _stopping(coarse)))
        return filled.to(coarse.dtype).view(structure.num_nodes, *coarse.shape[1:])


def _stopping(x: Tensor) -> Stopping:
    return Stopping.for_user(working_dtype(x.dtype), None, None)


def _half(graph: Graph) -> Tensor:
    """Mark half of each component: one colour, with nodes added or dropped by their degree."""
    adjacency = adjacency_of(graph).detached()
    own, order = adjacency.components(), adjacency.degree.argsort(descending=True, stable=True)
    order = order[(2 * own + ~_one_colour(graph))[order].argsort(stable=True)]
    sizes = own.bincount()
    return inverse_permutation(order) < (sizes.cumsum(0) - sizes // 2)[own]


def _one_colour(graph: Graph) -> Tensor:
    """Colour a maximum spanning forest, and mark the colour of each component's first node.

    Every other node then has its heaviest edge to a marked one (Nguyen and Do).
    """
    adjacency, size = adjacency_of(graph).detached(), graph.num_nodes
    forest = minimum_spanning_tree(adjacency.to_lengths(-adjacency.weight)).tocoo()
    low, high = (torch.as_tensor(end, device=graph.device).long() for end in forest.coords)
    # In two copies of the forest whose edges all cross over, the colours fall apart.
    ends = torch.stack([torch.cat([low, low + size]), torch.cat([high + size, high])])
    return torch.lt(*components(ends, 2 * size).view(2, size))
