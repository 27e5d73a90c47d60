"""A cache for constant tensors."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch

T = TypeVar("T")


class Memo:
    """Results that are computed on first use, without gradients."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result stored under ``key``, computing it if there is none."""
        if key not in self._results:
            # What is first asked for under inference mode may later be saved for a backward pass.
            with torch.inference_mode(False), torch.no_grad():
                self._results[key] = compute()
        result: T = self._results[key]
        return result
