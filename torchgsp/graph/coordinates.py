"""Users' points, checked and brought into the range and the metric that a search needs."""

import math
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.engine import working_dtype
from torchgsp.graph.search import DensePoints, Points, SparsePoints
from torchgsp.graph.search.points import row_squares

Rows: TypeAlias = Tensor | scipy.sparse.csr_array
"""Finite float32 or float64 rows of a tensor, or float64 ones of a sparse array."""

# Sparse rows are made dense if that takes no more elements than this, or than 16 for each entry.
_FEW_ELEMENTS = 1 << 22


def as_rows(value: Any, name: str) -> tuple[Rows, torch.dtype, float]:
    """Return checked rows, the dtype for weights made from them, and their largest magnitude."""
    if scipy.sparse.issparse(value):
        _require_matrix(value.shape, name)
        if math.prod(value.shape) > max(_FEW_ELEMENTS, 16 * value.nnz):
            return _as_sparse_rows(value, name)
        value = value.toarray()
    elif hasattr(value, "columns") and np.asarray(value[:1]).dtype == object:
        # A data frame that mixes numbers with booleans, or has nullable columns.
        if text := [column for column, kind in value.dtypes.items() if kind.kind not in "biuf"]:
            raise TypeError(f"{name} must hold numbers, but column {text[0]!r} does not")
        value = value.to_numpy(np.float64, na_value=np.nan)
    given = checks.as_tensor(value, name)
    _require_matrix(given.shape, name)
    dtype = _weight_dtype(given)
    rows = given.to(dtype)
    largest = _largest(rows, name)
    # Large integers, such as times, have more digits than float32.
    return (
        (rows if given.is_floating_point() or largest < 2**24 else given.double()),
        dtype,
        largest,
    )


def _as_sparse_rows(value: Any, name: str) -> tuple[Rows, torch.dtype, float]:
    rows = scipy.sparse.csr_array(value, copy=True)
    rows.sum_duplicates()
    entries = checks.as_tensor(rows.data, name, torch.device("cpu"))
    positions = torch.from_numpy(np.stack(rows.tocoo().coords))
    largest = _largest(entries.double(), name, positions)
    return rows.astype(np.float64), _weight_dtype(entries), largest


def _require_matrix(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or shape[1] == 0:
        raise ValueError(f"{name} must have shape (nodes, dimensions), not {tuple(shape)}")


def _weight_dtype(values: Tensor) -> torch.dtype:
    return working_dtype(values.dtype if values.is_floating_point() else torch.get_default_dtype())


def _largest(values: Tensor, name: str, positions: Tensor | None = None) -> float:
    if not values.numel():
        return 0.0
    low, high = torch.stack(values.detach().aminmax()).tolist()
    if not math.isfinite(low) or not math.isfinite(high):
        checks.require_between(values, name, positions=positions)
    return float(max(-low, high))


def unit_for(largest: float) -> float:
    """Return a power of two to divide by, so that squares fit in float32. It rounds nothing."""
    return 1.0 if 2**-10 < largest < 2**40 else math.ldexp(1.0, math.frexp(largest)[1] - 1)


def on_sphere(rows: Rows, name: str) -> Rows:
    """Scale each row to length 1."""
    if isinstance(rows, Tensor):
        peaks = torch.linalg.vector_norm(rows.detach(), math.inf, 1)
    else:
        peaks = torch.from_numpy(abs(rows).max(1).toarray().ravel())
    if len(zeros := (peaks == 0).nonzero()):
        raise ValueError(
            f"row {int(zeros[0])} of {name} is zero, so it has no direction for the cosine; "
            "drop it, or use metric='euclidean'"
        )
    # Dividing by the largest entry first keeps the squares in range.
    if isinstance(rows, Tensor):
        rows = rows / peaks[:, None]
        return rows / rows.norm(dim=1, keepdim=True)
    rows, entries = rows.copy(), np.diff(rows.indptr)
    rows.data /= peaks.numpy().repeat(entries)
    rows.data /= np.sqrt(row_squares(rows)).repeat(entries)
    return rows


def points_of(rows: Rows) -> Points:
    """Return rows in the form that searches take."""
    return DensePoints(rows) if isinstance(rows, Tensor) else SparsePoints(rows)


def like(rows: Rows, other: Rows) -> Rows:
    """Return rows that are dense or sparse as the other ones are, and on their device."""
    if isinstance(other, Tensor):
        dense = rows if isinstance(rows, Tensor) else torch.from_numpy(rows.toarray())
        return dense.to(other.device)
    given = rows.numpy(force=True) if isinstance(rows, Tensor) else rows
    return scipy.sparse.csr_array(given, dtype=np.float64)


def detached(features: Any) -> Any:
    """Detach a tensor. A sparse one goes to SciPy, so that it is never made dense."""
    if not isinstance(features, Tensor):
        return features
    if features.layout == torch.strided or features.ndim != 2:
        return features.detach()
    entries = features.detach().to_sparse_coo().coalesce().cpu()
    values = entries.values().to(working_dtype(entries.dtype)).numpy()
    return scipy.sparse.coo_array((values, entries.indices().numpy()), tuple(entries.shape))
