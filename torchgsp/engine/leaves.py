"""Reaching the tensors inside arguments and results: containers, dataclasses and graphs."""

import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import Tensor

Visit = Callable[[Any], Any]


class Holder:
    """An object with tensors that ``torch.func`` may differentiate in, or map over."""

    def _rebuilt(self, visit: Visit) -> Self:
        """Return a copy that holds ``visit(part)`` for each such part, and checks nothing."""
        raise NotImplementedError(f"{type(self).__name__} does not work under torch.func")

    def _fixed(self) -> tuple[Any, ...]:
        """Return what the members of a ``vmap`` must have in common to share this object."""
        return ()


def map_leaves(visit: Visit, value: Any) -> Any:
    """Return a copy of ``value`` with ``visit(leaf)`` in the place of each leaf."""
    if isinstance(value, Holder):
        if not vars(value):  # It is about to be initialised.
            return type(value).__new__(type(value))
        visit(_Fixed(value._fixed()))
        return value._rebuilt(lambda part: map_leaves(visit, part))
    if type(value) is dict:
        return {key: map_leaves(visit, part) for key, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_leaves(visit, part) for part in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map_leaves(visit, part) for part in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not callable(value):
        rebuilt = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(rebuilt, field.name, map_leaves(visit, getattr(value, field.name)))
        return rebuilt
    return visit(value)


def leaves_of(value: Any) -> list[Any]:
    """Return the leaves, in the order of :func:`map_leaves`."""
    found: list[Any] = []

    def visit(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    map_leaves(visit, value)
    return found


def tensors_of(value: Any) -> list[Tensor]:
    """Return the leaves that are tensors."""
    return list(filter(_is_tensor, leaves_of(value)))


def _is_tensor(leaf: Any) -> bool:
    """Transforms cannot wrap every sparse layout, so a constant matrix is left where it is."""
    is_compressed = isinstance(leaf, Tensor) and leaf.layout not in (
        torch.strided,
        torch.sparse_coo,
    )
    return isinstance(leaf, Tensor) and (leaf.requires_grad or not is_compressed)


def with_tensors(value: Any, tensors: Iterable[Tensor]) -> Any:
    """The reverse of :func:`tensors_of`."""
    remaining = iter(tensors)
    return map_leaves(lambda leaf: next(remaining) if _is_tensor(leaf) else leaf, value)


def merge(members: list[Any]) -> Any:
    """Return one result for the members of a ``vmap``, whose tensors are still to be filled in.

    Of a count, such as that of the iterations, it has the largest.
    """
    if len(members) == 1:
        return members[0]
    places = zip(*map(leaves_of, members), strict=True)

    def visit(first: Any) -> Any:
        leaves = next(places)
        if type(first) is int:
            return max(leaves)
        if isinstance(first, Tensor) or all(leaf == first for leaf in leaves[1:]):
            return first
        raise ValueError(
            "under vmap, results may differ only in their tensors, and graphs only in their "
            "weights; loop instead, or put the graphs in one batch"
        )

    return map_leaves(visit, members[0])


class _Fixed:
    def __init__(self, facts: tuple[Any, ...]) -> None:
        self.facts = facts

    def __eq__(self, other: Any) -> bool:
        pairs = zip(self.facts, other.facts, strict=True)
        return all(a.equal(b) if isinstance(a, Tensor) else a == b for a, b in pairs)
