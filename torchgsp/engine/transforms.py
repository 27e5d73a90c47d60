"""Running a function of plain tensors under ``torch.func`` and forward-mode differentiation.

The solvers read values on the host and keep caches, which neither batched nor wrapped tensors
allow. Inside an autograd function every transform is peeled off, so the function runs as it would
alone. Each derivative, in either mode, is another such function, which repeats the forward pass.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from torchgsp.engine.leaves import Holder, merge, tensors_of, with_tensors

P = ParamSpec("P")
T = TypeVar("T")
_Tensors = tuple[Tensor, ...]
with torch.inference_mode(False):
    _ZERO = torch.zeros((), device="cpu")


def untraced(function: Callable[P, T]) -> Callable[P, T]:
    """Have ``torch.compile`` call a function as it is. A backward pass that solves needs it too."""
    disabled: list[Callable[P, T]] = []

    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        # Disabling the compiler imports it, which takes seconds.
        if not disabled and "torch._dynamo" in sys.modules:
            disabled.append(torch.compiler.disable(function))
        return (disabled[0] if disabled else function)(*args, **kwargs)

    # The compiler limits how often it traces one code object.
    wrapped.__code__ = wrapped.__code__.replace(co_name=function.__name__)
    return wraps(function)(wrapped)


class _Untransformable(torch.autograd.Function):
    """``torch.func`` refuses a function that has no ``setup_context``."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def is_transformed() -> bool:
    """Tell whether this call is inside ``torch.func.grad``, ``vmap`` or their relatives."""
    try:
        _Untransformable.apply()
    except RuntimeError:
        return True
    return False


def may_have_tangents() -> bool:
    """Tell whether this call is inside ``forward_ad.dual_level``."""
    return unpack_dual(_ZERO).primal is not _ZERO


def needs_peeling(arguments: Any) -> bool:
    """Tell whether a call with those arguments must go through :func:`call_peeled`."""
    return is_transformed() or (
        may_have_tangents()
        and any(unpack_dual(tensor).tangent is not None for tensor in tensors_of(arguments))
    )


def call_peeled(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    signals: Collection[object] = (),
) -> Any:
    """Call a function on plain tensors, with the transforms applied from the outside.

    ``signals`` are those of the arguments, ``(N, ...)``, whose columns it treats apart. ``vmap``
    over them is one call with more columns, and over anything else a loop.
    """
    given, results = (tuple(args), kwargs), []
    initialises = bool(args) and isinstance(args[0], Holder) and not vars(args[0])
    tensors = tensors_of(given)
    # Only the places are kept, so that a derivative holds no tensor of a transform that is over.
    given = with_tensors(given, [_ZERO] * len(tensors))

    def flat(*plain: Tensor) -> _Tensors:
        args, kwargs = with_tensors(given, plain)
        result = function(*args, **kwargs)
        result = args[0] if initialises else result
        outputs = tuple(tensors_of(result))
        if not torch.is_grad_enabled():  # Otherwise a derivative is repeating the call.
            results.append(with_tensors(result, [_ZERO] * len(outputs)))
        return outputs

    own = {id(signal) for signal in signals}
    columns = frozenset(k for k, each in enumerate(tensors) if id(each) in own and each.ndim)
    outputs = _Peeled.apply(_Call(flat, columns), *tensors)
    result = with_tensors(merge(results), outputs)
    return vars(args[0]).update(vars(result)) if initialises else result


@dataclass(frozen=True)
class _Call:
    """A function of tensors, or with ``wanted``, the gradients of a scalar one in those arguments.

    The function treats the columns of the arguments at the places ``columns`` apart.
    """

    function: Callable[..., Any]
    columns: frozenset[int]
    wanted: tuple[int, ...] | None = None

    @property
    def is_columnwise(self) -> bool:
        """Whether each column of each result depends on that column of the signals alone."""
        return bool(self.columns) and self.columns.issuperset(self.wanted or ())

    def __call__(self, *given: Tensor) -> _Tensors:
        if self.wanted is None:
            return tuple(self.function(*given))
        arguments, is_nested = list(given), torch.is_grad_enabled()
        with torch.enable_grad():
            for k in self.wanted:
                arguments[k] = _variable(arguments[k])
            total, variables = self.function(*arguments), [arguments[k] for k in self.wanted]
        if not isinstance(total, Tensor) or not total.requires_grad:
            return tuple(map(torch.zeros_like, variables))
        return torch.autograd.grad(total, variables, create_graph=is_nested, materialize_grads=True)

    def pull_back(self, count: int, outputs: Sequence[int], wanted: Sequence[int]) -> "_Call":
        """Return the gradients, from ``count`` arguments and then cotangents of the ``outputs``."""
        cotangents = range(count, count + len(outputs))
        columns = self.columns.union(cotangents) if self.is_columnwise else frozenset()
        return _Call(partial(_pair, self, count, outputs), columns, tuple(wanted))


