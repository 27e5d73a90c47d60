"""Telling whether a table of readings has time in its rows, in its columns, or is in long form."""

from collections.abc import Sequence
from typing import NamedTuple

from torchgsp.files.header import Top
from torchgsp.files.names import MISSING, are_numbered, is_node, is_number, is_time, key
from torchgsp.files.node_tables import Ids
from torchgsp.files.numerals import as_integers
from torchgsp.files.table import Table
from torchgsp.files.times import is_date, is_step

TIME_IN_ROWS, TIME_IN_COLUMNS, LONG = "time-in-rows", "time-in-columns", "long"


class Layout(NamedTuple):
    """The columns of the readings, and of the stations and times where those have one."""

    name: str
    columns: list[int]
    stations: int | None = None
    times: int | None = None


class ReadingsTop(Top):
    """The first rows of a table of readings. Its header may well be numbers."""

    def __init__(self, table: Table, ids: Ids | None) -> None:
        super().__init__(table)
        self._ids = ids or Ids(())

    def has_usual_names(self, row: int) -> bool:
        first, *others = cells = self.rows[row][self.first :]
        if not self.is_full(row) or any(map(self.is_data, range(row))):
            return False
        if not first:  # An index has no name, and a gap no number.
            return are_numbered(others) or not self._has_readings(others)
        names = [cell for cell in cells if cell]
        are_stations = len(names) == len(set(names)) and all(name in self._ids for name in names)
        are_times = all(map(is_date, names))
        is_named = any(map(self.is_usual_name, [first] if self._has_readings(cells) else names))
        return are_stations or are_times or are_numbered(names) or is_named

    def is_usual_name(self, name: str) -> bool:
        return name not in self._ids and bool(is_node(key(name)) or is_time(key(name)))

    def is_data(self, row: int) -> bool:
        first, *others = self.rows[row][self.first :]
        return bool(
            is_number(first) or is_date(first) or first in self._ids or self._has_readings(others)
        )

    def is_header(self, row: int) -> bool:
        if self.tops_numbers(row):
            return True
        raise self.ambiguity(row)

    def _has_readings(self, cells: Sequence[str]) -> bool:
        """Tell whether a row has fractions or marks of gaps, as no header has."""
        fractions = (cell for cell in cells if is_number(cell) and not cell.isdecimal())
        return any(cell not in self._ids for cell in fractions) or any(
            cell in MISSING[1:] for cell in cells
        )


def find_layout(table: Table, ids: Ids | None, told: str | None) -> Layout:
    """Return the layout that was told, or the one that the names, dates and stations show."""
    chosen = table.locate(table.source.columns or ())
    used = chosen or table.used()
    has_keys = len(used) > 2 and (_is_key(table, used[1]) or table.has_words(used[1]))
    if not chosen and has_keys and table.is_index(used[0]) and table.counts_rows(used[0]):
        used = used[1:]  # Row numbers.
    if len(used) < 2:
        raise ValueError("a table of readings needs two columns at least")
    if told == LONG or (told is None and _is_long(table, used)):
        return _long(table, used, ids, bool(chosen))

    keys = (
        []
        if chosen
        else [k for k in used if _is_key(table, k) and table.name(k) not in (ids or ())]
    )
    first = used[0] if chosen or _holds_labels(table, used[0], ids) else next(iter(keys), None)
    # Without a header, a column may be empty. One of nothing but words is a note.
    rest = used if chosen or table.names else range(used[0], used[-1] + 1)
    columns = [
        k for k in rest if k != first and (table.has_numbers(k) or not table.has_words(k) or chosen)
    ]
    if not columns:
        raise ValueError("it has no column of numbers")
    if (told or _direction(table, first, columns, ids)) == TIME_IN_ROWS:
        return Layout(TIME_IN_ROWS, columns, times=first)
    # Beside the times, there may be columns about the stations, such as their coordinates.
    timed = [k for k in columns if _may_be_time(table.name(k))]
    return Layout(TIME_IN_COLUMNS, timed or columns, stations=first)


def _may_be_time(text: str) -> bool:
    return bool(is_number(text) or is_date(text) or is_step(text))


