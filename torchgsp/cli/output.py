"""Writing a table, so that neither an interruption nor a spreadsheet can harm anything."""

import contextlib
import csv
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from torchgsp.files.outline import is_number
from torchgsp.monitor import Task

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_AT_ONCE = 100_000


class Result(NamedTuple):
    """A table: a name and an array for each column."""

    names: Sequence[str]
    columns: Sequence[np.ndarray]


def as_text(cells: Iterable[object]) -> np.ndarray:
    """Return users' names, with an apostrophe before any that a spreadsheet would run."""

    def guard(cell: object) -> object:
        if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS):
            return cell if cell.startswith("-") and is_number(cell) else f"'{cell}"
        return cell

    return np.array(list(map(guard, cells)), object)


@contextlib.contextmanager
def replacing(path: str, inputs: Iterable[str]) -> Iterator[TextIO]:
    """Open a file that takes the place of ``path`` only if the block ends well."""
    if path in ("-", "/dev/stdout"):
        with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as stream:
            yield stream
        return
    given = Path(path)
    if given.exists() and not given.is_file():
        with given.open("w", encoding="utf-8", newline="") as stream:
            yield stream
        return
    if given.exists() and any(map(given.samefile, inputs)):
        raise ValueError(f"{path} is an input, and would be overwritten; choose another output")
    if given.exists() and not os.access(given, os.W_OK):
        raise ValueError(f"{path} is write-protected; choose another output")
    target = given.resolve()
    unfinished = target.with_name(f".torchgsp-{uuid.uuid4().hex}.part")
    try:
        with unfinished.open("x", encoding="utf-8", newline="") as stream:
            if target.exists():
                shutil.copymode(target, unfinished)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        unfinished.replace(target)
    except OSError as error:
        if error.filename == str(unfinished):
            error.filename = path
        raise
    finally:
        unfinished.unlink(missing_ok=True)


def write(stream: TextIO, result: Result) -> None:
    """Write a table as CSV. Floats get the digits that their precision has."""
    writer, size = csv.writer(stream, lineterminator="\n"), len(result.columns[0])
    writer.writerow(as_text(result.names))
    task = Task("writing")
    for start in range(0, size, _ROWS_AT_ONCE):
        task.reach(start / size)
        parts = [column[start : start + _ROWS_AT_ONCE] for column in result.columns]
        cells = [
            map("{:.7g}".format, p.tolist()) if p.dtype == np.float32 else p.tolist() for p in parts
        ]
        writer.writerows(zip(*cells, strict=True))
