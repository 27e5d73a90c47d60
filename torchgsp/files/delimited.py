"""Text with separators: its comments, its separator and its cells. Arrow splits it."""

import csv
import io
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchgsp.files.names import NUMBER
from torchgsp.files.numerals import matches
from torchgsp.files.source import Empty, Source
from torchgsp.files.table import Table

_SEPARATORS = "\t;,|"
_VOTING_LINES = 200
_BLOCK_BYTES = 1 << 23
_CELLS_A_CHARACTER = 10

_QUOTED = r'"[^"]*(?:""[^"]*)*"'
_STARTS_WITH_NUMBER = rf'[ "]*{NUMBER}(?![^\s,;|"])'
_is_plain_comment = re.compile(r"[#%][-#%=*]*(\s.*)?").fullmatch
_has_only_numbers = re.compile(rf"\s*{NUMBER}(?<!,)([\s|]+{NUMBER}(?<!,))+\s*").fullmatch
_ends_in_decimal_comma = re.compile(r" *([^\s,;|]+[ |]+){2}-?\d+,\d+ *").fullmatch
_has_no_bare_text = re.compile(rf"({_QUOTED}|[-+.eE\d\s,;|]|NA|TRUE|FALSE)*+").fullmatch


def read_delimited(source: Source, text: str, nodes: Container[str] = ()) -> Table:
    """Return the rows but for comments and blank ones. No line about ``nodes`` is a comment."""
    text, comments = _without_comments(text if text.endswith("\n") else text + "\n", nodes)
    filled = (found[0] for found in re.finditer(r"[^\n]+", text))
    top = list(itertools.islice((x for x in filled if x.strip(' \t,;|"')), _VOTING_LINES))
    if not top:
        raise Empty("it has no rows of data")
    separator = source.separator or _separator(top)
    quotes_text = top[0].startswith('"') and all(map(_has_no_bare_text, top))
    text = _tidy(text, separator)
    width = statistics.mode(len(split(line, separator)) for line in reversed(top[-20:]))
    columns = _columns(text, separator, width, quotes_text)

    lines = _line_numbers(text, separator, len(columns[0]))
    table = Table(source, columns, lines, separator=separator, quotes_text=quotes_text)
    table = table.without(np.isin(lines, list(comments)), "comment")
    table = table.without(table.rows_like([""] * len(columns)), "blank")
    if not len(table):
        raise Empty("it has no rows of data")
    return replace(table, comments=comments)


def split(line: str, separator: str) -> list[str]:
    """Return the cells of one line."""
    try:
        (cells,) = csv.reader([_tidy(line, separator).strip("\n ")], delimiter=separator)
    except csv.Error as error:
        raise ValueError(f"this is not a table: {error}") from None
    return [cell.strip() for cell in cells]


def marked_names(table: Table) -> set[str]:
    """Return the first cells of the comments among the rows that might be nodes, as ``#tag``."""
    among = (text for line, text in table.comments.items() if line > table.lines[0])
    return {_first_cell(text) for text in among if not _is_plain_comment(text)}


def _first_cell(line: str) -> str:
    return re.split("[\t,;|]", line)[0]


def _without_comments(text: str, nodes: Container[str]) -> tuple[str, dict[int, str]]:
    """Empty the comments, and return them by line."""
    last = max(text.rfind("#"), text.rfind("%"))
    last = max(text.rfind(f"\n{mark}", 0, last + 1) for mark in "#%")
    top = text[: text.index("\n", last + 1)]
    # A line inside a quoted cell is part of the cell.
    pattern = rf"(?<![^\s,;|]){_QUOTED}|^([#%].*)" if '"' in top else r"^([#%].*)"
    marked = [found for found in re.finditer(pattern, top, re.MULTILINE) if found[1]]
    marked = [found for found in marked if _first_cell(found[1]) not in nodes]
    plain = [found for found in marked if _is_plain_comment(found[1])]
    if len(plain) < len(marked) and not _has_numeric_ids(text, len(marked) - len(plain)):
        marked = plain

    kept, comments, line, start = [], {}, 1, 0
    for found in marked:
        kept.append(top[start : found.start()])
        line, start = line + kept[-1].count("\n"), found.end()
        comments[line] = found[1]
    return text.replace(top[:start], "".join(kept), 1), comments


def _has_numeric_ids(text: str, marked: int) -> bool:
    """Tell whether the rows start with numbers, so that ``#note`` cannot be a node."""
    first = re.search(f"(?m)^{_STARTS_WITH_NUMBER}", text)
    if first is None or 2 * marked > text.count("\n"):
        return False
    # A row that starts with a word, or whose second node is a hashtag.
    other = rf"\n(?![#%]|[ \t,;|]*(\n|\Z)|{_STARTS_WITH_NUMBER}(?![ \t,;|]+[#%]\w)).*"
    headers = set(text[: first.start()].split("\n"))  # These may be repeated.
    rows = re.compile(other).finditer(text, max(first.start() - 1, 0))
    return all(found[0][1:] in headers for found in rows)