def _pair(call: _Call, count: int, outputs: Sequence[int], *given: Tensor) -> Tensor | int:
    results = call(*given[:count])
    return sum((results[k] * other).sum() for k, other in zip(outputs, given[count:], strict=True))


def _variable(tensor: Tensor) -> Tensor:
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


def _present(tensors: Sequence[Tensor | None]) -> dict[int, Tensor]:
    return {k: t for k, t in enumerate(tensors) if t is not None and t.is_floating_point()}


class _Peeled(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *arguments: Tensor) -> _Tensors:
        with torch.no_grad():
            # Copies, since a result may be an argument, a view, or something that a graph keeps.
            return tuple(each.clone() for each in call(*(each.detach() for each in arguments)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: _Tensors) -> None:
        ctx.call, *arguments = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*arguments)
        ctx.save_for_forward(*arguments)
        ctx.outputs = [(each.shape, each.dtype, each.device) for each in output]

    @staticmethod
    @untraced
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        arguments, present = ctx.saved_tensors, _present(cotangents)
        needed = [k for k, needs in enumerate(ctx.needs_input_grad[1:]) if needs]
        pull = ctx.call.pull_back(len(arguments), list(present), needed)
        found = dict(zip(needed, _Peeled.apply(pull, *arguments, *present.values()), strict=True))
        return None, *map(found.get, range(len(arguments)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        """Second derivatives commute, so a gradient's tangent is another gradient's pull-back."""
        call, arguments, present = ctx.call, list(ctx.saved_tensors), _present(tangents)
        floats = [k for k, (_, dtype, _) in enumerate(ctx.outputs) if dtype.is_floating_point]
        if not floats:
            return (None,) * len(ctx.outputs)
        if call.wanted is None:  # Any result is the gradient of its product with a cotangent.
            count = len(arguments)
            call = call.pull_back(count, floats, range(count, count + len(floats)))
            for shape, dtype, device in (ctx.outputs[k] for k in floats):
                arguments.append(torch.zeros(shape, dtype=dtype, device=device))
        other = replace(call, wanted=tuple(present))
        push = other.pull_back(len(arguments), range(len(present)), call.wanted)
        found = dict(zip(floats, _Peeled.apply(push, *arguments, *present.values()), strict=True))
        return tuple(map(found.get, range(len(ctx.outputs))))

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[Any, ...], call: _Call, *given: Tensor
    ) -> tuple[_Tensors, int]:
        pairs, size = list(zip(given, in_dims[1:], strict=True)), info.batch_size
        if call.is_columnwise and all(
            dim is None or k in call.columns for k, (_, dim) in enumerate(pairs)
        ):
            wide = (
                _widen(*pair, size) if k in call.columns else pair[0]
                for k, pair in enumerate(pairs)
            )
            return _Peeled.apply(call, *wide), 1
        members = []
        for k in range(size):
            parts = (whole if dim is None else whole.select(dim, k) for whole, dim in pairs)
            members.append(_Peeled.apply(call, *parts))
        if len({tuple(each.shape for each in member) for member in members}) > 1:
            raise ValueError("under vmap, results must have one shape; loop instead")
        return tuple(map(torch.stack, zip(*members, strict=True))), 0


def _widen(signal: Tensor, dim: int | None, size: int) -> Tensor:
    """Put the axis of a ``vmap`` after that of the nodes."""
    if dim is None:
        return signal[:, None].expand(-1, size, *signal.shape[1:])
    return signal.movedim(dim, 1)
