"""What surrounds every public operation that also works on a sharded graph."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import ParamSpec, Protocol, TypeVar

from torchgsp.engine import opaque
from torchgsp.engine.leaves import Holder

P = ParamSpec("P")
T = TypeVar("T")


class Guard(Protocol):
    """Watches over the calls on an object that is only a part of something."""

    def call(self, name: str, arguments: Sequence[object]) -> AbstractContextManager[None]:
        """Surround one call."""

    def require_call(self) -> None:
        """Raise unless a call is under way."""


class Guarded(Holder):
    """An argument of operations that may have a guard."""

    _guard: Guard | None = None


def guard_of(argument: object) -> Guard | None:
    """Return an argument's guard, if it has one."""
    return argument._guard if isinstance(argument, Guarded) else None


def operation(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function :func:`opaque`, and run it under its arguments' guard."""
    return operation_on()(function)


def operation_on(
    *signals: str, response: str | None = None
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Like :func:`operation`, with the parameters that :func:`opaque` must know of."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
            given = (*args, *(kwargs[name] for name in sorted(kwargs)))
            for guard in filter(None, map(guard_of, given)):
                with guard.call(function.__qualname__, given):
                    return function(*args, **kwargs)
            return function(*args, **kwargs)

        return opaque(guarded, signals, response)

    return decorate
