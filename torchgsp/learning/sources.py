"""The labelled nodes of a classification task."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure, gather, scatter_sum
from torchgsp.engine.searches import positions
from torchgsp.graph import Graph, require_graph, structure_of


class Sources(NamedTuple):
    """Node ``nodes[k]`` has the label ``classes[columns[k]]``, of weight ``weights[k]``."""

    nodes: Tensor
    columns: Tensor
    classes: Tensor
    weights: Tensor

    def totals(self, values: Tensor, groups: Tensor, num_groups: int) -> Tensor:
        """Add up one value a label into ``(groups, classes)``, given the group of each label."""
        width = len(self.classes)
        summed = scatter_sum(values, groups * width + self.columns, num_groups * width)
        return summed.view(num_groups, width)

    def graphs(self, structure: Structure) -> Tensor:
        """Return the graph of each label."""
        batch = structure.batch
        return self.nodes.new_zeros(len(self.nodes)) if batch is None else batch[self.nodes]

    def counts(self, structure: Structure) -> Tensor:
        """Return how many labels each graph has in each class."""
        ones = self.weights.new_ones(len(self.nodes))
        return structure.total(self.totals(ones, self.graphs(structure), structure.num_graphs))

    def balanced(self, structure: Structure, balance: Tensor) -> "Sources":
        """Weigh each label by the number of labels in its class, to the power ``-balance``."""
        own = self.graphs(structure) * len(self.classes) + self.columns
        return self._replace(weights=gather(self.counts(structure).flatten(), own) ** -balance)


def as_sources(graph: Graph, labels: ArrayLike) -> Sources:
    """Check a vector of classes, with -1 for an unlabelled node."""
    labels = checks.as_integers(labels, "labels", require_graph(graph).device)
    labels = checks.as_vector(labels, "labels", graph.num_nodes, "one label for each node")
    # One read gives every size, so that nothing after it waits for the device.
    ordered = torch.nn.functional.pad(labels.sort().values, (1, 0), value=-1)
    is_labelled, is_first = labels >= 0, ordered.diff() != 0
    lowest, *sizes = torch.stack([ordered[:2].min(), is_labelled.sum(), is_first.sum()]).tolist()
    if lowest < -1:
        rule = "classes start at 0, and -1 is unlabelled"
        checks.require_between(labels, "labels", -1, rule=rule)
    nodes, firsts = map(positions, (is_labelled, is_first), sizes)
    classes = structure_of(graph).union(ordered[1:][firsts])
    columns = torch.searchsorted(classes, labels[nodes])
    return Sources(nodes, columns, classes, nodes.new_ones(len(nodes)).double())
