"""Turning Arrow's arrays of text into numbers and ids."""

import contextlib
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchgsp.files.names import INTEGER, MISSING, NUMBER, WHOLE_FLOAT

_SPACES = r"\pZ'’"
_LEADING_GROUP = "[-+]?[1-9][0-9]{0,2}"
GROUPED = rf"{_LEADING_GROUP}([.,{_SPACES}][0-9]{{3}})+([.,][0-9]+)?"


@dataclass
class Unreadable(Exception):
    """A cell that is no number, or whose ``mark`` can be read in two ways."""

    position: int
    mark: str | None = None


def as_mask(flags: Any) -> np.ndarray:
    """Return Arrow's booleans or counts as NumPy's booleans."""
    return np.asarray(flags).astype(bool, copy=False)


def matches(cells: Any, pattern: str) -> np.ndarray:
    """Return which cells have a match."""
    return as_mask(pc.match_substring_regex(cells, pattern))


def has_words(cells: Any) -> bool:
    """Tell whether some cell is neither a number nor a missing one."""
    if _plain_floats(cells) is not None:
        return False
    return not matches(cells, f"^({NUMBER}|{GROUPED}|{'|'.join(MISSING)})$").all()


def has_fractions(cells: Any) -> bool:
    """Tell whether some of these numbers is not whole."""
    values = _plain_floats(cells)
    return bool(
        matches(cells, "[.,][0-9]*[1-9]").any() if values is None else (values % 1 > 0).any()
    )


def parse(cells: Any, decimal: str | None, separator: str) -> np.ndarray:
    """Return floats, with NaN for what is missing.

    Only a number such as 1.234 or 1,234 has two readings. It follows ``decimal``, or the other
    numbers, or the mark that is usual with the separator.
    """
    usual = "," if separator == ";" else "."
    if (decimal or usual) == "." and (values := _plain_floats(cells)) is not None:
        return values
    is_missing = as_mask(pc.is_in(cells, pa.array(MISSING)))
    cells = pc.replace_substring(cells, "−", "-")
    fits = {
        mark: matches(cells, _written_with(mark, other)) & (decimal != other)
        for mark, other in (".,", ",.")
    }
    if not (is_read := fits["."] | fits[","] | is_missing).all():
        raise Unreadable(int(is_read.argmin()))

    is_comma = fits[","] & ~fits["."]
    has_two_readings = fits["."] & fits[","] & matches(cells, "[.,]")
    has_commas, has_points = is_comma.any(), (fits["."] & ~fits[","]).any()
    if has_commas == has_points:
        unusual = ",."[usual == ","]
        is_open = has_two_readings & (has_commas | as_mask(pc.match_substring(cells, unusual)))
        if is_open.any():
            position = int(is_open.argmax())
            raise Unreadable(position, ".,"["," in cells[position].as_py()])
    if has_commas or (usual == "," and not has_points):
        is_comma |= has_two_readings

    swapped = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    plain = pc.replace_substring_regex(pc.if_else(is_comma, swapped, cells), f"[,{_SPACES}]", "")
    return np.asarray(pc.if_else(is_missing, "nan", plain).cast(pa.float64()))


def _written_with(mark: str, other: str) -> str:
    whole = f"[-+]?[0-9]+|{_LEADING_GROUP}([{other}{_SPACES}][0-9]{{3}})+"
    return f"^(({whole})([{mark}][0-9]*)?|[-+]?[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"


def _plain_floats(cells: Any) -> np.ndarray | None:
    with contextlib.suppress(pa.ArrowInvalid):
        return np.asarray(cells.cast(pa.float64()))
    return None


def as_integers(texts: Any, floats: bool = False) -> np.ndarray | None:
    """Return the texts as integers if all are written as such, or as whole ``floats``."""
    if matches(texts, f"^({INTEGER})$").all():
        return np.asarray(texts.cast(pa.int64()))
    if floats and matches(texts, f"^({WHOLE_FLOAT})$").all():
        values = np.asarray(texts.cast(pa.float64()))
        if np.abs(values).max() < 2**53 and (values == values.round()).all():
            return values.astype(np.int64)
    return None


def as_ids(texts: Any, floats: bool = False) -> tuple[list[Hashable], np.ndarray]:
    """Sort distinct texts, as integers if they all are; return the position of each too."""
    if (integers := as_integers(texts, floats)) is not None:
        ids, positions = np.unique(integers, return_inverse=True)
        return ids.tolist(), positions
    order = np.asarray(pc.sort_indices(texts))
    return texts.take(order).to_pylist(), order.argsort()


def in_order(texts: list[str]) -> tuple[Hashable, ...]:
    """Return the ids of a file that lists its nodes, as integers if they all are."""
    integers = as_integers(pa.array(texts, pa.string()))
    return tuple(texts if integers is None else integers.tolist())