def _separator(lines: list[str]) -> str:
    """Let the lines vote. Later ones count more, since titles come first."""
    if told := re.fullmatch("sep=(.)", lines[0].rstrip(" ")):  # Excel's hint.
        return told[1]
    votes: Counter[str] = Counter()
    for weight, line in enumerate(lines, 1):
        for separator in _candidates(re.sub(_QUOTED, "x", line)):
            votes[separator] += weight
    return max("," if not votes else _SEPARATORS + " ", key=votes.__getitem__)


def _candidates(line: str) -> str:
    """Return a line's first separator, and any stronger one, beside which that may be text."""
    if _has_only_numbers(line) or _ends_in_decimal_comma(line):
        return "|" if "|" in line else " " if re.search(r"\S +\S", line) else "\t"
    if first := re.search(f"[{_SEPARATORS}]", line):
        stronger = _SEPARATORS[: _SEPARATORS.index(first[0]) + 1]
        return "".join(mark for mark in stronger if mark in line)
    return " " * (" " in line.strip())


def _tidy(text: str, separator: str) -> str:
    """Remove the spaces that would hide a quotation mark, or count as further separators."""
    if separator != " ":
        pattern = rf'(?m)(^|{re.escape(separator)}) +"(?!"[^{re.escape(separator)}\n])'
        return re.sub(pattern, r'\1"', text) if '"' in text and ' "' in text else text
    if "\t" not in text and not matches(pa.array([text], pa.large_string()), "(?m)^ | $|  ")[0]:
        return text
    parts = text.lstrip(" \t").split('"')
    outside = "\0".join(parts[::2]).replace("\t", " ")
    while "  " in outside:
        outside = outside.replace("  ", " ")
    parts[::2] = outside.replace(" \n", "\n").replace("\n ", "\n").split("\0")
    return '"'.join(parts)


def _columns(text: str, separator: str, width: int, quotes_text: bool) -> list[Any]:
    """Return the columns of all rows. Those of the usual width are the quick ones."""
    names, data = list(map(str, range(width))), pa.py_buffer(text.encode())
    odd: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    def parse(handler: Any) -> Any:
        # Arrow numbers the rows only on one thread. Where text is quoted, a bare NA is R's gap.
        return pyarrow.csv.read_csv(
            data,
            pyarrow.csv.ReadOptions(
                use_threads=not handler, block_size=_BLOCK_BYTES, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values='"' in text, ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string()),
                null_values=["NA"], strings_can_be_null=quotes_text,
                quoted_strings_can_be_null=False,
            ),
        ).columns  # fmt: skip

    try:
        columns = parse(None)
    except pa.ArrowInvalid:
        columns = _with_odd_rows(parse(set_aside), odd, separator, len(text))
    columns = [cells.fill_null("") for cells in columns]
    if text.isascii() and not any(mark in text for mark in ' \t"'.replace(separator, "")):
        return columns
    with ThreadPoolExecutor() as threads:
        return list(threads.map(pc.utf8_trim_whitespace, columns))


def _with_odd_rows(columns: list[Any], odd: dict[int, str], separator: str, size: int) -> list[Any]:
    """Put the shorter and longer rows back in their places."""
    rows, count = [split(text, separator) for text in odd.values()], len(columns[0])
    longest = max(range(len(rows)), key=lambda k: len(rows[k]))
    if len(rows[longest]) * (count + len(rows)) > _CELLS_A_CHARACTER * size + _BLOCK_BYTES:
        line, cells = list(odd)[longest] + 1, len(rows[longest])
        raise ValueError(f"line {line} has {cells:,} cells, far more than the others")
    is_odd = np.zeros(count + len(rows), bool)
    is_odd[list(odd)] = True
    order = np.where(is_odd, count + is_odd.cumsum(), (~is_odd).cumsum()) - 1
    empty = pa.chunked_array([pa.nulls(count, pa.string())])
    extra = itertools.zip_longest(*rows)
    return [
        pa.chunked_array([*(usual or empty).chunks, pa.array(cells or [""] * len(rows))]).take(
            order
        )
        for usual, cells in itertools.zip_longest(columns, extra)
    ]


def _line_numbers(text: str, separator: str, rows: int) -> np.ndarray:
    """Return the line of each row, and make sure that no stray quotation mark has joined some."""
    is_simple = '"' not in text or (rows == text.count("\n") and text.count('"') % 2 == 0)
    if is_simple:
        return np.arange(rows) + 1
    reader, ends = csv.reader(io.StringIO(text), delimiter=separator, strict=True), [0]
    try:
        ends.extend(reader.line_num for _ in reader)
    except csv.Error:
        cause = "has a quotation mark that is not closed at the end of its cell"
        raise ValueError(f"line {ends[-1] + 1} {cause}") from None
    return np.array([end + 1 for end in ends[:-1]])
