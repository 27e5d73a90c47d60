"""The command line. Torch is imported only once the arguments are known to be good."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence

from torchgsp.cli.arguments import parse


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = parse(arguments)
    try:
        with _unwinding_on_signals():
            from torchgsp.cli.commands import run

            lines = run(options)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:
        # The reader has left, as `head` does; keep Python from flushing to it again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, TypeError, RuntimeError, ImportError, MemoryError) as error:
        return _fail(str(error) or type(error).__name__)
    for line in lines:
        _say(line)
    return 0


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Treat termination and a closed terminal like Ctrl-C, which removes the unfinished output."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # Under nohup, SIGHUP stays ignored.
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, signal.default_int_handler) for number in heeded}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _fail(message: str, status: int = 1) -> int:
    _say(f"error: {message}")
    return status


def _say(message: str) -> None:
    if sys.stderr is not None:  # Without one, print would write into the output.
        with contextlib.suppress(OSError):
            print("torchgsp:", *message.splitlines(), file=sys.stderr)
