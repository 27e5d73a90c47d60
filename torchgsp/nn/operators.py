"""A layer's computation as one ``torch.library`` operator, for compiling and exporting.

An operator takes the graph as plain tensors, and builds it or finds it at run time. So the shape of
its result depends on the signal's alone, and checks and stopping rules work as they do eagerly.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from torchgsp.graph import Graph
from torchgsp.graph.operation import operation_on
from torchgsp.nn.inputs import Parts, find_graph, require_node_axis, require_rows

Compute = Callable[..., Tensor]
"""Takes a graph, an ``(N, ...)`` signal, and a layer's tensors and settings."""

# Exported programs name these operators and their arguments, so arguments may only be appended.
_INPUTS = (
    "Tensor key, Tensor x, Tensor edge_index, Tensor? edge_weight, Tensor? batch, "
    "SymInt? num_nodes, bool directed"
)
_OWN = 2 + len(Parts._fields)


@operation_on("x")
def run(compute: Compute, key: Tensor, x: Tensor, graph: Graph | Parts, *own: Any) -> Tensor:
    """Apply a layer now."""
    if isinstance(graph, Parts) and graph.num_nodes is None:
        if graph.batch is None:
            require_node_axis(x, graph.edge_index)
        graph = graph._replace(num_nodes=len(x) if graph.batch is None else graph.batch.numel())
    require_rows(x, graph.num_nodes or 0)
    return compute(find_graph(graph, key) if isinstance(graph, Parts) else graph, x, *own)


class _Tape(NamedTuple):
    """Autograd's record of one call, from the inputs at the places ``wanted`` to the result."""

    wanted: list[int]
    variables: list[Tensor]
    result: GradientEdge | None


# A tape lasts as long as the token that its operator returned, or until it is used.
_tapes = weakref.WeakKeyDictionary[torch.UntypedStorage, _Tape]()


def define(
    name: str, arguments: str, compute: Compute, added_axes: Callable[..., Sequence[int]]
) -> Callable[..., tuple[Tensor, Tensor]]:
    """Register ``torchgsp::name`` and ``torchgsp::name_backward``, and return the first.

    It takes the places of the inputs whose gradients are expected, and then the inputs. It returns
    the result, and a token with which the backward pass need not repeat the forward one.

    Args:
        name: The operator's.
        arguments: The schema of what ``compute`` takes after the signal.
        compute: The layer's function.
        added_axes: From those arguments, the sizes of the axes that follow the signal's.
    """

    def apply(*inputs: Any) -> Tensor:
        return run(compute, inputs[0], inputs[1], Parts(*inputs[2:_OWN]), *inputs[_OWN:])

    def forward(wanted: list[int], *inputs: Any) -> tuple[Tensor, Tensor]:
        token = torch.zeros(1, dtype=torch.uint8, device=inputs[1].device)
        if not wanted:
            result = apply(*inputs)
            return (
                result.contiguous() if result.numel() else result.new_empty(result.shape)
            ), token
        result, _tapes[token.untyped_storage()] = _record(apply, wanted, inputs)
        return _copy(result.detach()), token

    def backward(grad: Tensor, token: Tensor, wanted: list[int], *inputs: Any) -> list[Tensor]:
        tape = _tapes.pop(token.untyped_storage(), None)
        if tape is None or tape.wanted != wanted:
            tape = _record(apply, wanted, inputs)[1]
        with torch.inference_mode(False):
            return list(map(_copy, _gradients(tape.result, tape.variables, grad, False)))

    def fake_forward(wanted: list[int], *inputs: Any) -> tuple[Tensor, Tensor]:
        x = inputs[1]
        return x.new_empty(*x.shape, *added_axes(*inputs[_OWN:])), x.new_empty(1, dtype=torch.uint8)

    def fake_backward(grad: Tensor, token: Tensor, wanted: list[int], *inputs: Any) -> list[Tensor]:
        return [inputs[k].new_empty(inputs[k].shape) for k in wanted]

    def rule(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Any, ...]:
        token, *tensors = ctx.saved_tensors
        inputs = [other if t is None else t for t, other in zip(tensors, ctx.others, strict=True)]
        wanted = [k for k, needs in enumerate(ctx.needs_input_grad[1:]) if needs]
        if torch.is_grad_enabled():  # For a second derivative, which is never compiled.
            for k in wanted:
                inputs[k] = inputs[k].view_as(inputs[k])
            found = _gradients(_edge(apply(*inputs)), [inputs[k] for k in wanted], grad, True)
        else:
            found = adjoint(grad, token, wanted, *inputs)
        by_place = dict(zip(wanted, found, strict=True))
        # Torch takes an empty list for one of tensors.
        first: list[None] | None = [] if ctx.needs_input_grad[0] == [] else None
        return first, *map(by_place.get, range(len(inputs)))

    inputs = f"int[] wanted, {_INPUTS}, {arguments}"
    operator = _register(name, f"({inputs}) -> (Tensor, Tensor)", forward, fake_forward)
    schema = f"(Tensor grad, Tensor token, {inputs}) -> Tensor[]"
    adjoint = _register(f"{name}_backward", schema, backward, fake_backward)
    operator.register_autograd(rule, setup_context=_save)
    overload: Callable[..., tuple[Tensor, Tensor]] = getattr(torch.ops.torchgsp, name).default
    return overload


def _register(name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    # The solvers wait for the device, which a CUDA graph cannot.
    tags = [torch.Tag.cudagraph_unsafe]
    operator = torch.library.custom_op(
        f"torchgsp::{name}", real, mutates_args=(), schema=schema, tags=tags
    )
    operator.register_fake(fake)
    return operator


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *(t if isinstance(t, Tensor) else None for t in inputs[1:]))
    ctx.others = [None if isinstance(t, Tensor) else t for t in inputs[1:]]


def _record(apply: Compute, wanted: list[int], given: Sequence[Any]) -> tuple[Tensor, _Tape]:
    # Operators run below autograd, which this switches on again.
    with torch.inference_mode(False), torch.enable_grad():
        # Compiled code may overwrite the memory of inputs and results, so the tape has its own.
        inputs = [t.detach().clone() if _is_floating(t) else t for t in given]
        variables = [inputs[k].requires_grad_() for k in wanted]
        result = apply(*inputs)
        return result, _Tape(wanted, variables, _edge(result))


def _is_floating(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _edge(result: Tensor) -> GradientEdge | None:
    return get_gradient_edge(result) if result.requires_grad else None


def _gradients(
    result: GradientEdge | None, variables: list[Tensor], grad: Tensor, is_nested: bool
) -> Sequence[Tensor]:
    if result is None:
        return [torch.zeros_like(variable) for variable in variables]
    return torch.autograd.grad(
        [result], variables, [grad], create_graph=is_nested, materialize_grads=True
    )


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def call(operator: Callable[..., tuple[Tensor, Tensor]], *inputs: Any) -> Tensor:
    """Apply a layer in a trace. An exported program may never train, so it records no tape."""
    from torchgsp.nn.tracing import is_exporting

    trains = torch.is_grad_enabled() and not is_exporting()
    wanted = [
        k for k, t in enumerate(inputs) if trains and isinstance(t, Tensor) and t.requires_grad
    ]
    return operator(wanted, *inputs)[0]
