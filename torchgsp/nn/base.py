"""What the layers share: the arguments of ``forward``, and parameters that stay positive."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import is_transformed, working_dtype
from torchgsp.graph import Graph, operation
from torchgsp.nn.inputs import Parts, RecentGraphs, read_parts
from torchgsp.nn.transforms import call_untransformed


class GraphLayer(torch.nn.Module, ABC):
    """A layer that computes from a graph, a signal and its own values."""

    def __init__(self) -> None:
        super().__init__()
        self._initial: dict[str, Tensor] = {}
        self._recent = RecentGraphs()

    def _add(self, name: str, value: Tensor, learns: bool) -> None:
        """Register a parameter, or a buffer of the same name, so that either loads the other."""
        self._initial[name] = value.detach().cpu().double().clone()
        tensor = value.detach().to(torch.get_default_device(), torch.get_default_dtype(), copy=True)
        if learns:
            self.register_parameter(name, torch.nn.Parameter(tensor))
        else:
            self.register_buffer(name, tensor)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Return to the values that the layer was made with."""
        for name, value in self._initial.items():
            getattr(self, name).copy_(value)

    @abstractmethod
    def _values(self) -> tuple[Tensor, ...]:
        """Return the tensors that :meth:`_compute` takes."""

    @abstractmethod
    def _compute(self, graph: Graph, x: Tensor, *values: Any) -> Tensor:
        """Apply the layer, reading no tensor from ``self``."""

    @operation
    def forward(
        self, x: Tensor, graph: Any, edge_weight: Tensor | None = None, batch: Tensor | None = None
    ) -> Tensor:
        """Apply the layer to an ``(N, ...)`` signal.

        Args:
            x: The signal.
            graph: A :class:`Graph`; or PyG's ``edge_index``, ``adj_t``, ``Data`` or ``Batch``.
            edge_weight: One weight for each edge, instead of those that ``graph`` has.
            batch: The graph of each node, where ``graph`` does not say.
        """
        values = self._values()
        if isinstance(graph, Graph) and batch is None and not is_transformed():
            graph = graph if edge_weight is None else graph.with_weights(edge_weight)
            return self._compute(graph, x, *values)
        parts = read_parts(x, graph, edge_weight, batch)
        arguments: tuple[Any, ...] = x, *parts[:3], *values
        size, directed = parts[3:]

        def compute(x: Tensor, edge_index: Tensor, weights: Any, batch: Any, *own: Any) -> Tensor:
            graph = self._recent.get(Parts(edge_index, weights, batch, size, directed))
            return self._compute(graph, x, *own)

        return call_untransformed(compute, *arguments) if is_transformed() else compute(*arguments)


class Range:
    """The limits of a positive parameter, which is stored as its logarithm."""

    def __init__(self, name: str, low: float, high: float) -> None:
        self._name, self._low, self._high = name, low, high

    def logarithm(self, value: ArrayLike, shape: tuple[int, ...]) -> Tensor:
        """Check an initial value, and return what to store."""
        with torch.device("cpu"):
            tensor = checks.as_tensor(value, self._name).cpu().double()
        rule = f"it must lie in [{self._low:g}, {self._high:g}]"
        checks.require_between(tensor, self._name, self._low, self._high, rule)
        checks.require_broadcast(tensor, self._name, shape, "the layer's shape for it")
        return tensor.log().expand(shape)

    def value(self, stored: Tensor) -> Tensor:
        """Return the parameter. Beyond a limit its gradient goes on, so that it can come back."""
        stored = stored.to(working_dtype(stored.dtype))
        # Slightly inside, since the exponential is rounded.
        held = stored.detach().clamp(math.log(self._low), math.log(self._high) - 1e-5)
        finite = stored.nan_to_num(math.nan, 0.0, 0.0)
        return (held + (finite - finite.detach())).exp()
