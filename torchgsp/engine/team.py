"""The processes that hold a graph between them. Here there is one, and nothing to exchange."""

import contextlib
import math

from torch import Tensor


class Team:
    """Whatever decides a branch, or is summed over nodes, goes through these methods.

    With several processes, each calls them in the same order. The loss is the sum of theirs, so the
    gradient that one holds for a value that all share is only its own part.
    """

    rank = 0
    size = 1
    is_distributed = False
    is_together = True

    def sum(self, values: Tensor) -> Tensor:
        """Add up the processes' tensors, differentiably."""
        return values

    def max(self, values: Tensor) -> Tensor:
        """Return the largest of the processes' tensors, element by element."""
        return values

    def concatenate(self, rows: Tensor) -> Tensor:
        """Return all processes' rows."""
        return rows

    def agree(self, *facts: object) -> None:
        """Raise unless all processes give the same facts."""

    def parameter(self, value: Tensor, name: str) -> Tensor:
        """Take in a value that all processes give alike, so that each gets its whole gradient."""
        return value

    def argument(self, value: Tensor) -> Tensor:
        """Hand out a shared value, to a function whose result comes back as a parameter."""
        return value

    def together(self) -> contextlib.AbstractContextManager[None]:
        """Within this block, bad input to one process raises in all."""
        return contextlib.nullcontext()

    def peak(self, values: Tensor) -> Tensor:
        """Return the largest element of all, without a gradient; minus infinity for none."""
        own = values.detach().max() if values.numel() else values.new_tensor(-math.inf).detach()
        return self.max(own)

    def any(self, flags: Tensor | bool) -> bool:
        """Tell whether any element in any process is true."""
        return bool(flags.any() if isinstance(flags, Tensor) else flags)

    def all(self, flags: Tensor) -> bool:
        """Tell whether all elements in all processes are true."""
        return not self.any(not flags.all())


ALONE = Team()
