"""A file with the options for reading it, and errors that name those options."""

import contextlib
import io
import os
import re
import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import SupportsInt

FilePath = str | os.PathLike[str]
Columns = Sequence[int | str]
Reading = tuple[str, object, str]  # An option, its value, and when that is right.

_is_note = re.compile(r"(?i)(^|/)(read.?me|licen[cs]e|notes$|meta\.|\.[^/]|__MACOSX/)").search


class Empty(ValueError):
    """A file that is in order, but holds nothing yet."""


@dataclass(frozen=True)
class Source:
    """A path, and the options that :func:`torchgsp.read_graph` describes.

    Attributes:
        flags: On the command line, the flags that are not named after their option.
    """

    path: FilePath
    format: str | None = None
    member: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    columns: Columns | None = None
    decimal: str | None = None
    flags: Mapping[str, str] | None = None

    def spell(self, option: str, value: object) -> str:
        """Write an option as the user must type it."""
        if self.flags is None:
            return f"{option}={value!r}"
        flag = self.flags.get(option, option.replace("_", "-"))
        if isinstance(value, bool):
            return f"--{flag}" if value else f"--no-{flag}"
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        return f"--{flag} {shlex.quote(text)}"

    def ambiguity(self, doubt: str, *readings: Reading) -> ValueError:
        """Return the error for a file that can be read in these ways."""
        advice = (f"{self.spell(option, value)} {when}" for option, value, when in readings)
        return ValueError(f"{doubt}; give {', or '.join(advice)}")

    def decode(self, data: bytes) -> str:
        """Return the text, with plain line ends and no byte-order marks."""
        encoding = self.encoding or "UTF-8"
        with contextlib.suppress(UnicodeError):
            text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
            if "\0" not in text:
                return text.replace("\ufeff", "")
        raise self.ambiguity(
            f"this is not {encoding} text",
            ("encoding", "cp1252", "if it is Windows' Western text"),
            ("encoding", "utf-16", "if it is Excel's Unicode text; any other encoding works too"),
        )

    def choose(self, members: Sequence[str], likely: Sequence[str], wanted: str) -> str:
        """Return the member that the user named, or else the only likely one that is no note."""
        likely = [name for name in likely if not _is_note(name)] or likely
        if self.member in members or (self.member is None and len(likely) == 1):
            return self.member or likely[0]
        held = f"it holds {listing(members, 10) or 'nothing'}"
        if self.member is not None or not likely:
            raise ValueError(f"{held}, but no {repr(self.member) if self.member else wanted}")
        raise self.ambiguity(
            held, *(("member", name, f"if that is the {wanted}") for name in likely[:2])
        )


@contextlib.contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Guard a call of another library, whose errors for a damaged file are of many types."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern styles and drawing.
            yield
    except ImportError:
        raise
    except Exception as error:
        cause = str(error)[:200] or type(error).__name__
        raise ValueError(f"it is damaged, or is not {kind}: {cause}") from error


def listing(items: Sequence[object], most: int = 5) -> str:
    """Quote the first few items, and count the rest."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(repr(item)[:60] for item in items[:most]) + rest


def counted(count: SupportsInt, noun: str) -> str:
    """Write a number of things."""
    return f"{int(count):,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