def _is_key(table: Table, column: int) -> bool:
    return bool(is_node(name := key(table.name(column))) or is_time(name))


def _distinct(table: Table, column: int) -> list[str]:
    return list(table.cells(column).unique().to_pylist())


def _is_long(table: Table, used: list[int]) -> bool:
    """Tell whether both a station and a time stand in each row."""
    if len(used) < 3:
        return False
    names = [key(table.name(k)) for k in used]
    if any(map(is_node, names)) and any(map(is_time, names)):
        return True
    # Otherwise the first two columns have labels that repeat, and differ in every row together.
    if any(table.has_fractions(k) or not table.is_filled(k).all() for k in used[:2]):
        return False
    first, second = table.texts(used[:2])[1].tolist()
    repeat = all(len(set(codes)) < len(table) for codes in (first, second))
    are_pairs = len(set(zip(first, second, strict=True))) == len(table)
    return repeat and (any(map(table.has_words, used[:2])) or (are_pairs and len(used) == 3))


def _long(table: Table, used: list[int], ids: Ids | None, are_chosen: bool) -> Layout:
    if len(used) < 3:
        raise ValueError("the long form needs columns of stations, times and readings")
    stations, times = used[:2]
    if not are_chosen:
        named = [[k for k in used if is_kind(key(table.name(k)))] for is_kind in (is_node, is_time)]
        if len(named[1]) > 1:
            raise ValueError(
                f"the time must be one column, but may be {table.name(named[1][0])!r} or "
                f"{table.name(named[1][1])!r}; join them, or give the station, the time and the "
                f"readings, as in {table.source.spell('columns', used[:3])}"
            )
        if all(named):
            stations, times = named[0][0], named[1][0]
        elif (odds := _odds(table, times, ids) - _odds(table, stations, ids)) < 0:
            stations, times = times, stations
        elif odds == 0:
            a, b, *rest = map(table.reference, used)
            raise table.source.ambiguity(
                "either of its first columns may hold the stations",
                ("columns", [a, b, *rest], "for the first"),
                ("columns", [b, a, *rest], "for the second"),
            )
    columns = [
        k for k in used if k not in (stations, times) and (are_chosen or table.has_numbers(k))
    ]
    if not columns:
        raise ValueError("it has no column of readings")
    return Layout(LONG, columns, stations, times)


def _holds_labels(table: Table, column: int, ids: Ids | None) -> bool:
    """Tell whether the first column names the rows, and is not one of readings."""
    if table.is_index(column) or table.has_words(column):
        return True
    name = table.name(column)
    if name in (ids or ()) or _may_be_time(name):
        return False
    if _is_key(table, column):
        return True
    numbers = as_integers(table.cells(column))
    return numbers is not None and len(set(numbers.tolist())) == len(table)


def _odds(table: Table, column: int, ids: Ids | None) -> int:
    return _timeliness(table.name(column), _distinct(table, column), ids)


def _timeliness(name: str, labels: Sequence[str], ids: Ids | None) -> int:
    """Return how sure it is that these are times; below zero for stations."""
    if any(map(is_date, labels)) or is_time(key(name)):
        return 4
    if is_node(key(name)):
        return -4
    known = 0 if ids is None else sum(label in ids for label in labels)
    if ids is not None and 2 * known > len(labels):
        return -3 if known == len(labels) == len(ids) else -2
    if all(map(is_step, labels)):
        return int(labels[0][1].isalpha())  # T1 and T2 may be turbines.
    return 0 if ids is not None or all(map(is_number, labels)) else -1


def _direction(table: Table, first: int | None, columns: list[int], ids: Ids | None) -> str:
    def by_size(count: int) -> int:
        return -2 if ids is not None and count == len(ids) else 0

    down = by_size(len(table)) if first is None else _odds(table, first, ids)
    across = (
        _timeliness("", list(map(table.name, columns)), ids)
        if table.names
        else by_size(len(columns))
    )
    if down == across:
        raise table.source.ambiguity(
            "its rows may be the times or the stations",
            ("layout", TIME_IN_ROWS, "for times"),
            ("layout", TIME_IN_COLUMNS, "for stations"),
        )
    return TIME_IN_ROWS if down > across else TIME_IN_COLUMNS
