"""Arrays and labels, from whatever container they come in."""

from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import column_or_1d
from torch import Tensor

from torchgsp.engine import working_dtype
from torchgsp.graph.coordinates import detached

# What the marks of an unlabelled point become in a column of text.
_UNLABELLED_TEXT = ("-1", "-1.0", "", "nan", "<NA>")


def on_host(value: Any) -> Any:
    """Turn a tensor on any device into an array of NumPy or SciPy. Anything else is kept."""
    value = detached(value)
    if not isinstance(value, Tensor):
        return value
    value = value.to(working_dtype(value.dtype)) if value.is_floating_point() else value
    return value.numpy(force=True)


def labelled(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return which points have a label, and those labels.

    The others hold -1, as a number or as text, or a missing value of Python, NumPy or pandas.
    """
    if y is None:
        raise ValueError("the classifier requires y to be passed, but the target y is None")
    # NumPy's own conversion keeps pandas' nullable integers and booleans what they are.
    is_nullable = hasattr(y, "isna") and np.asarray(y.isna()).any()
    values = np.asarray(y.astype(object) if is_nullable else on_host(y))
    values = (
        values if values.ndim == 1 and values.dtype.kind != "c" else column_or_1d(values, warn=True)
    )
    if values.dtype.kind in "biuf":
        is_labelled = (values != -1) & ~np.isnan(values)
    else:
        is_labelled = np.array([_is_label(value) for value in values.tolist()], bool)
    if np.ma.isMaskedArray(y):
        is_labelled &= ~np.ma.getmaskarray(y).ravel()
    if not is_labelled.any():
        raise ValueError(
            f"y has no label among its {len(values)} sample(s); -1 or NaN marks an unlabelled one"
        )

    known = values[is_labelled]
    if known.dtype == object:
        kinds = {isinstance(value, str) for value in known}
        if len(kinds) > 1:
            raise ValueError("y has both text and numbers as classes; convert them to one type")
        if kinds == {False} and not is_labelled.all():
            known = np.array(known.tolist())
    assert_all_finite(known, input_name="y")
    return is_labelled, known


def _is_label(value: Any) -> bool:
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    # As text, None is no class but "None" is, and pandas' NA needs no pandas.
    return value is not None and str(value).strip() not in _UNLABELLED_TEXT
