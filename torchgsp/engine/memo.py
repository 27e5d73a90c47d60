"""A cache for constant tensors."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch

T = TypeVar("T")


class Memo:
    """Results that are computed on first use, without gradients."""

    def __init__(self) -> None:
        self._results: dict[Hashable, tuple[object, Any]] = {}

    def get(self, key: Hashable, compute: Callable[[], T], version: object = None) -> T:
        """Return the result stored under ``key``, computing it unless it is of that version."""
        stored = self._results.get(key)
        if stored is None or stored[0] != version:
            # What is first asked for under inference mode may later be saved for a backward pass.
            with torch.inference_mode(False), torch.no_grad():
                stored = self._results[key] = version, compute()
        result: T = stored[1]
        return result
