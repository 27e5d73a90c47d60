"""From the times in a table to the numbers of equal steps."""

import contextlib
import re
from collections.abc import Sequence

import numpy as np
import pandas

from torchgsp.files.names import NUMBER, is_number, is_time, key
from torchgsp.files.source import Source

_COUNTED = re.compile(rf"(\D*?)({NUMBER})")
_LOCAL_DATE = re.compile(r"(\d\d?)[-./](\d\d?)[-./](\d{4}|\d\d)(?:,? +(.*))?")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d)?")
_COMPACT_DATE = re.compile(r"(19|20)(\d\d){2,6}")
_MONTH = (
    r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(r?uary|ch|il|e|y|ust|t|[teo]*m?ber)?"
)
# The year comes first, or the month has its name, so there is one reading.
_PLAIN_DATE = re.compile(rf"\d{{4}}[-/]\d\d?([-/]\d.*)?|(?=.*\d{{4}})(.*\W)?{_MONTH}\W.*")
# In steps. It admits the lengths of months, and a change of the clocks between days.
_JITTER = 0.25


def is_date(text: str) -> bool:
    """Tell whether this is written as a date or a time of day."""
    return any(pattern.fullmatch(text) for pattern in (_PLAIN_DATE, _LOCAL_DATE, _CLOCK))


def is_step(text: str) -> bool:
    """Tell whether this counts time, as ``t3`` and ``hour_3`` do."""
    return bool((counted := _COUNTED.fullmatch(text)) and is_time(key(counted[1])))


def as_steps(texts: Sequence[str], source: Source, day_first: bool | None) -> np.ndarray | None:
    """Return each time's step, counted from the earliest, or ``None`` if they are only names."""
    if not all(dates := [_LOCAL_DATE.fullmatch(text) for text in texts]):
        times = _as_numbers(texts)
        return None if times is None else _steps(times, texts)

    readings, errors = [], []
    for is_first in (True, False) if day_first is None else (day_first,):
        order = (2, 1) if is_first else (1, 2)
        parts = ((f"20{d[3]}"[-4:], *d.group(*order), d[4] or "0:00") for d in dates if d)
        try:
            readings.append(_steps(_seconds(["{}-{}-{} {}".format(*p) for p in parts]), texts))
        except ValueError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    if not np.array_equal(readings[0], readings[-1]):
        raise source.ambiguity(
            f"dates such as {texts[-1]!r} may start with the day or the month",
            ("day_first", True, "for the day"),
            ("day_first", False, "for the month"),
        )
    return readings[0]


def _as_numbers(texts: Sequence[str]) -> np.ndarray | None:
    if all(map(_COMPACT_DATE.fullmatch, texts)):
        with contextlib.suppress(ValueError):
            return _seconds(texts, "%Y%m%d%H%M%S"[: len(texts[0]) - 2])
    if any(map(_PLAIN_DATE.fullmatch, texts)):
        return _seconds(texts)
    counted = [found for text in texts if (found := _COUNTED.fullmatch(text))]
    if len(counted) == len(texts) and len({found[1] for found in counted}) == 1:
        # In "day-3", the hyphen is no sign.
        numbers = (found[2].lstrip("-" if found[1] else "") for found in counted)
        return np.array([float(number.replace(",", ".")) for number in numbers])
    if all(map(_CLOCK.fullmatch, texts)):
        return _seconds([f"2000-01-01 {text}" for text in texts])
    if any(is_number(text) or is_date(text) for text in texts):
        return _seconds(texts)
    return None


def _seconds(texts: Sequence[str], form: str | None = None) -> np.ndarray:
    times = pandas.to_datetime(list(texts), format=form or "ISO8601", utc=True, errors="coerce")
    if form is None and times.hasnans and all(map(_PLAIN_DATE.fullmatch, texts)):
        times = pandas.to_datetime(list(texts), format="mixed", utc=True, errors="coerce")
    if times.hasnans:
        raise ValueError(f"{texts[times.isna().argmax()]!r} is no time, or unlike the other times")
    return np.asarray((times - times.min()).total_seconds())


def _steps(times: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    distinct, first, positions = np.unique(times, return_index=True, return_inverse=True)
    if not len(intervals := np.diff(distinct)):
        return positions
    lengths = intervals / np.median(intervals[intervals < 1.5 * intervals.min()])
    if not (is_regular := np.abs(lengths - lengths.round()) <= _JITTER).all():
        odd, least = is_regular.argmin(), intervals.argmin()
        a, b, c, d = (texts[first[k]] for k in (odd, odd + 1, least, least + 1))
        raise ValueError(
            f"the times must be on equal steps, but from {a!r} to {b!r} is no multiple of that "
            f"from {c!r} to {d!r}; round them to one step first"
        )
    steps = np.concatenate([[0], lengths.round().cumsum()])
    return np.asarray(np.minimum(steps, 2**53).astype(np.int64)[positions])
