"""Running a function of plain tensors under ``torch.func``.

The solvers read values on the host and keep caches, which neither batched nor wrapped tensors
allow. Inside an autograd function every transform is peeled off, so the function runs as it would
alone, and each derivative is another such function, which repeats the forward pass.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

_Tensors = tuple[Tensor, ...]
_Function = Callable[..., _Tensors]


def call_untransformed(function: Callable[..., Tensor], *arguments: Tensor | None) -> Tensor:
    """Call a function that treats the columns of its first argument, ``(N, ...)``, apart."""
    result: Tensor = _Plain.apply(lambda *plain: (function(*plain),), True, *arguments)[0]
    return result


def _pull_back(function: _Function, count: int, needed: Sequence[int], *given: Any) -> _Tensors:
    """From ``count`` arguments and then the cotangents, return the ``needed`` gradients."""
    arguments, is_nested = list(given[:count]), torch.is_grad_enabled()
    with torch.enable_grad():
        for k in needed:
            arguments[k] = _variable(arguments[k])
        pairs = zip(function(*arguments), given[count:], strict=True)
        total = sum((output * cotangent).sum() for output, cotangent in pairs)
        variables = [arguments[k] for k in needed]
        if not isinstance(total, Tensor) or not total.requires_grad:
            return tuple(map(torch.zeros_like, variables))
        return torch.autograd.grad(total, variables, create_graph=is_nested, materialize_grads=True)


def _variable(tensor: Tensor) -> Tensor:
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


class _Plain(torch.autograd.Function):
    @staticmethod
    def forward(function: _Function, is_columnwise: bool, *arguments: Tensor | None) -> _Tensors:
        with torch.no_grad():
            return function(*(None if each is None else each.detach() for each in arguments))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: _Tensors) -> None:
        ctx.function, _, *arguments = inputs
        ctx.save_for_backward(*arguments)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        arguments = ctx.saved_tensors
        needed = [k for k, needs in enumerate(ctx.needs_input_grad[2:]) if needs]
        pull = partial(_pull_back, ctx.function, len(arguments), needed)
        found = dict(zip(needed, _Plain.apply(pull, False, *arguments, *cotangents), strict=True))
        return None, None, *map(found.get, range(len(arguments)))

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[Any, ...], function: _Function, is_columnwise: bool, *given: Any
    ) -> tuple[_Tensors, int]:
        dims = in_dims[2:]
        if is_columnwise and all(dim is None for dim in dims[1:]):
            return _Plain.apply(function, True, given[0].movedim(dims[0], 1), *given[1:]), 1
        members = []
        for k in range(info.batch_size):
            pairs = zip(given, dims, strict=True)
            parts = (whole if dim is None else whole.select(dim, k) for whole, dim in pairs)
            members.append(_Plain.apply(function, is_columnwise, *parts))
        return tuple(map(torch.stack, zip(*members, strict=True))), 0
