"""Tables of readings from stations over time, and where each cell lies in an ``(N, T)`` array."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from torchgsp.files.arrays import read_arrays
from torchgsp.files.formats import ARRAYS, File, opened
from torchgsp.files.layouts import LONG, TIME_IN_ROWS, Layout, ReadingsTop, find_layout
from torchgsp.files.node_tables import Ids
from torchgsp.files.sheets import read_table
from torchgsp.files.source import Source, counted, listing
from torchgsp.files.table import Table
from torchgsp.files.times import as_steps

# Memory follows stations times steps, which one mistyped time can set to billions.
_FREE_CELLS = 1_000_000
_CELLS_A_READING = 100


@dataclass(frozen=True)
class Readings:
    """A table, and its readings as arrays.

    Attributes:
        table: In the long form, it has gained a row for each station and time that it lacked.
        columns: Those of its columns that hold readings.
        given: Their cells, with NaN for a gap.
        arrays: ``(variables, stations, steps)``. Only the long form has several variables.
        index: Where in those each cell is. A station that the graph lacks is -1.
    """

    table: Table
    columns: list[int]
    given: np.ndarray
    arrays: np.ndarray
    index: tuple[np.ndarray, np.ndarray, np.ndarray]

    def cells(self, arrays: np.ndarray) -> np.ndarray:
        """Lay out arrays of the same shape as ``given`` is."""
        return np.where(self.index[1] < 0, np.nan, arrays[self.index])


def load_readings(
    source: Source,
    node_ids: Sequence[Hashable] | None,
    layout: str | None = None,
    day_first: bool | None = None,
    skip_unknown: bool = False,
) -> tuple[Readings, str]:
    """Return the readings, with the stations in the order of any graph, and how they were read."""
    ids = None if node_ids is None else Ids(node_ids)
    with opened(source) as file:
        table = _table(file, ids)
        found = find_layout(table, ids, layout)
        if found.name == LONG:
            table = _with_absent_rows(table, found, ids)
        given = table.numbers(found.columns, "reading")
        if np.isinf(given).any():
            table.fail(np.isinf(given).any(1).argmax(), "has an infinite reading")

        stations = _labels(table, found, found.stations, found.name == TIME_IN_ROWS)
        times = _labels(table, found, found.times, found.name not in (TIME_IN_ROWS, LONG))
        nodes = _nodes(source, stations, ids, skip_unknown)
        steps = _steps(source, times, found.name, day_first)
        variables = np.arange(len(found.columns)) * (found.name == LONG)
        shape = len(stations.names if ids is None else ids), int(steps.max()) + 1
        _require_plausible(*shape, given.size)

        index = np.broadcast_arrays(variables, nodes[stations.codes], steps[times.codes])
        is_given = ~np.isnan(given) & (index[1] >= 0)
        arrays = np.full((variables.max() + 1, *shape), np.nan)
        arrays[tuple(part[is_given] for part in index)] = given[is_given]
        readings = Readings(table, found.columns, given, arrays, (index[0], index[1], index[2]))
        if (clashes := is_given & (readings.cells(arrays) != given)).any():
            table.fail(clashes.any(1).argmax(), "has a station and time with another reading below")
        if (is_empty := np.isnan(arrays).all((1, 2))).any():
            name = table.reference(found.columns[is_empty.argmax()])
            raise ValueError(
                f"it has no reading{f' in {name!r}' * (len(arrays) > 1)} to learn from"
            )
    keys = [k for k in (found.stations, found.times) if k is not None]
    size = f"{counted(shape[0], 'station')} and {counted(shape[1], 'step')}"
    return readings, f"{found.name}, {size}, {table.describe(keys + found.columns)}"


@dataclass(frozen=True)
class _Labels:
    """The stations or times. ``codes`` has each cell's position in ``names``, by broadcasting."""

    names: list[str]
    codes: np.ndarray
    are_counted: bool = False


