"""Progress bars and residual histories, for the calls inside a ``with`` block."""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from tqdm import tqdm

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.1


@dataclass
class History:
    """One run of a solver.

    Attributes:
        name: The solver.
        iterations: When the residual was read, which on a GPU is not on every iteration.
        residuals: The relative residual of the slowest column at those times.
    """

    __module__ = "torchgsp"

    name: str
    iterations: list[int] = field(default_factory=list)
    residuals: list[float] = field(default_factory=list)


@dataclass
class _Watch:
    bar: tqdm
    histories: list[History] = field(default_factory=list)
    leaders: list["Task"] = field(default_factory=list)


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)


@contextlib.contextmanager
def progress(bar: bool = True) -> Iterator[list[History]]:
    """Show a bar on standard error once the block has taken a second, and record the solvers' runs.

    Within another such block, it reports to that one's bar.

    Example:
        >>> import torchgsp as tg
        >>> with progress(bar=False) as histories:
        ...     _ = tg.ssl_filter(tg.generators.path(3), [1, 0, 0], alpha=1.0)
        >>> histories[0].name, histories[0].residuals[0]
        ('conjugate gradient', 1.0)
    """
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    timing = {"delay": _QUIET_SECONDS, "mininterval": _REFRESH_SECONDS, "miniters": 0}
    with tqdm(total=1, bar_format=layout, leave=False, disable=not bar, **timing) as shown:
        outer = _watch.get()
        watch = _Watch(shown) if outer is None else _Watch(outer.bar, [], outer.leaders)
        token = _watch.set(watch)
        try:
            yield watch.histories
        finally:
            _watch.reset(token)
            if outer is not None:
                outer.histories += watch.histories


class Task:
    """A stretch of work that reports to :func:`progress`."""

    def __init__(self, name: str) -> None:
        self._watch = _watch.get()
        self._history = History(name)
        self.is_watched = self._watch is not None

    def reach(self, share: float) -> None:
        """Say how much of the work is done."""
        if self._watch is not None and self._watch.leaders[:1] in ([], [self]):
            bar = self._watch.bar
            bar.desc = self._history.name
            bar.update(min(max(share, 1e-9), 1 - 1e-9) - bar.n)

    def converge(self, iteration: int, residual: float, goal: float) -> None:
        """Record a relative residual, which is on its way from 1 to ``goal``."""
        if self._watch is None:
            return
        if not self._history.iterations:
            self._watch.histories.append(self._history)
        self._history.iterations.append(iteration)
        self._history.residuals.append(residual)
        is_on_the_way = 0 < goal < residual and goal < 1
        self.reach(math.log(residual) / math.log(goal) if is_on_the_way else 1.0)


@contextlib.contextmanager
def leading(name: str) -> Iterator[Task]:
    """Start a task that keeps the bar from those inside it. This also works as a decorator."""
    task, watch = Task(name), _watch.get()
    leaders = [] if watch is None else watch.leaders
    leaders.append(task)
    try:
        yield task
    finally:
        leaders.pop()


def current_task() -> Task:
    """Return the task that :func:`leading` started last."""
    watch = _watch.get()
    return watch.leaders[-1] if watch is not None and watch.leaders else Task("")
