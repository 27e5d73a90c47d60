"""What every plot starts with."""

from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes

from torchgsp import checks
from torchgsp.checks import ArrayLike


def as_array(values: ArrayLike, name: str) -> np.ndarray:
    """Return float64 values on the host, from any device and whether they need gradients or not."""
    return checks.as_tensor(values, name).detach().double().numpy(force=True)


def axes(ax: Axes | None, projection: str | None = None) -> Axes:
    """Return the given axes, or those of a new figure."""
    return (
        pyplot.figure(layout="constrained").add_subplot(projection=projection) if ax is None else ax
    )


def styled(style: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """Return a user's arguments for matplotlib, with ours for those that are missing."""
    return defaults | style


def colours(values: np.ndarray) -> dict[str, Any]:
    """Choose a colour map: one that is grey at zero if the values have both signs."""
    finite = values[np.isfinite(values)]
    if len(finite) and finite.min() < 0 < finite.max():
        top = np.abs(finite).max()
        return {"cmap": "coolwarm", "vmin": -top, "vmax": top}
    return {"cmap": "viridis"}


def band_names(count: int) -> list[str]:
    """Name the filters of a wavelet bank."""
    return ["scaling", *(f"wavelet {j}" for j in range(1, count))]
