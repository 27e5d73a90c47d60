"""A signal, drawn on its graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.graph import Graph, adjacency_of, require_graph, structure_of
from torchgsp.plot.common import as_array, axes, colours, styled
from torchgsp.plot.drawing import layout

_MOST_EDGES = 200_000
_RASTER_FROM = 5000


def signal(
    graph: Graph,
    values: ArrayLike | None = None,
    ax: Axes | None = None,
    *,
    positions: ArrayLike | None = None,
    highlight: ArrayLike | None = None,
    colorbar: bool = True,
    **style: Any,
) -> Axes:
    """Draw a graph, with a value on each node as its colour.

    Args:
        graph: The graph. Above 200,000 edges, only its nodes are drawn.
        values: ``(N,)``. Integers from -1 to 19 are classes. NaN and the class -1 are grey.
        ax: Where to draw.
        positions: ``(N, dimensions)``: by default the graph's own, or else those of :func:`layout`.
            Three dimensions are drawn in 3-D, unless ``ax`` is flat. Of more, the first two are.
        highlight: Nodes to circle, such as the labelled ones, as indices or a mask.
        colorbar: Whether to add one for values that are not classes.
        style: Arguments for the nodes' ``scatter``.

    Example:
        >>> import torchgsp as tg
        >>> signal(tg.generators.cycle(5), [0.0, 1, 2, 3, 4]).set_title("A ramp").get_text()
        'A ramp'
    """
    size = require_graph(graph).num_nodes
    points = _coordinates(graph, positions)
    tensor = checks.as_tensor(np.zeros(size, int) if values is None else values, "values")
    checks.require_shape(tensor, "values", (size,), "one for each node")
    numbers = as_array(tensor, "values")
    are_classes = not tensor.is_floating_point() and bool(((numbers >= -1) & (numbers < 20)).all())
    if are_classes:
        count = 10 if numbers.max(initial=0) < 10 else 20
        numbers = np.where(numbers < 0, np.nan, numbers)
        defaults = {"cmap": f"tab{count}", "vmin": -0.5, "vmax": count - 0.5}
    else:
        defaults = {} if "norm" in style else colours(numbers)

    ax, is_large = axes(ax, "3d" if points.shape[1] == 3 else None), size > _RASTER_FROM
    dimensions = 3 if ax.name == "3d" else 2
    points = np.column_stack([points, np.zeros((size, dimensions))])[:, :dimensions]
    ends = structure_of(graph).ends[:, adjacency_of(graph).weight > 0].numpy(force=True)
    if ends.shape[1] <= _MOST_EDGES:
        # One line with gaps draws many times faster than a collection of segments.
        gaps = np.full((ends.shape[1], dimensions), np.nan)
        path = np.stack([points[ends[0]], points[ends[1]], gaps], 1).reshape(-1, dimensions)
        width = float(np.clip(15 / np.sqrt(1 + ends.shape[1]), 0.1, 1))
        ax.plot(*path.T, color="0.7", linewidth=width, zorder=1, rasterized=is_large)
    area = float(np.clip(12_000 / max(size, 1), 0.3, 60))
    style = styled(style, s=area, linewidths=0, zorder=2, rasterized=is_large, **defaults)
    style["cmap"] = colormaps.get_cmap(style.get("cmap", "viridis")).with_extremes(bad="0.6")
    if dimensions == 3:
        # Shading by depth would falsify the colours, and sorting by it puts edges over nodes.
        style = styled(style, depthshade=False)
        ax.computed_zorder = False  # type: ignore[attr-defined]
    # In 3-D, matplotlib drops a point whose value is NaN, so the values come afterwards.
    is_finite = np.isfinite(numbers)
    filler = numbers[is_finite.argmax()] if is_finite.any() else 0.0
    scatter: Callable[..., PathCollection] = ax.scatter  # With two coordinates, or three.
    nodes = scatter(*points.T, c=np.where(is_finite, numbers, filler), **style)
    nodes.set_array(np.ma.masked_invalid(numbers))
    if highlight is not None:
        circled = points[checks.as_tensor(highlight, "highlight").numpy(force=True)]
        scatter(*circled.T, s=25 + 2 * area, facecolors="none", edgecolors="black", zorder=3)
    if colorbar and not are_classes:
        ax.figure.colorbar(nodes, ax=ax, shrink=0.8)
    ax.set_aspect("equal", adjustable="datalim" if dimensions == 2 else "box")
    ax.set_axis_off()
    return ax


def _coordinates(graph: Graph, positions: ArrayLike | None) -> np.ndarray:
    given = graph.positions if positions is None else positions
    points = as_array(layout(graph) if given is None else given, "positions")
    if points.ndim != 2 or len(points) != graph.num_nodes:
        raise ValueError(
            f"positions must have shape ({graph.num_nodes}, 2 or 3), not {points.shape}"
        )
    return points
