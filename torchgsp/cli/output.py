"""Writing a table, so that neither an interruption nor a spreadsheet can harm anything."""

import contextlib
import csv
import importlib.util
import io
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from torchgsp.files.names import is_number
from torchgsp.monitor import Task

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_AT_ONCE = 100_000


class Result(NamedTuple):
    """A table: a name and an array for each column. NaN and ``None`` are empty cells."""

    names: Sequence[str]
    columns: Sequence[np.ndarray]


def as_names(names: Iterable[object]) -> np.ndarray:
    """Return ids or classes as a column."""
    return np.array(list(names), object)


@contextlib.contextmanager
def replacing(path: str, inputs: Iterable[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of ``path`` only if the block ends well."""
    given = Path(path)
    if _is_parquet(path) and importlib.util.find_spec("pyarrow") is None:
        raise ImportError(f"{path} needs pyarrow: run `pip install pyarrow`")
    if os.path.basename(path) in ("", ".", "..") or (path != "-" and given.is_dir()):
        raise ValueError(f"{path!r} names a folder, but the output must be a file")
    if path != "-" and given.is_file() and any(map(given.samefile, inputs)):
        raise ValueError(f"{path} is an input, and would be overwritten; choose another output")
    descriptor = _descriptor(path)
    if descriptor is not None or (given.exists() and not given.is_file()):
        is_ours = descriptor is None
        with open(path if descriptor is None else descriptor, "wb", closefd=is_ours) as stream:
            yield stream
        return
    if given.exists() and not os.access(given, os.W_OK):
        raise ValueError(f"{path} is write-protected; choose another output")
    target = given.resolve()
    unfinished = target.with_name(f".torchgsp-{uuid.uuid4().hex}.part")
    try:
        with unfinished.open("xb") as stream:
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


def _descriptor(path: str) -> int | None:
    """Return the open file that a path stands for, which the shell may have opened to append."""
    if path in ("-", "/dev/stdout", "/dev/fd/1") and sys.stdout is None:
        raise ValueError("standard output is closed; give a file with -o")
    if path == "-":
        return sys.stdout.fileno()
    given = Path(path)
    if given.name.isdecimal() and given.parent.resolve() == Path("/dev/fd").resolve():
        return int(given.name)
    for descriptor in 1, 2:
        with contextlib.suppress(OSError):
            if os.path.samestat(given.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def write(stream: BinaryIO, result: Result, path: str) -> None:
    """Write a table as Parquet if the path ends so, and otherwise as CSV."""
    if _is_parquet(path):
        import pyarrow.parquet

        columns = [pyarrow.array(column, from_pandas=True) for column in result.columns]
        pyarrow.parquet.write_table(pyarrow.table(columns, list(result.names)), stream)
        return
    size, task = len(result.columns[0]), Task("writing")
    stream.write(_as_csv([_cells(as_names(result.names))]))
    for start in range(0, size, _ROWS_AT_ONCE):
        task.reach(start / size)
        cells = (_cells(column[start : start + _ROWS_AT_ONCE]) for column in result.columns)
        stream.write(_as_csv(zip(*cells, strict=True)))


def _is_parquet(path: str) -> bool:
    return Path(path).suffix.lower() in (".parquet", ".pq")


def _as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _cells(column: np.ndarray) -> list[object]:
    """Floats get the digits that their precision has, and formulas an apostrophe before them."""
    if column.dtype == object:
        return list(map(_as_text, column))
    cells: list[object] = column.tolist()
    if column.dtype == np.float32:
        cells = list(map("{:.7g}".format, cells))
    for row in np.flatnonzero(np.isnan(column)):
        cells[row] = None
    return cells


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS):
        return cell if cell.startswith("-") and is_number(cell) else f"'{cell}"
    return cell