def _table(file: File, ids: Ids | None) -> Table:
    if file.format not in ARRAYS:
        return ReadingsTop(read_table(file, ids or ()), ids).data()
    arrays = read_arrays(file)
    likely = [name for name, array in arrays.items() if array.ndim == 2]
    array = arrays[file.source.choose(list(arrays), likely, "table of readings")]
    if (
        not isinstance(array, np.ndarray)
        or array.ndim != 2
        or array.dtype.kind not in "iuf"
        or not array.size
    ):
        raise ValueError(f"readings must be a dense table of numbers, not of shape {array.shape}")
    return Table.of(file.source, list(array.T.astype(float)), None, "row")


def _labels(table: Table, layout: Layout, column: int | None, are_across: bool) -> _Labels:
    if are_across:
        names = [table.name(k) if table.names else str(n) for n, k in enumerate(layout.columns)]
        return _Labels(names, np.arange(len(names))[None], table.names is None)
    if column is None:  # An empty row is a step without readings.
        return _Labels(list(map(str, table.lines)), np.arange(len(table))[:, None], True)
    if not (is_filled := table.is_filled(column)).all():
        table.fail(is_filled.argmin(), f"has nothing in the column {table.reference(column)!r}")
    texts, (codes,) = table.texts([column])
    return _Labels(texts.to_pylist(), codes[:, None])


def _nodes(source: Source, stations: _Labels, ids: Ids | None, skip_unknown: bool) -> np.ndarray:
    count = len(stations.names)
    if ids is None or (stations.are_counted and count == len(ids)):
        return np.arange(count)
    if stations.are_counted:
        raise ValueError(f"it has {count:,} stations without names, but the graph has {len(ids):,}")
    nodes = np.array(list(map(ids.find, stations.names)))
    if (nodes < 0).any() and not skip_unknown:
        unknown = [stations.names[k] for k in np.flatnonzero(nodes < 0)]
        raise source.ambiguity(
            f"the graph has no node {listing(unknown)}",
            ("skip_unknown", True, "to leave such stations as they are"),
        )
    return nodes


def _steps(source: Source, times: _Labels, layout: str, day_first: bool | None) -> np.ndarray:
    if (steps := as_steps(times.names, source, day_first)) is not None:
        return steps
    if layout == LONG:
        raise ValueError(
            f"the order of the times {listing(times.names)} is unknown; use numbers or dates"
        )
    return np.arange(len(times.names))


def _with_absent_rows(table: Table, layout: Layout, ids: Ids | None) -> Table:
    """Append the pairs of a station and a time that have no row: those are gaps too."""
    stations, times = (_labels(table, layout, k, False) for k in (layout.stations, layout.times))
    names = stations.names
    if ids is not None:
        present = set(map(ids.find, names))
        names = names + [str(node) for k, node in enumerate(ids.ids) if k not in present]
    _require_plausible(len(names), len(times.names), len(table))
    is_absent = np.ones((len(names), len(times.names)), bool)
    is_absent[stations.codes, times.codes] = False
    rows, steps = is_absent.nonzero()
    added = {
        layout.stations: pa.array(names).take(rows),
        layout.times: pa.array(times.names).take(steps),
    }
    columns = []
    for k, cells in enumerate(table.columns):
        if k in added:
            cells, extra = table.cells(k), added[k]
        else:
            extra = pa.nulls(len(rows), cells.type)
            extra = extra.fill_null("") if pa.types.is_string(cells.type) else extra
        columns.append(pa.chunked_array([*cells.chunks, extra]))
    return replace(table, columns=columns, lines=np.pad(table.lines, (0, len(rows))))


def _require_plausible(stations: int, steps: int, cells: int) -> None:
    if stations * steps > _FREE_CELLS + _CELLS_A_READING * cells:
        raise ValueError(
            f"its {cells:,} cells are spread over {stations:,} stations and {steps:,} steps, so a "
            f"time may be wrong; the limit is {_FREE_CELLS:,}, and {_CELLS_A_READING} for each cell"
        )
