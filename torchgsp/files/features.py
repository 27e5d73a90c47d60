"""A row of features for each node, in an array or a table."""

import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from torchgsp.files.arrays import first_node, read_arrays, require_plausible
from torchgsp.files.formats import ARRAYS, File, opened
from torchgsp.files.names import is_node, key
from torchgsp.files.source import Columns, Source, listing

_is_features = re.compile("x|.*(features?|feats?|embeddings?|attr|attributes|coords|pos)").fullmatch


class Features(NamedTuple):
    """``rows`` is ``(N, d)``, dense or sparse. If the file has no ids, they are a range."""

    rows: Any
    node_ids: Sequence[Hashable]


def load_features(
    source: Source,
    id_column: int | str | None = None,
    *,
    node_ids: Sequence[Hashable] | None = None,
    without: Columns = (),
) -> tuple[Features, str]:
    """Return the features, and how they were read.

    Args:
        source: The file. Its ``columns`` are the features; by default, all that have numbers.
        id_column: Where the ids are, or ``False`` if there are none.
        node_ids: Those of a graph, whose order the rows are to follow.
        without: Columns that are no features, such as the labels.
    """
    with opened(source) as file:
        if file.format in ARRAYS:
            found, how = _from_array(file, without)
        else:
            from torchgsp.files.feature_tables import read_feature_table

            rows, ids, how = read_feature_table(file, id_column, without)
            found = Features(rows, ids)
        return found if node_ids is None else _aligned(found, node_ids), how


def _from_array(file: File, without: Columns) -> tuple[Features, str]:
    arrays = read_arrays(file)
    likely = [name for name in arrays if _is_features(key(name))]
    likely = likely or [name for name, array in arrays.items() if array.ndim == 2]
    name = file.source.choose(list(arrays), likely if len(arrays) > 1 else [*arrays], "features")
    rows: Any = arrays[name]
    if not rows.ndim or 0 in rows.shape or rows.dtype.kind not in "biuf":
        raise ValueError(
            f"{name!r} is no matrix of features, but {rows.dtype} of shape {rows.shape}"
        )
    require_plausible(size := rows.shape[0], rows.size)
    rows = rows.reshape(size, -1) if isinstance(rows, np.ndarray) else rows.tocsr()
    if file.source.columns is not None:
        rows = rows[:, _positions(file.source.columns, rows.shape[1])]
    elif without and len(arrays) == 1:  # Otherwise it names another array.
        rows = rows[:, np.delete(np.arange(rows.shape[1]), _positions(without, rows.shape[1]))]

    ids: Sequence[Hashable] = range(first_node(file), first_node(file) + size)
    for other, array in arrays.items():
        if is_node(key(other).removesuffix("s")) and array.shape == (size,):
            if len(set(ids := array.tolist())) < size:
                raise ValueError(f"the ids in {other!r} are not all different")
            break
    return Features(rows, ids), f"the array {name!r}" if len(arrays) > 1 else "one array"


def _positions(columns: Columns, width: int) -> np.ndarray:
    if not all(isinstance(k, int) and -width <= k < width for k in columns):
        raise ValueError(f"it has only the columns 0 to {width - 1}")
    return np.array(columns)


def _aligned(found: Features, node_ids: Sequence[Hashable]) -> Features:
    from torchgsp.files.node_tables import Ids

    if isinstance(found.node_ids, range) and len(found.node_ids) == len(node_ids):
        return Features(found.rows, node_ids)
    own = Ids(found.node_ids)
    order = [own.find(str(node)) for node in node_ids]
    if missing := [node for node, row in zip(node_ids, order, strict=True) if row < 0]:
        raise ValueError(f"its {len(own):,} rows have no features for node {listing(missing)}")
    return Features(found.rows[order], node_ids)
