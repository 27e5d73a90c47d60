"""What a time series says: its quantile graph, and its roughness."""

import torch
from torch import Tensor

from torchgsp import checks, engine
from torchgsp.checks import ArrayLike
from torchgsp.engine import opaque, working_dtype
from torchgsp.graph import Graph


def _as_series(series: ArrayLike) -> Tensor:
    series = checks.as_tensor(series, "series")
    if series.ndim == 0 or series.shape[-1] < 2 or series.numel() == 0:
        raise ValueError(
            f"series must have shape (..., time), with two times or more, not {tuple(series.shape)}"
        )
    checks.require_between(series, "series")
    return series


@opaque
def series_to_graph(series: ArrayLike, n_quantiles: int) -> Graph:
    """Return the quantile graph of Campanharo et al., whose arrows are transition probabilities.

    Time is the last axis; several series share their quantiles, and are not joined end to end.
    Equal values go to one quantile, that of their middle rank, which may leave others isolated.
    ``positions[:, 0]`` holds each quantile's middle value, to serve as its amplitude.

    Example:
        >>> series_to_graph([1, 9, 2, 8, 7, 3], 2).adjacency().to_dense()
        tensor([[0.0000, 1.0000],
                [0.6667, 0.3333]])
    """
    series = _as_series(series).detach()
    count, total = checks.require_count(n_quantiles, "n_quantiles", 1), series.numel()
    if count > total:
        raise ValueError(f"n_quantiles is {count}, but the series has only {total} values")
    distinct, kinds, repeats = series.unique(return_inverse=True, return_counts=True)
    ranks = repeats.cumsum(0)
    quantiles = ((2 * ranks - repeats) * count // (2 * total))[kinds]
    keys, times = (quantiles[..., :-1] * count + quantiles[..., 1:]).unique(return_counts=True)
    source, target = keys // count, keys % count
    dtype = working_dtype(series.dtype)
    weights = times.to(dtype) / engine.scatter_sum(times, source, count)[source]
    graph = Graph.from_edges(torch.stack([source, target]), weights, count, directed=True)
    middles = (2 * torch.arange(count, device=series.device) + 1) * total // (2 * count)
    graph.positions = distinct[torch.searchsorted(ranks, middles, right=True), None].to(dtype)
    return graph


@opaque
def roughness(series: ArrayLike) -> Tensor:
    """Return the mean squared step over twice the variance, along the last axis.

    This is half of von Neumann's ratio: 0 for a constant, near 0 for a smooth series, and 1 for
    white noise, whatever the units.

    Example:
        >>> roughness([1, -1, 1, -1])
        tensor(2.)
    """
    series = _as_series(series)
    exact = series.double()
    steps, variance = exact.diff().square().mean(-1), exact.var(-1, correction=0)
    return (steps / (2 * torch.where(variance > 0, variance, 1.0))).to(working_dtype(series.dtype))
