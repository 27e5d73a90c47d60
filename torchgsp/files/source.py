"""A file's bytes, and errors that name the file."""

import contextlib
import gzip
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def opened(path: FilePath) -> Iterator[bytes]:
    """Give the file's content, unpacked if it is gzipped, and put its name before any error."""
    data = Path(path).read_bytes()
    try:
        yield gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except UnicodeDecodeError:
        raise ValueError(f"{path}: this is not UTF-8 text; save it as CSV UTF-8") from None
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: {error}") from error


def listing(items: Sequence[object], most: int = 5) -> str:
    """Quote the first few items, and count the rest."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(repr(item)[:60] for item in items[:most]) + rest
