"""A table in any format. openpyxl opens workbooks, and pandas Parquet."""

import contextlib
import csv
import io
from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchgsp.files.delimited import read_delimited
from torchgsp.files.formats import File
from torchgsp.files.source import Empty, parsing
from torchgsp.files.table import Table


def read_table(file: File, nodes: Container[str] = ()) -> Table:
    """Return the rows. Only those of Parquet come with their header set apart."""
    if file.format == "csv":
        return read_delimited(file.source, file.text(), nodes)
    if file.format == "parquet":
        return _parquet(file)
    source = replace(file.source, separator="\t")
    return replace(read_delimited(source, _sheet_as_text(file), nodes), unit="row")


def _sheet_as_text(file: File) -> str:
    import openpyxl

    with parsing("an Excel workbook"):
        book = openpyxl.load_workbook(io.BytesIO(file.data), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Or one stray cell would pad every row to its column.
        filled = [sheet.title for sheet in book.worksheets if any(map(_has_cells, sheet.values))]
    sheet = book[file.source.choose([each.title for each in book], filled, "sheet to read")]
    with parsing("an Excel workbook"):
        csv.writer(text := io.StringIO(), "excel-tab", lineterminator="\n").writerows(sheet.values)
    return text.getvalue()


def _has_cells(row: tuple[object, ...]) -> bool:
    return row.count(None) < len(row)


def _parquet(file: File) -> Table:
    """Return the columns, after the index if that says anything."""
    import pandas

    with parsing("Parquet"):
        frame = pandas.read_parquet(io.BytesIO(file.data), dtype_backend="pyarrow")
    if frame.empty:
        raise Empty("it has no rows of data")
    index = frame.index
    is_default = index.names == [None] and np.array_equal(index, np.arange(len(frame)))
    levels = [] if is_default else [index.get_level_values(k) for k in range(index.nlevels)]
    series = [*levels, *(cells for _, cells in frame.items())]
    names: list[str] = []
    columns: list[Any] = []
    for cells in series:
        name = "" if cells.name is None else str(cells.name).strip()
        parts = _as_columns(pa.chunked_array([pa.array(cells, from_pandas=True)]).combine_chunks())
        names += [name] if len(parts) == 1 else [f"{name}_{k}" for k in range(len(parts))]
        columns += map(_as_column, parts)
    return Table(file.source, columns, np.arange(len(frame)) + 1, names, "row")


def _as_columns(cells: Any) -> list[Any]:
    """Spread vectors of one length, as embeddings are stored, over a column for each entry."""
    if (
        pa.types.is_nested(cells.type)
        and hasattr(cells.type, "value_type")
        and not cells.null_count
    ):
        entries, lengths = cells.flatten(), pc.list_value_length(cells).unique()
        is_numeric = pa.types.is_floating(entries.type) or pa.types.is_integer(entries.type)
        if is_numeric and len(lengths) == 1 and len(entries):
            rows = entries.to_numpy(zero_copy_only=False).reshape(len(cells), -1)
            return list(map(pa.array, rows.T))
    return [cells]


def _as_column(cells: Any) -> Any:
    cells = pa.chunked_array([cells])
    if pa.types.is_timestamp(cells.type):
        with contextlib.suppress(pa.ArrowInvalid):  # Zeros after the seconds say nothing.
            cells = cells.cast(pa.timestamp("s", cells.type.tz))
    if pa.types.is_integer(cells.type):
        return cells
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
        return pc.if_else(pc.is_nan(cells), None, cells)
    if pa.types.is_nested(cells.type) or pa.types.is_boolean(cells.type):
        cells = pa.chunked_array([[x if x is None else str(x) for x in cells.to_pylist()]])
    return pc.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))
