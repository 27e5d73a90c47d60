"""What surrounds every public operation that also works on a sharded graph."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from torchgsp.engine import ALONE, is_transformed, opaque

P = ParamSpec("P")
T = TypeVar("T")


def operation(function: Callable[P, T]) -> Callable[P, T]:
    """Keep a function from ``torch.compile``, and have all of a graph's processes fail together."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        for argument in (*args, *kwargs.values()):
            if (team := getattr(argument, "_team", ALONE)) is not ALONE:
                with team.together():
                    given = (*args, *(kwargs[name] for name in sorted(kwargs)))
                    settings = [each for each in given if isinstance(each, int | float | str)]
                    team.agree(function.__qualname__, *settings)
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
