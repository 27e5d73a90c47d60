"""Values that are known on some nodes."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure
from torchgsp.graph.graph import Graph, structure_of
from torchgsp.graph.signal import as_columns, as_signal


class Labelled(NamedTuple):
    """A user's values and mask, as columns.

    Attributes:
        values: As given, with zeros outside the mask.
        mask: ``(N, 1)`` or ``(N, C)``.
        counts: How many values each column of each graph has, ``(graphs, 1 or C)``.
        mean: Their mean, which broadcasts against ``(N, C)``.
        centred: ``(N, C)`` in float64, the known values less the mean, and zeros elsewhere.
    """

    values: Tensor
    mask: Tensor
    counts: Tensor
    mean: Tensor
    centred: Tensor

    def restore(self, centred: Tensor) -> Tensor:
        """Add the mean back, and return the shape and dtype of the values."""
        return (self.mean + centred).to(self.values.dtype).view(self.values.shape)

    def keep_known(self, signal: Tensor) -> Tensor:
        """Put the known values into a signal of their shape, exactly."""
        return torch.where(self.mask, as_columns(self.values), as_columns(signal)).view(
            signal.shape
        )


def as_labelled(graph: Graph, values: ArrayLike, mask: ArrayLike) -> Labelled:
    """Check ``(N, ...)`` values and a boolean mask, ``(N,)`` or of their shape."""
    values = as_signal(graph, values, "values")
    mask = as_columns(checks.as_mask(mask, values))
    known = torch.where(mask, as_columns(values), 0.0)
    rule = "values under the mask must be finite"
    checks.require_between(known.view(values.shape), "values", rule=rule)

    structure = structure_of(graph)
    counts = structure.sum_by_graph(mask.double())
    _require_a_value(structure, counts)
    mean = structure.by_node(structure.sum_by_graph(known.double()) / counts.clamp(min=1))
    return Labelled(
        known.view(values.shape), mask, counts, mean, torch.where(mask, known - mean, 0.0)
    )


def _require_a_value(structure: Structure, counts: Tensor) -> None:
    has_nodes = structure.sum_by_graph(counts.new_ones(structure.num_nodes, 1)) > 0
    if (empty := (has_nodes & (counts == 0)).nonzero()).numel():
        graph, column = empty[0].tolist()
        where = f" in column {column}" if counts.shape[1] > 1 else ""
        where += "" if structure.batch is None else f" in graph {graph} of the batch"
        raise ValueError(f"mask selects no value{where}, so there is nothing to learn from")
