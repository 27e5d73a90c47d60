"""The usual names of columns, and how numbers are written."""

import re
from collections.abc import Sequence
from typing import NamedTuple

NUMBER = r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?"
INTEGER = "0|-?[1-9][0-9]{0,17}"
# As NumPy, pandas and R write whole floats. "1e5" is rather a name.
WHOLE_FLOAT = rf"({INTEGER})(\.0+|(\.[0-9]+)?[eE]\+[0-9]+)?"
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>")
is_number = re.compile(NUMBER).fullmatch

# All of these take a name as `key` returns it.
_NOUN = "node|vertex|index|idx|id|name|user"
is_node = re.compile(f"(?:{_NOUN}|paper|station|sensor|site)+|key").fullmatch
is_label = re.compile(".*(label|labels|class|target)|category|group|community|cluster|y").fullmatch
is_value = re.compile("values?|signal|target|x|y").fullmatch
is_time = re.compile("t|ts|hour|day|week|month|step|.*(time|timestamp|date|year)(utc)?").fullmatch
is_total = re.compile("(grand)?totals?|sum").fullmatch
is_bookkeeping = re.compile("(edge)?(id|key)|type|timeset").fullmatch
_is_weight = re.compile(
    ".*(weights?|strength|similarity|affinity|counts?|score|freq|frequency)"
    "|(edge)?(value|data|w|wt|n)"
).fullmatch
_ENDS = (
    ("source|src|from|origin", "target|dst|destination|dest|to"),
    ("start", "end"),
    ("(?<=[a-z])1$", "(?<=[a-z])2$"),
    ("(?<=.)a$", "(?<=.)b$"),
    *((f"^{u}$", f"^{v}$") for u, v in ("uv", "ij", ("row", "col"), ("head", "tail"))),
)


class Ends(NamedTuple):
    """The columns of an edge's two nodes.

    Attributes:
        are_plain: Whether they are named as ``source`` and ``target`` are, and no nodes would be.
        are_sure: Whether they could name nothing else, as ``start`` or ``score1`` could.
    """

    source: int
    target: int
    are_plain: bool
    are_sure: bool


def key(name: str) -> str:
    """Return a name without case, spaces and punctuation; none for pandas' row numbers."""
    return re.sub(r"^(unnamed: [\d.]+|index|level_0)$|[\W_]", "", name.casefold())


def find_ends(names: Sequence[str]) -> Ends | None:
    """Return the likeliest pair of names such as ``from_id``, ``to_id`` or ``u1``, ``u2``."""
    keys, found = list(map(key, names)), []
    for first, second in _ENDS:
        sources, targets = _stems(keys, first), _stems(keys, second)
        for stem in sources.keys() & targets.keys():
            are_plain = (first, second) == _ENDS[0] and not stem
            are_sure = are_plain or (not stem and bool(re.search(_NOUN, keys[sources[stem]])))
            if sources[stem] != targets[stem] and not is_time(stem):
                found.append(Ends(sources[stem], targets[stem], are_plain, are_sure))
    return min(found, key=lambda ends: (-ends.are_plain, -ends.are_sure, ends), default=None)


def _stems(keys: list[str], mark: str) -> dict[str, int]:
    """Map what is left of the names that have a mark to the first column of each."""
    marked = [(k, name) for k, name in enumerate(keys) if re.search(mark, name)]
    return {re.sub(_NOUN, "", re.sub(mark, "", name, count=1)): k for k, name in reversed(marked)}


def find_weights(names: Sequence[str]) -> list[int]:
    """Return the columns that are called ``weight``, or else those named like it."""
    keys = list(map(key, names))
    exact = [k for k, name in enumerate(keys) if name == "weight"]
    return exact or [k for k, name in enumerate(keys) if _is_weight(name)]


def are_numbered(names: Sequence[str]) -> bool:
    """Tell whether these are made-up names: pandas' 0, 1, 2, R's V1, V2, V3, and the like."""
    stem, first = re.findall(r"(.*?)(\d?)$", names[0])[0] if names else ("", "")
    numbers = range(int(first or 0), int(first or 0) + len(names))
    return first in ("0", "1") and list(names) == [f"{stem}{k}" for k in numbers]


def whole_number(text: str) -> str | None:
    """Return ``3`` for ``3.0`` or ``3e+00``, and ``None`` for anything but a whole number."""
    if re.fullmatch(WHOLE_FLOAT, text) and abs(value := float(text)) < 2**53 and value.is_integer():
        return str(int(value))
    return None


def shape(text: str) -> str:
    """Return what ``user7`` and ``item12`` have in common, and ``u`` and ``x``."""
    return re.sub(r"\d+", "0", re.sub("[A-Z]", "A", re.sub("[a-z]", "a", text)))
