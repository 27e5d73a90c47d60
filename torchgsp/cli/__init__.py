"""The command line. Torch is imported only once the arguments are known to be good."""

import os
import signal
import sys
from collections.abc import Sequence

from torchgsp.cli.arguments import parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = parser().parse_args(arguments)
    # Being terminated then unwinds like Ctrl-C, which removes the unfinished output.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from torchgsp.cli.commands import run

        run(options)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:
        # The reader has left, as `head` does; keep Python from flushing to it again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, TypeError, RuntimeError, ImportError, MemoryError) as error:
        return _fail(str(error) or type(error).__name__)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _fail(message: str, status: int = 1) -> int:
    print("torchgsp: error:", *message.split(), file=sys.stderr)
    return status
