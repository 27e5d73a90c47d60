"""Responses, coefficients, spectra and convergence."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D

from torchgsp.checks import ArrayLike
from torchgsp.monitor import History
from torchgsp.plot.common import as_array, axes, band_names, styled
from torchgsp.spectral import FourierBasis, Wavelets
from torchgsp.spectral.filtering import Response, sample_response

_SAMPLES = 512
_MOST_STEMS = 200


@torch.no_grad()
def responses(
    filters: Wavelets | Response | Sequence[Response],
    ax: Axes | None = None,
    *,
    lmax: ArrayLike = 2.0,
    **style: Any,
) -> Axes:
    """Draw gains against the eigenvalue.

    Args:
        filters: :class:`Wavelets`, for which the sum of the squared gains and the frame bounds are
            drawn too (in a batch, the first graph's); or a response, as for
            :func:`spectral_filter`.
        ax: Where to draw.
        lmax: The end of a response's range. Its eigenvalues are on the device of this.
        style: Arguments for the gains' ``plot``.

    Example:
        >>> import torchgsp as tg
        >>> responses(tg.responses.heat(2.0)).get_ylabel()
        'gain'
    """
    if not isinstance(filters, Wavelets):
        top = torch.as_tensor(lmax)
        eigenvalues = top.float() * torch.linspace(0, 1, _SAMPLES, device=top.device)
        gains = as_array(sample_response(filters, eigenvalues), "gains")
        (ax := axes(ax)).plot(as_array(eigenvalues, "lmax"), gains, **style)
        ax.set(xlabel="λ", ylabel="gain")
        return ax

    relative, gains = (as_array(part, "gains") for part in filters.responses(_SAMPLES))
    gains, ax = gains.reshape(-1, *gains.shape[-2:])[0], axes(ax)
    ax.plot(relative, gains, **styled(style, label=band_names(gains.shape[1])))
    ax.plot(relative, (gains**2).sum(1), color="black", linewidth=1, label="sum of squares")
    lower, upper = (float(bound.flatten()[0]) for bound in filters.frame_bounds())
    label = f"frame bounds {lower:.3g}, {upper:.3g}"
    ax.hlines([lower, upper], 0, 1, colors="0.4", linestyles=":", label=label)
    ax.set(xlabel="λ / λmax", ylabel="gain", xlim=(0, 1))
    ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def coefficients(
    values: ArrayLike, ax: Axes | None = None, *, order: ArrayLike | None = None, **style: Any
) -> Axes:
    """Draw one signal's ``(N, J + 1)`` wavelet coefficients, with a row for each scale.

    Each row is coloured up to its own largest magnitude, which its label gives. ``order`` lists
    the nodes from left to right, and ``style`` is for ``imshow``.

    Example:
        >>> import torchgsp as tg
        >>> bands = Wavelets(tg.generators.path(8)).analysis(torch.arange(8.0))
        >>> coefficients(bands).get_xlabel()
        'node'
    """
    rows = as_array(values, "coefficients").T
    if rows.ndim != 2:
        raise ValueError(f"coefficients must be one signal's, (N, J + 1), not {rows.T.shape}")
    rows = rows if order is None else rows[:, as_array(order, "order").astype(int)]
    peaks, ax = np.abs(rows).max(1, initial=0), axes(ax)
    scaled = rows / np.where(peaks > 0, peaks, 1)[:, None]
    style = styled(style, aspect="auto", interpolation="none", cmap="RdBu_r", vmin=-1, vmax=1)
    ax.imshow(scaled, **style)
    names = zip(band_names(len(rows)), peaks, strict=True)
    ax.set_yticks(range(len(rows)), [f"{name}\n±{peak:.2g}" for name, peak in names])
    ax.hlines(np.arange(1, len(rows)) - 0.5, -0.5, rows.shape[1] - 0.5, colors="0.3", linewidth=0.5)
    ax.set_xlabel("node")
    return ax


def spectrum(basis: FourierBasis, x: ArrayLike, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw the magnitudes of a signal's Fourier coefficients against the frequency ``ω = √λ``.

    Several columns are drawn as their root mean square. ``style`` is for ``plot``.

    Example:
        >>> import torchgsp as tg
        >>> spectrum(tg.fourier_basis(tg.generators.path(8)), torch.arange(8.0)).get_ylabel()
        'magnitude'
    """
    transformed = as_array(basis.transform(x), "x")
    magnitudes = np.sqrt((transformed.reshape(len(transformed), -1) ** 2).mean(1))
    frequencies, ax = as_array(basis.frequencies, "frequencies"), axes(ax)
    is_sparse = len(frequencies) <= _MOST_STEMS
    style = styled(normalize_kwargs(style, Line2D), marker="o", markersize=4 if is_sparse else 1.5)
    (points,) = ax.plot(frequencies, magnitudes, **styled(style, linestyle=""))
    if is_sparse:
        ax.vlines(frequencies, 0, magnitudes, colors=points.get_color(), linewidth=0.8)
    ax.set(xlabel="ω = √λ", ylabel="magnitude")
    return ax


def convergence(
    histories: History | Iterable[History], ax: Axes | None = None, **style: Any
) -> Axes:
    """Draw the residuals that :func:`progress` recorded. ``style`` is for ``plot``.

    Example:
        >>> import torchgsp as tg
        >>> with tg.progress(bar=False) as histories:
        ...     _ = tg.ssl_filter(tg.generators.path(8), torch.arange(8.0), alpha=1.0)
        >>> convergence(histories).get_yscale()
        'log'
    """
    ax = axes(ax)
    chosen: dict[str, dict[str, Any]] = {}
    for history in [histories] if isinstance(histories, History) else histories:
        # Runs of one solver share a colour, and one entry in the legend.
        own = styled(style, label=history.name) | chosen.get(history.name, {})
        (line,) = ax.plot(history.iterations, history.residuals, **own)
        chosen[history.name] = {"color": line.get_color(), "label": None}
    ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="iteration", ylabel="relative residual")
    if chosen:
        ax.legend(fontsize="small")
    return ax
