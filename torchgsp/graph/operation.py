"""What surrounds every public operation that also works on a sharded graph."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import ParamSpec, Protocol, TypeVar

from torchgsp.engine import is_transformed, opaque

P = ParamSpec("P")
T = TypeVar("T")


class Guard(Protocol):
    """Watches over the calls on an object that is only a part of something."""

    def call(self, name: str, arguments: Sequence[object]) -> AbstractContextManager[None]:
        """Surround one call."""

    def require_call(self) -> None:
        """Raise unless a call is under way."""


class Guarded:
    """An argument of operations that may have a guard."""

    _guard: Guard | None = None


def guard_of(argument: object) -> Guard | None:
    """Return an argument's guard, if it has one."""
    return argument._guard if isinstance(argument, Guarded) else None


def operation(function: Callable[P, T]) -> Callable[P, T]:
    """Keep a function from ``torch.compile``, and run it under its arguments' guard."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        given = (*args, *(kwargs[name] for name in sorted(kwargs)))
        for guard in filter(None, map(guard_of, given)):
            with guard.call(function.__qualname__, given):
                return function(*args, **kwargs)
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            if is_transformed() and not hasattr(error, "__notes__"):
                error.add_note(
                    "Under torch.func, use the layers of torchgsp.nn, not the functions."
                )
            raise

    return opaque(wrapped)
