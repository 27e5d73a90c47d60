"""Results that are computed on first use, without gradients, and then kept."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def _as_constant(function: Callable[..., T], *arguments: Any) -> T:
    # What is first asked for under inference mode may later be saved for a backward pass.
    with torch.inference_mode(False), torch.no_grad():
        return function(*arguments)


def constant_property(method: Callable[[Any], T]) -> functools.cached_property[T]:
    """Like ``functools.cached_property``, for a constant."""
    return functools.cached_property(functools.wraps(method)(lambda own: _as_constant(method, own)))


class Constants:
    """What functions have derived from one owner. A function is its own result's key."""

    def __init__(self, with_gradients: bool = False) -> None:
        self._with_gradients = with_gradients
        self._results: dict[Hashable, tuple[object, Any]] = {}

    def get(
        self, function: Callable[..., T], owner: Any, *key: Hashable, version: object = None
    ) -> T:
        """Return ``function(owner, *key)``. One that was kept for another version is replaced."""
        kept = self._results.get((function, key))
        if kept is None or kept[0] != version:
            new = (
                function(owner, *key)
                if self._with_gradients
                else _as_constant(function, owner, *key)
            )
            kept = self._results[function, key] = version, new
        result: T = kept[1]
        return result
