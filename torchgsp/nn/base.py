"""What the layers share: the arguments of ``forward``, and parameters that stay positive."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import working_dtype
from torchgsp.graph import Graph
from torchgsp.graph.operation import guard_of
from torchgsp.nn import operators
from torchgsp.nn.inputs import RecentGraphs, read_parts


class GraphLayer(torch.nn.Module, ABC):
    """A layer that computes from a graph, a signal and its own values.

    Attributes:
        node_dim: The axis of a signal that has the nodes.
    """

    _compute: ClassVar[operators.Compute]
    _operator: ClassVar[Callable[..., tuple[Tensor, Tensor]]]
    node_dim = 0
    _is_node_dim_given = False

    def __init__(self, node_dim: int | None) -> None:
        super().__init__()
        self._initial: dict[str, Tensor] = {}
        self._recent = RecentGraphs()
        if node_dim is not None:
            if not isinstance(node_dim, numbers.Integral) or isinstance(node_dim, bool):
                raise ValueError(f"node_dim must be an integer, not {node_dim!r}")
            self.node_dim, self._is_node_dim_given = int(node_dim), True

    def _add(self, name: str, value: Tensor, learns: bool) -> None:
        """Register a parameter, or a buffer of the same name, so that either loads the other."""
        self._initial[name] = value.detach().cpu().double().clone()
        tensor = value.detach().to(torch.get_default_device(), torch.get_default_dtype(), copy=True)
        tensor = tensor.contiguous()  # An exported program cannot save any other.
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
    def _arguments(self) -> tuple[Any, ...]:
        """Return the tensors and settings that ``_compute`` takes after the signal."""

    def forward(
        self,
        x: Tensor,
        graph: Any = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        edge_index: Any = None,
    ) -> Tensor:
        """Apply the layer to a signal whose axis ``node_dim`` has the nodes.

        Args:
            x: The signal.
            graph: A :class:`Graph`; PyG's ``edge_index``, ``adj_t``, ``Data`` or ``Batch``; or
                anything else that :class:`Graph` takes.
            edge_weight: One weight for each edge, instead of those that ``graph`` has.
            batch: The graph of each node, where ``graph`` does not say.
            edge_index: PyG's name for ``graph``.
        """
        if (graph is None) == (edge_index is None):
            raise TypeError("a layer takes its graph once: as graph, or as edge_index")
        source = edge_index if graph is None else graph
        x = _as_signal(x, source)
        axis, key, own = self._node_axis(x), self._recent.key, self._arguments()
        x = x.movedim(axis, 0) if axis else x
        is_traced = _becomes_an_operator(source)
        if isinstance(source, Graph) and batch is None and not is_traced:
            source = source if edge_weight is None else source.with_weights(edge_weight)
        else:
            source = read_parts(source, edge_weight, batch, x.device)
            if source.num_nodes is None and (self._is_node_dim_given or self.node_dim):
                source = source._replace(num_nodes=x.shape[0])
        if is_traced:
            result = operators.call(type(self)._operator, key, x, *source, *own)
        else:
            result = operators.run(type(self)._compute, key, x, source, *own)
        return result.movedim(0, axis).contiguous() if axis else result

    def _node_axis(self, x: Tensor) -> int:
        if not -x.ndim <= self.node_dim < x.ndim:
            raise ValueError(f"node_dim is {self.node_dim}, but x has shape {tuple(x.shape)}")
        return self.node_dim % x.ndim

    def _settings(self) -> dict[str, Any]:
        """Return what printing the layer shows."""
        return {}

    def extra_repr(self) -> str:
        shown = self._settings() | ({"node_dim": self.node_dim} if self.node_dim else {})
        return ", ".join(f"{name}={value!r}" for name, value in shown.items())


def _becomes_an_operator(source: Any) -> bool:
    """A shard is no list of edges, so with one a layer is a graph break."""
    if not torch.compiler.is_compiling() or guard_of(source) is not None:
        return False
    from torchgsp.nn.tracing import is_transformed

    return not is_transformed()


def _as_signal(x: ArrayLike, source: Any) -> Tensor:
    """Integers take the graph's precision, as they do in the functions."""
    if isinstance(source, Graph):
        return checks.as_floats(x, "x", source.device, working_dtype(source.dtype))
    return checks.as_floats(x, "x")


class Range:
    """The limits of a positive parameter, which is stored as its logarithm.

    They are powers of ten, since a compiler would take floats for variables, and start again.
    """

    def __init__(self, name: str, lowest_power: int, highest_power: int) -> None:
        self._name, self._powers = name, (lowest_power, highest_power)

    def logarithm(self, value: ArrayLike, shape: tuple[int, ...]) -> Tensor:
        """Check an initial value, and return what to store."""
        with torch.device("cpu"):
            tensor = checks.as_tensor(value, self._name).cpu().double()
        low, high = (10.0**power for power in self._powers)
        checks.require_between(tensor, self._name, low, high, f"it must lie in [{low:g}, {high:g}]")
        checks.require_broadcast(tensor, self._name, shape, "the layer's shape for it")
        return tensor.log().expand(shape)

    def value(self, stored: Tensor) -> Tensor:
        """Return the parameter. Beyond a limit its gradient goes on, so that it can come back."""
        stored = stored.to(working_dtype(stored.dtype))
        low, high = (power * math.log(10) for power in self._powers)
        # Slightly inside, since the exponential is rounded.
        held = stored.detach().clamp(low, high - 1e-5)
        finite = stored.nan_to_num(math.nan, 0.0, 0.0)
        return (held + (finite - finite.detach())).exp()
