"""Classification by the largest filtered score."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.graph import Graph, require_graph
from torchgsp.learning.label_filter import require_alpha, result_dtype
from torchgsp.learning.shares import label_shares


@dataclass(frozen=True)
class Prediction:
    """The result of :func:`classify`.

    Attributes:
        labels: ``(N,)``, each node's class, or -1 if no path leads to a label.
        probabilities: ``(N, K)``, with rows that sum to 1.
        classes: ``(K,)``, the class of each column: the distinct labels, in rising order.
    """

    __module__ = "torchgsp"

    labels: Tensor
    probabilities: Tensor
    classes: Tensor


def classify(
    graph: Graph, labels: ArrayLike, alpha: ArrayLike = 19.0, sigma: ArrayLike = 0.25
) -> Prediction:
    """Give every node the class ``argmax F``, where ``F`` is :func:`ssl_filter` of the labels.

    The probabilities are the rows of ``F`` over their sums. They are within 1e-3 (1e-7 in float64)
    on every node, even where ``F`` itself is far too small for floating point, and differentiable
    in ``alpha``, ``sigma`` and the edge weights. As in the paper, a labelled node is classified
    like any other, and its neighbours may outvote its label.

    Args:
        graph: The graph. Results are float64 if it, or a tensor ``alpha`` or ``sigma``, is.
        labels: ``(N,)`` integers, with -1 for an unlabelled node.
        alpha: The strength of the smoothing, from 0 to 1e10.
        sigma: 0.5 gives the normalised Laplacian, 1 the standard one, and 0 PageRank.

    Example:
        >>> path = Graph.from_edges([[0, 1, 2], [1, 2, 3]], num_nodes=5)
        >>> classify(path, [7, -1, -1, 9, -1]).labels
        tensor([ 7,  7,  9,  9, -1])
    """
    adjacency = require_graph(graph)._adjacency()
    labels = checks.as_integers(labels, "labels", graph.device)
    checks.require_shape(labels, "labels", (graph.num_nodes,), "one label for each node")
    checks.require_between(labels, "labels", -1, rule="classes start at 0, and -1 is unlabelled")
    dtype = result_dtype(graph, alpha, sigma)
    alpha = checks.as_number(alpha, "alpha", graph.device)
    require_alpha(alpha)
    sigma = checks.as_number(sigma, "sigma", graph.device)

    labelled = (labels >= 0).nonzero()[:, 0]
    classes, columns = labels[labelled].unique(return_inverse=True)
    if len(classes) == 0:
        nothing = labels.new_zeros((len(labels), 0), dtype=dtype)
        return Prediction(labels.clone(), nothing, classes)
    shares, reached = label_shares(
        adjacency, adjacency.normalized(), labelled, columns, alpha, sigma, dtype
    )
    return Prediction(torch.where(reached, classes[shares.max(1).indices], -1), shares, classes)
