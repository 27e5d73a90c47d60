"""Confidence against accuracy."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.learning import Prediction
from torchgsp.plot.common import as_array, axes, styled


def reliability(
    prediction: Prediction,
    truth: ArrayLike,
    ax: Axes | None = None,
    *,
    bins: int = 10,
    **style: Any,
) -> Axes:
    """Draw the accuracy on held-out nodes against their confidence, the largest probability.

    The nodes are sorted by confidence into bins of equal size. Calibrated probabilities lie on the
    diagonal. The legend gives the calibration error, the mean of ``|accuracy - confidence|``
    over the bins, and the bars are one standard error.

    Args:
        prediction: From :func:`label_nodes`, :func:`classify` or :func:`correct_and_smooth`.
        truth: ``(N,)`` classes that the prediction has not seen, with -1 for every other node.
        ax: Where to draw.
        bins: The number of bins.
        style: Arguments for ``errorbar``.

    Example:
        >>> import torchgsp as tg
        >>> prediction = tg.classify(tg.generators.path(4), [0, -1, -1, 1])
        >>> reliability(prediction, [-1, 0, 1, -1]).get_ylabel()
        'accuracy'
    """
    if not isinstance(prediction, Prediction):
        raise TypeError(
            "prediction must be the result of label_nodes, classify or correct_and_smooth, "
            f"not {type(prediction).__name__}"
        )
    labels = prediction.labels.numpy(force=True)
    given = checks.as_integers(truth, "truth")
    given = checks.as_vector(given, "truth", len(labels), "one class for each node")
    classes = given.numpy(force=True)
    is_held_out = classes >= 0
    if not is_held_out.any():
        raise ValueError("truth is -1 on every node; give the classes of some held-out nodes")
    confidences = as_array(prediction.probabilities, "probabilities").max(1, initial=0)[is_held_out]
    is_right = (labels == classes)[is_held_out]

    count = min(checks.require_count(bins, "bins", 1), len(is_right))
    groups = np.array_split(confidences.argsort(kind="stable"), count)
    x, y, sizes = np.array([(confidences[k].mean(), is_right[k].mean(), len(k)) for k in groups]).T
    error = np.average(np.abs(x - y), weights=sizes)
    name = f"{style.pop('label')}: " if "label" in style else ""

    ax = axes(ax)
    style = styled(style, marker="o", label=f"{name}calibration error {error:.3f}")
    ax.errorbar(x, y, np.sqrt(y * (1 - y) / sizes), **style)
    ax.plot([0, 1], [0, 1], color="0.6", linestyle=":", zorder=1)
    ax.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1.02), ylim=(0, 1.02), aspect="equal")
    ax.legend(fontsize="small")
    return ax
